//! Seeing the work: live output, the pager, the checklist, colours, and the bell.

use super::{IDLE, echo, open};
use crate::support::*;

const CTRL_O: &str = "\x0f";
const FOCUS_LOST: &str = "\x1b[O";
const FOCUS_GAINED: &str = "\x1b[I";

/// Its agents run `command`, and then say `all over`.
fn running(command: String) -> Hermes {
    Hermes::new(move |request| match request.step() {
        0 => Reply::shell(&command),
        _ => Reply::text("all over"),
    })
}

/// The colour of the first cell of `text` in the window.
fn colour_of(terminal: &Pty, text: &str) -> vt100::Color {
    let window = terminal.wait_for(text);
    let (row, line) = window.lines().enumerate().find(|(_, line)| line.contains(text)).unwrap();
    let column = line[..line.find(text).unwrap()].chars().count();
    terminal.screen().cell(row as u16, column as u16).unwrap().fgcolor()
}

#[test]
fn a_command_shows_its_last_lines_in_every_screen_and_then_its_head_and_tail() {
    let latch = Latch::new();
    let hermes =
        running(format!("seq -f 'row %g.' 100; printf '1%%\\r2%%\\r'; {}", latch.command()));
    let chat = open(&hermes, &["chat", "count"]);
    let window = chat.wait_for("│ row 100.\n  │ 2%");
    assert_contains(&window, "101 lines so far");
    assert_lacks(&window, "row 1.");
    open(&hermes, &["attach"]).wait_for("│ row 100.");
    let top = hermes.terminal(&["top"]);
    top.wait_for("│ row 100.");

    latch.open();
    let window = chat.wait_for("all over");
    assert_contains(&window, "│ row 1.\n  │ row 2.\n  │ row 3.\n  │ … 93 more lines");
    assert_contains(&window, "│ row 100.\n  └ 2%");
    assert_lacks(&window, "so far");
    top.wait_for("all over");
    top.press(CTRL_O);
    top.wait_for("Transcript 100%");
    top.enter("/row 50.");
    top.wait_for("│ row 50.");
    top.press("q");
    top.wait_for("93 more lines");
}

#[test]
fn live_output_is_masked_and_inert_and_is_not_saved() {
    let latch = Latch::new();
    let hermes = running(format!("cat printed; {}", latch.command()));
    let (start, filler) = (&KEY[..12], "filler\n".repeat(20_000));
    hermes
        .write("printed", format!("{filler}\x1b]0;title\x07\x1b[31mkey {KEY}\x1b[m\nhalf {start}"));
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.subscribe(&session, 0);
    let seq = rpc.prompt(&session, "print");
    let event = rpc.wait_for(json!({"type": "tool_output", "lines": 20_002}));
    let text = event["text"].text();
    assert!(text.contains("filler\nkey [redacted:") && text.ends_with("]\nhalf"), "{text}");
    assert_eq!(event["seq"], Value::Null);
    latch.open();
    rpc.wait_quiet(&session, seq);
    let saved = rpc.call("session.events", json!({"session_id": session}));
    assert!(!saved["events"].column("type").contains(&"tool_output".into()));
}

#[test]
fn the_pager_has_reasoning_and_a_million_lines_with_search_in_forty_columns() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell("seq 1000000"),
        _ => Reply::events([json!({"choices": [{"finish_reason": "stop", "delta": {
            "reasoning_content": "Counting is done.\nThe numbers look like a ladder.",
            "content": "all over",
        }}]})]),
    });
    let mut chat = Pty::start(hermes.command(&["chat", "count"]), 40, 24);
    let window = chat.wait_until("the end", |it| it.contains("all over") && it.contains(IDLE));
    assert_contains(&window, "└ 1000000\n\n· Thought: Counting is done.");
    assert_lacks(&window, "ladder");

    chat.press("a draft");
    chat.press(CTRL_O);
    assert_contains(&chat.wait_for("Transcript 100%"), "The numbers look like a ladder.");
    assert!(chat.screen().alternate_screen());
    chat.enter("/543210");
    assert_contains(&chat.wait_for("│ 543210\n"), "│ 543209\n");
    chat.enter("?99999");
    chat.wait_for("│ 499999\n");
    chat.press("n");
    chat.wait_for("│ 399999\n");
    chat.press("N");
    chat.wait_for("│ 499999\n");
    chat.enter("/no such words");
    chat.wait_for("Not found");
    chat.resize(60, 20);
    chat.press("g");
    chat.wait_for("› count");
    chat.press("q");
    assert_contains(&chat.wait_for("› a draft"), "all over");
    chat.press(CTRL_O);
    chat.wait_for("Transcript");
    chat.signal(nix::sys::signal::Signal::SIGTERM);
    chat.exits(130);
}

#[test]
fn the_reasoning_of_every_dialect_is_in_its_event() {
    let chat = |delta| vec![json!({"choices": [{"finish_reason": "stop", "delta": delta}]})];
    let thought = json!([{"type": "text", "text": "Hm."}]);
    let parts = json!([{"type": "thinking", "thinking": thought}, {"type": "text", "text": "yes"}]);
    let blocks = json!([{"type": "thinking", "thinking": "Hm.", "signature": "s"}, parts[1]]);
    let items = json!([
        {"type": "reasoning", "summary": thought},
        {"type": "message", "content": [{"text": "yes"}]},
    ]);
    let content = json!({"parts": [{"text": "Hm.", "thought": true}, {"text": "yes"}]});
    for (dialect, events) in [
        (Dialect::Chat, chat(json!({"content": "<think>Hm.</think>yes"}))),
        (
            Dialect::Chat,
            chat(json!({"content": "yes", "reasoning": "Hm.", "reasoning_details": thought})),
        ),
        (Dialect::Chat, chat(json!({"content": parts}))),
        (Dialect::Messages, vec![json!({"type": "message", "content": blocks})]),
        (Dialect::Responses, vec![json!({"status": "completed", "output": items})]),
        (
            Dialect::Gemini,
            vec![json!({"candidates": [{"content": content, "finishReason": "STOP"}]})],
        ),
    ] {
        let config = format!("  api_mode: {}", dialect.mode());
        let hermes = Hermes::with_config(&config, move |_| Reply::events(events.clone()));
        let mut rpc = hermes.rpc();
        let session = rpc.session();
        rpc.subscribe(&session, 0);
        rpc.prompt(&session, "well?");
        let event = rpc.wait_for(json!({"type": "assistant_message"}));
        assert_eq!([&event["text"], &event["reasoning"]], ["yes", "Hm."], "{dialect:?}");
    }
}

#[test]
fn keys_in_the_pager_answer_no_approval() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell("rm -r build").after(&held),
        _ => Reply::text("all over"),
    });
    hermes.write("build/file", "");
    let chat = open(&hermes, &["chat", "clean"]);
    chat.press(CTRL_O);
    chat.wait_for("Transcript");
    gate.open();
    chat.wait_for("An agent needs you");
    chat.press("y\rq");
    chat.wait_for("Type y, s, a or n");
    assert_eq!(hermes.json(&["approvals"])["approvals"].items().len(), 1);
}

#[test]
fn saved_output_is_read_only_from_its_own_session() {
    let hermes = running("seq 100000".into());
    let mut rpc = hermes.rpc();
    let (session, other) = (rpc.session(), rpc.session());
    rpc.subscribe(&session, 0);
    rpc.turn(&session, "count");
    let path = hermes.model.last("count").last_result()["full_output_path"].take();
    let page = rpc.call("session.output", json!({"session_id": session, "path": path}));
    assert_eq!(page["text"].text().lines().count(), 100_000);
    for (session, path) in [(other, path), (session, json!(hermes.home.join("config.yaml")))] {
        let refusal = rpc.refused("session.output", json!({"session_id": session, "path": path}));
        assert_eq!(refusal.kind, "not_found");
    }
}

#[test]
fn the_todo_list_is_a_checklist_whose_present_item_stays_in_sight() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::call(
            "todo",
            json!({"todos": [
                {"id": "1", "content": "Read", "status": "completed"},
                {"id": "2", "content": "Fix", "status": "in_progress"},
                {"id": "3", "content": "Test"},
            ]}),
        ),
        _ => Reply::text("all over").after(&held),
    });
    let chat = open(&hermes, &["chat", "plan"]);
    chat.wait_for("todo: 1 of 3 done · Fix");
    gate.open();
    let window = chat.wait_until("the end", |it| it.contains("all over") && !it.contains("todo:"));
    assert_contains(&window, "• todo 1 of 3 done\n  [x] Read\n  [>] Fix\n  [ ] Test");
}

#[test]
fn code_and_diffs_have_syntax_colours() {
    let write = |content| json!({"path": "a.py", "content": content});
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::call("write_file", write("import os\nold = 1\n")),
        1 => Reply::call("write_file", write("import os\nwhile fresh: pass\n")),
        _ => Reply::text("```rust\nconst NAME: &str = \"words\";\n```"),
    });
    let chat = open(&hermes, &["chat", "write"]);
    assert_contains(
        &chat.wait_for("words"),
        "a.py +1 -1\n  @@ +1,2 @@\n  1  import os\n  2 -old = 1\n  2 +while",
    );
    let [red, green, yellow, magenta] = [1, 2, 3, 5].map(vt100::Color::Idx);
    let colours = ["-old", "while", "fresh", "const", "\"words"].map(|text| colour_of(&chat, text));
    assert_eq!(colours, [red, magenta, green, magenta, yellow]);
}

#[test]
fn the_terminal_is_notified_only_while_it_is_out_of_focus() {
    let hermes = Hermes::new(|request| match &*request.last_text() {
        "clean" => Reply::shell("rm -r build"),
        text => Reply::text(format!("re {text}\u{7};")),
    });
    hermes.write("build/file", "");
    let chat = open(&hermes, &[]);
    assert_contains(&chat.raw(), "\x1b[?1004h");
    for (focus, prompt) in [(FOCUS_GAINED, "one"), (FOCUS_LOST, "two")] {
        chat.enter(&format!("{focus}{prompt}"));
        chat.wait_until(prompt, |it| it.contains(&format!("re {prompt}")) && it.contains(IDLE));
    }
    chat.enter("clean");
    eventually("the request", || {
        chat.raw().contains("\x1b]9;Hermes: May it run rm -r build\x07\x07")
    });
    assert_contains(&chat.raw(), "\x1b]9;Hermes: re two␇,\x07\x07");
    assert_eq!(chat.raw().matches('\x07').count(), 4);

    let quiet = Hermes::with_config("chat: {notify: false}", echo);
    let chat = open(&quiet, &[]);
    chat.enter(&format!("{FOCUS_LOST}hello"));
    chat.wait_until("the end", |window| window.contains("heard") && window.contains(IDLE));
    assert_lacks(&chat.raw(), "\x07");
}
