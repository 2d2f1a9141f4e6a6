//! Erasing deleted data from the disk, and giving its space back.

use rusqlite::{Connection, Result};

/// A rewrite holds up every commit, so a larger journal only has its free pages zeroed and cut off.
const MAX_REWRITE_BYTES: i64 = 64 << 20;
const INCREMENTAL: i64 = 2;

/// Erases what was deleted. It needs no free space, except once in a journal of format 1. It runs
/// outside a transaction.
pub fn erase_deleted(db: &Connection) -> Result<()> {
    // The index keeps a deleted message's words until it is rebuilt, which the next search does.
    if number(db, "SELECT last_message FROM search_progress")? > 0 {
        let tx = db.unchecked_transaction()?;
        clear_index(&tx)?;
        tx.commit()?;
    }
    if number(db, "PRAGMA auto_vacuum")? != INCREMENTAL {
        db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        return rewrite(db);
    }
    let mut cut = db.prepare("PRAGMA incremental_vacuum")?;
    let mut steps = cut.query([])?;
    while steps.next()?.is_some() {}
    drop(steps);
    empty_log(db)
}

/// Empties the search index, which the next search builds again.
pub fn clear_index(db: &Connection) -> Result<()> {
    db.execute_batch(
        "INSERT INTO search (search) VALUES ('delete-all');
         UPDATE search_progress SET last_message = 0;",
    )
}

/// Rewrites a small journal once deletions have stopped. SQLite zeroes what it frees, but a page
/// that it has rebalanced can keep a copy of a row in its unused middle.
pub fn rewrite_if_small(db: &Connection) -> Result<()> {
    let size = number(db, "PRAGMA page_count")? * number(db, "PRAGMA page_size")?;
    if size <= MAX_REWRITE_BYTES { rewrite(db) } else { Ok(()) }
}

fn rewrite(db: &Connection) -> Result<()> {
    // The copy is as large as the journal, so it must not be made in memory.
    let rewritten = db.execute_batch("PRAGMA temp_store = FILE; VACUUM");
    db.execute_batch("PRAGMA temp_store = MEMORY")?;
    rewritten.and_then(|()| empty_log(db))
}

fn empty_log(db: &Connection) -> Result<()> {
    match number(db, "PRAGMA wal_checkpoint(TRUNCATE)")? {
        0 => Ok(()),
        _ => Err(rusqlite::Error::SqliteFailure(
            rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_BUSY),
            Some("another program is reading the journal".into()),
        )),
    }
}

fn number(db: &Connection, sql: &str) -> Result<i64> {
    db.query_row(sql, [], |row| row.get(0))
}
