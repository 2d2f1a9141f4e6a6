//! The board's screen, and cards in the inbox.

use super::{assign, create, kanban, user, wait_status};
use crate::support::*;

#[test]
fn a_card_is_added_followed_opened_attached_to_and_landed() {
    let hermes = user();
    let mut board = hermes.terminal(&["kanban"]);
    board.wait_for("No cards yet.");
    board.enter("nwrite digits");
    board.wait_for("assignee › default");
    board.press("\x15coder\rw");
    assert_contains(&board.wait_for("not landed"), "1 done");

    board.press("\r");
    assert_contains(&board.wait_for("run 1"), "220 tokens");
    board.press("G");
    board.wait_until("the diff", |window| window.contains("Changes") || window.contains("PgDn"));
    board.press("G");
    board.wait_for("+2");
    board.press("t");
    board.wait_until("the chat", |window| window.contains("sed -i") && !window.contains("Board "));
    board.press(Pty::CTRL_D);
    board.wait_for("Board default");
    board.press("ly");
    board.wait_for("takes it back");
    assert_eq!(hermes.read("list.txt"), "one\n2\nthree\n");
    board.press("q");
    board.exits(0);
}

#[test]
fn the_selection_follows_its_card_and_a_stopped_daemon_stays_stopped() {
    let hermes = user();
    let (first, second) = (create(&hermes, &["first \x1b[2J"]), create(&hermes, &["second"]));
    let board = hermes.terminal(&["kanban"]);
    assert_contains(&board.wait_for("2 ready"), "first ␛[2J");
    board.enter("jmbno parts");
    board.wait_for("1 blocked");
    assert_eq!(kanban(&hermes, &["show", &second])["task"]["reason"], "no parts");
    board.enter("cordered them");
    board.wait_for(&format!("Commented on {second}."));

    hermes.run(&["daemon", "stop"]).ok();
    board.wait_for("Not connected");
    board.press("mr");
    board.wait_for("Nothing was done");
    assert!(hermes.try_rpc().is_none());
    hermes.start_daemon();
    kanban(&hermes, &["complete", &first]);
    assert_lacks(&board.wait_for("1 done"), "Not connected");
}

#[test]
fn any_of_ten_thousand_cards_is_found_in_a_window_of_any_size() {
    let hermes = user();
    let titles = Vec::from_iter((0..10_000).map(|number| format!("chore {number}.")));
    hermes.write("cards.json", json!(titles).to_string());
    kanban(&hermes, &["create", "--tasks", "cards.json"]);
    let mut board = hermes.terminal(&["kanban"]);
    board.wait_for("ready 1/10000");
    board.enter("/chore 9876");
    board.wait_for("chore 9876.");
    board.press("/\rG");
    assert_contains(&board.wait_for("ready 10000/10000"), "chore 9999.");
    for (columns, rows) in [(1, 1), (19, 3), (45, 8)] {
        board.resize(columns, rows);
        board.press("\t?x\rG\r");
    }
    board.press("q");
    board.exits(0);
}

#[test]
fn the_inbox_shows_a_reviewed_card_with_its_check_verdict_and_cost_and_lands_it() {
    let hermes = user();
    let id =
        assign(&hermes, "write digits", &["--check", "grep 2 list.txt", "--reviewer", "critic"]);
    wait_status(&hermes, &id, "done");
    assert_eq!(hermes.json(&["inbox"])["items"].column("id"), [id.as_str()]);
    assert_eq!(hermes.json(&["-p", "critic", "inbox"])["items"], json!([]));
    for profile in ["default", "coder", "critic"] {
        hermes.run(&["-p", profile, "daemon", "stop"]).ok();
    }
    assert_eq!(hermes.json(&["inbox"])["items"].column("kind"), ["unmerged"]);
    assert!(hermes.try_rpc().is_none());

    let inbox = hermes.terminal(&["inbox"]);
    let window = inbox.wait_for("+2");
    for part in ["passed: grep 2 list.txt", "approved (critic)", "reads well", " tokens"] {
        assert_contains(&window, part);
    }
    inbox.press("l");
    inbox.wait_for("takes it back");
    inbox.wait_for("Nothing waits for you.");
    assert_eq!(hermes.read("list.txt"), "one\n2\nthree\n");
}

#[test]
fn in_the_inbox_a_blocked_card_is_answered_and_a_review_is_sent_back_and_discarded() {
    let hermes = user();
    let blocked = create(&hermes, &["pick a licence", "--assignee", "coder"]);
    let review = assign(&hermes, "write digits", &["--reviewer", "person"]);
    let idle = create(&hermes, &["some chore"]);
    wait_status(&hermes, &blocked, "blocked");
    wait_status(&hermes, &review, "review");
    let inbox = hermes.terminal(&["inbox"]);
    assert_contains(&inbox.wait_for("MIT or BSD?"), "1 blocked · 1 review · 1 stalled");
    inbox.enter("athe former");
    wait_status(&hermes, &blocked, "done");
    assert_eq!(hermes.model.last("pick a licence").times_told("the former"), 1);

    inbox.wait_for("+2");
    inbox.press("\rjcuse words\rs\r");
    eventually("the comment", || {
        hermes.model.last("write digits").times_told("list.txt:2\n  > 2\n  use words") == 1
    });
    wait_status(&hermes, &review, "review");
    drop(inbox);

    let inbox = hermes.terminal(&["inbox"]);
    inbox.wait_for("+2");
    inbox.press("xy");
    inbox.wait_for("has no assignee");
    assert_eq!(wait_status(&hermes, &review, "archived")["unlanded"], Value::Null);
    inbox.enter("acoder");
    wait_status(&hermes, &idle, "done");
    inbox.wait_for("Nothing waits for you.");
}
