//! Tasks that come `after` others.

use crate::support::*;

#[test]
fn a_task_starts_when_its_predecessors_have_succeeded_and_gets_their_summaries() {
    let gate = Gate::new();
    let held = gate.clone();
    let tasks = json!([
        {"goal": "join", "after": [1, 2]}, {"goal": "quick"}, {"goal": "slow", "after": [1]},
    ]);
    let hermes = Hermes::with_config("delegation: {max_concurrent_children: 1}", move |request| {
        match (request.goal(), request.step()) {
            ("top", 0) => Reply::delegate(json!({"tasks": tasks, "background": false})),
            ("slow", _) => Reply::text("slow's finding").after(&held),
            (goal, _) => Reply::text(format!("{goal}'s finding")),
        }
    });
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.prompt(&session, "top");
    gate.wait_reached(1);
    let join = rpc.id_of("join");
    assert_eq!(rpc.subagent(&join)["activity"], "waiting for earlier tasks");
    hermes.crash_and_restart();
    gate.open();
    hermes.run(&["wait", &session]).ok();

    let requests = hermes.model.requests_of("join");
    assert_eq!(requests.len(), 1);
    assert_eq!(
        ["quick's finding", "slow's finding"].map(|text| requests[0].times_told(text)),
        [1, 1]
    );
    assert_eq!(
        hermes.model.last("top").last_result()["results"].column("status"),
        ["completed"; 3]
    );
}

#[test]
fn a_failure_skips_all_that_comes_after_it_without_a_model_call() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let tasks = "- {goal: first, check: 'false', check_retries: 0}\n- {goal: second, after: 0}\n\
                 - {goal: third, after: [1]}\n";
    hermes.write("tasks.yaml", tasks);
    let ended = hermes.run(&["spawn", "apart", "--tasks", "tasks.yaml", "--wait", "--json"]);
    let results = ended.exits(1).json()["results"].take();
    assert_eq!(results.column("status"), ["completed", "failed", "skipped", "skipped"]);
    assert_contains(results[2]["error"].text(), "task 1");
    assert_eq!(hermes.model.requests().len(), 2);

    let second = results[2]["subagent_id"].text();
    hermes.run(&["resume", second]).ok();
    assert_eq!(hermes.wait(second)["status"], "completed");
    assert_contains(&hermes.model.last("second").last_text(), r#""status":"failed""#);
}

#[test]
fn resuming_the_task_that_failed_carries_the_pipeline_on() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let tasks =
        "- {goal: first, budget: 10 tokens}\n- {goal: second, after: 0}\n- {goal: third, after: 1}";
    hermes.write("tasks.yaml", tasks);
    let ended = hermes.run(&["spawn", "--tasks", "tasks.yaml", "--wait", "--json"]).exits(1).json();
    let first = ended["subagent_ids"][0].text();
    assert_contains(&hermes.run(&["resume", first, "--budget", "usd=5"]).fails(1), "price of");
    hermes.run(&["resume", first, "--budget", "tokens=1m"]).ok();
    hermes.run(&["wait", ended["delegation_id"].text()]).ok();
    let goals =
        Vec::from_iter(hermes.model.requests().iter().map(|request| request.goal().to_owned()));
    assert_eq!(goals, ["first", "second", "third"]);
}

#[test]
fn a_cycle_or_an_unknown_index_refuses_the_whole_spawn() {
    let hermes = Hermes::new(|_| Reply::text("done"));
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    for (afters, expected) in [
        (json!([[], [3], []]), "task 1: `after` names task 3"),
        (json!([[], [1], []]), "task 1: `after` makes a cycle"),
        (json!([[1], [2], [1]]), "`after` makes a cycle"),
        (json!([[], [-1], []]), "tasks[1].after"),
    ] {
        let tasks =
            Vec::from_iter(afters.items().iter().map(|after| json!({"goal": "g", "after": after})));
        let error = rpc.refused("subagent.spawn", json!({"session_id": session, "tasks": tasks}));
        assert_contains(&error.message, expected);
        assert_lacks(&error.message, "task 0");
    }
    assert_eq!(hermes.json(&["list", "--all"])["subagents"], json!([]));
}

#[test]
fn the_example_publishes_an_article_only_if_it_was_verified() {
    let example =
        concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/examples/write-verify-publish.yaml");
    for (doubts, statuses) in
        [("", ["completed"; 3]), ("The flag does not exist", ["completed", "failed", "skipped"])]
    {
        let published = doubts.is_empty();
        let hermes = Hermes::new(move |request| match (&request.goal()[..5], request.step()) {
            ("Write", 0) => Reply::shell("echo '# Title' > drafts/article.md"),
            ("Verif", 0) => Reply::shell(format!("printf '{doubts}' > drafts/doubts.txt")),
            ("Publi", 0) => Reply::shell("cp drafts/article.md posts/"),
            _ => Reply::text("done"),
        });
        let ended = hermes.run(&["spawn", "--tasks", example, "--wait", "--json"]).json();
        assert_eq!(ended["results"].column("status"), statuses);
        assert_eq!(hermes.project.join("posts/article.md").exists(), published);
    }
}
