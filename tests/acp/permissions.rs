//! Commands that need approval, and questions.

use super::Editor;
use crate::support::*;

const DELETE: &str = "rm -r build";

/// An editor whose prompt has led to a permission request.
fn asking(hermes: &Hermes) -> (Editor, usize, Value) {
    hermes.write("build/a", "");
    let mut editor = Editor::with_session(hermes);
    let prompt = editor.begin(&calls_prompt(&[shell(DELETE)]));
    let request = editor.asked();
    (editor, prompt, request)
}

fn waiting(hermes: &Hermes) -> Vec<Value> {
    hermes.json(&["approvals"])["approvals"].column("approval_id")
}

#[test]
fn the_chosen_option_decides() {
    for (option, kind, status) in
        [("once", "allow_once", "completed"), ("deny", "reject_once", "failed")]
    {
        let hermes = Hermes::new(scripted_calls);
        let (mut editor, prompt, request) = asking(&hermes);
        let (call, options) = (&request["params"]["toolCall"], &request["params"]["options"]);
        assert_eq!(call["toolCallId"], editor.calls()[0]["toolCallId"]);
        assert_contains(call["content"][0]["content"]["text"].text(), DELETE);
        assert_eq!(options.column("optionId"), ["once", "session", "always", "deny"]);
        assert!(options.items().iter().any(|it| it["optionId"] == option && it["kind"] == kind));
        editor.choose(&request, option);
        assert_eq!(editor.result(prompt)["stopReason"], "end_turn");
        assert_eq!(editor.calls()[0]["status"], status);
        assert_eq!(hermes.project.join("build").exists(), option == "deny");
    }
}

#[test]
fn an_unknown_option_allows_nothing_and_cancel_withdraws_the_command() {
    let hermes = Hermes::new(scripted_calls);
    let (mut editor, prompt, request) = asking(&hermes);
    editor.choose(&request, "allow");
    editor.wait_said("hermes approve ap-");
    assert_eq!(waiting(&hermes).len(), 1);
    editor.cancel();
    assert_eq!(editor.result(prompt)["stopReason"], "cancelled");
    assert!(waiting(&hermes).is_empty() && hermes.project.join("build").exists());
}

#[test]
fn an_answer_from_a_terminal_withdraws_the_request_and_a_late_one_changes_nothing() {
    let hermes = Hermes::new(scripted_calls);
    let (mut editor, prompt, request) = asking(&hermes);
    hermes.run(&["deny", waiting(&hermes)[0].text()]).ok();
    let withdrawn = editor.wait("the withdrawal", |it| it["method"] == "$/cancel_request");
    assert_eq!(withdrawn["params"]["requestId"], request["id"]);
    editor.choose(&request, "once");
    editor.result(prompt);
    editor.prompt(&calls_prompt(&[]));
    assert!(hermes.project.join("build").exists());
}

#[test]
fn a_returning_editor_is_asked_what_still_waits() {
    let hermes = Hermes::new(scripted_calls);
    let session = asking(&hermes).0.session.clone();
    let mut editor = Editor::start(&hermes);
    editor.load(&session, json!([]));
    let request = editor.asked();
    editor.choose(&request, "once");
    editor.wait_said("done");
    assert!(!hermes.project.join("build").exists());
}

#[test]
fn a_subagent_asks_too_and_again_at_the_next_prompt_if_the_editor_gave_up() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("build/a", "");
    let mut editor = Editor::with_session(&hermes);
    let child = hermes.rpc().spawn(&editor.session, &[&calls_prompt(&[shell(DELETE)])]).remove(0);
    let request = editor.asked();
    assert_eq!(request["params"]["toolCall"]["title"], format!("{child}: {DELETE}"));
    editor.reply(&request, json!({"outcome": "cancelled"}));
    editor.prompt("hello");
    let request = editor.asked();
    editor.choose(&request, "once");
    editor.wait_call("completed", &format!("Subagent {child}"));
    assert!(!hermes.project.join("build").exists());
}

#[test]
fn a_question_hands_the_turn_back_and_the_next_prompt_answers_it() {
    let hermes = Hermes::new(scripted_calls);
    let mut editor = Editor::with_session(&hermes);
    let ask =
        calls_prompt(&[("clarify", json!({"question": "Which?", "choices": ["red", "blue"]}))]);
    assert_eq!(editor.prompt(&ask), "end_turn");
    assert_eq!(editor.said(), "Which?\n\n1. red\n2. blue");
    assert_eq!(editor.prompt("2"), "end_turn");
    assert!(editor.said().ends_with("done") && editor.updates("user_message_chunk").is_empty());
    assert_eq!(hermes.model.last("Which?").last_result()["user_response"], "blue");
}
