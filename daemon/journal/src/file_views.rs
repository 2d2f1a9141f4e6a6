//! What each agent has seen of each file.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use hermes_core::file_view::{FileAccess, FileViews};
use hermes_proto::ids::AgentId;
use rusqlite::{Connection, params};

use super::{Journal, Json, execute, json, select};

/// What an agent has seen of some files, which a write is checked against.
#[derive(Default)]
pub struct SeenFiles {
    pub views: HashMap<PathBuf, FileViews>,
    /// The number of the reply whose calls are running.
    pub reply: i64,
    /// When the agent's present task or turn began.
    pub run_started_at: f64,
}

impl Journal {
    pub async fn seen_files(&self, agent: AgentId, paths: Vec<PathBuf>) -> Result<SeenFiles> {
        self.read_inline(move |db| {
            let sql =
                "SELECT id FROM messages WHERE agent_id = ? AND message ->> 'role' = 'assistant'
                       ORDER BY id DESC LIMIT 1";
            let reply = select(db, sql, [agent.as_str()], |row| row.get(0))?.pop().unwrap_or(0);
            let sql = "SELECT state ->> '$.run.started_at' FROM agent_states
                       WHERE ordinal = (SELECT ordinal FROM agents WHERE id = ?)";
            let started = select(db, sql, [agent.as_str()], |row| row.get(0))?.pop();
            let mut views = HashMap::new();
            for path in paths {
                let stored = load(db, &agent, &path.to_string_lossy())?;
                views.insert(path, stored);
            }
            Ok(SeenFiles { views, reply, run_started_at: started.unwrap_or(0.0) })
        })
        .await
    }

    pub async fn all_file_views(&self, agent: AgentId) -> Result<Vec<FileViews>> {
        let sql = "SELECT views FROM file_views WHERE agent_id = ?";
        self.read(move |db| select(db, sql, [agent.as_str()], |row| json(row, 0))).await
    }
}

pub(super) fn record(db: &Connection, agent: &AgentId, access: &FileAccess) -> Result<usize> {
    let path = access.path.to_string_lossy();
    let sql = "SELECT coalesce(max(id), 0) FROM messages WHERE agent_id = ?";
    let last_message = select(db, sql, [agent.as_str()], |row| row.get(0))?.pop().unwrap_or(0);
    let mut views = load(db, agent, &path)?;
    // Only a root can be rewound, and only to the start of a turn.
    let sql = "INSERT OR IGNORE INTO earlier_file_views
               SELECT id, ?2, state ->> '$.run.start_seq', ?3
               FROM agents JOIN agent_states USING (ordinal) WHERE id = ?1 AND id = session_id";
    execute(db, sql, params![agent.as_str(), path, Json(&views)])?;
    views.record(access, last_message);
    store(db, agent, &path, &views)
}

pub(super) fn compact(db: &Connection, agent: &AgentId) -> Result<usize> {
    let sql = "SELECT path, views FROM file_views WHERE agent_id = ?";
    let rows: Vec<(String, FileViews)> =
        select(db, sql, [agent.as_str()], |row| Ok((row.get(0)?, json(row, 1)?)))?;
    let compact = |(path, mut views): (String, FileViews)| {
        views.compact();
        store(db, agent, &path, &views)
    };
    rows.into_iter().map(compact).sum()
}

/// Gives a fork's root what the source's had seen before the turn at `end_seq`, whose first message
/// is `end_message`.
pub(super) fn copy(
    db: &Connection,
    [from, to]: [&AgentId; 2],
    (end_seq, end_message): (i64, i64),
    seq_in_fork: &dyn Fn(i64) -> i64,
) -> Result<()> {
    let sql = "SELECT path, coalesce((
                   SELECT views FROM earlier_file_views earlier
                   WHERE agent_id = ?1 AND earlier.path = now.path AND start_seq >= ?2
                   ORDER BY start_seq LIMIT 1), views)
               FROM file_views now WHERE agent_id = ?1";
    let read = |row: &rusqlite::Row| Ok((row.get::<_, String>(0)?, json::<FileViews>(row, 1)?));
    for (path, mut views) in select(db, sql, params![from.as_str(), end_seq], read)? {
        // Turns from before format 5 kept no earlier views.
        if views.read_after >= end_message {
            views.compact();
        }
        store(db, to, &path, &FileViews { read_after: 0, ..views })?;
    }
    let sql =
        "SELECT DISTINCT start_seq FROM earlier_file_views WHERE agent_id = ? AND start_seq < ?";
    for seq in select(db, sql, params![from.as_str(), end_seq], |row| row.get(0))? {
        let sql = "INSERT OR IGNORE INTO earlier_file_views SELECT ?2, path, ?4, views
                   FROM earlier_file_views WHERE agent_id = ?1 AND start_seq = ?3";
        execute(db, sql, params![from.as_str(), to.as_str(), seq, seq_in_fork(seq)])?;
    }
    Ok(())
}

fn load(db: &Connection, agent: &AgentId, path: &str) -> Result<FileViews> {
    let sql = "SELECT views FROM file_views WHERE agent_id = ? AND path = ?";
    Ok(select(db, sql, [agent.as_str(), path], |row| json(row, 0))?.pop().unwrap_or_default())
}

fn store(db: &Connection, agent: &AgentId, path: &str, views: &FileViews) -> Result<usize> {
    let sql = "INSERT OR REPLACE INTO file_views VALUES (?, ?, ?)";
    execute(db, sql, params![agent.as_str(), path, Json(views)])
}
