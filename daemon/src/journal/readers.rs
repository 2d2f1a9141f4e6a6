//! A few read-only connections, so that no read waits for a commit.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use rusqlite::Connection;
use tokio::sync::Semaphore;

use crate::sync::lock;

const CONNECTIONS: usize = 3;

pub struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    turns: Semaphore,
}

impl Readers {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), idle: Mutex::default(), turns: Semaphore::new(CONNECTIONS) }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.turns.acquire().await.context("the journal is closed")?;
        let idle = lock(&self.idle).pop();
        let db = idle.map_or_else(|| super::open::for_reading(&self.path), Ok)?;
        let (db, result) = tokio::task::spawn_blocking(move || {
            let result = db.unchecked_transaction().map_err(Into::into).and_then(|db| work(&db));
            (db, result)
        })
        .await?;
        lock(&self.idle).push(db);
        result
    }

    pub fn close(&self) {
        self.turns.close();
        lock(&self.idle).clear();
    }
}
