//! A few read-only connections, so that no read waits for a commit.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use hermes_sys::sync::lock;
use rusqlite::Connection;
use tokio::sync::{Semaphore, SemaphorePermit};

const CONNECTIONS: usize = 3;

pub struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    turns: Semaphore,
    /// One fewer than there are connections.
    patient_turns: Semaphore,
}

impl Readers {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            idle: Mutex::default(),
            turns: Semaphore::new(CONNECTIONS),
            patient_turns: Semaphore::new(CONNECTIONS - 1),
        }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (_turn, db) = self.take().await?;
        let (result, db) =
            hermes_sys::threads::spawn_reserved(move || (in_one_view(&db, work), db)).await?;
        lock(&self.idle).push(db);
        result
    }

    /// In a queue of its own, which holds up no other read.
    pub async fn run_patiently<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.patient_turns.acquire().await?;
        self.run(work).await
    }

    /// On the caller's thread.
    pub async fn run_here<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let (_turn, db) = self.take().await?;
        let result = in_one_view(&db, work);
        lock(&self.idle).push(db);
        result
    }

    async fn take(&self) -> Result<(SemaphorePermit<'_>, Connection)> {
        let turn = self.turns.acquire().await.context("the journal is closed")?;
        let idle = lock(&self.idle).pop();
        Ok((turn, idle.map_or_else(|| super::open::for_reading(&self.path), Ok)?))
    }

    pub fn close(&self) {
        self.turns.close();
        lock(&self.idle).clear();
    }
}

fn in_one_view<T>(db: &Connection, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    let view = db.unchecked_transaction()?;
    work(&view)
}
