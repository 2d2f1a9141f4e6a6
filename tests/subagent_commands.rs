//! `spawn`, `list`, `steer`, `stop`, `wait`, `logs` and `sessions`, as a person or a script uses them.

use nix::sys::signal::Signal;

use crate::support::*;

fn worker(request: &Request) -> Reply {
    match (request.goal(), request.step()) {
        ("broken", _) => Reply::error(404, "no such model"),
        (goal, _) if goal.starts_with("endless") => Reply::silence(),
        (goal, 0) => Reply::shell(format!("echo working on {goal}")),
        (goal, _) => Reply::text(format!("finished {goal}")),
    }
}

#[test]
fn spawn_makes_a_subagent_a_goal_and_wait_gives_their_results() {
    let hermes = Hermes::new(worker);
    let options =
        ["--context", "it is urgent", "--toolsets", "terminal,skills", "--model", "small"];
    let spawned = hermes.json(&[&["spawn", "alpha", "beta"], &options[..]].concat());
    let ids: Vec<_> = spawned["subagent_ids"].items().iter().map(Json::text).collect();
    let results = hermes.json(&["wait", ids[1], ids[0]])["results"].take();
    assert_eq!(results.column("summary"), ["finished beta", "finished alpha"]);
    let of_delegation = hermes.json(&["wait", spawned["delegation_id"].text()]);
    assert_eq!(of_delegation["results"].column("subagent_id"), ids);
    assert_contains(&hermes.run(&["wait", ids[0]]).ok(), "finished alpha");

    let request = hermes.model.last("beta");
    assert_contains(&request.body.to_string(), "it is urgent");
    assert_eq!(request.model, "small");
    assert!(request.offers("terminal") && !request.offers("read_file"));

    let session = spawned["session_id"].text();
    assert_eq!(hermes.json(&["spawn", "gamma", "--session", session])["session_id"], session);
    assert_ne!(hermes.json(&["spawn", "delta"])["session_id"], session);
}

#[test]
fn spawn_reads_tasks_from_a_file() {
    let hermes = Hermes::new(worker);
    let tasks = json!([{"goal": "alpha", "context": "from a file"}, {"goal": "beta"}]);
    hermes.write("tasks.json", format!("\u{feff}{tasks:#}\r\n"));
    let printed = hermes.run(&["spawn", "--tasks", "tasks.json", "--wait"]).ok();
    assert_contains(&printed, "finished alpha");
    assert_contains(&printed, "finished beta");
    assert_contains(&hermes.model.last("alpha").body.to_string(), "from a file");

    hermes.write("tasks.json", format!("// for Monday\n{tasks}"));
    let refusal = hermes.run(&["spawn", "--tasks", "tasks.json"]).fails(1);
    assert_contains(&refusal, "not valid JSON: expected value at line 1");
}

#[test]
fn progress_in_a_pipe_is_plain_lines_that_come_as_the_work_goes() {
    let latch = Latch::new();
    let command = format!(": \u{1b}[2J compiling; {}", latch.command());
    let hermes = Hermes::new(move |request| match (request.goal(), request.step()) {
        ("top", 0) => Reply::delegate(json!({"goal": "build"})),
        ("build", 0) => Reply::shell(&command),
        _ => Reply::text("built"),
    });
    let clients =
        [&["spawn", "build", "--wait"], &["chat", "-q", "top"]].map(|args| hermes.start(args));
    clients.iter().for_each(|client| client.wait_for("compiling"));
    latch.open();
    for client in clients {
        let output = client.finish().exits(0);
        assert_contains(&output.stdout, "built");
        assert!(!(output.stdout + &output.stderr).contains(['\u{1b}', '\r']));
    }
}

#[test]
fn list_shows_live_subagents_and_with_all_the_ended_too() {
    let hermes = Hermes::new(worker);
    let ended = hermes.spawn("alpha");
    hermes.wait(&ended);
    let live = hermes.spawn("endless");
    assert_eq!(hermes.json(&["list"])["subagents"].column("subagent_id"), [&*live]);
    assert_eq!(
        hermes.json(&["list", "--all"])["subagents"].column("status"),
        ["completed", "running"]
    );
    let table = hermes.run(&["list"]).ok();
    [&live, "endless", "running"].iter().for_each(|part| assert_contains(&table, part));
    assert_lacks(&table, &ended);
}

#[test]
fn a_unique_prefix_serves_as_an_id_and_an_ambiguous_one_does_nothing() {
    let hermes = Hermes::new(worker);
    let (id, other) = (hermes.spawn("endless one"), hermes.spawn("endless two"));
    let error = hermes.run(&["stop", "sa-"]).fails(1);
    assert_contains(&error, &id);
    assert_contains(&error, &other);

    let steered = hermes.json(&["steer", &id[..9], "hello"]);
    assert_eq!(steered, json!({"subagent_id": id, "status": "queued"}));
    assert_eq!(hermes.json(&["stop", &id[..9]]), json!({"stopped": [id]}));
    assert_eq!(hermes.wait(&id[..9])["subagent_id"], id);
    assert_eq!(hermes.json(&["list"])["subagents"].column("subagent_id"), [other]);
}

#[test]
fn stop_takes_several_ids_a_session_or_everything() {
    let hermes = Hermes::new(worker);
    let spawned = hermes.json(&["spawn", "endless 1", "endless 2", "endless 3"]);
    let ids = spawned["subagent_ids"].items();
    let other = hermes.spawn("endless 4");
    assert_eq!(hermes.json(&["stop", ids[0].text(), ids[1].text()])["stopped"], json!(ids[..2]));
    assert_eq!(
        hermes.json(&["stop", "--session", spawned["session_id"].text()])["stopped"],
        json!(ids[2..])
    );
    assert_eq!(hermes.json(&["stop", "--all"])["stopped"], json!([other]));
    assert_eq!(hermes.json(&["stop", "--all"])["stopped"], json!([]));
}

#[test]
fn wait_fails_if_any_did_not_succeed_and_giving_up_on_it_stops_nothing() {
    let hermes = Hermes::new(worker);
    let [fine, broken, endless] = ["alpha", "broken", "endless"].map(|goal| hermes.spawn(goal));
    let waited = hermes.run(&["wait", &fine, &broken, "--json"]).exits(1).json();
    assert_eq!(waited["results"].column("success"), [true, false]);
    hermes.run(&["spawn", "broken", "--wait"]).exits(1);

    hermes.run(&["wait", &endless, "--timeout", "0.2"]).exits(124);
    let follower = hermes.start(&["logs", &endless, "-f"]);
    follower.wait_for("endless");
    follower.signal(Signal::SIGINT);
    follower.finish().exits(130);
    assert_eq!(hermes.json(&["list"])["subagents"].column("subagent_id"), [endless]);
}

#[test]
fn logs_gives_one_subagents_transcript_or_an_event_a_line() {
    let hermes = Hermes::new(worker);
    let spawned = hermes.json(&["spawn", "alpha", "beta"]);
    let id = spawned["subagent_ids"][0].text();
    let followed = hermes.run(&["logs", id, "-f"]).ok();
    for transcript in [followed, hermes.run(&["logs", id]).ok()] {
        assert_contains(&transcript, "echo working on alpha");
        assert_contains(&transcript, "finished alpha");
        assert_lacks(&transcript, "beta");
    }
    let events = hermes.run(&["logs", id, "--json"]).exits(0).json_lines();
    assert!(events.iter().all(|event| event["agent_id"] == id && event["at"].is_number()));
    assert!(events.is_sorted_by_key(|event| event["seq"].as_u64().unwrap()));
    assert_eq!(events.last().unwrap()["type"], "subagent_ended");
}

#[test]
fn sessions_are_listed_newest_first_and_shown_whole() {
    let hermes = Hermes::new(worker);
    assert_eq!(hermes.json(&["sessions", "list"]), json!({"sessions": []}));
    let ids = ["alpha", "beta"].map(|prompt| hermes.json(&["-z", prompt])["session_id"].take());
    let sessions = hermes.json(&["sessions", "list"])["sessions"].take();
    assert_eq!(sessions.column("title"), ["beta", "alpha"]);
    assert_eq!(sessions[1]["session_id"], ids[0]);
    assert_contains(&hermes.run(&["sessions", "show", &ids[0].text()[..9]]).ok(), "finished alpha");
}

#[test]
fn help_and_version_need_no_daemon() {
    let hermes = Hermes::unconfigured(worker);
    let help = hermes.run(&["--help"]).ok();
    for command in "spawn list steer stop wait logs pause resume sessions daemon chat".split(' ') {
        assert_contains(&help, command);
        assert_contains(&hermes.run(&[command, "--help"]).ok(), "Usage:");
    }
    assert_contains(&hermes.run(&["--version"]).ok(), env!("CARGO_PKG_VERSION"));
    assert!(!hermes.home.exists());
}

#[test]
fn the_timeout_of_wait_covers_a_daemon_that_does_not_answer() {
    let hermes = Hermes::new(worker);
    let id = hermes.spawn("alpha");
    hermes.wait(&id);
    assert_contains(&hermes.run(&["wait", &id, "--timeout", "0"]).ok(), "finished alpha");
    let daemon = hermes.daemon_pid();
    send_signal(daemon, Signal::SIGSTOP);
    let waited = hermes.run(&["wait", &id, "--timeout", "0.1"]);
    send_signal(daemon, Signal::SIGCONT);
    waited.exits(124);
}
