//! Seeded random and mutated lines. `HERMES_FUZZ_SEED` and `HERMES_FUZZ_LINES` vary the run.

use fastrand::Rng;

use super::request;
use crate::support::*;

/// No `daemon.shutdown`, which would end the run, and no `provider`, which could leave loopback.
fn valid_requests(hermes: &Hermes, rpc: &mut Rpc) -> Vec<Value> {
    let session = rpc.session();
    let id = rpc.spawn(&session, &["endless"]).remove(0);
    let task = json!({"goal": "g", "context": "c", "toolsets": ["file"], "role": "orchestrator", "max_iterations": 3});
    let page =
        json!({"session_id": session, "agent_id": id, "after_seq": 1, "limit": 5, "tail": true});
    let mut calls = vec![
        ("daemon.hello", json!({"protocol": 1, "version": "1"})),
        ("daemon.resolve", json!({"id": id})),
        ("daemon.supply", json!({"env": {"A_TOKEN": "secret value"}, "session_id": session})),
        (
            "session.create",
            json!({"cwd": hermes.project, "env": {"A": "b"}, "title": "t", "request_id": "r"}),
        ),
        ("session.prompt", json!({"session_id": session, "text": "hello", "oneshot": true})),
        ("session.list", json!({"live": true, "limit": 3, "cursor": 1})),
        (
            "session.history",
            json!({"session_id": session, "agent_id": id, "limit": 2, "cursor": 0}),
        ),
        ("session.events", page),
        ("session.subscribe", json!({"session_id": session, "after_seq": 2, "deltas": false})),
        ("session.unsubscribe", json!([1])),
        (
            "session.update",
            json!({"session_id": session, "title": "t", "model": "m", "toolsets": ["file"]}),
        ),
        ("subagent.spawn", json!({"session_id": session, "tasks": [task]})),
        (
            "subagent.list",
            json!({"session_id": session, "all": true, "results": true, "cursor": 1}),
        ),
        ("subagent.steer", json!({"subagent_id": id, "message": "m", "session_id": session})),
        ("approval.respond", json!({"approval_id": "ap-1", "decision": "once"})),
    ];
    let of_session = [
        "session.get",
        "session.interrupt",
        "session.stop",
        "session.pause",
        "session.resume",
        "session.delete",
    ];
    let of_subagent = ["subagent.get", "subagent.stop", "subagent.pause", "subagent.resume"];
    calls.extend(of_session.map(|method| (method, json!({"session_id": session}))));
    calls.extend(of_subagent.map(|method| (method, json!({"subagent_id": id}))));
    calls.into_iter().map(|(method, params)| request(0, method, params)).collect()
}

fn replace_a_part(value: &mut Value, rng: &mut Rng) {
    let parts: Vec<&mut Value> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    match rng.choice(parts).filter(|_| rng.u8(..8) > 0) {
        Some(part) => replace_a_part(part, rng),
        None => {
            let odd = json!([
                null, true, 0, -1, 1.5, u32::MAX, i64::MAX, u64::MAX, [], {}, [[]], "", " ", "\0", "%", "'", "s",
                "sa-", "é😀\u{1b}[2J\n", "x".repeat(5000), {"": ""}, {"A=B": "\0"},
            ]);
            *value = rng.choice(odd.items()).unwrap().clone();
        }
    }
}

fn line(valid: &[Value], rng: &mut Rng) -> Vec<u8> {
    let mut message = rng.choice(valid).unwrap().clone();
    match rng.u8(..10) {
        0 => return (0..rng.usize(..200)).map(|_| rng.u8(..)).collect(),
        1 => message = json!([message, rng.choice(valid), rng.choice(valid)]),
        2 => replace_a_part(&mut message, rng),
        3..8 => replace_a_part(&mut message["params"], rng),
        _ => {}
    }
    let mut bytes = message.to_string().into_bytes();
    let at = rng.usize(..bytes.len());
    match rng.u8(..16) {
        0 => bytes[at] = rng.u8(..),
        1 => bytes.truncate(at),
        2 => bytes.extend_from_within(at..),
        3 => drop(bytes.remove(at)),
        _ => {}
    }
    bytes
}

#[test]
fn no_line_crashes_the_daemon_or_gets_a_malformed_reply() {
    let hermes =
        Hermes::new(
            |request| if request.is("endless") { Reply::silence() } else { Reply::text("done") },
        );
    let mut rng = Rng::with_seed(setting("HERMES_FUZZ_SEED", 1));
    for _ in 0..setting("HERMES_FUZZ_LINES", 2000).div_ceil(200) {
        let mut rpc = hermes.rpc();
        let valid = valid_requests(&hermes, &mut rpc);
        for _ in 0..200 {
            let line = line(&valid, &mut rng);
            let shown = format!("{:.500}", String::from_utf8_lossy(&line));
            rpc.send(line);
            rpc.send(request("probe", "daemon.hello", json!({"protocol": 1})).to_string());
            loop {
                let reply =
                    rpc.reply().unwrap_or_else(|| panic!("the daemon hung up after {shown}"));
                for reply in reply.as_array().map_or(std::slice::from_ref(&reply), Vec::as_slice) {
                    let kind = reply["error"]["data"]["kind"].as_str();
                    let sound = reply.get("result").is_some()
                        || kind.is_some_and(|kind| !["internal", "not_saved"].contains(&kind));
                    assert!(sound, "{reply}, at or soon after {shown}");
                }
                if reply["id"] == "probe" {
                    break;
                }
            }
        }
        hermes.run(&["stop", "--all"]).ok();
        hermes.model.take_requests();
    }
    assert_lacks(&hermes.log(), "panic");
    hermes.crash_and_restart();
    assert_eq!(hermes.run(&["-z", "hello"]).ok(), "done\n");
}
