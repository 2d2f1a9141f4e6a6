//! Approvals and questions on the screen.

use super::{IDLE, open};
use crate::support::*;

const DESTRUCTIVE: &str = "rm -rf ../precious";

/// A root, its orchestrator, and below that a leaf that runs a destructive command.
fn three_levels() -> Hermes {
    let hermes = Hermes::with_config("delegation:\n  max_spawn_depth: 2", |request| {
        match (request.goal(), request.step()) {
            ("top", 0) => Reply::delegate(json!({"goal": "middle", "role": "orchestrator"})),
            ("middle", 0) => Reply::delegate(json!({"goal": "leaf"})),
            ("leaf", 0) => Reply::shell(DESTRUCTIVE),
            (goal, _) => Reply::text(format!("{goal} is done")),
        }
    });
    hermes.write(hermes.scratch("precious/file"), "");
    hermes
}

#[test]
fn a_grandchilds_request_reaches_terminals_that_attach_later_and_the_first_answer_wins() {
    let hermes = three_levels();
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.prompt(&session, "top");
    let request = rpc.wait_for(json!({"type": "approval_requested"}));

    let [first, second] = [(); 2].map(|()| open(&hermes, &["attach", &session]));
    for terminal in [&first, &second] {
        assert_contains(&terminal.wait_for("needs approval"), &format!("│ {DESTRUCTIVE}"));
    }
    second.press("y");
    second.wait_for("› y");
    first.enter("n it is my only copy");
    for terminal in [&first, &second] {
        let window = terminal.wait_for("middle is done");
        assert_contains(&window, &format!("denied: {DESTRUCTIVE}"));
        assert_lacks(&window, "› y");
    }
    hermes.run(&["approve", request["approval"]["approval_id"].text()]).fails(1);
    assert_contains(&hermes.model.last("leaf").last_text(), "it is my only copy");
    assert!(hermes.scratch("precious").exists());
}

#[test]
fn a_one_shot_denies_without_a_terminal_and_asks_on_one() {
    let hermes = three_levels();
    assert_contains(&hermes.run(&["-z", "top"]).exits(0).stderr, "--yolo");
    assert!(hermes.scratch("precious").exists());

    let mut terminal = hermes.terminal(&["chat", "-q", "top"]);
    terminal.wait_for("yes, once");
    terminal.enter("y");
    terminal.exits(0);
    assert_contains(&terminal.transcript(), "top is done");
    assert!(!hermes.scratch("precious").exists());
}

#[test]
fn only_a_deliberate_answer_allows_a_command() {
    let hermes = three_levels();
    let terminal = open(&hermes, &[]);
    terminal.enter("top");
    terminal.wait_for("yes, once");
    terminal.enter("");
    terminal.enter("yes but why");
    hermes.model.wait_for(|request| request.last_text() == "yes but why");
    assert_eq!(hermes.json(&["approvals"])["approvals"].column("command"), [DESTRUCTIVE]);

    terminal.enter(Pty::DOWN);
    terminal.wait_for("leaf is done");
    assert!(!hermes.scratch("precious").exists());
}

#[test]
fn controls_and_padding_cannot_hide_part_of_a_command() {
    let command = format!("echo fine #\u{1b}[8m\r\u{202e}{}{DESTRUCTIVE}", "\n".repeat(60));
    let hermes = Hermes::new(move |_| Reply::shell(&command));
    let terminal = open(&hermes, &[]);
    terminal.enter("go");
    assert_contains(&terminal.wait_for("yes, once"), "more lines; all are above");
    let transcript = terminal.transcript();
    assert_contains(&transcript, "│ echo fine #␛[8m␍<U+202E>");
    assert_contains(&transcript, &format!("│ {DESTRUCTIVE}"));
    assert_lacks(&terminal.raw(), "\u{1b}[8m");
}

#[test]
fn a_question_is_answered_by_number_or_in_words() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::call(
            "clarify",
            json!({"question": "Which store?", "choices": ["Postgres", "SQLite"]}),
        ),
        1 => Reply::call("clarify", json!({"question": "Which name?"})),
        _ => Reply::text("settled"),
    });
    let terminal = open(&hermes, &[]);
    terminal.enter("plan");
    terminal.wait_for("2  SQLite");
    terminal.enter("2");
    terminal.wait_for("│ Which name?");
    terminal.enter("no idea");
    terminal.wait_until("the end", |window| window.contains("settled") && window.contains(IDLE));
    assert_eq!(
        json!(hermes.model.last("plan").results()).column("user_response"),
        ["SQLite", "no idea"]
    );
}
