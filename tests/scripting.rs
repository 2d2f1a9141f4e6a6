//! What a script can require of a one-shot, and what it is told.

use crate::rewind::runs_prompts;
use crate::support::*;

const SCHEMA: &str = r#"{"type": "object", "required": ["count"]}"#;

#[test]
fn a_failed_check_goes_back_to_the_agent_until_it_passes() {
    let hermes = Hermes::new(|request| {
        match request.last_text().contains("is missing") && request.step() == 1 {
            true => Reply::shell("touch made"),
            false => Reply::text("done"),
        }
    });
    let check = "test -e made || { echo it is missing; false; }";
    let outcome = hermes.json(&["-z", "make it", "--check", check]);
    assert_eq!(
        outcome["check"],
        json!({"command": check, "passed": true, "attempts": 2, "output": ""})
    );
    assert_eq!(hermes.model.requests()[0].times_told(check), 1);

    std::fs::remove_file(hermes.project.join("made")).unwrap();
    assert_eq!(hermes.json(&["-c", "-z", "a question"])["check"], Value::Null);
}

#[test]
fn a_check_that_never_passes_fails_the_run() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let stderr = hermes.run(&["-z", "try", "--check", "echo 3 failed; exit 4"]).exits(1).stderr;
    assert_contains(&stderr, "3 failed\nerror: the check");
    assert_eq!(hermes.model.take_requests().len(), 3);
    let once = hermes.run(&["-z", "try", "--check", "false", "--check-retries", "0", "--json"]);
    assert_eq!(once.exits(1).json()["check"]["attempts"], 1);
    assert_lacks(
        &hermes.run(&["-z", "try", "--check", "no-such-program"]).exits(1).stderr,
        "resume",
    );
}

#[test]
fn the_check_runs_after_subagents_in_the_background_have_ended() {
    let latch = Latch::new();
    let goal = format!("run {}; touch made", latch.command());
    let hermes = Hermes::new(runs_prompts);
    let prompt = call_prompt("delegate_task", json!({"goal": goal, "background": true}));
    let running = hermes.start(&["-z", &prompt, "--check", "test -e made", "--events"]);
    running.wait_for(r#""status":"waiting""#);
    latch.open();
    let events = running.finish().exits(0).json_lines();
    assert_eq!(events.last().unwrap()["outcome"]["check"]["attempts"], 1);
}

#[test]
fn a_check_outlives_a_crash() {
    let (hermes, latch) = (Hermes::new(|_| Reply::text("done")), Latch::new());
    let check = format!("{}; false", latch.command());
    let running = hermes.start(&["-z", "try", "--check", &check, "--check-retries", "0", "--json"]);
    latch.wait_reached(1);
    hermes.kill_daemon();
    latch.open();
    assert_eq!(running.finish().exits(1).json()["check"]["passed"], false);
}

#[test]
fn with_a_schema_stdout_has_fitting_json_or_nothing() {
    let hermes = Hermes::new(|request| match (request.goal(), request.step()) {
        ("count", 1) => Reply::text("Here:\n```json\n{\"count\": 3}\n```"),
        _ => Reply::text("three"),
    });
    hermes.write("schema.json", SCHEMA);
    assert_eq!(
        hermes.run(&["-z", "count", "--output-schema", "schema.json"]).ok(),
        "{\"count\":3}\n"
    );
    assert_eq!(hermes.json(&["-z", "count", "--output-schema", SCHEMA])["output"]["count"], 3);
    let failed = hermes.run(&["-z", "ramble", "--output-schema", SCHEMA]).exits(1);
    assert_eq!(failed.stdout, "");
    assert_contains(&failed.stderr, "does not fit");
}

#[test]
fn max_turns_limits_the_model_calls_of_that_prompt_alone() {
    let hermes = Hermes::with_config("agent: {max_turns: 4}", |request| {
        Reply::shell(format!("echo {}", request.step()))
    });
    for (limit, calls) in [(&["--max-turns", "2"][..], 2), (&["-c"], 4), (&["--max-turns", "6"], 6)]
    {
        let outcome = hermes.run(&[&["-z", "loop", "--json"], limit].concat()).exits(1).json();
        assert_eq!(outcome["status"], "max_iterations");
        assert_eq!(hermes.model.take_requests().len(), calls);
    }
}

#[test]
fn it_works_in_the_folder_that_it_is_given() {
    let hermes = Hermes::new(runs_prompts);
    hermes.write("sub dir/file", "");
    let first = hermes.json(&["-C", "sub dir", "-z", "run touch made"]);
    assert!(hermes.project.join("sub dir/made").exists());
    hermes.run(&["-z", "elsewhere"]).ok();
    let again = hermes.json(&["chat", "-C", "sub dir", "-c", "-q", "more"]);
    assert_eq!(again["session_id"], first["session_id"]);
    assert_contains(&hermes.run(&["-C", "missing", "-z", "x"]).fails(1), "cannot work in missing");
}

#[test]
fn events_are_lines_of_json_from_the_prompt_to_the_end_however_it_ends() {
    let (hermes, latch) = (Hermes::new(runs_prompts), Latch::new());
    let events = Value::from(hermes.run(&["-z", "run echo hi", "--events"]).exits(0).json_lines());
    assert_eq!(events.column("seq"), Vec::from_iter(1..=events.items().len()));
    assert!(events.column("type").contains(&json!("tool_finished")));
    assert_eq!(events.items().last().unwrap()["outcome"]["answer"], "done");

    let running = hermes.start(&["-c", "-z", &format!("run {}", latch.command()), "--events"]);
    running.wait_for("tool_started");
    running.signal(nix::sys::signal::Signal::SIGTERM);
    let events = running.finish().exits(130).json_lines();
    assert_eq!(events[0]["type"], "message_queued");
    assert_eq!(events.last().unwrap()["outcome"]["status"], "interrupted");
}

#[test]
fn refused_calls_of_any_agent_are_listed() {
    let hermes = Hermes::new(runs_prompts);
    assert_eq!(hermes.json(&["-z", "run true"])["denied"], json!([]));
    let push = "git push --force origin main";
    let delegate = ("delegate_task", json!({"goal": format!("run {push}")}));
    let outcome = hermes.json(&["-z", &calls_prompt(&[shell(push), delegate])]);
    let own = json!({
        "agent_id": outcome["session_id"], "tool": "terminal", "preview": push, "blocked_by": "policy",
    });
    assert_eq!(outcome["denied"][0], own);
    assert!(outcome["denied"][1]["agent_id"].text().starts_with("sa-"));

    let write = call_prompt("write_file", json!({"path": "a", "content": ""}));
    assert_eq!(
        hermes.json(&["-z", &write, "--read-only"])["denied"].column("blocked_by"),
        ["rule"]
    );
}

#[test]
fn a_refusal_is_said_in_words_whatever_caused_it() {
    let hermes = Hermes::new(runs_prompts);
    let write = call_prompt("write_file", json!({"path": "a", "content": ""}));
    let stderr = hermes.run(&["-z", &write, "--read-only"]).exits(0).stderr;
    assert_contains(&stderr, "1 refused call, starting with write_file");
}

#[test]
fn bad_requirements_are_refused_before_any_request() {
    let hermes = Hermes::new(runs_prompts);
    for (flags, code, cause) in [
        (["--max-turns", "0"], 2, "--max-turns"),
        (["--check", " "], 1, "the check is empty"),
        (["--check", &format!("echo {KEY}")], 1, "holds a secret"),
        (["--output-schema", "missing.json"], 2, "cannot read"),
        (["--output-schema", r#"{"type": 5}"#], 1, "not a valid JSON Schema"),
    ] {
        assert_contains(&hermes.run(&[&["-z", "x"], &flags[..]].concat()).fails(code), cause);
    }
    assert_contains(&hermes.run(&["-z", "x", "-r"]).fails(2), "-r needs a session");
    hermes.terminal(&["--check", "true"]).exits(2);
    assert!(hermes.model.requests().is_empty());
    assert_eq!(hermes.json(&["sessions", "list"])["sessions"], json!([]));
}
