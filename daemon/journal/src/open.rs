//! Opening the journal: its checks, settings and migrations.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hermes_home::{Home, create_private_dir};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rusqlite_migration::{M, Migrations};
use tempfile::NamedTempFile;

/// Append only: a released migration is never edited.
const MIGRATIONS: &[M] = &[
    M::up(include_str!("migrations/1.sql")),
    M::up(include_str!("migrations/2.sql")),
    M::up(include_str!("migrations/3.sql")),
    M::up(include_str!("migrations/4.sql")),
    M::up(include_str!("migrations/5.sql")),
    M::up(include_str!("migrations/6.sql")),
    M::up(include_str!("migrations/7.sql")),
];

/// How long another program's lock is waited out before a write counts as failed.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub fn for_writing(path: &Path) -> Result<Connection> {
    if let Some(folder) = path.parent() {
        create_private_dir(folder)?;
    }
    // SQLite would make it readable by all.
    let _ = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    prepare(path).map_err(|error| explain(error, path))
}

fn prepare(path: &Path) -> Result<Connection> {
    let mut db = connect(path, OpenFlags::default())?;
    // Closing would otherwise write to a file that the check refuses.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    check(&db)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    // Changing this later takes a rewrite of the file, which `purge` does for an older journal.
    if db.query_row("PRAGMA page_count", [], |row| row.get::<_, u32>(0))? == 0 {
        db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    db.execute_batch(
        "PRAGMA secure_delete = ON; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
         PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 8388608;",
    )?;
    Migrations::from_slice(MIGRATIONS).to_latest(&mut db)?;
    let files = ["db", "db-wal", "db-shm"].map(|ending| path.with_extension(ending));
    hermes_home::document::never_open(files.into_iter());
    Ok(db)
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Damaged(String);

/// Only reads. A large file is spared the full check, which would hold up every start; damage in it
/// fails the session that meets it.
fn check(db: &Connection) -> Result<()> {
    const FULL_CHECK_PAGES: u32 = 4096;
    let number = |sql| db.query_row(sql, [], |row| row.get::<_, u32>(0));
    let version = format_of(db)?;
    let foreign = version == 0 && number("SELECT count(*) FROM sqlite_schema")? > 0;
    ensure!(!foreign, Damaged("it is another program's database".into()));
    if number("PRAGMA page_count")? <= FULL_CHECK_PAGES {
        let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", Damaged(hermes_proto::text::one_line(&verdict, 120)));
    }
    Ok(())
}

fn format_of(db: &Connection) -> Result<usize> {
    let version = db.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0))? as usize;
    ensure!(
        version <= MIGRATIONS.len(),
        "a newer Hermes wrote it (format {version}; version {} reads up to {}). Upgrade Hermes",
        hermes_proto::VERSION,
        MIGRATIONS.len()
    );
    Ok(version)
}

fn explain(error: anyhow::Error, path: &Path) -> anyhow::Error {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    let path = path.display();
    if error.is::<Damaged>()
        || matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    {
        anyhow!(
            "the journal {path} is damaged ({error}) and was left untouched. Restore a backup, \
             rescue it with `sqlite3 .recover`, or move it and its -wal file away to start afresh"
        )
    } else {
        anyhow!("cannot open the journal {path}: {error}")
    }
}

/// Whether the journal has this version's format. That of a newer version is an error.
pub fn is_current(db: &Connection) -> Result<bool> {
    Ok(format_of(db)? == MIGRATIONS.len())
}

pub fn for_reading(path: &Path) -> Result<Connection> {
    let db = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.execute_batch("PRAGMA cache_size = -256")?;
    Ok(db)
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let db = Connection::open_with_flags(path, flags)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    db.set_prepared_statement_cache_capacity(64);
    // Otherwise a statement is planned anew for each value that is bound to it.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(db)
}

/// Writes a consistent copy without secrets, whether or not a daemon is using the journal.
pub fn back_up(journal: &Path, copy: &Path) -> Result<()> {
    copy_and_then(journal, copy, |db| {
        // The processes belong to the original, and a daemon started on the copy would end them as
        // leftovers.
        db.execute_batch("DELETE FROM processes")?;
        let home = journal.ancestors().nth(2).context("the journal is in no home")?;
        super::export::mask(db, &Home::at(home))
    })
}

/// Only reads the original, and takes in what is still in its write-ahead log.
pub fn copy_database(original: &Path, copy: &Path) -> Result<()> {
    copy_and_then(original, copy, |_| Ok(()))
}

/// An earlier copy is replaced only once the new one is complete.
fn copy_and_then(
    original: &Path,
    copy: &Path,
    then: impl FnOnce(&mut Connection) -> Result<()>,
) -> Result<()> {
    let vacuum = || -> Result<()> {
        let copy = copy.canonicalize().or_else(|_| std::path::absolute(copy))?;
        let draft = NamedTempFile::new_in(copy.with_file_name(""))?;
        for_reading(original)?.execute("VACUUM INTO ?", [draft.path().to_string_lossy()])?;
        then(&mut Connection::open(draft.path())?)?;
        draft.as_file().sync_all()?;
        draft.persist(copy)?;
        Ok(())
    };
    vacuum().with_context(|| format!("cannot copy {} to {}", original.display(), copy.display()))
}

#[cfg(test)]
mod tests {
    use hermes_core::records::*;
    use hermes_proto::subagent::{Entry, Pause, PauseCause, Status};
    use serde_json::{Value, json};

    use super::*;

    fn migrated(state: &Value) -> AgentState {
        let (mut db, all) =
            (Connection::open_in_memory().unwrap(), Migrations::from_slice(MIGRATIONS));
        all.to_version(&mut db, 1).unwrap();
        db.execute_batch("PRAGMA foreign_keys = OFF").unwrap();
        let sql = "INSERT INTO agent_states (ordinal, live, paused, state) VALUES (1, 1, 0, ?), (2, 1, 0, 'damaged')";
        db.execute(sql, [state.to_string()]).unwrap();
        all.to_latest(&mut db).unwrap();
        let text: String = db
            .query_row("SELECT state FROM agent_states WHERE ordinal = 1", [], |row| row.get(0))
            .unwrap();
        serde_json::from_str(&text).unwrap()
    }

    #[test]
    fn an_open_agent_of_format_1_keeps_its_pause_budget_and_calls() {
        let pause = Pause::new(PauseCause::Outage, "down");
        let estimate = hermes_core::spend::CostEstimate { input: 9, ..Default::default() };
        let state = migrated(&json!({
            "life": "open", "pause": pause, "stalled_on": "r", "probing": true, "busy": true,
            "owes_request": true, "owes_setup": true, "owes_compaction": true, "reported": false,
            "purse": {"spent": {"tokens": 7}, "asked": [3, estimate], "reserved": estimate},
            "calls": [{"id": "a"}, {"id": "b", "duty": "check"}],
            "run": {"ticket": 4, "last_text": "{}", "rut": {"streaks": [2, 0, 0]}},
        }));
        let stall = Some(Stall { route: "r".into(), probing: true });
        let mut wanted = AgentState {
            lifecycle: Lifecycle::Open {
                paused: Some(PauseState { pause, stall }),
                needs_request: true,
            },
            runner: RunnerState::Working,
            needs_setup: true,
            needs_compaction: true,
            ..AgentState::default()
        };
        let budget = &mut wanted.budget_state;
        (budget.spent.tokens, budget.queued, budget.reserved) =
            (7, Some((3, estimate.clone())), Some(estimate));
        for (id, task_command) in [("a", None), ("b", Some(TaskCommand::Check))] {
            wanted.calls.push(OpenCall { id: id.into(), task_command, ..OpenCall::default() });
        }
        (wanted.run.start_seq, wanted.run.last_text, wanted.run.loop_detector.streaks[0]) =
            (4, "{}".into(), 2);
        assert_eq!(state, wanted);
    }

    #[test]
    fn each_other_phase_of_format_1_keeps_its_data() {
        let entry = Box::new(Entry { summary: "[1]".into(), ..Entry::default() });
        let pause = Pause::new(PauseCause::Person, "held");
        assert_eq!(migrated(&json!({})), AgentState::default());
        let idle = migrated(&json!({"life": "idle", "pause": pause}));
        assert_eq!(idle.lifecycle, Lifecycle::Idle { paused: Some(pause.into()) });
        let closing = migrated(
            &json!({"life": {"closing": {"status": "failed"}}, "unreported_entry": entry}),
        );
        assert_eq!(
            closing.lifecycle,
            Lifecycle::Closing(Ending { status: Status::Failed, ..Ending::default() })
        );
        assert_eq!(closing.first_result, ResultDelivery::Saved(entry.clone()));
        let ended = migrated(&json!({"life": {"ended": entry}, "reported": true}));
        assert_eq!(
            (ended.lifecycle, ended.first_result),
            (Lifecycle::Ended(entry), ResultDelivery::Delivered)
        );
    }
}
