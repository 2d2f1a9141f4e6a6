//! Claude Code's `permissions`, and the patterns in the tool lists of agents and commands.

use super::*;

const SETTINGS: &str = ".claude/settings.json";

fn with_permissions(permissions: Value) -> Hermes {
    let settings = json!({ "permissions": permissions }).to_string();
    let files = [(SETTINGS, &*settings), ("private/plan.txt", "word PLAN"), ("open.txt", "word")];
    repository(&files, scripted_calls)
}

fn read(path: &str) -> (&'static str, Value) {
    ("read_file", json!({ "path": path }))
}

fn write(path: &str) -> (&'static str, Value) {
    ("write_file", json!({"path": path, "content": "new"}))
}

/// Makes the calls with this command line, and says of each whether it was blocked.
fn blocked(hermes: &Hermes, command: &[&str], calls: &[(&str, Value)]) -> Vec<bool> {
    let prompt = calls_prompt(calls);
    hermes.run(&[command, &[&*prompt]].concat()).exits(0);
    let results = hermes.model.last(&prompt).results();
    results.iter().map(|result| result["status"] == "blocked").collect()
}

#[test]
fn the_projects_and_the_persons_deny_rules_hold_without_trust_and_under_any_policy() {
    let deny = ["Bash(git tag:*)", "Read(./private/**)", "Edit(*.lock)", "TodoWrite", "Agent(a)"];
    let hermes = with_permissions(json!({"deny": deny, "allow": ["Bash(git tag v1)"]}));
    let personal = json!({"permissions": {"deny": ["Bash(touch *)", "WebFetch(domain:127.*)"]}});
    hermes.write(hermes.user_home.join(SETTINGS), personal.to_string());
    std::os::unix::fs::symlink("private/plan.txt", hermes.project.join("link")).unwrap();
    let denied = [
        shell("true && env git -C . tag v1"),
        shell("touch made"),
        read("private/plan.txt"),
        read("link"),
        shell("cd private && head -n 1 plan.txt"),
        shell("tr a b < private/plan.txt"),
        write("deep/a.lock"),
        shell("echo x > b.lock"),
        ("todo", json!({})),
        ("delegate_task", json!({"goal": "work", "agent": "a"})),
        ("web_extract", json!({"urls": [hermes.model.url()]})),
    ];
    assert_eq!(blocked(&hermes, &["--yolo", "-z"], &denied), [true; 11]);
    let allowed = [
        shell("git status; grep private/plan.txt open.txt"),
        read("open.txt"),
        write("a.txt"),
        ("search_files", json!({"pattern": "word"})),
    ];
    assert_eq!(blocked(&hermes, &["-z"], &allowed), [false; 4]);
    let found = latest(&hermes).last_result().to_string();
    assert!(found.contains("open.txt") && found.contains("forbids"), "{found}");
    let in_worktree = [read("private/plan.txt"), read("open.txt")];
    assert_eq!(blocked(&hermes, &["spawn", "--wait", "--worktree"], &in_worktree), [true, false]);
    for request in hermes.model.requests() {
        assert_lacks(&request.body.to_string(), "word PLAN");
    }
    assert_eq!(blocked(&hermes, &["-z"], &[write(SETTINGS)]), [true]);
    assert_contains(&hermes.run(&["context"]).ok(), "deny Bash(git tag:*)");
}

#[test]
fn a_rule_against_reading_holds_for_what_a_wildcard_stands_for() {
    let hermes = with_permissions(json!({"deny": ["Read(./private/**)"]}));
    let calls = [shell("cat */plan.txt"), shell("cat *.txt")];
    assert_eq!(blocked(&hermes, &["-z"], &calls), [true, false]);
}

#[test]
fn a_rule_against_reading_holds_for_the_git_commands_that_print_the_file() {
    let hermes = with_permissions(json!({"deny": ["Read(./private/**)"]}));
    let denied = [
        shell("git show HEAD:private/plan.txt"),
        shell("git -C private show HEAD:private/plan.txt"),
        shell("git -C private blame plan.txt"),
        shell("git grep word private/plan.txt"),
        shell("git log -p -- private/plan.txt"),
    ];
    assert_eq!(blocked(&hermes, &["-z"], &denied), [true; 5]);
    let allowed = [
        shell("git show HEAD:open.txt"),
        shell("git grep private/plan.txt open.txt"),
        shell("git log --oneline -- private/plan.txt"),
        shell("git diff -- . ':!private'"),
    ];
    assert_eq!(blocked(&hermes, &["-z"], &allowed), [false; 4]);
}

#[test]
fn an_ask_rule_asks_together_with_the_other_rules_and_can_be_allowed_for_good() {
    let hermes = with_permissions(json!({"ask": ["Bash(rm *)", "Read(open.txt)"]}));
    let mut agent = ScriptedAgent::new(&hermes);
    let asked = agent.call_for_approval("terminal", json!({"command": "rm -r private"}));
    assert_eq!(asked["rules"], json!(["recursive-delete", "ask: Bash(rm *)"]));
    hermes.run(&["deny", asked["approval_id"].text()]).ok();
    assert_eq!(agent.finish()["status"], "blocked");

    let asked = agent.call_for_approval("read_file", read("open.txt").1);
    hermes.run(&["approve", asked["approval_id"].text(), "--always"]).ok();
    assert_contains(agent.finish()["content"].text(), "word");
    assert_eq!(blocked(&hermes, &["-z"], &[read("open.txt"), shell("rm open.txt")]), [false, true]);
}

#[test]
fn broken_settings_that_may_hold_rules_stop_a_session() {
    let hermes = quiet(&[(SETTINGS, r#"{"permissions": {"deny": ["Bash""#)]);
    assert_contains(&hermes.run(&["-z", "hello"]).exits(1).stderr, SETTINGS);
    assert!(hermes.model.requests().is_empty());
}

#[test]
fn an_agents_patterns_bind_it_and_its_subagents_but_not_its_check() {
    let agents = [
        (
            ".claude/agents/few.md",
            "---\ntools: Bash(git log:*), Edit(docs/**), Write(docs/**), Agent\n---\nA.",
        ),
        (".claude/agents/most.md", "---\ndisallowedTools: Bash(touch *)\n---\nB."),
        (
            ".opencode/agents/last.md",
            "---\npermission:\n  bash: {'*': deny, 'git *': allow, 'git tag*': deny}\n---\nC.",
        ),
    ];
    let hermes = repository(&agents, scripted_calls);
    hermes.configure("delegation: {max_spawn_depth: 2}");
    let run = |agent, calls: &[(&str, Value)]| {
        blocked(&hermes, &["spawn", "--wait", "--check", "true", "--agent", agent], calls)
    };
    let calls = [shell("git log -1"), shell("git log; ls"), write("docs/a.md"), write("src/a.rs")];
    assert_eq!(run("few", &calls), [false, true, false, true]);
    assert_eq!(run("most", &[shell("ls"), shell("touch a")]), [false, true]);
    let calls = [shell("git status"), shell("git tag v1"), shell("ls")];
    assert_eq!(run("last", &calls), [false, true, true]);

    let goal = calls_prompt(&[shell("pwd")]);
    run("few", &[("delegate_task", json!({"goal": goal, "background": false}))]);
    assert_eq!(hermes.model.last(&goal).last_result()["status"], "blocked");
}

#[test]
fn a_commands_disallowed_tools_hold_until_its_work_is_done() {
    let command = "---\ndisallowed-tools: Bash(touch *)\n---\nLook.";
    let hermes = repository(&[(".claude/commands/look.md", command)], |request| {
        match request.messages.last().map(|message| &message.role) {
            Some(Role::Tool) => Reply::text("ok"),
            _ => Reply::shell("touch made"),
        }
    });
    hermes.run(&["-z", "/look"]).exits(0);
    assert_eq!(latest(&hermes).last_result()["status"], "blocked");
    hermes.run(&["-c", "-z", "go on"]).exits(0);
    assert!(hermes.project.join("made").exists());
}

#[test]
fn a_commands_disallowed_tools_begin_with_its_prompt_and_hold_in_a_retry() {
    let command = "---\ndisallowed-tools: Bash(touch *)\n---\nLook.";
    let gate = Gate::new();
    let held = gate.clone();
    let hermes =
        repository(&[(".claude/commands/look.md", command)], move |request| {
            match request.messages.last().map(|message| &message.role) {
                Some(Role::Tool) => Reply::text("ok"),
                _ => Reply::shell(format!("touch made{}", request.step())).after(&held),
            }
        });
    let blocked = || {
        let results = latest(&hermes).results();
        Vec::from_iter(results.iter().map(|result| result["status"] == "blocked"))
    };
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let look = rpc.call("session.expand", json!({"session_id": session, "name": "look"}));
    let seq = rpc.prompt(&session, "first");
    gate.wait_reached(1);
    let mut prompt = json!({"session_id": session, "text": look["text"], "next_turn": true});
    prompt["tool_rules"] = look["tool_rules"].clone();
    rpc.call("session.prompt", prompt.clone());
    prompt["tool_rules"][0]["effect"] = json!("allow");
    rpc.refused("session.prompt", prompt);
    gate.open();
    rpc.wait_quiet(&session, seq);
    assert_eq!(blocked(), [false, true]);

    let asked = hermes.model.requests().len();
    rpc.call("session.rewind", json!({"session_id": session, "retry": true}));
    eventually("the retry's result", || hermes.model.requests().len() == asked + 2);
    assert_eq!(blocked(), [false, true]);
}

#[test]
fn rules_for_what_surrounds_the_project_leave_it_and_its_worktrees_open() {
    let deny = ["Read(../**)", "Edit(../**)", "Edit(~/.*)", "NotebookEdit(*)"];
    let hermes = with_permissions(json!({ "deny": deny }));
    hermes.write(hermes.project.join("../outside.txt"), "word");
    let calls = [read("open.txt"), write("a.txt"), read("../outside.txt")];
    assert_eq!(blocked(&hermes, &["-z"], &calls), [false, false, true]);
    let calls = [read("open.txt"), write("b.txt")];
    assert_eq!(blocked(&hermes, &["spawn", "--wait", "--worktree"], &calls), [false; 2]);
}

#[test]
fn the_value_of_an_option_is_not_a_file_that_is_read() {
    let hermes = with_permissions(json!({"deny": ["Read(private)"]}));
    let calls = [
        shell("grep -A 3 private open.txt"),
        shell("grep -r --exclude-dir private word ."),
        shell("grep -e word private/plan.txt"),
    ];
    assert_eq!(blocked(&hermes, &["-z"], &calls), [false, false, true]);
}

#[test]
fn a_search_leaves_out_every_line_of_a_denied_file_and_none_of_the_others() {
    let hermes = with_permissions(json!({"deny": ["Read(b.txt)"]}));
    for name in ["a", "b", "c"] {
        hermes.write(format!("{name}.txt"), format!("hit {name}1\nhit {name}2\n"));
    }
    let search = ("search_files", json!({"pattern": "hit"}));
    assert_eq!(blocked(&hermes, &["-z"], &[search]), [false]);
    let found = latest(&hermes).last_result().to_string();
    ["hit a1", "hit a2", "hit c1", "hit c2"].iter().for_each(|line| assert_contains(&found, line));
    assert_lacks(&found, "hit b");
}

#[test]
fn a_persons_setup_and_check_are_exempt() {
    let hermes = with_permissions(json!({"deny": ["Read(open.txt)"]}));
    let spawn = ["spawn", "--wait", "--setup", "cp open.txt copy", "--check", "cat open.txt"];
    assert_eq!(blocked(&hermes, &spawn, &[read("copy"), read("open.txt")]), [false, true]);
    assert!(hermes.project.join("copy").exists());
}

#[test]
fn a_command_does_not_bring_along_a_denied_file() {
    let hermes = quiet(&[
        (SETTINGS, r#"{"permissions": {"deny": ["Read(plan.txt)"]}}"#),
        (".claude/commands/look.md", "See @plan.txt and @open.txt now"),
        ("plan.txt", "word PLAN"),
        ("open.txt", "word OPEN"),
    ]);
    hermes.run(&["-z", "/look"]).exits(0);
    let sent = latest(&hermes).body.to_string();
    assert_contains(&sent, "word OPEN");
    assert_lacks(&sent, "word PLAN");
}

#[test]
fn rules_do_not_import_a_denied_file() {
    let hermes = quiet(&[
        (SETTINGS, r#"{"permissions": {"deny": ["Read(./private/**)", "Read(../**)"]}}"#),
        ("CLAUDE.md", "See @private/plan.md and @link.md and @open.md now"),
        ("private/plan.md", "word PLAN"),
        ("open.md", "word OPEN"),
    ]);
    std::os::unix::fs::symlink("private/plan.md", hermes.project.join("link.md")).unwrap();
    hermes.run(&["-z", "hello"]).exits(0);
    let sent = latest(&hermes).body.to_string();
    assert_contains(&sent, "word OPEN");
    assert_contains(&sent, "@private/plan.md is not read");
    assert_lacks(&sent, "word PLAN");
    assert_contains(&passed_over(&hermes, "CLAUDE.md"), "Read(./private/**)");
}

#[test]
fn broken_settings_that_only_allow_do_not_stop_a_session() {
    let hermes = quiet(&[(SETTINGS, r#"{"permissions": {"allow": ["Bash""#)]);
    hermes.run(&["-z", "hello"]).exits(0);
    assert!(!hermes.model.requests().is_empty());
}
