//! A browser, through Playwright's server.

use crate::support::*;

const PAGE: &str = r#"<title>Counter</title>
<button onclick="this.textContent = 'Pressed ' + 6 * 7">Press me</button>"#;

#[test]
#[ignore = "needs Playwright's MCP server and Chromium: packaging/components/mcp-browser.sh"]
fn an_agent_serves_a_page_presses_its_button_and_sees_it() {
    let [node, server] = ["TEST_NODE", "TEST_MCP_SERVER"].map(|name| std::env::var(name).unwrap());
    let hermes = Hermes::new(scripted_calls);
    let mut add = vec!["mcp", "add", "browser", "--", &node, &server, "--headless", "--isolated"];
    // Chromium's own sandbox refuses to run as root.
    add.extend(["--executable-path", "/usr/bin/chromium", "--no-sandbox"]);
    hermes.run(&add).ok();
    assert_eq!(hermes.json(&["mcp", "test", "browser"])["warnings"], json!([]));

    let mut agent = ScriptedAgent::with(&hermes, json!({"approval_policy": "allow"}));
    agent.call("write_file", json!({"path": "index.html", "content": PAGE}));
    // The network namespace is the script's own, so the port is free.
    agent.background("python3 -m http.server --bind 127.0.0.1 19002");
    eventually("the page", || std::net::TcpStream::connect("127.0.0.1:19002").is_ok());
    let found = agent.call("tool_search", json!({"query": "navigate to a URL"}));
    assert_eq!(found["tools"][0]["name"], "mcp__browser__browser_navigate", "{found}");

    let mut browser = |tool: &str, arguments: Value| {
        let name = format!("mcp__browser__browser_{tool}");
        let result = agent.call("tool_call", json!({"name": name, "arguments": arguments}));
        assert!(result["error"].is_null(), "{result}");
        result["result"].text().to_owned()
    };
    assert_contains(&browser("navigate", json!({"url": "http://127.0.0.1:19002/"})), "Counter");
    let snapshot = browser("snapshot", json!({}));
    let button = snapshot.split_once(r#""Press me" [ref="#).expect(&snapshot).1.split(']').next();
    browser("click", json!({ "target": button }));
    assert_contains(&browser("snapshot", json!({})), "Pressed 42");
    browser("take_screenshot", json!({"scale": "css"}));
    assert_eq!(hermes.model.last(&agent.name).images.len(), 1);
    hermes.run(&["daemon", "stop"]).ok();
    eventually("the browser to end", || hermes.processes().is_empty());
}
