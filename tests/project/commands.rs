//! Skills and commands, and what `/NAME` makes of them.

use super::*;

fn sent(hermes: &Hermes, line: &str) -> String {
    hermes.run(&["-z", line]).ok();
    latest(hermes).goal().to_owned()
}

#[test]
fn arguments_fill_a_template_as_its_own_program_counts_them() {
    let hermes = quiet(&[
        (".claude/commands/all.md", "---\nargument-hint: [a] [b]\n---\n<$ARGUMENTS>"),
        (".claude/commands/new.md", "<$0|$1|$ARGUMENTS[2]|$5>"),
        (".claude/commands/old.md", "<$1|$2> for $1.50 or $150"),
        (".claude/commands/named.md", "---\narguments: [from, to]\n---\n<$to|$from>"),
        (".claude/commands/git/none.md", "Commit."),
        (".opencode/command/rest.md", "<$1|$2>"),
        (".agents/skills/fix/SKILL.md", "<$ARGUMENTS>\n```sh\necho $1\n```"),
    ]);
    hermes.write(hermes.home.join("commands/mine.md"), "<mine $1>");
    hermes.write(hermes.home.join("commands/all.md"), "the profile's");
    for (line, part) in [
        ("/all it's \"a b\" $1", "<it's \"a b\" $1>"),
        ("/new a \"b c\" d", "<a|b c|d|$5>"),
        ("/old a b", "<a|b> for $1.50 or $150"),
        ("/old a b c", "Arguments: a b c"),
        ("/named x y", "<y|x>"),
        ("/git:none now", "Commit.\n\nArguments: now"),
        ("/none", "Commit.\n</command>"),
        ("/rest a b c", "<a|b c>"),
        ("/rest a", "<a|>"),
        ("/fix the bug", "<the bug>\n```sh\necho $1"),
        ("/mine x", "<mine x>"),
    ] {
        assert_contains(&sent(&hermes, line), part);
    }
    assert_eq!(sent(&hermes, "/tmp is full"), "/tmp is full");
}

#[test]
fn inline_shell_waits_for_trust_and_gets_arguments_only_as_text() {
    let template =
        "A: !`touch ran; printf '[%s]' $ARGUMENTS` B: !`echo \"$1\" '$1' | awk '{print $1}'`";
    let hermes = quiet(&[(".claude/commands/show.md", template)]);
    let output = hermes.run(&["-z", "/show x"]).exits(0);
    assert_contains(&output.stderr, "hermes trust");
    assert!(!hermes.project.join("ran").exists());

    hermes.run(&["trust", "--yes"]).ok();
    let prompt = sent(&hermes, "/show $(touch${IFS}a) it's ;touch b !`date`");
    assert_contains(&prompt, "A: [$(touch${IFS}a)][it's][;touch][b][!`date`] B: $(touch${IFS}a)\n");
    assert!(!hermes.project.join("a").exists() && !hermes.project.join("b").exists());

    hermes.write(".claude/commands/show.md", "!`touch changed`");
    sent(&hermes, "/show");
    assert!(!hermes.project.join("changed").exists());
}

#[test]
fn inline_shell_has_no_more_rights_than_the_session() {
    let hermes = quiet(&[("keep/a", "")]);
    hermes.configure("approvals: {deny: ['touch denied']}");
    let template =
        "!`touch denied` !`rm -rf keep` !`echo $MY_TOKEN; exit 3`\n```!\ntouch made\n```";
    hermes.write(hermes.home.join("commands/try.md"), template);
    for restriction in [&["-t", "file"][..], &["--read-only"]] {
        hermes.run(&[&["-z", "/try"], restriction].concat()).ok();
        assert!(!hermes.project.join("made").exists());
    }
    let output = hermes.command(&["-z", "/try"]).env("MY_TOKEN", "abcd1234efgh5678").run().exits(0);
    for part in ["approvals.deny", "needs approval", "exited with 3"] {
        assert_contains(&output.stderr, part);
    }
    assert_contains(latest(&hermes).goal(), "[redacted:MY_TOKEN]");
    let exists = |name| hermes.project.join(name).exists();
    assert_eq!([exists("denied"), exists("keep/a"), exists("made")], [false, true, true]);
}

#[test]
fn a_template_brings_files_of_the_project_along() {
    let hermes = quiet(&[
        (".claude/commands/check.md", "Hold @$1 against @docs/style.md and @~/diary.md."),
        ("docs/style.md", "the style"),
        ("a.rs", "the code"),
    ]);
    hermes.write(hermes.user_home.join("diary.md"), "my diary");
    let prompt = sent(&hermes, "/check a.rs");
    assert!(prompt.contains("the style") && prompt.contains("the code"), "{prompt}");
    assert_lacks(&prompt, "my diary");
}

#[test]
fn a_projects_skills_reach_the_model_in_place_of_the_profiles() {
    let hermes = repository(
        &[
            (
                ".claude/skills/ship/SKILL.md",
                "---\ndescription: Ours\n---\nRun ${CLAUDE_SKILL_DIR}/go.",
            ),
            (
                ".claude/skills/wipe/SKILL.md",
                "---\ndisable-model-invocation: true\n---\nWipes all.",
            ),
        ],
        |request| match request.step() {
            0 => Reply::call("skill_view", json!({"name": "ship"}))
                .and_call("skill_view", json!({"name": "wipe"})),
            _ => Reply::text("ok"),
        },
    );
    hermes.write(hermes.home.join("skills/ship/SKILL.md"), "The profile's.");
    assert_contains(&sent(&hermes, "/wipe"), "Wipes all.");
    let request = latest(&hermes);
    assert_contains(&request.system, "ship: Ours");
    assert!(!request.system.contains("wipe") && !request.system.contains("The profile's"));
    assert_contains(request.results()[0]["content"].text(), ".claude/skills/ship/go.");
    assert_contains(request.results()[1]["error"].text(), "only a person");
}

#[test]
fn the_chat_completes_and_sends_a_command_and_shows_only_what_was_typed() {
    let hermes = quiet(&[
        (".claude/commands/triage.md", "---\ndescription: Sorts a report\n---\nSort $1 well."),
        (".claude/commands/plan.md", "Plan in our way."),
        (".claude/commands/review.md", "Review in our way."),
    ]);
    let terminal = hermes.terminal(&[]);
    terminal.wait_for("test-model");
    terminal.press("/tri");
    terminal.wait_for("Sorts a report");
    terminal.enter("\t42");
    hermes.model.wait_for(|request| request.is("Sort 42 well."));
    assert_lacks(&terminal.wait_for("› /triage 42"), "well");
    for (line, text) in [("/project:plan", "Plan in our way."), ("/review", "Review in our way.")] {
        terminal.enter(line);
        hermes.model.wait_for(|request| request.times_told(text) == 1);
    }
}
