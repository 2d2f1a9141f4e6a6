//! `hermes demo`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::*;

fn new_user() -> Hermes {
    Hermes::unconfigured(|_| Reply::text("the demo must not use this model"))
}

fn demo(hermes: &Hermes, options: &[&str]) -> Command {
    fs::create_dir(hermes.scratch("tmp")).unwrap();
    let mut command = hermes.command(&["demo"]);
    command.args(options).env("TMPDIR", hermes.scratch("tmp"));
    command.env("OPENAI_API_KEY", KEY).env("CUSTOM_BASE_URL", hermes.model.url());
    command
}

#[track_caller]
fn assert_left_nothing(hermes: &Hermes) {
    eventually("the demo's processes to end", || hermes.processes().is_empty());
    for folder in [&hermes.scratch("tmp"), &hermes.user_home, &hermes.project] {
        assert_eq!(fs::read_dir(folder).unwrap().count(), 0, "{}", folder.display());
    }
    assert!(hermes.model.requests().is_empty());
}

fn final_backend(printed: &str) -> &str {
    printed.rsplit_once("$ cat backend/users.py").unwrap().1
}

#[test]
fn the_demo_steers_one_subagent_stops_another_and_leaves_nothing() {
    let hermes = new_user();
    let printed = demo(&hermes, &[]).run().ok();
    for part in ["scripted", "$ hermes steer sa-", "$ hermes stop sa-", "Wrote the first test"] {
        assert_contains(&printed, part);
    }
    assert_contains(final_backend(&printed), r#"api.get("/v2/users", userId=user_id)"#);
    assert_lacks(&printed, "\x1b");
    assert_left_nothing(&hermes);
}

#[test]
fn without_the_steer_the_wrong_code_is_written() {
    let hermes = new_user();
    let printed = demo(&hermes, &["--no-steer"]).run().ok();
    assert_lacks(&printed, "$ hermes steer");
    assert_contains(final_backend(&printed), r#"api.get("/v1/users", id=user_id)"#);
}

#[test]
fn an_interrupted_demo_ends_its_daemon_and_commands() {
    let hermes = new_user();
    // The backend subagent runs `grep` late in the story; this one holds it there.
    let (latch, grep) = (Latch::new(), hermes.scratch("bin/grep"));
    hermes.write(&grep, format!("#!/bin/bash\n{}\n", latch.command()));
    fs::set_permissions(&grep, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:/usr/bin:/bin", hermes.scratch("bin").display());
    let running = demo(&hermes, &[]).env("PATH", path).start();
    latch.wait_reached(1);
    running.signal(Signal::SIGINT);
    running.finish().exits(130);
    assert_left_nothing(&hermes);
}
