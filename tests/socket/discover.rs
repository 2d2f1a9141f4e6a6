//! `rpc.discover`: the document is true to the daemon.

use crate::support::*;

fn method<'a>(document: &'a Value, name: &str) -> &'a Value {
    document["methods"].items().iter().find(|method| method["name"] == name).expect(name)
}

/// Checks values against one schema of the document. Compiling it follows all its references.
fn checker(document: &Value, schema: &Value) -> impl Fn(&Value) -> Result<(), String> + use<> {
    let (mut compiler, mut compiled) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.set_default_draft(boon::Draft::V7);
    let whole = json!({"allOf": [schema], "components": document["components"]});
    compiler.add_resource("urn:hermes", whole).unwrap();
    let index = compiler.compile("urn:hermes", &mut compiled).unwrap();
    move |value| compiled.validate(value, index).map_err(|error| format!("{value}: {error:#}"))
}

#[test]
fn every_method_in_it_is_served_and_takes_no_other_parameters() {
    let hermes = Hermes::new(scripted_calls);
    let mut rpc = hermes.rpc();
    let document = rpc.call("rpc.discover", json!({}));
    for method in document["methods"].items() {
        let name = method["name"].text();
        if method["paramStructure"] == "by-position" {
            assert_eq!(rpc.call(name, json!([1])), false);
            continue;
        }
        // The refusal lists the parameters that the daemon reads.
        let refusal = rpc.refused(name, json!({"misspelt": 1}));
        assert_eq!(refusal.kind, "invalid_params", "{name}");
        let (_, known) = refusal.message.split_once("unknown field `misspelt`").expect(name);
        let mut read = Vec::from_iter(known.split('`').skip(1).step_by(2));
        let mut listed =
            Vec::from_iter(method["params"].items().iter().map(|it| it["name"].text()));
        read.sort();
        listed.sort();
        assert_eq!(read, listed, "{name}");
    }
}

#[test]
fn results_events_and_errors_fit_their_schemas() {
    let hermes = Hermes::new(scripted_calls);
    let mut rpc = hermes.rpc();
    let document = rpc.call("rpc.discover", json!({}));
    let session = rpc.session();
    let subscription = rpc.subscribe(&session, 0);
    let delegate = json!({"goal": calls_prompt(&[shell("rm -r build")]), "background": false});
    let seq = rpc.prompt(&session, &calls_prompt(&[("delegate_task", delegate)]));
    let asked = rpc.wait_for(json!({"type": "approval_requested"}))["approval"].clone();
    let own = json!({ "session_id": session });
    for (name, params) in [
        ("approval.list", json!({})),
        ("subagent.list", json!({})),
        ("session.get", own.clone()),
        ("session.history", own.clone()),
        ("session.events", own),
        ("session.list", json!({})),
        ("daemon.status", json!({})),
        ("approval.respond", json!({"approval_id": asked["approval_id"], "decision": "deny"})),
    ] {
        let check = checker(&document, &method(&document, name)["result"]["schema"]);
        check(&rpc.call(name, params)).unwrap();
        check(&json!([])).unwrap_err();
    }

    rpc.wait_quiet(&session, seq);
    let check =
        checker(&document, &method(&document, "session.subscribe")["x-notification"]["params"]);
    let carrying = |event: &Value| json!({"subscription": subscription, "result": event});
    rpc.events.iter().for_each(|event| check(&carrying(event)).unwrap());
    let mut broken = rpc.seen(json!({"type": "subagent_ended"}))[0].clone();
    broken["entry"]["status"] = "no such status".into();
    check(&carrying(&broken)).unwrap_err();

    rpc.send(super::request(1, "no.such", json!({})).to_string());
    checker(&document, &document["x-error-data"])(&rpc.reply().unwrap()["error"]["data"]).unwrap();
}
