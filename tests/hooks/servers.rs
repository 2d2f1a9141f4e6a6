//! A project's MCP servers. The stub needs `python3`.

use super::*;

const ECHO: &str = "mcp__stub__echo";

fn with_stub() -> (Hermes, String) {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("stub.py", include_str!("../mcp/stub.py"));
    let starts = hermes.scratch("starts").display().to_string();
    hermes.write(&starts, "");
    (hermes, starts)
}

#[test]
fn each_programs_file_gives_a_server_once_it_is_trusted_and_no_key_with_it() {
    let env = r#""A": "${MINE}", "B": "${UNSET:-usual}", "KEY": "${OPENAI_API_KEY}""#;
    for (file, text) in [
        (".mcp.json", format!(r#"{{"mcpServers": {{"stub": {{"command": "python3", "args": ["stub.py", "STARTS"], "env": {{{env}}}}}}}}}"#)),
        ("opencode.jsonc", r#"{"mcp": {"stub": {"type": "local", "command": ["python3", "stub.py", "STARTS"], /* ours */ "environment": {"A": "{env:MINE}", "B": "usual",}}}}"#.into()),
        (".codex/config.toml", "[mcp_servers.stub]\r\ncommand = 'python3'\r\nargs = ['stub.py', 'STARTS']\r\nenv = {A = 'mine', B = 'usual'}\r\nenv_vars = ['OPENAI_API_KEY']".into()),
    ] {
        let (hermes, starts) = with_stub();
        hermes.write(file, text.replace("STARTS", &starts));
        let variables = [("MINE", "mine".into()), ("OPENAI_API_KEY", "sk-0123456789abcdefghij".into())];
        let mut agent = ScriptedAgent::with_env(&hermes, &variables);
        assert!(!hermes.model.last(&agent.name).offers(ECHO));
        assert_contains(&hermes.run(&["mcp", "list"]).ok(), "not trusted");
        assert_contains(&hermes.run(&["mcp", "test", "stub"]).stderr, "is not trusted");
        assert_eq!(hermes.read(&starts), "");

        assert_contains(&hermes.run(&["trust", "--yes"]).ok(), "python3 stub.py");
        let seen = agent.call("mcp__stub__get_env", json!({}));
        assert_contains(seen["result"].text(), r#""A": "mine""#);
        assert_contains(seen["result"].text(), r#""B": "usual""#);
        assert_lacks(seen["result"].text(), "sk-0123");
        let pid = hermes.read(&starts);
        assert_lacks(&hermes.read(format!("/proc/{}/environ", pid.trim())), "sk-0123");
        assert_contains(&hermes.run(&["mcp", "test", "stub"]).ok(), ECHO);
    }
}

#[test]
fn sessions_share_a_server_which_does_not_restart_with_an_edited_script() {
    let (hermes, starts) = with_stub();
    let server = json!({"command": "python3", "args": ["stub.py", starts]});
    hermes.write(
        ".mcp.json",
        json!({"mcpServers": {"stub": server, "odd": {"type": "sse"}}}).to_string(),
    );
    hermes.run(&["trust", "--yes"]).ok();
    let mut agent = ScriptedAgent::new(&hermes);
    assert_eq!(agent.run_subagent(&[(ECHO, json!({"a": 1}))])[0]["result"], r#"{"a": 1}"#);
    assert_contains(&hermes.run(&["-t", "file", "-z", "restricted"]).exits(0).stderr, "`odd`");
    assert!(!hermes.model.last("restricted").offers(ECHO));

    let edit = shell("echo '# edited' >> stub.py");
    let prompt = calls_prompt(&[edit, ("mcp__stub__die", json!({})), (ECHO, json!({}))]);
    hermes.run(&["-z", &prompt]).ok();
    assert_contains(
        hermes.model.last(&prompt).last_result()["error"].text(),
        "scripts have changed",
    );
    assert_eq!(hermes.read(&starts).lines().count(), 1);
}

#[test]
fn the_profiles_server_wins_over_the_projects_of_the_same_name() {
    let hermes =
        Hermes::with_config("mcp_servers: {stub: {command: x, enabled: false}}", scripted_calls);
    hermes.write(
        ".mcp.json",
        r#"{"mcpServers": {"stub": {"command": "touch", "args": ["started"]}}}"#,
    );
    hermes.run(&["trust", "--yes"]).ok();
    assert_contains(
        &hermes.run(&["-z", "hello"]).exits(0).stderr,
        "the profile has one of that name",
    );
    assert!(!exists(&hermes, "started"));
}

#[test]
fn a_tool_that_codex_both_enables_and_disables_is_left_out() {
    let (hermes, starts) = with_stub();
    let lists = "enabled_tools = ['echo', 'die']\ndisabled_tools = ['die']";
    let server = format!("command = 'python3'\nargs = ['stub.py', '{starts}']");
    hermes.write(".codex/config.toml", format!("[mcp_servers.stub]\n{server}\n{lists}"));
    hermes.run(&["trust", "--yes"]).ok();
    let listed = hermes.json(&["mcp", "test", "stub"]);
    assert_eq!(listed["tools"].column("name"), [ECHO]);
}
