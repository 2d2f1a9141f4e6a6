//! How many children run at once, how long each may run, and how many a turn may spawn.

use super::ONE_SLOT;
use crate::support::*;

#[test]
fn three_children_run_at_once_and_the_rest_queue_in_order() {
    let hermes = Hermes::new(|_| Reply::silence());
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = rpc.spawn(&session, &["one", "two", "three", "four", "five"]);
    let statuses =
        |rpc: &mut Rpc| rpc.call("subagent.list", json!({}))["subagents"].column("status");
    hermes.model.wait_for(|request| request.is("three"));
    assert_eq!(statuses(&mut rpc), ["running", "running", "running", "queued", "queued"]);

    rpc.stop(&ids[1]);
    hermes.model.wait_for(|request| request.is("four"));
    assert_eq!(statuses(&mut rpc), ["running", "running", "running", "queued"]);
    assert!(hermes.model.requests_of("five").is_empty());
}

#[test]
fn slots_are_per_parent_so_nested_delegations_never_deadlock() {
    let yaml = format!("{ONE_SLOT}\n  max_spawn_depth: 3");
    let hermes = Hermes::with_config(&yaml, |request| match (request.goal(), request.step()) {
        ("hog", _) => Reply::silence(),
        (goal, 0) if goal.len() < 4 => Reply::delegate(json!({
            "role": "orchestrator", "tasks": [{"goal": format!("{goal}a")}, {"goal": format!("{goal}b")}],
        })),
        _ => Reply::text("done"),
    });
    hermes.spawn("hog");
    let session = hermes.json(&["-z", "r"])["session_id"].take();
    let tree = hermes.json(&["list", "--all", "--session", session.text()]);
    assert_eq!(tree["subagents"].column("status"), ["completed"; 14]);
}

#[test]
fn every_kind_of_ending_frees_its_slot() {
    let yaml = "delegation:\n  max_concurrent_children: 2";
    let hermes = Hermes::with_config(yaml, |request| match request.goal() {
        goal if goal.starts_with("fail") => Reply::error(404, "no such model"),
        goal if goal.starts_with("hang") => Reply::silence(),
        _ => Reply::text("done"),
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let goals: Vec<_> =
        (0..21).map(|n| format!("{} {n}", ["fail", "hang", "pass"][n % 3])).collect();
    let ids = rpc.spawn(&session, &goals.iter().map(String::as_str).collect::<Vec<_>>());
    for (goal, id) in goals.iter().zip(&ids).filter(|(goal, _)| goal.starts_with("hang")) {
        hermes.model.wait_for(|request| request.goal() == goal);
        rpc.stop(id);
    }
    for (n, id) in ids.iter().enumerate() {
        assert_eq!(rpc.wait_ended(id)["status"], ["failed", "interrupted", "completed"][n % 3]);
    }
}

#[test]
fn max_iterations_is_the_default_and_the_ceiling_for_the_model() {
    let hermes = Hermes::with_config("delegation:\n  max_iterations: 4", |request| {
        if request.is("lead") {
            scripted_calls(request)
        } else {
            Reply::shell(format!("echo {}", request.step()))
        }
    });
    let tasks = json!([
        {"goal": "plain"}, {"goal": "greedy", "max_iterations": 99}, {"goal": "modest", "max_iterations": 2},
    ]);
    let reply = ScriptedAgent::named(&hermes, "lead")
        .delegate(json!({"tasks": tasks, "background": false}));
    assert_eq!(reply["results"].column("status"), ["max_iterations"; 3]);
    assert_eq!(reply["results"].column("api_calls"), [4, 4, 2]);
    assert_eq!(hermes.model.requests_of("greedy").len(), 4);

    let by_a_person = hermes.run(&["spawn", "trusted", "--max-iterations", "6", "--wait"]);
    by_a_person.exits(1);
    assert_eq!(hermes.model.requests_of("trusted").len(), 6);
}

#[test]
fn the_cap_on_spawns_spares_list_steer_and_stop_and_ends_with_the_turn() {
    let hermes = Hermes::with_config("delegation:\n  max_spawns_per_turn: 2", |request| {
        let first = || request.results()[0]["subagent_ids"][0].clone();
        match (request.goal(), request.step()) {
            ("boss", 0) => Reply::delegate(json!({"tasks": [{"goal": "one"}, {"goal": "two"}]})),
            ("boss", 1) => Reply::delegate(json!({"goal": "too many"}))
                .and_call("delegate_task", json!({"action": "list"}))
                .and_call(
                    "delegate_task",
                    json!({"action": "steer", "subagent_id": first(), "message": "hi"}),
                )
                .and_call("delegate_task", json!({"action": "stop", "subagent_id": first()})),
            ("boss", _) => scripted_calls(request),
            _ => Reply::silence(),
        }
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.prompt(&session, "boss");
    rpc.wait_for(json!({"type": "turn_ended", "agent_id": session}));
    let results = hermes.model.last("boss").results();
    assert_contains(results[1]["error"].text(), "max_spawns_per_turn");
    assert!(results[2..].iter().all(|result| result.get("error").is_none()), "{results:?}");
    assert_eq!(rpc.seen(json!({"type": "subagent_spawned"})).len(), 2);

    ScriptedAgent::from_session(&hermes, rpc, session, "boss").dispatch(&["next turn"]);
}

#[test]
fn a_hung_child_times_out_and_its_siblings_results_survive() {
    let hermes = Hermes::with_config("delegation:\n  child_timeout_seconds: 5", |request| {
        match request.goal() {
            "lead" => scripted_calls(request),
            "hung" => Reply::silence(),
            goal => Reply::text(format!("did {goal}")),
        }
    });
    let tasks = json!([{"goal": "first"}, {"goal": "hung"}, {"goal": "third"}]);
    let reply = ScriptedAgent::named(&hermes, "lead")
        .delegate(json!({"tasks": tasks, "background": false}));
    assert_eq!(reply["results"].column("status"), ["completed", "timeout", "completed"]);
    assert_eq!(reply["results"].column("success"), [true, false, true]);
    assert_eq!(reply["results"][2]["summary"], "did third");
}
