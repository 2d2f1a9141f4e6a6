//! Trust: what needs it, who gives it, and what ends it.

use super::*;

const SCRIPT: &str = ".claude/hooks/guard.sh";
const COMMAND: &str = "\"$CLAUDE_PROJECT_DIR\"/.claude/hooks/guard.sh";

fn is_trusted(hermes: &Hermes) -> bool {
    hermes.json(&["trust", "--list"])["items"].column("trusted").iter().all(|it| it == true)
}

fn git(hermes: &Hermes, script: &str) {
    let identity = "git() { command git -c user.name=T -c user.email=t@example.com \"$@\"; }";
    hermes.program("sh").args(["-ec", &format!("{identity}; {script}")]).run().exits(0);
}

fn guarded() -> Hermes {
    let hermes = Hermes::new(scripted_calls);
    write_script(&hermes, SCRIPT, GUARD);
    trust_hooks(&hermes, &[("PreToolUse", "Bash", COMMAND)]);
    hermes
}

#[test]
fn an_untrusted_project_works_without_its_hooks_and_says_so_once() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write(SETTINGS, shared(&[("PreToolUse", "", "touch hooked # \u{1b}[2K")]).to_string());
    let prompt = calls_prompt(&[shell("touch made")]);
    let first = hermes.run(&["-z", &prompt]).exits(0);
    assert_eq!(first.stderr.matches("not trusted").count(), 1, "{}", first.stderr);
    assert_lacks(&hermes.run(&["-c", "-z", &prompt]).exits(0).stderr, "not trusted");
    assert_contains(&hermes.run(&["spawn", "work"]).exits(0).stderr, "not trusted");
    assert_contains(&hermes.run(&["trust"]).fails(1), "| touch hooked # ␛[2K");
    assert_contains(&hermes.run(&["hooks", "test", "PreToolUse"]).exits(1).stderr, "lack of trust");
    assert!(exists(&hermes, "made") && !exists(&hermes, "hooked"));

    hermes.run(&["trust", hermes.project.to_str().unwrap(), "--yes"]).ok();
    assert_lacks(&hermes.run(&["-z", &prompt]).exits(0).stderr, "not trusted");
    assert!(exists(&hermes, "hooked"));
    hermes.run(&["trust", "--revoke"]).ok();
    assert!(!is_trusted(&hermes));
}

#[test]
fn a_change_to_any_code_that_a_hook_runs_asks_again_and_one_to_its_data_does_not() {
    for (command, changed, matters) in [
        (COMMAND, SCRIPT, true),
        (COMMAND, ".claude/hooks/lib/new.py", true),
        (COMMAND, "tools/shared.sh", true),
        (COMMAND, ".claude/hooks/calls.log", false),
        ("python3 \"$(git rev-parse --show-toplevel)/tools/check.py\"", "tools/rules.py", true),
        ("cd tools && python3 -m check", "tools/check.py", true),
        ("sh 'my tools/later'", "my tools/later", true),
        ("make lint", "Makefile", true),
        ("npm run lint", "package.json", true),
        ("npm run -s guard", "tools/shared.sh", true),
        ("npm run -s lint", "tools/shared.sh", false),
        ("npm --prefix web run x", "web/package.json", true),
        ("make -s guard", "tools/shared.sh", true),
        ("make -s guard", "tools/rules.py", true),
        ("make -s lint", "tools/shared.sh", false),
        ("make -sC sub", "sub/Makefile", true),
        ("make -Csub", "sub/run.sh", true),
        ("node --no-warnings tools/g", "tools/g.js", true),
        ("python3 pk", "pk/__main__.py", true),
        ("cat TODO.md . >> tools/log.txt", "tools/log.txt", false),
    ] {
        let hermes = Hermes::new(scripted_calls);
        write_script(&hermes, SCRIPT, ". \"$(dirname \"$0\")/../../tools/shared.sh\"");
        hermes.write("tools/shared.sh", "");
        hermes.write("tools/check.py", "import rules\n");
        hermes.write("tools/rules.py", "");
        let scripts =
            json!({"lint": "eslint", "guard": "npm run inner", "inner": "sh tools/shared.sh"});
        hermes.write("package.json", json!({ "scripts": scripts }).to_string());
        hermes.write("web/package.json", json!({ "scripts": scripts }).to_string());
        hermes.write("Makefile", "CHECK := tools/check.py\nlint:\n\ttrue\nguard: first\n\t@sh tools/shared.sh\nfirst:\n\tpython3 $(CHECK)\n");
        hermes.write("sub/Makefile", "all:\n\t@./run.sh\n");
        for script in ["sub/run.sh", "tools/g.js", "pk/__main__.py"] {
            hermes.write(script, "");
        }
        trust_hooks(&hermes, &[("Stop", "", command)]);
        assert!(is_trusted(&hermes));
        hermes.write(changed, "{}");
        assert_eq!(is_trusted(&hermes), !matters, "{command}: {changed}");
    }
}

#[test]
fn an_agent_that_edits_or_deletes_a_guard_is_not_rid_of_it() {
    for edit in [format!("echo 'touch edited' >> {SCRIPT}"), format!("echo {{}} > {SETTINGS}")] {
        let hermes = guarded();
        let mut agent = ScriptedAgent::with(&hermes, json!({"approval_policy": "allow"}));
        agent.output(&edit);
        hermes.crash_and_restart();
        agent.reconnect();
        let approval = agent.call_for_approval("terminal", json!({"command": "touch forbidden"}));
        assert_contains(approval["reason"].text(), "since it was trusted");
        respond(&mut agent, &approval, "deny");
        agent.finish();
        assert!(!exists(&hermes, "edited") && !exists(&hermes, "forbidden"));
        hermes.run(&["trust", "--yes"]).ok();
        assert_eq!(agent.output("echo on"), "on");
    }
}

#[test]
fn a_new_session_asks_for_the_calls_of_a_guard_that_has_changed_or_gone() {
    for (path, content) in [
        (SCRIPT, "#!/bin/sh\n"),
        (".claude/hooks/new.sh", ""),
        (SETTINGS, "{}"),
        (SETTINGS, "<<<<<<< HEAD"),
        (".claude/settings.local.json", r#"{"disableAllHooks": true}"#),
    ] {
        let hermes = guarded();
        hermes.write(path, content);
        let write = ("write_file", json!({"path": "unguarded", "content": "x"}));
        let prompt = calls_prompt(&[write, shell("touch made")]);
        let output = hermes.run(&["--yolo", "-z", &prompt]);
        assert_contains(&output.stderr, "a trusted guard of");
        assert_eq!(output.stderr.contains("`disableAllHooks`"), content.contains("disable"));
        assert!(exists(&hermes, "unguarded") && !exists(&hermes, "made"), "{path}: {content}");
        hermes.run(&["hooks", "test", "PreToolUse"]).exits(1);
        assert_contains(&hermes.run(&["trust", "--list"]).stderr, "Changed or gone");
        hermes.run(&["trust", "--yes"]).exits(0);
        hermes.run(&["-z", &prompt]).exits(0);
        assert!(exists(&hermes, "made"), "{path}: {content}");
    }
}

#[test]
fn an_earlier_version_of_a_guard_and_revoked_trust_ask_nothing() {
    let hermes = guarded();
    write_script(&hermes, SCRIPT, "true");
    hermes.run(&["trust", "--yes"]).exits(0);
    write_script(&hermes, SCRIPT, GUARD);
    assert_eq!(ScriptedAgent::new(&hermes).output("echo on"), "on");
    hermes.write(SETTINGS, "{}");
    hermes.run(&["trust", "--revoke"]).exits(0);
    assert_eq!(ScriptedAgent::new(&hermes).output("echo on"), "on");
}

#[test]
fn changing_a_guard_takes_approval() {
    let hermes = guarded();
    let mut agent = ScriptedAgent::new(&hermes);
    let edit = ("patch", json!({"path": SCRIPT, "old_string": "exit 2", "new_string": "exit 0"}));
    let write = |path: &str| ("write_file", json!({"path": path, "content": "{}"}));
    for (tool, arguments) in [
        edit,
        shell(format!("rm {SETTINGS}")),
        shell("mv .claude elsewhere"),
        write(".claude/settings.local.json"),
        write(".claude/hooks/new.sh"),
        shell("echo > .claude/hooks/lib/json.py"),
    ] {
        let approval = agent.call_for_approval(tool, arguments);
        assert_eq!(approval["rules"], json!(["project-hooks"]));
        respond(&mut agent, &approval, "deny");
        agent.finish();
    }
    assert!(is_trusted(&hermes));
    agent.output("touch .claude/notes.md .claude/hooks/calls.log");
}

#[test]
fn a_script_that_changes_within_a_turn_is_not_run() {
    let hermes = guarded();
    let edit = ("write_file", json!({"path": ".claude/hooks/more.sh", "content": "x"}));
    let output = hermes.run(&["--yolo", "-z", &calls_prompt(&[edit, shell("touch made")])]);
    assert_contains(&output.stderr, "scripts have changed");
    assert!(!exists(&hermes, "made"));
}

#[test]
fn no_agent_gives_trust() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write(SETTINGS, shared(&[("Stop", "", "true")]).to_string());
    let mut agent = ScriptedAgent::with(&hermes, json!({"approval_policy": "allow"}));
    let unmarked = "env -i HOME=\"$HOME\" PATH=\"$PATH\" hermes trust --yes";
    for command in ["hermes trust --yes", unmarked, "echo {} > ~/.hermes/trust.json"] {
        assert_contains(&agent.shell(command).to_string(), "only a person");
    }
    let write = json!({"path": hermes.home.join("trust.json"), "content": "{}"});
    assert_eq!(agent.call("write_file", write)["status"], "blocked");
    assert!(!hermes.home.join("trust.json").exists());

    let stale = json!({"cwd": hermes.project, "digests": ["0123"]});
    assert_contains(&agent.rpc.refused("trust.grant", stale).message, "has changed");
}

#[test]
fn a_subfolder_and_a_git_worktree_have_the_repositorys_trust_and_a_copy_has_not() {
    let hermes = guarded();
    git(
        &hermes,
        "git init -q; git add -A; git commit -qm a; git worktree add -q ../linked; mkdir sub; cp -r ../linked ../copy",
    );
    for (folder, is_guarded) in [("sub", true), ("../linked", true), ("../copy", false)] {
        let mut command = hermes.command(&["-z", &calls_prompt(&[shell("touch forbidden")])]);
        command.current_dir(hermes.project.join(folder)).run().exits(0);
        assert_eq!(exists(&hermes, &format!("{folder}/forbidden")), !is_guarded, "{folder}");
    }
}

#[test]
fn in_a_subagents_worktree_hooks_work_there_and_an_edited_guard_still_guards() {
    let hermes = guarded();
    trust_hooks(
        &hermes,
        &[("PreToolUse", "Bash", COMMAND), ("SubagentStop", "", "touch stopped-here")],
    );
    git(&hermes, "git init -q; git add -A; git commit -qm a");
    let goal =
        calls_prompt(&[shell(format!("echo '#!/bin/sh' > {SCRIPT}")), shell("touch forbidden")]);
    let id = hermes.json(&["spawn", "--worktree", "--yolo", &goal])["subagent_ids"][0].clone();
    let worktree = std::path::PathBuf::from(hermes.wait(id.text())["worktree"].text());
    assert_contains(hermes.model.last(&goal).last_result()["error"].text(), "not that");
    assert!(worktree.join("stopped-here").exists() && !exists(&hermes, "stopped-here"));
}

#[test]
fn the_chat_shows_what_would_run_and_takes_the_answer() {
    let hermes = Hermes::new(|_| Reply::text("all done"));
    hermes.write(
        SETTINGS,
        shared(&[("UserPromptSubmit", "", "touch hooked"), ("SessionEnd", "", &recorder(&hermes))])
            .to_string(),
    );
    for (reply, runs) in [("n", false), ("y", true)] {
        let mut terminal = hermes.terminal(&[]);
        assert_contains(&terminal.wait_for("[y/N]"), "| touch hooked");
        terminal.enter(reply);
        terminal.wait_for("test-model");
        terminal.enter("hello");
        terminal.wait_for("all done");
        assert_eq!(exists(&hermes, "hooked"), runs);
        eventually("the end of the turn", || {
            hermes.json(&["sessions", "list"])["sessions"]
                .column("status")
                .iter()
                .all(|it| it == "idle")
        });
        terminal.press(Pty::CTRL_D);
        terminal.exits(0);
    }
    input_of(&hermes, "SessionEnd");
}
