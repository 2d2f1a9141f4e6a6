//! Messages that an editor should not send, and a profile that cannot serve it.

use super::Editor;
use crate::support::*;

#[test]
fn a_line_that_is_no_request_gets_its_error_and_the_next_is_served() {
    let hermes = Hermes::new(scripted_calls);
    let mut editor = Editor::with_session(&hermes);
    let (deep, long) = ("[".repeat(100_000), "x".repeat(17 << 20));
    for (line, code) in [
        (b"{\"jsonrpc\":".as_slice(), -32700),
        (b"\xff\xfe", -32700),
        (b"Content-Length: 2", -32700),
        (deep.as_bytes(), -32700),
        (long.as_bytes(), -32600),
        (b"[]", -32600),
        (b"7", -32600),
        (br#"{"jsonrpc":"2.0"}"#, -32600),
        (br#"{"jsonrpc":"2.0","id":"a","method":7}"#, -32600),
        (br#"{"jsonrpc":"2.0","id":{},"method":"initialize"}"#, -32600),
        (br#"{"id":"a","method":"initialize"}"#, -32600),
        (b"\xef\xbb\xbf{\"jsonrpc\":\"2.0\",\"id\":\"a\",\"method\":\"_zed/x\"}\r", -32601),
    ] {
        editor.forget();
        // These messages get no response.
        editor.send(r#"{"jsonrpc":"2.0","method":"_unknown"}"#);
        editor.send(r#"{"jsonrpc":"2.0","method":"session/cancel","params":7}"#);
        editor.send(r#"{"jsonrpc":"2.0","id":"stray","result":{}}"#);
        editor.send(line);
        let refusal = editor.wait("an error", |message| message.get("error").is_some());
        assert_eq!(refusal["error"]["code"], code, "{refusal}");
    }
    assert_eq!(editor.prompt("hello"), "end_turn");
}

#[test]
fn bad_parameters_are_refused_with_their_cause_and_reach_no_model() {
    let hermes = Hermes::new(scripted_calls);
    let mut editor = Editor::with_session(&hermes);
    let session = editor.session.clone();
    let prompt = |blocks: Value| json!({"sessionId": session, "prompt": blocks});
    let audio = json!({"type": "audio", "data": "", "mimeType": "audio/wav"});
    for (method, params, code, cause) in [
        ("initialize", json!({}), -32602, "protocolVersion"),
        ("session/new", json!([]), -32602, "an object"),
        ("session/new", json!({"mcpServers": []}), -32602, "cwd"),
        ("session/new", json!({"cwd": "here", "mcpServers": []}), -32602, "absolute"),
        (
            "session/load",
            json!({"sessionId": "se-none", "cwd": "/", "mcpServers": []}),
            -32002,
            "se-none",
        ),
        ("session/list", json!({"cursor": "x"}), -32602, "cursor"),
        ("session/set_mode", json!({"sessionId": session, "modeId": "x"}), -32602, "read_only"),
        ("session/prompt", json!({"sessionId": "other", "prompt": []}), -32002, "session/load"),
        ("session/prompt", prompt(json!([])), -32602, "empty"),
        ("session/prompt", prompt(json!([audio])), -32602, "images only"),
        (
            "session/prompt",
            prompt(json!([{"type": "text", "text": "a"}, {"type": "smell"}])),
            -32602,
            "smell",
        ),
    ] {
        let id = editor.request(method, params);
        let error = &editor.response(id)["error"];
        assert_eq!(error["code"], code, "{method}: {error}");
        assert_contains(error["message"].text(), cause);
    }
    assert!(hermes.model.requests().is_empty());
}

#[test]
fn a_broken_config_is_an_error_that_names_it_and_asks_for_no_login() {
    let hermes = Hermes::with_config("agent: [", scripted_calls);
    let mut editor = Editor::start(&hermes);
    let id = editor.request("session/new", json!({"cwd": hermes.project, "mcpServers": []}));
    let error = &editor.response(id)["error"];
    assert_eq!(error["code"], -32603);
    assert_contains(error["message"].text(), "config.yaml");
    hermes.configure("");
    editor.new_session(json!([]));
}

#[test]
fn requests_that_are_piped_in_are_answered_before_the_exit() {
    let hermes = Hermes::new(scripted_calls);
    let params = json!({"cwd": hermes.project, "mcpServers": []});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "session/new", "params": params});
    let lines = hermes.command(&["acp"]).run_with_input(request.to_string()).exits(0).json_lines();
    assert_contains(lines[0]["result"]["sessionId"].text(), "se-");
}
