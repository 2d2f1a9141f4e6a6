//! What the model gets of a server's answers.

use super::scripted::*;
use crate::support::*;

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

#[test]
fn a_result_is_sent_once_and_nothing_of_it_is_lost() {
    let served = Served::new(Wire::Stdio, json!({}));
    let mut agent = ScriptedAgent::new(&served.hermes);
    let mut answer = |content: Value, structured: Value| {
        agent.call(GO, json!({"result": {"content": content, "structuredContent": structured}}))
    };
    assert_eq!(answer(json!([text("a b")]), json!({"result": "a b"})), json!({"result": "a b"}));
    let list = answer(json!([text("1"), text("é")]), json!({"result": [1, "é"]}));
    assert_eq!(list, json!({"result": "1\né"}));
    let wrapped = answer(json!([text(r#"{"a": "\u00e9"}"#)]), json!({"result": {"a": "é"}}));
    assert!(wrapped.get("structuredContent").is_none(), "{wrapped}");
    let more = answer(json!([text("BODY 100")]), json!({"body": "BODY 100", "id": 10}));
    assert_eq!(more.to_string().matches("BODY").count(), 1);
    assert_eq!(more["structuredContent"]["id"], 10);
    assert_eq!(answer(json!([]), json!({"rows": []}))["structuredContent"], json!({"rows": []}));
}

#[test]
fn an_image_is_an_image_and_a_bad_part_costs_only_itself() {
    let served = Served::new(Wire::Stdio, json!({}));
    let mut agent = ScriptedAgent::new(&served.hermes);
    let image = |data| json!({"type": "image", "mimeType": "image/png", "data": data});
    let content = json!([image(PNG), image("not base64!"), {"type": "novel"}, text("the rest")]);
    let result = json!({"content": content, "structuredContent": {"content": [image(PNG)]}});
    let told = agent.call(GO, json!({ "result": result })).to_string();
    assert_lacks(&told, PNG);
    assert_contains(&told, "not shown: its data is not base64");
    assert_contains(&told, "the rest");
    assert_eq!(served.hermes.model.last(&agent.name).images.len(), 1);
}

#[test]
fn half_an_emoji_and_a_bad_tool_cost_only_themselves_on_every_transport() {
    for wire in [Wire::Stdio, Wire::Json, Wire::Events] {
        let tools = json!([{"name": "bad", "inputSchema": 7}, {"description": 1}, tool("go")]);
        let served = Served::new(wire, json!({ "tools": tools }));
        assert_eq!(served.hermes.json(&["mcp", "test", "s"])["warnings"].items().len(), 2);
        let raw = r#"{"content": [{"type": "text", "text": "cut \ud83d"}], "_meta": {"n": NaN}}"#;
        let result = ScriptedAgent::new(&served.hermes).call(GO, json!({ "raw": raw }));
        assert_eq!(result["result"], "cut \u{fffd}", "{wire:?}");
    }
}

#[test]
fn resources_are_listed_and_read() {
    let contents = json!([{"uri": "a:1", "text": "words"}, {"uri": "a:2", "mimeType": "image/png", "blob": PNG}]);
    let served = Served::new(
        Wire::Stdio,
        json!({
            "initialize": hello(json!({"resources": {}}), None),
            "resources/list": {"resources": [{"uri": "a:1", "name": "one"}], "nextCursor": "2"},
            "resources/read": {"contents": contents},
        }),
    );
    let mut agent = ScriptedAgent::with(&served.hermes, json!({"read_only": true}));
    let listed = agent.call("mcp__s__list_resources", json!({}));
    assert_eq!(listed, json!({"resources": [{"uri": "a:1", "name": "one"}], "next_cursor": "2"}));
    let read = agent.call("mcp__s__read_resource", json!({"uri": "a:1"}));
    assert_contains(read["result"].text(), "words");
    assert_eq!(served.hermes.model.last(&agent.name).images.len(), 1);
}

#[test]
fn progress_is_shown_while_the_call_runs() {
    let served = Served::new(Wire::Stdio, json!({}));
    let (mut agent, gate) = (ScriptedAgent::new(&served.hermes), served.gate());
    let progress = json!({"progress": 1, "total": 3, "message": "\u{1b}[31mindexing"});
    agent.begin((GO, json!({"progress": progress, "until": gate})));
    assert_eq!(agent.rpc.wait_for(json!({"type": "tool_output"}))["text"], "1/3 indexing");
    std::fs::write(gate, "").unwrap();
    assert_eq!(agent.finish(), json!({"result": "\"go\""}));
}
