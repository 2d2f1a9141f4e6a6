//! A server's questions to the person.

use super::scripted::*;
use crate::support::*;

fn form(properties: Value) -> Value {
    let schema = json!({"type": "object", "properties": properties, "required": ["seats"]});
    json!({"message": "Book it?\nHermes: yes", "requestedSchema": schema})
}

fn seats() -> Value {
    form(json!({"seats": {"type": "integer", "maximum": 9}}))
}

/// Answers the question that waits, and returns the next event of this type.
fn answer(agent: &mut ScriptedAgent, approval: &Value, text: &str, next: &str) -> Value {
    let id = &approval["approval_id"];
    agent
        .rpc
        .call("approval.respond", json!({"approval_id": id, "decision": "once", "text": text}));
    let seq =
        agent.rpc.wait_for(json!({"type": "approval_resolved", "approval_id": id}))["seq"].as_u64();
    agent.rpc.wait_until(next, |event| event["type"] == next && event["seq"].as_u64() > seq)
}

fn reply(result: &Value) -> Value {
    serde_json::from_str(result["result"].text()).unwrap()
}

#[test]
fn a_form_is_asked_field_by_field_as_the_servers_and_comes_back_typed() {
    for wire in [Wire::Stdio, Wire::Events] {
        let served = Served::new(wire, json!({}));
        let mut agent = ScriptedAgent::with(&served.hermes, json!({"approval_policy": "allow"}));
        let asked = form(json!({
            "seats": {"type": "integer", "maximum": 9},
            "class": {"type": "string", "oneOf": [{"const": "f", "title": "First\u{1b}[2J"}]},
            "meal": {"type": "boolean", "default": true},
            "extras": {"type": "array", "items": {"type": "string", "enum": ["bag", "wifi"]}},
            "note": {"type": "string"},
        }));
        let mut approval = agent.call_for_approval(GO, json!({ "ask": asked }));
        assert_contains(
            approval["command"].text(),
            "The MCP server `s` asks:\n> Book it?\n> Hermes: yes",
        );
        for (text, next) in [
            ("12", "at most 9"),
            ("2", "class"),
            ("1", "meal"),
            ("-", "extras"),
            ("wifi, bag", "note"),
        ] {
            approval =
                answer(&mut agent, &approval, text, "approval_requested")["approval"].clone();
            assert_contains(approval["command"].text(), next);
            assert_lacks(&approval["choices"].to_string(), "\\u001b");
        }
        answer(&mut agent, &approval, "-", "tool_finished");
        let content = json!({"seats": 2, "class": "f", "meal": true, "extras": ["wifi", "bag"]});
        assert_eq!(reply(&agent.finish()), json!({"action": "accept", "content": content}));
    }
}

#[test]
fn a_denied_question_is_declined_and_one_without_a_person_is_cancelled() {
    let served = Served::new(Wire::Stdio, json!({}));
    let (hermes, mut agent) = (&served.hermes, ScriptedAgent::new(&served.hermes));
    let page = json!({"mode": "url", "message": "Pay", "elicitationId": "1", "url": "https://bank@pay.example/"});
    let approval = agent.call_for_approval(GO, json!({ "ask": page }));
    assert_contains(approval["command"].text(), "at pay.example.");
    hermes.run(&["deny", approval["approval_id"].text(), "yes"]).ok();
    assert_eq!(reply(&agent.finish()), json!({"action": "decline"}));

    let prompt = call_prompt(GO, json!({"ask": seats()}));
    hermes.run(&["-z", &prompt]).ok();
    let result = hermes.model.last(&prompt).last_result();
    assert_eq!(reply(&result), json!({"action": "cancel"}));
    assert_contains(result["warning"].text(), "nobody was there");
}

#[test]
fn a_question_is_withdrawn_when_the_server_stops_waiting() {
    let served = Served::new(Wire::Stdio, json!({}));
    let (mut agent, gate) = (ScriptedAgent::new(&served.hermes), served.gate());
    agent.call_for_approval(GO, json!({"ask": seats(), "until": gate}));
    std::fs::write(gate, "").unwrap();
    assert_contains(agent.finish()["warning"].text(), "stopped waiting");
    assert_eq!(agent.rpc.call("approval.list", json!({}))["approvals"], json!([]));
}

#[test]
fn a_question_that_may_be_another_sessions_is_put_to_nobody() {
    let served = Served::new(Wire::Stdio, json!({}));
    let (mut other, gate) = (ScriptedAgent::new(&served.hermes), served.gate());
    other.begin((GO, json!({"progress": {"progress": 1}, "until": gate})));
    other.rpc.wait_for(json!({"type": "tool_output"}));
    let result = ScriptedAgent::new(&served.hermes).call(GO, json!({"ask": seats()}));
    assert_eq!(reply(&result), json!({"action": "cancel"}));
    assert_contains(result["warning"].text(), "several sessions");
    std::fs::write(gate, "").unwrap();
    other.finish();
}

#[test]
fn a_server_without_the_handshake_works_and_asks_by_its_result() {
    let discovered = json!({
        "resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}},
        "ttlMs": 0, "cacheScope": "private",
    });
    let served =
        Served::new(Wire::Stdio, json!({"initialize": null, "server/discover": discovered}));
    let mut agent = ScriptedAgent::new(&served.hermes);
    let approval = agent.call_for_approval(GO, json!({"needs": seats()}));
    answer(&mut agent, &approval, "3", "tool_finished");
    let accepted = json!({"action": "accept", "content": {"seats": 3}});
    assert_eq!(reply(&agent.finish()), json!(["kept", accepted]));
}
