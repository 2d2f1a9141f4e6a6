//! An empty account or a long outage pauses agents, and they go on by themselves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

fn no_quota() -> Reply {
    let error = json!({"error": {"type": "insufficient_quota", "message": "Check your plan"}});
    Reply::raw([error.to_string()]).status(429)
}

/// The provider answers with `trouble` until the flag is set.
fn failing_provider(yaml: &str, failure: Reply) -> (Hermes, Arc<AtomicBool>) {
    let recovered = Arc::new(AtomicBool::new(false));
    let flag = recovered.clone();
    let hermes = Hermes::with_config(yaml, move |_| match flag.load(Ordering::SeqCst) {
        true => Reply::text("done"),
        false => failure.clone(),
    });
    (hermes, recovered)
}

#[test]
fn an_empty_account_pauses_all_without_asking_for_each_and_resume_goes_on() {
    let (hermes, recovered) =
        failing_provider("delegation: {max_concurrent_children: 1}", no_quota());
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = rpc.spawn(&session, &["one", "two", "three"]);
    for id in &ids {
        assert_eq!(rpc.wait_status(id, "paused")["pause"]["cause"], "out_of_credit");
    }
    assert_contains(&hermes.run(&["list"]).ok(), "Check your plan");
    hermes.crash_and_restart();
    hermes.rpc().wait_status(&ids[0], "paused");
    assert_eq!(hermes.model.requests().len(), 1);

    recovered.store(true, Ordering::SeqCst);
    hermes.run(&["resume", "--all"]).ok();
    ids.iter().for_each(|id| assert_eq!(hermes.wait(id)["status"], "completed"));
}

#[test]
fn one_probe_serves_all_sessions_and_its_success_sets_them_all_going() {
    let (gate, probing) = (Gate::new(), Arc::new(AtomicBool::new(false)));
    let (held, flag) = (gate.clone(), probing.clone());
    let hermes = Hermes::new(move |request| match (flag.load(Ordering::SeqCst), request.goal()) {
        (true, _) => Reply::text("done").after(&held),
        (false, "last") => {
            flag.store(true, Ordering::SeqCst);
            no_quota().header("retry-after", "0.1")
        }
        (false, _) => no_quota(),
    });
    let mut rpc = hermes.rpc();
    let ids = ["first", "second", "last"].map(|goal| {
        let session = rpc.session();
        let id = rpc.spawn(&session, &[goal]).remove(0);
        rpc.wait_status(&id, "paused");
        id
    });
    gate.wait_reached(1);
    assert_eq!(rpc.subagent(&ids[2])["status"], "paused");
    assert_eq!(hermes.model.requests().len(), 4);
    gate.open();
    ids.iter().for_each(|id| assert_eq!(rpc.wait_ended(id)["status"], "completed"));
    assert_eq!(hermes.model.requests().len(), 6);
}

#[test]
fn a_long_outage_pauses_and_probes_find_its_end_also_after_a_crash() {
    let yaml = "agent: {outage_patience_seconds: 0.3, probe_interval_seconds: 0.2}";
    let (hermes, recovered) = failing_provider(yaml, Reply::error(503, "Down for repairs"));
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = rpc.spawn(&session, &["one", "two"]);
    for id in &ids {
        let pause = rpc.wait_status(id, "paused")["pause"].take();
        assert_eq!(pause["cause"], "outage");
        assert_contains(pause["reason"].text(), "Down for repairs");
    }
    hermes.crash_and_restart();
    hermes.model.take_requests();
    eventually("three probes", || hermes.model.requests().len() >= 3);

    recovered.store(true, Ordering::SeqCst);
    ids.iter().for_each(|id| assert_eq!(hermes.wait(id)["status"], "completed"));
    let events =
        hermes.rpc().call("session.events", json!({"session_id": session}))["events"].take();
    assert_eq!(events.items().iter().filter(|event| event["status"] == "paused").count(), 2);
}

#[test]
fn a_one_shot_says_why_exits_1_and_can_be_continued() {
    let (hermes, recovered) = failing_provider("", no_quota());
    let error = hermes.run(&["-z", "question"]).fails(1);
    assert_contains(&error, "out of credit");
    assert_contains(&error, "nothing is lost");
    recovered.store(true, Ordering::SeqCst);
    assert_eq!(hermes.run(&["-c", "-z", "go on"]).ok().trim(), "done");
    assert_eq!(hermes.model.last("question").texts(Role::User), ["question", "go on"]);
}

#[test]
fn a_probe_that_meets_a_transient_error_is_retried() {
    let replies =
        [no_quota().header("retry-after", "0.1"), Reply::error(500, "Oops"), Reply::text("done")];
    let replies = std::sync::Mutex::new(replies.into_iter());
    let hermes = Hermes::new(move |_| replies.lock().unwrap().next().unwrap());
    assert_eq!(hermes.wait(&hermes.spawn("one"))["status"], "completed");
}

#[test]
fn resume_tries_at_once_however_long_the_provider_asked_to_wait() {
    let (hermes, recovered) =
        failing_provider("", Reply::error(429, "Slow down").header("retry-after", "7200"));
    let id = hermes.spawn("one");
    hermes.rpc().wait_status(&id, "paused");
    recovered.store(true, Ordering::SeqCst);
    hermes.run(&["resume", "--all"]).ok();
    assert_eq!(hermes.wait(&id)["status"], "completed");
}

#[test]
fn a_stalled_agent_can_be_stopped() {
    let (hermes, _) = failing_provider("agent: {probe_interval_seconds: 0.1}", no_quota());
    let id = hermes.spawn("one");
    eventually("a probe", || hermes.model.requests().len() > 1);
    hermes.run(&["stop", &id]).ok();
    assert_eq!(hermes.wait(&id)["status"], "interrupted");
}
