//! Pausing and resuming agents.

use crate::support::Role::{Assistant, Tool, User};
use crate::support::*;

fn held_command(yaml: &str, latch: &Latch) -> Hermes {
    let command = latch.command();
    Hermes::with_config(yaml, move |request| match (request.goal(), request.step()) {
        ("manager", 0) => Reply::delegate(json!({"goal": "worker", "background": false})),
        ("worker", 0) => Reply::shell(&command),
        (_, step) => Reply::text(format!("answer {step}")),
    })
}

#[test]
fn a_paused_child_ends_its_step_frees_its_slot_and_gets_steers_on_resume() {
    let latch = Latch::new();
    let hermes = held_command("delegation:\n  max_concurrent_children: 1", &latch);
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = rpc.spawn(&session, &["worker", "next"]);
    latch.wait_reached(1);
    assert_eq!(hermes.json(&["pause", &ids[0]])["paused"], json!([ids[0]]));
    latch.open();
    rpc.wait_ended(&ids[1]);
    rpc.steer(&ids[0], "while paused");

    hermes.crash_and_restart();
    assert_eq!(hermes.rpc().wait_status(&ids[0], "paused")["pause"]["cause"], "person");
    assert_eq!(hermes.model.requests_of("worker").len(), 1);

    hermes.run(&["resume", &ids[0], "on resuming"]).ok();
    assert_eq!(hermes.wait(&ids[0])["status"], "completed");
    let worker = hermes.model.last("worker");
    assert_eq!(worker.roles(), [User, Assistant, Tool, User, User]);
    assert_eq!(worker.last_result()["exit_code"], 0);
    assert_contains(&worker.messages[3].text, "while paused");
    assert_contains(&worker.messages[4].text, "on resuming");
}

#[test]
fn pausing_a_session_holds_its_whole_tree() {
    for by_id in [true, false] {
        let latch = Latch::new();
        let hermes = held_command("", &latch);
        let mut rpc = hermes.rpc();
        let session = rpc.session();
        let seq = rpc.prompt(&session, "manager");
        latch.wait_reached(1);
        let target = if by_id { &session } else { "--all" };
        hermes.run(&["pause", target]).ok();
        latch.open();
        let worker = rpc.id_of("worker");
        rpc.wait_for(json!({"type": "tool_finished", "agent_id": worker}));
        rpc.wait_status(&worker, "paused");
        assert_eq!(hermes.model.requests().len(), 2);

        hermes.run(&["resume", target]).ok();
        assert_eq!(rpc.wait_quiet(&session, seq)["status"], "completed");
        assert_eq!(hermes.model.last("manager").last_result()["results"][0]["status"], "completed");
    }
}

#[test]
fn a_paused_subagent_can_be_stopped_and_then_resumed_with_its_history() {
    let latch = Latch::new();
    let hermes = held_command("", &latch);
    let id = hermes.spawn("worker");
    latch.wait_reached(1);
    hermes.run(&["pause", &id]).ok();
    hermes.run(&["stop", &id]).ok();
    assert_eq!(hermes.wait(&id)["status"], "interrupted");

    hermes.run(&["resume", &id]).ok();
    assert_eq!(hermes.wait(&id)["summary"], "answer 1");
    assert_eq!(latch.arrivals().len(), 1);
}

#[test]
fn an_ended_subagent_goes_on_with_a_message_and_waits_for_a_slot() {
    let hermes = Hermes::with_config("delegation:\n  max_concurrent_children: 1", |request| {
        if request.is("hog") {
            Reply::silence()
        } else {
            Reply::text(format!("answer {}", request.step()))
        }
    });
    let spawned = hermes.json(&["spawn", "brief", "hog"]);
    let [brief, hog] = [0, 1].map(|index| spawned["subagent_ids"][index].text());
    hermes.model.wait_for(|request| request.is("hog"));
    hermes.crash_and_restart();

    hermes.run(&["resume", brief, "one more thing"]).ok();
    assert_eq!(hermes.rpc().subagent(brief)["status"], "queued");
    hermes.run(&["stop", hog]).ok();
    assert_eq!(hermes.wait(brief)["summary"], "answer 1");
    let request = hermes.model.last("brief");
    assert_eq!(request.roles(), [User, Assistant, User]);
    assert_contains(&request.last_text(), "one more thing");
}

#[test]
fn work_whose_config_is_broken_after_a_crash_pauses_until_it_is_repaired_and_resumed() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("done").after(&held));
    let id = hermes.spawn("work");
    gate.wait_reached(1);
    hermes.kill_daemon();
    hermes.configure("terminal: [unclosed");
    gate.open();

    let pause = hermes.rpc().wait_status(&id, "paused")["pause"].take();
    assert_eq!(pause["cause"], "config");
    assert_contains(pause["reason"].text(), "config.yaml");
    assert_eq!(hermes.model.requests().len(), 1);
    hermes.configure("");
    hermes.run(&["resume", &id]).ok();
    assert_eq!(hermes.wait(&id)["status"], "completed");
}

#[test]
fn a_wait_that_times_out_says_whether_the_work_is_paused() {
    let latch = Latch::new();
    let hermes = held_command("", &latch);
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let id = rpc.spawn(&session, &["worker"]).remove(0);
    latch.wait_reached(1);
    let wait = |id: &str| hermes.run(&["wait", id, "--timeout", "0.1"]).exits(124).stderr;
    assert_contains(&wait(&id), "The work goes on.");
    hermes.run(&["pause", &id]).ok();
    latch.open();
    rpc.wait_status(&id, "paused");
    assert_contains(&wait(&id), "The work is paused.");
    assert_contains(&wait(&session), "The work is paused.");
}
