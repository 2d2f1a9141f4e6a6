//! Making room in a full context window.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

const SUMMARY: &str = "THE-SUMMARY";

fn asks_for_summary(request: &Request) -> bool {
    request.tools.is_empty()
}

/// A line end is one byte to a model, though it takes two on the wire.
fn bytes(request: &Request) -> usize {
    request.body.to_string().replace("\\n", "\n").len()
}

fn too_long() -> Reply {
    Reply::error(400, "This model's maximum context length is exceeded")
}

/// Prints 6 kB at each of `steps` steps, which it counts itself since compaction hides them.
fn chatty(steps: usize) -> impl Fn() -> Reply + Send + Sync {
    let done = AtomicUsize::new(0);
    move || match done.fetch_add(1, Ordering::SeqCst) {
        step if step < steps => Reply::shell(format!("echo step-{step}; yes | head -c 4000")),
        _ => Reply::text("finished"),
    }
}

#[test]
fn a_subagent_compacts_before_its_window_fills_and_keeps_its_goal_and_steers() {
    let (work, gate) = (chatty(30), Gate::new());
    let held = gate.clone();
    let hermes = Hermes::with_config("  context_length: 12000", move |request| {
        if asks_for_summary(request) { Reply::text(SUMMARY) } else { work().after(&held) }
    });
    let id = hermes.spawn("count sheep");
    gate.wait_reached(1);
    hermes.rpc().steer(&id, "black ones too");
    gate.open();
    assert_eq!(hermes.wait(&id)["status"], "completed");

    let requests = hermes.model.requests();
    assert!(requests.iter().all(|request| bytes(request) < 12_000 * 4));
    let first_summary = requests.iter().find(|request| asks_for_summary(request)).unwrap();
    assert_contains(&first_summary.last_text(), "step-0");
    let last = requests.last().unwrap();
    assert_eq!(last.texts(Role::User)[..2], ["count sheep", "black ones too"]);
    assert_eq!(last.times_told(SUMMARY), 1);
    assert_contains(&last.last_text(), "step-29");
    assert_contains(&hermes.run(&["logs", &id]).ok(), "step-3");
}

#[test]
fn a_long_prompt_of_a_later_turn_stays_whole_while_it_is_worked_on() {
    let work = chatty(10);
    let hermes = Hermes::with_config("  context_length: 12000", move |request| match request {
        _ if asks_for_summary(request) => Reply::text(SUMMARY),
        _ if request.last_text() == "hello" => Reply::text("hi"),
        _ => work(),
    });
    let mut rpc = hermes.rpc();
    let (session, task) = (rpc.session(), "count sheep.".repeat(500));
    rpc.turn(&session, "hello");
    assert_eq!(rpc.turn(&session, &task)["status"], "completed");
    let last = hermes.model.last("hello");
    assert_eq!((last.times_told(SUMMARY), last.times_told(&task)), (1, 1));
}

#[test]
fn a_task_that_fills_most_of_the_window_leaves_room_to_read_results() {
    let work = chatty(5);
    let hermes = Hermes::with_config("  context_length: 12000", move |request| {
        if asks_for_summary(request) { Reply::text(SUMMARY) } else { work() }
    });
    let task = "count sheep.".repeat(2600);
    assert_eq!(hermes.run(&["-t", "terminal", "-z", &task]).ok().trim(), "finished");
    let requests = hermes.model.requests();
    assert!(requests.iter().any(|request| asks_for_summary(request)));
    for request in requests.iter().filter(|request| !asks_for_summary(request)) {
        assert!(request.last_text().len() > 2000, "{}", request.last_text());
    }
}

#[test]
fn an_overflow_makes_room_even_when_the_summary_fails() {
    let work = chatty(20);
    let hermes = Hermes::new(move |request| match request {
        _ if asks_for_summary(request) => Reply::error(400, "no summaries here"),
        _ if bytes(request) > 45_000 => too_long(),
        _ => work(),
    });
    assert_eq!(hermes.run(&["-z", "count sheep"]).ok().trim(), "finished");
    let last = hermes.model.last("count sheep");
    assert_contains(last.texts(Role::User)[1], "- terminal: echo step-0;");
}

#[test]
fn eight_huge_results_reach_a_parent_with_a_small_window_and_stay_readable() {
    let hermes = Hermes::new(|request| match request {
        _ if bytes(request) > 40_000 => too_long(),
        _ if asks_for_summary(request) => Reply::text(SUMMARY),
        _ if request.is("child") => {
            Reply::text(format!("{} {}", request.goal(), "x".repeat(200_000)))
        }
        _ if request.step() == 0 => {
            let tasks = Vec::from_iter((0..8).map(|n| json!({"goal": format!("child {n}")})));
            Reply::delegate(json!({"tasks": tasks}))
        }
        _ => Reply::text("got them"),
    });
    assert_eq!(hermes.run(&["-z", "lead"]).ok().trim(), "got them");
    let told = hermes.model.last("lead").last_text();
    let path = told.split("the whole text is in ").nth(1).unwrap().split(' ').next().unwrap();
    let whole: Value = serde_json::from_str(&hermes.read(path)).unwrap();
    for (n, entry) in whole["results"].items().iter().enumerate() {
        let text = hermes.read(entry["summary_full_path"].text());
        assert_eq!(text, format!("child {n} {}", "x".repeat(200_000)));
    }
    assert_eq!(whole["results"].items().len(), 8);
}

#[test]
fn a_prompt_larger_than_the_window_does_not_break_the_session() {
    let hermes =
        Hermes::new(|request| if bytes(request) > 40_000 { too_long() } else { Reply::text("ok") });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    assert_eq!(rpc.turn(&session, &"word ".repeat(50_000))["status"], "completed");
    assert_eq!(rpc.turn(&session, "and now?")["status"], "completed");
}

#[test]
fn a_result_finds_its_own_session_after_a_compaction_and_a_restart() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request {
        _ if asks_for_summary(request) => Reply::text(SUMMARY),
        _ if request.is("child") => Reply::text("CHILD-RESULT").after(&held),
        _ if request.last_text() == "first" => Reply::delegate(json!({"goal": "child"})),
        _ => Reply::text("ok"),
    });
    let mut rpc = hermes.rpc();
    let first = rpc.session();
    let nothing_yet = rpc.refused("session.compact", json!({"session_id": first}));
    assert_eq!(nothing_yet.kind, "wrong_state");
    rpc.prompt(&first, "first");
    rpc.wait_for(json!({"type": "turn_ended"}));
    rpc.call("session.compact", json!({"session_id": first}));
    let seq = rpc.wait_for(json!({"type": "compacted"}))["seq"].as_u64().unwrap();

    hermes.crash_and_restart();
    let mut rpc = hermes.rpc();
    let second = rpc.session();
    rpc.turn(&second, "second");
    rpc.subscribe(&first, seq);
    gate.open();
    rpc.wait_quiet(&first, seq);
    rpc.turn(&second, "anything new?");

    let woken = hermes.model.last("first");
    assert_eq!((woken.times_told(SUMMARY), woken.times_told("CHILD-RESULT")), (1, 1));
    assert_eq!(hermes.model.last("second").times_told("CHILD-RESULT"), 0);
    let history = rpc.call("session.history", json!({"session_id": first}));
    assert_eq!(history["messages"][1]["tool_calls"][0]["name"], "delegate_task");
}
