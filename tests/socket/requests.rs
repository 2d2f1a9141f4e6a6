//! Parameters, limits and `request_id`.

use super::request;
use crate::support::*;

#[test]
fn a_misspelt_missing_or_mistyped_parameter_is_named_and_nothing_is_done() {
    let hermes = Hermes::new(|_| Reply::silence());
    let mut rpc = hermes.rpc();
    let id = rpc.session();
    for (method, params, cause) in [
        ("session.create", json!({"cwd": hermes.project, "toolset": ["file"]}), "toolset"),
        ("session.create", json!({"cwd": "relative"}), "relative"),
        ("session.prompt", json!({"session_id": id}), "text"),
        ("session.prompt", json!({"session_id": id, "text": 7}), "string"),
        ("session.subscribe", json!({"session_id": id, "afterSeq": 3}), "afterSeq"),
        (
            "subagent.spawn",
            json!({"session_id": id, "tasks": [{"goal": "a", "contxt": "b"}]}),
            "contxt",
        ),
        ("subagent.spawn", json!({"session_id": id, "tasks": []}), "goal"),
        ("daemon.shutdown", json!({"dry_run": true}), "dry_run"),
    ] {
        let error = rpc.refused(method, params);
        assert_eq!((error.code, &*error.kind), (-32602, "invalid_params"), "{error:?}");
        assert_contains(&error.message, cause);
    }
    assert_eq!(rpc.call("session.list", json!({}))["sessions"].column("last_seq"), [1]);
}

#[test]
fn one_spawn_takes_ten_thousand_tasks_and_no_more() {
    let hermes = Hermes::new(|_| Reply::silence());
    let session = hermes.rpc().session();
    let spawn =
        |count| json!({"session_id": session, "tasks": vec![json!({"goal": "chore"}); count]});
    let mut rpc = hermes.rpc();
    assert_contains(
        &rpc.refused("subagent.spawn", spawn(10_001)).message.replace(',', ""),
        "10000",
    );
    assert_eq!(rpc.call("subagent.spawn", spawn(10_000))["subagent_ids"].items().len(), 10_000);
    assert_eq!(hermes.json(&["list"])["subagents"].items().len(), 10_000);
    assert_eq!(hermes.json(&["stop", "--all"])["stopped"].items().len(), 10_000);
    assert!(hermes.model.requests().len() <= 3);
}

#[test]
fn a_repeated_request_id_gives_the_first_result_and_does_nothing_even_after_a_crash() {
    let hermes = Hermes::new(|_| Reply::silence());
    let mut rpc = hermes.rpc();
    let mut made = Vec::new();
    let mut call = |method: &'static str, mut params: Value| {
        params["request_id"] = json!(format!("request {}", made.len()));
        let result = rpc.call(method, params.clone());
        assert_eq!(rpc.call(method, params.clone()), result, "{method}");
        made.push((method, params, result.clone()));
        result
    };
    let session = call("session.create", json!({"cwd": hermes.project}))["session_id"].take();
    call("session.prompt", json!({"session_id": session, "text": "hello"}));
    let spawned =
        call("subagent.spawn", json!({"session_id": session, "tasks": [{"goal": "chore"}]}));
    let id = &spawned["subagent_ids"][0];
    call("subagent.steer", json!({"subagent_id": id, "message": "left"}));
    call("subagent.stop", json!({"subagent_id": id}));
    call("subagent.resume", json!({"subagent_id": id}));

    hermes.crash_and_restart();
    let mut rpc = hermes.rpc();
    for (method, params, result) in made {
        assert_eq!(rpc.call(method, params), result, "{method}");
    }
    assert_eq!(rpc.call("session.list", json!({}))["sessions"].items().len(), 1);
    let types = rpc.call("session.events", json!({"session_id": session}))["events"].column("type");
    let count = |kind: &str| types.iter().filter(|found| *found == kind).count();
    let kinds = ["message_queued", "subagent_spawned", "subagent_ended", "subagent_resumed"];
    assert_eq!(kinds.map(count), [2, 1, 1, 1]);
}

#[test]
fn copies_of_a_request_that_arrive_together_act_once() {
    let hermes = Hermes::new(|_| Reply::silence());
    let mut rpc = hermes.rpc();
    let mut together = |method: &str, params: Value| {
        let copies: Vec<_> =
            (0..8).map(|id| request(id, method, params.clone()).to_string()).collect();
        rpc.send(copies.join("\n"));
        let results: Vec<_> = (0..8).map(|_| rpc.reply().unwrap()["result"].take()).collect();
        assert!(
            results.iter().all(|result| result.is_object() && *result == results[0]),
            "{results:?}"
        );
        results[0].clone()
    };
    let created = together("session.create", json!({"cwd": hermes.project, "request_id": "a"}));
    let tasks = json!([{"goal": "chore"}]);
    together(
        "subagent.spawn",
        json!({"session_id": created["session_id"], "tasks": tasks, "request_id": "b"}),
    );
    assert_eq!(hermes.json(&["list"])["subagents"].items().len(), 1);
}

#[test]
fn a_session_and_its_agent_are_each_named_by_any_prefix() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.turn(&session, "for the root");
    let child = rpc.spawn(&session, &["for the child"]).remove(0);
    rpc.wait_ended(&child);
    for (session, agent, first) in [
        (&session[3..], &session[..], "for the root"),
        (&session[..], &session[..6], "for the root"),
        ("s", &child[..], "for the child"),
    ] {
        let history =
            rpc.call("session.history", json!({"session_id": session, "agent_id": agent}));
        assert_eq!(history["messages"][0]["text"], first);
    }
    let foreign = json!({"session_id": session, "agent_id": rpc.session()});
    assert_eq!(rpc.refused("session.history", foreign).kind, "not_found");
}

#[test]
fn a_key_in_the_prompt_of_a_job_is_saved_neither_at_first_nor_by_an_update() {
    let hermes = Hermes::new(|_| Reply::silence());
    let mut rpc = hermes.rpc();
    let saved = || hermes.read(hermes.home.join("cron/jobs.json"));
    let job = json!({"schedule": "every 2h", "prompt": format!("use {KEY}")});
    let id = rpc.call("cron.create", json!({ "job": job }))["job_id"].take();
    assert_lacks(&saved(), KEY);
    rpc.call("cron.update", json!({"job_id": id, "job": {"prompt": format!("test {KEY}")}}));
    assert_contains(&saved(), "test ");
    assert_lacks(&saved(), KEY);
}
