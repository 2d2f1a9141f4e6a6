//! Each steer is refused, or seen once, or returned as missed.

use super::{ONE_SLOT, TWO_LEVELS};
use crate::support::Role::{Assistant, Tool, User};
use crate::support::*;

#[test]
fn a_steer_is_a_user_message_after_all_results_of_its_step() {
    let latch = Latch::new();
    let command = latch.command();
    let hermes = Hermes::new(move |request| match (request.goal(), request.step()) {
        ("backend", 0) => Reply::shell(&command).and_shell("echo second"),
        ("backend", 1) => Reply::shell("true"),
        _ => scripted_calls(request),
    });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    let id = lead.dispatch(&["backend"]).remove(0);
    latch.wait_reached(1);
    let wordless = lead.delegate(json!({"action": "steer", "subagent_id": id}));
    assert_contains(wordless["error"].text(), "message");
    let reply = lead.delegate(json!({"action": "steer", "subagent_id": id, "message": "use v2"}));
    assert_eq!((reply["status"].text(), reply["subagent_id"].text()), ("queued", &*id));
    hermes.run(&["steer", &id, "and userId"]).ok();
    latch.open();

    assert_eq!(lead.rpc.wait_ended(&id).get("missed_steer"), None);
    let child = hermes.model.last("backend");
    assert_eq!(child.roles(), [User, Assistant, Tool, Tool, User, User, Assistant, Tool]);
    assert_contains(&child.messages[4].text, "use v2");
    assert_contains(&child.messages[5].text, "and userId");
    assert_lacks(&child.texts(Tool).concat(), "use v2");
}

#[test]
fn steers_during_the_final_reply_are_missed_and_one_after_the_end_is_refused() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.goal() {
        "hasty" => Reply::text("all done").held_midway(&held),
        _ => scripted_calls(request),
    });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    let id = lead.dispatch(&["hasty"]).remove(0);
    gate.wait_reached(1);
    lead.rpc.steer(&id, "first thought");
    lead.rpc.steer(&id, "second thought");
    gate.open();

    let entry = lead.rpc.wait_ended(&id);
    assert_eq!(entry["status"], "completed");
    assert_contains(entry["missed_steer"].text(), "first thought");
    assert_contains(entry["missed_steer"].text(), "second thought");
    lead.wait_idle();
    assert_eq!(hermes.model.requests_of("hasty").len(), 1);
    assert_eq!(hermes.model.last("lead").times_told("second thought"), 1);

    let late = json!({"subagent_id": id, "message": "too late"});
    assert_eq!(lead.rpc.refused("subagent.steer", late).kind, "ended");
    let reply = lead.delegate(json!({"action": "steer", "subagent_id": id, "message": "too late"}));
    assert_contains(reply["error"].text(), &id);
}

#[test]
fn a_steer_whose_request_got_no_reply_is_missed() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.step() {
        0 => Reply::shell("true").after(&held),
        _ => Reply::error(404, "no such model"),
    });
    let id = hermes.spawn("unlucky");
    gate.wait_reached(1);
    hermes.run(&["steer", &id, "turn left"]).ok();
    gate.open();
    assert_eq!(hermes.wait(&id)["missed_steer"], "turn left");
}

#[test]
fn a_queued_child_gets_a_steer_after_its_goal() {
    let hermes = Hermes::with_config(ONE_SLOT, |request| match request.goal() {
        "hog" => Reply::silence(),
        _ => Reply::text("done"),
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = rpc.spawn(&session, &["hog", "patient"]);
    rpc.steer(&ids[1], "mind the gap");
    rpc.stop(&ids[0]);
    assert_eq!(rpc.wait_ended(&ids[1]).get("missed_steer"), None);
    let child = hermes.model.last("patient");
    assert_eq!(child.roles(), [User, User]);
    assert_contains(&child.last_text(), "mind the gap");
}

#[test]
fn a_steer_makes_a_blocking_delegation_return_early_and_go_on_in_the_background() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes =
        Hermes::with_config(TWO_LEVELS, move |request| match (request.goal(), request.step()) {
            ("manager", 0) => {
                Reply::delegate(json!({"tasks": [{"goal": "quick"}, {"goal": "slow"}]}))
            }
            ("manager", step) => Reply::text(format!("step {step}")),
            ("quick", _) => Reply::text("quick summary"),
            _ => Reply::text("slow summary").after(&held),
        });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    hermes.run(&["spawn", "manager", "--role", "orchestrator", "--session", &session]).ok();
    let (manager, quick) = (rpc.id_of("manager"), rpc.id_of("quick"));
    rpc.wait_ended(&quick);
    rpc.steer(&manager, "how is it going?");

    let steered = hermes.model.wait_for(|request| request.times_told("how is it going?") == 1);
    assert_eq!(steered.last_result()["status"], "dispatched");
    assert_eq!(steered.last_result()["subagent_ids"], json!([quick, rpc.id_of("slow")]));

    rpc.wait_for(json!({"type": "assistant_message", "text": "step 1"}));
    rpc.wait_status(&manager, "waiting");
    rpc.steer(&manager, "still there?");
    rpc.wait_for(json!({"type": "assistant_message", "text": "step 2"}));
    gate.open();
    assert_eq!(rpc.wait_ended(&manager).get("missed_steer"), None);
    for text in ["how is it going?", "still there?", "quick summary", "slow summary"] {
        assert_eq!(hermes.model.last("manager").times_told(text), 1, "{text}");
    }
}

#[test]
fn a_prompt_reaches_a_root_that_is_blocked_on_its_children() {
    let hermes =
        Hermes::new(
            |request| if request.is("lead") { scripted_calls(request) } else { Reply::silence() },
        );
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    lead.begin(("delegate_task", json!({"goal": "endless", "background": false})));
    let id = lead.rpc.id_of("endless");
    lead.rpc.prompt(&lead.session, "one question");
    assert_eq!(lead.finish_turn()["status"], "dispatched");
    assert_eq!(hermes.model.last("lead").last_text(), "one question");
    assert_eq!(lead.rpc.subagent(&id)["status"], "running");
}
