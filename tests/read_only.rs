//! Agents that may change no file.

use std::os::unix::fs::MetadataExt;

use crate::support::*;

fn write() -> (&'static str, Value) {
    ("write_file", json!({"path": "made", "content": "x"}))
}

fn commands_read_and_cannot_write(config: &str) {
    let hermes = Hermes::with_config(config, scripted_calls);
    hermes.write("a", "old\n");
    hermes.program("sh").args(["-c", "git init -q && git add a && echo new >a"]).run().ok();
    let changed_at =
        || hermes.project.join("a").metadata().map(|a| (a.ctime(), a.ctime_nsec())).unwrap();
    let before = changed_at();
    let mut agent =
        ScriptedAgent::with(&hermes, json!({"read_only": true, "approval_policy": "allow"}));
    assert_contains(&agent.output("git status -s && git diff | grep new 2>/dev/null"), "+new");
    assert_eq!(agent.output("t=$(mktemp); echo kept >$t; touch $t; cat $t"), "kept");
    agent.output("mkdir -p ${CARGO_TARGET_DIR:?} ${GOCACHE:?}");
    for command in [
        "echo x >>a",
        "touch made",
        "rm a",
        "mv a made",
        "mkdir made",
        "ln -s a made",
        "truncate -s0 a",
        "chmod 600 a",
        "touch a",
        "git checkout a",
        "t=$(mktemp -u); ln -s $PWD/a $t; echo x >$t",
    ] {
        assert_ne!(agent.shell(command)["exit_code"], 0, "{command}");
    }
    for command in ["git push ../none", "cd . && git -C . push ../none", "cargo publish --offline"]
    {
        assert_contains(&agent.shell(command).to_string(), "you are read-only");
    }
    let script = json!({"code": "import hermes_tools\nprint(hermes_tools.write_file('made', ''))\nopen('made', 'w')"});
    let result = agent.call("execute_code", script);
    assert_contains(result["output"].text(), "you are read-only");
    assert_eq!(result["status"], "error");
    assert_eq!(changed_at(), before);
    assert!(!hermes.project.join("made").exists());
}

#[test]
fn commands_read_and_cannot_write_on_this_machine() {
    commands_read_and_cannot_write("");
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn commands_read_and_cannot_write_in_the_sandbox() {
    commands_read_and_cannot_write("terminal:\n  backend: sandbox");
}

#[test]
fn tools_that_write_are_neither_offered_nor_run() {
    let hermes = Hermes::new(scripted_calls);
    let memory = ("memory", json!({"target": "user", "action": "add", "content": "x"}));
    let prompt = calls_prompt(&[write(), memory]);
    hermes.run(&["-z", &prompt, "--read-only"]).ok();
    let request = hermes.model.last(&prompt);
    assert!(request.offers("terminal") && !request.offers("patch"));
    assert_contains(&request.system, "# Read-only");
    assert_eq!(request.results().len(), 2);
    request
        .results()
        .iter()
        .for_each(|result| assert_contains(result["error"].text(), "read-only"));

    hermes.run(&["-c", "-z", &calls_prompt(&[write()])]).ok();
    assert!(!hermes.project.join("made").exists());
    hermes.run(&["-c", "-z", &calls_prompt(&[write()]), "--read-only=false"]).ok();
    assert_eq!(hermes.read("made"), "x");
}

#[test]
fn no_descendant_can_lift_it() {
    let hermes = Hermes::with_config("delegation:\n  max_spawn_depth: 2", scripted_calls);
    let inner = calls_prompt(&[write(), shell("touch made")]);
    let outer = calls_prompt(&[("delegate_task", json!({"goal": inner, "read_only": false}))]);
    let task = json!([{"goal": outer, "role": "orchestrator", "read_only": "yes"}]);
    hermes.write(hermes.scratch("tasks.json"), task.to_string());
    hermes
        .run(&["spawn", "--wait", "--tasks", hermes.scratch("tasks.json").to_str().unwrap()])
        .ok();
    assert_eq!(hermes.model.last(&inner).results().len(), 2);
    hermes.run(&["spawn", "--wait", "--read-only", &inner]).ok();
    assert!(!hermes.project.join("made").exists());
}

#[test]
fn it_reaches_a_subagent_that_is_running() {
    let (hermes, latch) = (Hermes::new(scripted_calls), Latch::new());
    let mut agent = ScriptedAgent::new(&hermes);
    let id = agent.spawn(&[shell(latch.command()), write(), shell("touch made")]);
    latch.wait_reached(1);
    agent.rpc.call("session.update", json!({"session_id": agent.session, "read_only": true}));
    latch.open();
    assert_eq!(agent.rpc.wait_ended(&id)["status"], "completed");
    assert!(!hermes.project.join("made").exists());
}

#[test]
fn plan_turns_it_on_and_off_in_chat() {
    let hermes = Hermes::new(scripted_calls);
    let terminal = hermes.terminal(&[]);
    terminal.wait_for("test-model");
    let read_only = || hermes.json(&["sessions", "list"])["sessions"][0]["read_only"].clone();
    terminal.enter("/plan");
    terminal.wait_until("the mode", |window| {
        window.contains("read-only") && window.contains("until /plan")
    });
    assert_eq!(read_only(), true);
    terminal.enter("/plan");
    terminal.wait_for("can be changed again");
    assert_eq!(read_only(), false);
}
