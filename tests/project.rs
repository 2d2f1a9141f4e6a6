//! A repository as other programs' users have set it up: rules, skills, commands, agents and config.

mod agents;
mod commands;
mod config;
mod inline_shell;
mod permissions;
mod rules;

use crate::support::*;

/// A repository with these files.
fn repository(
    files: &[(&str, &str)],
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Hermes {
    let hermes = Hermes::new(script);
    files.iter().for_each(|(path, text)| hermes.write(path, text));
    let commit = "git init -q && git add -A && git -c user.name=T -c user.email=t@example.com \
                  commit -q --allow-empty -m one";
    hermes.program("sh").args(["-c", commit]).run().ok();
    hermes
}

fn quiet(files: &[(&str, &str)]) -> Hermes {
    repository(files, |_| Reply::text("ok"))
}

fn latest(hermes: &Hermes) -> std::sync::Arc<Request> {
    hermes.model.requests().pop().expect("the model was asked nothing")
}

/// The reasons for which `hermes context` passes over a file, or parts of it.
fn passed_over(hermes: &Hermes, file: &str) -> String {
    let context = hermes.json(&["context"]);
    let its = context["passed_over"].items().iter().filter(|it| it["file"].text().ends_with(file));
    Vec::from_iter(its.map(|it| it["reason"].text())).join("\n")
}

#[test]
fn context_shows_what_is_loaded_from_where_and_what_is_not_and_starts_no_daemon() {
    let hermes = quiet(&[
        ("AGENTS.md", "Top. See @docs/style.md"),
        ("CLAUDE.md", "The same again."),
        ("docs/style.md", "Tabs."),
        ("web/AGENTS.md", "Use pnpm."),
        (".agents/skills/ship/SKILL.md", "Ship it."),
        (".claude/commands/ship.md", "Lost to the skill."),
        (".claude/commands/git/state.md", "Now: !`git status`"),
        (
            ".claude/agents/critic.md",
            "---\ndescription: Finds faults\ntools: Read\n---\nFind them.",
        ),
        (".hermes/config.yaml", "approvals: {deny: ['git push*']}\nmodel: other\n"),
        (".mcp.json", r#"{"mcpServers": {"docs": {"command": "docs-server"}}}"#),
    ]);
    let shown = hermes.run(&["context"]).ok();
    let shown = Vec::from_iter(shown.split(' ').filter(|word| !word.is_empty())).join(" ");
    for line in [
        "docs/style.md 5 characters, imported by AGENTS.md",
        "works there\n web/AGENTS.md",
        "ship .agents/skills/ship/SKILL.md",
        "/git:state .claude/commands/git/state.md",
        "critic .claude/agents/critic.md: read_file",
        "approvals.deny git push*",
        "CLAUDE.md AGENTS.md comes first",
        ".claude/commands/ship.md `ship` is taken by .agents/skills/ship/SKILL.md",
        "state.md it has inline shell, and that waits for `hermes trust`",
        "a project cannot set model",
        ".mcp.json the MCP server `docs` waits",
    ] {
        assert_contains(&shown, line);
    }
    assert!(hermes.try_rpc().is_none());
    hermes.run(&["trust", "--yes"]).ok();
    assert_eq!(hermes.json(&["context"])["mcp_servers"].column("name"), ["docs"]);
    assert_eq!(passed_over(&hermes, "state.md"), "");
}

#[test]
fn a_broken_or_huge_definition_costs_only_itself_and_is_named() {
    let hermes = quiet(&[
        (".claude/agents/good.md", "---\ndescription: Works\n---\nWork."),
        (".claude/agents/open.md", "---\ntools: [Read\n---\nWork."),
        (".codex/agents/torn.toml", "name = \"torn\"\ndescription = \"a"),
        (".claude/commands/good.md", "Do good."),
        (".claude/commands/huge.md", &"word ".repeat(300_000)),
        (".claude/skills/odd/SKILL.md", "---\nname: odd\n"),
    ]);
    let output = hermes.run(&["-z", "/good"]).exits(0);
    for file in
        ["open.md", "torn.toml (it is not valid TOML", "huge.md (it is larger", "odd/SKILL.md"]
    {
        assert_contains(&output.stderr, file);
    }
    assert_contains(latest(&hermes).goal(), "Do good.");
    assert_contains(&latest(&hermes).system, "good: Works");
    assert_contains(&hermes.run(&["-z", "/huge"]).fails(1), "huge.md is not loaded");
    assert_contains(
        &hermes.run(&["spawn", "x", "--agent", "open"]).fails(1),
        "open.md is not loaded",
    );
}

#[test]
fn each_format_reads_the_same_however_it_was_saved() {
    let files = [
        ("AGENTS.md", "Top.\n@more.md\n"),
        ("more.md", "More.\n"),
        (".claude/rules/go.md", "---\npaths:\n  - \"*.go\"\n---\nVet.\n"),
        (".claude/commands/a.md", "---\ndescription: Does a\n---\nDo a.\n"),
        (".claude/skills/b/SKILL.md", "---\ndescription: Does b\n---\nDo b.\n"),
        (
            ".claude/agents/c.md",
            "---\ndescription: Does c\ntools: Read\nread_only: \"true\"\n---\nC.\n",
        ),
        (".codex/agents/d.toml", "description = 'Does d'\ndeveloper_instructions = '''\nD.\n'''\n"),
        (".hermes/config.yaml", "worktree: 'yes'\nbudget:\napprovals:\n  deny:\n    - rm *\n"),
    ];
    let hermes = quiet(&files);
    let clean = hermes.json(&["context"]);
    assert_eq!(clean["passed_over"], json!([]));
    assert_eq!(clean["agents"].column("read_only"), [true, false]);
    let marked = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |text: &str| marked(text).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for save in [&|text: &str| marked(text).into_bytes(), &utf16] as [&dyn Fn(&str) -> Vec<u8>; 2] {
        files.iter().for_each(|(path, text)| hermes.write(path, save(text)));
        assert_eq!(hermes.json(&["context"]), clean);
    }
}

#[test]
fn without_project_files_a_request_says_nothing_of_them() {
    let hermes = quiet(&[]);
    hermes.run(&["-z", "hello"]).ok();
    let body = latest(&hermes).body.to_string();
    for part in ["\"agent\"", "Named agents", "Project instructions"] {
        assert_lacks(&body, part);
    }
}
