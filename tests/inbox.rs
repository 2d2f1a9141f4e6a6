//! `hermes inbox`: what it lists, with and without daemons.

mod screen;

use crate::changes::commit;
use crate::support::*;

const RISKY: &str = "rm -rf build";

/// A repository with two profiles. An agent's goal says what it does, and a later message is
/// appended to `notes.txt`.
fn user() -> Hermes {
    let hermes = Hermes::new(|request| match request.step() {
        0 if request.is("tidy") => Reply::shell(RISKY),
        0 if request.is("decide") => {
            Reply::call("clarify", json!({"question": "Which port?", "choices": ["80", "8080"]}))
        }
        0 if request.is("edit") => Reply::shell("sed -i s/two/2/ list.txt"),
        0 if request.is("add") => Reply::shell("echo new >new.txt"),
        _ => Reply::text("finished"),
    });
    commit(&hermes, "printf 'one\\ntwo\\nthree\\n' >list.txt; mkdir build; touch build/file");
    hermes.run(&["profile", "create", "work", "--clone", "--no-alias"]).ok();
    hermes
}

/// Has a subagent finish `goal` in a worktree, and returns its id.
fn unmerged(hermes: &Hermes, goal: &str, more: &[&str]) -> String {
    let spawn = [&["spawn", goal, "--worktree", "--wait", "--json"], more].concat();
    hermes.run(&spawn).json()["subagent_ids"][0].text().into()
}

fn ask(hermes: &Hermes) {
    let mut rpc = hermes.rpc();
    let session = rpc.session();
    rpc.prompt(&session, "decide");
}

fn items(hermes: &Hermes, count: usize) -> Value {
    let list = || hermes.json(&["inbox"])["items"].clone();
    eventually("the items", || list().items().len() == count);
    list()
}

#[test]
fn everything_that_waits_in_any_profile_is_listed_with_the_most_urgent_first() {
    let hermes = user();
    let work = unmerged(&hermes, "edit", &["--check", "grep 2 list.txt"]);
    hermes.run(&["-p", "work", "spawn", "tidy"]).ok();
    hermes.run(&["spawn", "thrifty", "--budget", "tokens=1"]).ok();
    ask(&hermes);

    let items = items(&hermes, 4);
    assert_eq!(items.column("kind"), ["approval", "question", "pause", "unmerged"]);
    assert_eq!(items.column("profile"), ["work", "default", "default", "default"]);
    assert_eq!(items[0]["approval"]["command"], RISKY);
    assert_eq!(items[2]["paused"]["pause"]["cause"], "budget");
    assert_eq!(items[3]["work"]["check"]["passed"], true);
    assert_eq!(items[3]["tokens"]["input"], 200);

    let text = hermes.run(&["inbox"]).ok();
    assert_contains(&text, &format!("hermes -p work approve {}", items[0]["id"].text()));
    for part in ["│ rm -rf build", "2  8080", "passed: grep 2 list.txt", "220 tokens"] {
        assert_contains(&text, part);
    }
    assert_eq!(hermes.json(&["-p", "work", "inbox"])["items"].column("kind"), ["approval"]);

    hermes.run(&["merge", &work]).ok();
    assert_eq!(hermes.json(&["inbox"])["items"].items().len(), 3);
}

#[test]
fn a_listing_starts_no_daemon_and_still_shows_what_waits() {
    let hermes = user();
    assert_eq!(hermes.run(&["inbox"]).ok(), "Nothing waits for you.\n");
    assert_eq!(hermes.processes(), [0u32; 0]);

    let work = unmerged(&hermes, "edit", &[]);
    hermes.spawn("tidy");
    items(&hermes, 2);
    hermes.run(&["daemon", "stop"]).ok();
    let items = hermes.json(&["inbox"])["items"].clone();
    assert_eq!(items.column("kind"), ["approval", "pause", "unmerged"]);
    assert_eq!(items[1]["actions"][0]["arguments"], json!(["daemon", "start"]));
    assert_eq!(items[2]["id"], work);
    assert!(hermes.try_rpc().is_none() && !hermes.home.join("profiles/work/run").exists());
}

#[test]
fn a_profile_that_cannot_be_read_is_an_error_and_hides_no_other() {
    let hermes = user();
    hermes.spawn("tidy");
    items(&hermes, 1);
    hermes.write(hermes.home.join("profiles/work/sessions/journal.db"), "not a database at all");
    let inbox = hermes.run(&["inbox", "--json"]).exits(1).json();
    assert_eq!(inbox["items"].column("kind"), ["approval"]);
    assert_contains(inbox["errors"][0].text(), "work: ");
    assert_contains(inbox["errors"][0].text(), "journal.db");
}

#[test]
fn a_journal_of_the_first_format_is_read_and_left_as_it_is() {
    let hermes = user();
    let journal = hermes.home.join("sessions/journal.db");
    std::fs::create_dir_all(journal.parent().unwrap()).unwrap();
    let db = rusqlite::Connection::open(&journal).unwrap();
    db.execute_batch(concat!("PRAGMA foreign_keys = OFF;", include_str!("formats/journal-1.sql")))
        .unwrap();
    drop(db);
    let before = std::fs::read(&journal).unwrap();
    assert!(!hermes.json(&["inbox"])["items"].items().is_empty());
    assert!(std::fs::read(&journal).unwrap() == before);
}
