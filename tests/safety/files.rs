//! A config or a task file is taken as its author meant it, or refused.

use crate::support::*;

#[test]
fn a_misplaced_safety_key_stops_the_session_names_its_line_and_can_be_removed() {
    let hermes = Hermes::with_config("terminal:\n  backened: sandbox", |_| Reply::text("hi"));
    assert_contains(&hermes.run(&["-z", "go"]).stderr, "line 7: `terminal.backened`");
    assert!(hermes.model.requests().is_empty());
    hermes.run(&["config", "check"]).exits(1);
    hermes.run(&["config", "unset", "terminal.backened"]).ok();
    assert_contains(&hermes.run(&["config", "set", "approvals.denied", "x"]).fails(1), "not a key");
    hermes.run(&["-z", "go"]).ok();
}

#[test]
fn a_task_file_keeps_its_text_or_is_refused() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let spawn = |text: &str| {
        hermes.write("tasks.yaml", text);
        hermes.run(&["spawn", "--tasks", "tasks.yaml", "--wait", "--json"])
    };
    for (text, cause) in [
        ("- Close PR #45, but do not merge it", "line 1: YAML would drop all from `#`"),
        ("- goal: x\n  check: ! grep -rq TODO .", "line 2: YAML would drop the word with `!`"),
        ("- goal: x\n  check: \"grep '\\bx\\b' a\"", "control character"),
    ] {
        let output = spawn(text);
        assert_contains(&(output.stderr + &output.stdout), cause);
    }
    assert!(hermes.model.requests().is_empty());
    let text = "- goal: 'Close PR #45'  # soon\n  check: '! false'\n  context: {}";
    let entry = spawn(text).exits(0).json()["results"][0].take();
    assert_eq!(
        (&entry["goal"], &entry["check"]["command"]),
        (&json!("Close PR #45"), &json!("! false"))
    );
}
