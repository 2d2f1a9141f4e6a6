//! Bad input is refused at once, or blocks its card with the reason. Nothing waits in silence.

use super::*;

#[test]
fn a_set_of_cards_with_one_bad_card_makes_none() {
    let team = Team::new(follow_card);
    for (bad, cause) in [
        (json!({"assignee": "nobody"}), "is no profile; there are coder, critic, default"),
        (json!({"reviewer": "../coder"}), "is no profile"),
        (json!({"after": [1]}), "cycle"),
        (json!({"after": [7]}), "numbered 0 to 1"),
        (json!({"parents": ["t_00000000"]}), "unknown card"),
        (json!({"title": " \n"}), "title is empty"),
        (json!({"body": "x".repeat(300_000)}), "over the limit"),
        (json!({"workspace_kind": "worktree"}), "not in a git repository"),
        (json!({"workspace_kind": "dir", "workspace_path": "here"}), "not an absolute path"),
        (json!({"workspace_kind": "scratch", "workspace_path": team.project}), "use `dir`"),
        (json!({"max_retries": 0}), "must be from 1"),
        (json!({"toolsets": ["files"]}), "unknown toolset"),
        (json!({"check": format!("echo {KEY}")}), "holds a secret"),
    ] {
        let tasks = json!([{"title": "good"}, with(json!({"title": "bad"}), bad)]);
        assert_contains(&team.refusal("create", team.creation(tasks)), cause);
    }
    assert_eq!(team.call("list", json!({}))["tasks"], json!([]));
}

#[test]
fn a_cycle_a_link_across_boards_and_a_wrong_move_are_refused() {
    let team = Team::new(follow_card);
    let [first, _, third] = team.cards([
        json!({"title": "a", "initial_status": "triage"}),
        json!({"title": "b", "after": [0]}),
        json!({"title": "c", "after": [1]}),
    ]);
    assert_contains(&team.refusal("link", json!({"parent_id": third, "child_id": first})), "cycle");
    let complete = json!({"action": "complete", "task_ids": [third]});
    assert_contains(&team.refusal("move", complete), "is todo");

    team.call("set_board", json!({"slug": "other", "create": true}));
    let elsewhere =
        with(team.creation(json!([{"title": "d", "parents": [first]}])), json!({"board": "other"}));
    assert_contains(
        &team.refusal("create", elsewhere),
        "is on the board `default`, not on `other`",
    );
    assert_contains(&team.refusal("list", json!({"board": "missing"})), "unknown board");
    assert_contains(&team.refusal("set_board", json!({"slug": "../x", "create": true})), "no name");
}

#[test]
fn a_deleted_assignee_a_moved_project_and_a_reviewer_without_a_key_block_with_the_reason() {
    let team = Team::new(follow_card);
    let (old, new) = (team.scratch("old"), team.scratch("new"));
    team.write(old.join("file"), "");
    team.profile("gone", "");
    let keyless = "model:\n  default: gpt-5\n  provider: openai\n  base_url: http://127.0.0.1:1/v1\n  api_key: ${NO_SUCH_KEY}";
    team.write(team.home.join("profiles/critic/config.yaml"), keyless);
    let [start, orphan, moved, reviewed, unassigned] = team.cards([
        json!({"title": "start", "initial_status": "blocked"}),
        json!({"title": "orphan", "assignee": "gone", "after": [0]}),
        json!({"title": "moved", "workspace_kind": "dir", "workspace_path": old, "after": [0]}),
        json!({"title": "reviewed", "reviewer": "critic"}),
        json!({"title": "unassigned", "assignee": ""}),
    ]);
    std::fs::remove_dir_all(team.home.join("profiles/gone")).unwrap();
    std::fs::rename(&old, &new).unwrap();
    assert_eq!(team.diagnostics(&orphan), ["stuck_parent", "unknown_assignee"]);
    assert_eq!(team.diagnostics(&unassigned), ["unassigned"]);
    team.act("complete", &start);
    for (id, cause) in
        [(&orphan, "no profile `gone`"), (&moved, "is not there"), (&reviewed, "model.api_key")]
    {
        assert_contains(team.settled(id, "blocked")["diagnostics"][0]["detail"].text(), cause);
    }
    team.call("edit", json!({"task_id": moved, "workspace_path": new}));
    team.act("unblock", &moved);
    team.settled(&moved, "done");
}

const SECRET: &str = "sk-shell-9876543210fedcba9876";

fn with_key_from_shell() -> Team {
    let team = Team::new(follow_card);
    let config = team.home.join("profiles/coder/config.yaml");
    team.write(
        &config,
        team.read(&config).replace("sk-coder-0123456789abcdef", "${OPENAI_API_KEY}"),
    );
    team
}

#[test]
fn a_key_that_is_only_in_the_shell_reaches_the_run_and_no_journal() {
    let team = with_key_from_shell();
    let mut creation = team.creation(json!([{"title": format!("rotate {SECRET}")}]));
    creation["env"]["OPENAI_API_KEY"] = SECRET.into();
    let id = team.call("create", creation)["tasks"][0]["id"].text().to_owned();
    team.settled(&id, "done");
    team.call("comment", json!({"task_id": id, "body": format!("it was {SECRET}")}));
    assert_eq!(team.model.last("rotate").key(), Some(SECRET));
    for profile in ["default", "coder"] {
        team.run(&["-p", profile, "daemon", "stop"]).ok();
    }
    for home in [team.home.clone(), team.home.join("profiles/coder")] {
        assert!(!team.read(home.join("sessions/journal.db")).contains(SECRET));
    }
}

#[test]
fn a_card_whose_key_went_with_the_daemon_waits_for_a_shell_that_has_that_key() {
    let team = with_key_from_shell();
    let task =
        json!({"title": "deploy", "body": "$ echo $DEPLOY_TOKEN", "initial_status": "triage"});
    let mut creation = team.creation(json!([task]));
    creation["env"]["OPENAI_API_KEY"] = SECRET.into();
    creation["env"]["DEPLOY_TOKEN"] = "deploy-0123456789abcdef".into();
    let id = team.call("create", creation)["tasks"][0]["id"].text().to_owned();
    assert!(team.kill("default"));
    team.start_daemon();
    team.act("promote", &id);
    assert_contains(team.event(&id, "paused")["payload"]["reason"].text(), "OPENAI_API_KEY came");

    for key in ["sk-other-0123456789abcdef0123", SECRET] {
        let variables = [("OPENAI_API_KEY", key), ("DEPLOY_TOKEN", "deploy-0123456789abcdef")];
        team.command(&["kanban", "list"]).envs(variables).run().ok();
    }
    assert_eq!(team.settled(&id, "done")["runs"].items().len(), 1);
    let request = team.model.last("deploy");
    assert_eq!(request.key(), Some(SECRET));
    assert_eq!(request.last_result()["output"], "[redacted:DEPLOY_TOKEN]");
}

#[test]
fn a_damaged_board_is_reported_and_never_replaced_by_an_empty_one() {
    let team = Team::new(follow_card);
    team.card(json!({"title": "precious", "initial_status": "triage"}));
    team.kill_daemon();
    let journal = || rusqlite::Connection::open(team.home.join("sessions/journal.db")).unwrap();
    journal().execute("UPDATE cards SET record = '!' || record", []).unwrap();
    assert_contains(
        &team.refusal("create", team.creation(json!([{"title": "new"}]))),
        "left untouched",
    );
    team.kill_daemon();
    journal().execute("UPDATE cards SET record = substr(record, 2)", []).unwrap();
    assert_eq!(team.call("list", json!({}))["tasks"].column("title"), ["precious"]);
}
