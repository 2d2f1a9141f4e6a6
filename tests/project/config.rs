//! A project's `.hermes/config.yaml`.

use super::*;

const FILE: &str = ".hermes/config.yaml";

#[test]
fn its_check_and_setup_wait_for_trust_and_a_task_may_say_otherwise() {
    let hermes = quiet(&[(FILE, "check: test -f made\nsetup: touch made\nworktree: true\n")]);
    let result = |more: &[&str]| hermes.json(&[&["spawn", "--wait", "work"], more].concat());
    let untrusted = result(&[]);
    assert_contains(&untrusted["notes"].to_string(), "its `check` runs a command");
    assert!(untrusted["results"][0]["check"].is_null());

    hermes.run(&["trust", "--yes"]).ok();
    let entry = result(&[])["results"][0].clone();
    assert_eq!(
        (entry["check"]["command"].text(), &entry["check"]["passed"]),
        ("test -f made", &json!(true))
    );
    assert!(entry["worktree"].is_string() && !hermes.project.join("made").exists());
    for own in [&["--read-only"][..], &["--no-worktree", "--check", "", "--setup", ""]] {
        let entry = result(own)["results"][0].clone();
        assert!(entry["check"].is_null() && entry["worktree"].is_null(), "{entry}");
    }
    assert!(!hermes.project.join("made").exists());
}

fn running_its_goal(config: &str) -> Hermes {
    repository(&[(FILE, config), ("keep/a", "")], |request| match request.step() {
        0 => Reply::shell(request.goal()),
        _ => Reply::text("ok"),
    })
}

#[test]
fn it_tightens_approvals_without_trust_and_never_loosens_them() {
    let hermes = running_its_goal("approvals: {mode: manual, deny: ['touch *']}");
    hermes.configure("approvals: {mode: off}");
    let is_blocked = |command: &str| {
        hermes.run(&["-z", command]).ok();
        latest(&hermes).last_result()["status"] == "blocked"
    };
    assert!(
        is_blocked("touch a") && is_blocked("rm -rf keep") && is_blocked("rm .hermes/config.yaml")
    );

    hermes.configure("");
    hermes.write(FILE, "approvals: {mode: off}\ncommand_allowlist: ['*']");
    hermes.run(&["trust", "--yes"]).ok();
    assert!(is_blocked("rm -rf keep"));
    assert_contains(&passed_over(&hermes, FILE), "cannot loosen `approvals.mode`");
}

#[test]
fn it_lowers_budgets_and_never_raises_one() {
    let hermes = quiet(&[(FILE, "budget: {session: {tokens: 900000, seconds: 500}}")]);
    hermes.configure("budget: {session: {tokens: 800000, seconds: 600}}");
    hermes.run(&["-z", "hello"]).ok();
    let budget = hermes.json(&["sessions", "list"])["sessions"][0]["budget"].clone();
    assert_eq!(
        (budget["tokens"].as_u64(), budget["seconds"].as_f64()),
        (Some(800_000), Some(500.0))
    );
    assert_contains(&passed_over(&hermes, FILE), "cannot raise `budget.session`");
}

#[test]
fn its_budget_does_not_lift_the_limit_on_calls() {
    let hermes = repository(&[(FILE, "budget: {session: {tokens: 4000000000}}")], |request| {
        if request.step() < 6 {
            Reply::shell(format!("echo {}", request.step()))
        } else {
            Reply::text("ok")
        }
    });
    hermes.configure("delegation: {max_iterations: 3}");
    hermes.run(&["spawn", "--wait", "work"]).exits(1);
    assert_eq!(hermes.model.requests().len(), 3);
}

#[test]
fn a_broken_one_stops_a_session_since_it_may_hold_limits() {
    let hermes = quiet(&[(FILE, "check: make\napproval:\n  deny: ['rm *']\n")]);
    for command in [&["-z", "hello"][..], &["context"]] {
        assert_contains(&hermes.run(command).exits(1).stderr, ".hermes/config.yaml, line 2");
    }
    assert!(hermes.model.requests().is_empty());
}

#[test]
fn a_profile_in_the_working_folder_is_no_project() {
    let hermes = Hermes::new(|_| Reply::text("ok"));
    let context = hermes.json(&["context", hermes.home.parent().unwrap().to_str().unwrap()]);
    assert_eq!((&context["config"]["files"], &context["passed_over"]), (&json!([]), &json!([])));
}

#[test]
fn moving_or_removing_its_folder_asks() {
    let hermes = running_its_goal("approvals: {deny: ['touch *']}");
    for command in [
        "mv .hermes .old",
        "git mv .hermes old",
        "git rm -r .hermes",
        "mv .herm* keep",
        "rm .hermes/*.yaml",
        "mv keep/../.hermes/ x",
    ] {
        hermes.run(&["-z", command]).ok();
        assert!(hermes.project.join(FILE).exists(), "{command}");
    }
    hermes.run(&["-z", "mv keep kept"]).ok();
    assert!(hermes.project.join("kept").exists());
}

#[test]
fn its_limits_hold_in_a_repository_within_and_its_defaults_do_not() {
    let hermes = running_its_goal("check: make\napprovals: {deny: ['touch *']}");
    hermes.program("git").args(["init", "-q", "keep"]).run().ok();
    hermes.command(&["-z", "touch made"]).current_dir(hermes.project.join("keep")).run().ok();
    assert_eq!(latest(&hermes).last_result()["status"], "blocked");
    let context = hermes.json(&["context", "keep"]);
    assert_eq!(context["config"]["deny"], json!(["touch *"]));
    assert_contains(&context["passed_over"].to_string(), "only the limits hold");
}

#[test]
fn a_check_that_has_changed_since_it_was_trusted_refuses_the_spawn() {
    let hermes = quiet(&[(FILE, "check: sh ck.sh"), ("ck.sh", "exit 1\n")]);
    hermes.run(&["trust", "--yes"]).ok();
    hermes.write("ck.sh", "exit 0\n");
    assert_contains(&hermes.run(&["spawn", "--wait", "work"]).fails(1), "has changed since");
    assert!(hermes.model.requests().is_empty());
    hermes.run(&["spawn", "--wait", "work", "--check", "true"]).exits(0);
    hermes.run(&["trust", "--yes"]).ok();
    assert_eq!(hermes.json(&["spawn", "--wait", "work"])["results"][0]["check"]["passed"], true);
}

#[test]
fn a_broken_one_is_named_once() {
    let hermes = quiet(&[(FILE, "check: [make\n")]);
    let shown = hermes.run(&["context"]).exits(1).stdout;
    assert_eq!(shown.lines().filter(|line| line.contains(FILE)).count(), 1, "{shown}");
}
