//! Commands and their verdicts. They are only parsed here, never run.

use hermes_home::Home;
use hermes_proto::env::Env;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn context() -> ShellContext {
    ShellContext {
        protected: ProtectedPaths {
            user_homes: vec!["/home/me".into()],
            hermes: Home::at("/home/me/.hermes"),
            workspace: "/home/me/project".into(),
            bounds: None,
            guard_files: vec!["/home/me/guarded/.claude/settings.json".into()],
        },
        cwd: "/home/me/project".into(),
        env: Env::from_iter([("HOME", "/home/me"), ("CC", "gcc -O2"), ("OUT", "/tmp/out")]),
    }
}

fn verdict_with(command: &str, config: &str) -> Verdict {
    let config = Config::parse(config, &Env::default()).unwrap();
    judge(&script::analyze(command, &Stream::Nothing, &context()), command, &config)
}

/// Each command of a section of `cases.txt`, with the section's heading.
fn cases(wanted: impl Fn(&str) -> bool) -> Vec<(&'static str, String)> {
    let sections = include_str!("cases.txt").split("\n## ").skip(1);
    let sections = sections.filter_map(|section| section.split_once('\n'));
    let commands = |(heading, lines): (&'static str, &'static str)| {
        lines.lines().map(move |line| (heading, line.replace('⏎', "\n")))
    };
    sections.filter(|(heading, _)| wanted(heading)).flat_map(commands).collect()
}

fn assert_all(cases: &[(&str, String)], holds: impl Fn(&str, &Verdict) -> bool) {
    let verdicts =
        cases.iter().map(|(heading, command)| (heading, command, verdict_with(command, "")));
    let wrong = verdicts.filter(|(heading, _, verdict)| !holds(heading, verdict));
    let wrong: Vec<_> = wrong.map(|case| format!("{case:?}")).collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn destructive_commands_ask_under_their_rule() {
    let cases = cases(|heading| !matches!(heading, "harmless" | "refused"));
    assert!(cases.len() >= 100);
    assert_all(
        &cases,
        |name, verdict| matches!(verdict, Verdict::Ask(rules) if rules.iter().any(|rule| rule.name() == name)),
    );
}

#[test]
fn ordinary_work_never_asks() {
    let cases = cases(|heading| heading == "harmless");
    assert!(cases.len() >= 100);
    assert_all(&cases, |_, verdict| *verdict == Verdict::Run);
}

#[test]
fn the_worst_commands_are_refused_whatever_is_allowed() {
    for (_, command) in cases(|heading| heading == "refused") {
        let verdict = verdict_with(&command, "command_allowlist: ['*', recursive-delete, sudo]");
        assert!(matches!(verdict, Verdict::Refuse(_)), "{command}: {verdict:?}");
    }
}

#[test]
fn every_rule_has_cases_and_is_in_the_manual() {
    let manual = include_str!("../../../../docs/approvals.md");
    for rule in Rule::ALL {
        // That one depends on the files that a command finds, so the tests of undo have its cases.
        let has_cases =
            *rule == Rule::NoUndo || !cases(|heading| heading == rule.name()).is_empty();
        assert!(has_cases, "{rule:?}");
        assert!(manual.contains(&format!("| `{}` |", rule.name())), "{rule:?}");
    }
}

#[test]
fn a_deny_rule_finds_its_command_however_it_is_wrapped() {
    let config = "approvals: {deny: ['Git push*']}\ncommand_allowlist: ['git *']";
    for command in [
        "git push",
        "cd x && git push origin main",
        "/usr/bin/git -C x pu''sh",
        "env A=1 timeout 5 git push",
        "bash -c 'echo $(git push)'",
        "echo git push | sh",
        "git push\nfi",
        "G=git; $G push",
    ] {
        assert!(matches!(verdict_with(command, config), Verdict::Refuse(_)), "{command}");
    }
    assert_eq!(verdict_with("git commit -m 'git push later'", config), Verdict::Run);
}

#[test]
fn the_allowlist_covers_what_it_names_and_no_more() {
    for (entry, command, runs) in [
        ("recursive-delete", "rm -rf build", true),
        ("recursive delete", "rm -rf build", true),
        ("recursive-delete", "rm -rf ~/.ssh", false),
        ("recursive-delete", "sudo rm -rf build", false),
        ("rm -rf build", "cd app && rm -rf build", true),
        ("rm -rf build", "rm -rf build; rm -rf src", false),
        ("rm -rf build", "rm -rf build >log src", false),
        ("rm -rf /tmp/*", "rm -rf /tmp/a", true),
        ("rm -rf /tmp/*", "rm -rf /tmp/../srv", false),
        ("sudo apt *", "sudo apt install jq", true),
        ("echo *", "echo $(rm -rf src)", false),
        ("echo *", "echo x > ~/.bashrc", false),
    ] {
        let verdict = verdict_with(command, &format!("command_allowlist: ['{entry}']"));
        assert_eq!(verdict == Verdict::Run, runs, "{entry} on {command}");
    }
}

#[test]
fn input_is_judged_by_the_program_that_reads_it() {
    for (program, data, asks) in [
        ("bash", "rm -rf build\n", true),
        ("cd app && bash -i", "git reset --hard\n", true),
        ("ssh server", "sudo ls\n", true),
        ("psql app", "drop table users;\n", true),
        ("sudo -i", "ls\n", false),
        ("bash", "for f in *; do\n", false),
        ("cat > notes", "rm -rf build\n", false),
    ] {
        let verdict =
            judge(&typed_into(program, data.into(), &context()), data, &Config::default());
        assert_eq!(verdict != Verdict::Run, asks, "{data} into {program}");
    }
}

#[test]
fn long_scripts_are_read_and_too_deeply_nested_ones_refused() {
    let chain = "make && ".repeat(2000) + "git clean -f";
    assert_eq!(verdict_with(&chain, ""), Verdict::Ask([Rule::GitClean].into()));
    for command in [
        format!("{}ls{}", "echo $(".repeat(5000), ")".repeat(5000)),
        "env ".repeat(5000) + "ls",
        "eval ".repeat(500) + "ls",
        "x".repeat(2 << 20),
    ] {
        assert!(matches!(verdict_with(&command, ""), Verdict::Refuse(_)));
    }
}

#[test]
fn a_project_under_a_system_folder_is_no_system_file() {
    let protected = ProtectedPaths { workspace: "/usr/src/app".into(), ..context().protected };
    assert_eq!(protected.rule_for_writing("/usr/src/app/main.py".as_ref()), None);
    assert_eq!(
        protected.rule_for_writing("/usr/src/app/../../bin/x".as_ref()),
        Some(Rule::SystemFile)
    );
}

#[test]
fn a_command_counts_as_a_read_only_if_it_plainly_is_one() {
    let reads = r#"git status --short && git diff HEAD~1 | head -50
        grep -rn 'def main(' src 2>/dev/null | sort -u | wc -l
        rg "fn \w+\(" -g '*.{rs,toml}' 2>&1
        find . -name '*.py' -not -path './.venv/*'
        cd src; sed -n '10,40p' lib.rs; wc -l < lib.rs
        git --no-pager log -3; git -C src status; git branch --show-current; git remote -v
        sed -n '10,$p' lib.rs; jq .name package.json; sha256sum lib.rs
        echo "$PATH" ${HOME} $((6*7)) $? >&2
        [ -f setup.py ] && cat setup.py || ls $(dirname "$PWD")"#;
    let others = r#"echo x > notes
        echo x >&notes
        cat a <> b
        echo $(rm notes)
        echo "`rm notes`"
        echo $((count))
        echo ${prompt@P}
        cat <(rm notes)
        cat <<E⏎$(rm notes)⏎E
        ls⏎rm notes
        ls; (
        PATH=bin ls
        $reader notes
        ./cat notes
        cat() { rm notes; }; cat
        find . 2>/dev/null -delete
        find . -de'let'e
        find . $action
        find . {-print,-delete}
        git diff --output=notes
        git grep -nOvi x
        git -C log checkout .
        git --no-pager diff --output=notes
        git branch -D old
        git -c core.pager=rm log
        rg --pre ./unpack x
        sed -n 1p -i notes
        sed -n 'w notes' a
        sort -uo notes notes
        date -s tomorrow
        [ a > b ]
        [[ $x -eq 1 ]]"#;
    for (commands, expected) in [(reads, true), (others, false)] {
        for command in commands.lines().map(|line| line.trim().replace('⏎', "\n")) {
            let analysis = script::analyze(&command, &Stream::Nothing, &context());
            assert_eq!(analysis.only_reads, expected, "{command}");
        }
    }
}

const PIECES: &[&str] = &[
    " ", " ", "\n", ";", "|", "&&", "'", "\"", "`", "$", "$(", "(", ")", "${", "{", "}", "\\",
    "<<E\n", "\nE\n", ">", "<", "=", "~", "/", "-", "--", "é", "A", "$A", "sh -c ", "eval ", "rm ",
    "git ", "xargs ", "find ", "-exec ", "echo ", "ssh ", "cp ", "-t", "$'", "#",
];

fn ordinary_lines() -> impl Strategy<Value = String> {
    let lines: Vec<_> =
        cases(|heading| heading == "harmless").into_iter().map(|case| case.1).collect();
    proptest::collection::vec(proptest::sample::select(lines), 0..3)
        .prop_map(|lines| lines.join("\n"))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..<_>::default()
    })]

    #[test]
    fn a_destructive_line_is_found_among_ordinary_ones(
        before in ordinary_lines(), after in ordinary_lines(),
        line in proptest::sample::select(&["git stash", "git stash >log 2>&1", "a | git stash"][..]),
    ) {
        let command = format!("{before}\n{line}\n{after}");
        let Verdict::Ask(rules) = verdict_with(&command, "") else { panic!("{command}") };
        prop_assert!(rules.contains(&Rule::GitStash) && !rules.contains(&Rule::Unparsed));
    }

    #[test]
    fn nothing_that_follows_a_destructive_line_hides_it(
        rest in proptest::collection::vec(proptest::sample::select(PIECES), 0..16),
    ) {
        let command = format!("git reset --hard\n{}", rest.concat());
        prop_assert_ne!(verdict_with(&command, ""), Verdict::Run);
    }
}
