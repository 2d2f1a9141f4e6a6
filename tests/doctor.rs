//! `hermes doctor` and `hermes completion`

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn healthy() -> Hermes {
    let hermes = Hermes::new(|_| Reply::text("hello"));
    fs::set_permissions(hermes.home.join("config.yaml"), Permissions::from_mode(0o600)).unwrap();
    hermes
}

/// The message and the fix of the check's first finding with that status.
#[track_caller]
fn finding(report: &Value, check: &str, status: &str) -> String {
    let mut findings = report["findings"].items().iter();
    let found = findings.find(|finding| finding["check"] == check && finding["status"] == status);
    let Some(found) = found else { panic!("no {status} for {check} in {report:#}") };
    format!("{} {}", found["message"], found["fix"])
}

#[test]
fn a_healthy_profile_passes_without_a_request_to_the_model() {
    let hermes = healthy();
    let report = hermes.json(&["doctor"]);
    for check in
        ["programs", "config", "model", "daemon", "journal", "permissions", "bash", "skills"]
    {
        finding(&report, check, "ok");
    }
    assert_lacks(&report.to_string(), KEY);
    assert!(hermes.model.requests().is_empty());

    let mut doctor = hermes.terminal(&["doctor", "--online"]);
    doctor.exits(1);
    assert_contains(&doctor.transcript(), "fix: run `hermes setup`");
    assert_eq!(hermes.model.requests().len(), 1);
}

#[test]
fn each_problem_comes_with_its_fix() {
    let hermes = Hermes::unconfigured(|_| Reply::text("hello"));
    hermes.write(hermes.home.join("config.yaml"), "agent:\n  max_trns: 3\n");
    hermes.write(hermes.home.join(".env"), "A=b\n");
    fs::set_permissions(hermes.home.join(".env"), Permissions::from_mode(0o644)).unwrap();
    hermes.write(hermes.home.join("skills/odd/SKILL.md"), "---\nname: [\n---\n");
    let report = hermes.run(&["doctor", "--json"]).exits(1).json();
    assert_eq!(report["ok"], false);
    assert_contains(&finding(&report, "model", "error"), "hermes setup");
    assert_contains(&finding(&report, "config", "warning"), "line 2");
    assert_contains(&finding(&report, "permissions", "warning"), "chmod 600");
    assert_contains(&finding(&report, "skills", "warning"), "skills/odd");

    hermes.write(hermes.home.join("config.yaml"), "model: [\n");
    let report = hermes.run(&["doctor", "--json"]).exits(1).json();
    assert_contains(&finding(&report, "config", "error"), "config.yaml");
    finding(&report, "model", "skipped");
}

#[test]
fn every_hermes_on_the_path_is_listed_and_none_is_run() {
    let hermes = healthy();
    let python = hermes.scratch("venv/bin/hermes");
    hermes.write(&python, "#!/bin/sh\ntouch ran; exec python3 -m hermes_cli\n");
    fs::set_permissions(&python, Permissions::from_mode(0o755)).unwrap();
    let ours = env!("CARGO_BIN_EXE_hermes");
    let path = format!("{}:{}", hermes.scratch("venv/bin").display(), &ours[..ours.len() - 7]);
    let report = hermes.command(&["doctor", "--json"]).env("PATH", path).run().json();
    assert_contains(&finding(&report, "programs", "warning"), "venv/bin/hermes, the Python");
    assert_contains(&finding(&report, "programs", "ok"), ours);
    assert!(!hermes.project.join("ran").exists());
}

#[test]
fn a_damaged_journal_is_reported_and_left_as_it_is() {
    let hermes = healthy();
    let (journal, garbage) = (hermes.home.join("sessions/journal.db"), "not a database".repeat(99));
    hermes.write(&journal, &garbage);
    let report = hermes.run(&["doctor", "--json"]).exits(1).json();
    assert_contains(&finding(&report, "daemon", "error"), "damaged");
    assert_eq!(hermes.read(journal), garbage);
}

#[test]
fn a_daemon_that_was_stopped_stays_stopped() {
    let hermes = healthy();
    hermes.start_daemon();
    hermes.run(&["daemon", "stop"]).ok();
    assert_contains(&finding(&hermes.json(&["doctor"]), "daemon", "warning"), "daemon start");
    assert!(hermes.try_rpc().is_none());
}

#[test]
fn bash_completes_commands_and_options() {
    let hermes = healthy();
    let mut command = hermes.program("bash");
    command.arg("--norc").env("PS1", "ready> ");
    let bash = Pty::start(command, 100, 30);
    bash.enter("source <(hermes completion bash); echo $((40 + 2))");
    bash.wait_for("42\nready>");
    bash.press("hermes doc\t--onl\t");
    bash.wait_for("hermes doctor --online");
    assert_contains(&hermes.run(&["completion", "csh"]).fails(2), "bash, zsh, fish");
}
