//! What stays protected when the person changes the repository while a sandboxed process runs.

use super::git::{agent_in, repository};
use super::sh;
use crate::support::*;

/// Leaves a process running that waits for the person's change and for `path` to be read-only, and
/// then runs `script`. Returns what that printed. No command starts meanwhile, since that would
/// mount everything anew.
fn after_change(
    hermes: &Hermes,
    agent: &mut ScriptedAgent,
    change: &str,
    path: &str,
    script: &str,
) -> String {
    let signals = hermes.project.join(".git/signals");
    let folder = signals.display();
    agent.output(format!(
        "mkdir {folder}; (until [ -e {folder}/go ]; do sleep 0.01; done
         for _ in $(seq 500); do [ -w {path} ] || break; sleep 0.01; done
         {script}; touch {folder}/done) >/tmp/said 2>&1 &"
    ));
    sh(hermes, &format!("{change}; touch {folder}/go"));
    eventually("the script to end", || signals.join("done").exists());
    agent.output(format!("rm -r {folder}; cat /tmp/said"))
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_protected_path_that_the_person_replaces_stays_read_only() {
    let fixture = repository("");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    // The settings are younger than the sandbox.
    agent.background(Sleeper::new().to_string());
    sh(hermes, "mkdir .claude; echo 1 | tee .mcp.json >.claude/a");
    for (change, file) in [
        ("git remote add origin ../none; git config a.b c", ".git/config"),
        ("echo 2 >new; mv new .mcp.json", ".mcp.json"),
        ("mv .mcp.json old; echo 3 >.mcp.json", ".mcp.json"),
        ("rm -r .claude; mkdir .claude; echo 2 >.claude/a", ".claude/a"),
        ("rm -r .git/hooks; mkdir .git/hooks; echo : >.git/hooks/a", ".git/hooks/a"),
    ] {
        let said = after_change(hermes, &mut agent, change, file, &format!("echo '#x' >>{file}"));
        assert_contains(&said, "Read-only file system");
        assert_lacks(&hermes.read(file), "#x");
    }
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_worktree_that_the_person_adds_stays_registered() {
    for (setup, folder) in [(":", "project"), ("git worktree add -q ../linked", "linked/api")] {
        let fixture = repository("");
        let hermes = &fixture.hermes;
        sh(hermes, setup);
        let mut agent = agent_in(hermes, &hermes.scratch(folder));
        let add = "git worktree add -q ../hotfix; touch ../hotfix/fix; git -C ../hotfix add fix";
        let record = format!("{}/.git/worktrees/hotfix", hermes.project.display());
        let script = "git worktree prune; git commit -q --allow-empty -m own && echo committed";
        assert_contains(&after_change(hermes, &mut agent, add, &record, script), "committed");
        assert_eq!(sh(hermes, "git -C ../hotfix status --short"), "A  fix\n", "{folder}");
    }
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn one_command_can_add_use_and_remove_a_worktree_of_its_own() {
    let fixture = repository("");
    let script = "git worktree add -q /tmp/try && git -C /tmp/try commit -q --allow-empty -m tried \
                  && git worktree remove /tmp/try && git worktree list | wc -l";
    assert_eq!(fixture.agent().output(script), "1");
}
