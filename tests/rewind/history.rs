//! What the model is sent in a session that a fork or a rewind has made.

use super::{TURNS, rewind, runs_prompts, say, session};
use crate::support::*;

fn fork(hermes: &Hermes, id: &str) -> String {
    hermes.run(&["sessions", "fork", id]).ok().trim().into()
}

#[test]
fn a_fork_sends_the_same_request_as_its_source_and_then_goes_its_own_way() {
    let hermes = Hermes::new(runs_prompts);
    let source = session(&hermes, &TURNS);
    let spent = hermes.json(&["usage"])["total"].take();
    let copy = fork(&hermes, &source);
    assert_eq!(hermes.json(&["usage"])["total"], spent);
    assert_eq!(hermes.json(&["report", &copy])["root"]["tokens"]["input"], 0);
    assert_eq!(hermes.read("a"), "1\n2\n3\n");

    let [own, copied] = [&source, &copy].map(|id| say(&hermes, id, "next"));
    assert_eq!((&own.system, &own.messages), (&copied.system, &copied.messages));
    say(&hermes, &copy, "only here");
    assert_eq!(say(&hermes, &source, "more").times_told("only here"), 0);
}

#[test]
fn the_events_of_a_fork_are_whole_without_its_source() {
    let hermes = Hermes::new(runs_prompts);
    let source = session(&hermes, &["run echo $((40 + 2))", "two"]);
    let copy = rewind(&hermes, &source, &[]);
    hermes.run(&["sessions", "delete", &source, "--yes"]).ok();
    say(&hermes, &copy, "three");
    let events = hermes.rpc().call("session.events", json!({"session_id": copy}))["events"].take();
    assert_eq!(events.column("seq"), Vec::from_iter(1..=events.items().len()));
    assert!(events.items().iter().all(|it| it["session_id"] == copy && it["agent_id"] == copy));
    let of = |kind: &str| {
        Value::from_iter(events.items().iter().filter(|it| it["type"] == kind).cloned())
    };
    assert_eq!(of("message_queued").column("text"), ["run echo $((40 + 2))", "three"]);
    assert_contains(of("tool_finished")[0]["result"].text(), "42");
}

#[test]
fn the_shell_and_the_todo_list_are_as_they_were() {
    let hermes = Hermes::new(runs_prompts);
    let todo = |content| {
        call_prompt(
            "todo",
            json!({"todos": [{"id": "1", "content": content, "status": "pending"}]}),
        )
    };
    let (early, late) = ("run mkdir one; cd one; export WORD=early", "run cd /; export WORD=late");
    let old = session(&hermes, &[early, &todo("Early"), late, &todo("Late")]);
    let new = rewind(&hermes, &old, &["--turns", "2"]);
    assert_eq!(
        say(&hermes, &new, "run echo $WORD ${PWD##*/}").last_result()["output"],
        "early one"
    );
    let list = say(&hermes, &new, &call_prompt("todo", json!({}))).last_result();
    assert_eq!(list["todos"].column("content"), ["Early"]);
}

#[test]
fn the_agent_may_replace_what_it_had_seen_by_then_and_nothing_that_it_saw_later() {
    let hermes = Hermes::new(scripted_calls);
    let write = |path, content| ("write_file", json!({"path": path, "content": content}));
    let read = |path| ("read_file", json!({"path": path}));
    let old = session(&hermes, &[&calls_prompt(&[write("a", "one"), write("b", "one")])]);
    hermes.write("b", "the person's");
    say(&hermes, &old, &calls_prompt(&[write("a", "two"), read("b")]));
    let new = rewind(&hermes, &old, &[]);
    let request = say(&hermes, &new, &calls_prompt(&[write("a", "three"), write("b", "three")]));
    assert_contains(request.last_result()["error"].text(), "has changed since");
    assert_eq!((hermes.read("a"), hermes.read("b")), ("three".into(), "the person's".into()));
}

#[test]
fn a_summary_is_kept_only_if_it_came_before_the_point() {
    let hermes = Hermes::new(|request| match request.tools.is_empty() {
        true => Reply::text("THE-SUMMARY"),
        false => Reply::text(format!("answer to {} {}", request.last_text(), "word ".repeat(500))),
    });
    let old = session(&hermes, &["one", "two"]);
    let mut rpc = hermes.rpc();
    rpc.subscribe(&old, 0);
    rpc.call("session.compact", json!({"session_id": old}));
    let compacted = rpc.wait_for(json!({"type": "compacted"}));
    rpc.wait_quiet(&old, compacted["seq"].as_u64().unwrap());
    say(&hermes, &old, "three");
    let four = say(&hermes, &old, "four");

    let after = rewind(&hermes, &old, &[]);
    assert_eq!(say(&hermes, &after, "four").messages, four.messages);
    assert_eq!(four.times_told("THE-SUMMARY"), 1);
    let before = say(&hermes, &rewind(&hermes, &after, &["--turns", "3"]), "again");
    assert_eq!(before.texts(Role::User), ["one", "again"]);
    assert!(before.texts(Role::Assistant)[0].starts_with("answer to one"));
}

#[test]
fn a_prompt_that_came_during_a_turn_goes_back_with_that_turn() {
    let (hermes, latch) = (Hermes::new(runs_prompts), Latch::new());
    let mut agent = ScriptedAgent::named(&hermes, "first");
    agent.begin(shell(latch.command()));
    latch.wait_reached(1);
    agent.rpc.prompt(&agent.session, "a correction");
    latch.open();
    agent.finish();
    let turns = agent.rpc.call("session.turns", json!({"session_id": agent.session}));
    assert_eq!(turns["turns"].column("turn"), [1, 2]);
    let new = rewind(&hermes, &agent.session, &[]);
    assert_eq!(say(&hermes, &new, "next").texts(Role::User), ["first", "next"]);
}

#[test]
fn going_back_does_not_refill_the_budget() {
    let hermes = Hermes::new(runs_prompts);
    let first = hermes.json(&["-z", "one", "--budget", "tokens=1000000"]);
    let new = rewind(&hermes, first["session_id"].text(), &[]);
    assert_eq!(hermes.json(&["sessions", "show", &new])["budget"]["tokens"], 1_000_000);
    let tokens = &first["tokens"];
    let spent = tokens["input"].as_u64().unwrap() + tokens["output"].as_u64().unwrap();
    let refusal = hermes.run(&["-r", &new, "-z", "two", "--budget", &format!("tokens={spent}")]);
    assert_contains(&refusal.fails(1), &format!("has spent {spent} of"));
}
