//! MCP servers that ask for a login.

use super::service::{Service, TOKEN, assert_tokens_stay_home};
use crate::support::*;

/// Each agent calls the server's tool once.
fn user() -> (Hermes, Service) {
    let service = Service::start();
    let yaml = format!("mcp_servers:\n  notes: {{url: '{}/mcp', auth: oauth}}", service.url);
    let hermes = Hermes::with_config(&yaml, |request| {
        match request.tools.iter().find(|tool| tool.ends_with("who")) {
            Some(tool) if request.step() == 0 => Reply::call(tool, json!({})),
            _ => Reply::text("done"),
        }
    });
    (hermes, service)
}

#[test]
fn a_server_says_how_to_sign_in_and_its_token_is_refreshed_once_and_masked() {
    let (hermes, service) = user();
    assert_contains(&hermes.run(&["mcp", "test", "notes"]).fails(1), "`hermes auth login notes`");
    assert_contains(&hermes.run(&["-z", "too early"]).exits(0).stderr, "`hermes auth login notes`");
    service.sign_in(&hermes, "notes");
    assert_eq!(service.state().asked["resource"], format!("{}/mcp", service.url));
    hermes.run(&["-z", "first"]).ok();
    assert_contains(&hermes.model.last("first").last_text(), "you are [redacted:");

    service.state().access = None;
    hermes.run(&["spawn", "a", "b", "c", "d", "--wait"]).ok();
    assert_eq!(service.refreshes(), 1);
    assert_eq!(service.state().tool_calls, 5);
    assert_tokens_stay_home(&hermes);

    hermes.run(&["auth", "logout", "notes"]).ok();
    assert_eq!(service.state().revoked, [format!("{TOKEN}-r2")]);
    hermes.run(&["-z", "too late"]).ok();
    assert_contains(&hermes.model.last("too late").last_text(), "`hermes auth login notes`");
}

#[test]
fn a_replaced_token_is_still_masked_after_a_restart() {
    let service = Service::start();
    let yaml = format!("mcp_servers:\n  notes: {{url: '{}/mcp', auth: oauth}}", service.url);
    let hermes = Hermes::with_config(&yaml, scripted_calls);
    service.sign_in(&hermes, "notes");
    let old = service.state().access.clone().unwrap();
    service.sign_in(&hermes, "notes");
    hermes.run(&["daemon", "stop"]).ok();
    let log = hermes.scratch("requests.log");
    hermes.write(&log, format!("sent {old} today"));
    let read = ScriptedAgent::new(&hermes).call("read_file", json!({"path": log})).to_string();
    assert_contains(&read, "sent [redacted:");
    assert_lacks(&read, &old);
}

#[test]
fn a_call_waits_for_an_expired_login_and_is_then_made_once() {
    let (hermes, service) = user();
    service.sign_in(&hermes, "notes");
    hermes.run(&["-z", "first"]).ok();
    service.end_login();
    // The first call has a connection, and the second must make one.
    let ids = ["one", "two"].map(|goal| {
        let id = hermes.spawn(goal);
        let pause = hermes.rpc().wait_status(&id, "paused")["pause"].take();
        assert_eq!(pause["cause"], "login");
        assert_contains(pause["reason"].text(), "`hermes auth login notes`");
        hermes.crash_and_restart();
        id
    });
    service.sign_in(&hermes, "notes");
    ids.iter().for_each(|id| assert_eq!(hermes.wait(id)["status"], "completed"));
    assert_eq!(service.state().tool_calls, 3);
    assert_contains(&hermes.model.last("two").last_text(), "you are");
    assert_tokens_stay_home(&hermes);
}

#[test]
fn a_projects_server_has_its_tools_as_soon_as_it_is_signed_in_to() {
    let (hermes, service) = user();
    hermes.configure("");
    let server = json!({"type": "http", "url": format!("{}/mcp", service.url)});
    hermes.write(".mcp.json", json!({"mcpServers": {"notes": server}}).to_string());
    assert_contains(&hermes.run(&["auth", "login", "notes"]).fails(1), "not trusted");
    hermes.run(&["trust", "--yes"]).ok();
    assert_contains(&hermes.run(&["-z", "early"]).exits(0).stderr, "`hermes auth login notes`");
    service.sign_in(&hermes, "notes");
    hermes.run(&["-z", "now"]).ok();
    assert_eq!(service.state().tool_calls, 1);
}

#[test]
fn a_login_does_not_follow_its_name_to_another_server() {
    let (hermes, service) = user();
    service.sign_in(&hermes, "notes");
    let other = Service::start();
    other.state().access.clone_from(&service.state().access);
    hermes.run(&["config", "set", "mcp_servers.notes.url", &format!("{}/mcp", other.url)]).ok();
    assert_contains(&hermes.run(&["mcp", "test", "notes"]).fails(1), "not signed in");
}

#[test]
fn a_damaged_file_of_logins_is_named_and_left_alone() {
    let (hermes, _service) = user();
    let (file, text) = (hermes.home.join("logins.json"), format!(r#"{{"logins": "{TOKEN}"}}"#));
    hermes.write(&file, &text);
    for args in [&["auth", "list"][..], &["auth", "login", "notes"], &["mcp", "test", "notes"]] {
        let error = hermes.run(args).fails(1);
        assert_contains(&error, "logins.json is damaged");
        assert_lacks(&error, TOKEN);
    }
    assert_eq!(hermes.read(&file), text);
}
