//! The rate limiter that all users of a provider and key share.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::support::*;

const WIDE: &str = "delegation: {max_concurrent_children: 100}";

#[derive(Default)]
struct ProviderStats {
    serving: usize,
    /// When each refusal's wait was over, by goal.
    refusals: Vec<(String, Instant)>,
}

/// A provider that serves `at_once` requests, each for `latency`, and refuses the rest.
fn limited_provider(
    at_once: usize,
    latency: Duration,
    wait: Duration,
) -> (Hermes, Arc<Mutex<ProviderStats>>) {
    let traffic = Arc::new(Mutex::new(ProviderStats::default()));
    let shared = traffic.clone();
    let hermes = Hermes::with_config(WIDE, move |request| {
        let mut traffic = shared.lock().unwrap();
        let early =
            |(goal, until): &(String, Instant)| goal == request.goal() && Instant::now() < *until;
        assert!(!traffic.refusals.iter().any(early), "{} came back early", request.goal());
        if traffic.serving == at_once {
            traffic.refusals.push((request.goal().into(), Instant::now() + wait));
            return limited(wait.as_secs_f64());
        }
        traffic.serving += 1;
        drop(traffic);
        std::thread::sleep(latency);
        shared.lock().unwrap().serving -= 1;
        Reply::text("done")
    });
    (hermes, traffic)
}

fn limited(seconds: f64) -> Reply {
    Reply::error(429, "slow down").header("retry-after", &seconds.to_string())
}

/// Spawns them at once, and waits until all have completed.
fn complete(rpc: &mut Rpc, children: usize) {
    let (session, goals) =
        (rpc.session(), Vec::from_iter((0..children).map(|n| format!("task {n}."))));
    for id in rpc.spawn(&session, &Vec::from_iter(goals.iter().map(String::as_str))) {
        assert_eq!(rpc.wait_ended(&id)["status"], "completed");
    }
}

#[test]
fn five_children_behind_a_server_that_allows_one_finish_with_no_early_retry_and_no_storm() {
    let (hermes, traffic) = limited_provider(1, Duration::from_millis(300), Duration::from_secs(1));
    complete(&mut hermes.rpc(), 5);
    // Without a limiter, each round refuses all that are left: 4 + 3 + 2 + 1.
    let refusals = traffic.lock().unwrap().refusals.len();
    assert!((1..8).contains(&refusals), "{refusals} refusals");
}

#[test]
fn a_wait_holds_for_other_sessions_and_then_the_limit_lifts_by_itself() {
    let gate = Gate::new();
    let (held, refused) = (gate.clone(), std::sync::OnceLock::new());
    let hermes = Hermes::with_config(WIDE, move |_| match refused.set(Instant::now()) {
        Ok(()) => limited(1.5),
        Err(now) => {
            assert!(now - *refused.get().unwrap() >= Duration::from_millis(1500), "sent early");
            Reply::text("done").after(&held)
        }
    });
    let mut rpc = hermes.rpc();
    let (first, second) = (rpc.session(), rpc.session());
    rpc.prompt(&first, "refused");
    rpc.wait_for(json!({"type": "model_retry"}));
    rpc.spawn(&second, &["a", "b", "c"]);
    gate.wait_reached(4);
}

#[test]
fn a_long_wait_is_reported_to_all_without_a_request_and_holds_no_other_key_or_fallback() {
    let hermes = Hermes::new(|request| match request.body["model"].text() {
        "test-model" if request.key() == Some(KEY) => limited(600.0),
        _ => Reply::text("served"),
    });
    let mut rpc = hermes.rpc();
    for goal in ["first", "second"] {
        let session = rpc.session();
        rpc.prompt(&session, goal);
        let retry = rpc.wait_for(json!({"type": "model_retry", "session_id": session}));
        assert!(retry["wait_seconds"].as_f64().unwrap() > 300.0, "{retry}");
    }
    assert_eq!(hermes.model.requests().len(), 1);

    let url = hermes.model.url();
    hermes.configure(&format!(
        "fallback_providers: [{{base_url: '{url}', api_key: {KEY}, model: spare}}]"
    ));
    assert_eq!(hermes.run(&["-z", "third"]).ok().trim(), "served");
    hermes.configure("");
    let config = hermes.home.join("config.yaml");
    hermes.write(&config, hermes.read(&config).replace(KEY, "sk-another-0123456789"));
    assert_eq!(hermes.run(&["-z", "fourth"]).ok().trim(), "served");
    assert_eq!(hermes.model.requests().len(), 3);
}

#[test]
fn the_configured_limit_is_never_passed_and_a_person_is_served_first() {
    let (hermes, traffic) = limited_provider(1, Duration::from_millis(100), Duration::from_secs(1));
    hermes.configure(&format!("providers: {{custom: {{max_concurrent_requests: 1}}}}\n{WIDE}"));
    let mut rpc = hermes.rpc();
    let (crowd, own) = (rpc.session(), rpc.session());
    let goals = Vec::from_iter((0..100).map(|n| format!("task {n}.")));
    rpc.spawn(&crowd, &Vec::from_iter(goals.iter().map(String::as_str)));
    eventually("a queue to form", || hermes.model.requests().len() >= 5);
    rpc.turn(&own, "person");
    let place = hermes.model.requests().iter().position(|request| request.is("person"));
    assert!(place < Some(50), "{place:?}");
    assert!(traffic.lock().unwrap().refusals.is_empty());
}

#[test]
fn a_stop_frees_its_place_at_the_server_and_in_the_queue() {
    let config = "providers: {custom: {max_concurrent_requests: 1}}";
    let hermes = Hermes::with_config(config, |request| match request.is("stuck") {
        true => Reply::silence(),
        false => Reply::text("done"),
    });
    let sent = hermes.spawn("stuck");
    hermes.model.wait_for(|request| request.is("stuck"));
    let [queued, last] = ["stuck too", "last"].map(|goal| hermes.spawn(goal));
    hermes.run(&["stop", &queued]).ok();
    hermes.run(&["stop", &sent]).ok();
    assert_eq!(hermes.wait(&last)["status"], "completed");
    assert_eq!(hermes.model.requests().len(), 2);
}

#[test]
fn one_that_is_paused_while_it_waits_its_turn_sends_nothing() {
    let hermes = Hermes::new(|request| match request.is("refused") {
        true => limited(4.0),
        false => Reply::text("done"),
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let refused = rpc.spawn(&session, &["refused"]).remove(0);
    rpc.wait_for(json!({"type": "model_retry"}));
    rpc.stop(&refused);
    let ids = rpc.spawn(&session, &["paused", "other"]);
    hermes.run(&["pause", &ids[0]]).ok();
    rpc.wait_ended(&ids[1]);
    rpc.wait_status(&ids[0], "paused");
    assert!(hermes.model.requests_of("paused").is_empty());
}

#[test]
fn requests_per_minute_spaces_the_requests() {
    let config = format!("providers: {{custom: {{requests_per_minute: 300}}}}\n{WIDE}");
    let hermes = Hermes::with_config(&config, |_| Reply::text("done"));
    let mut rpc = hermes.rpc();
    let began = Instant::now();
    complete(&mut rpc, 6);
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[test]
#[ignore = "a measurement, which needs a quiet machine; run it with --nocapture"]
fn a_hundred_children_behind_a_server_that_allows_five_take_little_more_than_the_ideal() {
    let latency = Duration::from_millis(setting("HERMES_TEST_LATENCY_MS", 500));
    let (hermes, traffic) = limited_provider(5, latency, Duration::from_secs(1));
    let mut rpc = hermes.rpc();
    let began = Instant::now();
    complete(&mut rpc, 100);
    let (took, ideal) = (began.elapsed(), latency * 20);
    let (ratio, refusals) = (took.div_duration_f64(ideal), traffic.lock().unwrap().refusals.len());
    println!("{took:.2?} for an ideal of {ideal:?}: {ratio:.2} times, with {refusals} refusals");
    assert!(ratio <= 1.3);
}
