//! A command that asks to leave the sandbox.

use crate::support::*;

const SANDBOX: &str = "terminal:\n  backend: sandbox";

fn leave(command: &str) -> Value {
    json!({"command": command, "leave_sandbox": "it needs the home"})
}

fn respond(agent: &mut ScriptedAgent<'_>, approval: &Value, decision: &str) -> Value {
    let answer = json!({"approval_id": approval["approval_id"], "decision": decision});
    agent.rpc.call("approval.respond", answer);
    agent.finish()
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn it_runs_outside_only_once_allowed_and_no_variable_crosses_either_way() {
    let hermes = Hermes::with_config(SANDBOX, scripted_calls);
    let mut agent = ScriptedAgent::with_env(&hermes, &[]);
    agent.output("mkdir sub; cd sub; export INSIDE=1");
    let command = "echo ${PWD##*/} $INSIDE >~/made; export OUTSIDE=1; cd /";
    let approval = agent.call_for_approval("terminal", leave(command));
    assert_contains(approval["reason"].text(), "it needs the home");
    assert_contains(approval["command"].text(), "outside the sandbox in /");
    assert_eq!(respond(&mut agent, &approval, "deny")["status"], "blocked");
    assert!(!hermes.user_home.join("made").exists());

    let approval = agent.call_for_approval("terminal", leave(command));
    assert_eq!(respond(&mut agent, &approval, "always")["exit_code"], 0);
    assert_eq!(hermes.read(hermes.user_home.join("made")), "sub\n");
    assert_eq!(agent.output("echo ${PWD##*/} $INSIDE $OUTSIDE"), "sub 1");
    assert_eq!(agent.call("terminal", leave(command))["exit_code"], 0);
    let other = agent.call_for_approval("terminal", leave("rm -r ~/made"));
    assert_eq!(other["rules"][1], "recursive-delete");
    assert!(hermes.model.last(&agent.name).body.to_string().contains("leave_sandbox"));
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn skipping_approvals_does_not_open_the_sandbox_and_a_pattern_covers_one_plain_command() {
    let allowlist = "command_allowlist: ['leave-sandbox: touch *']";
    for (flag, config) in [
        ("--approvals=allow", ""),
        ("--approvals=ask", "approvals: {mode: 'off'}"),
        ("--approvals=deny", ""),
    ] {
        let hermes =
            Hermes::with_config(&format!("{SANDBOX}\n{allowlist}\n{config}"), scripted_calls);
        let commands = ["mkdir ~/a", "touch x; mkdir ~/b", "touch $(mkdir ~/c)", "touch ../home/d"];
        let goal = calls_prompt(&commands.map(|command| ("terminal", leave(command))));
        hermes.run(&[flag, "-z", &goal]);
        assert_eq!(json!(hermes.model.last(&goal).results()).column("exit_code"), [-1, -1, -1, 0]);
        assert_eq!(
            ["a", "b", "c", "d"].map(|it| hermes.user_home.join(it).exists()),
            [false, false, false, true]
        );
    }
}

#[test]
fn a_session_without_a_sandbox_is_not_told_of_it() {
    let hermes = Hermes::new(scripted_calls);
    let mut agent = ScriptedAgent::new(&hermes);
    assert_lacks(&hermes.model.last(&agent.name).body.to_string(), "sandbox");
    assert_eq!(agent.call("terminal", leave("true"))["exit_code"], 0);
}
