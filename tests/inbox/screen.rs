//! The inbox's screen, in a pseudo-terminal.

use super::{RISKY, ask, items, unmerged, user};
use crate::support::*;

const PAGE_DOWN: &str = "\x1b[6~";

#[test]
fn work_is_shown_with_its_diff_check_and_cost_and_one_key_lands_it() {
    let hermes = user();
    let mut inbox = hermes.terminal(&["inbox"]);
    inbox.wait_for("Nothing waits for you.");
    assert!(hermes.try_rpc().is_none());

    unmerged(&hermes, "edit", &["--check", "grep 2 list.txt"]);
    let window = inbox.wait_for("+2");
    for part in ["1 unmerged", "-two", "passed: grep 2 list.txt", "220 tokens", "l land"] {
        assert_contains(&window, part);
    }
    inbox.press("l");
    assert_contains(&inbox.wait_for("Nothing waits for you."), "takes it back");
    assert_eq!(hermes.read("list.txt"), "one\n2\nthree\n");
    inbox.press("q");
    inbox.exits(0);
}

#[test]
fn a_second_landing_in_a_row_asks_first_and_a_check_that_now_fails_keeps_the_work_out() {
    let hermes = user();
    unmerged(&hermes, "edit", &[]);
    unmerged(&hermes, "add", &["--check", "grep two list.txt"]);
    let inbox = hermes.terminal(&["inbox"]);
    inbox.wait_for("+2");
    inbox.press("l");
    inbox.wait_for("+new");
    inbox.press("l");
    inbox.wait_for("This is the next item.");
    inbox.press("y");
    inbox.wait_for("its check fails on your files");
    assert!(!hermes.project.join("new.txt").exists());

    inbox.press("x");
    inbox.wait_for("and its work?");
    inbox.press("y");
    inbox.wait_for("Nothing waits for you.");
}

#[test]
fn comments_on_lines_go_back_to_the_author_with_their_places() {
    let hermes = user();
    let id = unmerged(&hermes, "edit", &[]);
    let inbox = hermes.terminal(&["inbox"]);
    inbox.wait_for("+2");
    inbox.press("\rcwhy did this go\r");
    inbox.wait_for("» why did this go");
    inbox.press("jjc");
    inbox.paste("spell it out\nlike the others");
    inbox.press("\rq");
    inbox.wait_for("lose 2 unsent comments");
    inbox.press("nsnearly there\r");
    inbox.wait_for(&format!("Sent {id} back."));

    hermes.wait(&id);
    assert_contains(
        &hermes.model.last("edit").last_text(),
        "nearly there\n\nlist.txt:2 (a line that you removed)\n> two\nwhy did this go\n\n\
         list.txt:2\n> 2\nspell it out\nlike the others",
    );
}

#[test]
fn approvals_questions_and_pauses_of_several_profiles_are_answered() {
    let hermes = user();
    hermes.run(&["-p", "work", "spawn", "tidy"]).ok();
    ask(&hermes);
    let thrifty = hermes.json(&["spawn", "thrifty", "--budget", "tokens=1"]);
    items(&hermes, 3);
    let inbox = hermes.terminal(&["inbox"]);
    inbox.wait_for(RISKY);
    inbox.enter("ay");
    inbox.wait_for("Which port?");
    eventually("the command to run", || !hermes.project.join("build").exists());

    inbox.enter("a2");
    inbox.wait_for("r resume");
    eventually("the answer", || hermes.model.last("decide").last_text().contains("8080"));

    inbox.press("r");
    inbox.wait_for("new budget › tokens=");
    inbox.enter("\x15tokens=1m");
    inbox.wait_for("Nothing waits for you.");
    assert_eq!(hermes.wait(thrifty["subagent_ids"][0].text())["status"], "completed");
}

#[test]
fn a_long_command_is_allowed_only_once_it_has_been_read_to_its_end() {
    let command = format!("{}{RISKY}", "true\n".repeat(30));
    let hermes = Hermes::new(scripted_calls);
    hermes.write("build/file", "");
    let id = hermes.spawn(&calls_prompt(&[shell(command)]));
    let inbox = hermes.terminal(&["inbox"]);
    inbox.wait_for("more: PgDn");
    inbox.enter("ay");
    let mut window = inbox.wait_for("Read to the end of the command first");
    while window.contains("more: PgDn") {
        assert!(hermes.project.join("build").exists());
        let rule =
            |window: &str| window.lines().find(|row| row.contains("─ ap-")).map(String::from);
        inbox.press(PAGE_DOWN);
        window = inbox.wait_until("the next page", |next| rule(next) != rule(&window));
    }
    inbox.press("\r");
    assert_eq!(hermes.wait(&id)["status"], "completed");
    assert!(!hermes.project.join("build").exists());
}

#[test]
fn an_answer_that_is_being_typed_never_reaches_another_item() {
    let hermes = user();
    let first = hermes.spawn("tidy first");
    items(&hermes, 1);
    hermes.spawn("tidy second");
    items(&hermes, 2);
    let inbox = hermes.terminal(&["inbox"]);
    inbox.wait_for("2 approvals");
    inbox.press("a");
    inbox.wait_for("allow?");
    hermes.run(&["stop", &first]).ok();
    inbox.wait_until("one approval", |window| !window.contains("2 approvals"));
    inbox.enter("y");
    inbox.wait_for("that no longer waits");
    assert_eq!(items(&hermes, 1)[0]["title"], "tidy second");
}

#[test]
fn showing_a_diff_after_a_crash_sets_no_unfinished_work_going() {
    let hermes = user();
    unmerged(&hermes, "edit", &[]);
    hermes.spawn("tidy");
    items(&hermes, 2);
    hermes.kill_daemon();
    let inbox = hermes.terminal(&["inbox"]);
    inbox.wait_for(RISKY);
    assert!(hermes.try_rpc().is_none());
    inbox.press("G");
    inbox.wait_for("+2");
    assert_eq!(items(&hermes, 3)[1]["paused"]["pause"]["cause"], "daemon_stopped");
}

#[test]
fn titles_stay_text_in_a_window_of_any_size() {
    let hermes = user();
    unmerged(&hermes, "edit \x1b]0;title\x07\x1b[2J 你好\nwaits     for nothing", &[]);
    assert_lacks(&hermes.run(&["inbox"]).ok(), "\x1b");
    let mut inbox = hermes.terminal(&["inbox"]);
    assert_contains(&inbox.wait_for("+2"), "edit ␛]0;title␇␛[2J 你好 waits for nothing");
    for (columns, rows) in [(1, 1), (12, 3), (40, 8)] {
        inbox.resize(columns, rows);
        inbox.press("\rG?xg\r");
    }
    inbox.resize(100, 30);
    // The size is back where it began, so the program may never have seen it change.
    inbox.press("\x0c");
    inbox.wait_for("l land");
    assert_lacks(&inbox.raw(), "\x1b]0;");
    inbox.press("q");
    inbox.exits(0);
}
