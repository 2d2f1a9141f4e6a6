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
const MIGRATIONS: &[M] =
    &[M::up(include_str!("migrations/1.sql")), M::up(include_str!("migrations/2.sql"))];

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
    // Later it takes a rewrite, which `purge` does for an older journal.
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
    let version = number("PRAGMA user_version")? as usize;
    ensure!(
        version <= MIGRATIONS.len(),
        "a newer Hermes wrote it (format {version}; version {} reads up to {}). Upgrade Hermes",
        hermes_proto::VERSION,
        MIGRATIONS.len()
    );
    let foreign = version == 0 && number("SELECT count(*) FROM sqlite_schema")? > 0;
    ensure!(!foreign, Damaged("it is another program's database".into()));
    if number("PRAGMA page_count")? <= FULL_CHECK_PAGES {
        let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", Damaged(hermes_proto::text::one_line(&verdict, 120)));
    }
    Ok(())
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
        // They are the original's, and a daemon started on the copy would end them as its leftovers.
        db.execute_batch("DELETE FROM processes")?;
        let home = journal.ancestors().nth(2).context("the journal is in no home")?;
        super::export::mask(db, &Home::at(home))
    })
}

/// Only reads the original, and takes in what is still in its write-ahead log.
pub fn copy_database(original: &Path, copy: &Path) -> Result<()> {
    copy_and_then(original, copy, |_| Ok(()))
}

/// An earlier copy is replaced only by a whole one.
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
