//! Reading back the state from which a session and its agents' runners continue.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use hermes_core::batch::Snapshot;
use hermes_core::epoch::Epoch;
use hermes_core::records::{InboxItem, SessionRecord};
use hermes_core::shell_state::ProcessIdentity;
use hermes_proto::env::Env;
use hermes_proto::history::Message;
use hermes_proto::ids::{AgentId, SessionId};
use rusqlite::{Connection, params};

use super::{Journal, json, select};

impl Journal {
    pub async fn snapshot(&self, id: SessionId) -> Result<Option<Snapshot>> {
        self.read(move |db| {
            let Some(session) = session_record(db, &id)? else { return Ok(None) };
            let id = [id.as_str()];
            let sql = "SELECT spec, state FROM agents JOIN agent_states USING (ordinal)
                       WHERE session_id = ? ORDER BY ordinal";
            let agents = select(db, sql, id, |row| Ok((json(row, 0)?, json(row, 1)?)))?;
            let mut inboxes = HashMap::<AgentId, Vec<_>>::new();
            let sql =
                "SELECT agent_id, wakes, message FROM agents JOIN inbox ON agent_id = agents.id
                       WHERE session_id = ? ORDER BY inbox.id";
            select(db, sql, id, |row| {
                let item = InboxItem { wakes: row.get(1)?, message: json(row, 2)? };
                inboxes.entry(row.get::<_, String>(0)?.into()).or_default().push(item);
                Ok(())
            })?;
            let sql = "SELECT key, result FROM requests WHERE session_id = ?";
            let requests = select(db, sql, id, |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok(Some(Snapshot { session, agents, inboxes, requests: HashMap::from_iter(requests) }))
        })
        .await
    }

    /// A session, and its saved environment if it has one.
    pub async fn environment(&self, id: SessionId) -> Result<Option<(SessionRecord, Option<Env>)>> {
        self.read_inline(move |db| {
            let sql = "SELECT variables FROM environments WHERE session_id = ?";
            let env = select(db, sql, [id.as_str()], |row| json(row, 0))?.pop();
            Ok(session_record(db, &id)?.map(|record| (record, env)))
        })
        .await
    }

    pub async fn active_sessions(&self) -> Result<Vec<SessionRecord>> {
        let sql = "SELECT record FROM sessions WHERE active";
        self.read(|db| select(db, sql, [], |row| json(row, 0))).await
    }

    /// The shells of the agents whose processes have not been ended. Most have exited.
    pub async fn processes(&self) -> Result<Vec<(AgentId, ProcessIdentity)>> {
        let read = |row: &rusqlite::Row| Ok((row.get::<_, String>(0)?.into(), json(row, 1)?));
        self.read(move |db| select(db, "SELECT agent_id, identity FROM processes", [], read)).await
    }

    /// An agent's messages after the one numbered `after`, each with its number.
    pub async fn messages_after(&self, agent: AgentId, after: i64) -> Result<Vec<(i64, Message)>> {
        let work = move |db: &Connection| {
            let sql = "SELECT id, message FROM messages WHERE agent_id = ? AND id > ? ORDER BY id";
            select(db, sql, params![agent.as_str(), after], |row| Ok((row.get(0)?, json(row, 1)?)))
        };
        // A whole history may be long, and a runner that has one asks only for the last step's.
        if after == 0 { self.read_low_priority(work).await } else { self.read_inline(work).await }
    }

    pub async fn epoch(&self, session: SessionId, agent: AgentId) -> Result<Option<Epoch>> {
        self.read_low_priority(move |db| {
            let sql = "SELECT system, tools, model, preface, inherited, rendering, briefing,
                              read_only
                       FROM epochs WHERE agent_id = ? ORDER BY id DESC LIMIT 1";
            let read = |row: &rusqlite::Row| {
                let (model, preface, rendering) = (row.get(2)?, json(row, 3)?, json(row, 5)?);
                let (inherited, read_only) = (row.get::<_, u32>(4)? as usize, row.get(7)?);
                Ok((
                    json(row, 0)?,
                    json(row, 1)?,
                    json(row, 6)?,
                    Epoch { model, preface, inherited, rendering, read_only, ..Epoch::default() },
                ))
            };
            let Some((system, tools, briefing, epoch)) =
                select(db, sql, [agent.as_str()], read)?.pop()
            else {
                return Ok(None);
            };
            let tools = texts(db, &session, tools)?;
            let tools = tools.iter().map(|text| serde_json::from_str(text).map(Arc::new));
            let tools = tools.collect::<Result<_, _>>()?;
            let (system, briefing) = (texts(db, &session, system)?, texts(db, &session, briefing)?);
            Ok(Some(Epoch { system, tools, briefing, ..epoch }))
        })
        .await
    }
}

pub(super) fn session_record(db: &Connection, id: &SessionId) -> Result<Option<SessionRecord>> {
    let sql = "SELECT record FROM sessions WHERE id = ?";
    Ok(select(db, sql, [id.as_str()], |row| json(row, 0))?.pop())
}

fn texts(db: &Connection, session: &SessionId, digests: Vec<String>) -> Result<Vec<String>> {
    let sql = "SELECT text FROM texts WHERE session_id = ? AND digest = ?";
    let text = |digest: &String| {
        let found = select(db, sql, [session.as_str(), digest], |row| row.get(0))?.pop();
        found.context("a part of the prompt is missing from the journal")
    };
    digests.iter().map(text).collect()
}
