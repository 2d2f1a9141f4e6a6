//! Keeping a machine awake while agents run, and carrying on after it has slept.

use crate::support::*;

/// Every reply waits at the gate.
fn with_logind(config: &str, grants: &str) -> (Hermes, Gate) {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::with_config(config, move |_| Reply::text("done").after(&held));
    hermes.write(hermes.user_home.join("logind-grants"), grants);
    (hermes, gate)
}

/// Returns the inhibitor's pid, and what it inhibits.
fn inhibitor(hermes: &Hermes) -> (u32, String) {
    let file = hermes.user_home.join("inhibitor");
    eventually("an inhibitor", || {
        std::fs::read_to_string(&file).is_ok_and(|text| text.ends_with('\n'))
    });
    let text = hermes.read(&file);
    let (pid, what) = text.trim().split_once(' ').unwrap();
    (pid.parse().unwrap(), what.into())
}

#[test]
fn idle_sleep_is_held_off_while_agents_run_and_never_past_the_daemon() {
    let (hermes, gate) = with_logind("", "idle\nidle:handle-lid-switch\n");
    let id = hermes.spawn("work");
    let (first, what) = inhibitor(&hermes);
    assert!(is_alive(first) && what == "idle", "{what}");
    std::fs::remove_file(hermes.user_home.join("inhibitor")).unwrap();
    hermes.kill_daemon();
    wait_gone(first);

    hermes.start_daemon();
    let (second, _) = inhibitor(&hermes);
    assert!(is_alive(second));
    gate.open();
    assert_eq!(hermes.wait(&id)["status"], "completed");
    wait_gone(second);
}

#[test]
fn the_lid_is_held_only_by_opt_in_and_a_refusal_leaves_what_is_granted() {
    for (grants, expected) in
        [("idle\nidle:handle-lid-switch\n", "idle:handle-lid-switch"), ("idle\n", "idle")]
    {
        let (hermes, _gate) = with_logind("power: {keep_awake: lid}", grants);
        hermes.spawn("work");
        assert_eq!(inhibitor(&hermes).1, expected);
    }
}

#[test]
fn work_goes_on_where_logind_offers_nothing() {
    let (hermes, gate) = with_logind("", "");
    let id = hermes.spawn("work");
    eventually("the refusal in the log", || hermes.log().contains("Access denied"));
    gate.open();
    assert_eq!(hermes.wait(&id)["status"], "completed");
}

#[test]
fn a_sleep_replaces_the_connection_and_counts_against_no_limit() {
    let (hermes, gate) =
        with_logind("agent: {api_max_retries: 0}\ndelegation: {child_timeout_seconds: 600}", "");
    let laptop = SuspendableDaemon::start(&hermes);
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let tasks = json!([{"goal": "work", "budget": {"seconds": 600}}]);
    let spawned = rpc.call("subagent.spawn", json!({"session_id": session, "tasks": tasks}));
    let id = spawned["subagent_ids"][0].text();
    for night in 1..=2 {
        gate.wait_reached(night);
        laptop.sleep(8 * 3600);
        gate.wait_abandoned(night);
    }
    assert_contains(rpc.wait_for(json!({"type": "model_retry"}))["error"].text(), "slept");
    gate.open();
    let entry = rpc.wait_ended(id);
    assert_eq!(entry["status"], "completed");
    assert!(entry["duration_seconds"].as_f64().unwrap() < 600.0, "{entry}");
}

#[test]
#[ignore = "needs systemd-inhibit and python-dbusmock; packaging/components/inhibitor.sh runs it"]
fn the_real_systemd_inhibit_holds_a_lock_that_ends_with_a_killed_daemon() {
    let (hermes, _gate) = with_logind("", "");
    let address = format!("--address=unix:path={}", hermes.bus().display());
    let _bus = hermes.program("dbus-daemon").args(["--session", "--nofork", &address]).start();
    eventually("the bus", || hermes.bus().exists());
    let _logind =
        hermes.program("/usr/bin/python3").args(["-m", "dbusmock", "-t", "logind"]).start();
    let locks = || hermes.program("/usr/bin/systemd-inhibit").arg("--list").run().stdout;
    eventually("logind", || locks().contains("No inhibitors"));

    hermes.command(&["spawn", "work"]).env("PATH", "/usr/bin:/bin").run().ok();
    eventually("the lock", || locks().contains("Hermes"));
    assert_contains(&locks(), "idle");
    hermes.kill_daemon();
    eventually("the lock to end", || locks().contains("No inhibitors"));
}
