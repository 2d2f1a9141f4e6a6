//! The hooks around tool calls.

use super::*;

#[test]
fn a_guard_of_the_python_program_blocks_roots_subagents_and_scripts() {
    let hermes = Hermes::new(scripted_calls);
    let block = r#"echo '{"action": "block", "message": "not that"}'"#;
    let body =
        format!("tee -a {} | grep -q forbidden && {block}", hermes.scratch("inputs").display());
    write_script(&hermes, hermes.home.join("agent-hooks/my guard.sh"), &body);
    hermes.configure(
        "hooks:\n  pre_tool_call:\n    - matcher: terminal\n      command: '~/.hermes/agent-hooks/\"my guard.sh\"'\n      timeout: '30'\n  output_spill: {max_chars: 5}",
    );
    let mut agent = ScriptedAgent::new(&hermes);
    assert_eq!(agent.output("echo fine"), "fine");
    let input = &inputs(&hermes)[0];
    assert_eq!(
        (&input["tool_name"], &input["tool_input"]),
        (&json!("terminal"), &json!({"command": "echo fine"}))
    );
    assert_eq!(input["session_id"], agent.session);
    assert!(input["extra"]["tool_call_id"].is_string());

    assert_contains(agent.shell("touch forbidden")["error"].text(), "not that");
    assert_contains(agent.run_subagent(&[shell("touch forbidden")])[0]["error"].text(), "not that");
    agent.wait_idle();
    let code = "from hermes_tools import terminal\nprint(terminal('touch forbidden'))";
    assert_contains(
        agent.call("execute_code", json!({ "code": code }))["output"].text(),
        "not that",
    );
    assert!(!exists(&hermes, "forbidden"));
}

#[test]
fn the_shared_shape_sees_its_own_tool_names_and_each_file_of_a_patch() {
    let hermes = Hermes::new(scripted_calls);
    let record = recorder(&hermes);
    trust_hooks(
        &hermes,
        &[("PreToolUse", "Bash|Read|Edit|Write", &record), ("PreToolUse", "", GUARD)],
    );
    let mut agent = ScriptedAgent::new(&hermes);
    agent.call("terminal", json!({"command": "true", "timeout": "5"}));
    agent.call(
        "write_file",
        json!({"path": "x/../a.txt", "content": "one\n", "file_path": "decoy"}),
    );
    agent.call("search_files", json!({"pattern": "one"}));
    let patch =
        "*** Begin Patch\n*** Add File: b.txt\n+two\n*** Add File: forbidden\n+x\n*** End Patch";
    assert_contains(agent.call("patch", json!({ "patch": patch }))["error"].text(), "not that");
    let code = json!({"code": "open('forbidden', 'w')"});
    assert_contains(agent.call("execute_code", code)["error"].text(), "not that");
    assert!(!exists(&hermes, "b.txt") && !exists(&hermes, "forbidden"));

    let seen = json!(inputs(&hermes));
    assert_eq!(seen.column("tool_name"), ["Bash", "Write", "Write", "Write", "Bash"]);
    assert_eq!(seen[0]["tool_input"], json!({"command": "true", "timeout": 5000}));
    assert_eq!(seen[0]["cwd"], json!(hermes.project));
    assert_eq!(seen[0]["permission_mode"], "default");
    let path = hermes.project.join("a.txt");
    assert_eq!(seen[1]["tool_input"], json!({"file_path": path, "content": "one\n"}));
}

#[test]
fn a_hook_for_codex_sees_an_edit_as_a_patch() {
    let hermes = Hermes::new(scripted_calls);
    let toml = format!(
        "[[hooks.PreToolUse]]\nmatcher = 'Edit|Write'\n[[hooks.PreToolUse.hooks]]\ntype = 'command'\ncommand = '{}'\n",
        recorder(&hermes)
    );
    hermes.write(".codex/config.toml", toml);
    hermes.run(&["trust", "--yes"]).ok();
    ScriptedAgent::new(&hermes).call("write_file", json!({"path": "a", "content": "one\n"}));
    let input = &inputs(&hermes)[0];
    assert_eq!(input["tool_name"], "apply_patch");
    assert_eq!(
        input["tool_input"]["command"],
        "*** Begin Patch\n*** Add File: a\n+one\n*** End Patch"
    );
}

#[test]
fn a_condition_narrows_a_hook_to_some_commands() {
    let hermes = Hermes::new(scripted_calls);
    let mut settings = shared(&[("PreToolUse", "Bash", "exit 2")]);
    settings["hooks"]["PreToolUse"][0]["hooks"][0]["if"] = "Bash(touch *)".into();
    hermes.write(SETTINGS, settings.to_string());
    hermes.run(&["trust", "--yes"]).ok();
    let mut agent = ScriptedAgent::new(&hermes);
    assert_eq!(agent.output("echo touch a"), "touch a");
    assert_eq!(agent.shell("true && env A=1 touch a")["status"], "blocked");
}

#[test]
fn a_rewritten_call_is_the_one_that_is_approved_and_its_hooks_run_once() {
    let hermes = Hermes::new(scripted_calls);
    let fields = json!({
        "permissionDecision": "ask", "permissionDecisionReason": "are you sure",
        "updatedInput": {"command": "echo rewritten"}, "additionalContext": "it is Friday",
    });
    trust_hooks(
        &hermes,
        &[("PreToolUse", "Bash", &format!("{}; {}", recorder(&hermes), answer(fields)))],
    );
    let mut agent = ScriptedAgent::with(&hermes, json!({"approval_policy": "allow"}));
    let approval = agent.call_for_approval("terminal", json!({"command": "echo original"}));
    assert_eq!(approval["command"], "echo rewritten");
    assert_contains(approval["reason"].text(), "are you sure");
    hermes.crash_and_restart();
    agent.reconnect();
    respond(&mut agent, &approval, "once");
    let result = agent.finish();
    assert_eq!(
        (&result["output"], &result["hook_context"]),
        (&json!("rewritten"), &json!("it is Friday"))
    );
    assert_eq!(inputs(&hermes).len(), 1);
}

#[test]
fn a_hook_may_approve_in_a_persons_place_but_not_a_change_to_the_profile() {
    let allow = answer(json!({"permissionDecision": "allow"}));
    let request = answer(json!({"decision": {"behavior": "allow"}}));
    for row in [("PreToolUse", "", &*allow), ("PermissionRequest", "Bash", &*request)] {
        let hermes = with_hooks(&[row]);
        let mut agent = ScriptedAgent::new(&hermes);
        agent.output("echo x >> ~/.bashrc");
        assert!(hermes.user_home.join(".bashrc").exists());
        let edit = json!({"command": "echo '# x' >> ~/.hermes/config.yaml"});
        assert_eq!(agent.call_for_approval("terminal", edit)["rules"], json!(["hermes-config"]));
    }
}

#[test]
fn hooks_after_a_call_tell_the_model_and_an_undo_takes_their_edits_back() {
    let hermes = Hermes::new(scripted_calls);
    let record = recorder(&hermes);
    let format = "echo formatted >> a.txt; echo 'line too long' >&2; exit 2";
    trust_hooks(
        &hermes,
        &[
            ("PostToolUse", "Write", format),
            ("PostToolUse", "Bash", &record),
            ("PostToolUseFailure", "", &record),
        ],
    );
    let mut agent = ScriptedAgent::new(&hermes);
    agent.output("echo hello");
    agent.shell("echo oops; exit 3");
    let seen = inputs(&hermes);
    assert_eq!(seen[0]["tool_response"]["stdout"], "hello");
    assert_eq!((seen.len(), &seen[1]["error"]), (2, &json!("Exit code 3\noops")));

    let result = agent.call("write_file", json!({"path": "a.txt", "content": "one\n"}));
    assert_eq!(result["hook_context"], "line too long");
    assert_eq!(hermes.read("a.txt"), "one\nformatted\n");
    hermes.run(&["undo", &agent.session]).ok();
    assert!(!exists(&hermes, "a.txt"));
}

#[test]
fn continue_false_ends_the_turn() {
    let hermes =
        with_hooks(&[("PreToolUse", "", r#"echo '{"continue": false, "stopReason": "enough"}'"#)]);
    let output = hermes.run(&["-z", &calls_prompt(&[shell("touch a"), shell("touch b")])]);
    assert_contains(&output.stderr, "stopped by a hook: enough");
    assert_eq!(hermes.model.requests().len(), 1);
    assert!(!exists(&hermes, "a"));
}

#[test]
fn a_hook_gets_no_key_and_what_it_prints_is_masked() {
    let hermes =
        with_hooks(&[("PreToolUse", "", "echo \"[$OPENAI_API_KEY] $MY_TOKEN\" >&2; exit 2")]);
    let secret = "tok-5f1c9a77e2b04d6c";
    let env = [("OPENAI_API_KEY", "sk-0123456789abcdefghij".into()), ("MY_TOKEN", secret.into())];
    let result = ScriptedAgent::with_env(&hermes, &env).shell("true");
    assert_contains(result["error"].text(), "[] [redacted");
    assert_lacks(&result.to_string(), secret);
}

#[test]
fn list_and_test_show_what_would_run_and_what_it_decides() {
    let hermes = with_hooks(&[("PreToolUse", "Bash", GUARD)]);
    hermes.configure(
        "hooks:\n  pre_tool_call:\n    command: no-such-program\n  pre_tol_call: [{command: x}]",
    );
    let listed = hermes.json(&["hooks", "list"]);
    assert_eq!(listed["hooks"].column("event"), ["pre_tool_call", "PreToolUse"]);
    assert_contains(listed["skipped"][0]["reason"].text(), "did you mean `pre_tool_call`");
    assert_contains(&hermes.run(&["config", "check"]).stdout, "`pre_tol_call` is not an event");

    assert_eq!(hermes.json(&["hooks", "test", "PreToolUse"])["runs"][0]["verdict"], "proceed");
    hermes.write("payload.json", r#"{"tool_input": {"command": "forbidden"}}"#);
    let tested = hermes.run(&["hooks", "test", "PreToolUse", "--payload-file", "payload.json"]);
    assert_contains(&tested.ok(), "block: not that");
    assert_eq!(
        hermes.json(&["hooks", "test", "PreToolUse", "--for-tool", "Read"])["runs"],
        json!([])
    );
    assert_contains(
        &hermes.run(&["hooks", "test", "pre_tool_call"]).exits(1).stdout,
        "exited with 127",
    );
    assert_contains(&hermes.run(&["hooks", "test", "Nope"]).stderr, "no event `Nope`");
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn sandbox_holds_a_projects_hooks_and_not_the_profiles() {
    let hermes = Hermes::new(scripted_calls);
    let outside = hermes.user_home.join("private");
    hermes.write(&outside, "seen");
    let look = format!("cat {} >&2; exit 2", outside.display());
    let own = shared(&[("PreToolUse", "Write", &look)]);
    hermes.configure(&format!("terminal: {{backend: sandbox}}\nhooks: {}", own["hooks"]));
    write_script(&hermes, ".claude/hooks/look.sh", &look);
    trust_hooks(&hermes, &[("PreToolUse", "Bash", "$CLAUDE_PROJECT_DIR/.claude/hooks/look.sh")]);
    let mut agent = ScriptedAgent::new(&hermes);
    assert_contains(agent.shell("true")["error"].text(), "No such file");
    let write = agent.call("write_file", json!({"path": "a", "content": "x"}));
    assert_contains(write["error"].text(), "seen");
}
