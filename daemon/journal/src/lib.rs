//! The SQLite record of sessions: its tables, migrations, commits and queries.
//! It must not know of models, backends or tools, and decides nothing about a session.

mod batch;
mod board;
mod chats;
mod cron;
mod export;
mod file_views;
mod fork;
mod import;
mod inbox;
mod log_sync;
mod open;
mod outbox;
mod purge;
mod queries;
mod readers;
mod relocation;
mod report;
mod restore;
mod search;
mod spending;
mod turns;
mod untold;
mod usage;
mod writer;

use std::path::Path;

use anyhow::Result;
use hermes_core::batch::Durability;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use rusqlite::{Connection, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::batch::StoredEvent;
pub use self::board::{BoardExtras, CardEnvironment, CardEventQuery};
pub use self::chats::{Chat, ChatSubscription, ChatUpdate};
pub use self::cron::CronRun;
pub use self::file_views::SeenFiles;
pub use self::fork::ForkPlan;
pub use self::import::{ImportOptions, read_python_board};
pub use self::open::{back_up, copy_database};
pub use self::outbox::{Button, DeliveryResult, OutboundMessage, QueuedMessage};
pub use self::queries::{EventQuery, IdSpace, SubagentQuery};
use self::readers::Readers;
pub use self::search::{SearchQuery, words_of};
pub use self::turns::{SubagentTimes, TurnStart};
use self::writer::Writer;
pub use self::writer::set_durability;

/// The open database, with one writing thread and a pool of readers.
pub struct Journal {
    writer: Writer,
    readers: Readers,
    outbox_changes: tokio::sync::watch::Sender<()>,
}

impl Journal {
    pub fn open(path: &Path) -> Result<Self> {
        Self::with_connection(open::for_writing(path)?, path)
    }

    fn with_connection(db: Connection, path: &Path) -> Result<Self> {
        let writer = Writer::start(db, path)?;
        Ok(Self { writer, readers: Readers::new(path), outbox_changes: Default::default() })
    }

    /// Runs `work` whole or not at all, and resolves once it is on disk. It is queued at once, so
    /// writes commit in the order of the calls.
    fn write<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> Result<T> + Send + 'static,
    {
        self.writer.submit(Durability::Disk, work)
    }

    /// Runs `work` on one consistent view of what has been committed.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.readers.run(work).await
    }

    /// Reads at low priority, for what a runner starts with. Thousands may start at once, and no
    /// client must wait for them.
    async fn read_low_priority<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.readers.run_low_priority(work).await
    }

    /// Reads without the two switches of thread, which take longer than a small read. This is only
    /// for a few rows that are found by an index and were most likely used a moment ago.
    async fn read_inline<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.readers.run_inline(work).await
    }

    /// Takes all that has been deleted off the disk.
    pub async fn purge(&self) -> Result<()> {
        self.writer.purge().await
    }

    /// Folds the write-ahead log into the main file, so that the file alone is a whole journal.
    pub async fn close(&self) {
        self.readers.close();
        self.writer.close().await;
    }
}

/// A column that holds JSON.
struct Json<T>(T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        let text = serde_json::to_string(&self.0);
        Ok(text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.into())
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let parsed = serde_json::from_slice(value.as_bytes()?);
        parsed.map(Self).map_err(|error| FromSqlError::Other(error.into()))
    }
}

fn json<T: DeserializeOwned>(row: &rusqlite::Row, column: usize) -> rusqlite::Result<T> {
    row.get::<_, Json<T>>(column).map(|Json(value)| value)
}

fn execute(db: &Connection, sql: &str, params: impl rusqlite::Params) -> Result<usize> {
    Ok(db.prepare_cached(sql)?.execute(params)?)
}

fn select<T>(
    db: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
    read: impl FnMut(&rusqlite::Row) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(db.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
}
