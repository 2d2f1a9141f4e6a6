//! How the results of background children reach their parent.

use crate::support::*;

#[test]
fn a_failure_wakes_the_parent_at_once_and_successes_come_together() {
    let (failure, last) = (Gate::new(), Gate::new());
    let gates = (failure.clone(), last.clone());
    let hermes = Hermes::new(move |request| match request.goal() {
        "early" => Reply::text("early summary"),
        "broken" => Reply::error(404, "model is missing").after(&gates.0),
        "late" => Reply::text("late summary").after(&gates.1),
        _ => scripted_calls(request),
    });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    let ids = lead.dispatch(&["early", "broken", "late"]);
    lead.rpc.wait_ended(&ids[0]);
    failure.open();
    let woken = hermes.model.wait_for(|request| request.times_told("model is missing") == 1);
    assert_eq!(woken.times_told("early summary"), 0);

    last.open();
    lead.wait_idle();
    let parent = hermes.model.last("lead");
    let message = parent.messages.last().unwrap();
    assert_eq!(message.role, Role::User);
    for part in ["early summary", "late summary", &ids[0], &ids[2], "api_calls", "files_changed"] {
        assert_contains(&message.text, part);
    }
    assert_eq!(parent.times_told("model is missing"), 1);
    assert_eq!(parent.times_told("early summary"), 1);
}

#[test]
fn a_child_that_ends_while_its_parent_is_busy_is_announced_once() {
    let (child, parent) = (Gate::new(), Gate::new());
    let gates = (child.clone(), parent.clone());
    let hermes = Hermes::new(move |request| match request.goal() {
        "errand" => Reply::text("errand summary").after(&gates.0),
        _ if request.last_text() == "think" => Reply::text("thinking").held_midway(&gates.1),
        _ => scripted_calls(request),
    });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    let ids = lead.dispatch(&["errand"]);
    lead.rpc.prompt(&lead.session, "think");
    parent.wait_reached(1);
    child.open();
    lead.rpc.wait_ended(&ids[0]);
    lead.rpc.prompt(&lead.session, "first remark");
    lead.rpc.prompt(&lead.session, "second remark");
    parent.open();
    lead.wait_idle();
    lead.rpc.turn(&lead.session, "third remark");

    let history = hermes.model.last("lead");
    for text in ["errand summary", "first remark", "second remark", "third remark"] {
        assert_eq!(history.times_told(text), 1, "{text}");
    }
}

#[test]
fn long_summaries_share_the_allowance_and_stay_readable_in_full() {
    let essay = |goal: &str| format!("{goal} begins {} {goal} ends", "é long ".repeat(30_000));
    let hermes = Hermes::new(move |request| match request.goal() {
        "lead" => scripted_calls(request),
        "brief" => Reply::text("short and whole"),
        goal => Reply::text(essay(goal)),
    });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    let goals = ["a", "b", "c", "d", "e", "f", "g", "h", "brief"];
    let tasks = goals.map(|goal| json!({"goal": goal}));
    let reply = lead.delegate(json!({"tasks": tasks, "background": false}));
    assert!(reply.to_string().len() < 100_000);
    assert_eq!(reply["results"].column("goal"), goals);
    assert_eq!(reply["results"][8]["summary"], "short and whole");
    for entry in &reply["results"].items()[..8] {
        assert!(hermes.read(entry["summary_full_path"].text()) == essay(entry["goal"].text()));
    }

    let ids = lead.dispatch(&goals);
    lead.wait_idle();
    let message = hermes.model.last("lead").last_text();
    assert!(message.len() < 100_000);
    ids.iter().for_each(|id| assert_contains(&message, id));
    assert!(hermes.wait(&ids[0])["summary"] == essay("a"), "a person gets the whole text");
}

#[test]
fn subagents_that_a_person_spawned_wake_no_model() {
    let hermes = Hermes::new(|request| match request.goal() {
        "broken" => Reply::error(404, "no such model"),
        _ => scripted_calls(request),
    });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    lead.rpc.spawn(&lead.session, &["fine", "broken"]);
    lead.wait_idle();
    assert_eq!(lead.rpc.seen(json!({"type": "subagent_ended"})).len(), 2);
    assert_eq!(hermes.model.requests_of("lead").len(), 1);
}

#[test]
fn each_way_to_fail_has_its_own_status_for_the_parent_and_the_person() {
    let hermes = Hermes::new(|request| match request.goal() {
        "missing" => Reply::error(404, "no such model"),
        "mute" => Reply::text(""),
        "endless" => Reply::shell("true"),
        _ => scripted_calls(request),
    });
    let tasks =
        json!([{"goal": "missing"}, {"goal": "mute"}, {"goal": "endless", "max_iterations": 2}]);
    let results = ScriptedAgent::named(&hermes, "lead")
        .delegate(json!({"tasks": tasks, "background": false}))["results"]
        .take();
    assert_eq!(results.column("status"), ["failed", "failed", "max_iterations"]);
    assert_eq!(results.column("success"), [false; 3]);
    assert_contains(results[0]["error"].text(), "404");
    assert_contains(results[1]["error"].text(), "empty");

    for entry in results.items() {
        let waited = hermes.run(&["wait", entry["subagent_id"].text(), "--json"]).exits(1).json();
        assert_eq!(waited["results"][0], *entry);
    }
}
