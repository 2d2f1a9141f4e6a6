//! `sessions rewind` and `sessions fork`.

mod crash;
mod history;

use crate::support::*;

/// The model runs what follows `run ` in a prompt, and otherwise makes scripted calls.
pub fn runs_prompts(request: &Request) -> Reply {
    match request.last_text().strip_prefix("run ") {
        Some(command) if request.roles().last() == Some(&Role::User) => Reply::shell(command),
        _ => scripted_calls(request),
    }
}

/// A session with one turn for each prompt.
fn session(hermes: &Hermes, prompts: &[&str]) -> String {
    let id = hermes.json(&["-z", prompts[0]])["session_id"].text().to_owned();
    prompts[1..].iter().for_each(|prompt| _ = say(hermes, &id, prompt));
    id
}

/// Prompts the session, and returns the last request of that turn.
#[track_caller]
fn say(hermes: &Hermes, id: &str, prompt: &str) -> std::sync::Arc<Request> {
    hermes.run(&["-r", id, "-z", prompt]).ok();
    hermes.model.requests().pop().unwrap()
}

#[track_caller]
fn rewind(hermes: &Hermes, id: &str, flags: &[&str]) -> String {
    hermes.json(&[&["sessions", "rewind", id], flags].concat())["session_id"].text().into()
}

fn count_sessions(hermes: &Hermes) -> usize {
    hermes.json(&["sessions", "list"])["sessions"].items().len()
}

const TURNS: [&str; 3] = ["run echo 1 >a", "run echo 2 >>a; echo 2 >b", "run echo 3 >>a; rm b"];

#[test]
fn a_rewind_takes_back_a_turn_with_its_files_and_loses_nothing() {
    let hermes = Hermes::new(runs_prompts);
    let old = session(&hermes, &TURNS);
    let rewound = hermes.json(&["sessions", "rewind", &old]);
    assert_eq!((hermes.read("a"), hermes.read("b")), ("1\n2\n".into(), "2\n".into()));
    assert_eq!(rewound["prompt"], TURNS[2]);
    assert_eq!(rewound["files"].column("path"), ["a", "b"]);

    let new = rewound["session_id"].text();
    assert_eq!(hermes.json(&["-c", "-z", "next"])["session_id"], new);
    assert_eq!(hermes.model.last(TURNS[0]).texts(Role::User), [TURNS[0], TURNS[1], "next"]);
    assert_lacks(&hermes.run(&["logs", new]).ok(), "echo 3");
    assert_eq!(hermes.json(&["sessions", "show", new])["forked_from"], old);

    let later = say(&hermes, &old, "back");
    assert_eq!(later.texts(Role::User)[..3], TURNS);
    assert_eq!(later.times_told("Read these files again"), 1);
    hermes.run(&["undo", rewound["change_id"].text()]).ok();
    assert_eq!(hermes.read("a"), "1\n2\n3\n");
    assert!(!hermes.project.join("b").exists());
}

#[test]
fn several_turns_go_back_at_once_or_one_by_one_even_after_the_source_is_deleted() {
    let hermes = Hermes::new(runs_prompts);
    let first = session(&hermes, &TURNS);
    let second = rewind(&hermes, &first, &[]);
    hermes.run(&["sessions", "delete", &first, "--yes"]).ok();
    say(&hermes, &second, "run echo 4 >>a");
    let third = rewind(&hermes, &second, &["--turns", "2"]);
    assert_eq!(hermes.read("a"), "1\n");
    assert!(!hermes.project.join("b").exists());
    assert_contains(&hermes.run(&["diff", &third, "--all"]).ok(), "@@\n+1\n");

    let empty = rewind(&hermes, &third, &[]);
    assert!(!hermes.project.join("a").exists());
    assert_contains(&hermes.run(&["sessions", "rewind", &empty]).fails(1), "no prompt");
    assert_eq!(say(&hermes, &empty, "anew").texts(Role::User), ["anew"]);
}

#[test]
fn the_conversation_or_the_files_go_back_alone() {
    let hermes = Hermes::new(runs_prompts);
    let old = session(&hermes, &TURNS[..2]);
    let new = rewind(&hermes, &old, &["--conversation-only"]);
    assert_eq!(hermes.read("a"), "1\n2\n");
    let request = say(&hermes, &new, "next");
    assert_eq!((request.times_told(TURNS[1]), request.times_told(r#"["a","b"]"#)), (0, 1));

    assert_eq!(rewind(&hermes, &old, &["--dry-run"]), old);
    assert_eq!(hermes.read("a"), "1\n2\n");
    assert_eq!(rewind(&hermes, &old, &["--files-only"]), old);
    assert_eq!((hermes.read("a"), count_sessions(&hermes)), ("1\n".into(), 2));
}

#[test]
fn a_file_that_was_changed_since_refuses_it_and_one_that_is_only_yours_stays() {
    let hermes = Hermes::new(runs_prompts);
    let id = session(&hermes, &TURNS[..2]);
    hermes.write("a", "mine\n");
    hermes.write("notes", "mine\n");
    assert_contains(&hermes.run(&["sessions", "rewind", &id]).fails(1), "edits: a;");
    assert_eq!(
        hermes.run(&["sessions", "rewind", &id, "--dry-run"]).exits(1).stdout.lines().count(),
        3
    );
    assert_eq!((hermes.read("b"), count_sessions(&hermes)), ("2\n".into(), 1));

    let partial = hermes.json(&["sessions", "rewind", &id, "--partial"]);
    assert_eq!(partial["refused"], json!(["a"]));
    assert_eq!(hermes.read("a"), "mine\n");
    assert!(!hermes.project.join("b").exists());

    let forced = hermes.json(&["sessions", "rewind", &id, "--force"]);
    assert_eq!((hermes.read("a"), hermes.read("notes")), ("1\n".into(), "mine\n".into()));
    hermes.run(&["undo", forced["change_id"].text()]).ok();
    assert_eq!(hermes.read("a"), "mine\n");
}

#[test]
fn what_you_save_while_a_command_runs_goes_back_only_by_force() {
    let (hermes, latch) = (Hermes::new(runs_prompts), Latch::new());
    hermes.write("b", "old\n");
    let id = session(&hermes, &["hello"]);
    hermes.rpc().prompt(&id, &format!("run {}; echo agent >a", latch.command()));
    latch.wait_reached(1);
    hermes.write("b", "old\nmine\n");
    hermes.write("notes", "mine\n");
    latch.open();
    hermes.run(&["wait", &id]).ok();
    assert_contains(&hermes.run(&["sessions", "rewind", &id]).fails(1), "may be yours: b, notes;");
    hermes.rpc().refused("session.rewind", json!({"session_id": id, "retry": true}));
    assert_eq!((hermes.read("a"), count_sessions(&hermes)), ("agent\n".into(), 1));

    let partial = hermes.json(&["sessions", "rewind", &id, "--partial"]);
    assert_eq!(partial["refused"], json!(["b", "notes"]));
    assert_eq!((hermes.read("b"), hermes.read("notes")), ("old\nmine\n".into(), "mine\n".into()));
    assert!(!hermes.project.join("a").exists());
    rewind(&hermes, &id, &["--force"]);
    assert_eq!(hermes.read("b"), "old\n");
    assert!(!hermes.project.join("notes").exists());
}

#[test]
fn edits_in_snapshots_of_format_1_count_as_unnamed() {
    let hermes = Hermes::new(runs_prompts);
    let id = session(&hermes, &TURNS[..1]);
    let daemon = hermes.daemon_pid();
    hermes.run(&["daemon", "stop"]).ok();
    wait_gone(daemon);
    rusqlite::Connection::open(hermes.home.join("sessions/changes/snapshots.db"))
        .unwrap()
        .execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE; ALTER TABLE edits DROP COLUMN named;
             PRAGMA user_version = 1",
        )
        .unwrap();
    assert_contains(&hermes.run(&["sessions", "rewind", &id]).fails(1), "may be yours: a;");
    rewind(&hermes, &id, &["--force"]);
    assert!(!hermes.project.join("a").exists());
}

#[test]
fn force_keeps_your_lines_in_a_file_that_does_not_need_it() {
    let hermes = Hermes::new(runs_prompts);
    hermes.write("a", "1\n2\n3\n4\n5\n6\n");
    let id = session(&hermes, &["run echo 7 >>a"]);
    hermes.write("a", "mine\n2\n3\n4\n5\n6\n7\n");
    say(&hermes, &id, "run echo 8 >>a");
    rewind(&hermes, &id, &["--turns", "2", "--force"]);
    assert_eq!(hermes.read("a"), "mine\n2\n3\n4\n5\n6\n");
}

#[test]
fn a_subagent_at_work_refuses_it_and_its_edits_go_back_with_the_turn_that_started_it() {
    let (hermes, latch) = (Hermes::new(runs_prompts), Latch::new());
    let mut agent = ScriptedAgent::new(&hermes);
    agent.dispatch(&[&format!("run {}; echo late >late", latch.command())]);
    latch.wait_reached(1);
    let id = agent.session.clone();
    assert_contains(&hermes.run(&["sessions", "rewind", &id]).fails(1), "still at work");
    let fork = hermes.json(&["sessions", "fork", &id])["session_id"].take();
    assert_eq!(say(&hermes, fork.text(), "and?").times_told("no results of theirs"), 1);

    latch.open();
    hermes.run(&["wait", &id]).ok();
    assert_eq!(hermes.read("late"), "late\n");
    let new = rewind(&hermes, &id, &[]);
    assert!(!hermes.project.join("late").exists());
    assert_eq!(say(&hermes, &new, "next").texts(Role::User), [&agent.name, "next"]);
}

#[test]
fn a_change_without_a_record_is_named() {
    let hermes = Hermes::with_config("undo: {enabled: false}", runs_prompts);
    let write = call_prompt("write_file", json!({"path": "a", "content": "1"}));
    let rewound = hermes.json(&["sessions", "rewind", &session(&hermes, &[&write])]);
    assert_eq!(rewound["left"].column("cause"), ["not_covered"]);
}

#[test]
fn bad_requests_change_nothing() {
    let (hermes, latch) = (Hermes::new(runs_prompts), Latch::new());
    let id = session(&hermes, &TURNS[..2]);
    hermes.run(&["sessions", "rewind", &id, "--turns", "0"]).fails(2);
    assert_contains(&hermes.run(&["sessions", "rewind", &id, "--turns", "3"]).fails(1), "1 to 2");
    assert_contains(&hermes.run(&["sessions", "fork", "se-none"]).fails(1), "unknown session");
    let mut rpc = hermes.rpc();
    for bad in [json!({"turn": 0}), json!({"turn": 1, "turns": 1}), json!({"turns": u64::MAX})] {
        let mut params = bad;
        params["session_id"] = json!(id);
        assert_eq!(rpc.refused("session.rewind", params).kind, "invalid_params");
    }
    rpc.prompt(&id, &format!("run {}", latch.command()));
    latch.wait_reached(1);
    for verb in ["fork", "rewind"] {
        assert_contains(&hermes.run(&["sessions", verb, &id]).fails(1), "middle of a turn");
    }
    assert_eq!((hermes.read("a"), count_sessions(&hermes)), ("1\n2\n".into(), 1));
}
