//! The `todo` and `session_search` tools.

use crate::support::*;

#[test]
fn the_todo_list_survives_a_crash_and_a_compaction() {
    let hermes = Hermes::new(|request| match request.tools.is_empty() {
        true => Reply::text("a summary"),
        false => scripted_calls(request),
    });
    let mut agent = ScriptedAgent::new(&hermes);
    let todos = json!([{"id": 1, "content": "sow"}, {"id": "2", "content": "reap"}]);
    agent.call("todo", json!({ "todos": todos }));
    agent.call("todo", json!({"todos": [{"id": "1", "status": "completed"}], "merge": true}));
    assert!(agent.call("todo", json!({"todos": [{"id": "3"}]}))["error"].is_string());
    hermes.crash_and_restart();
    agent.reconnect();
    agent.rpc.call("session.compact", json!({"session_id": agent.session}));
    agent.rpc.wait_for(json!({"type": "compacted"}));

    let result = agent.call("todo", json!({}));
    assert_eq!(result["todos"].column("status"), ["completed", "pending"]);
    assert_eq!(hermes.model.last(&agent.name).times_told("list:\n- 2 (pending): reap"), 1);
}

#[test]
fn other_sessions_are_found_and_read() {
    let hermes = Hermes::new(scripted_calls);
    let earlier = hermes.json(&["-z", "the wombat lives in the shed"])["session_id"].clone();
    let mut agent = ScriptedAgent::new(&hermes);
    let found = agent.call("session_search", json!({"query": "wombat"}))["results"].clone();
    assert_eq!(found.column("session_id"), std::slice::from_ref(&earlier));
    assert_contains(found[0]["snippet"].text(), "shed");
    let around = json!({"session_id": earlier, "around_message_id": found[0]["match_message_id"]});
    let read = agent.call("session_search", around);
    assert_eq!(read["results"].column("content"), ["the wombat lives in the shed", "done"]);
    assert_eq!(agent.call("session_search", json!({}))["results"].column("session_id"), [earlier]);
    assert!(agent.call("session_search", json!({"session_id": "none"}))["error"].is_string());
}
