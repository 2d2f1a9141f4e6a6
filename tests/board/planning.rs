//! `kanban specify`, `decompose` and `swarm`.

use super::*;

const ROUGH: &str = "Below is a rough card";
const EACH: u64 = Reply::INPUT_TOKENS + Reply::OUTPUT_TOKENS;

fn planning(answer: Value) -> impl Fn(&Request) -> Reply + Send + Sync + 'static {
    move |request| match request.is(ROUGH) {
        true => Reply::text(answer.as_str().map_or(answer.to_string(), str::to_owned)),
        false => follow_card(request),
    }
}

fn idea(team: &Team, more: Value) -> String {
    team.card(with(json!({"title": "faster start", "initial_status": "triage"}), more))
}

fn two_parts() -> Value {
    json!({"tasks": [
        {"title": "measure", "body": "numbers", "assignee": "critic"},
        {"title": "mend", "body": "speed", "assignee": null, "after": [0]},
    ]})
}

fn spent(card: &Value) -> u64 {
    ["input", "output"].iter().filter_map(|part| card["tokens"][part].as_u64()).sum()
}

fn count(team: &Team) -> usize {
    team.call("list", json!({}))["tasks"].items().len()
}

#[test]
fn specify_rewrites_a_card_with_the_chosen_profiles_model_and_charges_it() {
    let team = Team::new(planning(json!({"title": "Start faster", "body": format!("key={KEY}")})));
    let id = idea(&team, json!({}));
    let done = team.json(&["-p", "critic", "kanban", "specify", &id, "--author", "ann"]);
    assert_eq!((&done["ok"], &done["new_title"]), (&json!(true), &json!("Start faster")));
    assert_eq!((&done["task_id"], &done["reason"]), (&json!(id), &json!("specified")));

    let asked = team.model.last(ROUGH);
    assert_eq!(asked.key(), Some("sk-critic-0123456789abcdef"));
    assert!(asked.is("faster start"));
    assert!(!["terminal", "read_file", "kanban_create"].iter().any(|tool| asked.offers(tool)));
    let shown = team.settled(&id, "done");
    assert_eq!(spent(&shown["task"]), 2 * EACH);
    assert_lacks(&shown.to_string(), KEY);
    assert_eq!(shown["comments"][0]["author"], "ann");
    assert_contains(shown["comments"][0]["body"].text(), "faster start");

    let again = team.run(&["kanban", "specify", &id, "--json"]).exits(1).json();
    assert_contains(again["reason"].text(), "not in triage");
    assert_eq!(team.json(&["kanban", "specify", "--all"]), json!({"specified": 0, "total": 0}));
    team.run(&["kanban", "specify"]).exits(2);
}

#[test]
fn decompose_makes_linked_cards_that_the_original_waits_for() {
    let team = Team::new(planning(two_parts()));
    team.run(&["profile", "describe", "critic", "--text", "takes measurements"]).ok();
    let id = idea(&team, json!({}));
    let done = team.json(&["kanban", "decompose", "--all"]);
    assert_eq!(done["fanout"], true);
    assert!(team.model.last(ROUGH).is("critic: takes measurements"));

    let shown = team.settled(&id, "done");
    assert_eq!(shown["parents"], done["child_ids"]);
    let [first, second] = [0, 1].map(|index| team.show(done["child_ids"][index].text()));
    assert_eq!(
        (&first["task"]["assignee"], &second["task"]["assignee"]),
        (&json!("critic"), &json!("coder"))
    );
    assert_eq!(second["parents"], json!([first["task"]["id"]]));
    assert_eq!(second["task"]["made_by"], id);
}

#[test]
fn an_answer_that_cannot_be_used_changes_nothing_but_the_cost_and_says_why() {
    let part = |more| with(json!({"title": "part", "body": "work"}), more);
    for (answer, why) in [
        (json!("I would split it in two."), "JSON"),
        (json!({"tasks": []}), "tasks"),
        (json!({"tasks": [part(json!({})), part(json!({"assignee": "nobody"}))]}), "assignee"),
        (json!({"tasks": [part(json!({})), part(json!({"title": " "}))]}), "title is empty"),
        (json!({"tasks": [part(json!({"after": [1]})), part(json!({"after": [0]}))]}), "after"),
    ] {
        let team = Team::new(planning(answer));
        let id = idea(&team, json!({}));
        let error = team.run(&["kanban", "decompose", &id]).fails(1);
        assert_contains(&error, "the model's answer cannot be used");
        assert_contains(&error, why);
        let card = &team.show(&id)["task"];
        assert_eq!((card["status"].text(), card["title"].text()), ("triage", "faster start"));
        assert_eq!((count(&team), spent(card)), (1, EACH * team.model.requests().len() as u64));
    }
}

#[test]
fn a_plan_stays_within_the_cards_budget() {
    let team = Team::new(planning(two_parts()));
    let id = idea(&team, json!({"budget": {"tokens": 5}}));
    assert_contains(&team.run(&["kanban", "decompose", &id]).fails(1), "budget");
    assert_eq!((team.model.requests().len(), team.status(&id)), (0, "triage".into()));
}

#[test]
fn a_plan_outlives_its_client_and_both_daemons_and_makes_each_card_once() {
    let gate = Gate::new();
    let (held, script) = (gate.clone(), planning(two_parts()));
    let team = Team::new(move |request| script(request).after(&held));
    let id = idea(&team, json!({}));
    let client = team.start(&["-p", "critic", "kanban", "decompose", &id]);
    gate.wait_reached(1);
    client.signal(Signal::SIGKILL);
    client.finish();
    assert!(team.kill("default") && team.kill("critic"));
    gate.open();
    team.start_daemon();
    let shown = team.settled(&id, "done");
    assert_eq!((count(&team), shown["parents"].items().len()), (3, 2));
}

#[test]
fn a_persons_change_while_the_model_writes_wins() {
    let gate = Gate::new();
    let (held, script) = (gate.clone(), planning(json!({"title": "Other", "body": "other"})));
    let team = Team::new(move |request| script(request).after(&held));
    let [moved, edited] = [(); 2].map(|()| idea(&team, json!({})));
    let client = team.start(&["kanban", "specify", &moved]);
    gate.wait_reached(1);
    team.act("archive", &moved);
    assert_contains(&client.finish().fails(1), "moved out of triage");

    let client = team.start(&["kanban", "specify", &edited]);
    gate.wait_reached(2);
    team.call("edit", json!({"task_id": edited, "body": "mine"}));
    gate.open();
    assert_contains(&client.finish().fails(1), "edited meanwhile");
    assert_eq!(team.show(&edited)["task"]["body"], "mine");
}

#[test]
fn a_swarm_runs_workers_then_a_verifier_then_a_synthesizer_and_is_made_once() {
    let team = Team::new(|request| Reply::text(format!("found by {}", title(request))));
    let swarm = |verifier| {
        let workers = ["--worker", "coder:try NATS", "--worker", "critic:try Redis"];
        let rest = ["--verifier", verifier, "--synthesizer", "coder", "--idempotency-key", "queue"];
        team.run(&[&["kanban", "swarm", "choose a queue", "--json"][..], &workers, &rest].concat())
    };
    swarm("nobody").exits(1);
    assert_eq!(count(&team), 0);

    let made = swarm("critic").exits(0).json();
    team.settled(made["synthesizer_id"].text(), "done");
    assert_eq!(team.show(made["verifier_id"].text())["parents"], made["worker_ids"]);
    let last = team.model.requests().pop().unwrap();
    assert!(last.is("Synthesize") && last.is("choose a queue"));
    let context = team.call("context", json!({"task_id": made["synthesizer_id"]}));
    assert_contains(context["text"].text(), "found by try Redis");
    let root = team.show(made["root_id"].text());
    assert_eq!((root["task"]["status"].text(), root["runs"].items().len()), ("done", 0));
    assert_eq!(root["total_tokens"]["output"], 4 * Reply::OUTPUT_TOKENS);
    assert_eq!((swarm("critic").exits(0).json(), count(&team)), (made, 5));
}

#[test]
fn parts_take_the_terms_of_their_card_and_landing_it_lands_their_work() {
    let team = Team::in_repository(planning(json!({"tasks": [
        {"title": "write a", "body": "$ echo a > a.txt", "assignee": null},
        {"title": "write b", "body": "$ echo b > b.txt", "assignee": "critic"},
    ]})));
    let terms = json!({
        "workspace_kind": "worktree", "check": "test -f shared.txt", "model": "cheap", "branch_name": "fast",
    });
    let id = idea(&team, terms);
    team.call("comment", json!({"task_id": id, "body": "keep the flags"}));
    team.write(team.home.join("notes.txt"), "notes");
    team.call("attach", json!({"task_id": id, "path": team.home.join("notes.txt")}));
    let parts = team.json(&["kanban", "decompose", &id])["child_ids"].take();
    team.settled(&id, "done");

    let (planner, worker) = (team.model.last(ROUGH), team.model.last("write a"));
    assert_contains(&planner.system, "`test -f shared.txt` must pass");
    assert_contains(&planner.system, "keep the flags");
    assert_contains(&worker.system, "keep the flags");
    assert_contains(&worker.system, "notes.txt");
    let [own, other] = [0, 1].map(|index| team.show(parts[index].text()));
    assert_eq!((&own["task"]["model"], &other["task"]["model"]), (&json!("cheap"), &Value::Null));
    assert_eq!(other["runs"][0]["check"]["command"], "test -f shared.txt");

    assert_eq!(team.land(&[&id], None).column("status"), ["landed", "landed", "nothing"]);
    assert_eq!(team.git(&["ls-tree", "--name-only", "fast"]), "a.txt\nb.txt\nshared.txt\n");
}

#[test]
fn the_work_of_a_swarm_lands_only_once_it_is_verified() {
    let team = Team::in_repository(|request| match (title(request), request.step()) {
        ("fix: see http://127.0.0.1/a", 0) => Reply::shell("echo a > a.txt"),
        ("Verify swarm outputs", 0) => Reply::call("kanban_block", json!({"reason": "wrong"})),
        _ => Reply::text("fine"),
    });
    team.call("set_board", json!({"slug": "default", "auto_land": true}));
    let worker = ["--worker", "coder:fix: see http://127.0.0.1/a", "--workspace", "worktree"];
    let rest = ["--verifier", "critic", "--synthesizer", "coder"];
    let made = team.json(&[&["kanban", "swarm", "mend"][..], &worker, &rest].concat());
    team.settled(made["verifier_id"].text(), "blocked");
    let early = team.land(&[made["root_id"].text()], None);
    assert_contains(early[0]["error"].text(), "not done");
    assert_eq!(team.git(&["status", "--porcelain"]), "");

    team.act("unblock", made["verifier_id"].text());
    team.event(made["worker_ids"][0].text(), "landed");
    assert_eq!(team.read("a.txt"), "a\n");
}
