//! Hooks that are broken, flood, never end, or are cut off by a crash.

use super::*;

#[test]
fn a_guard_that_gives_no_answer_asks_whatever_the_policy() {
    for (event, command, cause) in [
        ("PreToolUse", "./missing.sh", "exited with 127"),
        ("PreToolUse", "sleep 1000", "timed out"),
        ("PreToolUse", "yes", "more than 1 MiB"),
        ("PreToolUse", "tr '\\0' x </dev/zero >&2", "more than 1 MiB"),
        ("PreToolUse", "kill -9 $$", "exited with 137"),
        ("PreToolUse", "echo '{\"decision\": \"blo'", "not valid JSON"),
        ("pre_tool_call", "sh -c 'echo Traceback >&2; exit 1'", "Traceback"),
        ("PreToolUse", "python3 -c 'import no_such_module'", "No module named"),
        ("PreToolUse", "python3 -c 'def'", "SyntaxError"),
        (
            "PreToolUse",
            "echo 'Error: Cannot find module x' >&2; seq 500 >&2; exit 1",
            "1: Error: Cannot find",
        ),
        ("pre_tool_call", "", "no `command`"),
        ("pre_tool_call", "echo 'unclosed", "unclosed quote"),
    ] {
        let timeout = if cause == "timed out" { 1 } else { 100 };
        let hooks = json!({ event: [{"command": command, "timeout": timeout}] });
        let hermes = Hermes::with_config(
            &format!("hooks: {hooks}\napprovals: {{mode: off}}"),
            scripted_calls,
        );
        let mut agent = ScriptedAgent::with(&hermes, json!({"approval_policy": "allow"}));
        let approval = agent.call_for_approval("terminal", json!({"command": "touch made"}));
        assert_contains(approval["reason"].text(), cause);
        assert!(!exists(&hermes, "made"));
        respond(&mut agent, &approval, "once");
        assert_eq!(agent.finish()["exit_code"], 0, "{command}");
    }
}

#[test]
fn a_guard_whose_matcher_cannot_be_used_asks_and_migrate_says_so() {
    let guard =
        json!({"matcher": "terminal|mcp_(?!docs).*", "command": "true", "fail_closed": true});
    let config = format!("hooks: {{pre_tool_call: [{guard}]}}");
    let user = FakeSystemd::new(Hermes::with_config(&config, scripted_calls));
    let job = json!({
        "id": "0123456789ab", "name": "theirs", "prompt": "p", "enabled": true,
        "next_run_at": "2100-01-01T00:00:00+00:00", "schedule": {"kind": "interval", "minutes": 60},
    });
    user.write(user.home.join("cron/jobs.json"), json!({"jobs": [job]}).to_string());
    let plan = user.command(&["migrate", "--dry-run"]).run();
    assert_contains(&format!("{}{}", plan.stdout, plan.stderr), "will not run");

    let hermes = Hermes::with_config(&config, scripted_calls);
    hermes.run(&["hooks", "test", "pre_tool_call"]).exits(1);
    let mut agent = ScriptedAgent::new(&hermes);
    agent.call("write_file", json!({"path": "unguarded", "content": "x"}));
    let approval = agent.call_for_approval("terminal", json!({"command": "touch made"}));
    assert_contains(approval["reason"].text(), "look ahead");
    assert!(exists(&hermes, "unguarded") && !exists(&hermes, "made"));
}

#[test]
fn with_nobody_to_ask_the_call_is_refused_and_stderr_says_so() {
    let hermes = with_hooks(&[("PreToolUse", "", "./missing.sh")]);
    for flags in [&[][..], &["--yolo"]] {
        let output =
            hermes.command(flags).args(["-z", &calls_prompt(&[shell("touch made")])]).run();
        assert_contains(&output.stderr, "`touch made` was refused");
        assert!(!exists(&hermes, "made"));
    }
}

#[test]
fn another_exit_code_warns_unless_the_hook_fails_closed() {
    let hermes = with_hooks(&[("PreToolUse", "", "echo odd >&2; exit 1")]);
    let mut agent = ScriptedAgent::new(&hermes);
    assert_eq!(agent.output("echo ran"), "ran");
    assert_contains(
        agent.rpc.wait_for(json!({"type": "warning"}))["text"].text(),
        "exited with 1: odd",
    );
    hermes.configure("hooks: {pre_tool_call: [{command: 'false', fail_closed: 'true'}]}");
    assert_eq!(agent.shell("true")["status"], "blocked");
}

#[test]
fn a_hook_need_not_read_its_input_and_may_leave_a_process_behind() {
    let hermes = with_hooks(&[("PreToolUse", "", "sleep 1000 & echo started")]);
    let content = "x".repeat(300_000);
    ScriptedAgent::new(&hermes).call("write_file", json!({"path": "big", "content": content}));
    assert_eq!(hermes.read("big").len(), 300_000);
}

#[test]
fn a_crash_repeats_no_hook_and_loses_no_result() {
    for event in ["PreToolUse", "PostToolUse", "UserPromptSubmit", "Stop"] {
        let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
        let mut agent = ScriptedAgent::new(&hermes);
        trust_hooks(&hermes, &[(event, "", &latch.command())]);
        agent.begin(shell("echo ran | tee -a runs"));
        latch.wait_reached(1);
        hermes.crash_and_restart();
        agent.reconnect();
        let result = agent.finish();
        assert_eq!(latch.arrivals().len(), 1, "{event}");
        if event == "PreToolUse" {
            assert_contains(result["error"].text(), "not run");
            assert!(!exists(&hermes, "runs"));
        } else {
            assert_eq!(
                (result["output"].text(), &*hermes.read("runs")),
                ("ran", "ran\n"),
                "{event}"
            );
        }
    }
}

#[test]
fn a_command_that_outlives_the_daemon_has_each_of_its_hooks_once() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let record = recorder(&hermes);
    trust_hooks(&hermes, &[("PreToolUse", "", &record), ("PostToolUse", "", &record)]);
    let mut agent = ScriptedAgent::new(&hermes);
    agent.begin(shell(format!("{}; echo ran", latch.command())));
    latch.wait_reached(1);
    hermes.crash_and_restart();
    agent.reconnect();
    latch.open();
    assert_eq!(agent.finish()["output"], "ran");
    assert_eq!(json!(inputs(&hermes)).column("hook_event_name"), ["PreToolUse", "PostToolUse"]);
}

#[test]
fn a_stop_ends_a_running_hook() {
    let latch = Latch::new();
    let hermes = with_hooks(&[("PreToolUse", "", &latch.command())]);
    let mut agent = ScriptedAgent::new(&hermes);
    agent.begin(shell("touch made"));
    let pid = latch.wait_reached(1)[0];
    hermes.run(&["stop", "--session", &agent.session]).ok();
    wait_gone(pid);
    assert!(!exists(&hermes, "made"));
}

#[test]
fn a_broken_definition_costs_only_itself_and_is_named() {
    let hermes = Hermes::new(scripted_calls);
    let mut settings =
        shared(&[("PreToolUse", "Bash(", "true"), ("PreToolUse", "", GUARD), ("Setup", "", "x")]);
    settings["hooks"]["Stop"] = json!([{"hooks": [{"type": "prompt", "prompt": "Done?"}]}]);
    let saved = format!("\u{feff}// ours\r\n{settings:#}").replace('\n', "\r\n");
    hermes.write(SETTINGS, saved);
    hermes.write(".codex/hooks.json", "{\"hooks\": ");
    hermes.write(".claude/settings.local.json", " ".repeat(2 << 20));
    hermes.run(&["trust", "--yes"]).ok();
    let output = hermes.run(&["-z", &calls_prompt(&[shell("touch forbidden")])]).exits(0);
    for part in [
        "matcher `Bash(`",
        "`Setup` is an event of Claude Code",
        "type is `prompt`",
        "not valid JSON",
        "larger than 1 MiB",
    ] {
        assert_contains(&output.stderr, part);
    }
    assert!(!exists(&hermes, "forbidden"));
}
