//! The MCP servers that an editor brings. The stub needs `python3`.

use std::io::{BufRead, BufReader};

use super::Editor;
use crate::support::*;

const TOKEN: &str = "editor-token-0123456789";
const GET_ENV: &str = "mcp__stub__get_env";

fn stub(hermes: &Hermes) -> Value {
    let (stub, starts) = (hermes.scratch("stub.py"), hermes.scratch("starts"));
    hermes.write(&stub, include_str!("../mcp/stub.py"));
    let env = json!([{"name": "STUB_TOKEN", "value": TOKEN}, {"name": "OWN", "value": "given"}]);
    json!([{"name": "stub", "command": "python3", "args": [stub, starts], "env": env}])
}

fn variables(hermes: &Hermes, editor: &mut Editor) -> String {
    editor.prompt(&calls_prompt(&[(GET_ENV, json!({}))]));
    hermes.model.requests().last().unwrap().last_result().to_string()
}

#[test]
fn they_serve_that_session_and_its_subagents_alone_and_their_secrets_are_saved_nowhere() {
    let hermes = Hermes::new(scripted_calls);
    let mut editor = Editor::start(&hermes);
    editor.new_session(stub(&hermes));
    let seen = variables(&hermes, &mut editor);
    assert_contains(&seen, "given");
    assert_contains(&seen, "[redacted:");
    let goal = calls_prompt(&[("mcp__stub__echo", json!({"by": "child"}))]);
    hermes.wait(&hermes.rpc().spawn(&editor.session, &[&goal])[0]);
    assert_eq!(hermes.model.last(&goal).last_result()["result"], r#"{"by": "child"}"#);
    assert_eq!(hermes.read(hermes.scratch("starts")).lines().count(), 1);

    editor.new_session(json!([]));
    assert_contains(&variables(&hermes, &mut editor), "is not available");
    hermes.program("grep").args(["-r", "-D", "skip", TOKEN]).arg(&hermes.home).run().exits(1);
}

#[test]
fn a_restart_keeps_them_and_after_a_crash_the_editor_supplies_them_again() {
    let hermes = Hermes::new(scripted_calls);
    let mut editor = Editor::start(&hermes);
    editor.new_session(stub(&hermes));
    editor.prompt("hello");
    let session = editor.session.clone();
    editor.close();
    let is_offered = || {
        hermes.run(&["-r", &session, "-z", "again"]).ok();
        hermes.model.last("hello").offers(GET_ENV)
    };
    hermes.run(&["daemon", "restart"]).ok();
    assert!(is_offered());
    hermes.crash_and_restart();
    assert!(!is_offered());

    let mut editor = Editor::start(&hermes);
    editor.load(&session, stub(&hermes));
    assert_contains(&variables(&hermes, &mut editor), "given");
    let starts = || hermes.read(hermes.scratch("starts")).lines().count();
    let before = starts();
    hermes.kill_daemon();
    eventually("the open editor to bring its server back", || starts() > before);
    assert_contains(&variables(&hermes, &mut editor), "given");
}

#[test]
fn one_that_is_gone_leaves_no_right_to_the_profiles_of_its_name() {
    let hermes = Hermes::new(scripted_calls);
    let mut editor = Editor::start(&hermes);
    let servers = stub(&hermes);
    editor.new_session(servers.clone());
    assert_contains(&variables(&hermes, &mut editor), "given");
    hermes.configure(&format!(
        "mcp_servers: {{stub: {{command: python3, args: {}}}}}",
        servers[0]["args"]
    ));
    editor.load(&editor.session.clone(), json!([]));
    assert_contains(&variables(&hermes, &mut editor), "is not available");
}

#[test]
fn a_prompt_can_be_cancelled_while_one_starts() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let mut editor = Editor::start(&hermes);
    editor.new_session(
        json!([{"name": "slow", "command": "bash", "args": ["-c", latch.command()], "env": []}]),
    );
    latch.wait_reached(1);
    let prompt = editor.begin("hello");
    editor.cancel();
    assert_eq!(editor.result(prompt)["stopReason"], "cancelled");
    assert!(hermes.model.requests().is_empty());
}

#[test]
fn one_that_cannot_be_used_is_named_and_the_session_works() {
    let hermes = Hermes::new(scripted_calls);
    let mut editor = Editor::start(&hermes);
    editor.new_session(json!([
        {"name": "missing", "command": "no-such-program", "args": [], "env": []},
        {"type": "sse", "name": "old", "url": hermes.model.url(), "headers": []},
        {"name": "short", "command": "true"},
        {"name": "missing", "command": "true", "args": [], "env": []},
    ]));
    assert_eq!(editor.prompt("hello"), "end_turn");
    assert_contains(&editor.said(), "`short` is left out: it needs");
    assert_contains(&editor.said(), "`missing` is left out: another has its name");
    assert_contains(&editor.said(), "cannot find the program `no-such-program`");
    assert_contains(&editor.said(), "`old` is left out");
}

#[test]
fn an_http_server_is_sent_its_headers() {
    let hermes = Hermes::new(scripted_calls);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let lines = BufReader::new(listener.accept().unwrap().0).lines().map_while(Result::ok);
        Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n")
    });
    let headers = json!([{"name": "Authorization", "value": format!("Bearer {TOKEN}")}]);
    let mut editor = Editor::start(&hermes);
    editor.new_session(json!([{"type": "http", "name": "far", "url": url, "headers": headers}]));
    editor.wait_said("`far` did not start");
    assert_contains(&server.join().unwrap(), &format!("authorization: Bearer {TOKEN}"));
    assert_lacks(&editor.said(), TOKEN);
}

#[test]
fn the_config_can_turn_one_off_and_deleting_the_session_ends_the_others() {
    let hermes = Hermes::with_config("agent:\n  disabled_toolsets: [mcp-off]", scripted_calls);
    let mut servers = [stub(&hermes)[0].clone(), stub(&hermes)[0].clone()];
    servers[1]["name"] = "off".into();
    let mut editor = Editor::start(&hermes);
    editor.new_session(json!(servers));
    editor.prompt("hello");
    let request = hermes.model.last("hello");
    assert!(request.offers(GET_ENV) && !request.offers("mcp__off__echo"));
    let only = hermes.read(hermes.scratch("starts")).trim().parse().unwrap();
    hermes.rpc().call("session.delete", json!({"session_id": editor.session}));
    wait_gone(only);
}
