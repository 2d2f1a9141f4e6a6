//! After SIGKILL the next daemon carries on, and nothing is lost or done twice.

use crate::support::*;

#[test]
fn a_cut_off_command_is_ended_and_not_run_again_and_the_next_one_runs() {
    let latch = Latch::new();
    let command = format!("echo first >> ledger; setsid bash -c '{0}' & {0}", latch.command());
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell("cd sub; export STAGE=kept"),
        1 => Reply::shell(&command).and_shell("echo second $STAGE >> ledger"),
        _ => Reply::text("done"),
    });
    hermes.write("sub/ledger", "");
    let stranger = hermes.program("sleep").arg("600").start();
    let id = hermes.spawn("append");
    let leftovers = latch.wait_reached(2);
    hermes.crash_both_and_restart();

    assert_eq!(hermes.wait(&id)["status"], "completed");
    assert_eq!(hermes.read("sub/ledger"), "first\nsecond kept\n");
    assert_contains(&hermes.model.last("append").results()[1].to_string(), "unknown");
    assert!(!leftovers.into_iter().any(is_alive));
    assert!(is_alive(stranger.pid()));
}

#[test]
fn recovery_leaves_the_commands_of_another_home_alone() {
    let latch = Latch::new();
    let [ours, theirs] =
        [(); 2].map(|()| {
            let command = latch.command();
            Hermes::new(move |request| {
                if request.step() == 0 { Reply::shell(&command) } else { Reply::text("done") }
            })
        });
    theirs.spawn("hold");
    let their_shell = latch.wait_reached(1)[0];
    let id = ours.spawn("hold");
    let our_shell = latch.wait_reached(2)[1];
    ours.crash_both_and_restart();
    ours.wait(&id);
    assert!(is_alive(their_shell) && !is_alive(our_shell));
}

#[test]
fn a_request_in_flight_is_sent_again_and_its_text_is_not_doubled() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("one whole answer").held_midway(&held));
    let client = hermes.start(&["-z", "ask"]);
    gate.wait_reached(1);
    hermes.kill_daemon();
    gate.wait_reached(2);
    gate.open();
    assert_eq!(client.finish().ok(), "one whole answer\n");
    let requests = hermes.model.requests();
    assert_eq!(requests.len(), 2);
    assert_eq!(requests[0].body, requests[1].body);
}

#[test]
fn a_blocked_parent_its_queue_and_a_steer_all_carry_on() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::with_config("delegation:\n  max_concurrent_children: 1", move |request| {
        match (request.goal(), request.step()) {
            ("top", 0) => {
                Reply::delegate(json!({"tasks": [{"goal": "a"}, {"goal": "b"}, {"goal": "c"}]}))
            }
            ("b", _) => Reply::text("done").after(&held),
            _ => Reply::text("done"),
        }
    });
    let client = hermes.start(&["-z", "top"]);
    gate.wait_reached(1);
    let queued = hermes.json(&["list"])["subagents"][1]["subagent_id"].take();
    hermes.run(&["steer", queued.text(), "take care"]).ok();
    hermes.kill_daemon();
    gate.wait_reached(2);
    gate.open();
    client.finish().ok();

    let requests = hermes.model.requests();
    let order: Vec<_> = requests.iter().map(|request| request.goal()).collect();
    assert_eq!(order, ["top", "a", "b", "b", "c", "top"]);
    assert_eq!(hermes.model.last("c").times_told("take care"), 1);
    assert_eq!(
        hermes.model.last("top").last_result()["results"].column("status"),
        ["completed"; 3]
    );
}

#[test]
fn a_result_survives_a_failed_turn_and_a_crash_and_arrives_once() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.goal() {
        "errand" => Reply::text("errand summary").after(&held),
        _ if request.last_text().contains("errand summary") => Reply::error(404, "no such model"),
        _ => scripted_calls(request),
    });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    lead.dispatch(&["errand"]);
    gate.open();
    lead.rpc.wait_for(json!({"type": "turn_ended", "status": "failed"}));
    hermes.crash_and_restart();

    hermes.run(&["-z", "what came of it?", "-r", &lead.session]).ok();
    assert_eq!(hermes.model.last("lead").times_told("errand summary"), 1);
    assert_eq!(hermes.model.requests_of("errand").len(), 1);
}

#[test]
fn a_stop_that_was_acknowledged_survives_a_crash() {
    let hermes = Hermes::new(|_| Reply::silence());
    let id = hermes.spawn("endless");
    hermes.model.wait_for(|request| request.is("endless"));
    hermes.run(&["stop", &id]).ok();
    hermes.kill_daemon();
    assert_eq!(hermes.wait(&id)["status"], "interrupted");
    assert_eq!(hermes.model.requests().len(), 1);
}

#[test]
fn followers_say_that_the_daemon_died_start_it_and_go_on_without_gap_or_repeat() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell("echo before"),
        1 => Reply::shell("echo after").after(&held),
        _ => Reply::text("done"),
    });
    let waiter = hermes.start(&["spawn", "work", "--wait"]);
    waiter.wait_for("echo before");
    let id = hermes.json(&["list"])["subagents"][0]["subagent_id"].take();
    let follower = hermes.start(&["logs", id.text(), "-f", "--json"]);
    follower.wait_for("tool_finished");
    gate.wait_reached(1);
    hermes.kill_daemon();
    gate.open();

    let (waited, followed) = (waiter.finish().exits(0), follower.finish().exits(0));
    assert_contains(&waited.stderr, "reconnect");
    assert_contains(&followed.stderr, "reconnect");
    let mut events = followed.json_lines();
    events.retain(|event| event["seq"].is_number());
    assert_eq!(events, hermes.run(&["logs", id.text(), "--json"]).json_lines());
}

#[test]
fn a_crash_in_the_middle_of_a_stop_does_not_revive_the_subagent() {
    let latch = Latch::new();
    let command = format!("trap '' TERM; {}", latch.command());
    let hermes = Hermes::with_config("terminal:\n  daemon_term_grace_seconds: 60", move |_| {
        Reply::shell(&command)
    });
    let id = hermes.spawn("stubborn");
    latch.wait_reached(1);
    let mut rpc = hermes.rpc();
    let stop = json!({"jsonrpc": "2.0", "method": "subagent.stop", "params": {"subagent_id": id}});
    rpc.send(stop.to_string());
    eventually("the stop to be saved", || rpc.subagent(&id)["accepting_steer"] == false);
    hermes.crash_and_restart();

    assert_eq!(hermes.wait(&id)["status"], "interrupted");
    assert_eq!(hermes.model.requests().len(), 1);
    assert!(!latch.arrivals().into_iter().any(is_alive));
}
