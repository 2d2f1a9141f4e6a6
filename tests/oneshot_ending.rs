//! When a one-shot is over, and what goes on after it.

use nix::sys::signal::Signal;

use crate::support::*;

const WAITS: &str = "waits for a background process";

/// The agent starts a background process, and then only answers.
fn starting(mut call: Value) -> Hermes {
    call["background"] = json!(true);
    Hermes::new(move |request| match request.step() {
        0 => Reply::call("terminal", call.clone()),
        _ => Reply::text("done"),
    })
}

#[test]
fn the_check_follows_a_process_that_is_to_wake_the_agent_even_across_a_crash() {
    let latch = Latch::new();
    let command = format!("{}; touch broken; exit 3", latch.command());
    let hermes = starting(json!({"command": command, "notify_on_complete": true}));
    let client = hermes.start(&["-z", "test", "--check", "test ! -e broken", "--json"]);
    client.wait_for(WAITS);
    hermes.crash_and_restart();
    latch.open();
    assert_eq!(client.finish().exits(1).json()["check"]["passed"], false);
    assert_eq!(hermes.model.last("test").times_told("exited with code 3"), 1);
}

#[test]
fn the_agent_is_told_when_a_watched_process_ends_without_a_match() {
    let latch = Latch::new();
    let hermes = starting(json!({"command": latch.command(), "watch_patterns": ["READY"]}));
    let client = hermes.start(&["-z", "serve"]);
    client.wait_for(WAITS);
    latch.open();
    client.finish().ok();
    assert_contains(&hermes.model.last("serve").last_text(), "that you waited for has ended");
}

#[test]
fn a_watched_server_is_waited_for_until_its_first_match() {
    let command = format!("echo READY; {}", Sleeper::new());
    let hermes = starting(json!({"command": command, "watch_patterns": ["READY"]}));
    assert_eq!(hermes.json(&["-z", "serve"])["processes"][0]["command"], command);
    assert_eq!(hermes.model.last("serve").times_told("matched \"READY\""), 1);
}

#[test]
fn a_server_that_is_left_running_is_named() {
    let server = Sleeper::new();
    let hermes = starting(json!({"command": server.to_string()}));
    assert_contains(&hermes.run(&["-z", "serve"]).exits(0).stderr, "is still running");
    let id = hermes.model.last("serve").last_result()["session_id"].take();
    let outcome = hermes.json(&["-c", "-z", "again"]);
    assert_eq!(outcome["processes"], json!([{"id": id, "command": server.to_string()}]));
    server.wait_running();
}

#[test]
fn a_timeout_ends_the_wait_and_the_process() {
    let tests = Sleeper::new();
    let hermes = starting(json!({"command": tests.to_string(), "notify_on_complete": true}));
    hermes.start_daemon();
    let outcome = hermes.run(&["-z", "test", "--timeout", "2", "--json"]).exits(124).json();
    assert_eq!((outcome["status"].text(), &outcome["processes"]), ("timeout", &Value::Null));
    assert!(!tests.is_running());
}

#[test]
fn a_timeout_outlives_its_client_and_its_daemon() {
    let hermes = Hermes::new(|_| Reply::silence());
    let session = hermes.rpc().session();
    let client = hermes.start(&["-r", &session, "-z", "slow", "--timeout", "4"]);
    hermes.model.wait_for(|request| request.is("slow"));
    client.signal(Signal::SIGKILL);
    client.finish();
    hermes.crash_and_restart();
    let mut rpc = hermes.rpc();
    rpc.subscribe(&session, 0);
    assert_eq!(rpc.wait_for(json!({"type": "session_quiet"}))["outcome"]["status"], "timeout");
}
