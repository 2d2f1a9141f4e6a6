//! What the gateway remembers: updates that it has received, and which chat has which sessions.

use anyhow::Result;
use hermes_proto::gateway::Target;
use hermes_proto::ids::SessionId;
use rusqlite::{Connection, Row, params};
use serde_json::Value;

use super::{Journal, Json, OutboundMessage, execute, json, outbox, select};

/// No platform sends an update again after a day, and after a week Telegram may reuse its id.
const UPDATE_RETENTION_SECONDS: f64 = 3.0 * 86_400.0;

/// Something that a chat platform has delivered, saved until it is handled.
pub struct ChatUpdate {
    /// The key is the same each time that the platform delivers the update.
    pub key: String,
    /// Updates of one lane are handled in order.
    pub lane: String,
    pub received_at: f64,
    pub body: Value,
}

/// A conversation: a direct chat, a thread, or one member's part in a group.
#[derive(Clone, Debug)]
pub struct Chat {
    pub key: String,
    pub target: Target,
    pub name: String,
    /// The chat's messages go to this session.
    pub session: Option<SessionId>,
    pub last_message: String,
}

/// A session whose events reach a chat.
#[derive(Clone, Debug)]
pub struct ChatSubscription {
    pub chat: String,
    pub session: SessionId,
    pub target: Target,
    /// Events up to this one have been turned into outbound messages.
    pub seq: u64,
    /// This is the owner who attached the session, or `None` if the chat made it.
    pub owner: Option<String>,
}

impl Journal {
    /// Saves the updates that are new, together with the platform's cursor.
    pub async fn save_updates(
        &self,
        updates: Vec<ChatUpdate>,
        note: Option<(String, Value)>,
    ) -> Result<()> {
        self.write(move |db| {
            let sql = "DELETE FROM chat_updates WHERE body IS NULL AND received_at < ?";
            execute(db, sql, [hermes_proto::now() - UPDATE_RETENTION_SECONDS])?;
            for ChatUpdate { key, lane, received_at, body } in &updates {
                let sql = "INSERT OR IGNORE INTO chat_updates VALUES (NULL, ?, ?, ?, ?)";
                execute(db, sql, params![key, lane, received_at, Json(body)])?;
            }
            if let Some((key, note)) = &note {
                let sql = "INSERT OR REPLACE INTO chat_notes VALUES (?, ?)";
                execute(db, sql, params![key, Json(note)])?;
            }
            Ok(())
        })
        .await
    }

    pub async fn platform_cursor(&self, key: String) -> Result<Option<Value>> {
        let sql = "SELECT note FROM chat_notes WHERE key = ?";
        self.read(move |db| Ok(select(db, sql, [key], |row| json(row, 0))?.pop())).await
    }

    pub async fn lanes_with_updates(&self) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT lane FROM chat_updates WHERE body IS NOT NULL";
        self.read(|db| select(db, sql, [], |row| row.get(0))).await
    }

    /// Returns a lane's updates that are not yet handled, oldest first.
    pub async fn updates(&self, lane: String, limit: u32) -> Result<Vec<ChatUpdate>> {
        let sql = "SELECT key, lane, received_at, body FROM chat_updates
                   WHERE lane = ? AND body IS NOT NULL ORDER BY id LIMIT ?";
        let read = |row: &Row| {
            let (key, lane, received_at) = (row.get(0)?, row.get(1)?, row.get(2)?);
            Ok(ChatUpdate { key, lane, received_at, body: json(row, 3)? })
        };
        self.read(move |db| select(db, sql, params![lane, limit], read)).await
    }

    /// Replaces an update's body, and closes the updates that have become part of it.
    pub async fn join_updates(&self, key: String, body: Value, rest: Vec<String>) -> Result<()> {
        self.write(move |db| {
            let sql = "UPDATE chat_updates SET body = ? WHERE key = ?";
            execute(db, sql, params![Json(&body), key])?;
            for key in &rest {
                execute(db, "UPDATE chat_updates SET body = NULL WHERE key = ?", [key])?;
            }
            Ok(())
        })
        .await
    }

    /// Whether any session has carried out a command with this `request_id`. It reads them all.
    pub async fn was_requested(&self, request_id: String) -> Result<bool> {
        let sql = "SELECT 1 FROM requests WHERE substr(key, -length(?1)) = ?1 LIMIT 1";
        let ending = format!(" {request_id}");
        self.read(move |db| Ok(!select(db, sql, [ending], |_| Ok(()))?.is_empty())).await
    }

    /// Marks an update as handled, and posts the answers to it.
    pub async fn close_update(&self, key: String, answers: Vec<OutboundMessage>) -> Result<()> {
        self.post_with(answers, move |db| {
            execute(db, "UPDATE chat_updates SET body = NULL WHERE key = ?", [key])
        })
        .await
    }

    /// Returns all chats, or the one with this key, the most recently active first.
    pub async fn chats(&self, key: Option<String>) -> Result<Vec<Chat>> {
        let which = if key.is_some() { "key = ?" } else { "? IS NULL" };
        let sql = format!(
            "SELECT key, target, name, session_id, last_message FROM chats WHERE {which}
             ORDER BY heard_at DESC"
        );
        let read = |row: &Row| {
            Ok(Chat {
                key: row.get(0)?,
                target: json(row, 1)?,
                name: row.get(2)?,
                session: row.get::<_, Option<String>>(3)?.map(Into::into),
                last_message: row.get(4)?,
            })
        };
        self.read(move |db| select(db, &sql, [key], read)).await
    }

    /// The chat goes on following the sessions that it made, but of attached ones only its current.
    pub async fn save_chat(&self, chat: Chat, follow: Option<ChatSubscription>) -> Result<()> {
        self.write(move |db| {
            let Chat { key, target, name, session, last_message } = &chat;
            let session = session.as_ref().map(SessionId::as_str);
            let sql = "INSERT OR REPLACE INTO chats VALUES (?, ?, ?, ?, ?, ?)";
            let now = hermes_proto::now();
            execute(db, sql, params![key, Json(target), name, session, last_message, now])?;
            let sql = "DELETE FROM follows
                       WHERE chat = ? AND owner IS NOT NULL AND session_id IS NOT ?";
            execute(db, sql, params![key, session])?;
            if let Some(ChatSubscription { chat, session, target, seq, owner }) = &follow {
                let row = params![chat, session.as_str(), Json(target), seq.cast_signed(), owner];
                execute(db, "INSERT OR IGNORE INTO follows VALUES (?, ?, ?, ?, ?)", row)?;
            }
            Ok(())
        })
        .await
    }

    pub async fn follows_of_chat(&self, chat: String) -> Result<Vec<ChatSubscription>> {
        self.read(move |db| follows(db, "chat = ?", [chat])).await
    }

    pub async fn follows_of_session(&self, session: SessionId) -> Result<Vec<ChatSubscription>> {
        self.read(move |db| follows(db, "session_id = ?", [session.as_str()])).await
    }

    /// Returns the subscriptions whose session has events past their cursor.
    pub async fn follows_behind(&self) -> Result<Vec<ChatSubscription>> {
        let behind = "seq < (SELECT max(seq) FROM events WHERE session_id = follows.session_id)";
        self.read(|db| follows(db, behind, [])).await
    }

    /// Moves the cursor and queues the messages for the events up to it, in one transaction.
    pub async fn advance(
        &self,
        follow: ChatSubscription,
        messages: Vec<OutboundMessage>,
    ) -> Result<()> {
        self.post_with(messages, move |db| {
            let sql = "UPDATE follows SET seq = max(seq, ?) WHERE chat = ? AND session_id = ?";
            execute(
                db,
                sql,
                params![follow.seq.cast_signed(), follow.chat, follow.session.as_str()],
            )
        })
        .await
    }

    async fn post_with(
        &self,
        messages: Vec<OutboundMessage>,
        change: impl FnOnce(&Connection) -> Result<usize> + Send + 'static,
    ) -> Result<()> {
        let any = !messages.is_empty();
        self.write(move |db| {
            change(db)?;
            messages.iter().try_for_each(|message| outbox::insert(db, message).map(drop))
        })
        .await?;
        self.outbox_changes.send_if_modified(|()| any);
        Ok(())
    }
}

fn follows(
    db: &Connection,
    which: &str,
    values: impl rusqlite::Params,
) -> Result<Vec<ChatSubscription>> {
    let sql = format!("SELECT chat, session_id, target, seq, owner FROM follows WHERE {which}");
    select(db, &sql, values, |row| {
        Ok(ChatSubscription {
            chat: row.get(0)?,
            session: row.get::<_, String>(1)?.into(),
            target: json(row, 2)?,
            seq: row.get::<_, i64>(3)?.cast_unsigned(),
            owner: row.get(4)?,
        })
    })
}
