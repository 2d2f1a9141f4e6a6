//! `execute_code`. These need `python3`.

use crate::support::*;

const ASKS: &str = "from hermes_tools import terminal
open('runs', 'a').write('x')
print(terminal('rm -rf a').get('status'), terminal('rm -rf b').get('status'))";

fn run(agent: &mut ScriptedAgent, code: &str) -> Value {
    agent.call("execute_code", json!({ "code": code }))
}

fn next_approval(agent: &mut ScriptedAgent, command: &str) -> Value {
    let asks = |event: &Value| {
        event["type"] == "approval_requested" && event["approval"]["command"] == command
    };
    agent.rpc.wait_until("the script to ask", asks)["approval"]["approval_id"].clone()
}

#[test]
fn a_script_calls_tools_and_only_what_it_prints_is_shown() {
    let hermes = Hermes::new(scripted_calls);
    let code = "from hermes_tools import *
print('start', end=' ')
write_file('big.txt', 'é\\n' * 50000)
terminal('export WORD=kept')
print(read_file('big.txt', limit=1)['total_lines'], terminal('echo $WORD')['output'])";
    let outcome = {
        let mut agent = ScriptedAgent::new(&hermes);
        agent.rpc.turn(&agent.session, &calls_prompt(&[("execute_code", json!({ "code": code }))]))
    };
    let result = hermes.model.requests().last().unwrap().last_result();
    assert_eq!(result["output"], "start 50000 kept", "{result}");
    assert_eq!(result["tool_calls_made"], 4);
    assert_contains(&outcome.to_string(), "big.txt");
}

#[test]
fn a_project_may_have_a_module_named_like_a_standard_one() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("token.py", "");
    hermes.write("own.py", "WORD = 'found'");
    let result = run(&mut ScriptedAgent::new(&hermes), "import own; print(own.WORD)");
    assert_eq!(result["output"], "found", "{result}");
}

#[test]
fn a_script_is_held_to_its_agents_rights_and_to_its_limits() {
    let config = "code_execution:\n  max_tool_calls: 2\napprovals:\n  deny: ['echo no']";
    let hermes = Hermes::with_config(config, scripted_calls);
    let mut agent =
        ScriptedAgent::with(&hermes, json!({"toolsets": ["code_execution", "terminal"]}));
    let code = "from hermes_tools import *
for result in write_file('a', 'b'), terminal('echo no'), terminal('true'): print(result['error'])
1 / 0";
    let result = run(&mut agent, code);
    for part in ["not available", "approvals.deny", "max_tool_calls", "line 3", "ZeroDivisionError"]
    {
        assert_contains(result["output"].text(), part);
    }
    assert_eq!(result["status"], "error");

    hermes.configure("code_execution:\n  timeout: 1");
    let sleeper = Sleeper::new();
    let result =
        run(&mut agent, &format!("import hermes_tools\nhermes_tools.terminal('{sleeper}')"));
    assert_eq!(result["status"], "timeout");
    sleeper.wait_gone();
}

#[test]
fn a_call_that_needs_approval_waits_within_the_one_run() {
    let hermes = Hermes::new(scripted_calls);
    ["a/file", "b/file"].iter().for_each(|path| hermes.write(path, ""));
    let mut agent = ScriptedAgent::new(&hermes);
    agent.begin(("execute_code", json!({ "code": ASKS })));
    for (command, decision) in [("rm -rf a", "once"), ("rm -rf b", "deny")] {
        let id = next_approval(&mut agent, command);
        agent.rpc.call("approval.respond", json!({"approval_id": id, "decision": decision}));
    }
    assert_eq!(agent.finish()["output"], "None blocked");
    assert!(!hermes.project.join("a").exists() && hermes.project.join("b").exists());
    assert_eq!(hermes.read("runs"), "x");

    let mut unattended = ScriptedAgent::with(&hermes, json!({"approval_policy": "deny"}));
    assert_eq!(run(&mut unattended, ASKS)["output"], "blocked blocked");
}

#[test]
fn a_crash_or_a_stop_while_a_script_waits_cuts_it_off() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("a/file", "");
    let mut agent = ScriptedAgent::new(&hermes);
    agent.begin(("execute_code", json!({ "code": ASKS })));
    next_approval(&mut agent, "rm -rf a");
    hermes.crash_and_restart();
    agent.reconnect();
    assert_contains(agent.finish()["error"].text(), "outcome unknown");
    assert_eq!(hermes.read("runs"), "x");

    let mut other = ScriptedAgent::new(&hermes);
    other.begin(("execute_code", json!({ "code": ASKS })));
    next_approval(&mut other, "rm -rf a");
    other.rpc.call("session.stop", json!({"session_id": other.session}));
    assert_eq!(hermes.json(&["approvals"])["approvals"], json!([]));
    assert!(hermes.project.join("a").exists());
    assert_eq!(hermes.processes(), [hermes.daemon_pid()]);
}
