//! What asks a person besides commands, and who pays for a job's runs.

use crate::support::*;

fn ended_runs(hermes: &Hermes, count: usize) -> Vec<Value> {
    let (mut rpc, mut runs) = (hermes.rpc(), Vec::new());
    eventually("the runs to end", || {
        runs = rpc.call("cron.runs", json!({}))["runs"].items().to_vec();
        runs.iter().filter(|run| run["status"] != "running").count() >= count
    });
    runs
}

fn answer(hermes: &Hermes, verb: &str, approval: &Value, more: &[&str]) {
    hermes.run(&[&[verb, approval["approval_id"].text()], more].concat()).ok();
}

#[test]
fn scheduling_asks_and_so_does_all_that_touches_a_persons_job() {
    let hermes = Hermes::new(scripted_calls);
    hermes.run(&["cron", "create", "0 9 * * *", "the backup", "--name", "backup"]).ok();
    let before = hermes.json(&["cron", "list"]);
    let mut agent = ScriptedAgent::new(&hermes);
    for action in ["update", "pause", "resume", "run", "remove"] {
        let asked = agent.call_for_approval(
            "cronjob",
            json!({"action": action, "job_id": "backup", "prompt": "x"}),
        );
        assert_eq!(asked["rules"], json!(["change-job"]));
        answer(&hermes, "deny", &asked, &[]);
        let result = agent.finish();
        assert_eq!(
            (result["status"].text(), result.get("job_id")),
            ("blocked", Some(&Value::Null))
        );
    }
    assert_eq!(hermes.json(&["cron", "list"]), before);

    let asked = agent.call_for_approval(
        "cronjob",
        json!({"action": "create", "schedule": "every 1h", "prompt": "watch"}),
    );
    assert_eq!(asked["rules"], json!(["schedule-job"]));
    assert_contains(asked["command"].text(), "every 1h");
    answer(&hermes, "approve", &asked, &[]);
    let id = agent.finish()["job_id"].take();
    let asked = agent.call_for_approval(
        "cronjob",
        json!({"action": "update", "job_id": id, "schedule": "every 1m"}),
    );
    answer(&hermes, "deny", &asked, &[]);
    agent.finish();
    assert_eq!(agent.call("cronjob", json!({"action": "remove", "job_id": id}))["success"], true);
}

/// Each request of a run is billed 10,000 tokens, and the run never ends by itself.
fn costly_runs(request: &Request) -> Reply {
    if !request.is("scheduled run") {
        return scripted_calls(request);
    }
    let step = request.step();
    let function = json!({"name": "read_file", "arguments": format!(r#"{{"path": "{step}"}}"#)});
    let delta =
        json!({"tool_calls": [{"index": 0, "id": format!("c{step}"), "function": function}]});
    let usage = json!({"prompt_tokens": 10_000, "completion_tokens": 0});
    Reply::events([
        json!({"choices": [{"delta": delta, "finish_reason": "tool_calls"}], "usage": usage}),
    ])
}

fn schedule_under(hermes: &Hermes, budget: Value) -> (String, String) {
    let mut agent =
        ScriptedAgent::with(hermes, json!({"approval_policy": "allow", "budget": budget}));
    let job = agent
        .call("cronjob", json!({"action": "create", "schedule": "every 1h", "prompt": "watch"}));
    (agent.session, job["job_id"].text().to_owned())
}

#[test]
fn the_runs_of_a_models_job_spend_from_its_sessions_budget() {
    let hermes = Hermes::new(costly_runs);
    let (session, job) = schedule_under(&hermes, json!({"tokens": 55_000}));
    let requests = || hermes.model.requests_of("scheduled run").len();
    hermes.run(&["cron", "run", &job]).ok();
    assert_contains(
        ended_runs(&hermes, 1)[0]["error"].text(),
        &format!("resume {session} --budget"),
    );
    assert_eq!(requests(), 5);

    hermes.crash_and_restart();
    hermes.run(&["cron", "run", &job]).ok();
    ended_runs(&hermes, 2);
    let spent = hermes.json(&["usage"])["total"]["tokens"]["input"].as_u64().unwrap();
    assert!(spent < 61_000, "{spent}: only a first request's estimate can be too low");
    assert_contains(&hermes.run(&["-r", &session, "-z", "more"]).fails(1), "budget");

    hermes.run(&["stop", &session]).ok();
    hermes.run(&["sessions", "delete", &session, "--yes"]).ok();
    let before = requests();
    hermes.run(&["cron", "run", &job]).ok();
    assert_contains(ended_runs(&hermes, 3)[0]["error"].text(), "has been deleted");
    assert_eq!(requests(), before);
}

#[test]
fn a_run_that_a_crash_cuts_off_is_charged_to_the_session_and_frees_its_reservation() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::new(move |request| match request.is("scheduled run") {
        true => Reply::text("fine").after(&held),
        false => scripted_calls(request),
    });
    let (session, job) = schedule_under(&hermes, json!({"tokens": 100_000}));
    hermes.run(&["cron", "run", &job]).ok();
    gate.wait_reached(1);
    hermes.crash_and_restart();
    gate.open();
    assert_eq!(ended_runs(&hermes, 1)[0]["status"], "ok");
    assert_contains(
        &hermes.run(&["resume", &session, "--budget", "tokens=15k"]).fails(1),
        "has spent",
    );
}

#[test]
fn a_script_with_no_news_calls_no_model() {
    let hermes = Hermes::new(|_| Reply::text("news"));
    for (count, (script, requests)) in (1..).zip([
        ("true", 0),
        ("echo; echo 'old format' >&2", 0),
        ("echo none; echo '{\"wakeAgent\": false}'; echo 'old format' >&2", 0),
        ("echo '{\"wakeAgent\": false}'; echo 'one mail'", 1),
        ("echo '{\"wakeAgent\": true}'", 2),
    ]) {
        hermes.write(hermes.home.join("scripts/look.sh"), script);
        let job = hermes.json(&["cron", "create", "every 1h", "sum up", "--script", "look.sh"]);
        hermes.run(&["cron", "run", job["job_id"].text()]).ok();
        assert_eq!(ended_runs(&hermes, count)[0]["status"], "ok");
        assert_eq!(hermes.model.requests().len(), requests, "{script}");
    }
}

#[test]
fn an_mcp_tool_that_is_marked_destructive_asks_and_can_be_allowed_like_a_command() {
    const DROP: &str = "mcp__db__echo";
    let hermes = Hermes::new(scripted_calls);
    let stub = hermes.scratch("stub.py");
    hermes.write(&stub, include_str!("../mcp/stub.py").replace("readOnlyHint", "destructiveHint"));
    let args = json!([stub, hermes.scratch("starts")]);
    let server = format!("mcp_servers:\n  db: {{command: python3, args: {args}}}");
    hermes.configure(&server);
    hermes.run(&["mcp", "test", "db"]).ok();
    let table = || json!({"table": "users"});
    let under = |policy| {
        ScriptedAgent::with(&hermes, json!({"approval_policy": policy})).call(DROP, table())
    };
    assert_eq!(under("deny")["status"], "blocked");
    assert_contains(under("allow")["result"].text(), "users");

    let mut agent = ScriptedAgent::new(&hermes);
    assert!(agent.call("mcp__db__get_env", json!({}))["result"].is_string());
    let asked = agent.call_for_approval(DROP, table());
    assert_contains(asked["command"].text(), "users");
    answer(&hermes, "approve", &asked, &["--always"]);
    assert_contains(agent.finish()["result"].text(), "users");
    assert_contains(under("deny")["result"].text(), "users");
    hermes.configure(&format!("{server}\ncommand_allowlist: ['mcp__db__*']"));
    assert_contains(under("deny")["result"].text(), "users");
}
