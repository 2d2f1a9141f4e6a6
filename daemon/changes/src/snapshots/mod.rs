//! Copies of the files in the folders where agents work, so that what a tool call changed can be
//! found and taken back. It knows nothing of sessions' trees or of worktrees.
//!
//! One SQLite database holds each folder's listing, the contents by their hash, and the log of
//! edits that `undo` keeps. A file that git has byte for byte is not copied until it changes.

mod blobs;
mod eviction;
mod folder;
mod git_index;
mod ignore_rules;
mod listing;
mod walk;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, Weak};

use anyhow::{Context, Result};
pub use hermes_core::batch::Durability;
use hermes_home::create_private_dir;
use hermes_sys::sync::lock;
use rusqlite::{Connection, Row, Transaction};

pub use self::blobs::{NewBlobs, version_of};
pub use self::folder::{FolderSnapshot, FoundEdit};
pub use self::git_index::GitIndex;
pub use self::ignore_rules::{CompiledRules, IgnoreRules, is_cache};
use super::layout::StorageLayout;

const DATABASE: &str = "snapshots.db";
const SCHEMA: &str = include_str!("schema.sql");
/// Format 2 says whether an edit's file was named. That is not known of earlier edits.
const MIGRATION_2: &str = "ALTER TABLE edits ADD COLUMN named INTEGER NOT NULL DEFAULT 0;";

/// The database of file listings, contents and edits.
pub struct Snapshots {
    pub layout: StorageLayout,
    /// It is opened at its first use, since many sessions change no file.
    database: Mutex<Option<Connection>>,
    key: OnceLock<ring::aead::LessSafeKey>,
    /// The ids of the folders that are in memory, whose rows must stay.
    loaded: Mutex<Vec<Weak<i64>>>,
}

impl Snapshots {
    pub fn new(layout: StorageLayout) -> Self {
        Self { layout, database: Mutex::default(), key: OnceLock::new(), loaded: Mutex::default() }
    }

    pub fn exist(&self) -> bool {
        self.layout.join(DATABASE).exists()
    }

    pub fn query<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        work(self.database()?.as_ref().context("the snapshots are closed")?)
    }

    fn database(&self) -> Result<MutexGuard<'_, Option<Connection>>> {
        let mut database = lock(&self.database);
        if database.is_none() {
            *database = Some(self.open().context("cannot open the snapshots")?);
        }
        Ok(database)
    }

    pub fn commit<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        self.query(|database| {
            hermes_journal::set_durability(database, durability)?;
            let transaction = database.unchecked_transaction()?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
    }

    fn open(&self) -> Result<Connection> {
        create_private_dir(&self.layout.join(""))?;
        let database = Connection::open(self.layout.join(DATABASE))?;
        // Deleted contents leave the disk, and the file shrinks with them.
        database.execute_batch(
            "PRAGMA auto_vacuum = FULL; PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;
             PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 262144;
             PRAGMA wal_autocheckpoint = 64;",
        )?;
        match database.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? {
            0 => database.execute_batch(&format!(
                "BEGIN; {SCHEMA} {MIGRATION_2} PRAGMA user_version = 2; COMMIT"
            ))?,
            1 => database
                .execute_batch(&format!("BEGIN; {MIGRATION_2} PRAGMA user_version = 2; COMMIT"))?,
            2 => {}
            _ => anyhow::bail!("they were saved by a newer Hermes; update this one"),
        }
        database.set_prepared_statement_cache_capacity(32);
        Ok(database)
    }
}

/// Returns a path as the database holds it.
pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub fn path_in(row: &Row<'_>, column: usize) -> rusqlite::Result<PathBuf> {
    Ok(super::git::path(row.get_ref(column)?.as_blob()?).to_owned())
}
