//! Who may see and control which subagents.

use super::TWO_LEVELS;
use crate::support::*;

fn silent_children(request: &Request) -> Reply {
    if request.is("lead") { scripted_calls(request) } else { Reply::silence() }
}

#[test]
fn to_another_session_a_subagent_is_as_unknown_as_a_made_up_id() {
    let hermes = Hermes::new(silent_children);
    let (mut owner, mut other) =
        (ScriptedAgent::named(&hermes, "lead"), ScriptedAgent::named(&hermes, "lead"));
    let id = owner.dispatch(&["private"]).remove(0);
    assert_eq!(other.delegate(json!({"action": "list"}))["subagents"], json!([]));
    for action in ["steer", "stop"] {
        let [foreign, unknown] = [&id, "sa-0000000000"].map(|id| {
            let reply =
                other.delegate(json!({"action": action, "subagent_id": id, "message": "hi"}));
            reply["error"].text().replace(id, "ID")
        });
        assert_eq!(foreign, unknown);
    }
    assert_eq!(owner.rpc.subagent(&id)["status"], "running");
}

#[test]
fn an_orchestrator_controls_its_descendants_and_not_its_siblings() {
    let hermes =
        Hermes::with_config(TWO_LEVELS, |request| match (request.goal(), request.step()) {
            (goal, 0) if goal.starts_with("envy ") => {
                Reply::delegate(json!({"goal": "grandchild", "background": true}))
                    .and_call("delegate_task", json!({"action": "list"}))
                    .and_call("delegate_task", json!({"action": "stop", "subagent_id": goal[5..]}))
            }
            _ => silent_children(request),
        });
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    let sibling = lead.dispatch(&["sibling"]).remove(0);
    lead.delegate(json!({"goal": format!("envy {sibling}"), "role": "orchestrator"}));
    let results =
        hermes.model.wait_for(|request| request.is("envy") && request.step() == 1).results();
    assert_eq!(results[1]["subagents"].column("goal"), ["grandchild"]);
    assert_contains(results[2]["error"].text(), &sibling);

    let listed = lead.delegate(json!({"action": "list"}));
    assert_eq!(listed["subagents"].column("depth"), [1, 1, 2]);
    let grandchild = lead.rpc.id_of("grandchild");
    lead.delegate(json!({"action": "stop", "subagent_id": grandchild}));
    assert_eq!(lead.rpc.wait_ended(&grandchild)["status"], "interrupted");
}

#[test]
fn a_person_owns_the_profile_unless_they_name_a_session() {
    let hermes = Hermes::new(silent_children);
    let (mut owner, other) =
        (ScriptedAgent::named(&hermes, "lead"), ScriptedAgent::named(&hermes, "lead"));
    let id = owner.dispatch(&["private"]).remove(0);
    assert_eq!(hermes.json(&["list", "--session", &other.session])["subagents"], json!([]));
    hermes.run(&["steer", &id, "hi", "--session", &other.session]).exits(1);
    hermes.run(&["stop", &id, "--session", &other.session]).exits(1);
    let confined = json!({"subagent_id": id, "session_id": other.session});
    assert_eq!(owner.rpc.refused("subagent.get", confined).kind, "not_found");

    hermes.run(&["steer", &id, "hi", "--session", &owner.session]).ok();
    assert_eq!(hermes.json(&["stop", &id])["stopped"], json!([id]));
}

#[test]
fn a_tool_that_calls_hermes_has_only_its_agents_rights() {
    let hermes = Hermes::new(|request| match (request.goal().split_once(' '), request.step()) {
        (Some(("meddle", victim)), 0) => [
            "hermes list --json".to_owned(),
            "hermes spawn recruit".to_owned(),
            "hermes -z recruit".to_owned(),
            format!("hermes steer {victim} obey"),
            format!("hermes stop {victim}"),
            format!("env -u HERMES_AGENT_MARKER hermes stop {victim}"),
        ]
        .iter()
        .fold(Reply::text(""), Reply::and_shell),
        (Some(_), _) => Reply::text("done"),
        (None, _) => Reply::silence(),
    });
    let victim = hermes.spawn("bystander");
    hermes.wait(&hermes.spawn(&format!("meddle {victim}")));

    let results = hermes.model.last("meddle").results();
    assert_eq!(json!(results).column("exit_code"), [0, 1, 1, 1, 1, 1], "{results:?}");
    assert_lacks(results[0]["output"].text(), "bystander");
    assert!(hermes.model.requests_of("recruit").is_empty());
    assert_eq!(hermes.json(&["stop", &victim])["stopped"], json!([victim]));
    assert_eq!(hermes.wait(&victim).get("missed_steer"), None);
}
