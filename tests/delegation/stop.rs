//! A stop acts at once, reaches all descendants, keeps partial work, and lasts.

use super::{ONE_SLOT, TWO_LEVELS};
use crate::support::*;

#[test]
fn a_stop_cancels_the_stream_and_returns_partial_work_while_siblings_go_on() {
    let (stream, sibling) = (Gate::new(), Gate::new());
    let gates = (stream.clone(), sibling.clone());
    let hermes = Hermes::new(move |request| match (request.goal(), request.step()) {
        ("astray", 0) => Reply::text("Halfway there.")
            .and_call("write_file", json!({"path": "half.txt", "content": "half"})),
        ("astray", _) => Reply::text("never finished").held_midway(&gates.0),
        ("sibling", _) => Reply::text("fine").after(&gates.1),
        _ => scripted_calls(request),
    });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    let ids = lead.dispatch(&["astray", "sibling"]);
    stream.wait_reached(1);
    lead.rpc.steer(&ids[0], "come back");
    let reply = lead.delegate(json!({"action": "stop", "subagent_id": ids[0]}));
    assert_eq!(reply.get("error"), None);
    stream.wait_abandoned(1);

    let entry = lead.rpc.wait_ended(&ids[0]);
    assert_eq!((entry["status"].text(), &entry["success"]), ("interrupted", &json!(false)));
    assert_contains(entry["summary"].text(), "Halfway there.");
    assert_contains(entry["summary"].text(), "write_file");
    assert_eq!(entry["files_changed"], json!([hermes.project.join("half.txt")]));
    assert_eq!(entry["missed_steer"], "come back");
    hermes
        .model
        .wait_for(|request| request.is("lead") && request.times_told("Halfway there.") == 1);

    sibling.open();
    assert_eq!(lead.rpc.wait_ended(&ids[1])["status"], "completed");
    assert_eq!(hermes.model.requests_of("astray").len(), 2);
}

#[test]
fn stopping_the_middle_of_a_tree_ends_the_processes_and_requests_below_it() {
    let latch = Latch::new();
    let command = format!("trap '' TERM; ({0}) & {0}", latch.command());
    let hermes =
        Hermes::with_config(TWO_LEVELS, move |request| match (request.goal(), request.step()) {
            ("top", 0) => Reply::delegate(json!({"goal": "middle", "role": "orchestrator"})),
            ("top", _) => Reply::text(request.last_result()["results"][0]["status"].text()),
            ("middle", _) => Reply::delegate(json!({"goal": "bottom"})),
            _ => Reply::shell(&command).and_shell("touch next"),
        });
    let top = hermes.start(&["-z", "top"]);
    let processes = latch.wait_reached(2);
    let ids = hermes.json(&["list"])["subagents"].column("subagent_id");

    let stopped = hermes.json(&["stop", ids[0].text()])["stopped"].take();
    assert!(stopped.items().len() == 2 && ids.iter().all(|id| stopped.items().contains(id)));
    assert!(!processes.into_iter().any(is_alive));
    assert_eq!(top.finish().ok().trim(), "interrupted");
    assert_eq!(hermes.model.requests_of("middle").len(), 1);
    assert_eq!(hermes.model.requests_of("bottom").len(), 1);
    assert!(!hermes.project.join("next").exists());
}

#[test]
fn a_stopped_command_gets_term_before_kill() {
    let latch = Latch::new();
    let command = format!("trap 'echo tidy > cleaned; exit' TERM; ({}) & wait", latch.command());
    let hermes = Hermes::new(move |_| Reply::shell(&command));
    let id = hermes.spawn("tidy");
    latch.wait_reached(1);
    hermes.run(&["stop", &id]).ok();
    assert_eq!(hermes.read("cleaned"), "tidy\n");
}

#[test]
fn a_queued_child_is_stopped_without_ever_starting() {
    let hermes = Hermes::with_config(ONE_SLOT, |_| Reply::silence());
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = rpc.spawn(&session, &["hog", "unwanted", "wanted"]);
    assert_eq!(rpc.stop(&ids[1]), json!([ids[1]]));
    assert_eq!(rpc.wait_ended(&ids[1])["api_calls"], 0);
    rpc.stop(&ids[0]);
    hermes.model.wait_for(|request| request.is("wanted"));
    assert!(hermes.model.requests_of("unwanted").is_empty());
}

#[test]
fn stopping_a_session_wakes_nobody_even_after_a_restart() {
    let (child, parent) = (Gate::new(), Gate::new());
    let gates = (child.clone(), parent.clone());
    let hermes = Hermes::new(move |request| match request.goal() {
        "errand" => Reply::text("errand summary").after(&gates.0),
        "endless" => Reply::silence(),
        _ if request.last_text() == "think" => Reply::text("thinking").held_midway(&gates.1),
        _ => scripted_calls(request),
    });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    let (errand, endless) = (lead.dispatch(&["errand"]), lead.dispatch(&["endless"]));
    lead.rpc.prompt(&lead.session, "think");
    parent.wait_reached(1);
    child.open();
    lead.rpc.wait_ended(&errand[0]);
    hermes.model.wait_for(|request| request.is("endless"));
    let before = hermes.model.requests().len();

    assert_eq!(hermes.json(&["stop", "--all"])["stopped"], json!(endless));
    hermes.crash_and_restart();
    assert_eq!(hermes.json(&["list"])["subagents"], json!([]));
    let mut rpc = hermes.rpc();
    assert_eq!(rpc.call("session.get", json!({"session_id": lead.session}))["status"], "idle");
    rpc.subscribe(&lead.session, 0);
    rpc.turn(&lead.session, "back again");
    assert_eq!(hermes.model.requests().len(), before + 1);
    assert_eq!(hermes.model.last("lead").times_told("errand summary"), 1);
}

#[test]
fn a_stop_does_not_claim_a_subagent_that_had_completed() {
    let (latch, gate) = (Latch::new(), Gate::new());
    // The subagent cannot end before this leftover process, which outlasts the grace period.
    let command = format!("(trap '' TERM; {}) > /dev/null 2>&1 &", latch.command());
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell(&command),
        _ => Reply::text("done").after(&held),
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let id = rpc.spawn(&session, &["untidy"]).remove(0);
    let stray = latch.wait_reached(1)[0];
    gate.open();
    rpc.wait_for(json!({"type": "assistant_message", "text": "done"}));
    assert_eq!(rpc.call("session.stop", json!({"session_id": session}))["stopped"], json!([]));
    assert!(!is_alive(stray));
    assert_eq!(rpc.wait_ended(&id)["status"], "completed");
}

#[test]
fn queued_children_that_are_stopped_with_a_running_one_never_start() {
    let hermes = Hermes::with_config(ONE_SLOT, |_| Reply::silence());
    let spawned = hermes.json(&["spawn", "hog", "second", "third"]);
    let later = hermes.json(&["spawn", "fourth", "--session", spawned["session_id"].text()]);
    hermes.model.wait_for(|request| request.is("hog"));
    let mut args = vec!["stop"];
    args.extend(spawned["subagent_ids"].items().iter().map(Value::text));
    args.extend([later["delegation_id"].text(), args[1]]);
    assert_eq!(hermes.json(&args)["stopped"].items().len(), 4);

    let mut rpc = hermes.rpc();
    let events = rpc.call("session.events", json!({"session_id": spawned["session_id"]}));
    let started = events["events"].items().iter().filter(|event| event["status"] == "running");
    assert_eq!(Vec::from_iter(started.map(|event| event["agent_id"].text())), [args[1]]);
    assert_eq!(hermes.model.requests().len(), 1);
}

#[test]
fn a_child_and_its_parent_are_stopped_together_without_waking_it() {
    let hermes = Hermes::with_config(TWO_LEVELS, |request| match request.goal() {
        "middle" => Reply::delegate(json!({"goal": "bottom"})),
        _ => Reply::silence(),
    });
    hermes.run(&["spawn", "middle", "--role", "orchestrator"]).ok();
    hermes.model.wait_for(|request| request.is("bottom"));
    let ids = hermes.json(&["list"])["subagents"].column("subagent_id");
    assert_eq!(hermes.json(&["stop", ids[1].text(), ids[0].text()])["stopped"], json!(ids));
    assert_eq!(hermes.model.requests().len(), 2);
}
