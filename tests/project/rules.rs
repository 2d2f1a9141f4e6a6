//! Rules in layers, their imports, and those that come later.

use std::os::unix::fs::symlink;

use super::*;

fn system_in(hermes: &Hermes, folder: &str) -> String {
    hermes.command(&["-z", "hello"]).current_dir(hermes.project.join(folder)).run().ok();
    latest(hermes).system.clone()
}

fn read(path: &str) -> Value {
    json!({"path": path})
}

#[test]
fn rules_come_from_the_top_down_and_an_override_replaces_only_its_own_folders() {
    let hermes = quiet(&[
        ("AGENTS.md", "rule one"),
        ("CLAUDE.md", "@AGENTS.md\nrule two"),
        ("CLAUDE.local.md", "rule three"),
        ("a/AGENTS.md", "replaced rule"),
        ("a/AGENTS.override.md", "rule four"),
        ("a/b/.claude/CLAUDE.md", "rule five"),
        ("a/b/.claude/rules/deep/x.md", "rule six"),
        ("a/b/c/AGENTS.md", "deeper rule"),
        ("other/AGENTS.md", "rule of a sibling"),
    ]);
    let system = system_in(&hermes, "a/b");
    let rules = Vec::from_iter(
        system.lines().filter(|line| line.contains("rule ") || line.ends_with(" rule")),
    );
    assert_eq!(rules, ["rule one", "rule two", "rule three", "rule four", "rule five", "rule six"]);
}

#[test]
fn imports_are_read_once_and_not_from_code_or_from_secrets() {
    let hermes = quiet(&[
        (
            "CLAUDE.md",
            "See @docs/a.md, `@code.md`, me@code.md, @.env and @gone.md.\n```\n@code.md\n```",
        ),
        ("docs/a.md", "in a: @b.md"),
        ("docs/b.md", "in b: @a.md @../CLAUDE.md @1.md"),
        ("docs/1.md", "@2.md"),
        ("docs/2.md", "@3.md"),
        ("docs/3.md", "fifth @4.md"),
        ("docs/4.md", "sixth"),
        ("code.md", "from code"),
        (".env", "PLAIN=unmasked"),
    ]);
    let system = system_in(&hermes, "");
    for (text, times) in [
        ("in a", 1),
        ("in b", 1),
        ("See @", 1),
        ("fifth", 1),
        ("sixth", 0),
        ("from code", 0),
        ("unmasked", 0),
    ] {
        assert_eq!(system.matches(text).count(), times, "{text} in {system}");
    }
    assert_eq!(
        passed_over(&hermes, "CLAUDE.md"),
        "@.env may hold secrets\nthere is no file @gone.md"
    );
}

#[test]
fn what_leads_out_of_the_project_waits_for_trust() {
    let hermes = quiet(&[("AGENTS.md", "Also @~/mine.md")]);
    hermes.write(hermes.user_home.join("mine.md"), "my own rule");
    hermes.write(hermes.user_home.join("shared/lint/SKILL.md"), "Lints all.");
    hermes.write(".claude/README", "");
    symlink(hermes.user_home.join("shared"), hermes.project.join(".claude/skills")).unwrap();
    let system = system_in(&hermes, "");
    assert!(!system.contains("my own rule") && !system.contains("Lints all"), "{system}");
    assert_contains(&hermes.run(&["trust", "--yes"]).exits(0).stdout, "mine.md");
    let system = system_in(&hermes, "");
    assert!(system.contains("my own rule") && system.contains("lint: Lints all"), "{system}");
}

#[test]
fn a_deeper_folders_rules_arrive_once_at_the_end_of_the_history() {
    let hermes = repository(
        &[
            ("AGENTS.md", "top rule"),
            ("web/AGENTS.md", "web rule @../AGENTS.md"),
            ("web/ui/CLAUDE.md", "ui rule"),
            ("web/ui/a.ts", ""),
            ("api/AGENTS.md", "api rule"),
            ("db/AGENTS.md", "db rule"),
            ("node_modules/x/AGENTS.md", "foreign rule"),
            (".claude/rules/sql.md", "---\npaths: ['**/*.{sql,psql}']\n---\nsql rule"),
            ("a.sql", ""),
        ],
        |request| match request.step() {
            0 | 6 => Reply::call("read_file", read("web/ui/a.ts")).and_shell("ls node_modules/x"),
            1 => Reply::call("write_file", json!({"path": "web/b.ts", "content": ""})),
            2 => Reply::call("read_file", read("a.sql")),
            3 => Reply::shell("(cd api && ls)"),
            _ => Reply::text("ok"),
        },
    );
    hermes.run(&["-z", "work"]).ok();
    hermes.run(&["-c", "-z", "again"]).ok();
    hermes.crash_and_restart();
    hermes.run(&["-c", "-z", "and again"]).ok();

    let requests = hermes.model.requests();
    for (rule, step) in [("web rule", 1), ("ui rule", 1), ("sql rule", 3), ("api rule", 4)] {
        for request in &requests {
            assert_eq!(request.times_told(rule), usize::from(request.step() >= step), "{rule}");
        }
    }
    for pair in requests.windows(2) {
        assert_eq!(pair[0].system, pair[1].system);
        assert!(pair[1].messages.starts_with(&pair[0].messages));
    }
    assert_eq!(latest(&hermes).step(), 7);
    for rule in ["top rule", "db rule", "foreign rule"] {
        assert_eq!(latest(&hermes).times_told(rule), 0, "{rule}");
    }
}

#[test]
fn an_agent_in_a_worktree_gets_deeper_rules_and_those_that_git_ignores() {
    let hermes = repository(
        &[
            (".gitignore", "*.local.md"),
            ("CLAUDE.local.md", "my rule"),
            ("web/AGENTS.md", "web rule"),
        ],
        |request| match request.step() {
            0 => Reply::shell("cd web"),
            _ => Reply::text("ok"),
        },
    );
    hermes.run(&["spawn", "--wait", "--worktree", "work"]).ok();
    assert_contains(&latest(&hermes).system, "my rule");
    assert_eq!(latest(&hermes).times_told("web rule"), 1);
}

#[test]
fn patterns_and_names_need_no_quotes() {
    let hermes = quiet(&[
        (".claude/rules/a.md", "---\npaths: **/*.py\n---\nA."),
        (".claude/rules/b.md", "---\npaths:\n  - *.go # ours\n  - \"x/*\"\n---\nB."),
        (".claude/rules/c.md", "---\npaths: [*.c, *.h]\n---\nC."),
        (".claude/agents/a.md", "---\nname: yes\n---\nAgree."),
    ]);
    let context = hermes.json(&["context"]);
    let paths = Vec::from_iter(context["later_rules"].items().iter().map(|it| &it["paths"]));
    assert_eq!(json!(paths), json!([["**/*.py"], ["*.go", "x/*"], ["*.c", "*.h"]]));
    assert_eq!(context["agents"].column("name"), ["yes"]);
}

#[test]
fn a_deeper_folders_skills_are_listed_and_announced_once() {
    let files = [("m/.claude/skills/deep/SKILL.md", "Dives deep."), ("m/x.txt", "")];
    let hermes = repository(&files, |request| match request.step() {
        0 | 1 => Reply::call("read_file", read("m/x.txt")),
        _ => Reply::text("ok"),
    });
    assert_contains(&hermes.run(&["context"]).ok(), "m/.claude/skills/deep/SKILL.md");
    hermes.run(&["-z", "work"]).ok();
    assert_eq!(latest(&hermes).times_told("deep/SKILL.md): Dives deep."), 1);
}

#[test]
fn the_size_of_rules_follows_the_window_of_the_model_in_use() {
    let half = "Keep to the style.\n".repeat(2000);
    let hermes = quiet(&[("AGENTS.md", &format!("{half}the middle rule\n{half}"))]);
    for (model, is_whole) in [("gpt-4.1", true), ("gpt-4o", false)] {
        hermes.run(&["-z", "hello", "-m", model]).exits(0);
        assert_eq!(latest(&hermes).system.contains("the middle rule"), is_whole, "{model}");
    }
}
