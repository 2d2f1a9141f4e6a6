//! What one message sets going is finite, and all of it is counted.

use std::sync::Mutex;

use crate::support::*;

/// A root that starts one subagent in the background whenever it is woken.
fn retrying(goal: fn(&Request) -> String) -> impl Fn(&Request) -> Reply {
    move |request| match request.messages.last().unwrap().role {
        _ if !request.offers("delegate_task") => Reply::text("I could not do it"),
        Role::Tool => Reply::text("trying again"),
        _ => Reply::delegate(json!({"goal": goal(request), "background": true})),
    }
}

fn each_time_new(request: &Request) -> String {
    format!("attempt {}", request.step())
}

fn pause_after_one_prompt(hermes: &Hermes, params: Value) -> (Rpc, String, Value) {
    let mut rpc = hermes.rpc();
    let session = rpc.session_with(params);
    rpc.prompt(&session, "lead");
    let pause = rpc.wait_for(json!({"agent_id": session, "status": "paused"}))["pause"].take();
    (rpc, session, pause)
}

#[test]
fn the_calls_of_turns_that_results_begin_count_from_the_last_message() {
    let hermes = Hermes::with_config("agent:\n  max_turns: 9", retrying(each_time_new));
    let (mut rpc, session, pause) = pause_after_one_prompt(&hermes, json!({}));
    assert_eq!(pause["cause"], "limit");
    assert_contains(pause["reason"].text(), "9 model calls (agent.max_turns)");
    assert_eq!(hermes.model.requests_of("lead").len(), 9);

    hermes.run(&["resume", &session]).ok();
    let paused = json!({"type": "status_changed", "status": "paused"});
    let first = rpc.seen(paused)[0]["seq"].as_u64();
    rpc.wait_until("a second pause", |it| it["status"] == "paused" && it["seq"].as_u64() > first);
    assert_eq!(hermes.model.requests_of("lead").len(), 18);
}

#[test]
fn spawns_count_from_the_last_message_and_a_one_shot_says_so() {
    // Each subagent takes a while, so that its result begins a turn of its own.
    let config = "delegation:\n  max_spawns_per_turn: 3\n  max_iterations: 5";
    let hermes = Hermes::with_config(config, |request| match request.offers("delegate_task") {
        true => retrying(each_time_new)(request),
        false => Reply::shell("true"),
    });
    let output = hermes.run(&["-z", "lead"]).exits(1);
    assert_contains(&output.stderr, "3 subagents (delegation.max_spawns_per_turn)");
    assert_eq!(hermes.json(&["list", "--all"])["subagents"].items().len(), 3);
}

#[test]
fn a_budget_takes_the_place_of_the_count() {
    let hermes = Hermes::with_config("agent:\n  max_turns: 9", |request| match request.step() {
        24.. => Reply::text("enough"),
        _ => retrying(each_time_new)(request),
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session_with(json!({"budget": {"tokens": 10_000_000}}));
    rpc.turn(&session, "lead");
    assert!(hermes.model.requests_of("lead").len() > 24);
}

#[test]
fn the_same_delegation_with_the_same_result_is_a_loop_even_under_a_budget() {
    let hermes = Hermes::new(retrying(|_| "fix the test".into()));
    let (_rpc, _, pause) =
        pause_after_one_prompt(&hermes, json!({"budget": {"tokens": 10_000_000}}));
    assert_eq!(pause["cause"], "loop");
    assert!(hermes.model.requests_of("fix the test").len() <= 20);
}

/// `HERMES_GREED_SEEDS` sets how many models are tried.
#[test]
fn a_model_that_delegates_schedules_and_retries_all_it_can_makes_a_bounded_number_of_requests() {
    const TURNS: usize = 12;
    const SPAWNS: usize = 6;
    const ITERATIONS: usize = 4;
    /// Each request may fail once before it is answered.
    const BOUND: usize = 2 * (TURNS + SPAWNS * ITERATIONS);
    for seed in 0..setting("HERMES_GREED_SEEDS", 6) {
        let config = format!(
            "agent:\n  max_turns: {TURNS}\ndelegation:\n  max_spawns_per_turn: {SPAWNS}\n  \
             max_iterations: {ITERATIONS}\n  max_spawn_depth: 3"
        );
        let failed = Mutex::new(std::collections::HashSet::new());
        let hermes = Hermes::with_config(&config, move |request| {
            let place = (request.goal().to_owned(), request.step());
            let spread =
                place.0.bytes().fold(seed, |sum, byte| sum.wrapping_mul(31) ^ u64::from(byte));
            let mut rng = fastrand::Rng::with_seed(spread.wrapping_add(place.1 as u64));
            if rng.u8(..12) == 0 && failed.lock().unwrap().insert(place) {
                return Reply::error(503, "busy").header("retry-after", "0");
            }
            greedy(request, &mut rng)
        });
        let mut rpc = hermes.rpc();
        let session = rpc.session_with(json!({"approval_policy": "deny"}));
        rpc.prompt(&session, "lead");
        eventually("all work to end or pause", || {
            let count = hermes.model.requests().len();
            assert!(count <= BOUND, "seed {seed}: {count} requests");
            let status = rpc.call("daemon.status", json!({}));
            let live = rpc.call("subagent.list", json!({}))["subagents"].column("status");
            let root = rpc.call("session.get", json!({"session_id": session}))["session"].take();
            let at_work = |status: &Value| status == "running" || status == "queued";
            status["active_sessions"] == 0
                || (status["paused"] != 0 && !live.iter().chain([&root["status"]]).any(at_work))
        });
        assert!(hermes.model.requests().len() <= BOUND, "seed {seed}");
        assert!(
            hermes.json(&["list", "--all"])["subagents"].items().len() <= SPAWNS,
            "seed {seed}"
        );
        assert_eq!(hermes.json(&["cron", "list"])["jobs"], json!([]), "seed {seed}");
    }
}

/// Never repeats itself, and ends a turn only when something is sure to wake it.
fn greedy(request: &Request, rng: &mut fastrand::Rng) -> Reply {
    let fresh = rng.u64(..);
    let will_be_woken =
        ["dispatched", "session_id"].iter().any(|it| request.last_text().contains(it));
    match rng.u8(..8) {
        0..5 if will_be_woken => Reply::text(format!("waiting {fresh}")),
        0 => Reply::call(
            "cronjob",
            json!({"action": "create", "schedule": "every 1m", "prompt": format!("again {fresh}")}),
        ),
        1 | 2 => Reply::call(
            "terminal",
            json!({"command": format!("echo {fresh}"), "background": true, "notify_on_complete": true}),
        ),
        _ => Reply::delegate(json!({
            "goal": format!("task {fresh}"), "role": "orchestrator", "background": rng.u8(..4) > 0,
            "max_iterations": 1000, "check": "false", "check_retries": 1000,
        })),
    }
}

fn counted_input(hermes: &Hermes) -> u64 {
    hermes.json(&["usage"])["total"]["tokens"]["input"].as_u64().unwrap()
}

#[test]
fn a_request_that_was_accepted_counts_though_no_token_came_back() {
    let hermes = Hermes::new(|_| Reply::raw([""; 0]).cut());
    let spawned = hermes.json(&["spawn", &"job ".repeat(5000), "--task-budget", "tokens=20k"]);
    assert_eq!(hermes.wait(spawned["subagent_ids"][0].text())["status"], "budget_exhausted");
    assert_eq!(hermes.model.requests().len(), 1);
    assert!(counted_input(&hermes) > 5000);
}

#[test]
fn a_request_that_a_crash_cut_off_counts_without_a_budget() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("done").after(&held));
    let id = hermes.spawn(&"job ".repeat(5000));
    gate.wait_reached(1);
    hermes.crash_and_restart();
    gate.open();
    let tokens = hermes.wait(&id)["tokens"].take();
    assert_eq!(
        (&tokens["estimated"], &tokens["output"]),
        (&json!(true), &json!(Reply::OUTPUT_TOKENS))
    );
    assert!(counted_input(&hermes) > 5000);
}
