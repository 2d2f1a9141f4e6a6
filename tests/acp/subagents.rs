//! Subagents as tool calls, and the commands that reach them.

use super::Editor;
use crate::support::*;

/// A prompt that spawns a subagent, which waits at the latch and then runs one more command.
fn delegation(latch: &Latch, background: bool) -> String {
    let goal = calls_prompt(&[shell(latch.command()), shell("echo second-step")]);
    calls_prompt(&[("delegate_task", json!({"goal": goal, "background": background}))])
}

fn only_subagent(hermes: &Hermes) -> String {
    hermes.json(&["list"])["subagents"][0]["subagent_id"].text().into()
}

#[test]
fn a_subagent_shows_its_progress_takes_a_steer_and_ends_with_its_summary() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let mut editor = Editor::with_session(&hermes);
    assert_eq!(editor.prompt(&delegation(&latch, true)), "end_turn");
    let commands = &editor.updates("available_commands_update")[0]["availableCommands"];
    assert_eq!(commands.column("name")[..3], ["agents", "steer", "stop"]);
    latch.wait_reached(1);
    let child = only_subagent(&hermes);
    assert_eq!(editor.wait_call("in_progress", "terminal: ")["toolCallId"], child);

    editor.prompt("/agents");
    assert_contains(&editor.said(), &child);
    editor.prompt(&format!("/steer {} mind the gap", &child[..6]));
    editor.wait_call("in_progress", "steer: mind the gap");
    latch.open();
    let ended = editor.wait_call("completed", &format!("Subagent {child}"));
    assert!(ended["content"][0]["content"]["text"].text().ends_with("\n\ndone"), "{ended}");
    let requests = hermes.model.requests();
    assert!(requests.iter().any(|request| request.times_told("mind the gap") == 1));
    assert!(requests.iter().all(|request| request.times_told("/agents") == 0));
}

#[test]
fn stop_ends_a_subagent_of_this_session_and_of_no_other() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let mut editor = Editor::with_session(&hermes);
    let blocked = editor.begin(&delegation(&latch, false));
    let command = latch.wait_reached(1)[0];
    let child = only_subagent(&hermes);
    let foreign = hermes.spawn(&calls_prompt(&[shell(latch.command())]));
    editor.prompt("/steer");
    assert_contains(&editor.said(), "type /steer ID MESSAGE");
    editor.prompt(&format!("/stop {foreign} {child}"));
    assert_contains(&editor.said(), "/stop failed");
    assert_contains(&editor.said(), &format!("Stopped {child}."));
    editor.wait_call("failed", "interrupted after");
    wait_gone(command);
    assert_eq!(editor.result(blocked)["stopReason"], "end_turn");
    assert_eq!(only_subagent(&hermes), foreign);
}

#[test]
fn neither_cancel_nor_closing_the_editor_ends_a_subagent() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let mut editor = Editor::with_session(&hermes);
    let prompt = editor.begin(&delegation(&latch, false));
    latch.wait_reached(1);
    let (session, child) = (editor.session.clone(), only_subagent(&hermes));
    editor.cancel();
    assert_eq!(editor.result(prompt)["stopReason"], "cancelled");
    editor.close();

    let mut editor = Editor::start(&hermes);
    editor.load(&session, json!([]));
    assert_eq!(editor.wait_call("in_progress", "terminal: ")["toolCallId"], child);
    drop(editor);
    latch.open();
    assert_eq!(hermes.wait(&child)["status"], "completed");
}
