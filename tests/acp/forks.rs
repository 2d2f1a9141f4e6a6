//! `session/fork`, usage, and the commands that look at a session.

use super::Editor;
use crate::rewind::runs_prompts;
use crate::support::*;

#[test]
fn a_fork_goes_on_from_the_history_without_replaying_it() {
    let hermes = Hermes::new(runs_prompts);
    let mut editor = Editor::with_session(&hermes);
    editor.prompt("first");
    editor.forget();
    let source = editor.session.clone();
    let elsewhere = editor.request("session/fork", json!({"sessionId": source, "cwd": "/"}));
    assert_eq!(editor.response(elsewhere)["error"]["code"], -32602);
    let forked = editor.call("session/fork", json!({"sessionId": source, "cwd": hermes.project}));
    editor.session = forked["sessionId"].text().into();
    assert_ne!(editor.session, source);
    editor.prompt("second");
    assert_eq!(hermes.model.last("first").texts(Role::User), ["first", "second"]);
    assert_eq!(editor.said(), "done");
}

#[test]
fn usage_comes_before_the_end_of_a_prompt_and_commands_show_the_diff_and_the_context() {
    let hermes = Hermes::with_config("  context_length: 50000", runs_prompts);
    let mut editor = Editor::with_session(&hermes);
    editor.prompt("run echo new >a");
    let session = hermes.json(&["sessions", "list"])["sessions"][0].take();
    let usage = editor.updates("usage_update")[0];
    assert_eq!((&usage["used"], &usage["size"]), (&session["context_tokens"], &json!(50_000)));
    editor.prompt("/diff");
    assert_contains(&editor.said(), "```diff\ndiff --git a/a b/a");
    editor.prompt("/context");
    assert_contains(&editor.said(), "of 50.0k tokens");
}
