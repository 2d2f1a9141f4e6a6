//! Scheduled jobs that make cards.

use super::*;

fn cards(team: &Team) -> Vec<Value> {
    team.call("list", json!({"sort": "created"}))["tasks"].items().to_vec()
}

/// Waits until `count` runs of a profile's jobs have ended, and returns the last.
fn ended(team: &Team, profile: &str, count: usize) -> Value {
    let mut runs = Vec::new();
    eventually("the job's run to end", || {
        runs = team.json(&["-p", profile, "cron", "runs"])["runs"].items().to_vec();
        runs.iter().filter(|run| run["status"] != "running").count() >= count
    });
    runs.remove(0)
}

#[test]
fn each_firing_makes_one_card_with_the_jobs_terms_even_across_a_crash() {
    let team = Team::in_repository(follow_card);
    team.profile("critic", "budget: {cron_run: {tokens: 900000}}");
    let cron = |args: &[&str]| team.run(&[&["-p", "critic", "cron"][..], args].concat()).ok();
    let card =
        ["--card", "--assignee", "coder", "--workspace", "worktree", "--check", "test -f new"];
    cron(&[&["create", "every 1d", "$ touch new", "--name", "nightly"][..], &card].concat());
    cron(&["run", "nightly"]);
    let id = ended(&team, "critic", 1)["task_id"].text().to_owned();
    let task = &team.settled(&id, "done")["task"];
    assert_eq!((task["title"].text(), task["assignee"].text()), ("nightly", "coder"));
    assert_eq!((&task["unlanded"], &task["budget"]["tokens"]), (&json!(true), &json!(900_000)));

    // The job's daemon dies while it waits for the board, and so never learns of the next card.
    cron(&["edit", "nightly", "--card", "--triage"]);
    let pid = |name| team.json(&["-p", name, "daemon", "status"])["pid"].as_u64().unwrap() as u32;
    let (board, jobs) = (pid("default"), pid("critic"));
    send_signal(board, Signal::SIGSTOP);
    cron(&["run", "nightly"]);
    eventually("the run to begin", || {
        team.json(&["-p", "critic", "cron", "runs"])["runs"].items().len() == 2
    });
    send_signal(jobs, Signal::SIGSTOP);
    send_signal(board, Signal::SIGCONT);
    team.show(&id);
    send_signal(jobs, Signal::SIGKILL);
    wait_gone(jobs);
    let run = ended(&team, "critic", 2);
    let all = cards(&team);
    assert_eq!((all.len(), &all[1]["id"]), (2, &run["task_id"]));
    assert_eq!((all[1]["status"].text(), all[1]["check"].text()), ("triage", "test -f new"));
}

#[test]
fn a_script_decides_whether_there_is_a_card_and_its_output_is_in_the_body() {
    let team = Team::new(follow_card);
    let script = team.home.join("scripts/news.sh");
    team.write(&script, "true");
    team.run(&["cron", "create", "every 1d", "mend", "--script", "news.sh", "--card"]).ok();
    team.run(&["cron", "run", "mend"]).ok();
    assert_eq!((ended(&team, "default", 1)["status"].text(), cards(&team).len()), ("ok", 0));
    team.write(&script, "echo flaky-test");
    team.run(&["cron", "run", "mend"]).ok();
    team.settled(ended(&team, "default", 2)["task_id"].text(), "done");
    assert!(team.model.last("mend").is("flaky-test"));
}

#[test]
fn equal_cards_do_not_pile_up_while_the_board_is_full() {
    let gate = Gate::new();
    let team = Team::new(holding("slow", &gate));
    team.configure("kanban: {max_in_progress: 1}");
    team.card(json!({"title": "slow"}));
    gate.wait_reached(1);
    team.run(&["cron", "create", "every 1d", "tidy", "--card"]).ok();
    let [first, second] = [1, 2].map(|count| {
        team.run(&["cron", "run", "tidy"]).ok();
        ended(&team, "default", count)["task_id"].take()
    });
    assert_eq!((&first, cards(&team).len()), (&second, 2));
    gate.open();
    team.settled(first.text(), "done");
}

#[test]
fn a_job_whose_cards_could_not_be_made_is_refused_at_once() {
    let team = Team::new(follow_card);
    for (option, value, why) in [
        ("--assignee", "nobody", "no profile"),
        ("--board", "other", "unknown board"),
        ("--workspace", "worktree", "not in a git repository"),
        ("--check", KEY, "secret"),
    ] {
        let refused = team.run(&["cron", "create", "1d", "work", "--card", option, value]);
        assert_contains(&refused.fails(1), why);
    }
    assert_eq!(team.json(&["cron", "list"])["jobs"], json!([]));
}

#[test]
fn a_models_job_does_not_escape_its_limits_through_cards() {
    let team = Team::new(|request| match (request.is("fill the board"), request.step()) {
        _ if request.is("cronjob") => scripted_calls(request),
        (true, 0) => Reply::call("kanban_create", json!({"title": "more", "assignee": "coder"})),
        (true, _) => Reply::text("filled"),
        _ => scripted_calls(request),
    });
    team.run(&["cron", "create", "every 1d", "mine", "--card"]).ok();
    let session = json!({
        "toolsets": ["cronjob", "kanban"], "budget": {"tokens": 1_000_000}, "approval_policy": "allow",
    });
    let mut agent = ScriptedAgent::with(&team, session);
    let changed =
        agent.call("cronjob", json!({"action": "update", "job_id": "mine", "prompt": "x"}));
    assert_contains(&changed.to_string(), "cannot make cards");

    let job = json!({
        "action": "create", "schedule": "every 1d", "prompt": "fill the board", "name": "its",
        "enabled_toolsets": ["kanban"],
    });
    agent.call("cronjob", job);
    assert_contains(&team.run(&["cron", "edit", "its", "--card"]).fails(1), "cannot make cards");
    team.run(&["cron", "run", "its"]).ok();
    assert_eq!(ended(&team, "default", 1)["status"], "ok");
    assert_eq!(Value::from(cards(&team)).column("held"), [true]);
}
