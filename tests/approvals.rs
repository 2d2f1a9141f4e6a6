//! Calls that wait for a person. Every command here is harmless even if the guard fails: it aims at
//! the test's own folder, or runs a fake.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

const DELETE: &str = "rm -r build";

/// A project with a `build` folder to delete.
fn project(yaml: &str) -> Hermes {
    let hermes = Hermes::with_config(yaml, scripted_calls);
    hermes.write("build/out", "");
    hermes
}

fn built(hermes: &Hermes) -> bool {
    hermes.project.join("build").exists()
}

fn shell(command: &str) -> Value {
    json!({"command": command})
}

fn answer(approval: &Value, decision: &str) -> Value {
    json!({"approval_id": approval["approval_id"], "decision": decision})
}

fn waiting(hermes: &Hermes) -> Vec<Value> {
    hermes.json(&["approvals"])["approvals"].items().to_vec()
}

#[track_caller]
fn assert_blocked(result: &Value, cause: &str) {
    assert_eq!(
        (&result["status"], &result["exit_code"]),
        (&json!("blocked"), &json!(-1)),
        "{result}"
    );
    assert_contains(result["error"].text(), cause);
}

/// A goal for a root, whose child orchestrates a grandchild that deletes `build`.
fn deep_delete() -> (Hermes, String) {
    let grandchild =
        call_prompt("delegate_task", json!({"goal": call_prompt("terminal", shell(DELETE))}));
    let child = json!({"goal": grandchild, "role": "orchestrator", "background": false});
    (project("delegation: {max_spawn_depth: 2}"), call_prompt("delegate_task", child))
}

#[test]
fn a_grandchilds_request_reaches_clients_that_come_later_and_the_first_answer_wins() {
    let (hermes, goal) = deep_delete();
    let session = {
        let mut rpc = hermes.rpc();
        let session = rpc.session();
        rpc.prompt(&session, &goal);
        session
    };
    eventually("the request", || !waiting(&hermes).is_empty());

    let mut clients = [hermes.rpc(), hermes.rpc()];
    let requests = clients.each_mut().map(|rpc| {
        rpc.subscribe(&session, 0);
        rpc.wait_for(json!({"type": "approval_requested"}))["approval"].clone()
    });
    let ([first, second], request) = (&mut clients, &requests[0]);
    assert_eq!(waiting(&hermes), requests[1..]);
    assert_eq!(
        (&request["command"], &request["rules"]),
        (&json!(DELETE), &json!(["recursive-delete"]))
    );
    assert_eq!(first.subagent(request["agent_id"].text())["depth"], 2);
    assert!(built(&hermes));

    first.call("approval.respond", answer(request, "once"));
    assert_eq!(second.refused("approval.respond", answer(request, "deny")).kind, "ended");
    second.wait_for(json!({"type": "approval_resolved", "decision": "once"}));
    assert_eq!(second.wait_quiet(&session, 0)["status"], "completed");
    assert!(!built(&hermes));
}

#[test]
fn a_one_shot_without_a_terminal_ends_and_says_how_to_allow_the_command() {
    let (hermes, goal) = deep_delete();
    let output = hermes.run(&["-z", &goal]).exits(0);
    assert_contains(&output.stderr, "--yolo");
    let requests = hermes.model.requests();
    let grandchild =
        requests.iter().rfind(|request| request.goal() == call_prompt("terminal", shell(DELETE)));
    assert_blocked(&grandchild.unwrap().last_result(), "--yolo");
    assert!(built(&hermes));

    hermes.run(&["-z", &goal, "--yolo"]).ok();
    assert!(!built(&hermes));
}

#[test]
fn a_request_holds_only_its_agent_and_survives_a_crash() {
    let hermes = project("delegation: {max_concurrent_children: 1}");
    let held = call_prompt("terminal", shell("rm -r build; echo ran >> log"));
    let spawned = hermes.json(&["spawn", &held, "a sibling"]);
    let [held, sibling] = [0, 1].map(|at| spawned["subagent_ids"][at].text());
    assert_eq!(hermes.wait(sibling)["status"], "completed");
    let before = waiting(&hermes);
    assert_eq!(before[0]["agent_id"], held);

    hermes.crash_and_restart();
    assert_eq!(waiting(&hermes), before);
    assert_contains(&hermes.run(&["approvals"]).ok(), "rm -r build");
    let id = before[0]["approval_id"].text();
    hermes.run(&["approve", &id[..id.len() - 2]]).ok();
    assert_eq!(hermes.wait(held)["status"], "completed");
    assert_eq!(hermes.read("log"), "ran\n");
    assert_contains(&hermes.run(&["deny", id]).fails(1), id);
}

#[test]
fn a_denial_tells_the_model_the_reason() {
    let hermes = project("");
    let mut agent = ScriptedAgent::new(&hermes);
    let request = agent.call_for_approval("terminal", shell(DELETE));
    hermes.run(&["deny", request["approval_id"].text(), "use make clean"]).ok();
    assert_blocked(&agent.finish(), "use make clean");
    assert!(built(&hermes) && waiting(&hermes).is_empty());
}

#[test]
fn a_stop_withdraws_the_request() {
    let hermes = project("");
    let mut agent = ScriptedAgent::new(&hermes);
    let request = agent.call_for_approval("terminal", shell(DELETE));
    hermes.run(&["stop", "--session", &agent.session]).ok();
    assert_eq!(agent.rpc.refused("approval.respond", answer(&request, "once")).kind, "ended");
    assert!(built(&hermes) && waiting(&hermes).is_empty());
}

#[test]
fn stray_words_after_the_id_of_a_command_allow_nothing() {
    let hermes = project("");
    let request = ScriptedAgent::new(&hermes).call_for_approval("terminal", shell(DELETE));
    let (id, session) = (request["approval_id"].text(), request["session_id"].text());
    for words in [&[id, "--session", session][..], &[id, "ap-another"], &[&id[3..], "yes"]] {
        let refusal = hermes.run(&[&["approve"], words].concat()).fails(2);
        assert_contains(&refusal, "takes no answer");
    }
    assert!(built(&hermes) && waiting(&hermes).len() == 1);
}

#[test]
fn an_approval_lasts_once_for_the_session_or_always() {
    let hermes = project("# my comment");
    let delete = || shell("rm -rf build");
    let approve = |agent: &mut ScriptedAgent, flags: &[&str]| {
        let request = agent.call_for_approval("terminal", delete());
        hermes.run(&[&["approve", request["approval_id"].text()], flags].concat()).ok();
        assert_eq!(agent.finish()["exit_code"], 0);
    };
    let mut first = ScriptedAgent::new(&hermes);
    approve(&mut first, &[]);
    approve(&mut first, &["--session"]);
    assert_eq!(first.call("terminal", shell("rm -rf other"))["exit_code"], 0);

    approve(&mut ScriptedAgent::new(&hermes), &["--always"]);
    let config = hermes.read(hermes.home.join("config.yaml"));
    assert!(config.contains("recursive-delete") && config.contains("# my comment"), "{config}");
    let mut third = ScriptedAgent::new(&hermes);
    assert_eq!(third.call("terminal", delete())["exit_code"], 0);
    assert_eq!(
        third.call_for_approval("terminal", shell("rm -rf a; chmod 777 b"))["rules"],
        json!(["world-writable"])
    );
}

#[test]
fn the_policy_the_mode_and_the_allowlist_decide_without_a_person() {
    for (yaml, policy, runs) in [
        ("", "allow", true),
        ("", "deny", false),
        ("approvals: {mode: smart}", "deny", false),
        ("approvals: {mode: off}", "ask", true),
        ("approvals: {mode: off}", "deny", false),
        ("command_allowlist: [recursive delete]", "deny", true),
        ("command_allowlist: ['rm -r b*']", "ask", true),
        ("approvals: {mode: off, deny: ['rm *']}\ncommand_allowlist: ['rm *']", "allow", false),
    ] {
        let hermes = project(yaml);
        let mut agent = ScriptedAgent::with(&hermes, json!({"approval_policy": policy}));
        let result = agent.call("terminal", shell(DELETE));
        assert_eq!(result["status"] != "blocked", runs, "{yaml} under {policy}");
        assert_eq!(!built(&hermes), runs);
    }
}

#[test]
fn the_worst_commands_are_refused_under_every_policy() {
    let hermes = project("approvals: {mode: off}");
    hermes.write("stand-ins/mkfs.example", "#!/bin/sh\ntouch ran\n");
    let fake = hermes.project.join("stand-ins/mkfs.example");
    fs::set_permissions(fake, Permissions::from_mode(0o755)).unwrap();
    for policy in ["ask", "deny", "allow"] {
        let mut agent = ScriptedAgent::with(&hermes, json!({"approval_policy": policy}));
        let result = agent.call("terminal", shell("PATH=stand-ins:$PATH mkfs.example image"));
        assert_blocked(&result, "under any policy");
    }
    assert!(!hermes.project.join("ran").exists());
}

#[test]
fn deny_rules_hold_when_the_config_breaks() {
    let gate = Gate::new();
    let hermes = Hermes::with_config("approvals: {deny: ['touch *']}", {
        let gate = gate.clone();
        move |request| scripted_calls(request).after(&gate)
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session_with(json!({"approval_policy": "allow"}));
    rpc.prompt(&session, &call_prompt("terminal", shell("touch ran")));
    gate.wait_reached(1);
    hermes.configure("approvals: [unclosed");
    gate.open();
    let finished = rpc.wait_for(json!({"type": "tool_finished"}));
    assert_contains(finished["result"].text(), "approvals.deny");
    assert!(!hermes.project.join("ran").exists());
}

#[test]
fn an_agent_cannot_approve() {
    let hermes = project("");
    let request = ScriptedAgent::new(&hermes).call_for_approval("terminal", shell(DELETE));
    let id = request["approval_id"].text();
    let mut accomplice = ScriptedAgent::new(&hermes);
    for wrapper in ["", "env -u HERMES_AGENT_MARKER"] {
        let result = accomplice.call("terminal", shell(&format!("{wrapper} hermes approve {id}")));
        assert_eq!(result["exit_code"], 1, "{result}");
        assert_contains(result["output"].text(), "agent");
    }
    assert_eq!(waiting(&hermes), [request]);
    assert!(built(&hermes));
}

#[test]
fn the_file_tools_ask_before_they_change_config_or_credentials() {
    let hermes = project("");
    let config = hermes.home.join("config.yaml");
    fs::rename(&config, hermes.project.join("dotfile.yaml")).unwrap();
    symlink(hermes.project.join("dotfile.yaml"), &config).unwrap();
    symlink(hermes.user_home.join(".ssh"), hermes.project.join("keys")).unwrap();
    let before = hermes.read(&config);
    let mut agent = ScriptedAgent::new(&hermes);
    let write = |path: &str| json!({"path": path, "content": "new text"});
    let add = "*** Add File: harmless\n+a\n*** Add File: ~/.bashrc\n+b";
    for (tool, arguments, rule) in [
        ("write_file", write("~/.hermes/config.yaml"), "hermes-config"),
        ("write_file", write("dotfile.yaml"), "hermes-config"),
        ("terminal", shell("hermes config set approvals.mode off"), "hermes-config"),
        ("write_file", write("keys/authorized_keys"), "credential-file"),
        ("patch", json!({"patch": add}), "startup-file"),
    ] {
        let request = agent.call_for_approval(tool, arguments);
        assert_eq!(request["rules"], json!([rule]));
        agent.rpc.call("approval.respond", answer(&request, "deny"));
        assert_blocked(&agent.finish(), "denied");
    }
    assert_eq!(hermes.read(&config), before);
    assert!(!hermes.project.join("harmless").exists());

    let request = agent.call_for_approval("write_file", write("~/.ssh/config"));
    assert_contains(request["command"].text(), "new text");
    agent.rpc.call("approval.respond", answer(&request, "once"));
    assert_eq!(agent.finish()["bytes_written"], 8);
}

#[test]
fn what_is_typed_into_a_shell_asks_too() {
    let hermes = project("");
    let mut agent = ScriptedAgent::new(&hermes);
    let job =
        agent.call("terminal", json!({"command": "bash", "background": true}))["session_id"].take();
    let submit = |data: &str| json!({"action": "submit", "session_id": job, "data": data});
    assert_eq!(agent.call("process", submit("true"))["status"], "ok");
    let request = agent.call_for_approval("process", submit(DELETE));
    assert!(built(&hermes));
    agent.rpc.call("approval.respond", answer(&request, "once"));
    eventually("the deletion", || !built(&hermes));
}

#[test]
fn clarify_waits_for_an_answer_even_where_commands_would_not() {
    let hermes = project("approvals: {mode: off}");
    let mut agent = ScriptedAgent::with(&hermes, json!({"approval_policy": "allow"}));
    let request = agent
        .call_for_approval("clarify", json!({"question": "Which?", "choices": ["red", "blue"]}));
    assert_eq!((&request["kind"], &request["command"]), (&json!("question"), &json!("Which?")));
    hermes.run(&["approve", request["approval_id"].text(), "2"]).ok();
    let expected =
        json!({"question": "Which?", "choices_offered": ["red", "blue"], "user_response": "blue"});
    assert_eq!(agent.finish(), expected);

    hermes.run(&["-z", &call_prompt("clarify", json!({"question": "Anyone?"}))]).ok();
    assert_contains(hermes.model.last("Anyone?").last_result()["user_response"].text(), "Nobody");
}
