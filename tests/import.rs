//! `hermes sessions import`, on databases laid out like the Python program's.

use std::fs;

use rusqlite::{Connection, params};

use crate::support::*;

const OLD: &str = "20260101_120000_abc123";

struct OldHome(Connection);

impl OldHome {
    fn of(hermes: &Hermes) -> Self {
        let db = Connection::open(hermes.home.join("state.db")).unwrap();
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 0;
             CREATE TABLE sessions (id TEXT PRIMARY KEY, source TEXT, parent_session_id TEXT,
                 title TEXT, model TEXT, cwd TEXT, started_at REAL);
             CREATE TABLE messages (id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT, role TEXT,
                 content TEXT, tool_calls TEXT, tool_call_id TEXT, timestamp REAL,
                 active INTEGER DEFAULT 1, api_content TEXT);
             CREATE INDEX by_session ON messages (session_id, timestamp);",
        )
        .unwrap();
        let old = Self(db);
        old.session(OLD, None);
        old.0.execute("UPDATE sessions SET cwd = ?", [hermes.project.to_str()]).unwrap();
        old
    }

    fn session(&self, id: &str, parent: Option<&str>) {
        let source = if parent.is_some() { "subagent" } else { "cli" };
        let sql = "INSERT INTO sessions VALUES (?, ?, ?, NULL, 'old-model', '/gone', 1767268800)";
        self.0.execute(sql, params![id, source, parent]).unwrap();
    }

    fn say(&self, session: &str, role: &str, content: &str) -> &Self {
        // The clock runs backwards: only the ids give the order.
        let sql = "INSERT INTO messages (session_id, role, content, timestamp)
                   VALUES (?, ?, ?, 1767278800 - last_insert_rowid())";
        self.0.execute(sql, [session, role, content]).unwrap();
        self
    }

    /// Sets a column of the message just added.
    fn with(&self, column: &str, value: impl ToString) {
        let sql = format!("UPDATE messages SET {column} = ? WHERE id = last_insert_rowid()");
        self.0.execute(&sql, [value.to_string()]).unwrap();
    }
}

fn call(id: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": "terminal", "arguments": arguments}})
}

fn quiet() -> Hermes {
    Hermes::new(|_| Reply::text("ok"))
}

fn import(hermes: &Hermes) -> Value {
    hermes.json(&["sessions", "import"])
}

fn history(hermes: &Hermes, id: &str) -> Vec<Value> {
    hermes.run(&["sessions", "export", id]).json()["messages"].column("text")
}

#[test]
fn a_session_full_of_malformed_messages_is_continued_with_a_valid_history() {
    let hermes = quiet();
    let old = OldHome::of(&hermes);
    old.say(OLD, "user", "compacted away").with("active", 0);
    old.say(OLD, "session_meta", "");
    let parts = json!([{"type": "text", "text": "look at 這個"}, {"type": "image_url"}]);
    old.say(OLD, "user", &format!("\0json:{parts}"));
    let calls = json!([call("a", r#"{"command": "ls -l"}"#), call("b", r#"{"cut"#)]);
    old.say(OLD, "assistant", "").with("tool_calls", calls);
    old.say(OLD, "tool", &format!("key={KEY} other=sk-from-the-shell-123"))
        .with("tool_call_id", "a");
    old.say(OLD, "tool", "an orphan").with("tool_call_id", "z");
    old.say(OLD, "assistant", "");
    old.say(OLD, "user", "as typed").with("api_content", "as sent");

    let mut command = hermes.command(&["sessions", "import", "--json"]);
    let report = command.env("DEEPSEEK_API_KEY", "sk-from-the-shell-123").run().json();
    assert_eq!((&report["sessions"], &report["messages"]), (&json!(1), &json!(5)));
    assert!(hermes.model.requests().is_empty());
    for (command, last) in
        [(&["sessions", "show", OLD][..], "as sent"), (&["logs", OLD], "as typed")]
    {
        let shown = hermes.run(command).ok();
        ["look at 這個", "ls -l", last].iter().for_each(|part| assert_contains(&shown, part));
    }

    hermes.run(&["-r", OLD, "-z", "go on"]).ok();
    let request = hermes.model.last("look at");
    let users = ["look at 這個\n[image_url: not imported]", "as sent", "go on"];
    assert_eq!(request.texts(Role::User), users);
    assert_eq!(
        request.texts(Role::Tool)[0],
        "key=[redacted:api_key] other=[redacted:DEEPSEEK_API_KEY]"
    );
    assert_contains(request.texts(Role::Tool)[1], "outcome is unknown");
    assert_eq!(request.model, "test-model");
    assert!(request.offers("terminal"));
    let events = hermes.rpc().call("session.events", json!({"session_id": OLD}));
    let numbers = events["events"].column("seq");
    assert_eq!(numbers, (1..=numbers.len()).collect::<Vec<_>>());
}

#[test]
fn a_continued_session_takes_the_environment_of_its_client_and_a_folder_that_exists() {
    let hermes = Hermes::new(|request| match request.last_text().as_str() {
        "where" => Reply::shell("echo $COLOUR $PWD"),
        _ => Reply::text(request.results().pop().unwrap_or_default().to_string()),
    });
    let old = OldHome::of(&hermes);
    old.session("moved", None);
    old.say(OLD, "user", "one").say("moved", "user", "two");
    import(&hermes);
    let elsewhere = hermes.scratch("elsewhere");
    fs::create_dir(&elsewhere).unwrap();
    for (id, folder) in [(OLD, &hermes.project), ("moved", &elsewhere)] {
        let ask = |colour: &str| {
            let mut command = hermes.command(&["-r", id, "-z", "where"]);
            command.current_dir(&elsewhere).env("COLOUR", colour).run().json()
        };
        assert_eq!(ask("teal")["output"], format!("teal {}", folder.display()));
        hermes.run(&["daemon", "restart"]).ok();
        assert_eq!(ask("pink")["output"], format!("teal {}", folder.display()));
    }
}

#[test]
fn the_old_files_are_read_in_every_state_and_never_changed() {
    for state in ["closed", "in use", "crashed", "copied without -shm"] {
        let hermes = quiet();
        let files = || ["", "-wal", "-shm"].map(|end| hermes.home.join(format!("state.db{end}")));
        // Closing a file drops this process's locks on it, so another reads them.
        let contents = || files().map(|file| hermes.program("md5sum").arg(file).run().stdout);
        let old = OldHome::of(&hermes);
        old.say(OLD, "user", "only in the log");
        let keep_log = rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
        old.0.set_db_config(keep_log, state != "closed").unwrap();
        let _still_open = Some(old).filter(|_| state == "in use");
        if state == "copied without -shm" {
            fs::remove_file(&files()[2]).unwrap();
        }
        let before = contents();
        import(&hermes);
        assert_eq!(history(&hermes, OLD), ["only in the log"], "{state}");
        assert_eq!(contents(), before, "{state}");
    }
}

#[test]
fn a_second_import_adds_only_what_is_new_and_spares_what_was_continued_here() {
    let hermes = quiet();
    let old = OldHome::of(&hermes);
    old.session("other", None);
    old.say(OLD, "user", "one").say("other", "user", "first");
    import(&hermes);
    assert_eq!(import(&hermes)["messages"], 0);

    hermes.run(&["-r", "other", "-z", "here"]).ok();
    hermes.run(&["sessions", "rename", OLD, "mine"]).ok();
    old.say(OLD, "assistant", "two").say("other", "assistant", "there");
    assert_eq!(import(&hermes)["messages"], 1);
    assert_eq!(history(&hermes, "other"), ["first", "here", "ok"]);
    hermes.run(&["-r", OLD, "-z", "three"]).ok();
    assert_eq!(history(&hermes, OLD), ["one", "two", "three", "ok"]);
}

#[test]
fn a_long_import_that_is_cut_off_goes_on_where_it_was() {
    let hermes = quiet();
    let old = OldHome::of(&hermes);
    old.say(OLD, "user", "count");
    for step in 0..700 {
        old.say(OLD, "assistant", "").with("tool_calls", json!([call("same", "{}")]));
        old.say(OLD, "tool", &step.to_string()).with("tool_call_id", "same");
    }
    assert!(hermes.rpc().call("session.import", json!({}))["next_cursor"].is_u64());
    hermes.crash_and_restart();
    assert_eq!(import(&hermes)["repairs"], 0);
    assert_eq!(hermes.json(&["sessions", "search", "699"])["sessions"].column("hits"), [1]);
    hermes.run(&["-c", "-z", "go on"]).ok();
    assert_eq!(hermes.model.last("count").results(), (0..700).collect::<Vec<_>>());
}

#[test]
fn old_subagents_arrive_ended_under_their_parent() {
    let hermes = quiet();
    let old = OldHome::of(&hermes);
    for (id, parent) in [("done", Some(OLD)), ("bare", Some("done")), ("empty", None), ("..", None)]
    {
        old.session(id, parent);
    }
    old.say(OLD, "user", "lead").say("done", "user", "dig").say("done", "assistant", "found it");
    old.say("bare", "user", "only a goal").say("..", "user", "a bad id");
    assert_eq!(import(&hermes)["skipped"], 2);
    assert_eq!(import(&hermes)["subagents"], 0);

    assert_eq!(hermes.json(&["sessions", "list"])["sessions"].column("session_id"), [OLD]);
    let subagents = &hermes.json(&["list", "--all"])["subagents"];
    assert_eq!(subagents.column("parent_id"), [OLD, "done"]);
    assert_eq!(subagents.column("status"), ["completed", "interrupted"]);
    assert_eq!(hermes.wait("done")["summary"], "found it");
    hermes.run(&["-r", OLD, "-z", "go on"]).ok();
    assert_eq!(hermes.model.requests().len(), 1);
}

#[test]
fn a_session_that_went_on_in_both_programs_is_reported() {
    let hermes = quiet();
    let old = OldHome::of(&hermes);
    old.say(OLD, "user", "one").say(OLD, "assistant", "ok");
    import(&hermes);
    hermes.run(&["-r", OLD, "-z", "two, here"]).ok();
    assert!(import(&hermes)["diverged"].is_null());

    old.say(OLD, "user", "two, there").say(OLD, "assistant", "ok");
    assert_eq!(import(&hermes)["diverged"], 1);
    let stderr = hermes.run(&["sessions", "import"]).exits(0).stderr;
    assert_contains(&stderr, "the new messages of 1 session were left out");
}

#[test]
fn a_missing_or_foreign_database_is_a_clear_error() {
    let hermes = quiet();
    assert_contains(&hermes.run(&["sessions", "import"]).fails(1), "nothing to import");
    for (contents, cause) in
        [("not SQLite ".repeat(20), "not a database"), (String::new(), "no tables")]
    {
        hermes.write(hermes.home.join("state.db"), contents);
        let error = hermes.run(&["sessions", "import"]).fails(1);
        assert_contains(&error, "state.db");
        assert_contains(&error, cause);
    }
}
