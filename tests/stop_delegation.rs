//! `delegation.stop`, and `hermes stop` of a delegation.

use crate::support::*;

/// Calls `delegation.stop` from an agent's command, and writes the answer to `answer.json`.
const STOP_SCRIPT: &str = r#"
import json, socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
params = {"delegation_id": sys.argv[2]}
request = {"jsonrpc": "2.0", "id": 1, "method": "delegation.stop", "params": params}
connection.sendall(json.dumps(request).encode() + b"\n")
with open("answer.json", "w") as answer:
    answer.write(connection.makefile().readline())
"#;

/// A daemon with two slots, whose subagents never finish.
fn with_two_slots() -> Hermes {
    Hermes::with_config("delegation:\n  max_concurrent_children: 2", |request| {
        match (request.goal(), request.step()) {
            (goal, _) if goal.starts_with("endless") => Reply::silence(),
            (_, 0) => Reply::shell("sh stop.sh"),
            _ => Reply::text("done"),
        }
    })
}

fn spawn(rpc: &mut Rpc, session: &str, numbers: std::ops::Range<u32>) -> Value {
    let tasks = Vec::from_iter(numbers.map(|n| json!({"goal": format!("endless {n}")})));
    rpc.call("subagent.spawn", json!({"session_id": session, "tasks": tasks}))
}

fn wait_until_slots_are_full(hermes: &Hermes) {
    for goal in ["endless 0", "endless 1"] {
        hermes.model.wait_for(|request| request.goal() == goal);
    }
}

#[track_caller]
fn assert_never_started(hermes: &Hermes, session: &str, queued: &[Value]) {
    let page = hermes.rpc().call("session.events", json!({"session_id": session}));
    let events = page["events"].items().iter();
    let started = events.filter(|it| it["type"] == "status_changed" && it["status"] == "running");
    assert_eq!(started.filter(|event| queued.contains(&event["agent_id"])).count(), 0);
    assert_eq!(hermes.model.requests().len(), 2);
}

#[test]
fn no_queued_member_starts_and_a_repeated_request_gives_the_first_result() {
    let hermes = with_two_slots();
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let spawned = spawn(&mut rpc, &session, 0..8);
    wait_until_slots_are_full(&hermes);

    let (delegation, members) = (&spawned["delegation_id"], &spawned["subagent_ids"]);
    let stop = json!({"delegation_id": delegation, "request_id": "once"});
    let stopped = rpc.call("delegation.stop", stop.clone());
    assert_eq!(&stopped["stopped"], members);
    for member in members.items() {
        assert_eq!(rpc.subagent(member.text())["status"], "interrupted");
    }
    assert_never_started(&hermes, &session, &members.items()[2..]);

    assert_eq!(rpc.call("delegation.stop", stop), stopped);
    assert_eq!(rpc.refused("delegation.stop", json!({"delegation_id": delegation})).kind, "ended");
    assert_contains(&hermes.run(&["stop", delegation.text()]).fails(1), "has already ended");
}

#[test]
fn no_queued_subagent_starts_when_several_ids_are_stopped_together() {
    let hermes = with_two_slots();
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let [first, second, third] = [0..4, 4..6, 6..7].map(|range| spawn(&mut rpc, &session, range));
    wait_until_slots_are_full(&hermes);

    // The last id is also a member of the first delegation.
    let ids = [
        &second["delegation_id"],
        &third["subagent_ids"][0],
        &first["delegation_id"],
        &first["subagent_ids"][0],
    ];
    let stopped = hermes.json(&[&["stop"], &ids.map(Json::text)[..]].concat());
    assert_eq!(stopped["stopped"].items().len(), 7);
    let members = [&first, &second, &third].map(|it| it["subagent_ids"].items()).concat();
    assert_never_started(&hermes, &session, &members[2..]);
}

#[test]
fn an_agent_stops_only_a_delegation_below_itself() {
    let hermes = with_two_slots();
    let mut rpc = hermes.rpc();
    let (own, other) = (rpc.session(), rpc.session());
    let spawned = spawn(&mut rpc, &own, 0..3);
    let (socket, delegation) = (hermes.socket(), spawned["delegation_id"].text());
    hermes.write("stop.py", STOP_SCRIPT);
    hermes.write("stop.sh", format!("python3 stop.py '{}' {delegation}", socket.display()));
    let answer = || serde_json::from_str::<Value>(&hermes.read("answer.json")).unwrap();

    rpc.turn(&other, "stop them");
    assert_eq!(answer()["error"]["data"]["kind"], "not_found");
    let confined = json!({"delegation_id": delegation, "session_id": other});
    assert_eq!(rpc.refused("delegation.stop", confined).kind, "not_found");

    rpc.turn(&own, "stop them");
    assert_eq!(answer()["result"]["stopped"], spawned["subagent_ids"]);
}
