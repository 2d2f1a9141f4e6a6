//! The hooks of prompts, endings, compactions and waits.

use super::*;

fn answering() -> Hermes {
    Hermes::new(|_| Reply::text("done"))
}

#[test]
fn context_comes_with_the_start_and_with_each_prompt() {
    let hermes = answering();
    hermes.configure(
        r#"hooks: {pre_llm_call: [{command: "echo '{\"context\": \"from Python\"}'"}]}"#,
    );
    let prompt = format!("{}; echo on this branch", recorder(&hermes));
    trust_hooks(
        &hermes,
        &[("SessionStart", "startup", "echo at the start"), ("UserPromptSubmit", "", &prompt)],
    );
    hermes.run(&["-z", "first"]).ok();
    hermes.run(&["-c", "-z", "second"]).ok();
    let sent = hermes.model.last("first");
    let counts =
        ["at the start", "on this branch", "from Python"].map(|text| sent.times_told(text));
    assert_eq!(counts, [1, 2, 2]);
    assert_eq!(json!(inputs(&hermes)).column("prompt"), ["first", "second"]);
}

#[test]
fn a_refused_prompt_reaches_no_model() {
    let hermes = answering();
    trust_hooks(&hermes, &[("UserPromptSubmit", "", GUARD)]);
    assert_contains(
        &hermes.run(&["-z", "something forbidden"]).fails(1),
        "refused the prompt: not that",
    );
    hermes.run(&["-c", "-z", "fine"]).ok();
    assert_eq!(hermes.model.requests().len(), 1);
    assert_eq!(hermes.model.last("fine").times_told("forbidden"), 0);
}

#[test]
fn a_hook_sends_roots_and_subagents_back_to_work() {
    let hermes = answering();
    let once = format!(
        r#"tee -a {} | grep -q '"stop_hook_active":true' || {{ echo run the tests >&2; exit 2; }}"#,
        hermes.scratch("inputs").display()
    );
    let start = answer(json!({"additionalContext": "be brief"}));
    trust_hooks(
        &hermes,
        &[("Stop", "", &once), ("SubagentStop", "", &once), ("SubagentStart", "", &start)],
    );
    hermes.run(&["-z", "root"]).ok();
    assert_eq!(hermes.model.requests_of("root").len(), 2);
    assert_contains(&hermes.model.last("root").last_text(), "> run the tests");
    let input = &inputs(&hermes)[0];
    assert_eq!(input["last_assistant_message"], "done");
    assert_contains(&hermes.read(input["transcript_path"].text()), r#""text":"done""#);

    let child = hermes.spawn("child");
    assert_eq!(hermes.wait(&child)["api_calls"], 2);
    assert_eq!(hermes.model.last("child").times_told("be brief"), 1);
    assert_eq!(input_of(&hermes, "SubagentStop")["agent_id"], child);
}

#[test]
fn a_hook_that_is_never_content_is_overruled_and_that_is_said() {
    let hermes = answering();
    trust_hooks(&hermes, &[("Stop", "", r#"echo '{"decision": "block", "reason": "more"}'"#)]);
    assert_contains(&hermes.run(&["-z", "go"]).exits(0).stderr, "8 times and is overruled");
    assert_eq!(hermes.model.requests().len(), 9);
}

#[test]
fn pre_verify_runs_only_after_edits_and_three_times() {
    let more = r#"hooks: {pre_verify: [{command: "echo '{\"action\": \"continue\", \"message\": \"verify\"}'"}]}"#;
    let hermes = Hermes::with_config(more, scripted_calls);
    hermes.run(&["-z", "just talk"]).ok();
    assert_eq!(hermes.model.take_requests().len(), 1);
    hermes.run(&["-z", &call_prompt("write_file", json!({"path": "a", "content": "x"}))]).ok();
    assert_eq!(hermes.model.take_requests().len(), 5);
}

#[test]
fn the_person_is_told_of_what_waits() {
    let hermes = Hermes::new(scripted_calls);
    let record = recorder(&hermes);
    let watch = json!([{"command": format!("sh -c '{record}'")}]);
    hermes.configure(&format!(
        "hooks: {{pre_approval_request: {watch}, post_approval_response: {watch}}}"
    ));
    trust_hooks(&hermes, &[("Notification", "permission_prompt", &record)]);
    let mut agent = ScriptedAgent::new(&hermes);
    let approval = agent.call_for_approval("terminal", json!({"command": "echo x >> ~/.bashrc"}));
    assert_contains(input_of(&hermes, "Notification")["message"].text(), "echo x >> ~/.bashrc");
    assert_eq!(
        input_of(&hermes, "pre_approval_request")["extra"]["pattern_keys"],
        approval["rules"]
    );
    respond(&mut agent, &approval, "deny");
    assert_eq!(input_of(&hermes, "post_approval_response")["extra"]["choice"], "deny");
}

#[test]
fn the_hooks_that_watch_get_their_own_input() {
    let hermes = answering();
    let record = recorder(&hermes);
    let events =
        ["on_session_start", "on_session_end", "post_llm_call", "subagent_start", "subagent_stop"];
    let watch = json!([{"command": format!("sh -c '{record}'")}]);
    let hooks: Value = events.iter().map(|event| (*event, watch.clone())).collect();
    hermes.configure(&format!("hooks: {hooks}"));
    trust_hooks(&hermes, &[("SessionEnd", "", &record)]);
    hermes.run(&["-z", "root"]).ok();
    assert_eq!(input_of(&hermes, "on_session_start")["extra"]["model"], "test-model");
    assert_eq!(input_of(&hermes, "on_session_end")["extra"]["completed"], true);
    assert_eq!(input_of(&hermes, "post_llm_call")["extra"]["user_message"], "root");
    input_of(&hermes, "SessionEnd");
    let child = hermes.spawn("child");
    assert_eq!(input_of(&hermes, "subagent_start")["extra"]["child_session_id"], child);
    assert_eq!(input_of(&hermes, "subagent_stop")["extra"]["child_summary"], "done");
}

#[test]
fn a_compaction_has_hooks_on_both_sides() {
    let hermes = answering();
    let record = recorder(&hermes);
    trust_hooks(
        &hermes,
        &[
            ("PreCompact", "manual", &record),
            ("PostCompact", "", &record),
            ("SessionStart", "compact", "echo remember this"),
        ],
    );
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.turn(&session, "first");
    rpc.call("session.compact", json!({ "session_id": session }));
    assert_eq!(input_of(&hermes, "PostCompact")["trigger"], "manual");
    rpc.turn(&session, "second");
    assert_eq!(json!(inputs(&hermes)).column("hook_event_name"), ["PreCompact", "PostCompact"]);
    assert_eq!(hermes.model.requests().last().unwrap().times_told("remember this"), 1);
}
