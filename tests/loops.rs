//! An agent that repeats itself.

use crate::support::*;

const WARNING: &str = "Repeating it gets you paused";

#[test]
fn one_call_with_one_result_is_pointed_out_and_then_paused_until_a_person_speaks() {
    let hermes = Hermes::new(|request| match request.times_told("try another way now") {
        0 => Reply::shell("cat missing"),
        _ => Reply::text("done"),
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let id = rpc.spawn(&session, &["stuck"]).remove(0);
    let pause = rpc.wait_status(&id, "paused")["pause"].take();
    assert_eq!(pause["cause"], "loop");
    assert_contains(pause["reason"].text(), "cat missing");
    let told = Vec::from_iter(hermes.model.requests().iter().map(|r| r.times_told(WARNING)));
    assert_eq!(told, [0, 0, 0, 1, 1, 1]);

    hermes.run(&["daemon", "restart"]).ok();
    assert_eq!(hermes.rpc().subagent(&id)["status"], "paused");
    hermes.run(&["resume", &id, "try another way now"]).ok();
    assert_eq!(hermes.wait(&id)["status"], "completed");
}

#[test]
fn alternating_between_two_calls_is_a_loop_too() {
    let hermes = Hermes::new(|request| Reply::shell(["echo sleep", "echo b"][request.step() % 2]));
    assert_contains(&hermes.run(&["-z", "stuck"]).fails(1), "same result");
    assert_eq!(hermes.model.requests().len(), 12);
}

#[test]
fn polling_and_changing_results_are_no_loop() {
    let latch = Latch::new();
    let server = latch.command();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::call("terminal", json!({"command": server, "background": true})),
        1..9 => {
            let id = &request.results()[0]["session_id"];
            Reply::call("process", json!({"action": "poll", "session_id": id}))
        }
        9..17 => Reply::shell("sleep 0; test -e ready"),
        17..25 => Reply::shell("echo x >> count; wc -l count"),
        _ => Reply::text("done"),
    });
    hermes.run(&["-z", "patient"]).ok();
    assert_eq!(hermes.model.last("patient").times_told(WARNING), 0);
}
