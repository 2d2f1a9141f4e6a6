//! MCP servers. The stub needs `python3`.

mod browser;
mod catalog;
mod questions;
mod results;
mod scripted;

use crate::support::*;

const ECHO: &str = "mcp__stub__echo";

/// `more` continues the server's entry, and then the file.
fn with_stub(more: &str, script: fn(&Request) -> Reply) -> Hermes {
    let hermes = Hermes::new(script);
    let (stub, starts) = (hermes.scratch("stub.py"), hermes.scratch("starts"));
    hermes.write(&stub, include_str!("mcp/stub.py"));
    hermes.write(&starts, "");
    let args = json!([stub, starts]);
    hermes.configure(&format!(
        "mcp_servers:\n  stub:\n    command: python3\n    args: {args}\n{more}"
    ));
    // However loaded the machine, the tools are known before an agent needs them.
    hermes.run(&["mcp", "test", "stub"]).ok();
    wait_gone(starts_of(&hermes)[0]);
    hermes.write(&starts, "");
    hermes
}

fn starts_of(hermes: &Hermes) -> Vec<u32> {
    hermes.read(hermes.scratch("starts")).lines().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn a_server_starts_at_its_first_call_and_ends_with_a_killed_daemon() {
    let hermes = with_stub("    env: {OWN: given}", scripted_calls);
    let mut agent = ScriptedAgent::with_env(&hermes, &[("UNRELATED", "x".into())]);
    let request = hermes.model.last(&agent.name);
    assert!(request.offers(ECHO) && !request.offers("mcp__stub__odd"));
    assert!(starts_of(&hermes).is_empty());

    assert_eq!(agent.call(ECHO, json!({"a": null}))["result"], r#"{"a": null}"#);
    let env = agent.call("mcp__stub__get_env", json!({}));
    assert_contains(env["result"].text(), r#""OWN": "given""#);
    assert_lacks(env["result"].text(), "UNRELATED");
    hermes.kill_daemon();
    eventually("the server to end", || hermes.processes().is_empty());
}

#[test]
fn with_no_cache_the_first_agent_starts_the_server() {
    let hermes = with_stub("", scripted_calls);
    hermes.write(hermes.home.join("cache/mcp/stub.json"), "{damaged");
    assert!(hermes.model.last(&ScriptedAgent::new(&hermes).name).offers(ECHO));
    assert_eq!(starts_of(&hermes).len(), 1);
}

#[test]
fn thirty_subagents_share_one_server_and_leave_nothing_behind() {
    let hermes = with_stub("delegation:\n  max_concurrent_children: 10", scripted_calls);
    let mut agent = ScriptedAgent::new(&hermes);
    agent.call(ECHO, json!({}));
    let descriptors = format!("/proc/{}/fd", hermes.daemon_pid());
    // Sockets to the model and readers of the journal are pooled, and come and go.
    let count = || {
        let targets =
            std::fs::read_dir(&descriptors).unwrap().flat_map(|fd| fd.unwrap().path().read_link());
        let targets = targets.map(|target| target.display().to_string());
        let held = targets.filter(|target| target.starts_with("pipe:") || target.contains("pidfd"));
        (hermes.processes().len(), held.count())
    };
    let before = count();
    let goals =
        Vec::from_iter((0..30).map(|number| calls_prompt(&[(ECHO, json!({ "n": number }))])));
    let ids = agent.rpc.spawn(&agent.session, &Vec::from_iter(goals.iter().map(String::as_str)));
    for (number, (id, goal)) in ids.iter().zip(&goals).enumerate() {
        agent.rpc.wait_ended(id);
        assert_eq!(hermes.model.last(goal).last_result()["result"], format!("{{\"n\": {number}}}"));
    }
    assert_eq!(starts_of(&hermes).len(), 1);
    eventually("the counts to be as before", || count() == before);
}

#[test]
fn a_server_that_dies_or_hangs_is_started_again() {
    let hermes = with_stub("    timeout: 3", scripted_calls);
    let mut agent = ScriptedAgent::new(&hermes);
    for (tool, cause) in
        [("mcp__stub__die", "out of cheese"), ("mcp__stub__hang", "no answer in 3")]
    {
        assert_contains(agent.call(tool, json!({}))["error"].text(), cause);
        assert_eq!(agent.call(ECHO, json!({}))["result"], "{}");
    }
    let starts = starts_of(&hermes);
    assert_eq!(starts.len(), 3);
    wait_gone(starts[1]);
}

#[test]
fn servers_that_never_start_cost_only_their_own_tools() {
    let sleeper = Sleeper::new();
    let others = format!(
        "  gone: {{command: no-such-program}}\n  \
         mute: {{command: sh, args: [-c, {sleeper}], connect_timeout: 1}}"
    );
    let hermes = with_stub(&others, scripted_calls);
    assert_eq!(ScriptedAgent::new(&hermes).call(ECHO, json!({}))["result"], "{}");
    assert_contains(&hermes.run(&["mcp", "test", "gone"]).fails(1), "cannot find the program");
    assert_contains(&hermes.run(&["mcp", "test", "mute"]).fails(1), "connect_timeout");
    sleeper.wait_gone();
}

#[test]
fn a_schema_that_the_provider_refuses_costs_only_its_tool() {
    let hermes = with_stub("", |request| match request.offers("mcp__stub__die") {
        true => Reply::error(400, "Invalid schema for function 'mcp__stub__die'"),
        false => Reply::text("fine"),
    });
    assert_eq!(hermes.run(&["-z", "hello"]).ok().trim(), "fine");
    assert!(hermes.model.last("hello").offers(ECHO));
}

#[test]
fn rights_filters_and_read_only_hold_for_a_servers_tools() {
    let hermes = with_stub("    tools: {exclude: [hang]}", scripted_calls);
    for (params, tool, cause) in [
        (json!({"toolsets": ["file"]}), ECHO, "not available"),
        (json!({}), "mcp__stub__hang", "not available"),
        (json!({"read_only": true}), "mcp__stub__die", "read-only"),
    ] {
        assert_contains(
            ScriptedAgent::with(&hermes, params).call(tool, json!({}))["error"].text(),
            cause,
        );
    }
    assert!(starts_of(&hermes).is_empty());
    let code = json!({"code": format!("from hermes_tools import *\nprint({ECHO}(a=1)['result'])")});
    let mut reader = ScriptedAgent::with(&hermes, json!({"read_only": true}));
    assert_eq!(reader.call("execute_code", code)["output"], r#"{"a": 1}"#);
}

#[test]
fn the_list_hides_a_secret_that_an_argument_refers_to() {
    let config = "mcp_servers:\n  a: {command: x, args: [--token, '${MY_TOKEN}']}";
    let hermes = Hermes::with_config(config, scripted_calls);
    hermes.write(hermes.home.join(".env"), "MY_TOKEN=very-secret-token\n");
    assert_eq!(hermes.json(&["mcp", "list"])["servers"][0]["target"], "x --token [redacted]");
}

#[test]
fn servers_are_added_listed_and_removed_with_their_secrets() {
    let hermes = Hermes::with_config("# mine", scripted_calls);
    let token = "Authorization: Bearer very-secret-token";
    hermes.run(&["mcp", "add", "far", "--url", "http://127.0.0.1:1/mcp", "--header", token]).ok();
    hermes.run(&["mcp", "add", "old", "--command", "npx", "--args", "-y", "-p", "a, b"]).ok();
    hermes.run(&["mcp", "add", "new", "--env", "A=b", "--", "uvx", "--quiet", "x"]).ok();
    assert_contains(&hermes.run(&["mcp", "add", "new", "--", "y"]).fails(1), "already");
    let targets = hermes.json(&["mcp", "list"])["servers"].column("target");
    assert_eq!(targets, ["http://127.0.0.1:1/mcp", "uvx --quiet x", "npx -y -p a, b"]);
    let (config, dotenv) = (hermes.home.join("config.yaml"), hermes.home.join(".env"));
    assert_lacks(&hermes.read(&config), "very-secret-token");
    assert_contains(&hermes.read(&dotenv), "very-secret-token");

    hermes.run(&["mcp", "remove", "far"]).ok();
    hermes.run(&["mcp", "remove", "far"]).fails(1);
    assert_lacks(&hermes.read(&dotenv), "very-secret-token");
    assert_contains(&hermes.read(&config), "# mine");
}

#[test]
#[ignore = "needs the MCP reference server: packaging/components/mcp-everything.sh"]
fn the_reference_server_works_over_both_transports() {
    let server = std::env::var("TEST_MCP_SERVER").unwrap();
    let node = std::env::var("TEST_NODE").unwrap();
    let hermes = Hermes::new(scripted_calls);
    // The network namespace is the script's own, so the port is free.
    let listen = || {
        let http =
            hermes.program(&node).args([&server, "streamableHttp"]).env("PORT", "19001").start();
        eventually("the server to listen", || {
            std::net::TcpStream::connect("127.0.0.1:19001").is_ok()
        });
        http
    };
    let http = listen();
    hermes.run(&["mcp", "add", "near", "--", &node, &server, "stdio"]).ok();
    hermes.run(&["mcp", "add", "far", "--url", "http://127.0.0.1:19001/mcp"]).ok();
    for name in ["near", "far"] {
        let tested = hermes.json(&["mcp", "test", name]);
        assert!(tested["tools"].items().len() >= 10, "{tested}");
        assert_eq!(tested["warnings"], json!([]));
    }
    let mut agent = ScriptedAgent::new(&hermes);
    for name in ["near", "far"] {
        let mut call = |tool, arguments| agent.call(&format!("mcp__{name}__{tool}"), arguments);
        assert_eq!(call("echo", json!({"message": "héllo"}))["result"], "Echo: héllo");
        assert_contains(call("get_sum", json!({"a": 2, "b": 3}))["result"].text(), "5");
        assert!(call("get_sum", json!({"a": "two"}))["error"].is_string());
        assert_contains(call("get_tiny_image", json!({}))["result"].text(), "image/png");
        let listed = call("list_resources", json!({}));
        let read = call("read_resource", json!({"uri": listed["resources"][0]["uri"]}));
        assert!(read["result"].text().len() > 100, "{read}");

        let approval = agent
            .call_for_approval(&format!("mcp__{name}__trigger_elicitation_request"), json!({}));
        hermes.run(&["deny", approval["approval_id"].text()]).ok();
        assert_contains(agent.finish()["result"].text(), "declined");
        let slow = json!({"duration": 2, "steps": 2});
        agent.call(&format!("mcp__{name}__trigger_long_running_operation"), slow);
        let typed = json!({"session_id": agent.session, "name": format!("{name}:args-prompt"), "arguments": "Oslo"});
        assert_contains(agent.rpc.call("session.expand", typed)["text"].text(), "weather in Oslo");
        let system = hermes.model.last(&agent.name).system.clone();
        assert_contains(&system, &format!("The MCP server `{name}` says"));
    }
    assert_eq!(hermes.model.last(&agent.name).images.len(), 2);
    agent.rpc.wait_for(json!({"type": "tool_output", "text": "1/2"}));

    http.signal(nix::sys::signal::Signal::SIGKILL);
    wait_gone(http.pid());
    let echo = json!({"message": "again"});
    assert!(agent.call("mcp__far__echo", echo.clone())["error"].is_string());
    for _ in 0..2 {
        let http = listen();
        assert_eq!(agent.call("mcp__far__echo", echo.clone())["result"], "Echo: again");
        http.signal(nix::sys::signal::Signal::SIGKILL);
        wait_gone(http.pid());
    }
}

#[test]
fn a_web_page_in_place_of_a_server_is_not_printed() {
    let hermes = Hermes::new(scripted_calls);
    let serve = "import http.server as h
class Missing(h.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers['content-length']))
        self.send_error(404)
server = h.HTTPServer(('127.0.0.1', 0), Missing)
print(server.server_port, 'listens', flush=True)
server.serve_forever()";
    let server = hermes.program("python3").args(["-c", serve]).start();
    server.wait_for("listens");
    let url = format!("http://127.0.0.1:{}/", server.printed().split(' ').next().unwrap());
    hermes.run(&["mcp", "add", "far", "--url", &url]).ok();
    let error = hermes.run(&["mcp", "test", "far"]).fails(1);
    assert_contains(&error, "404 Not Found: a web page");
    assert_lacks(&error, "<");
}
