//! An editor stays open for days: its daemon dies, restarts and stops under it.

use std::os::unix::fs::PermissionsExt;

use super::Editor;
use crate::support::*;

#[test]
fn a_prompt_outlives_a_crash_in_mid_reply_and_nothing_is_said_twice() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("first|second").held_midway(&held));
    let mut editor = Editor::with_session(&hermes);
    let prompt = editor.begin("greet");
    editor.wait_said("first");
    hermes.kill_daemon();
    gate.open();
    assert_eq!(editor.result(prompt)["stopReason"], "end_turn");
    assert_eq!(editor.said(), "first|second");
    assert_eq!(hermes.model.last("greet").times_told("greet"), 1);
}

#[test]
fn a_restart_takes_over_the_command_which_runs_once_and_leaves_one_daemon() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let mut editor = Editor::with_session(&hermes);
    let prompt =
        editor.begin(&calls_prompt(&[shell(format!("{}; echo ran >> log", latch.command()))]));
    latch.wait_reached(1);
    hermes.run(&["daemon", "restart"]).ok();
    latch.open();
    assert_eq!(editor.result(prompt)["stopReason"], "end_turn");
    assert_eq!((hermes.read("log").as_str(), editor.calls().len()), ("ran\n", 1));
    editor.close();
    let daemon = hermes.daemon_pid();
    eventually("all but one daemon to be gone", || hermes.processes() == [daemon]);
}

#[test]
fn a_stopped_daemon_fails_the_prompt_and_stays_down_until_the_next() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("done").after(&held));
    let mut editor = Editor::with_session(&hermes);
    let prompt = editor.begin("greet");
    gate.wait_reached(1);
    editor.wait("the title", |it| it["params"]["update"]["title"] == "greet");
    hermes.run(&["daemon", "stop"]).ok();
    assert_contains(editor.response(prompt)["error"]["message"].text(), "hermes daemon start");
    assert!(hermes.try_rpc().is_none());
    gate.open();
    assert_eq!(editor.prompt("go on"), "end_turn");
    assert_eq!(hermes.model.last("greet").times_told("go on"), 1);
}

#[test]
fn an_open_editor_keeps_its_profile_when_the_active_one_changes() {
    let hermes = Hermes::new(scripted_calls);
    hermes.run(&["profile", "create", "work", "--clone"]).ok();
    let mut editor = Editor::of(&hermes, hermes.command(&["acp"]).env_remove("HERMES_HOME"));
    hermes.run(&["profile", "use", "work"]).ok();
    editor.new_session(json!([]));
    editor.prompt("in default");
    let mut other = Editor::of(&hermes, &mut hermes.command(&["-p", "work", "acp"]));
    other.new_session(json!([]));
    other.prompt("in work");
    for profile in ["default", "work"] {
        let titles = hermes.json(&["-p", profile, "sessions", "list"])["sessions"].column("title");
        assert_eq!(titles, [format!("in {profile}")]);
    }
}

#[test]
fn commands_get_the_path_of_the_editor_and_not_of_the_daemon() {
    let hermes = Hermes::new(scripted_calls);
    hermes.start_daemon();
    let folder = hermes.scratch("odd 100% tools");
    hermes.write(folder.join("odd-tool"), "#!/bin/sh\necho \"found in $PWD\"\n");
    std::fs::set_permissions(folder.join("odd-tool"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:/usr/bin:/bin", folder.display());
    let mut editor = Editor::of(&hermes, hermes.command(&["acp"]).env("PATH", path));
    editor.new_session(json!([]));
    editor.prompt(&calls_prompt(&[shell("odd-tool")]));
    editor.wait_call("completed", &format!("found in {}", hermes.project.display()));
}
