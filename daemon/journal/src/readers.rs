//! A few read-only connections, so that no read waits for a commit.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use hermes_sys::sync::lock;
use rusqlite::Connection;
use tokio::sync::{Semaphore, SemaphorePermit};

const CONNECTIONS: usize = 3;

/// A pool of read-only connections.
pub struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    permits: Semaphore,
    /// There is one permit fewer than there are connections, so one is always left for other reads.
    low_priority_permits: Semaphore,
}

impl Readers {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            idle: Mutex::default(),
            permits: Semaphore::new(CONNECTIONS),
            low_priority_permits: Semaphore::new(CONNECTIONS - 1),
        }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (_permit, db) = self.take().await?;
        let (result, db) =
            hermes_sys::threads::spawn_reserved(move || (in_transaction(&db, work), db)).await?;
        lock(&self.idle).push(db);
        result
    }

    /// Waits in a queue of its own, which holds up no other read.
    pub async fn run_low_priority<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _permit = self.low_priority_permits.acquire().await?;
        self.run(work).await
    }

    /// Runs `work` on the caller's thread.
    pub async fn run_inline<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let (_permit, db) = self.take().await?;
        let result = in_transaction(&db, work);
        lock(&self.idle).push(db);
        result
    }

    async fn take(&self) -> Result<(SemaphorePermit<'_>, Connection)> {
        let permit = self.permits.acquire().await.context("the journal is closed")?;
        let idle = lock(&self.idle).pop();
        Ok((permit, idle.map_or_else(|| super::open::for_reading(&self.path), Ok)?))
    }

    pub fn close(&self) {
        self.permits.close();
        lock(&self.idle).clear();
    }
}

fn in_transaction<T>(db: &Connection, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    let view = db.unchecked_transaction()?;
    work(&view)
}
