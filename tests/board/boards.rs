//! Several boards, splitting a card, attachments, chats, and importing.

use super::*;

fn idea(title: &str) -> Value {
    json!({"title": title, "initial_status": "triage"})
}

#[test]
fn boards_keep_their_cards_apart_and_outlive_a_crash() {
    let team = Team::new(follow_card);
    let first = team.card(idea("first"));
    team.call("set_board", json!({"slug": "side-project", "create": true, "current": true}));
    team.card(idea("second"));
    team.crash_and_restart();
    let boards = team.call("boards", json!({}))["boards"].take();
    assert_eq!(boards.column("name"), ["Default", "Side Project"]);
    assert_eq!(boards.column("is_current"), [false, true]);
    assert_eq!(team.call("list", json!({}))["tasks"].column("title"), ["second"]);
    assert_eq!(team.show(&first[..8])["task"]["board"], "default");
    team.call("delete_board", json!({"slug": "side-project"}));
    assert_eq!(team.call("list", json!({}))["tasks"].column("title"), ["first"]);
}

#[test]
fn many_clients_at_once_lose_no_card_and_a_key_makes_one() {
    let team = Team::new(follow_card);
    team.start_daemon();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                team.cards([idea("own"), with(idea("shared"), json!({"idempotency_key": "k"}))])
            });
        }
    });
    let page = team.call("list", json!({"limit_per_status": 2, "sort": "title"}));
    assert_eq!((&page["counts"], page["tasks"].items().len()), (&json!({"triage": 9}), 2));
}

#[test]
fn a_card_in_triage_is_specified_or_split_and_then_runs() {
    let team = Team::new(follow_card);
    let [vague, large] = team.cards([idea("vague"), idea("large")]);
    team.call("edit", json!({"task_id": vague, "title": "exact", "specified": true}));
    assert_eq!(team.settled(&vague, "done")["task"]["result"], "exact is done");

    let parts = team.creation(json!([{"title": "half"}, {"title": "rest", "after": [0]}]));
    let split = with(parts, json!({"decomposes": large, "tokens": {"input": 7}}));
    team.call("create", split.clone());
    assert_eq!(team.settled(&large, "done")["total_tokens"]["input"], 3 * Reply::INPUT_TOKENS + 7);
    assert_contains(&team.model.last("large").system, "rest is done");
    assert_contains(&team.refusal("create", split), "not in triage");
}

#[test]
fn an_attachment_is_a_copy_within_the_limit_under_a_plain_name() {
    let team = Team::new(follow_card);
    let id = team.card(idea("idea"));
    let attach = |path: std::path::PathBuf| json!({"task_id": id, "path": path, "filename": "../../x\u{1b}.txt"});
    team.write("spec.txt", "the spec");
    let attached = team.call("attach", attach(team.project.join("spec.txt")));
    assert_eq!(
        (attached["filename"].text(), &*team.read(attached["stored_path"].text())),
        ("x.txt", "the spec")
    );

    std::fs::File::create(team.scratch("large")).unwrap().set_len(26 << 20).unwrap();
    assert_contains(&team.refusal("attach", attach(team.scratch("large"))), "25 MiB");
    assert_contains(&team.refusal("attach", attach(team.home.join("config.yaml"))), "Hermes's own");
    team.call("remove_attachment", json!({"attachment_id": attached["id"]}));
    assert!(!std::path::Path::new(attached["stored_path"].text()).exists());
    assert_eq!(team.read("spec.txt"), "the spec");
}

#[test]
fn a_chat_follows_a_card_from_its_last_event_on() {
    let team = Team::new(follow_card);
    let id = team.card(idea("idea"));
    let chat = json!({"task_id": id, "target": "telegram:-100:7"});
    let since = team.call("set_chat", chat.clone())["subscriptions"][0]["last_event_id"].take();
    team.act("archive", &id);
    team.crash_and_restart();
    assert_eq!(team.call("chats", json!({}))["subscriptions"].column("thread_id"), ["7"]);
    assert_eq!(
        team.call("events", json!({"after_id": since}))["events"].column("kind"),
        ["archived"]
    );
    assert_eq!(
        team.call("set_chat", with(chat, json!({"remove": true})))["subscriptions"],
        json!([])
    );
}

#[test]
fn imported_cards_keep_their_past_and_start_nothing_until_they_are_released() {
    let team = Team::new(follow_card);
    let card = |id: &str, status: &str, parents: Value| json!({"id": id, "title": status, "status": status, "assignee": "coder", "parents": parents});
    let import = json!({"board": {"slug": "old"}, "tasks": [
        {"task": card("t_00000001", "done", json!([])), "runs": [{"id": 9, "summary": "long ago", "ended_at": 5}],
         "events": [{"kind": "heartbeat", "run_id": 9, "created_at": 4}]},
        {"task": card("t_00000002", "running", json!(["t_00000001", "t_0000dead"])), "runs": [{"id": 10}]},
    ]});
    let imported = team.call("import", import.clone());
    assert_eq!((&imported["imported"], &imported["held"]), (&json!(2), &json!(1)));
    assert_contains(imported["notes"][0].text(), "t_0000dead");
    assert_eq!(team.call("import", import)["skipped"], 2);
    let past = team.show("t_00000001");
    assert_eq!(past["events"][0]["run_id"], past["runs"][0]["id"]);

    team.crash_and_restart();
    team.settled(&team.card(json!({"title": "new"})), "done");
    assert_eq!(team.diagnostics("t_00000002"), ["held"]);
    assert_eq!(team.model.requests().len(), 1);
    team.call("move", json!({"board": "old", "action": "release", "task_ids": []}));
    team.settled("t_00000002", "done");
    assert_contains(&team.model.last("running").system, "long ago");
}
