//! Hostile text, and terminals that are narrow, changing, plain or gone.

use nix::sys::signal::Signal;

use super::{IDLE, assert_once, echo, open};
use crate::support::*;

const HOSTILE: &str = "x\u{1b}]0;title\u{7}\u{1b}[?1049h\u{9b}2Jy";

#[test]
fn escape_sequences_in_goals_replies_and_tool_output_are_shown_and_not_obeyed() {
    let hermes = Hermes::new(|request| match (request.is("top"), request.step()) {
        (true, 0) => Reply::text(HOSTILE)
            .and_shell("cat hostile; exit 1")
            .and_call("write_file", json!({"path": "new", "content": HOSTILE}))
            .and_call("delegate_task", json!({"goal": HOSTILE, "background": false})),
        (true, _) => Reply::text("all over"),
        (false, _) => Reply::text(HOSTILE),
    });
    hermes.write("hostile", HOSTILE);
    let chat = open(&hermes, &[]);
    chat.paste(HOSTILE);
    chat.enter(" top");
    chat.wait_for("all over");
    let session = hermes.json(&["sessions", "list"])["sessions"][0]["session_id"].take();
    let mut outputs = vec![chat.raw()];
    for args in [
        &["logs", session.text()][..],
        &["list", "--all"],
        &["wait", session.text()],
        &["sessions", "show", session.text()],
        &["chat", "-q", "top"],
    ] {
        let mut terminal = hermes.terminal(args);
        terminal.exits(0);
        outputs.push(terminal.raw());
    }
    for output in outputs {
        assert_contains(&output, "x␛]0;title␇");
        ["\u{1b}]", "\u{1b}[?1049h", "\u{9b}"]
            .iter()
            .for_each(|sequence| assert_lacks(&output, sequence));
    }
}

#[test]
fn wide_characters_wrap_in_forty_columns_and_a_resize_leaves_no_artifacts() {
    let words = "你好世界".repeat(12);
    let reply = format!("{words}\n\n| name | meaning |\n|-|-|\n| alpha | {} |", "word ".repeat(12));
    let hermes = Hermes::new(move |_| Reply::text(&reply));
    let terminal = Pty::start(hermes.command(&[]), 40, 24);
    terminal.wait_for(IDLE);
    terminal.enter("greet");
    let window =
        terminal.wait_until("the end", |window| window.contains("alpha") && window.contains(IDLE));
    assert_contains(&window.replace('\n', ""), &words);
    assert_contains(&window, "alpha  word word word word word word\n       word");

    let draft = "a draft that is too long for forty columns";
    terminal.press(draft);
    terminal.wait_for("forty\n  columns");
    terminal.resize(80, 24);
    terminal.wait_for(draft);
    let transcript = terminal.transcript();
    ["a draft", "test-model", "alpha"].iter().for_each(|text| assert_once(&transcript, text));
    terminal.resize(30, 24);
    terminal.wait_for("long\n  for forty columns");
    assert_once(&terminal.transcript(), "a draft");
}

#[test]
fn no_color_leaves_colours_out() {
    let hermes = Hermes::new(|_| Reply::text("# Title\n`code`"));
    for no_color in ["", "1"] {
        let mut command = hermes.command(&[]);
        command.env("NO_COLOR", no_color);
        let terminal = Pty::start(command, 80, 24);
        terminal.wait_for(IDLE);
        terminal.enter("hello");
        terminal.wait_for("code");
        let raw = terminal.raw();
        assert_eq!((31..=36).any(|hue| raw.contains(&format!("{hue}m"))), no_color.is_empty());
    }
}

#[test]
fn a_dumb_terminal_gets_a_chat_with_no_escape_sequences() {
    let hermes = Hermes::new(echo);
    let mut command = hermes.command(&[]);
    command.env("TERM", "dumb");
    let mut terminal = Pty::start(command, 80, 24);
    terminal.wait_for(">");
    terminal.enter("hello");
    terminal.wait_for("heard 1\n>");
    terminal.press(Pty::CTRL_D);
    terminal.exits(0);
    assert_lacks(&terminal.raw(), "\u{1b}");
}

#[test]
fn piped_input_is_a_prompt_and_a_closed_pipe_is_no_error() {
    let hermes = Hermes::new(echo);
    assert_eq!(hermes.command(&["chat"]).run_with_input("one\ntwo").ok(), "heard 2\n");
    assert_contains(&hermes.command(&["attach"]).run_with_input("three\n").ok(), "heard 1");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    for args in [&["attach"][..], &["sessions", "list"], &["-z", "hello"]] {
        let output = hermes.command(args).stdout(writer.try_clone().unwrap()).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &[][..]), "{args:?}");
    }
}

#[test]
fn a_signal_restores_the_terminal_and_leaves_the_turn_running() {
    let hermes = Hermes::new(|_| Reply::silence());
    for signal in [Signal::SIGTERM, Signal::SIGHUP] {
        let mut terminal = open(&hermes, &[]);
        terminal.enter("think");
        terminal.wait_for("Thinking");
        terminal.signal(signal);
        terminal.exits(130);
    }
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"].column("status"), ["running"; 2]);
}
