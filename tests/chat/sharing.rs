//! Several terminals on one session, and daemons that come and go under them.

use super::{IDLE, assert_once, open};
use crate::support::*;

#[test]
fn two_terminals_see_one_conversation_once_across_a_crash() {
    let gate = Gate::new();
    let held = gate.clone();
    // The reply is long enough that the first half has scrolled out of reach when the daemon dies.
    let story: String = (0..60).map(|number| format!("Part {number:02}.\n\n")).collect();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::text("first answer"),
        1 => Reply::text(&story).held_midway(&held),
        _ => Reply::text("last answer"),
    });
    let first = open(&hermes, &[]);
    first.enter("opening words");
    first.wait_until("the answer", |window| {
        window.contains("first answer") && window.contains(IDLE)
    });
    let second = open(&hermes, &["attach"]);
    second.enter("tell a story");
    first.wait_for("Part 28");
    second.wait_for("Part 28");

    hermes.kill_daemon();
    gate.wait_reached(2);
    gate.open();
    first.wait_until("the story's end", |window| {
        window.contains("Part 59") && window.contains(IDLE)
    });
    first.enter("closing words");
    for terminal in [&first, &second] {
        terminal.wait_until("the end", |window| {
            window.contains("last answer") && window.contains(IDLE)
        });
        let transcript = terminal.transcript();
        (0..60).for_each(|number| assert_once(&transcript, &format!("Part {number:02}.")));
        for text in [
            "opening words",
            "first answer",
            "tell a story",
            "closing words",
            "last answer",
            "reconnecting",
            "from another client",
        ] {
            assert_once(&transcript, text);
        }
    }
}

#[test]
fn a_terminal_that_joins_during_a_reply_shows_all_of_it() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("the start, then the end").held_midway(&held));
    let first = open(&hermes, &[]);
    first.enter("speak");
    first.wait_for("the start");
    let second = open(&hermes, &["attach"]);
    gate.open();
    second.wait_for(IDLE);
    assert_once(&second.transcript(), "the start, then the end");
}

#[test]
fn a_chat_does_not_undo_a_stop_and_rejoins_the_next_daemon() {
    let hermes = Hermes::new(|_| Reply::text("still here"));
    let terminal = open(&hermes, &[]);
    hermes.run(&["daemon", "stop"]).ok();
    terminal.wait_for("Not connected");
    assert_eq!(hermes.json(&["daemon", "status"])["running"], false);
    hermes.start_daemon();
    terminal.wait_until("the reconnection", |window| !window.contains("Not connected"));
    hermes.run(&["daemon", "restart"]).ok();
    terminal.enter("hello");
    terminal.wait_for("still here");
}

#[test]
fn attached_to_a_subagent_typing_steers_it_or_resumes_it() {
    let latch = Latch::new();
    let command = latch.command();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell(&command),
        step => Reply::text(format!("report {step}")),
    });
    let id = hermes.spawn("the errand");
    latch.wait_reached(1);
    let terminal = open(&hermes, &["attach", &id[..9]]);
    terminal.enter("go left");
    terminal.wait_until("the steer", |window| {
        window.contains("› go left") && window.contains("Type to steer")
    });
    latch.open();
    terminal.wait_for("more to do");
    terminal.enter("now go right");
    terminal.wait_for("report 2");
    let last = hermes.model.last("the errand");
    assert_eq!((last.times_told("go left"), last.times_told("now go right")), (1, 1));
}
