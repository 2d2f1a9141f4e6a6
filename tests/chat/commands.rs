//! The commands with which a person looks at work before it lands, and `/plan` and `/goal`.

use super::going_back::turn;
use super::{IDLE, open};
use crate::rewind::runs_prompts;
use crate::support::*;

#[test]
fn diff_shows_all_turns_together_and_nothing_of_the_persons_or_that_was_undone() {
    let hermes = Hermes::new(runs_prompts);
    let terminal = open(&hermes, &[]);
    terminal.enter("/diff");
    terminal.wait_for("has changed no file");
    turn(&hermes, &terminal, r"run printf 'one\033[2J\n' >a");
    hermes.write("mine", "mine\n");
    turn(&hermes, &terminal, "run echo two >>a; seq 1000000 >long");
    turn(&hermes, &terminal, "run echo three >undone");
    terminal.enter("/undo");
    terminal.enter("/diff");
    let window = terminal.wait_for("2 files, +1000002 -0");
    assert_contains(&window, "added     a (+2 -0)\nadded     long");
    assert_contains(&window, "Some of it is left out");
    assert_contains(&terminal.transcript(), "1 +one␛[2J\n2 +two");
}

#[test]
fn context_says_what_fills_the_window() {
    let hermes = Hermes::with_config("  context_length: 100000", runs_prompts);
    let terminal = open(&hermes, &[]);
    terminal.enter("/context");
    terminal.wait_for("Nothing has been sent");
    turn(&hermes, &terminal, "run seq 3000");
    terminal.enter("/context");
    let window = terminal.wait_for("Past 75.0k");
    for part in ["of 100.0k tokens", "System prompt", "Tool definitions", "Tool results"] {
        assert_contains(&window, part);
    }
    let session = hermes.json(&["sessions", "list"])["sessions"][0].take();
    let report = hermes.rpc().call("session.context", json!({"session_id": session["session_id"]}));
    assert_eq!(report["used"], session["context_tokens"]);
    let parts = report["parts"].items();
    let sum: u64 = parts.iter().map(|part| part["tokens"].as_u64().unwrap()).sum();
    assert!(sum.abs_diff(report["used"].as_u64().unwrap()) <= 3, "{report}");
    assert_eq!(parts.last().unwrap()["largest"].column("name"), ["terminal"]);
}

#[test]
fn clear_copy_effort_and_init() {
    let hermes = Hermes::new(runs_prompts);
    let terminal = open(&hermes, &[]);
    terminal.enter("/copy");
    terminal.wait_for("no reply to copy");
    terminal.enter("/effort hard");
    terminal.wait_for("is none of");
    terminal.enter("/effort High");
    turn(&hermes, &terminal, "think");
    assert_eq!(hermes.model.last("think").body["reasoning_effort"], "high");
    terminal.enter("/effort");
    terminal.wait_for("The effort is high.");
    terminal.enter("/effort default");
    turn(&hermes, &terminal, "less");
    assert_eq!(hermes.model.last("think").body["reasoning_effort"], Value::Null);
    terminal.enter("/copy");
    terminal.wait_for("clipboard.");
    assert_contains(&terminal.raw(), "\x1b]52;c;ZG9uZQ==\x07");

    terminal.enter("/clear");
    terminal.wait_until("an empty screen", |it| it.contains(IDLE) && !it.contains("think"));
    terminal.enter("/init keep it short");
    let request = hermes.model.wait_for(|request| request.is("AGENTS.md"));
    assert!(request.goal().ends_with("keep it short") && request.step() == 0);
}

#[test]
fn review_gives_the_changes_without_the_history_to_a_subagent_that_cannot_write() {
    let hermes = Hermes::new(|request| match (request.is("Review the changes"), request.step()) {
        (true, 0) => Reply::shell("echo spoilt >a"),
        (true, _) => Reply::text("First finding.\n\nSecond finding."),
        (false, _) => runs_prompts(request),
    });
    hermes.write(".env", "TOKEN=an-old-value-of-it\n");
    let terminal = open(&hermes, &[]);
    turn(&hermes, &terminal, "run echo $((40 + 2)) >a; sed -i s/old/new/ .env # aside");
    terminal.enter("/review the arithmetic");
    assert_contains(&terminal.wait_for("reads this review"), "First finding.\n\nSecond finding.");
    let reviewer = hermes.model.last("Review the changes");
    assert_contains(reviewer.goal(), "the arithmetic");
    assert_contains(&reviewer.body.to_string(), r"+42\n");
    for unseen in ["aside", "an-old-value"] {
        assert_lacks(&reviewer.body.to_string(), unseen);
    }
    assert_eq!(hermes.read("a"), "42\n");
    terminal.enter("fix them");
    let request = hermes.model.wait_for(|request| request.last_text() == "fix them");
    assert_eq!(request.times_told("Second finding"), 1);
}

#[test]
fn a_plan_can_run_tests_changes_nothing_and_is_carried_out_on_request() {
    let hermes = Hermes::new(|request| match request.step() {
        0 => Reply::shell(
            "touch made; cp -r . $TMPDIR/copy && cd $TMPDIR/copy && sh test.sh; cd -; mkdir $CARGO_TARGET_DIR && echo built",
        ),
        3 => Reply::shell("touch made"),
        _ => Reply::text("The plan is to make it."),
    });
    hermes.write("test.sh", "echo $((6 * 7)) >result && cat result");
    let terminal = open(&hermes, &[]);
    terminal.enter("/plan make it");
    terminal.wait_for("Carry out this plan?");
    let tested = hermes.model.last("make it").last_result();
    assert_contains(tested["output"].text(), "42");
    assert_contains(tested["output"].text(), "built");
    terminal.press("shorter");
    terminal.wait_for("› shorter");
    terminal.enter("");
    hermes.model.wait_for(|request| request.last_text() == "shorter");
    terminal.wait_for("Carry out this plan?");
    assert_eq!(std::fs::read_dir(&hermes.project).unwrap().count(), 1);
    terminal.enter("");
    eventually("the work", || hermes.project.join("made").exists());
    assert_lacks(&terminal.wait_for(IDLE), "Carry out this plan?");
}

#[test]
fn a_goal_goes_on_until_its_check_passes() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let terminal = open(&hermes, &[]);
    terminal.enter("/goal no check");
    terminal.wait_for("type /goal TEXT --check COMMAND");
    terminal.enter("/goal count --check echo >>tries; test $(wc -l <tries) = 6");
    terminal.wait_for("The goal is reached");
    assert_eq!(hermes.model.requests().len(), 6);
    turn(&hermes, &terminal, "thanks");
    assert_eq!(hermes.read("tries").len(), 6);
}

#[test]
fn a_goal_ends_at_the_limit_on_calls_or_else_pauses_at_its_budget() {
    let hermes = Hermes::with_config("agent: {max_turns: 3}", |_| Reply::text("done"));
    let terminal = open(&hermes, &[]);
    terminal.enter("/goal never --check false");
    terminal.wait_for("not finished after 3 model calls");
    let cost =
        hermes.json(&["sessions", "list"])["sessions"][0]["tokens"]["input"].as_u64().unwrap();
    hermes.model.take_requests();
    terminal.enter(&format!("/budget tokens={}", cost * 4 + 8000));
    terminal.enter("/goal never --check false");
    terminal.wait_for("Paused; /budget raises the cap");
    assert!(hermes.model.requests().len() > 3);
}
