//! `hermes acp`, as an editor drives it.

mod bad_input;
mod daemon;
mod editor;
mod forks;
mod permissions;
mod real;
mod servers;
mod subagents;

use self::editor::Editor;
use crate::support::*;

#[test]
fn initialize_answers_with_version_one_and_starts_no_daemon() {
    let hermes = Hermes::new(scripted_calls);
    let answer = Editor::start(&hermes).call("initialize", json!({"protocolVersion": 2}));
    assert_eq!(answer["protocolVersion"], 1);
    assert_eq!(answer["agentCapabilities"]["loadSession"], true);
    assert_eq!(answer["agentCapabilities"]["sessionCapabilities"]["list"], json!({}));
    assert!(hermes.try_rpc().is_none());
}

#[test]
fn text_streams_once_and_the_prompt_ends_with_the_turn() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("first|second").held_midway(&held));
    let mut editor = Editor::with_session(&hermes);
    let prompt = editor.begin("greet");
    editor.wait_said("first");
    assert_lacks(&editor.said(), "second");
    gate.open();
    assert_eq!(editor.result(prompt)["stopReason"], "end_turn");
    assert_eq!(editor.said(), "first|second");
    assert!(editor.updates("user_message_chunk").is_empty());
    assert_eq!(editor.updates("session_info_update")[0]["title"], "greet");
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"][0]["source"], "editor");
}

#[test]
fn links_attached_files_and_images_reach_the_model() {
    const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
    let hermes = Hermes::new(scripted_calls);
    let mut editor = Editor::with_session(&hermes);
    let prompt = json!([
        {"type": "text", "text": "compare"},
        {"type": "resource_link", "name": "a", "uri": "file:///src/my%20caf%C3%A9%.rs#L3:5"},
        {"type": "text", "text": " with "},
        {"type": "resource", "resource": {"uri": "file:///src/b.md", "text": "```\nunsaved"}},
        {"type": "resource_link", "name": "c", "uri": "https://example.com/a%20b"},
        {"type": "image", "mimeType": "image/png", "data": PNG},
    ]);
    editor.call("session/prompt", json!({"sessionId": editor.session, "prompt": prompt}));
    let request = hermes.model.last("compare");
    assert_contains(
        request.goal(),
        "compare `/src/my café%.rs` (L3:5) with `/src/b.md` https://example.com/a%20b\n\n\
         `/src/b.md`, as the editor has it:\n````\n```\nunsaved\n````",
    );
    assert_contains(&request.body.to_string(), PNG);
}

#[test]
fn tool_calls_carry_locations_diffs_output_and_the_plan() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("sub/a.txt", "1\n2\n3\n4\n5\n-- a/x\n7\n");
    hermes.write("gone.txt", "bye\n");
    let several =
        "*** Begin Patch\n*** Add File: b.txt\n+new\n*** Delete File: ../gone.txt\n*** End Patch";
    let todos = json!([
        {"id": "1", "content": "read", "status": "completed"},
        {"id": "2", "content": "skip", "status": "cancelled"},
        {"id": "3", "content": "write", "status": "in_progress"},
    ]);
    let mut editor = Editor::with_session(&hermes);
    editor.prompt(&calls_prompt(&[
        ("read_file", json!({"path": "sub/a.txt", "offset": 2})),
        shell("cd sub; echo '```'; false"),
        ("patch", json!({"path": "a.txt", "old_string": "-- a/x", "new_string": "six"})),
        ("patch", json!({ "patch": several })),
        ("write_file", json!({"path": "c.txt", "content": "whole\n"})),
        ("todo", json!({ "todos": todos })),
    ]));
    let (calls, at) = (editor.calls(), |name: &str| hermes.project.join(name));
    assert_eq!(json!(calls).column("kind"), ["read", "execute", "edit", "edit", "edit", "think"]);
    assert_eq!(calls[0]["locations"], json!([{"path": at("sub/a.txt"), "line": 2}]));
    assert_eq!(calls[0]["status"], "completed");
    assert_eq!(calls[1]["status"], "failed");
    assert_eq!(calls[1]["content"][0]["content"]["text"], "````\n```\nexit 1\n````");
    assert_eq!(calls[2]["locations"], json!([{"path": at("sub/a.txt"), "line": 3}]));
    let (old, new) = ("3\n4\n5\n-- a/x\n7\n", "3\n4\n5\nsix\n7\n");
    let changed = json!({"type": "diff", "path": at("sub/a.txt"), "oldText": old, "newText": new});
    assert_eq!(calls[2]["content"], json!([changed]));
    let added = json!({"type": "diff", "path": at("sub/b.txt"), "newText": "new\n"});
    let deleted =
        json!({"type": "diff", "path": at("gone.txt"), "oldText": "bye\n", "newText": ""});
    assert_eq!(calls[3]["content"], json!([added, deleted]));
    assert_eq!(calls[4]["content"][0]["path"], json!(at("sub/c.txt")));
    assert_eq!(calls[4]["content"][0]["newText"], "whole\n");
    let plan = &editor.updates("plan")[0]["entries"];
    assert_eq!(plan.column("content"), ["read", "write"]);
    assert_eq!(plan.column("status"), ["completed", "in_progress"]);
}

#[test]
fn an_editor_gets_references_and_the_output_of_a_running_command() {
    let latch = Latch::new();
    let command = format!("echo $((6*7)) so far; {}", latch.command());
    let hermes = Hermes::new(move |_| Reply::shell(&command));
    hermes.write("a.txt", "typed-for");
    hermes.write("b.txt", "never-asked-for");
    let mut editor = Editor::with_session(&hermes);
    let prompt = json!([
        {"type": "text", "text": "see @a.txt @missing"},
        {"type": "resource", "resource": {"uri": "untitled:1", "text": "@b.txt"}},
    ]);
    editor.request("session/prompt", json!({"sessionId": editor.session, "prompt": prompt}));
    editor.wait_call("in_progress", "42 so far");
    assert_contains(&editor.said(), "@missing was not attached");
    let request = hermes.model.last("see");
    assert!(request.is("typed-for") && !request.is("never-asked-for"), "{}", request.goal());
}

#[test]
fn cancel_ends_the_command_and_sends_its_last_update_before_the_answer() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let mut editor = Editor::with_session(&hermes);
    let prompt = editor.begin(&calls_prompt(&[shell(latch.command())]));
    let command = latch.wait_reached(1)[0];
    editor.cancel();
    assert_eq!(editor.result(prompt)["stopReason"], "cancelled");
    assert_eq!(editor.calls()[0]["status"], "failed");
    wait_gone(command);
    editor.cancel();
    assert_eq!(editor.prompt(&calls_prompt(&[])), "end_turn");
}

#[test]
fn a_failed_turn_is_an_error_and_the_limit_on_steps_has_its_stop_reason() {
    let hermes =
        Hermes::with_config("agent:\n  max_turns: 2", |request| match request.is("fail") {
            true => Reply::error(401, "no such key"),
            false => Reply::shell("true"),
        });
    let mut editor = Editor::with_session(&hermes);
    let prompt = editor.begin("fail");
    assert_contains(editor.response(prompt)["error"]["message"].text(), "no such key");
    assert_eq!(editor.said(), "");
    editor.new_session(json!([]));
    assert_eq!(editor.prompt("go round"), "max_turn_requests");
}

#[test]
fn a_spent_budget_hands_the_turn_back_and_says_why() {
    let hermes = Hermes::new(scripted_calls);
    let mut editor = Editor::of(&hermes, &mut hermes.command(&["acp", "--budget", "tokens=1"]));
    editor.new_session(json!([]));
    for _ in 0..2 {
        editor.forget();
        assert_eq!(editor.prompt("hello"), "max_tokens");
        assert_contains(&editor.said(), "--budget");
    }
    assert!(hermes.model.requests().is_empty());
}

#[test]
fn load_replays_the_conversation_before_it_answers_and_the_session_goes_on() {
    let hermes = Hermes::new(scripted_calls);
    let first = calls_prompt(&[shell("echo from-before")]);
    let session = hermes.json(&["-z", &first])["session_id"].text().to_owned();
    let mut editor = Editor::start(&hermes);
    for _ in 0..2 {
        editor.forget();
        editor.load(&session, json!([]));
        assert_eq!(editor.updates("user_message_chunk")[0]["content"]["text"], first);
        assert_contains(&editor.calls()[0]["content"].to_string(), "from-before");
        assert_eq!(editor.said(), "done");
    }
    editor.forget();
    assert_eq!(editor.prompt(&calls_prompt(&[])), "end_turn");
    assert_eq!(editor.said(), "done");
    assert_eq!(hermes.model.last("from-before").step(), 2);
}

#[test]
fn list_gives_the_used_sessions_of_a_folder_in_pages() {
    let hermes = Hermes::new(scripted_calls);
    let mut rpc = hermes.rpc();
    let far = rpc.session_with(json!({"title": "far", "cwd": hermes.user_home}));
    (0..120).for_each(|number| _ = rpc.session_with(json!({"title": format!("n{number}")})));
    rpc.session();
    let mut editor = Editor::start(&hermes);
    let there = editor.call("session/list", json!({"cwd": hermes.user_home}));
    assert_eq!(there["sessions"].column("sessionId"), [json!(far)]);
    assert_contains(there["sessions"][0]["updatedAt"].text(), "T");
    let (mut page, mut count) = (json!({}), 0);
    while count == 0 || page["nextCursor"].is_string() {
        page = editor.call("session/list", json!({"cursor": page["nextCursor"]}));
        count += page["sessions"].items().len();
    }
    assert_eq!(count, 121);
}

#[test]
fn what_a_terminal_does_to_the_session_shows_in_the_editor() {
    let hermes = Hermes::new(|request| Reply::text(format!("re: {}", request.last_text())));
    let mut editor = Editor::with_session(&hermes);
    hermes.run(&["-r", &editor.session, "--read-only", "-z", "from a terminal"]).ok();
    editor.wait_said("re: from a terminal");
    assert_eq!(editor.updates("user_message_chunk")[0]["content"]["text"], "from a terminal");
    assert_eq!(editor.updates("current_mode_update").last().unwrap()["currentModeId"], "read_only");
}

#[test]
fn a_mode_changes_what_the_session_may_do() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("build/a", "");
    let mut editor = Editor::with_session(&hermes);
    for (mode, is_kept) in [("read_only", true), ("deny", true), ("allow", false)] {
        editor.call("session/set_mode", json!({"sessionId": editor.session, "modeId": mode}));
        let write = ("write_file", json!({"path": "build/b", "content": ""}));
        editor.prompt(&calls_prompt(&[if mode == "read_only" {
            write
        } else {
            shell("rm -r build")
        }]));
        assert_eq!(hermes.project.join("build/a").exists(), is_kept, "{mode}");
        assert!(!hermes.project.join("build/b").exists());
    }
}

#[test]
fn an_overwrite_shows_the_old_text_whether_or_not_the_model_read_it() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("read", "seen\n");
    hermes.write("unread", "unseen\n");
    let mut editor = Editor::with_session(&hermes);
    let write = |path: &str| ("write_file", json!({"path": path, "content": "new\n"}));
    editor.prompt(&calls_prompt(&[
        ("read_file", json!({"path": "read"})),
        write("read"),
        write("unread"),
    ]));
    let calls = editor.calls();
    for (call, name, old) in [(&calls[1], "read", "seen\n"), (&calls[2], "unread", "unseen\n")] {
        let path = hermes.project.join(name);
        let diff = json!({"type": "diff", "path": path, "oldText": old, "newText": "new\n"});
        assert_eq!(call["content"], json!([diff]));
    }
}

#[test]
fn a_projects_command_is_offered_and_sent_with_its_arguments() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    hermes.write(".claude/commands/fix.md", "---\nargument-hint: NUMBER\n---\nFix number $1.");
    let mut editor = Editor::with_session(&hermes);
    assert_eq!(editor.prompt("/fix 42"), "end_turn");
    assert_contains(hermes.model.last("/fix 42").goal(), "Fix number 42.");
    let offered = editor.updates("available_commands_update")[0]["availableCommands"].items();
    assert!(offered.iter().any(|it| it["name"] == "fix" && it["input"]["hint"] == "NUMBER"));
}
