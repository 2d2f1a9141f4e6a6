//! `hermes chat` and `hermes attach`, typed at in a pseudo-terminal.

mod approvals;
mod commands;
mod going_back;
mod input;
mod references;
mod screens;
mod sharing;
mod work;
mod worktree;

use crate::support::*;

const IDLE: &str = "Type a message";

fn echo(request: &Request) -> Reply {
    Reply::text(format!("heard {}", request.last_text().lines().count()))
}

fn open(hermes: &Hermes, args: &[&str]) -> Pty {
    let terminal = hermes.terminal(args);
    terminal.wait_for("test-model");
    terminal
}

#[track_caller]
fn assert_once(transcript: &str, text: &str) {
    assert_eq!(transcript.matches(text).count(), 1, "{text:?} in:\n{transcript}");
}

#[test]
fn a_turn_shows_markdown_tool_lines_diffs_and_its_cost() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => {
            Reply::call("patch", json!({"path": "a.txt", "old_string": "old", "new_string": "new"}))
                .and_shell("echo no such thing; exit 3")
        }
        _ => Reply::text("## Result\n\n- it is **fixed**"),
    });
    hermes.write("a.txt", "old\n");
    let mut terminal = open(&hermes, &[]);
    terminal.enter("fix it");
    let window =
        terminal.wait_until("the end", |window| window.contains("fixed") && window.contains(IDLE));
    for part in [
        "› fix it",
        "• patch a.txt",
        "  1 -old\n  1 +new",
        "exit 3: no such thing",
        "Result\n\n• it is fixed",
    ] {
        assert_contains(&window, part);
    }
    assert_lacks(&window, " 0 tokens");
    terminal.press(Pty::CTRL_D);
    terminal.exits(0);
    assert_contains(&terminal.transcript(), "Continue: hermes -r se-");

    let continued = open(&hermes, &["-c"]);
    assert_contains(&continued.transcript(), "• it is fixed");
}

#[test]
fn typing_during_a_turn_steers_it() {
    let latch = Latch::new();
    let command = latch.command();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell(&command),
        _ => Reply::text("adjusted"),
    });
    let terminal = open(&hermes, &["chat"]);
    terminal.enter("work");
    latch.wait_reached(1);
    terminal.enter("use tabs");
    terminal.wait_until("the steer", |window| {
        window.contains("› use tabs") && window.contains("Type to steer")
    });
    latch.open();
    terminal.wait_for("adjusted");
    assert_eq!(hermes.model.last("work").last_text(), "use tabs");
    assert_eq!(hermes.model.requests().len(), 2);
}

#[test]
fn ctrl_c_stops_the_turn_and_ctrl_d_leaves_the_subagents_running() {
    let hermes = Hermes::new(|request| match (request.goal(), request.step()) {
        ("top", 0) => Reply::delegate(json!({"goal": "long errand"})),
        _ => Reply::silence(),
    });
    let mut terminal = open(&hermes, &[]);
    terminal.enter("top");
    hermes.model.wait_for(|request| request.is("top") && request.step() == 1);
    let id = hermes.json(&["list"])["subagents"][0]["subagent_id"].text().to_owned();
    terminal.wait_for(&format!("└─ ● {id} long errand"));
    terminal.press(Pty::CTRL_C);
    terminal.wait_for(&format!("Still running: {id}"));
    terminal.wait_for(IDLE);
    terminal.press(Pty::CTRL_D);
    terminal.exits(0);
    assert_contains(&terminal.transcript(), "Return: hermes attach se-");
    assert_eq!(hermes.json(&["list"])["subagents"].column("status"), ["running"]);

    let back = open(&hermes, &["attach"]);
    back.enter("/stop");
    back.wait_for("interrupted after");
}

#[test]
fn a_mistyped_id_in_stop_keeps_no_other_subagent_running() {
    let hermes = Hermes::new(|_| Reply::silence());
    let id = hermes.spawn("long errand");
    let terminal = open(&hermes, &["attach"]);
    terminal.enter(&format!("/stop sa-mistyped {id}"));
    terminal.wait_for("interrupted after");
    terminal.wait_until("the error", |window| window.contains('✗'));
}

#[test]
fn stop_between_turns_ends_background_processes() {
    let latch = Latch::new();
    let command = latch.command();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::call("terminal", json!({"command": command, "background": true})),
        _ => Reply::text("It is up."),
    });
    hermes.run(&["-z", "serve"]).ok();
    let server = latch.wait_reached(1)[0];
    let terminal = open(&hermes, &["-c"]);
    assert!(is_alive(server));
    terminal.enter("/stop");
    terminal.wait_for("No agent was running");
    wait_gone(server);
}

#[test]
fn input_may_span_lines_or_be_pasted_and_comes_back_from_history() {
    let hermes = Hermes::new(echo);
    let mut terminal = open(&hermes, &[]);
    terminal.paste("one\r\ntwo\r");
    terminal.enter("three\x1b\rfour\\\rfive");
    terminal.wait_for("heard 5");
    terminal.press(Pty::CTRL_D);
    terminal.exits(0);

    let later = open(&hermes, &[]);
    later.enter(Pty::UP);
    later.wait_for("heard 5");
    let goals: Vec<_> =
        hermes.model.requests().iter().map(|request| request.goal().to_owned()).collect();
    assert_eq!(goals, ["one\ntwo\nthree\nfour\nfive"; 2]);
}

#[test]
fn slash_commands_complete_and_act_on_the_session() {
    let hermes = Hermes::new(|request| Reply::text(format!("answered by {}", request.model)));
    let skill = "---\nname: tidy-up\ndescription: Tidies a project\n---\nSweep the floor.";
    hermes.write(hermes.home.join("skills/tidy-up/SKILL.md"), skill);
    let mut terminal = open(&hermes, &[]);
    terminal.press("/ti");
    assert_contains(&terminal.wait_for("Tidies a project"), "/title");
    terminal.enter("t\tChores");
    terminal.enter("/model other-model");
    terminal.enter("/tidy-up the hall");
    assert_lacks(&terminal.wait_for("answered by other-model"), "Sweep");
    assert_contains(hermes.model.last("the hall").goal(), "Sweep the floor.");

    terminal.enter("/nonsense");
    assert_lacks(&terminal.wait_for("no command or skill"), "› /nonsense");
    terminal.press(Pty::UP);
    terminal.wait_for("› /nonsense");
    terminal.enter("\x15/undo ch-1 --dry");
    terminal.wait_for("type /undo [CHANGE]");
    terminal.enter("/model --provider custom third-model");
    terminal.wait_for("The model is third-model");
    terminal.enter("/new");
    terminal.enter("/etc/hosts is odd");
    terminal.wait_for("answered by test-model");
    assert_eq!(hermes.model.last("is odd").texts(Role::User), ["/etc/hosts is odd"]);

    terminal.enter("/new");
    terminal.enter("/resume chores");
    terminal.enter("again");
    hermes.model.wait_for(|request| request.is("the hall") && request.last_text() == "again");
    terminal.enter("/quit");
    terminal.exits(0);
    let titles = hermes.json(&["sessions", "list"])["sessions"].column("title");
    assert_eq!(titles, ["Chores", "/etc/hosts is odd"], "an unused session is not kept");
}

#[test]
fn a_message_that_is_refused_comes_back_into_the_input() {
    let hermes = Hermes::new(echo);
    let terminal = open(&hermes, &[]);
    hermes.write(hermes.home.join("config.yaml"), "model: [");
    terminal.enter("hello");
    assert_contains(&terminal.wait_for("config.yaml"), "› hello");
}

#[test]
fn a_failed_turn_says_why_and_the_chat_goes_on() {
    let hermes = Hermes::new(|request| match request.times_told("again") {
        0 => Reply::error(401, "bad key"),
        _ => Reply::text("better"),
    });
    let terminal = open(&hermes, &[]);
    terminal.enter("hello");
    terminal.wait_for("401");
    terminal.enter("again");
    terminal.wait_for("better");
}

#[test]
fn lines_typed_before_the_chat_has_started_are_entered_one_by_one() {
    let hermes = Hermes::new(echo);
    let mut late = hermes.program("sh");
    late.args(["-c", "read go; exec \"$0\"", env!("CARGO_BIN_EXE_hermes")]);
    let terminal = Pty::start(late, 100, 30);
    terminal.press("\r/title early\rhello\runfinished");
    hermes.model.wait_for(|request| request.last_text() == "hello");
    terminal.wait_for("› unfinished");
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"].column("title"), ["early"]);
}
