//! What workers and roots may do to the board, by their tools and by their commands.

use super::*;

fn errors(request: &Request) -> Vec<String> {
    let error = |result: &Value| result["error"].as_str().unwrap_or_default().to_owned();
    request.results().iter().map(error).collect()
}

#[test]
fn a_worker_reads_the_board_and_changes_only_its_own_card_and_those_that_it_made() {
    let team = Team::new(follow_card);
    let other = team.card(json!({"title": "not yours", "initial_status": "blocked"}));
    let steps = [
        "kanban_list {}".to_owned(),
        format!(r#"kanban_complete {{"task_id": "{other}"}}"#),
        format!(r#"kanban_comment {{"task_id": "{other}", "body": "psst"}}"#),
        r#"kanban_create {"title": "theirs", "assignee": "critic"}"#.into(),
        r#"kanban_create {"title": "out", "assignee": "coder", "workspace_kind": "dir", "workspace_path": "/usr"}"#.into(),
        r#"kanban_comment {"body": "a note"}"#.into(),
    ];
    let id = team.card(json!({"title": "nosy", "body": steps.join("\n")}));
    assert_eq!(team.settled(&id, "done")["comments"].column("author"), ["coder"]);
    let request = team.model.last("nosy");
    assert_eq!(request.results()[0]["tasks"].column("title"), ["not yours", "nosy"]);
    let expected =
        ["only your own card", "only your own card", "kanban.assignable", "your own project"];
    errors(&request)[1..]
        .iter()
        .zip(expected)
        .for_each(|(error, part)| assert_contains(error, part));
    assert!(!request.offers("kanban_unblock") && !request.offers("kanban_request_changes"));
    assert_eq!(request.times_told("a note"), 1, "only the card's body has it");
    assert_eq!(team.status(&other), "blocked");
}

#[test]
fn a_worker_hands_a_part_to_a_profile_that_it_may_assign_to_and_waits_for_it() {
    let gate = Gate::new();
    let held = gate.clone();
    let team = Team::new(move |request| match (title(request), request.step()) {
        ("whole", 0) => {
            Reply::call("kanban_create", json!({"title": "part", "assignee": "critic"}))
        }
        ("whole", 1) => Reply::call("kanban_show", json!({})),
        ("whole", 2) => {
            let [part, own] = &request.results()[..] else { unreachable!() };
            Reply::call(
                "kanban_link",
                json!({"parent_id": part["task_id"], "child_id": own["task"]["id"]}),
            )
        }
        ("whole", 3) => {
            Reply::call("kanban_block", json!({"reason": "the part", "kind": "dependency"}))
        }
        ("part", _) => follow_card(request).after(&held),
        _ => follow_card(request),
    });
    team.profile("coder", "kanban:\n  assignable: [critic]");
    let id = team.card(json!({"title": "whole"}));
    team.event(&id, "dependency_wait");
    team.settled(&id, "todo");
    gate.open();
    team.settled(&id, "done");
    assert_eq!(team.model.last("whole").times_told("part is done"), 1);
}

#[test]
fn a_workers_command_on_the_boards_socket_is_that_worker_and_not_the_person() {
    let team = Team::new(follow_card);
    let other = team.card(json!({"title": "not yours", "initial_status": "blocked"}));
    team.write(
        team.scratch("call.py"),
        format!(
            "import json, socket, sys\ns = socket.socket(socket.AF_UNIX)\ns.connect({:?})\n\
             call = {{'jsonrpc': '2.0', 'id': 1, 'method': sys.argv[1], 'params': json.loads(sys.argv[2])}}\n\
             s.sendall(json.dumps(call).encode() + b'\\n')\nprint(s.makefile().readline())\n",
            team.socket()
        ),
    );
    let call = |method: &str, params: Value| {
        format!("$ python3 {} kanban.{method} '{params}'", team.scratch("call.py").display())
    };
    let steps = [
        call("move", json!({"action": "unblock", "task_ids": [other]})),
        call("land", json!({"task_ids": [other]})),
    ];
    team.settled(&team.card(json!({"title": "sly", "body": steps.join("\n")})), "done");
    for result in team.model.last("sly").results() {
        assert_contains(result["output"].text(), r#""kind":"forbidden""#);
    }
    assert_eq!(team.status(&other), "blocked");
}

#[test]
fn a_root_with_the_toolset_makes_cards_which_are_held_if_its_session_has_a_budget() {
    let team = Team::new(follow_card);
    let make = |title| {
        format!("ask\n\nkanban_create {{\"title\": \"{title}\", \"assignee\": \"critic\"}}")
    };
    let made = || team.model.last("ask").last_result()["task_id"].text().to_owned();
    team.run(&["-p", "coder", "-t", "kanban", "-z", &make("free")]).ok();
    assert_eq!(team.settled(&made(), "done")["task"]["created_by"], "coder");
    team.run(&["-t", "kanban", "--budget", "tokens=100k", "-z", &make("bounded")]).ok();
    assert_eq!(team.diagnostics(&made()), ["held"]);
}

#[test]
fn a_workers_artifacts_are_attached_and_its_children_are_told_where() {
    let team = Team::new(follow_card);
    let body = "$ echo figures > out.csv\n\
                kanban_complete {\"summary\": \"counted\", \"metadata\": {\"rows\": 1}, \"artifacts\": [\"out.csv\"]}";
    let [id, child] = team
        .cards([json!({"title": "count", "body": body}), json!({"title": "use", "after": [0]})]);
    team.settled(&child, "done");
    let shown = team.show(&id);
    let path = shown["attachments"][0]["stored_path"].text();
    assert_eq!(
        (team.read(path), &shown["latest_summary"]),
        ("figures\n".into(), &json!("counted"))
    );
    for part in [path, "counted", r#"{"rows":1}"#] {
        assert_contains(&team.model.last("use").system, part);
    }
}
