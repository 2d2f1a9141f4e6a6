//! More work than the daemon has descriptors for. What it costs is in `tests/benchmark`.

use crate::support::*;

/// This limit leaves room for 114 model calls and 12 tool calls.
const LIMIT: &str = "--nofile=64:256";
const WIDE: &str = "delegation:\n  max_concurrent_children: 1000";

fn start_with_few_descriptors(hermes: &Hermes) {
    hermes.program("prlimit").args([LIMIT, "hermes", "daemon", "start"]).run().ok();
}

#[test]
fn agents_past_the_descriptor_limit_queue_and_none_fails() {
    let (gate, latch) = (Gate::new(), Latch::new());
    let (held, command) = (gate.clone(), latch.command());
    let hermes = Hermes::with_config(WIDE, move |request| match request.step() {
        0 => Reply::shell(&command).after(&held),
        _ => Reply::text(request.last_result().to_string()),
    });
    start_with_few_descriptors(&hermes);
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = rpc.spawn(&session, &["worker"; 300]);
    // A hundred connections exceed the soft limit that the daemon was started with.
    gate.wait_reached(100);
    gate.open();
    latch.wait_reached(10);
    assert_eq!(hermes.json(&["daemon", "status"])["live_subagents"], 300);
    latch.open();

    for id in &ids {
        assert_contains(rpc.wait_ended(id)["summary"].text(), r#""exit_code":0"#);
    }
    assert_eq!(rpc.seen(json!({"type": "model_retry"})), Vec::<&Value>::new());
    assert_eq!(latch.arrivals().len(), 300);
}

#[test]
fn a_command_that_waits_for_descriptors_is_stopped_without_running() {
    let latch = Latch::new();
    let command = latch.command();
    let hermes = Hermes::with_config(WIDE, move |request| match (request.goal(), request.step()) {
        ("holder", 0) => Reply::shell(&command),
        ("late", 0) => Reply::shell("touch ran"),
        _ => Reply::text("done"),
    });
    start_with_few_descriptors(&hermes);
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let holders = rpc.spawn(&session, &["holder"; 12]);
    latch.wait_reached(12);
    let late = rpc.spawn(&session, &["late"]).remove(0);
    rpc.wait_for(json!({"type": "tool_started", "agent_id": late}));

    assert_eq!(rpc.stop(&late), json!([late]));
    latch.open();
    for id in &holders {
        assert_eq!(rpc.wait_ended(id)["status"], "completed");
    }
    assert!(!hermes.project.join("ran").exists());
}
