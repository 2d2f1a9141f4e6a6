//! Saying it quickly: completion of paths, `!`, the external editor, the queue, and pastes.

use super::{IDLE, echo, open};
use crate::support::*;

const CTRL_G: &str = "\x07";

#[test]
fn a_path_is_completed_from_a_few_letters_and_attached() {
    let hermes = Hermes::new(echo);
    hermes.write(".gitignore", "target\n");
    for name in ["src/parser/main.rs", "target/main.rs", "src/domain.rs", "my notes.txt"] {
        hermes.write(name, format!("inside {name}\n"));
    }
    let chat = open(&hermes, &[]);
    chat.press("compare @main");
    let window = chat.wait_for("▸ src/parser/main.rs");
    assert_contains(&window, "src/domain.rs");
    assert_lacks(&window, "target");
    chat.press("\t");
    chat.wait_for("› compare @src/parser/main.rs\n");
    chat.press("with @mynt");
    chat.wait_for("▸ my notes.txt");
    chat.press("\r");
    chat.wait_for("with @\"my notes.txt\"");
    chat.press("\r");
    assert_contains(
        &chat.wait_for("heard"),
        "+ src/parser/main.rs (1 line)\n  + \"my notes.txt\" (1 line)",
    );
    let request = hermes.model.last("compare");
    ["inside src/parser/main.rs", "inside my notes.txt"]
        .into_iter()
        .for_each(|it| assert_contains(request.goal(), it));

    chat.press("@sr");
    chat.wait_for("▸ src/\n");
    chat.press("\t");
    chat.wait_for("the names in this folder");
    chat.press("\r");
    chat.wait_for("+ src/ (3 names)");

    hermes.write("made/later.rs", "");
    let session = hermes.json(&["sessions", "list"])["sessions"][0]["session_id"].take();
    let (mut rpc, query) = (hermes.rpc(), json!({"session_id": session, "query": "LATER"}));
    eventually("the new file", || {
        rpc.call("session.complete_path", query.clone())["paths"] == json!(["made/later.rs"])
    });
}

#[test]
fn a_command_runs_at_once_and_the_model_sees_it_with_the_next_message() {
    let hermes = Hermes::new(echo);
    hermes.write(".env", "DB_PASSWORD=hunter2-hunter2\n");
    let chat = open(&hermes, &[]);
    chat.enter("!cat .env; basename $PWD; exit 3");
    chat.wait_for("└ exit 3: project");
    // It is the person's command, and so may do what an agent's may not.
    chat.enter("!hermes usage >/dev/null && echo allowed$((1+1))");
    chat.wait_for("allowed2");
    assert!(hermes.model.requests().is_empty());
    chat.enter("why?");
    chat.wait_for("heard");
    let request = hermes.model.requests().remove(0);
    let told = request.texts(Role::User).join("\n");
    ["exited with 3", "DB_PASSWORD=[redacted:", "project"]
        .into_iter()
        .for_each(|part| assert_contains(&told, part));
    assert!(told.ends_with("why?") && !told.contains("hunter2"), "{told}");
}

#[test]
fn ctrl_c_ends_the_persons_command_and_leaves_the_turn() {
    let (latch, hermes) = (Latch::new(), Hermes::new(|_| Reply::silence()));
    let chat = open(&hermes, &["chat", "think"]);
    chat.wait_for("Thinking");
    chat.enter(&format!("!echo $((6*7)); {}", latch.command()));
    chat.wait_for("│ 42");
    let shell = latch.wait_reached(1)[0];
    chat.press(Pty::CTRL_C);
    assert_contains(&chat.wait_for("it was stopped: 42"), "Thinking");
    wait_gone(shell);
}

#[test]
fn a_command_that_is_asked_for_again_runs_once_and_a_piped_line_runs_none() {
    let hermes = Hermes::new(echo);
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.subscribe(&session, 0);
    let run = json!({"session_id": session, "command": "echo x >>count", "request_id": "r"});
    let first = rpc.call("session.shell", run.clone());
    rpc.wait_for(json!({"type": "shell_finished", "exit_code": 0}));
    hermes.crash_and_restart();
    assert_eq!(hermes.rpc().call("session.shell", run), first);
    hermes.command(&["attach", &session]).run_with_input("!echo y >>count @count\n").ok();
    assert_eq!(hermes.read("count"), "x\n");
    assert!(hermes.model.requests()[0].last_text().ends_with("!echo y >>count @count"));
}

#[test]
fn ctrl_g_edits_the_input_and_a_failed_editor_loses_nothing() {
    let hermes = Hermes::new(echo);
    let script = hermes.scratch("editor");
    hermes.write(
        &script,
        "echo editing; read more; [ $more != fail ] && printf '\\r\\n%s\\r\\n' $more >>\"$1\"",
    );
    let mut command = hermes.command(&[]);
    command.env("EDITOR", format!("sh {}", script.display()));
    let chat = Pty::start(command, 100, 30);
    chat.wait_for(IDLE);
    chat.press(&format!("first{CTRL_G}"));
    chat.wait_for("editing");
    chat.enter("fail");
    assert_contains(&chat.wait_for("the input is as it was"), "› first");
    chat.press(CTRL_G);
    chat.wait_until("the editor", |window| window.matches("editing").count() == 2);
    chat.enter("second");
    chat.wait_for("› first\n  second");
    assert!(hermes.model.requests().is_empty());
    chat.enter("");
    chat.wait_for("heard 2");
    assert_eq!(hermes.model.last("first").goal(), "first\nsecond");
}

#[test]
fn queued_messages_get_a_turn_each_even_after_a_crash() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell("true").after(&held),
        _ => Reply::text(format!("turn {}", request.texts(Role::User).len())),
    });
    let chat = open(&hermes, &["chat", "work"]);
    gate.wait_reached(1);
    ["/queue second", "/q dropped", "/queue third", "/queue rm 2"]
        .into_iter()
        .for_each(|line| chat.enter(line));
    chat.wait_for("queued: second\n  queued: third");
    hermes.crash_and_restart();
    gate.open();
    assert_lacks(&chat.wait_for("turn 3"), "another client");
    let request = hermes.model.last("work");
    assert_eq!(request.texts(Role::User), ["work", "second", "third"]);
    assert_eq!(request.texts(Role::Assistant), ["", "turn 1", "turn 2"]);

    chat.wait_for(IDLE);
    chat.enter("/queue at once");
    chat.wait_for("turn 4");
}

#[test]
fn a_stopped_turn_does_not_start_the_queue() {
    let hermes = Hermes::new(|_| Reply::silence());
    let chat = open(&hermes, &["chat", "work"]);
    chat.wait_for("Thinking");
    chat.enter("/queue later");
    chat.wait_for("queued: later");
    chat.press(Pty::CTRL_C);
    assert_contains(&chat.wait_for(IDLE), "queued: later");
    chat.enter("/queue clear");
    chat.wait_until("no queue", |it| it.contains("Dropped 1") && !it.contains("queued: later"));
    assert!(hermes.model.requests().iter().all(|request| request.times_told("later") == 0));
}

#[test]
fn a_paste_without_markers_is_one_message_however_long() {
    let hermes = Hermes::new(echo);
    let chat = open(&hermes, &[]);
    let text =
        format!("explain:\nall:\n\tmake \\\n/quit\n!touch ran\n{}the end", "a line\n".repeat(400));
    chat.press(&format!("{}\r", text.replace('\n', "\r")));
    chat.wait_for("the end");
    assert!(hermes.model.requests().is_empty());
    chat.enter("");
    chat.wait_for("heard 406");
    assert_eq!(hermes.model.last("explain").goal(), text);
}

#[test]
fn a_paste_without_markers_answers_no_approval() {
    let hermes = Hermes::new(|_| Reply::shell("rm -r build"));
    hermes.write("build/file", "");
    let chat = open(&hermes, &["chat", "clean"]);
    chat.wait_for("Type y, s, a or n");
    chat.press("a\rb\r");
    chat.wait_for("› a\n  b");
    assert_eq!(hermes.json(&["approvals"])["approvals"].items().len(), 1);
}
