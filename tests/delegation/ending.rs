//! What ends an agent, and what becomes of its children then.

use super::TWO_LEVELS;
use crate::support::*;

#[test]
fn a_root_with_an_unread_prompt_starts_another_turn() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| {
        Reply::text(format!("re {}", request.last_text())).held_midway(&held)
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.prompt(&session, "first");
    gate.wait_reached(1);
    let seq = rpc.prompt(&session, "second");
    gate.open();
    assert_eq!(rpc.wait_quiet(&session, seq)["answer"], "re second");
    assert_eq!(hermes.model.last("first").texts(Role::Assistant), ["re first"]);
}

#[test]
fn a_subagent_with_live_children_waits_for_their_results() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes =
        Hermes::with_config(TWO_LEVELS, move |request| match (request.goal(), request.step()) {
            ("manager", 0) => Reply::delegate(json!({"goal": "worker", "background": true})),
            ("manager", 1) => Reply::text("too early"),
            ("manager", _) => Reply::text("all in"),
            _ => Reply::text("worker summary").after(&held),
        });
    let spawned = hermes.json(&["spawn", "manager", "--role", "orchestrator"]);
    let manager = spawned["subagent_ids"][0].text();
    hermes.rpc().wait_status(manager, "waiting");
    gate.open();
    assert_eq!(hermes.wait(manager)["summary"], "all in");
    assert_eq!(hermes.model.last("manager").times_told("worker summary"), 1);
}

#[test]
fn a_subagent_that_fails_stops_its_descendants_first() {
    let (latch, gate) = (Latch::new(), Gate::new());
    let (command, held) = (latch.command(), gate.clone());
    let hermes =
        Hermes::with_config(TWO_LEVELS, move |request| match (request.goal(), request.step()) {
            ("manager", 0) => Reply::delegate(json!({"goal": "worker", "background": true})),
            ("manager", _) => Reply::error(404, "no such model").after(&held),
            _ => Reply::shell(&command),
        });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    hermes.run(&["spawn", "manager", "--role", "orchestrator", "--session", &session]).ok();
    let shell = latch.wait_reached(1)[0];
    gate.open();

    let manager = rpc.id_of("manager");
    assert_eq!(rpc.wait_ended(&manager)["status"], "failed");
    assert!(!is_alive(shell));
    let ended = json!(rpc.seen(json!({"type": "subagent_ended"})));
    assert_eq!(json!(ended.column("entry")).column("status"), ["interrupted", "failed"]);
}

#[test]
fn a_resumed_subagent_reports_to_the_nearest_open_ancestor_without_waking_it() {
    let hermes =
        Hermes::with_config(TWO_LEVELS, |request| match (request.goal(), request.step()) {
            ("manager", 0) => Reply::delegate(json!({"goal": "worker"})),
            ("manager", _) => Reply::text("managed"),
            ("worker", step) => Reply::text(format!("run number {step}")),
            _ => scripted_calls(request),
        });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    lead.delegate(json!({"goal": "manager", "role": "orchestrator", "background": false}));
    let worker = lead.rpc.id_of("worker");
    let before = hermes.model.requests().len();

    hermes.run(&["resume", &worker, "once more"]).ok();
    assert_eq!(hermes.wait(&worker)["summary"], "run number 1");
    lead.wait_idle();
    assert_eq!(hermes.model.requests().len(), before + 1);
    lead.rpc.turn(&lead.session, "any news?");
    assert_eq!(hermes.model.last("lead").times_told("run number 1"), 1);
}
