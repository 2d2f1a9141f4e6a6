//! Budgets of tasks, sessions, scheduled runs and days.

use crate::support::*;

/// A token out costs a thousandth of a dollar, and a token in nothing.
const PRICED: &str = "pricing:\n  test-model: {input: 0, output: 1000}\n";

/// Asks for another command, and reports `output` tokens or as many as the request allows.
fn spend(request: &Request, output: u64) -> Reply {
    let arguments = json!({"command": format!("echo step {}", request.step())}).to_string();
    let function = json!({"name": "terminal", "arguments": arguments});
    let call = json!({"index": 0, "id": format!("c{}", request.step()), "function": function});
    let delta = json!({"content": "Working on it.", "tool_calls": [call]});
    let output = output.min(cap(request).unwrap_or(output));
    Reply::events([json!({
        "choices": [{"delta": delta, "finish_reason": "tool_calls"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": output},
    })])
}

/// Forty cents a step, for four steps.
fn spender(yaml: &str) -> Hermes {
    Hermes::with_config(&format!("{PRICED}{yaml}"), |request| match request.step() {
        ..4 => spend(request, 400),
        _ => Reply::text("done"),
    })
}

fn cap(request: &Request) -> Option<u64> {
    request.body["max_tokens"].as_u64()
}

fn caps(hermes: &Hermes, goal: &str) -> Vec<u64> {
    hermes.model.requests_of(goal).iter().filter_map(|request| cap(request)).collect()
}

fn spawn(rpc: &mut Rpc, session: &str, tasks: Value) -> Vec<String> {
    let spawned = rpc.call("subagent.spawn", json!({"session_id": session, "tasks": tasks}));
    spawned["subagent_ids"].items().iter().map(|id| id.text().to_owned()).collect()
}

fn spent(rpc: &mut Rpc, session: &str) -> Value {
    rpc.call("session.get", json!({"session_id": session}))["tokens"].take()
}

#[test]
fn a_task_that_runs_out_ends_with_its_partial_result_and_can_be_given_more() {
    let hermes = spender("");
    let ended = hermes.run(&["spawn", "dig", "--task-budget", "usd=1", "--wait", "--json"]);
    let entry = &ended.exits(1).json()["results"][0];
    assert_eq!(entry["status"], "budget_exhausted");
    assert_eq!(entry["tokens"]["usd"], 0.8);
    assert_contains(entry["summary"].text(), "echo step 1");
    assert_contains(entry["error"].text(), "$0.80 of $1.00");
    assert_eq!(caps(&hermes, "dig"), [1000, 600]);

    let id = entry["subagent_id"].text();
    hermes.crash_and_restart();
    assert_contains(&hermes.run(&["resume", id, "--budget", "$0.50"]).fails(1), "is a total");
    hermes.run(&["resume", id, "--budget", "$2"]).ok();
    assert_eq!(hermes.wait(id)["status"], "completed");
    assert_eq!(caps(&hermes, "dig"), [1000, 600, 1200, 800, 400]);
}

#[test]
fn a_models_budget_for_a_task_covers_the_whole_subtree() {
    let yaml = format!("{PRICED}delegation: {{max_spawn_depth: 2}}");
    let hermes = Hermes::with_config(&yaml, |request| match (request.goal(), request.step()) {
        ("top", 0) => {
            Reply::delegate(json!({"goal": "boss", "role": "orchestrator", "budget": {"usd": 2}}))
        }
        ("top", _) => Reply::text("over"),
        ("boss", _) => Reply::delegate(json!({
            "tasks": [{"goal": "one"}, {"goal": "two", "budget": {"usd": 50, "tokens": 0}}],
        })),
        _ => spend(request, 500),
    });
    let answer = hermes.json(&["-z", "top"]);
    let entry = &hermes.model.last("top").last_result()["results"][0];
    assert_eq!(entry["status"], "budget_exhausted");
    // The root's two replies are outside the budget.
    assert_eq!(answer["tokens"]["usd"], 2.02);
    assert_eq!(cap(&hermes.model.last("top")), None);
}

#[test]
fn a_request_blocked_only_by_a_reservation_waits_for_it() {
    let gate = Gate::new();
    let held = gate.clone();
    let hermes = Hermes::with_config(PRICED, move |_| Reply::text("done").after(&held));
    let mut rpc = hermes.rpc();
    let session = rpc.session_with(json!({"budget": {"usd": 1}}));
    let ids = rpc.spawn(&session, &["one", "two", "three"]);
    gate.wait_reached(1);
    eventually("two to wait", || {
        let waits =
            |id: &&String| rpc.subagent(id)["activity"] == "waiting for a share of the budget";
        ids.iter().filter(waits).count() == 2
    });
    assert_eq!(hermes.model.requests().len(), 1);
    gate.open();
    ids.iter().for_each(|id| assert_eq!(rpc.wait_ended(id)["status"], "completed"));
    assert_eq!(caps(&hermes, ""), [1000, 990, 980]);
}

#[test]
fn a_request_cut_off_by_a_stop_or_a_crash_is_charged_as_reserved() {
    let gate = Gate::new();
    let held = gate.clone();
    let yaml = format!("  max_tokens: 300\n{PRICED}budget: {{day: {{usd: 1}}}}");
    let hermes = Hermes::with_config(&yaml, move |_| Reply::text("done").after(&held));
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = rpc.spawn(&session, &["stopped", "crashed"]);
    gate.wait_reached(2);
    rpc.stop(&ids[0]);
    let tokens = &rpc.wait_ended(&ids[0])["tokens"];
    assert_eq!((&tokens["usd"], &tokens["estimated"]), (&json!(0.3), &json!(true)));

    hermes.crash_and_restart();
    gate.wait_reached(3);
    hermes.crash_and_restart();
    let mut rpc = hermes.rpc();
    assert_contains(rpc.wait_status(&ids[1], "paused")["pause"]["reason"].text(), "$0.90 of $1.00");
    assert_eq!(spent(&mut rpc, &session)["usd"], 0.9);
    assert_eq!(hermes.model.requests().len(), 3);
}

#[test]
fn a_reservation_whose_request_was_never_sent_costs_nothing() {
    let gate = Gate::new();
    let refusal = Reply::error(429, "Slow down").header("retry-after", "9").after(&gate);
    let hermes = Hermes::with_config(PRICED, move |_| refusal.clone());
    let mut rpc = hermes.rpc();
    let session = rpc.session_with(json!({"budget": {"usd": 1}}));
    rpc.spawn(&session, &["refused"]);
    gate.wait_reached(1);
    let held = rpc.spawn(&session, &["held"]).remove(0);
    eventually("it to wait for the budget", || {
        rpc.subagent(&held)["activity"].to_string().contains("budget")
    });
    gate.open();
    rpc.wait_for(json!({"type": "model_retry"}));
    rpc.stop(&held);
    assert_eq!(rpc.wait_ended(&held)["tokens"], json!({"input": 0, "output": 0}));
}

#[test]
fn a_spent_session_pauses_and_a_one_shot_says_why_and_can_be_continued() {
    let hermes = spender("");
    let run = hermes.run(&["-z", "dig", "--budget", "usd=1", "--json"]).exits(1);
    assert_contains(&run.stderr, "$0.80 of $1.00");
    let report = run.json();
    assert_eq!((&report["status"], &report["tokens"]["usd"]), (&json!("paused"), &json!(0.8)));

    let session = report["session_id"].text();
    hermes.crash_and_restart();
    let found = hermes.rpc().call("session.get", json!({"session_id": session}));
    assert_eq!(found["pause"]["cause"], "budget");
    assert_eq!(hermes.model.requests().len(), 2);
    for futile in [&["resume", session][..], &["resume", session, "--budget", "tokens=9m"]] {
        assert_contains(&hermes.run(futile).fails(1), "too little to go on");
    }
    hermes.run(&["resume", session, "--budget", "usd=5"]).ok();
    assert_contains(&hermes.run(&["wait", session]).ok(), "done");
}

#[test]
fn a_chat_shows_its_budget_and_raises_it() {
    let hermes = spender("");
    let chat = hermes.terminal(&["--budget", "usd=1"]);
    eventually("the chat", || chat.screen().bracketed_paste());
    chat.enter("dig");
    chat.wait_for("Paused; /budget raises the cap");
    chat.enter("/budget usd=5");
    chat.wait_for("done");
    chat.enter("/budget");
    chat.wait_for("The budget is $5.00, with $3.39 left.");
}

#[test]
fn the_configs_session_budget_holds_for_subagents_and_is_raised_by_any_of_their_ids() {
    let hermes = spender("budget: {session: {usd: 1}}");
    let id = hermes.spawn("dig");
    assert_eq!(hermes.rpc().wait_status(&id, "paused")["pause"]["cause"], "budget");
    assert_contains(&hermes.run(&["list"]).ok(), "budget");
    hermes.run(&["resume", &id, "--budget", "5usd"]).ok();
    assert_eq!(hermes.wait(&id)["status"], "completed");
}

#[test]
fn a_lifted_limit_of_a_session_stays_lifted_whatever_the_config_says() {
    let hermes = spender("budget: {session: {usd: 1, tokens: 5000000}}");
    let paused = hermes.run(&["-z", "dig", "--json"]).exits(1).json();
    let session = paused["session_id"].text();
    let resume = |budget| hermes.run(&["resume", session, "--budget", budget]);
    assert_contains(&resume("none").fails(2), "usd=none");
    assert_contains(&resume("seconds=none").fails(1), "a budget of $1.00, 5000000 tokens leaves");
    resume("usd=none").ok();
    assert_contains(&hermes.run(&["wait", session]).ok(), "done");

    hermes.crash_and_restart();
    hermes.configure("budget: {session: {usd: 1, tokens: 5000000}}");
    // With no limit in dollars, no price is needed.
    hermes.run(&["-z", "again", "-r", session]).ok();
    let found = hermes.rpc().call("session.get", json!({"session_id": session}));
    assert_eq!(found["budget"], json!({"tokens": 5_000_000}));
    hermes.run(&["spawn", "new", "--budget", "usd=none", "--task-budget", "usd=none"]).ok();
    hermes.run(&["-z", "new", "--budget", "usd=none"]).ok();
}

#[test]
fn a_tasks_limit_can_be_lifted() {
    let hermes = spender("");
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = spawn(&mut rpc, &session, json!([{"goal": "dig", "budget": {"usd": 1}}]));
    assert_eq!(rpc.wait_ended(&ids[0])["status"], "budget_exhausted");
    rpc.call("subagent.resume", json!({"subagent_id": ids[0], "budget": {"usd": "none"}}));
    assert_eq!(hermes.wait(&ids[0])["status"], "completed");
    assert!(rpc.subagent(&ids[0])["budget"].is_null());
    assert_eq!(caps(&hermes, "dig"), [1000, 600]);
    let again = hermes.run(&["resume", "--budget", "usd=none", &ids[0], "more"]);
    assert_contains(&again.fails(1), "the whole session");
}

#[test]
fn a_day_is_shared_by_all_sessions_and_outlives_them_and_the_daemon() {
    let hermes = spender("budget: {day: {usd: 2}}");
    let first = hermes.json(&["-z", "first"]);
    hermes.run(&["sessions", "delete", first["session_id"].text(), "--yes"]).ok();
    hermes.crash_and_restart();

    let id = hermes.spawn("second");
    let pause = hermes.rpc().wait_status(&id, "paused")["pause"].take();
    assert_contains(pause["reason"].text(), "$2.00 of $2.00");
    assert!(pause["resume_at"].is_number());
    assert_eq!(caps(&hermes, "second"), [390]);
    assert_contains(&hermes.run(&["resume", &id, "--budget", "usd=9"]).fails(1), "budget.day");
    hermes.run(&["config", "set", "budget.day.usd", "10"]).ok();
    hermes.run(&["resume", "--all"]).ok();
    assert_eq!(hermes.wait(&id)["status"], "completed");
}

#[test]
fn a_scheduled_run_that_spends_its_budget_ends_and_says_so() {
    let hermes = spender("budget: {cron_run: {usd: 1}}");
    let job = hermes.json(&["cron", "create", "every 2h", "dig"]);
    hermes.run(&["cron", "run", job["job_id"].text()]).ok();
    let (mut rpc, mut run) = (hermes.rpc(), Value::Null);
    eventually("the run to end", || {
        run = rpc.call("cron.runs", json!({}))["runs"][0].clone();
        run["status"] == "error"
    });
    assert_contains(run["error"].text(), "budget.cron_run");
    assert_eq!(hermes.model.requests().len(), 2);
}

#[test]
fn tokens_are_input_plus_output_and_need_no_price() {
    let hermes = Hermes::new(|request| spend(request, 4000));
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = spawn(&mut rpc, &session, json!([{"goal": "dig", "budget": {"tokens": 20_000}}]));
    let entry = rpc.wait_ended(&ids[0]);
    assert_eq!(entry["status"], "budget_exhausted");
    let total =
        entry["tokens"]["input"].as_u64().unwrap() + entry["tokens"]["output"].as_u64().unwrap();
    assert!((12_000..=20_000).contains(&total), "{entry}");
    assert!(entry["tokens"]["usd"].is_null());
}

#[test]
fn seconds_end_a_task_and_pause_a_session() {
    let hermes = Hermes::new(|_| Reply::silence());
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = spawn(&mut rpc, &session, json!([{"goal": "slow", "budget": {"seconds": 0.2}}]));
    assert_eq!(rpc.wait_ended(&ids[0])["status"], "budget_exhausted");
    assert_contains(&hermes.run(&["-z", "slow", "--budget", "0.2s"]).fails(1), "0.2 s is spent");
}

#[test]
fn a_reply_cut_off_where_the_budget_ends_is_paid_for_and_kept() {
    let hermes = Hermes::with_config(PRICED, |request| {
        Reply::events([json!({
            "choices": [{"delta": {"content": "Half an essay"}, "finish_reason": "length"}],
            "usage": {"prompt_tokens": 100, "completion_tokens": cap(request)},
        })])
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    let ids = spawn(&mut rpc, &session, json!([{"goal": "write", "budget": {"usd": 1}}]));
    let entry = rpc.wait_ended(&ids[0]);
    assert_eq!(
        (entry["status"].text(), entry["summary"].text()),
        ("budget_exhausted", "Half an essay")
    );
    assert_eq!(rpc.wait_for(json!({"type": "usage_charged"}))["tokens"]["usd"], 1.0);
    assert_eq!(hermes.model.requests().len(), 1);
}

#[test]
fn a_provider_that_reports_no_usage_is_counted_by_estimate() {
    let hermes = Hermes::with_config(PRICED, |_| {
        Reply::events([
            json!({"choices": [{"delta": {"content": "12345678"}, "finish_reason": "stop"}]}),
        ])
    });
    let tokens = &hermes.json(&["-z", "hi", "--budget", "usd=1"])["tokens"];
    assert_eq!((&tokens["estimated"], &tokens["usd"]), (&json!(true), &json!(0.002)));
}

#[test]
fn dollars_without_a_price_are_an_error_and_nothing_is_sent() {
    let hermes = Hermes::new(|request| match (request.goal(), request.step()) {
        ("top", 0) => Reply::delegate(json!({"goal": "child", "budget": {"usd": 1}})),
        _ => Reply::text("done"),
    });
    for args in
        [["-z", "hi", "--budget"], ["spawn", "hi", "--budget"], ["spawn", "hi", "--task-budget"]]
    {
        assert_contains(
            &hermes.run(&[&args[..], &["usd=1"]].concat()).fails(1),
            "price of test-model",
        );
    }
    hermes.run(&["-z", "top"]).ok();
    assert_contains(&hermes.model.last("top").last_text(), "price of test-model");
    hermes.configure("budget: {day: {usd: 1}}");
    assert_contains(&hermes.run(&["-z", "hi"]).fails(1), "price of test-model");
    assert_eq!(hermes.model.requests().len(), 2);
}

#[test]
fn a_fallback_without_a_price_is_passed_over() {
    let spare = Model::new(|_| Reply::text("from the spare"));
    let fallback = format!(
        "fallback_providers: [{{provider: custom, model: spare, base_url: '{}'}}]",
        spare.url()
    );
    let hermes =
        Hermes::with_config(&format!("{PRICED}{fallback}"), |_| Reply::error(402, "Pay up"));
    assert_contains(&hermes.run(&["-z", "hi", "--budget", "usd=1"]).fails(1), "Pay up");
    assert!(spare.requests().is_empty());
    assert_eq!(hermes.run(&["-z", "hi"]).ok().trim(), "from the spare");
}

#[test]
fn a_misspelt_cap_in_the_config_is_an_error_and_not_no_cap() {
    for (yaml, key) in
        [("budget: {day: {uds: 5}}", "budget.day.uds"), ("budget: {usd: 5}", "budget.usd")]
    {
        let hermes = spender(yaml);
        assert_contains(&hermes.run(&["-z", "hi"]).fails(1), key);
        assert!(hermes.model.requests().is_empty());
    }
}

#[test]
fn a_bad_budget_or_field_refuses_the_whole_spawn_by_task_and_name() {
    let hermes = Hermes::with_config(PRICED, scripted_calls);
    let mut lead = ScriptedAgent::named(&hermes, "lead");
    for (name, value, named) in [
        ("budget", json!({"usd": -1}), "usd"),
        ("budget", json!({"tokens": -5}), "tokens"),
        ("budget", json!({"tokens": "lots"}), "tokens"),
        ("budget", json!({"dollars": 5}), "dollars"),
        ("budget", json!(5), "budget"),
        ("budjet", json!({"usd": 5}), "budjet"),
    ] {
        let tasks = json!([{"goal": "good"}, {"goal": "bad", name: value}]);
        hermes.write("tasks.json", format!("\u{feff}{tasks:#}").replace('\n', "\r\n"));
        let params = json!({"session_id": lead.session, "tasks": tasks});
        for error in [
            hermes.run(&["spawn", "--tasks", "tasks.json"]).fails(1),
            lead.rpc.refused("subagent.spawn", params).message,
            lead.delegate(json!({"tasks": tasks}))["error"].text().to_owned(),
        ] {
            assert_contains(&error, named);
            assert!(error.contains("task 1") || error.contains("tasks[1]"), "{error}");
        }
    }
    for bad in ["5", "-1usd", "usd=nan", "", "euros=3"] {
        hermes.run(&["spawn", "good", "--budget", bad]).fails(2);
    }
    assert_eq!(hermes.json(&["list", "--all"])["subagents"], json!([]));
}

#[test]
fn a_budget_in_a_task_file_is_read_as_people_write_it() {
    let hermes = spender("");
    let file = "- goal: a\r\n  budget:\r\n    usd: '$2.50'\r\n    tokens: 1.5M\r\n    seconds: 30min\r\n\
                - goal: b\r\n  budget: 200k tokens, 2h\r\n- goal: c\r\n  budget:\r\n";
    hermes.write("tasks.yaml", format!("\u{feff}{file}"));
    hermes.run(&["spawn", "--tasks", "tasks.yaml"]).ok();
    assert_eq!(
        hermes.json(&["list", "--all"])["subagents"].column("budget"),
        [
            json!({"tokens": 1_500_000, "usd": 2.5, "seconds": 1800.0}),
            json!({"tokens": 200_000, "seconds": 7200.0}),
            Value::Null,
        ]
    );
}

#[test]
fn an_update_that_is_refused_for_its_budget_leaves_the_model() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.turn(&session, "go");
    let update = json!({"session_id": session, "model": "other", "budget": {"tokens": 1}});
    rpc.refused("session.update", update);
    assert_eq!(rpc.call("session.get", json!({"session_id": session}))["model"], "test-model");
}

#[test]
fn a_pause_that_takes_the_place_of_another_is_announced() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let mut rpc = hermes.rpc();
    let session = rpc.session_with(json!({"budget": {"seconds": 0}}));
    let id = rpc.spawn(&session, &["dig"]).remove(0);
    rpc.wait_status(&id, "paused");
    hermes.run(&["pause", &session]).ok();
    rpc.wait_until("the new cause", |event| event["pause"]["cause"] == "person");
}
