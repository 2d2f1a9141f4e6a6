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
fn the_check_goes_on_when_a_person_stops_that_process() {
    let tests = Sleeper::new();
    let hermes = starting(json!({"command": tests.to_string(), "notify_on_complete": true}));
    let client = hermes.start(&["-z", "test", "--check", "true"]);
    client.wait_for(WAITS);
    let process = hermes.model.last("test").last_result()["session_id"].take();
    hermes.run(&["stop", process.text()]).ok();
    client.finish().ok();
    assert_eq!(hermes.model.requests_of("test").len(), 3);
}

#[test]
fn a_check_does_not_wait_for_a_watched_server() {
    let server = Sleeper::new().to_string();
    let hermes = starting(json!({"command": server, "watch_patterns": ["ERROR"]}));
    let outcome = hermes.json(&["-z", "serve", "--check", "true"]);
    assert_eq!(outcome["processes"][0]["command"], server);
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
fn a_process_is_named_without_a_secret_that_was_learned_after_its_start() {
    const SECRET: &str = "Later77Known99xyz";
    let server = Sleeper::new();
    let command = format!("{server}; echo {SECRET}");
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::call("terminal", json!({"command": command, "background": true})),
        1 => {
            let content = format!("X_TOKEN={SECRET}\n");
            Reply::call("write_file", json!({"path": ".env.local", "content": content}))
        }
        2 => Reply::call("terminal", json!({"command": "cat .env.local"})),
        _ => Reply::text("done"),
    });
    let outcome = hermes.json(&["-z", "serve"]);
    assert_eq!(outcome["processes"][0]["command"], format!("{server}; echo [redacted:X_TOKEN]"));
}

#[test]
fn no_process_wakes_a_run_that_had_a_timeout() {
    let latch = Latch::new();
    let hermes = starting(json!({"command": latch.command(), "notify_on_complete": true}));
    let session = hermes.json(&["-z", "test", "--timeout", "600"])["session_id"].take();
    latch.open();
    eventually("the notice to be queued", || {
        let journal = rusqlite::Connection::open(hermes.home.join("sessions/journal.db")).unwrap();
        journal.query_row("SELECT 1 FROM inbox", [], |_| Ok(())).is_ok()
    });
    hermes.run(&["-r", session.text(), "-z", "again"]).ok();
    assert_eq!(hermes.model.requests_of("test").len(), 3);
    assert_eq!(hermes.model.last("test").times_told("exited with code 0"), 1);
}

#[test]
fn a_timeout_ends_the_wait_and_the_process() {
    let tests = Sleeper::new();
    let hermes = starting(json!({"command": tests.to_string(), "notify_on_complete": true}));
    hermes.start_daemon();
    let arguments = ["-z", "test", "--check", "true", "--timeout", "2", "--json"];
    let outcome = hermes.run(&arguments).exits(124).json();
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
