//! Full-text search. A search brings the index up to date, so agents at work never pay for it.

mod words;

use anyhow::Result;
use hermes_core::records::SessionRecord;
use hermes_proto::history::Message;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::Match;
use rusqlite::{Connection, params};

pub use self::words::{SearchQuery, of as words_of};
use super::{Journal, execute, json, select};

/// One write indexes no more than this, so that agents' commits never wait long behind it.
const STEP_MESSAGES: usize = 500;
const STEP_BYTES: usize = 256 << 10;

/// Selects each session's first message that matches, and how many do.
const SEARCH: &str = "
    WITH hits AS (
        SELECT session_id, min(messages.id) AS first, count(*) AS count
        FROM search JOIN messages ON messages.id = search.rowid JOIN agents ON agents.id = agent_id
        WHERE search MATCH ?1 GROUP BY session_id)
    SELECT record, first, coalesce(count, 0) FROM sessions LEFT JOIN hits ON session_id = id
    WHERE first IS NOT NULL OR instr(lower(record ->> '$.view.title'), lower(?2))
    ORDER BY updated_at DESC LIMIT ?3";

/// Selects messages of the agent that has message ?2, if it belongs to session ?1, and else of that
/// session's root.
const AROUND: &str = "
    WITH own AS NOT MATERIALIZED (SELECT id, message FROM messages WHERE agent_id = coalesce(
        (SELECT agent_id FROM messages JOIN agents ON agents.id = agent_id
         WHERE messages.id = ?2 AND session_id = ?1), ?1))
    SELECT * FROM (SELECT * FROM own WHERE id < ?2 ORDER BY id DESC LIMIT ?3)
    UNION ALL SELECT * FROM (SELECT * FROM own WHERE id >= ?2 ORDER BY id LIMIT ?3 + 1)
    ORDER BY id";

impl Journal {
    /// Indexes the next few messages. Returns how many are left, at most.
    pub async fn index_some(&self) -> Result<u64> {
        let (from, rows, left) = self.read(next_rows).await?;
        let Some(&(to, _)) = rows.last() else { return Ok(0) };
        self.write(move |db| {
            // Another search may have got here first, and a session may have been deleted.
            let sql = "UPDATE search_progress SET last_message = ? WHERE last_message = ?";
            if execute(db, sql, [to, from])? == 1 {
                for (id, text) in rows {
                    let sql =
                        "INSERT INTO search (rowid, text) SELECT id, ? FROM messages WHERE id = ?";
                    execute(db, sql, params![text, id])?;
                }
            }
            Ok(left)
        })
        .await
    }

    /// Returns a message, or the session's first, with up to `each_side` before and after it.
    pub async fn messages_around(
        &self,
        session: SessionId,
        message: Option<i64>,
        each_side: u32,
    ) -> Result<Vec<(i64, Message)>> {
        self.read(move |db| {
            let values = params![session.as_str(), message.unwrap_or(0), each_side];
            select(db, AROUND, values, |row| Ok((row.get(0)?, json(row, 1)?)))
        })
        .await
    }

    /// Searches the messages that have been indexed. The sessions last used come first.
    pub async fn search(&self, query: SearchQuery, limit: u32) -> Result<Vec<Match>> {
        self.read(move |db| {
            let values = params![query.expression(), query.as_typed(), limit];
            let read = |row: &rusqlite::Row| Ok((json(row, 0)?, row.get(1)?, row.get(2)?));
            let describe = |(record, first, hits): (SessionRecord, Option<i64>, u32)| {
                let sql = "SELECT agent_id, message FROM messages WHERE id = ?";
                let read = |row: &rusqlite::Row| Ok((row.get(0)?, json(row, 1)?));
                let found: Option<(String, Message)> = select(db, sql, [first], read)?.pop();
                let (agent_id, snippet) = match found {
                    Some((agent, message)) => (agent.into(), query.snippet(&words::of(&message))),
                    None => (record.id().root(), String::new()),
                };
                Ok(Match { session: record.view, agent_id, message_id: first, snippet, hits })
            };
            select(db, SEARCH, values, read)?.into_iter().map(describe).collect()
        })
        .await
    }
}

type Rows = Vec<(i64, String)>;

/// Returns the watermark, the next rows as the index takes them, and how many ids lie beyond those.
fn next_rows(db: &Connection) -> Result<(i64, Rows, u64)> {
    let sql =
        "SELECT last_message, (SELECT coalesce(max(id), 0) FROM messages) FROM search_progress";
    let (from, newest): (i64, i64) = db.query_row(sql, [], |row| row.try_into())?;
    let mut statement =
        db.prepare_cached("SELECT id, message FROM messages WHERE id > ? ORDER BY id")?;
    let mut found = statement.query([from])?;
    let (mut rows, mut bytes, mut last) = (Vec::new(), 0, newest);
    while let Some(row) = found.next()? {
        // One damaged message must not end all searching.
        let text =
            json(row, 1).map(|message| words::spaced(&words::of(&message))).unwrap_or_default();
        bytes += text.len();
        last = row.get(0)?;
        rows.push((last, text));
        if rows.len() == STEP_MESSAGES || bytes >= STEP_BYTES {
            break;
        }
    }
    Ok((from, rows, newest.abs_diff(last)))
}
