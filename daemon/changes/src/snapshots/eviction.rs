//! Keeping the snapshots within `undo.max_size_mb`, and deleting those of a deleted session.

use std::collections::HashSet;
use std::sync::Weak;

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_sys::sync::lock;
use rusqlite::{Connection, OptionalExtension};

use super::{Durability, Snapshots};
use crate::disk;

/// Deletes the oldest changes, by their last edit, with all that they cover. The newest is never
/// among them.
const DROP_OLDEST_CHANGES: &str = "
    WITH ages AS (SELECT change, max(edit) AS last FROM members GROUP BY change),
    older AS (SELECT * FROM ages WHERE last < (SELECT max(last) FROM ages))
    DELETE FROM changes WHERE stage = 'done' AND seq IN (
        SELECT change FROM older WHERE last <= (
            SELECT last FROM older ORDER BY last LIMIT 1 OFFSET (SELECT count(*) / 8 FROM older)))";

const DROP_GARBAGE: &str = "
    DELETE FROM changes WHERE subject != '' AND seq NOT IN (SELECT change FROM members);
    DELETE FROM edits WHERE seq NOT IN (SELECT edit FROM members);
    DELETE FROM blobs WHERE id NOT IN (
        SELECT blob FROM files WHERE NOT in_git AND blob IS NOT NULL
        UNION SELECT old_blob FROM edits WHERE old_blob IS NOT NULL
        UNION SELECT new_blob FROM edits WHERE new_blob IS NOT NULL);";

impl Snapshots {
    /// Frees `wanted` bytes within `size_limit` if it can, and returns how many are free. Garbage
    /// goes first, then the copies of folders that are not in use, and then the oldest changes.
    pub fn free_space(&self, size_limit: u64, wanted: u64) -> Result<u64> {
        let free = || anyhow::Ok(size_limit.checked_sub(self.query(used)?));
        let fits = |free: Option<u64>| free.filter(|free| *free >= wanted);
        if let Some(free) = fits(free()?) {
            return Ok(free);
        }
        loop {
            self.drop_garbage()?;
            let free = free()?;
            if fits(free).is_some() || !self.commit(Durability::Process, |db| self.evict(db))? {
                return Ok(free.unwrap_or(0));
            }
        }
    }

    /// Deletes a session's changes, and the copy of each folder that no other session has worked
    /// in.
    pub fn forget(&self, session: &SessionId) -> Result<()> {
        if !self.exist() {
            return Ok(());
        }
        self.commit(Durability::Disk, |database| {
            database.execute("DELETE FROM changes WHERE session = ?", [session.as_str()])?;
            database
                .execute("DELETE FROM folder_sessions WHERE session = ?", [session.as_str()])?;
            let sql = "DELETE FROM folders WHERE id NOT IN (SELECT folder FROM folder_sessions)
                       AND id NOT IN (SELECT value FROM json_each(?))";
            Ok(database.execute(sql, [self.loaded_ids()])?)
        })?;
        self.drop_garbage()
    }

    /// Evicts one folder or some old changes. Returns false if nothing is left that may go.
    fn evict(&self, database: &Connection) -> Result<bool> {
        let sql = "SELECT id FROM folders WHERE id NOT IN (SELECT value FROM json_each(?))
                   ORDER BY used LIMIT 1";
        let idle = database.query_row(sql, [self.loaded_ids()], |row| row.get::<_, i64>(0));
        Ok(match idle.optional()? {
            Some(id) => database.execute("DELETE FROM folders WHERE id = ?", [id])?,
            None => database.execute(DROP_OLDEST_CHANGES, [])?,
        } > 0)
    }

    /// Returns the ids of the loaded folders as a JSON array.
    fn loaded_ids(&self) -> String {
        let loaded = lock(&self.loaded);
        serde_json::Value::from_iter(loaded.iter().filter_map(Weak::upgrade).map(|id| *id))
            .to_string()
    }

    fn drop_garbage(&self) -> Result<()> {
        self.commit(Durability::Disk, |database| Ok(database.execute_batch(DROP_GARBAGE)?))?;
        self.query(|database| {
            let mut select = database.prepare("SELECT id FROM blobs WHERE data IS NULL")?;
            let needed: HashSet<String> =
                select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
            let folder = self.blob_folder();
            for name in disk::names(&folder).iter().filter(|name| !needed.contains(*name)) {
                disk::remove(&folder.join(name))?;
            }
            Ok(database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
        })
    }
}

fn used(database: &Connection) -> Result<u64> {
    let sql = "SELECT page_count * page_size + (SELECT coalesce(sum(size), 0) FROM blobs WHERE data IS NULL)
               FROM pragma_page_count, pragma_page_size";
    Ok(database.prepare_cached(sql)?.query_row([], |row| row.get::<_, i64>(0))?.cast_unsigned())
}
