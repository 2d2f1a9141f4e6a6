//! How inline shell gets its arguments, and how guards see it.

use super::*;

/// Has each script as the profile's command `/cN`.
fn with_scripts(scripts: &[&str]) -> Hermes {
    let hermes = quiet(&[("README", "mine")]);
    for (index, script) in scripts.iter().enumerate() {
        let file = hermes.home.join(format!("commands/c{index}.md"));
        hermes.write(file, format!("Output:\n```!\n{script}\n```\n"));
    }
    hermes
}

#[test]
fn an_argument_arrives_as_typed_under_any_quoting() {
    let scripts = [
        "# don't page\necho got $ARGUMENTS",
        "echo \"got $ARGUMENTS\" # it's $1",
        "cat <<'E'\ngot $ARGUMENTS\nE",
        "cat <<E\ndon't\ngot $ARGUMENTS\nE",
        "cat <<-E >/dev/null\n\tdon't\n\tE\necho 'got $ARGUMENTS'",
        "echo \"$(echo 'got $ARGUMENTS')\"",
        "echo $'got $ARGUMENTS'",
        "sh -c 'echo \"got $1\"' sh \"$ARGUMENTS\"",
    ];
    let (hermes, typed) = (with_scripts(&scripts), "it's $(touch P) > README");
    for (index, script) in scripts.iter().enumerate() {
        hermes.run(&["-z", &format!("/c{index} {typed}"), "--yolo"]).exits(0);
        let prompt = latest(&hermes).goal().to_owned();
        assert!(prompt.contains(&format!("got {typed}\n")), "{script}: {prompt}");
    }
    assert!(!hermes.project.join("P").exists());
}

#[test]
fn a_command_that_evaluates_its_arguments_takes_only_plain_ones() {
    let scripts = [
        "bash -c 'echo got $ARGUMENTS'",
        "timeout 9 sh -ec \"echo got $1\"",
        "x=$1; eval \"echo got $x\"",
        "echo \"echo got $1\" | sh",
        "sh <<'E'\necho got $1\nE",
        "awk \"BEGIN { print \\\"got $1\\\" }\"",
        "echo got $(( $1 + 0 ))",
        "[[ $1 -gt 0 ]] && echo got $1",
    ];
    let hermes = with_scripts(&scripts);
    for (index, script) in scripts.iter().enumerate() {
        let run =
            |typed: &str| hermes.run(&["-z", &format!("/c{index} {typed}"), "--yolo"]).exits(0);
        assert!(run("'x[$(touch P)] > README'").stderr.contains("as code"), "{script}");
        run("7");
        assert!(latest(&hermes).goal().contains("got 7\n"), "{script}");
    }
    assert!(!hermes.project.join("P").exists());
    assert_eq!(hermes.read(hermes.project.join("README")), "mine");
}

#[test]
fn an_argument_cannot_end_a_here_document() {
    let hermes = with_scripts(&["cat <<'E'\n$ARGUMENTS\nE"]);
    assert_contains(&hermes.run(&["-z", "/c0 a\nE\ntouch P"]).exits(0).stderr, "here-document");
    assert!(!hermes.project.join("P").exists());
}

#[test]
fn a_guard_hook_sees_the_command_with_its_arguments() {
    let hermes = with_scripts(&["touch $1"]);
    let guard = "if grep -q 'touch secret'; then echo 'not that one' >&2; exit 2; fi";
    let group = json!({"matcher": "Bash", "hooks": [{"type": "command", "command": guard}]});
    hermes.write(".claude/settings.json", json!({"hooks": {"PreToolUse": [group]}}).to_string());
    hermes.run(&["trust", "--yes"]).ok();
    assert_contains(&hermes.run(&["-z", "/c0 secret", "--yolo"]).exits(0).stderr, "not that one");
    hermes.run(&["-z", "/c0 other"]).exits(0);
    assert!(!hermes.project.join("secret").exists() && hermes.project.join("other").exists());
}
