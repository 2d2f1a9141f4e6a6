//! What a release stored opens whole in this one. `formats/` keeps a journal of each format, as SQL.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use crate::support::*;

const STEER: &str = "mind the gap";
/// Stand for the test's folder and its `PATH`.
const ROOT: &str = "@ROOT@";
const PATH: &str = "@PATH@";

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats")
}

fn user(gate: &Gate) -> Hermes {
    let gate = gate.clone();
    let hermes = Hermes::new(move |request| match (request.goal(), request.step()) {
        ("greet", 0) => Reply::shell("echo hello"),
        ("greet", 1) => Reply::delegate(json!({"goal": "count"})),
        ("move", 0) => Reply::shell("cd sub && export WORD=kept"),
        ("move", 1) => Reply::shell("echo $WORD ${PWD##*/}").after(&gate),
        ("push", 0) => Reply::shell("git push --force origin main"),
        (goal, _) => Reply::text(format!("{goal} is done")),
    });
    hermes.write("sub/file", "");
    hermes
}

fn journal(hermes: &Hermes) -> Connection {
    let folder = hermes.home.join("sessions");
    fs::create_dir_all(&folder).unwrap();
    Connection::open(folder.join("journal.db")).unwrap()
}

fn own_paths(hermes: &Hermes) -> [(&'static str, String); 2] {
    let path = hermes.env().into_iter().find(|(name, _)| *name == "PATH").unwrap().1;
    [(PATH, path), (ROOT, hermes.project.parent().unwrap().display().to_string())]
}

fn column(db: &Connection, sql: &str) -> Vec<String> {
    let mut statement = db.prepare(sql).unwrap();
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

fn schema(db: &Connection) -> String {
    let sql = "SELECT sql || ';\n' FROM sqlite_schema WHERE name NOT LIKE 'sqlite%'
               AND name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')";
    column(db, sql).concat()
}

fn rows(db: &Connection) -> String {
    let tables = "SELECT name FROM pragma_table_list
                  WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY name";
    let inserts = |table: String| {
        let names = format!("SELECT 'quote(' || name || ')' FROM pragma_table_info('{table}')");
        let values = column(db, &names).join(" || ', ' || ");
        column(
            db,
            &format!("SELECT 'INSERT INTO {table} VALUES (' || {values} || ');\n' FROM {table}"),
        )
    };
    column(db, tables).into_iter().flat_map(inserts).collect()
}

/// A format without a sample gets one written, which is to be committed and never edited.
#[test]
fn the_present_format_has_a_sample_with_the_same_tables() {
    let gate = Gate::new();
    let hermes = user(&gate);
    hermes.run(&["-z", "greet"]).ok();
    let spawned = hermes.json(&["spawn", "move", "push", "--budget", "tokens=1000000"]);
    gate.wait_reached(1);
    hermes.run(&["steer", spawned["subagent_ids"][0].text(), STEER]).ok();
    eventually("an approval", || hermes.json(&["approvals"])["approvals"] != json!([]));
    hermes.kill_daemon();

    let db = journal(&hermes);
    let version: u32 = db.query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap();
    let tables = format!("PRAGMA user_version = {version};\n{}", schema(&db));
    let sample = samples().join(format!("journal-{version}.sql"));
    let Ok(kept) = fs::read_to_string(&sample) else {
        let hide = |text: String, (mark, path): (&str, String)| text.replace(&path, mark);
        hermes.write(&sample, own_paths(&hermes).into_iter().fold(tables + &rows(&db), hide));
        panic!("a new format: commit {}", sample.display());
    };
    assert!(kept.starts_with(&(tables + "INSERT")), "changed tables need a new migration");
}

#[test]
fn a_journal_of_each_format_opens_whole_and_its_work_goes_on() {
    let samples = Vec::from_iter(fs::read_dir(samples()).unwrap().map(|file| file.unwrap().path()));
    assert!(!samples.is_empty());
    for sample in samples {
        let gate = Gate::new();
        gate.open();
        let hermes = user(&gate);
        let fill = |text: String, (mark, path): (&str, String)| text.replace(mark, &path);
        let sql = own_paths(&hermes).into_iter().fold(fs::read_to_string(sample).unwrap(), fill);
        let began_as_json = !sql.contains("rendering");
        journal(&hermes).execute_batch(&format!("PRAGMA foreign_keys = OFF; {sql}")).unwrap();

        let approval = hermes.json(&["approvals"])["approvals"][0].take();
        assert_eq!(approval["command"], "git push --force origin main");
        hermes.run(&["deny", approval["approval_id"].text()]).ok();
        let results = hermes.json(&["wait", approval["session_id"].text()])["results"].take();
        assert_eq!(results.column("summary"), ["move is done", "push is done"]);
        let moved = hermes.model.last("move");
        assert_eq!(moved.last_result()["output"], "kept sub");
        assert_eq!(moved.times_told(STEER), 1);
        // A running conversation keeps its form, so that its cache still hits.
        let is_json = |text: &str| serde_json::from_str::<Value>(text).is_ok();
        assert_eq!(is_json(moved.texts(Role::Tool)[1]), began_as_json);
        let spawned = hermes.json(&["report", approval["session_id"].text()]);
        assert_eq!(spawned["session"]["budget"]["tokens"], 1_000_000);

        let found = hermes.json(&["sessions", "search", "hello"]);
        let greeting = found["sessions"][0]["session_id"].text();
        assert_contains(&hermes.run(&["logs", greeting]).ok(), "greet is done");
        hermes.run(&["-r", greeting, "-z", "again"]).ok();
        let again = hermes.model.requests().pop().unwrap();
        assert_eq!(again.results()[0]["output"], "hello");
        assert_eq!(again.results()[1]["results"].column("summary"), ["count is done"]);

        let copy = hermes.run(&["sessions", "rewind", greeting]).ok();
        hermes.run(&["-r", copy.trim(), "-z", "again"]).ok();
        assert_eq!(hermes.model.requests().pop().unwrap().messages, again.messages);
        let turns = hermes.rpc().call("session.turns", json!({"session_id": copy.trim()}));
        assert_eq!(turns["turns"].column("prompt"), ["greet", "again"]);
    }
}
