//! `hermes top`, in a pseudo-terminal.

use nix::sys::signal::Signal;

use crate::support::*;

const PAGE_DOWN: &str = "\x1b[6~";

fn has_row(window: &str, parts: &[&str]) -> bool {
    window.lines().any(|row| parts.iter().all(|part| row.contains(part)))
}

#[track_caller]
fn wait_row(top: &Pty, parts: &[&str]) -> String {
    top.wait_until(&format!("a row with {parts:?}"), |window| has_row(window, parts))
}

/// Moves to the last row, which is that subagent's.
#[track_caller]
fn select_last(top: &Pty, id: &str) {
    top.wait_for("└─");
    top.press("G");
    top.wait_for(&format!("─ {id} ·"));
}

/// Its agents wait in a command, and then say `finished`.
fn held(latch: &Latch) -> Hermes {
    let command = format!("true held; {}", latch.command());
    Hermes::new(move |request| match request.step() {
        0 => Reply::text("Starting now.").and_shell(&command),
        _ => Reply::text("finished"),
    })
}

/// Its agents run `command`, which needs approval.
fn asking(command: String) -> Hermes {
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell(&command),
        _ => Reply::text("finished"),
    });
    hermes.write("build/file", "");
    hermes
}

#[test]
fn the_tree_appears_as_it_grows_with_states_commands_and_tokens() {
    let latch = Latch::new();
    let command = format!("true held; {}", latch.command());
    let config = "delegation:\n  max_spawn_depth: 2\n  max_concurrent_children: 1";
    let hermes = Hermes::with_config(config, move |request| match request.step() {
        0 if request.is("lead") => {
            Reply::delegate(json!({"tasks": [{"goal": "first leaf"}, {"goal": "second leaf"}]}))
        }
        0 => Reply::shell(&command),
        _ => Reply::text("finished"),
    });
    let mut top = hermes.terminal(&["top"]);
    top.wait_for("Nothing is running.");

    hermes.run(&["spawn", "lead", "--role", "orchestrator"]).ok();
    wait_row(&top, &["└─ ◐ lead", "waiting"]);
    wait_row(&top, &["   └─ ○ second leaf", "queued"]);
    wait_row(&top, &["   ├─ ● first leaf", "running", "110", "█", "$ true held"]);

    latch.open();
    wait_row(&top, &["✓ lead", "done", "220", "finished"]);
    wait_row(&top, &["✓ 3 done", "660 tokens"]);
    top.press("/second\r");
    top.wait_until("only the match", |window| !window.contains("✓ first leaf"));
    top.press("e");
    top.wait_for("Nothing matches");
    top.press("q");
    top.exits(0);
}

#[test]
fn keys_steer_pause_and_resume_the_selected_subagent() {
    let latch = Latch::new();
    let hermes = held(&latch);
    let id = hermes.spawn("work");
    let top = hermes.terminal(&["top"]);
    select_last(&top, &id);
    top.wait_for("Starting now.");
    latch.wait_reached(1);

    top.press("s");
    top.paste("use xq, not jq");
    top.press("\r");
    top.wait_for("Sent to");
    top.wait_for("› use xq, not jq");
    top.press("p");
    top.wait_for("Pausing");
    latch.open();
    wait_row(&top, &["‖ work", "paused"]);
    top.press("p");
    wait_row(&top, &["✓ work", "done"]);
    assert_eq!(hermes.model.last("work").times_told("use xq, not jq"), 1);

    top.enter("sonce more");
    hermes.model.wait_for(|request| request.times_told("once more") == 1);
}

#[test]
fn a_stop_needs_a_yes_and_pasted_text_is_no_key() {
    let latch = Latch::new();
    let hermes = held(&latch);
    let id = hermes.spawn("work");
    let mut top = hermes.terminal(&["top"]);
    select_last(&top, &id);
    top.paste("xyq");
    top.press("xn?");
    top.wait_for("quit; the agents go on");
    assert_eq!(hermes.json(&["list"])["subagents"][0]["status"], "running");

    // Leaving at once does not lose the stop.
    top.press(" xyq");
    top.exits(0);
    assert_eq!(hermes.wait(&id)["status"], "interrupted");
}

#[test]
fn a_command_is_allowed_only_after_all_of_it_was_shown() {
    let hermes = asking(format!("echo harmless{}rm -rf build", "\n".repeat(26)));
    let id = hermes.spawn("clean");
    let top = hermes.terminal(&["top"]);
    wait_row(&top, &["? clean", "needs you"]);
    top.press("a");
    assert_lacks(&top.wait_for("more lines: PgDn"), "rm -rf build");
    top.enter("y");
    top.wait_for("Read to the end");
    assert!(hermes.project.join("build").exists());

    top.press(PAGE_DOWN);
    top.wait_for("│ rm -rf build");
    top.press("\r");
    assert_eq!(hermes.wait(&id)["status"], "completed");
    assert!(!hermes.project.join("build").exists());
}

#[test]
fn a_denial_carries_its_reason_and_an_answer_from_elsewhere_closes_the_question() {
    let hermes = asking("rm -rf build".into());
    let top = hermes.terminal(&["top"]);
    let id = hermes.spawn("first");
    top.wait_for("1 needs you");
    top.enter("an keep the cache");
    hermes.wait(&id);
    assert_contains(&hermes.model.last("first").last_text(), "keep the cache");

    hermes.spawn("second");
    wait_row(&top, &["? second", "needs you"]);
    top.press("ay");
    top.wait_for("allow? › y");
    hermes.run(&["deny", hermes.json(&["approvals"])["approvals"][0]["approval_id"].text()]).ok();
    top.wait_for("no longer waits");
    assert!(hermes.project.join("build").exists());
}

#[test]
fn escapes_and_reordering_marks_are_shown_and_never_sent() {
    const TRICK: &str = "\x1b]0;owned\x07\u{9b}\u{202e}";
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::text(format!("said{TRICK}")).and_shell(r"printf 'out\033]0;owned\a'; false"),
        _ => Reply::shell(format!("rm -rf build #\r\u{200b}ls{TRICK}")),
    });
    let id = hermes.spawn(&format!("goal{TRICK}"));
    let top = hermes.terminal(&["top"]);
    top.wait_for("1 needs you");
    select_last(&top, &id);
    top.wait_for("said␛]0;owned");
    top.press("a");
    top.wait_for("allow? ›");
    top.wait_for("│ rm -rf build #␍<U+200B>ls␛]0;owned␇<U+009B><U+202E>");
    for written in [top.raw(), hermes.run(&["top"]).ok(), hermes.run(&["top", "--json"]).ok()] {
        ["\x1b]", "\x07", "\u{9b}", "\u{202e}"]
            .iter()
            .for_each(|part| assert_lacks(&written, part));
    }
}

#[test]
fn wide_characters_keep_the_columns_at_any_size_and_no_color_is_obeyed() {
    let hermes = Hermes::new(|_| Reply::silence());
    hermes.run(&["spawn", &"修复登录".repeat(20), "plain"]).ok();
    let mut command = hermes.command(&["top"]);
    command.env("NO_COLOR", "1");
    let mut top = Pty::start(command, 40, 12);
    wait_row(&top, &["● 修复登录", "…", "running"]);
    wait_row(&top, &["● plain", "running"]);
    let screen = top.screen();
    assert_eq!([3, 4].map(|row| screen.cell(row, 30).unwrap().contents()), ["r", "r"]);

    for (columns, rows) in [(2, 2), (9, 3), (140, 40)] {
        top.resize(columns, rows);
        top.press("\tj\tk");
    }
    top.wait_for("LAST 60s");
    assert!(["[31m", "[32m", "[33m", "36m"].iter().all(|color| !top.raw().contains(color)));
    top.press("q");
    top.exits(0);
}

#[test]
fn it_outlives_a_crash_and_waits_out_a_stop_without_undoing_it() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("finished").after(&held));
    hermes.spawn("before");
    let top = hermes.terminal(&["top"]);
    wait_row(&top, &["● before", "running"]);
    hermes.kill_daemon();
    gate.open();
    wait_row(&top, &["✓ before", "done"]);

    hermes.run(&["daemon", "stop"]).ok();
    top.wait_for("the daemon was stopped");
    top.press("Gp");
    top.wait_for("Nothing was done");
    assert_eq!(hermes.run(&["daemon", "status", "--json"]).json()["running"], false);
    hermes.spawn("after");
    assert_lacks(&wait_row(&top, &["✓ after", "done"]), "Not connected");
}

#[test]
fn enter_attaches_and_leaving_the_chat_comes_back() {
    let latch = Latch::new();
    let hermes = held(&latch);
    let id = hermes.spawn("work");
    let mut top = hermes.terminal(&["top"]);
    select_last(&top, &id);
    top.press("\r");
    top.wait_until("the chat", |window| {
        window.contains("Starting now.") && !window.contains("GOAL")
    });
    top.press(Pty::CTRL_D);
    top.wait_for("GOAL");
    latch.open();
    wait_row(&top, &["✓ work", "done"]);
    top.press(Pty::CTRL_C);
    top.exits(0);
}

#[test]
fn any_signal_restores_the_terminal() {
    let hermes = Hermes::new(|_| Reply::silence());
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT] {
        let mut top = hermes.terminal(&["top"]);
        top.wait_for("Nothing is running.");
        top.signal(signal);
        top.exits(130);
    }
}

#[test]
fn a_pipe_or_a_dumb_terminal_gets_the_table_once() {
    let hermes = asking("rm -rf build".into());
    let id = hermes.spawn("clean");
    eventually("the request", || !hermes.json(&["approvals"])["approvals"].items().is_empty());
    let piped = hermes.run(&["top"]).ok();
    assert!(has_row(&piped, &["? clean", &id, "needs you", "rm -rf build"]), "{piped}");
    assert_contains(&piped, "hermes approve ap-");
    assert_eq!(hermes.json(&["top"])["subagents"][0]["subagent_id"], id);

    let mut command = hermes.command(&["top"]);
    command.env("TERM", "dumb");
    let mut dumb = Pty::start(command, 80, 24);
    dumb.exits(0);
    assert_contains(&dumb.transcript(), "needs you");
    assert_lacks(&dumb.raw(), "\x1b");
}

#[test]
fn a_thousand_subagents_scroll_and_are_all_counted() {
    let hermes = Hermes::new(|_| Reply::silence());
    let top = hermes.terminal(&["top"]);
    let goals: Vec<_> = (1..=1000).map(|number| format!("task {number}")).collect();
    hermes.command(&["spawn"]).args(&goals).run().ok();
    wait_row(&top, &["3 running", "997 queued"]);
    top.press("G");
    wait_row(&top, &["○ task 1000", "queued"]);
    top.wait_for("1001 of 1001");
}
