//! `check`, `output_schema` and `setup`: what Hermes does around a subagent's own work.

use crate::support::*;

fn result(hermes: &Hermes, args: &[&str]) -> Value {
    hermes.run(&[&["spawn", "--wait", "--json"], args].concat()).json()["results"][0].take()
}

#[test]
fn a_failed_check_goes_back_to_the_child_and_the_entry_has_the_verdict() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell("mkdir sub; cd sub; export SKIP=1"),
        2 => Reply::shell("touch ../made"),
        step => Reply::text(format!("claim {step}")),
    });
    let check = "test -z \"$SKIP\" && ls made";
    let entry = result(&hermes, &["make it", "--check", check]);
    assert_eq!((entry["status"].text(), entry["summary"].text()), ("completed", "claim 3"));
    assert_eq!(
        entry["check"],
        json!({"command": check, "passed": true, "attempts": 2, "output": "made"})
    );
    let requests = hermes.model.requests();
    assert_contains(&requests[0].system, check);
    assert_contains(&requests[2].last_text(), "No such file");
    assert_eq!(requests[3].results().len(), 2);
}

#[test]
fn a_check_that_keeps_failing_fails_the_task_after_two_more_tries() {
    let hermes = Hermes::new(|request| match (request.goal(), request.step()) {
        ("top", 0) => Reply::delegate(json!({"goal": "lie", "check": "echo 3 tests fail; exit 7"})),
        _ => Reply::text("all done"),
    });
    hermes.run(&["-z", "top"]).ok();
    let entry = &hermes.model.last("top").last_result()["results"][0];
    assert_eq!(
        (entry["status"].text(), entry["check"]["output"].text()),
        ("failed", "3 tests fail")
    );
    assert_contains(entry["error"].text(), "exited with 7");
    assert_eq!(hermes.model.requests_of("lie").len(), 3);

    let shown =
        hermes.run(&["spawn", "once", "--check", "false", "--check-retries", "0", "--wait"]);
    assert_contains(&shown.exits(1).stdout, "check failed: false");
    assert_eq!(hermes.model.requests_of("once").len(), 1);
}

#[test]
fn a_check_is_under_the_same_approvals_and_rights() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("build/kept", "");
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    let tasks = json!([{"goal": "one", "check": "rm -rf build"}]);
    let spawned =
        lead.rpc.call("subagent.spawn", json!({"session_id": lead.session, "tasks": tasks}));
    let approval = lead.rpc.wait_for(json!({"type": "approval_requested"}))["approval"].take();
    assert_eq!(approval["command"], "rm -rf build");
    hermes.run(&["deny", approval["approval_id"].text()]).ok();
    let entry = lead.rpc.wait_ended(spawned["subagent_ids"][0].text());
    assert_contains(entry["error"].text(), "was not allowed: a person denied it");
    assert_eq!(hermes.model.requests_of("one").len(), 1);
    assert!(hermes.project.join("build/kept").exists());

    let mut lead =
        ScriptedAgent::named_with(&hermes, "lead", json!({"toolsets": ["file", "delegation"]}));
    let refusal = lead.delegate(json!({"goal": "two", "setup": "touch escaped"}));
    assert_contains(refusal["error"].text(), "you lack the `terminal` tool");
}

#[test]
fn the_next_daemon_takes_over_a_setup_and_a_check() {
    let (setup, check) = (Latch::new(), Latch::new());
    let hermes = Hermes::new(|_| Reply::text("done"));
    let checking = format!("echo all; {}; echo green", check.command());
    let args = ["spawn", "work", "--setup", &setup.command(), "--check", &checking];
    let id = hermes.json(&args)["subagent_ids"][0].take();
    for latch in [&setup, &check] {
        latch.wait_reached(1);
        hermes.crash_and_restart();
        latch.open();
    }
    assert_eq!(hermes.wait(id.text())["check"]["output"], "all\ngreen");
    assert_eq!([setup.arrivals().len(), check.arrivals().len()], [1, 1]);
    assert_eq!(hermes.model.last("work").times_told("unknown"), 0);
}

#[test]
fn a_crash_of_the_supervisor_too_runs_a_check_again_but_not_a_setup() {
    let (setup, check) = (Latch::new(), Latch::new());
    let hermes = Hermes::new(|_| Reply::text("done"));
    let args = ["spawn", "work", "--setup", &setup.command(), "--check", &check.command()];
    let id = hermes.json(&args)["subagent_ids"][0].take();
    setup.wait_reached(1);
    assert!(hermes.model.requests().is_empty());
    hermes.crash_both_and_restart();
    check.wait_reached(1);
    hermes.crash_both_and_restart();
    check.wait_reached(2);
    check.open();
    assert_eq!(hermes.wait(id.text())["check"]["attempts"], 1);
    assert_eq!((setup.arrivals().len(), hermes.model.requests().len()), (1, 1));
    assert_contains(&hermes.model.last("work").last_text(), "outcome is unknown");
}

#[test]
fn a_failed_setup_fails_the_task_without_a_model_call() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let entry = result(&hermes, &["work", "--setup", "echo no such package; exit 3"]);
    assert_eq!(entry["status"], "failed");
    assert!(entry["error"].text().ends_with("exited with 3\nno such package"), "{entry}");
    assert!(hermes.model.requests().is_empty());
}

#[test]
fn a_stop_ends_a_running_check() {
    let (hermes, latch) = (Hermes::new(|_| Reply::text("done")), Latch::new());
    let id = hermes.json(&["spawn", "work", "--check", &latch.command()])["subagent_ids"][0].take();
    let pid = latch.wait_reached(1)[0];
    hermes.run(&["stop", id.text()]).ok();
    assert!(!is_alive(pid));
    assert_eq!(hermes.wait(id.text())["status"], "interrupted");
}

#[test]
fn a_result_must_fit_its_schema() {
    let hermes = Hermes::new(|request| {
        Reply::text(
            ["Three.", r#"{"count": 0}"#, "Here:\n```json\n{\"count\": 3}\n```"][request.step()],
        )
    });
    let task = "- goal: count\n  output_schema:\n    type: object\n    required: [count]\n    \
                additionalProperties: false\n    properties:\n      count: {type: integer, minimum: 1}\n";
    hermes.write("tasks.yaml", task);
    let entry = result(&hermes, &["--tasks", "tasks.yaml"]);
    assert_eq!((&entry["output"], &entry["check"]["attempts"]), (&json!({"count": 3}), &json!(3)));
    let requests = hermes.model.requests();
    assert_contains(&requests[0].system, r#""minimum":1"#);
    assert_contains(&requests[1].last_text(), "not JSON");
    assert_contains(&requests[2].last_text(), "/count");

    let entry = result(&hermes, &["list", "--output-schema", r#"{"type": "array"}"#]);
    assert_eq!((&entry["status"], &entry["output"]), (&json!("failed"), &Value::Null));
}

#[test]
fn a_list_among_words_is_taken_whole() {
    let hermes = Hermes::new(|_| Reply::text(r#"Here: [{"a": 1}]. Done."#));
    let entry = result(&hermes, &["list", "--output-schema", r#"{"type": "array"}"#]);
    assert_eq!(entry["output"], json!([{"a": 1}]));
}

#[test]
fn an_invalid_schema_or_one_that_points_at_a_file_refuses_the_spawn() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    hermes.write("other.json", "{}");
    let file = format!("file://{}", hermes.project.join("other.json").display());
    for schema in [json!({"type": "thing"}), json!({"$ref": file}), json!([1])] {
        hermes.write(
            "tasks.json",
            json!([{"goal": "a"}, {"goal": "b", "output_schema": schema}]).to_string(),
        );
        let error = hermes.run(&["spawn", "--tasks", "tasks.json"]).fails(1);
        assert_contains(&error, "task 1: `output_schema`");
    }
    assert!(hermes.model.requests().is_empty());
}

#[test]
fn a_parent_model_chooses_only_among_the_allowed_models() {
    let hermes = Hermes::new(scripted_calls);
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    let refusal = lead.delegate(json!({"goal": "child", "model": "cheap"}));
    assert_contains(refusal["error"].text(), "allowed_models is empty");
    assert_lacks(&hermes.model.last("lead").body["tools"].to_string(), r#""model""#);

    hermes.configure("delegation: {allowed_models: [cheap, clever]}");
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    assert_contains(&hermes.model.last("lead").body["tools"].to_string(), r#"["cheap","clever"]"#);
    let refusal =
        lead.delegate(json!({"tasks": [{"goal": "child"}, {"goal": "child", "model": "dear"}]}));
    assert_contains(refusal["error"].text(), "task 1: `model` must be one of");
    assert!(hermes.model.requests_of("child").is_empty());
    lead.delegate(json!({"goal": "child", "model": "cheap", "background": false}));
    assert_eq!(hermes.model.last("child").body["model"], "cheap");
}
