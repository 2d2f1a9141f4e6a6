//! A run is an ordinary subagent of its profile, its ending moves the card, and a card has one at a time.

use super::*;

#[test]
fn a_card_runs_as_its_profile_and_ends_without_a_closing_call() {
    let team = Team::new(follow_card);
    team.write(team.home.join("profiles/coder/SOUL.md"), "You are the tidy coder.");
    team.write(
        team.home.join("profiles/coder/skills/style/SKILL.md"),
        "---\nname: style\ndescription: House style\n---\nUse short names.",
    );
    let [parent, child] = team.cards([
        json!({"title": "first", "body": "$ echo kept > notes.txt", "skills": ["style"]}),
        json!({"title": "second", "assignee": "default", "after": [0]}),
    ]);
    team.settled(&child, "done");

    let (first, shown) = (team.model.last("first"), team.show(&parent));
    assert_eq!((&*first.model, first.key()), ("coder-model", Some("sk-coder-0123456789abcdef")));
    assert_contains(&first.system, "You are the tidy coder.");
    assert_contains(&first.system, "Use short names.");
    assert_eq!(shown["task"]["result"], "first is done");
    assert_eq!(shown["runs"].column("outcome"), ["completed"]);
    assert_eq!(shown["events"].column("kind"), ["created", "claimed", "spawned", "completed"]);
    let listed = team.json(&["-p", "coder", "list", "--all"]);
    assert_eq!(listed["subagents"].column("subagent_id"), shown["runs"].column("subagent_id"));

    let (second, folder) = (team.model.last("second"), shown["task"]["workspace_path"].text());
    assert_eq!(second.model, "test-model");
    assert_contains(&second.system, "first is done");
    assert_contains(&second.system, folder);
    assert_eq!(team.read(format!("{folder}/notes.txt")), "kept\n");
}

#[test]
fn a_session_without_the_toolset_is_told_nothing_of_the_board() {
    let team = Team::new(follow_card);
    team.run(&["-z", "plain"]).ok();
    assert_lacks(&team.model.last("plain").body.to_string(), "kanban");
}

#[test]
fn a_comment_reaches_the_running_worker_once() {
    let gate = Gate::new();
    let team = Team::new(holding("slow", &gate));
    let id = team.card(json!({"title": "slow", "body": "$ true"}));
    gate.wait_reached(1);
    let comment = json!({"task_id": id, "body": "use tabs", "request_id": "once"});
    team.call("comment", comment.clone());
    team.crash_and_restart();
    team.call("comment", comment);
    gate.open();
    assert_eq!(team.settled(&id, "done")["comments"].column("body"), ["use tabs"]);
    assert_eq!(team.model.last("slow").times_told("use tabs"), 1);
}

#[test]
fn blocking_scheduling_or_archiving_ends_the_worker_and_its_command_before_it_answers() {
    for (action, status) in
        [("block", "blocked"), ("schedule", "scheduled"), ("archive", "archived")]
    {
        let (team, latch) = (Team::new(follow_card), Latch::new());
        let id = team.card(json!({"title": "slow", "body": format!("$ {}", latch.command())}));
        let shell = latch.wait_reached(1)[0];
        let card = team.act(action, &id);
        assert_eq!((card["status"].text(), &card["current_run_id"]), (status, &Value::Null));
        assert!(!is_alive(shell), "{action}");
        assert_eq!(team.json(&["-p", "coder", "list"])["subagents"], json!([]));
    }
}

#[test]
fn a_worker_that_blocks_stays_blocked_and_then_reads_the_answer_with_its_history() {
    let team = Team::new(follow_card);
    let id =
        team.card(json!({"title": "ask", "body": r#"kanban_block {"reason": "which port?"}"#}));
    assert_eq!(team.settled(&id, "blocked")["task"]["reason"], "which port?");
    // Other cards come and go, and each is a chance to promote it.
    team.settled(&team.card(json!({"title": "other"})), "done");
    assert_eq!(team.diagnostics(&id), ["blocked"]);
    assert_eq!(team.show(&id)["runs"].column("outcome"), ["blocked"]);

    team.call("move", json!({"action": "unblock", "task_ids": [id], "reason": "port 8080"}));
    let runs = team.settled(&id, "done")["runs"].take();
    assert_eq!(runs[0]["subagent_id"], runs[1]["subagent_id"]);
    assert_eq!(team.model.last("ask").times_told("port 8080"), 1);
}

#[test]
fn each_block_is_announced_and_the_second_of_a_kind_goes_to_triage() {
    let team = Team::new(follow_card);
    let block = r#"kanban_block {"reason": "no access", "kind": "capability"}"#;
    let id = team.card(json!({"title": "ask", "body": format!("{block}\n{block}")}));
    team.settled(&id, "blocked");
    team.act("unblock", &id);
    team.settled(&id, "triage");
    assert_eq!(team.event(&id, "block_loop_detected")["payload"]["reason"], "no access");
    assert_eq!(team.diagnostics(&id), ["triage"]);
}

#[test]
fn a_dependency_block_without_a_parent_is_refused_rather_than_started_again() {
    let team = Team::new(follow_card);
    let body = r#"kanban_block {"reason": "later", "kind": "dependency"}"#;
    let id = team.card(json!({"title": "wait", "body": body}));
    assert_eq!(team.settled(&id, "done")["runs"].items().len(), 1);
    assert_contains(team.model.last("wait").last_result()["error"].text(), "no open parent");
}

#[test]
fn a_closing_call_does_not_pass_by_the_check_and_failures_end_at_the_limit() {
    let team = Team::new(follow_card);
    let body = r#"kanban_complete {"summary": "all good"}"#;
    let id = team.card(json!({"title": "boast", "body": body, "check": "echo broken; false"}));
    let shown = team.settled(&id, "blocked");
    assert_eq!(shown["runs"].column("outcome"), ["failed", "failed"]);
    assert_contains(shown["runs"][1]["check"]["output"].text(), "broken");
    assert_eq!(team.event(&id, "gave_up")["payload"]["failures"], 2);

    team.call("edit", json!({"task_id": id, "check": "true"}));
    team.act("unblock", &id);
    assert_eq!(team.settled(&id, "done")["runs"][2]["check"]["command"], "true");
}

#[test]
fn a_run_out_of_calls_is_continued_by_the_same_subagent_and_not_joined_by_another() {
    let team = Team::new(follow_card);
    let body = "$ echo 1\n$ echo 2\n$ echo 3";
    let id = team.card(json!({"title": "long", "body": body, "max_iterations": 3}));
    let runs = team.settled(&id, "done")["runs"].take();
    assert_eq!(runs.column("outcome"), ["failed", "completed"]);
    assert_eq!(runs[0]["subagent_id"], runs[1]["subagent_id"]);
}

#[test]
fn a_command_that_needs_approval_keeps_its_card_from_being_done() {
    let team = Team::new(follow_card);
    let id = team.card(json!({"title": "push", "body": "$ git push --force origin main"}));
    team.event(&id, "spawned");
    let approvals = || team.json(&["-p", "coder", "approvals"])["approvals"].take();
    eventually("an approval", || approvals() != json!([]));
    assert_eq!(team.status(&id), "running");
    team.run(&["-p", "coder", "stop", approvals()[0]["agent_id"].text()]).ok();
    assert_contains(team.settled(&id, "blocked")["task"]["reason"].text(), "stopped by a person");
}

#[test]
fn a_killed_daemon_of_either_side_is_started_again_and_the_run_is_not_repeated() {
    for (profile, restarts) in [("coder", false), ("default", false), ("default", true)] {
        let (team, latch) = (Team::new(follow_card), Latch::new());
        let [id, child] = team.cards([
            json!({"title": "slow", "body": format!("$ {}", latch.command())}),
            json!({"title": "next", "after": [0]}),
        ]);
        latch.wait_reached(1);
        team.event(&id, "spawned");
        assert!(team.kill(profile));
        if restarts {
            team.start_daemon();
        }
        latch.open();
        team.model.wait_for(|request| title(request) == "next");
        team.settled(&child, "done");
        assert_eq!(team.show(&id)["runs"].items().len(), 1);
        assert_eq!(latch.arrivals().len(), 1);
    }
}

#[test]
fn a_daemon_that_was_stopped_stays_stopped_and_its_card_says_so() {
    let gate = Gate::new();
    let team = Team::new(holding("slow", &gate));
    let id = team.card(json!({"title": "slow"}));
    gate.wait_reached(1);
    team.run(&["-p", "coder", "daemon", "stop"]).ok();
    assert_contains(team.event(&id, "paused")["payload"]["reason"].text(), "daemon start");
    assert_eq!(team.diagnostics(&id), ["run_paused"]);
    assert!(!team.kill("coder"));
    gate.open();
    team.run(&["-p", "coder", "daemon", "start"]).ok();
    assert_eq!(team.settled(&id, "done")["runs"].items().len(), 1);
}

#[test]
fn a_look_at_a_stopped_board_starts_no_card() {
    let gate = Gate::new();
    let team = Team::new(holding("slow", &gate));
    let [id, child] =
        team.cards([json!({"title": "slow"}), json!({"title": "next", "after": [0]})]);
    gate.wait_reached(1);
    team.event(&id, "spawned");
    team.run(&["daemon", "stop"]).ok();
    gate.open();
    team.run(&["list"]).ok();
    team.settled(&id, "done");
    assert_eq!(
        (team.status(&child), team.diagnostics(&child)),
        ("ready".into(), vec!["held".into()])
    );
    team.start_daemon();
    team.settled(&child, "done");
}

#[test]
fn the_limit_holds_the_highest_priority_goes_first_and_stop_all_holds_the_rest() {
    let gate = Gate::new();
    let team = Team::new(holding("high", &gate));
    team.configure("kanban:\n  max_in_progress: 1");
    let [low, high] =
        team.cards([json!({"title": "low"}), json!({"title": "high", "priority": 5})]);
    gate.wait_reached(1);
    assert_eq!([team.status(&low), team.status(&high)], ["ready", "running"]);
    team.run(&["-p", "coder", "stop", "--all"]).ok();
    team.settled(&high, "blocked");
    assert_eq!(team.diagnostics(&low), ["held"]);
    team.call("move", json!({"action": "release", "task_ids": []}));
    team.settled(&low, "done");
}

#[test]
fn a_card_that_is_reassigned_keeps_its_uncommitted_work() {
    let latch = Latch::new();
    let first = format!("echo half > work.txt; {}", latch.command());
    let team = Team::in_repository(move |request| match (&*request.model, request.step()) {
        ("coder-model", _) => Reply::shell(&first),
        (_, 0) => Reply::shell("echo whole >> work.txt"),
        _ => Reply::text("done"),
    });
    let id = team.card(in_worktree("write", "true"));
    let shell = latch.wait_reached(1)[0];
    team.call("edit", json!({"task_id": id, "assignee": "critic"}));
    assert!(!is_alive(shell));
    assert_eq!(team.settled(&id, "done")["runs"].column("profile"), ["coder", "critic"]);
    assert_eq!(team.land(&[&id], None).column("status"), ["landed"]);
    assert_eq!(team.read("work.txt"), "half\nwhole\n");
    let left = || std::fs::read_dir(team.home.join("profiles/coder/worktrees")).unwrap().count();
    eventually("the first worktree to be deleted", || left() == 0);
}
