//! `resume`, `steer` and `report` report the real state.

use crate::support::*;

#[test]
fn resuming_a_delegation_reaches_its_subagents() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    hermes.write(
        "tasks.yaml",
        "- good\n- {goal: bad, check: test -e ok, check_retries: 0}\n- {goal: next, after: 1}",
    );
    let spawned = hermes.json(&["spawn", "--tasks", "tasks.yaml"]);
    let (id, members) = (spawned["delegation_id"].text(), spawned["subagent_ids"].items());
    hermes.run(&["wait", id]).exits(1);

    hermes.write("ok", "");
    let resumed = hermes.json(&["resume", id]);
    assert_eq!(resumed["resumed"].items()[..2], members[1..]);
    hermes.run(&["wait", id]).ok();
    assert_eq!(hermes.model.requests_of("good").len(), 1);
    assert_contains(&hermes.run(&["resume", id]).fails(1), "have completed");

    assert_eq!(hermes.json(&["resume", id, "ONE MORE"])["messaged"].items(), members);
    hermes.run(&["wait", id]).ok();
    for goal in ["good", "bad", "next"] {
        assert_eq!(hermes.model.last(goal).times_told("ONE MORE"), 1, "{goal}");
    }
}

#[test]
fn resume_and_steer_of_a_session_say_what_they_did() {
    let latch = Latch::new();
    let command = latch.command();
    let hermes = Hermes::new(move |request| match request.last_text().as_str() {
        "DEPLOY" => Reply::shell(&command),
        _ => Reply::text("done"),
    });
    let session = hermes.json(&["-z", "hello"])["session_id"].text().to_owned();
    assert_contains(&hermes.run(&["steer", &session, "EARLY"]).fails(1), "nothing was sent");
    let said = hermes.run(&["resume", &session, "DEPLOY"]).ok();
    assert!(said.starts_with(&format!("Sent the message to {session}")), "{said}");
    latch.wait_reached(1);
    assert_contains(
        &hermes.run(&["steer", &session, "CAREFULLY"]).ok(),
        "Queued for the main agent",
    );
    latch.open();
    let request = hermes.model.wait_for(|request| request.times_told("CAREFULLY") == 1);
    assert_eq!(request.times_told("EARLY"), 0);
}

#[test]
fn a_report_names_the_other_sessions_in_which_something_waits() {
    let hermes = Hermes::new(|request| match request.is("night") {
        true => Reply::shell("rm -rf build"),
        false => Reply::text("hi"),
    });
    let mut rpc = hermes.rpc();
    let night = rpc.session();
    let id = rpc.spawn(&night, &["night"]).remove(0);
    rpc.wait_status(&id, "waiting");
    let day = hermes.json(&["-z", "a question"])["session_id"].text().to_owned();
    let report = hermes.run(&["report", &day]).ok();
    assert_lacks(&report, "Nothing waits");
    assert_contains(&report, &format!("hermes report {night}"));
    assert_eq!(hermes.json(&["report", &day])["waiting_elsewhere"], json!([night]));
    rpc.stop(&id);
    assert_contains(&hermes.run(&["report", &day]).ok(), "Nothing waits for you");

    let git =
        "git init -q && git -c user.name=t -c user.email=t@t commit -q --allow-empty -m first";
    hermes.program("sh").args(["-c", git]).run().ok();
    let spawned = hermes.json(&["spawn", "apart", "--worktree", "--setup", "touch work"]);
    hermes.wait(spawned["subagent_ids"][0].text());
    assert_eq!(hermes.json(&["report", &day])["waiting_elsewhere"], json!([spawned["session_id"]]));
}

#[test]
fn a_steer_that_was_reported_as_missed_is_not_delivered_after_a_resume() {
    let (latch, gate) = (Latch::new(), Gate::new());
    let (command, held) = (latch.command(), gate.clone());
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell(&command),
        _ if request.times_told("carry on") == 0 => Reply::text("late").after(&held),
        _ => Reply::text("done"),
    });
    let id = hermes.spawn("work");
    latch.wait_reached(1);
    hermes.run(&["steer", &id, "drop the table"]).ok();
    latch.open();
    gate.wait_reached(1);
    hermes.run(&["stop", &id]).ok();
    assert_eq!(hermes.wait(&id)["missed_steer"], "drop the table");
    for message in ["carry on", "and again"] {
        hermes.run(&["resume", &id, message]).ok();
        assert_eq!(hermes.wait(&id)["status"], "completed");
        let request = hermes.model.last("work");
        assert_eq!((request.times_told("drop the table"), request.times_told(message)), (0, 1));
    }
}
