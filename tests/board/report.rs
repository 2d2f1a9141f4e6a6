//! `hermes report` on a board's night.

use super::*;

const HOSTILE: &str = "<script>alert(1)</script> \u{1b}[2J";

#[test]
fn the_report_and_its_page_show_each_card_with_its_verdict_and_cost() {
    let team = Team::in_repository(follow_card);
    team.profile("coder", "pricing:\n  coder-model: {input: 1000, output: 1000}");
    let reviewed = json!({"reviewer": "critic", "check": "true"});
    let question = format!("kanban_block {}", json!({"reason": "<b>which</b> port?"}));
    let [landed, unlanded, blocked, done] = team.cards([
        with(in_worktree("first", "touch a"), reviewed),
        in_worktree(HOSTILE, "touch b"),
        json!({"title": "unsure", "body": question}),
        json!({"title": "plain"}),
    ]);
    for id in [&landed, &unlanded, &done] {
        team.settled(id, "done");
    }
    team.settled(&blocked, "blocked");
    team.land(&[&landed], None);

    let board = &team.json(&["report"])["board"];
    assert_eq!(board["cards"].column("task_id"), [&*landed, &*done, &*blocked, &*unlanded]);
    assert_eq!(board["cards"].column("group"), ["landed", "done", "blocked", "waiting"]);
    assert_eq!(board["tokens"], team.call("stats", json!({}))["tokens"]);

    let text = team.run(&["-p", "coder", "report"]).ok();
    let page = team.run(&["report", "--board", "--html", "-"]).ok();
    println!("{text}");
    for shown in [&text, &page] {
        for part in ["Landed: 1", "approved by critic: looks right", "true (passed)", "$0.11"] {
            assert_contains(shown, part);
        }
        assert_contains(shown, &format!("kanban land {unlanded}"));
        assert_lacks(shown, "\u{1b}");
    }
    assert_contains(&page, "&lt;b&gt;which&lt;/b&gt; port?");
    assert_lacks(&page, "<script");

    // Once the period is over, only what still waits is left.
    let later = team.call("report", json!({"since": board["at"].as_i64().unwrap() + 1000}));
    assert_eq!(later["cards"].column("group"), ["blocked", "waiting"]);
    assert_eq!(later["active"], 0);
    assert_contains(&team.run(&["report", "--board", "other"]).fails(1), "unknown board");
}

#[test]
fn the_board_follows_the_latest_session_and_stays_out_of_a_named_ones_report() {
    let team = Team::new(follow_card);
    team.run(&["-z", "my own work"]).ok();
    team.settled(&team.card(json!({"title": "card work", "assignee": "default"})), "done");
    let both = team.json(&["report"]);
    assert_eq!(
        (both["session"]["title"].text(), &both["board"]["active"]),
        ("my own work", &json!(1))
    );
    let page = team.run(&["report", "--html", "-"]).ok();
    assert!(page.contains("<h1>my own work") && page.contains("card work is done"));
    assert!(team.json(&["report", both["session"]["session_id"].text()])["board"].is_null());
}
