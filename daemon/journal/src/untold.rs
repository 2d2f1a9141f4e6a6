//! The events that the gateway's owners have yet to be told of. A note only points to its event, so
//! that it keeps nothing of a deleted session's text.

use anyhow::Result;
use hermes_proto::event::Event;
use hermes_proto::ids::SessionId;
use rusqlite::params;

use super::{Journal, Json, execute, json, select};

impl Journal {
    pub async fn quiet_events_since(&self, time: f64) -> Result<Vec<Event>> {
        let sql = "SELECT event FROM events
                   WHERE session_id IN (SELECT id FROM sessions WHERE updated_at >= ?1)
                   AND event ->> 'type' = 'session_quiet' AND event ->> 'at' >= ?1";
        self.read(move |db| select(db, sql, [time], |row| json(row, 0))).await
    }

    pub async fn save_untold(&self, session: SessionId, seq: u64) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO chat_notes VALUES (?, ?)";
        self.write(move |db| execute(db, sql, params![key(&session, seq), Json((&session, seq))]))
            .await?;
        self.outbox_changes.send_replace(());
        Ok(())
    }

    pub async fn untold(&self) -> Result<Vec<Event>> {
        let sql = "SELECT event FROM chat_notes CROSS JOIN events
                   WHERE key GLOB 'untold *' AND session_id = note ->> 0 AND seq = note ->> 1
                   ORDER BY event ->> 'at'";
        self.read(move |db| select(db, sql, [], |row| json(row, 0))).await
    }

    /// Also drops the notes of sessions that have been deleted.
    pub async fn mark_told(&self, events: Vec<Event>) -> Result<()> {
        self.write(move |db| {
            for Event { session_id, seq, .. } in &events {
                let sql = "DELETE FROM chat_notes WHERE key = ?";
                execute(db, sql, [key(session_id, seq.unwrap_or_default())])?;
            }
            let sql = "DELETE FROM chat_notes
                       WHERE key GLOB 'untold *' AND note ->> 0 NOT IN (SELECT id FROM sessions)";
            execute(db, sql, []).map(drop)
        })
        .await
    }
}

fn key(session: &SessionId, seq: u64) -> String {
    format!("untold {session} {seq}")
}
