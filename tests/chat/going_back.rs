//! `/rewind`, `/retry`, `/fork`, and the picker of sessions.

use super::{IDLE, open};
use crate::rewind::runs_prompts;
use crate::support::*;

const ESC: &str = "\x1b";

/// Enters a prompt, and waits until its turn is over.
#[track_caller]
pub fn turn(hermes: &Hermes, terminal: &Pty, prompt: &str) {
    let answers = || terminal.transcript().matches("\ndone").count();
    let before = answers();
    terminal.enter(prompt);
    eventually("the answer", || answers() > before);
    eventually("the end", || hermes.json(&["sessions", "list", "--live"])["sessions"] == json!([]));
    terminal.wait_for(IDLE);
}

#[test]
fn escape_twice_picks_a_prompt_restores_its_files_and_puts_it_in_the_input() {
    let hermes = Hermes::new(runs_prompts);
    let terminal = open(&hermes, &[]);
    for prompt in ["run echo one >a", "run echo two >>a", "run echo three >>a"] {
        turn(&hermes, &terminal, prompt);
    }
    terminal.press(ESC);
    terminal.wait_for("Esc again");
    terminal.press(ESC);
    assert_contains(&terminal.wait_for("▸ run echo three"), "It changed a.");
    terminal.enter("TWO");
    assert_contains(&terminal.wait_for("The conversation and the files"), "modified  a (+0 -2)");
    terminal.enter("");
    terminal.wait_until("the prompt", |it| {
        it.contains("later turns") && it.contains("› run echo two >>a\n  test-model")
    });
    assert_eq!(hermes.read("a"), "one\n");
    terminal.enter("; echo again >>a");
    let request = hermes.model.wait_for(|it| it.times_told("again") == 1);
    assert_eq!(request.texts(Role::User), ["run echo one >a", "run echo two >>a; echo again >>a"]);
}

#[test]
fn it_asks_about_work_that_goes_on_and_about_files_changed_since() {
    let (hermes, latch) = (Hermes::new(runs_prompts), Latch::new());
    let terminal = Pty::start(hermes.command(&[]), 40, 16);
    terminal.wait_for("test-model");
    turn(&hermes, &terminal, "run echo one >a; echo one >b");
    hermes.write("a", "mine\n");
    let session = hermes.json(&["sessions", "list"])["sessions"][0]["session_id"].take();
    hermes.run(&["spawn", &format!("run {}", latch.command()), "--session", session.text()]).ok();
    let command = latch.wait_reached(1)[0];
    terminal.enter("/rewind 1");
    terminal.wait_for("1 subagent is still at work.");
    assert!(is_alive(command));
    terminal.enter("2");
    assert_contains(&terminal.wait_for("▸ 1  Both, but keep"), "kept      a (may hold your edits)");
    wait_gone(command);
    terminal.press(ESC);
    terminal.wait_for(IDLE);
    assert_eq!(hermes.read("b"), "one\n");

    terminal.enter("/rewind 1");
    terminal.wait_for("▸ 1  Both, but keep");
    terminal.enter("");
    terminal.wait_for("› run echo one");
    eventually("the file to go", || !hermes.project.join("b").exists());
    assert_eq!(hermes.read("a"), "mine\n");
}

#[test]
fn retry_sends_the_last_prompt_again_on_the_files_as_they_were() {
    let hermes = Hermes::new(runs_prompts);
    let terminal = open(&hermes, &[]);
    terminal.enter("/retry");
    terminal.wait_for("no prompt to go back to");
    turn(&hermes, &terminal, "hello");
    turn(&hermes, &terminal, "run echo once >>a");
    let first = hermes.model.take_requests().remove(1);
    terminal.enter("/retry");
    hermes.model.wait_for(|request| !request.results().is_empty());
    assert_eq!(hermes.model.requests()[0].messages, first.messages);
    assert_eq!(hermes.read("a"), "once\n");
    assert_lacks(&terminal.wait_for("later turns"), "another client");
}

#[test]
fn retry_asks_about_a_file_saved_during_a_command_and_takes_the_queue_along() {
    let latch = Latch::new();
    let command = latch.command();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell(command.clone()),
        _ => Reply::text("done"),
    });
    hermes.write("a", "old\n");
    let terminal = open(&hermes, &[]);
    terminal.enter("see @a");
    latch.wait_reached(1);
    hermes.write("notes", "mine\n");
    terminal.enter("/queue later");
    terminal.wait_for("queued: later");
    terminal.press(Pty::CTRL_C);
    eventually("the end", || hermes.json(&["sessions", "list", "--live"])["sessions"] == json!([]));
    let session = hermes.json(&["sessions", "list"])["sessions"][0]["session_id"].take();
    eventually("the scan", || hermes.json(&["diff", session.text()]).to_string().contains("notes"));
    terminal.enter("/retry");
    assert_contains(&terminal.wait_for("▸ 1  Both, but keep"), "kept      notes");
    terminal.enter("");
    latch.open();
    hermes.model.wait_for(|request| request.last_text() == "later");
    assert!(hermes.json(&["sessions", "show", session.text()])["queued"].is_null());
    terminal.wait_for("› later");
    assert_lacks(&terminal.transcript(), "another client");
    assert_contains(&terminal.transcript(), "as it was the first time");
    assert_eq!(hermes.read("notes"), "mine\n");
}

#[test]
fn two_escapes_that_arrive_together_count_as_two() {
    let hermes = Hermes::new(runs_prompts);
    let terminal = open(&hermes, &[]);
    turn(&hermes, &terminal, "hello");
    terminal.press(&ESC.repeat(2));
    terminal.wait_for("▸ hello");
}

#[test]
fn going_back_to_a_goal_keeps_its_check_and_a_copy_says_what_is_left_of_the_budget() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let terminal = open(&hermes, &["--budget", "tokens=900000"]);
    turn(&hermes, &terminal, "/goal make it --check test -d .");
    let spent = hermes.json(&["sessions", "list"])["sessions"][0]["tokens"].take();
    let left = 900_000 - spent["input"].as_u64().unwrap() - spent["output"].as_u64().unwrap();
    terminal.enter("/fork");
    terminal.wait_for(&format!("900000 tokens, with {left} tokens left"));
    terminal.enter("/rewind 1");
    terminal.wait_for("› /goal make it --check test -d .\n  test-model");
}

#[test]
fn undo_asks_about_a_file_saved_during_a_command_and_passes_over_bytecode() {
    for (in_chat, answer, stays) in
        [(true, "", true), (true, "2", false), (false, "", true), (false, "y", false)]
    {
        let (hermes, latch) = (Hermes::new(runs_prompts), Latch::new());
        hermes.write("module.py", "");
        let compile = "python3 -c 'import py_compile as c; c.compile(\"module.py\")'";
        let prompt = format!("run echo agent >a; {compile}; {}", latch.command());
        let run = hermes.start(&["--json", "-z", &prompt]);
        latch.wait_reached(1);
        hermes.write("notes", "mine\n");
        latch.open();
        let session = run.finish().json()["session_id"].take();
        let terminal = match in_chat {
            true => open(&hermes, &["-r", session.text()]),
            false => hermes.terminal(&["undo", session.text()]),
        };
        if in_chat {
            terminal.enter("/undo");
        }
        terminal.wait_for(if in_chat { "kept      notes" } else { "Take them back too?" });
        assert!(hermes.project.join("a").exists());
        terminal.enter(answer);
        assert_lacks(&terminal.wait_for("Undid the turn"), "__pycache__");
        let exist = ["a", "notes"].map(|name| hermes.project.join(name).exists());
        assert_eq!(exist, [false, stays]);
    }
}

#[test]
fn going_back_to_a_plan_is_read_only_again() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let terminal = open(&hermes, &[]);
    terminal.enter("/plan make it");
    terminal.wait_for("Carry out this plan?");
    terminal.enter("");
    hermes.model.wait_for(|request| request.step() == 1);
    eventually("the end", || hermes.json(&["sessions", "list", "--live"])["sessions"] == json!([]));
    terminal.wait_for(IDLE);
    terminal.enter("/rewind 2");
    terminal.wait_until("the command", |it| {
        it.contains("Read-only again") && it.contains("› /plan make it\n  test-model")
    });
    terminal.enter("");
    terminal.wait_for("Carry out this plan?");
}

#[test]
fn a_rewind_tells_a_plan_by_its_mark_and_not_by_its_words() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let prompt = json!({"session_id": session, "text": "it", "verbatim": "Plan.", "plan": true});
    let seq = rpc.call("session.prompt", prompt)["seq"].as_u64().unwrap();
    rpc.wait_quiet(&session, seq);
    assert_eq!(hermes.model.requests().pop().unwrap().times_told("it\n\nPlan."), 1);
    rpc.turn(&session, "it\n\nPlan.");
    for (turn, prompt, is_plan) in [(1, "it", true), (2, "it\n\nPlan.", false)] {
        let params = json!({"session_id": session, "turn": turn, "dry_run": true});
        let rewound = rpc.call("session.rewind", params);
        assert_eq!((rewound["prompt"].text(), rewound["plan"] == true), (prompt, is_plan));
    }
}

#[test]
fn fork_goes_on_in_a_copy_and_resume_finds_the_source_by_what_was_said() {
    let hermes = Hermes::new(|request| Reply::text(format!("done with {}", request.last_text())));
    hermes.run(&["-z", "unrelated"]).ok();
    let terminal = open(&hermes, &[]);
    turn(&hermes, &terminal, "first");
    turn(&hermes, &terminal, "about \u{202e}walruses");
    terminal.enter("/fork The copy");
    terminal.wait_for("This is a copy");
    turn(&hermes, &terminal, "only in the copy");

    terminal.enter("/resume");
    terminal
        .wait_until("the list", |it| it.contains("unrelated") && it.contains("│ done with about"));
    terminal.press("walrus");
    terminal.wait_until("the match", |it| it.contains("▸ first") && !it.contains("unrelated"));
    terminal.enter("");
    terminal.enter("back");
    let request = hermes.model.wait_for(|request| request.last_text() == "back");
    assert_eq!((request.step(), request.times_told("only in the copy")), (2, 0));
    assert!(!terminal.raw().contains('\u{202e}'));
}

#[test]
fn resume_alone_opens_the_picker_before_the_chat() {
    let hermes = Hermes::new(|request| Reply::text(format!("answer to {}", request.last_text())));
    hermes.terminal(&["-r"]).exits(1);
    hermes.run(&["-z", "older"]).ok();
    hermes.run(&["-z", "newer"]).ok();
    let mut cancelled = hermes.terminal(&["-r"]);
    cancelled.wait_for("│ answer to newer");
    cancelled.press(Pty::CTRL_C);
    cancelled.exits(130);

    let terminal = hermes.terminal(&["-r"]);
    terminal.wait_for("▸ newer");
    terminal.press(Pty::DOWN);
    terminal.wait_for("│ answer to older");
    terminal.enter("");
    terminal.wait_for(IDLE);
    terminal.enter("more");
    assert!(hermes.model.wait_for(|request| request.last_text() == "more").is("older"));
}

#[test]
fn a_terminal_that_cannot_draw_picks_by_number() {
    let hermes = Hermes::new(runs_prompts);
    hermes.run(&["-z", "run echo one >a"]).ok();
    let mut command = hermes.command(&["-r"]);
    command.env("TERM", "dumb");
    let terminal = Pty::start(command, 100, 50);
    for (shown, typed) in [
        ("1  run echo one", "1"),
        ("done", "/rewind"),
        ("Go back to before", "1"),
        ("3  The files only", "3"),
    ] {
        terminal.wait_for(shown);
        terminal.enter(typed);
    }
    terminal.wait_for("brings the later files back");
    assert!(!hermes.project.join("a").exists());
    assert_lacks(&terminal.raw(), "\x1b");
}
