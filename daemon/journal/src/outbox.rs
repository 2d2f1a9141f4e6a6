//! Messages on their way to chats. Anyone may post; the gateway sends them, in order within a chat.

use std::path::PathBuf;

use anyhow::Result;
use hermes_proto::gateway::Target;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Journal, Json, execute, json, select};

/// A message to be sent to a chat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutboundMessage {
    pub to: Target,
    /// The text is Markdown, of any length.
    pub text: String,
    pub buttons: Vec<Button>,
    /// These copies were made for this message, each in a folder of its own that is deleted once it
    /// is sent.
    pub files: Vec<PathBuf>,
    /// Of messages with the same key, only the first is sent. Keys are remembered for a week.
    #[serde(skip)]
    pub key: Option<String>,
}

/// A button under a chat message, whose `data` comes back when it is pressed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Button {
    pub label: String,
    pub data: String,
}

impl OutboundMessage {
    pub fn new(to: Target, text: impl Into<String>) -> Self {
        Self { to, text: text.into(), buttons: Vec::new(), files: Vec::new(), key: None }
    }

    pub fn once(self, key: String) -> Self {
        Self { key: Some(key), ..self }
    }
}

/// A message in the outbox, and how much of it has been sent.
pub struct QueuedMessage {
    pub id: i64,
    pub message: OutboundMessage,
    /// A message is sent in several parts if it is long or has files.
    pub parts_sent: usize,
    pub queued_at: f64,
}

/// The platform's id of a message's last part, or why it will never be sent.
pub type DeliveryResult = Result<String, String>;

impl Journal {
    /// Queues a message, which waits, also across restarts, until its platform is connected.
    /// Returns its id, or none if its key was used before.
    pub async fn post(&self, message: OutboundMessage) -> Result<Option<i64>> {
        let id = self.write(move |db| insert(db, &message)).await?;
        self.outbox_changes.send_replace(());
        Ok(id)
    }

    /// The receiver is notified whenever a message has been queued or sent.
    pub fn watch_outbox(&self) -> watch::Receiver<()> {
        self.outbox_changes.subscribe()
    }

    /// Resolves once the message has been sent or refused.
    pub async fn receipt(&self, id: i64) -> Result<DeliveryResult> {
        let mut changes = self.watch_outbox();
        loop {
            let sql = "SELECT receipt FROM outbox WHERE id = ? AND message IS NULL";
            let found = self.read(move |db| select(db, sql, [id], |row| json(row, 0))).await?;
            if let Some(receipt) = found.into_iter().next() {
                return Ok(receipt);
            }
            changes.changed().await?;
        }
    }

    /// Returns the chats that have messages waiting, and how many.
    pub async fn outbox_targets(&self) -> Result<Vec<(Target, u32)>> {
        let sql = "SELECT target, count(*) FROM outbox WHERE message IS NOT NULL GROUP BY target";
        self.read(|db| select(db, sql, [], |row| Ok((json(row, 0)?, row.get(1)?)))).await
    }

    pub async fn next_outbound(&self, to: Target) -> Result<Option<QueuedMessage>> {
        let sql = "SELECT id, message, parts_sent, queued_at FROM outbox
                   WHERE target = ? AND message IS NOT NULL ORDER BY id LIMIT 1";
        let read = |row: &rusqlite::Row| {
            Ok(QueuedMessage {
                id: row.get(0)?,
                message: json(row, 1)?,
                parts_sent: row.get::<_, u32>(2)? as usize,
                queued_at: row.get(3)?,
            })
        };
        self.read(move |db| Ok(select(db, sql, [Json(to)], read)?.pop())).await
    }

    pub async fn note_parts_sent(&self, id: i64, parts: usize) -> Result<()> {
        let sql = "UPDATE outbox SET parts_sent = ? WHERE id = ?";
        self.write(move |db| execute(db, sql, [parts as i64, id]).map(drop)).await
    }

    pub async fn finish_outbound(&self, id: i64, receipt: DeliveryResult) -> Result<()> {
        const WEEK: f64 = 7.0 * 86_400.0;
        self.write(move |db| {
            let sql = "DELETE FROM outbox WHERE message IS NULL AND queued_at < ?";
            execute(db, sql, [hermes_proto::now() - WEEK])?;
            let sql = "UPDATE outbox SET message = NULL, receipt = ? WHERE id = ?";
            execute(db, sql, params![Json(receipt), id])
        })
        .await?;
        self.outbox_changes.send_replace(());
        Ok(())
    }
}

pub(super) fn insert(db: &Connection, message: &OutboundMessage) -> Result<Option<i64>> {
    let sql = "INSERT OR IGNORE INTO outbox (key, target, message, queued_at) VALUES (?, ?, ?, ?)";
    let row = params![message.key, Json(&message.to), Json(message), hermes_proto::now()];
    Ok((execute(db, sql, row)? > 0).then(|| db.last_insert_rowid()))
}
