//! Nothing goes round a card's review, check or budget, and no secret reaches the board.

use super::*;

fn reviewed_by(reviewer: &str) -> Value {
    with(in_worktree("add", "echo feature > new.txt"), json!({"reviewer": reviewer}))
}

/// Changes the work behind the board's back.
fn tamper(team: &Team, id: &str) {
    let author = team.show(id)["runs"][0]["subagent_id"].take();
    let folder = team.home.join("profiles/coder/worktrees").join(author.text());
    team.write(folder.join(team.project.file_name().unwrap()).join("new.txt"), "changed\n");
}

#[test]
fn work_that_has_changed_since_its_approval_stays_out_until_it_is_reviewed_again() {
    let team = Team::in_repository(|request| match (request.is(REVIEW), request.step()) {
        (true, 0) => Reply::shell("cat new.txt"),
        (true, 1) => Reply::call("kanban_complete", json!({})),
        (true, _) => Reply::text("reviewed"),
        _ => follow_card(request),
    });
    let id = team.card(reviewed_by("critic"));
    team.settled(&id, "done");
    tamper(&team, &id);
    assert_contains(team.land(&[&id], None)[0]["error"].text(), &format!("kanban unblock {id}"));
    assert_eq!(team.status(&id), "blocked");
    team.act("complete", &id);
    assert_eq!(team.land(&[&id], None).column("status"), ["refused"]);
    assert!(!team.project.join("new.txt").exists());

    team.act("unblock", &id);
    assert_eq!(team.settled(&id, "done")["runs"].column("role"), ["work", "review", "review"]);
    assert_eq!(team.model.last(REVIEW).results()[0]["output"], "changed");
    assert_eq!(team.land(&[&id], None).column("status"), ["landed"]);
}

#[test]
fn a_persons_approval_is_of_the_files_as_they_were() {
    let team = Team::in_repository(follow_card);
    let id = team.card(reviewed_by("person"));
    team.settled(&id, "review");
    team.act("complete", &id);
    tamper(&team, &id);
    assert_contains(team.land(&[&id], None)[0]["error"].text(), "has changed");
    assert_eq!(team.status(&id), "review");
    assert_eq!(team.land(&[&id], None).column("status"), ["landed"]);
}

#[test]
fn a_reviewers_commands_do_not_change_the_authors_worktree() {
    let team = Team::in_repository(|request| {
        let all = "../../../../coder/worktrees";
        match (request.is(REVIEW), request.step()) {
            (true, 0) => Reply::shell(format!("touch {all}/mark")),
            (true, 1) => Reply::shell(format!(
                "ls {all}/*/*/new.txt | while read f; do cat $f; echo changed >> $f; done"
            )),
            (true, 2) => Reply::call("kanban_complete", json!({})),
            (true, _) => Reply::text("reviewed"),
            _ => follow_card(request),
        }
    });
    let id = team.card(reviewed_by("critic"));
    team.settled(&id, "done");
    let review = team.model.last(REVIEW);
    assert_contains(&review.results()[0].to_string(), "you work in a worktree");
    let output = review.results()[1]["output"].take();
    assert_contains(output.text(), "feature");
    let landing = team.land(&[&id], None);
    // Where the machine gives worktrees no mounts, only the comparison at the landing holds.
    if review.system.contains("whose path also leads to your worktree") {
        assert_contains(output.text(), "Read-only");
        assert_eq!(team.read("new.txt"), "feature\n");
    } else {
        assert_eq!(landing.column("status"), ["refused"]);
    }
}

#[test]
fn a_cards_subagent_is_resumed_merged_and_discarded_only_by_the_board() {
    let team = Team::in_repository(follow_card);
    let id = team.card(in_worktree("add", "echo x > new.txt"));
    let worker = team.settled(&id, "done")["task"]["worker"].take();
    let (agent, session) = (worker["subagent_id"].text(), worker["session_id"].text());
    for (arguments, verb) in [
        (vec!["resume", agent, "more"], "request-changes"),
        (vec!["resume", session, "more"], "request-changes"),
        (vec!["steer", agent, "more"], "request-changes"),
        (vec!["merge", agent], "land"),
        (vec!["merge", session], "land"),
        (vec!["discard", agent, "--yes"], "discard"),
    ] {
        let refusal = team.run(&[&["-p", "coder"][..], &arguments[..]].concat()).stderr;
        assert_contains(&refusal, &format!("kanban {verb} {id}"));
    }
    assert_eq!(team.land(&[&id], None).column("status"), ["landed"]);
}

#[test]
fn landing_work_that_is_gone_fails() {
    let team = Team::in_repository(follow_card);
    let id =
        team.card(with(in_worktree("add", "echo x > new.txt"), json!({"assignee": "default"})));
    let agent = team.settled(&id, "done")["task"]["worker"]["subagent_id"].take();
    team.rpc().call("changes.discard", json!({"ids": [agent], "card": id}));
    assert_contains(team.land(&[&id], None)[0]["error"].text(), "its work is gone");
    assert_eq!(team.diagnostics(&id), ["landing_failed"]);
}

#[test]
fn a_workers_card_takes_its_check_and_an_unknown_argument_is_an_error() {
    let team = Team::in_repository(follow_card);
    team.call("set_board", json!({"slug": "default", "auto_land": true}));
    let part = json!({"title": "part", "assignee": "coder", "body": "$ echo x > bad.txt"});
    let with_check = with(part.clone(), json!({"check": "true"}));
    let body = format!("kanban_create {with_check}\nkanban_create {part}");
    let whole = json!({"body": body, "check": "test ! -e bad.txt"});
    team.settled(&team.card(with(in_worktree("whole", ""), whole)), "done");
    let results = team.model.last("whole").results();
    assert_contains(results[0]["error"].text(), "there is no `check`");
    let part = team.settled(results[1]["task_id"].text(), "blocked");
    assert_eq!(part["task"]["check"], "test ! -e bad.txt");
    assert!(!team.project.join("bad.txt").exists());
}

#[test]
fn a_secret_of_the_workers_profile_does_not_reach_the_board() {
    const SECRET: &str = "plum-orchard-8841-velvet";
    let team = Team::in_repository(|request| match request.step() {
        0 => Reply::shell("printf 'plum-orchard-%s-velvet\\n' 8841 > new.txt"),
        _ => Reply::text(format!("the key is {SECRET}")),
    });
    team.write(team.home.join("profiles/coder/.env"), format!("MY_API_KEY={SECRET}\n"));
    let id = team.card(in_worktree("tell", "true"));
    let shown = team.settled(&id, "done");
    let diff = team.call("diff", json!({"task_id": id}));
    assert_contains(shown["task"]["result"].text(), "the key is");
    assert_contains(diff["parts"][0]["patch"].text(), "new.txt");
    assert_lacks(&format!("{shown} {diff}"), SECRET);
}

#[test]
fn a_card_that_lands_after_a_discarded_parent_says_so() {
    let team = Team::in_repository(follow_card);
    let [parent, child] = team.cards([
        in_worktree("first", "echo a > a.txt"),
        with(in_worktree("second", "echo b > b.txt"), json!({"after": [0]})),
    ]);
    team.settled(&child, "done");
    team.act("discard", &parent);
    assert_contains(&team.land(&[&child], None)[0]["notes"].to_string(), &parent);
}
