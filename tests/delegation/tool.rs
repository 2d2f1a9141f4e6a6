//! The tool's parameters, what it returns, and when.

use crate::support::*;

fn echoing(request: &Request) -> Reply {
    match request.goal() {
        "lead" => scripted_calls(request),
        goal => Reply::text(format!("did {goal}")),
    }
}

#[test]
fn one_tool_takes_every_action() {
    let hermes = Hermes::new(echoing);
    ScriptedAgent::named(&hermes, "lead");
    let request = hermes.model.last("lead");
    let mut tools = request.body["tools"].items().iter().map(|tool| &tool["function"]);
    let tool = tools.find(|tool| tool["name"] == "delegate_task").unwrap();
    let parameters = &tool["parameters"]["properties"];
    let names =
        "action goal context toolsets role max_iterations tasks background subagent_id message";
    for name in names.split(' ') {
        assert!(parameters[name].is_object(), "no `{name}` in {parameters}");
    }
    assert_eq!(
        parameters["action"]["enum"],
        json!(["spawn", "list", "steer", "stop", "diff", "merge", "discard"])
    );
}

#[test]
fn a_blocking_call_returns_entries_in_task_order() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match (request.goal(), request.step()) {
        ("slow", 0) => {
            Reply::call("write_file", json!({"path": "a.txt", "content": "a"})).after(&held)
        }
        _ => echoing(request),
    });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    lead.begin((
        "delegate_task",
        json!({"tasks": [{"goal": "slow"}, {"goal": "fast"}], "background": false}),
    ));
    let (slow, fast) = (lead.rpc.id_of("slow"), lead.rpc.id_of("fast"));
    lead.rpc.wait_ended(&fast);
    gate.open();

    let result = lead.finish_turn();
    assert_eq!(result.get("error"), None);
    assert_eq!(result["results"].column("summary"), ["did slow", "did fast"]);
    assert_eq!(result["results"].column("task_index"), [0, 1]);
    let mut entry = result["results"][0].clone();
    assert!(entry["duration_seconds"].take().as_f64() >= Some(0.0));
    let expected = json!({
        "task_index": 0, "subagent_id": slow, "goal": "slow", "success": true, "status": "completed",
        "summary": "did slow", "api_calls": 2, "duration_seconds": null, "model": "test-model",
        "tokens": {"input": 2 * Reply::INPUT_TOKENS, "output": 2 * Reply::OUTPUT_TOKENS},
        "files_changed": [hermes.project.join("a.txt")],
    });
    assert_eq!(entry, expected);
    lead.wait_idle();
    assert_eq!(hermes.model.last("lead").times_told("did slow"), 0, "the result came twice");
}

#[test]
fn fields_at_top_level_are_defaults_for_the_tasks() {
    let hermes = Hermes::new(echoing);
    ScriptedAgent::named(&hermes, "lead").delegate(json!({
        "context": "shared background", "toolsets": ["file"], "background": false,
        "tasks": [{"goal": "plain"}, {"goal": "special", "context": "its own", "toolsets": ["terminal"]}],
    }));
    let (plain, special) = (hermes.model.last("plain"), hermes.model.last("special"));
    assert_contains(&plain.body.to_string(), "shared background");
    assert!(plain.offers("read_file") && !plain.offers("terminal"));
    assert_contains(&special.body.to_string(), "its own");
    assert_lacks(&special.body.to_string(), "shared background");
    assert!(special.offers("terminal") && !special.offers("read_file"));
}

#[test]
fn a_root_in_chat_delegates_in_the_background() {
    let hermes =
        Hermes::new(
            |request| if request.is("lead") { scripted_calls(request) } else { Reply::silence() },
        );
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    let handle = lead.delegate(json!({"goal": "endless"}));
    assert_eq!(handle["status"], "dispatched");
    assert_eq!(handle.get("error"), None);
    assert_eq!(handle["subagent_ids"], json!([lead.rpc.id_of("endless")]));
    let child = lead.rpc.subagent(handle["subagent_ids"][0].text());
    assert_eq!(child["delegation_id"], handle["delegation_id"].text());
}

#[test]
fn a_one_shot_and_an_orchestrator_block() {
    let hermes =
        Hermes::with_config(super::TWO_LEVELS, |request| match (request.goal(), request.step()) {
            ("top", 0) => Reply::delegate(json!({"goal": "middle", "role": "orchestrator"})),
            ("middle", 0) => Reply::delegate(json!({"goal": "bottom"})),
            ("bottom", _) => Reply::text("42"),
            (goal, _) => Reply::text(format!(
                "{goal}: {}",
                request.last_result()["results"][0]["summary"].text()
            )),
        });
    assert_eq!(hermes.run(&["-z", "top"]).ok().trim(), "top: middle: 42");
    assert_eq!(hermes.run(&["chat", "-Q", "-q", "top"]).ok().trim(), "top: middle: 42");
}

#[test]
fn list_shows_live_subagents_and_what_they_do() {
    let latch = Latch::new();
    let command = format!(": compiling; {}", latch.command());
    let hermes = Hermes::with_config(super::ONE_SLOT, move |request| match request.goal() {
        "busy" => Reply::shell(&command),
        _ => echoing(request),
    });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    let ids = lead.dispatch(&["over", "busy", "later"]);
    latch.wait_reached(1);

    let listed = lead.delegate(json!({"action": "list"}))["subagents"].take();
    assert_eq!(listed.column("goal"), ["busy", "later"]);
    assert_eq!(listed.column("status"), ["running", "queued"]);
    let busy = &listed[0];
    assert_eq!(busy["subagent_id"], ids[1]);
    assert_eq!(busy["session_id"], lead.session);
    assert_eq!(busy["parent_id"], lead.session);
    assert_eq!(busy["depth"], 1);
    assert_eq!(busy["model"], "test-model");
    assert_eq!(busy["accepting_steer"], true);
    assert_eq!(busy["tokens"]["input"], Reply::INPUT_TOKENS);
    assert!(busy["started_at"].is_number() && busy["running_seconds"].is_number());
    assert_contains(busy["activity"].text(), "compiling");
}

#[test]
fn a_bad_call_is_a_result_that_names_the_cause_and_spawns_nothing() {
    let hermes = Hermes::new(echoing);
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    for (arguments, cause) in [
        (json!({}), "goal"),
        (json!({"goal": "  "}), "goal"),
        (json!({"tasks": [{"goal": "fine"}, {"goal": ""}]}), "goal"),
        (json!({"action": "dance"}), "dance"),
        (json!({"goal": "fine", "role": "boss"}), "boss"),
        (json!({"tasks": [{"goal": "fine"}, {"goal": "odd", "toolsets": ["lasers"]}]}), "lasers"),
        (json!({"action": "steer", "message": "hello"}), "subagent_id"),
        (json!({"action": "stop"}), "subagent_id"),
        (json!({"action": "stop", "subagent_id": "sa-nobody"}), "sa-nobody"),
    ] {
        assert_contains(lead.delegate(arguments)["error"].text(), cause);
    }
    assert!(lead.rpc.seen(json!({"type": "subagent_spawned"})).is_empty());
}
