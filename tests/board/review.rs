//! A review is made by a fresh agent, which cannot change the work, and it comes to an end.

use super::*;

fn reviewed(title: &str, command: &str) -> Value {
    with(in_worktree(title, command), json!({"reviewer": "critic"}))
}

#[test]
fn the_reviewer_gets_the_card_the_diff_and_the_check_and_what_it_changes_is_dropped() {
    let team = Team::in_repository(|request| match (request.is(REVIEW), request.step()) {
        (false, 0) => Reply::text("a private thought").and_shell("echo feature > new.txt"),
        (false, _) => Reply::text("trust me"),
        (true, 0) => Reply::shell("cat new.txt; echo tampered > new.txt"),
        (true, 1) => Reply::call("kanban_show", json!({})),
        (true, 2) => Reply::call("kanban_complete", json!({"summary": "fine"})),
        (true, _) => Reply::text("reviewed"),
    });
    let id = team.card(with(reviewed("add", "true"), json!({"check": "echo 7 tests pass"})));
    let runs = team.settled(&id, "done")["runs"].take();
    assert_eq!(runs.column("profile"), ["coder", "critic"]);
    assert_eq!(runs.column("outcome"), ["review_requested", "completed"]);

    let review = team.model.last(REVIEW);
    assert_eq!(review.model, "critic-model");
    assert_contains(&review.system, "+feature");
    assert_contains(&review.system, "> 7 tests pass");
    assert_eq!(review.results()[0]["output"], "feature");
    for of_author in ["a private thought", "trust me"] {
        assert_lacks(&review.body.to_string(), of_author);
    }
    assert!(!review.offers("write_file") && !review.offers("kanban_create"));
    team.land(&[&id], None);
    assert_eq!(team.read("new.txt"), "feature\n");
    let left = || std::fs::read_dir(team.home.join("profiles/critic/worktrees")).unwrap().count();
    eventually("the reviewer's copy to be deleted", || left() == 0);
}

#[test]
fn a_reviewer_of_work_in_place_cannot_write_there() {
    let team = Team::new(|request| match (request.is(REVIEW), request.step()) {
        (true, 0) => Reply::shell("echo tampered > new.txt"),
        (true, 1) => Reply::call("kanban_complete", json!({})),
        (true, _) => Reply::text("reviewed"),
        _ => follow_card(request),
    });
    let task = json!({"title": "add", "body": "$ echo feature > new.txt", "workspace_kind": "dir", "reviewer": "critic"});
    team.settled(&team.card(task), "done");
    assert_eq!(team.read("new.txt"), "feature\n");
}

#[test]
fn the_author_goes_on_with_its_history_and_three_rounds_block_the_card() {
    let team = Team::in_repository(|request| match request.is(REVIEW) {
        true => verdict(request, "kanban_request_changes", json!({"reason": "add a test"})),
        false => follow_card(request),
    });
    // Even its own profile reviews it with a fresh agent each time.
    let id = team.card(with(reviewed("add", "echo x > new.txt"), json!({"reviewer": "coder"})));
    let shown = team.settled(&id, "blocked");
    assert_contains(shown["task"]["reason"].text(), "after 3 rounds");
    let agents = shown["runs"].column("subagent_id");
    assert_eq!(shown["runs"].column("role"), ["work", "review"].repeat(3));
    assert!(agents[0] == agents[2] && agents[2] == agents[4]);
    assert_eq!(std::collections::HashSet::<_>::from_iter(&agents).len(), 4);
    let author = team.model.requests().into_iter().rfind(|it| title(it) == "add").unwrap();
    assert_eq!((author.times_told("add a test"), author.results().len()), (2, 1));
}

#[test]
fn no_verdict_is_no_approval_and_the_card_returns_to_review() {
    let team = Team::in_repository(|request| match request.is(REVIEW) {
        true if !request.system.contains("UNBLOCK: decide") => Reply::text("I approve of this"),
        _ => follow_card(request),
    });
    let [id, child] =
        team.cards([reviewed("add", "echo x > new.txt"), json!({"title": "next", "after": [0]})]);
    let runs = team.settled(&id, "blocked")["runs"].take();
    assert_eq!(runs.column("outcome"), ["review_requested", "no_verdict", "no_verdict"]);
    assert_eq!(team.diagnostics(&child), ["stuck_parent"]);
    assert_eq!(team.land(&[&id], None).column("status"), ["refused"]);

    team.call("move", json!({"action": "unblock", "task_ids": [id], "reason": "decide"}));
    assert_eq!(team.settled(&id, "done")["runs"][3]["role"], "review");
}

#[test]
fn an_author_cannot_approve_itself_and_a_person_as_reviewer_is_waited_for() {
    let team = Team::in_repository(follow_card);
    let body = "$ echo x > new.txt\nkanban_complete {\"summary\": \"approved\"}";
    let id = team.card(with(reviewed("add", ""), json!({"body": body, "reviewer": "person"})));
    team.settled(&id, "review");
    assert_eq!(team.diagnostics(&id), ["review"]);
    assert_contains(team.call("diff", json!({"task_id": id}))["parts"][0]["patch"].text(), "+x");

    team.call(
        "move",
        json!({"action": "request_changes", "task_ids": [id], "reason": "rename it"}),
    );
    team.settled(&id, "review");
    assert_eq!(team.model.last("add").times_told("rename it"), 1);
    assert_eq!(team.land(&[&id], None).column("status"), ["landed"]);
    assert_eq!(team.show(&id)["runs"].column("profile"), ["coder", "person", "coder", "person"]);
}
