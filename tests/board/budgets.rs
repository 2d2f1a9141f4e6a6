//! A card's budget covers its runs, its reviews and the cards that it makes, and costs add up.

use super::*;

const EACH: u64 = Reply::INPUT_TOKENS + Reply::OUTPUT_TOKENS;

fn total(tokens: &Value) -> u64 {
    tokens["input"].as_u64().unwrap() + tokens["output"].as_u64().unwrap()
}

/// A reply that reports this many tokens.
fn costly(tokens: u64) -> Reply {
    let choice = json!({"index": 0, "delta": {"content": "done"}, "finish_reason": "stop"});
    let usage = json!({"prompt_tokens": tokens - 1, "completion_tokens": 1});
    Reply::events([json!({"choices": [choice], "usage": usage})])
}

#[test]
fn the_cost_of_each_run_card_and_profile_is_shown() {
    let team = Team::new(follow_card);
    team.profile("coder", "pricing:\n  coder-model: {input: 1000, output: 1000}");
    let id = team.card(json!({"title": "work", "body": "$ true\n$ echo", "reviewer": "critic"}));
    let shown = team.settled(&id, "done");
    assert_eq!(
        Vec::from_iter(shown["runs"].column("tokens").iter().map(total)),
        [3 * EACH, 2 * EACH]
    );
    assert_eq!(
        (total(&shown["task"]["tokens"]), &shown["task"]["tokens"]["usd"]),
        (5 * EACH, &json!(0.33))
    );
    let stats = team.call("stats", json!({}));
    assert_eq!(total(&stats["tokens_by_profile"]["critic"]), 2 * EACH);
    assert_eq!(stats["by_assignee"], json!({"coder": {"done": 1}}));
    assert_eq!(stats["assignees"].column("name"), ["coder", "critic", "default"]);
}

#[test]
fn a_review_gets_only_what_the_work_has_left_until_the_budget_is_raised() {
    let team = Team::new(|it| if it.is(REVIEW) { follow_card(it) } else { costly(49_900) });
    let id =
        team.card(json!({"title": "work", "reviewer": "critic", "budget": {"tokens": 50_000}}));
    let shown = team.settled(&id, "blocked");
    assert_contains(shown["task"]["reason"].text(), "budget of 50000 tokens is spent");
    assert_eq!(shown["diagnostics"][0]["actions"][0]["arguments"][3], "--budget");
    assert!(team.model.requests_of(REVIEW).is_empty());

    team.call("edit", json!({"task_id": id, "budget": {"tokens": 100_000}}));
    team.act("unblock", &id);
    assert_eq!(total(&team.settled(&id, "done")["task"]["tokens"]), 49_900 + 2 * EACH);
}

#[test]
fn a_run_that_has_spent_its_budget_does_not_advise_a_command_that_is_refused() {
    let team = Team::new(follow_card);
    let id = team.card(json!({"title": "work", "budget": {"tokens": 1000}}));
    let shown = team.settled(&id, "blocked");
    assert_eq!(shown["runs"][0]["error"], "it had too little budget left to go on");
}

#[test]
fn the_cards_that_a_worker_makes_spend_from_its_budget() {
    let team = Team::new(|it| if title(it) == "part" { costly(49_600) } else { follow_card(it) });
    let make =
        |n| format!(r#"kanban_create {{"title": "part", "body": "{n}", "assignee": "coder"}}"#);
    let body = [make(1), make(2)].join("\n");
    let id = team.card(json!({"title": "plan", "body": body, "budget": {"tokens": 50_000}}));
    team.settled(&id, "done");
    let parts = team.model.last("plan").results();
    team.settled(parts[0]["task_id"].text(), "done");
    let second = team.settled(parts[1]["task_id"].text(), "blocked");
    assert_contains(second["task"]["reason"].text(), &format!("spends from the budget of {id}"));
    assert_eq!(total(&team.show(&id)["total_tokens"]), 3 * EACH + 49_600);
}

#[test]
fn workers_that_keep_making_cards_come_to_an_end_without_a_budget() {
    let team = Team::new(|request| match request.step() {
        0 => Reply::call("kanban_create", json!({"title": "more", "assignee": "coder"})),
        _ => Reply::text("done"),
    });
    team.card(json!({"title": "more"}));
    team.model.wait_for(|it| it.step() == 1 && it.last_text().contains("may lead to 50"));
    assert_eq!(team.call("list", json!({}))["tasks"].items().len(), 51);
}

#[test]
fn a_run_that_passes_its_time_counts_as_a_failure() {
    let team = Team::new(|_| Reply::silence());
    let id = team.card(json!({"title": "hang", "max_runtime_seconds": 1}));
    assert_eq!(team.settled(&id, "blocked")["runs"].column("outcome"), ["timed_out"; 2]);
}
