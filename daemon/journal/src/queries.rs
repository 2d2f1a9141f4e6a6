//! Queries for clients. The answers come from committed rows, and load no session into memory.

use anyhow::Result;
use hermes_core::records::{AgentSpec, AgentState, SessionRecord, describe};
use hermes_proto::ids::{AgentId, DelegationId, SessionId};
use hermes_proto::methods::{HistoryPage, SessionDetail, SessionPage, SubagentPage};
use hermes_proto::session::Approval;
use hermes_proto::subagent::{PauseCause, Subagent};
use rusqlite::{Connection, Row, params};

use super::restore::session_record;
use super::{Journal, Json, StoredEvent, json, select};

/// A page ends once it holds this much, which leaves room for one large row in a message.
const PAGE_BYTES: usize = 2 << 20;

/// True of the agents below `?1`, or of all if that is null.
const BELOW: &str = "(?1 IS NULL OR id IN (
    WITH RECURSIVE below (id) AS (
        SELECT ?1 UNION ALL
        SELECT child.id FROM below JOIN agents child
        ON child.session_id = (SELECT session_id FROM agents WHERE id = ?1)
           AND child.spec ->> 'parent_id' = below.id
    ) SELECT id FROM below WHERE id != ?1))";

/// An event with the result that it has left to the history.
const WHOLE_EVENT: &str = "iif(message_id IS NULL, event, json_set(event, '$.result',
    json(coalesce((SELECT message -> 'text' FROM messages WHERE id = message_id), '\"\"'))))";

/// The kind of id that a prefix is looked up among.
#[derive(Clone, Copy)]
pub enum IdSpace {
    Sessions,
    Subagents,
    Delegations,
    Approvals,
}

/// The filters and the page of a list of subagents.
#[derive(Clone, Default)]
pub struct SubagentQuery {
    pub session: Option<SessionId>,
    pub delegation: Option<DelegationId>,
    /// Only this agent's descendants.
    pub below: Option<AgentId>,
    pub ended_too: bool,
    pub with_results: bool,
    pub cursor: u64,
}

/// Which of a session's events to read.
#[derive(Clone)]
pub struct EventQuery {
    pub session: SessionId,
    pub agent: Option<AgentId>,
    pub after_seq: u64,
    pub limit: usize,
    pub tail: bool,
}

/// One page of a session's events.
pub struct EventRange {
    pub events: Vec<StoredEvent>,
    /// Where the next range starts.
    pub last_seq: u64,
    pub more: bool,
}

impl Journal {
    /// The first few ids that start with `prefix`, with their sessions. `below` keeps to what lies
    /// under that agent.
    pub async fn ids_starting(
        &self,
        space: IdSpace,
        prefix: String,
        session: Option<SessionId>,
        below: Option<AgentId>,
    ) -> Result<Vec<(String, SessionId)>> {
        let (id, owner, table, visible) = match space {
            IdSpace::Sessions => ("id", "id", "sessions", "?1 IS NULL".into()),
            IdSpace::Subagents => {
                ("id", "session_id", "agents", format!("id != session_id AND {BELOW}"))
            }
            IdSpace::Delegations => ("delegation_id", "session_id", "agents", BELOW.into()),
            IdSpace::Approvals => ("id", "session_id", "approvals", "?1 IS NULL".into()),
        };
        let sql = format!(
            "SELECT DISTINCT {id}, {owner} FROM {table}
             WHERE {id} >= ?2 AND {id} < ?2 || char(0x10FFFF) AND (?3 IS NULL OR {owner} = ?3)
             AND {visible} ORDER BY {id} LIMIT 4"
        );
        let walks_tree = below.is_some();
        let work = move |db: &Connection| {
            let (below, session) = (below.as_ref(), session.as_ref());
            let values =
                params![below.map(AgentId::as_str), prefix, session.map(SessionId::as_str)];
            select(db, &sql, values, |row| Ok((row.get(0)?, row.get::<_, String>(1)?.into())))
        };
        if walks_tree { self.read(work).await } else { self.read_inline(work).await }
    }

    pub async fn sessions(&self, live: bool, limit: usize, cursor: u64) -> Result<SessionPage> {
        self.read(move |db| {
            let sql = "SELECT record FROM sessions WHERE active OR NOT ?
                       ORDER BY updated_at DESC, rowid DESC LIMIT -1 OFFSET ?";
            let read = |row: &Row| Ok(json::<SessionRecord>(row, 0)?.view);
            let (sessions, more) = page(db, sql, params![live, signed(cursor)], limit, read)?;
            let next_cursor = more.then_some(cursor + sessions.len() as u64);
            Ok(SessionPage { sessions, next_cursor })
        })
        .await
    }

    pub async fn session(&self, id: SessionId) -> Result<Option<SessionDetail>> {
        self.read(move |db| {
            let approvals = pending_approvals(db, Some(&id))?;
            let record = session_record(db, &id)?;
            let budget_left = record.as_ref().and_then(|it| it.budget_left(hermes_proto::now()));
            Ok(record.map(|record| SessionDetail { session: record.view, approvals, budget_left }))
        })
        .await
    }

    pub async fn approvals(&self, session: Option<SessionId>) -> Result<Vec<Approval>> {
        self.read(move |db| pending_approvals(db, session.as_ref())).await
    }

    pub async fn subagents(&self, query: SubagentQuery) -> Result<SubagentPage> {
        // Each filter that is absent is left out, so that the others can use their indexes.
        let session = if query.session.is_some() { "session_id = ?2" } else { "?2 IS NULL" };
        let delegation =
            if query.delegation.is_some() { "delegation_id = ?3" } else { "?3 IS NULL" };
        let live = if query.ended_too { "" } else { "AND live" };
        let sql = format!(
            "SELECT spec, state, ordinal FROM agents JOIN agent_states USING (ordinal)
             WHERE {BELOW} AND {session} AND {delegation} AND ordinal > ?4 AND id != session_id {live}
             ORDER BY ordinal"
        );
        self.read(move |db| {
            let values = params![
                query.below.as_ref().map(AgentId::as_str),
                query.session.as_ref().map(SessionId::as_str),
                query.delegation.as_ref().map(DelegationId::as_str),
                signed(query.cursor)
            ];
            let read = |row: &Row| Ok((row.get(2)?, subagent(row, query.with_results)?));
            let (subagents, next_cursor) = numbered(page(db, &sql, values, usize::MAX, read)?);
            Ok(SubagentPage { subagents, next_cursor })
        })
        .await
    }

    pub async fn subagent(&self, id: AgentId) -> Result<Option<Subagent>> {
        let sql = "SELECT spec, state FROM agents JOIN agent_states USING (ordinal) WHERE id = ?";
        self.read(move |db| Ok(select(db, sql, [id.as_str()], |row| subagent(row, true))?.pop()))
            .await
    }

    /// How many agents are paused: for any cause, or for the one given.
    pub async fn paused(&self, cause: Option<PauseCause>) -> Result<usize> {
        self.read(move |db| {
            let sql = "SELECT count(*) FROM agent_states INDEXED BY paused_agents
                       WHERE paused AND live AND (?1 IS NULL OR state -> '$.lifecycle.data.paused.pause.cause' = ?1)";
            let count = db.query_row(sql, [cause.map(Json)], |row| row.get::<_, u32>(0))?;
            Ok(count as usize)
        })
        .await
    }

    pub async fn history(&self, agent: AgentId, limit: usize, cursor: u64) -> Result<HistoryPage> {
        self.read(move |db| {
            let sql = "SELECT message, id FROM messages WHERE agent_id = ? AND id > ? ORDER BY id";
            let read = |row: &Row| Ok((row.get(1)?, json(row, 0)?));
            let found = page(db, sql, params![agent.as_str(), signed(cursor)], limit, read)?;
            let (messages, next_cursor) = numbered(found);
            Ok(HistoryPage { messages, next_cursor })
        })
        .await
    }

    /// None if there is no such session.
    pub async fn events(&self, query: EventQuery) -> Result<Option<EventRange>> {
        let order = if query.tail { "DESC" } else { "" };
        // Joined by OR, the two cases would keep SQLite from the index by agent.
        let whose = if query.agent.is_some() { "agent_id = ?3" } else { "?3 IS NULL" };
        let sql = format!(
            "SELECT {WHOLE_EVENT}, seq, agent_id FROM events
             WHERE session_id = ?1 AND seq > ?2 AND {whose} ORDER BY seq {order}"
        );
        self.read(move |db| {
            let Some(record) = session_record(db, &query.session)? else { return Ok(None) };
            let agent = query.agent.as_ref().map(AgentId::as_str);
            let values = params![query.session.as_str(), signed(query.after_seq), agent];
            let (mut events, more) = page(db, &sql, values, query.limit, |row| {
                let seq = Some(row.get::<_, i64>(1)?.cast_unsigned());
                Ok(StoredEvent {
                    seq,
                    agent_id: row.get::<_, String>(2)?.into(),
                    json: json(row, 0)?,
                })
            })?;
            if query.tail {
                events.reverse();
            }
            let more = more && !query.tail;
            let last_sent = events.last().and_then(|event| event.seq).filter(|_| more);
            let last_seq = last_sent.unwrap_or(record.view.last_seq.max(query.after_seq));
            Ok(Some(EventRange { events, last_seq, more }))
        })
        .await
    }
}

fn pending_approvals(db: &Connection, session: Option<&SessionId>) -> Result<Vec<Approval>> {
    let sql = "SELECT approval FROM approvals WHERE pending AND (?1 IS NULL OR session_id = ?1)
               ORDER BY rowid";
    select(db, sql, [session.map(SessionId::as_str)], |row| json(row, 0))
}

fn subagent(row: &Row, with_result: bool) -> rusqlite::Result<Subagent> {
    let (spec, state): (AgentSpec, AgentState) = (json(row, 0)?, json(row, 1)?);
    let result = state.entry().filter(|_| with_result).cloned();
    Ok(Subagent { result, ..describe(&spec, &state, hermes_proto::now()) })
}

/// Rows up to `limit` or the size of a page, but at least one; and whether more follow.
fn page<T>(
    db: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
    limit: usize,
    read: impl Fn(&Row) -> rusqlite::Result<T>,
) -> Result<(Vec<T>, bool)> {
    let mut statement = db.prepare_cached(sql)?;
    let columns = statement.column_count();
    let mut rows = statement.query(params)?;
    let (mut items, mut bytes) = (Vec::new(), 0);
    while let Some(row) = rows.next()? {
        let size = |column| row.get_ref_unwrap(column).as_bytes().map_or(0, <[u8]>::len);
        bytes += (0..columns).map(size).sum::<usize>();
        if !items.is_empty() && (items.len() >= limit || bytes > PAGE_BYTES) {
            return Ok((items, true));
        }
        items.push(read(row)?);
    }
    Ok((items, false))
}

/// Splits a page of numbered rows into the rows and the cursor that continues them.
fn numbered<T>((rows, more): (Vec<(i64, T)>, bool)) -> (Vec<T>, Option<u64>) {
    let cursor = rows.last().filter(|_| more).map(|(number, _)| number.cast_unsigned());
    (rows.into_iter().map(|(_, item)| item).collect(), cursor)
}

fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}
