//! Copying a root's history, up to a point, into a new session. Messages are copied as they are.

use anyhow::{Result, ensure};
use hermes_core::batch::Batch;
use hermes_proto::ids::SessionId;
use rusqlite::{Connection, params};

use super::restore::session_record;
use super::{Journal, StoredEvent, TurnStart, batch, execute, file_views, select};

/// These events tell of the source's own state and spending, not of its conversation.
const NOT_COPIED: &str = "'session_created', 'session_updated', 'status_changed', 'usage_charged',
    'model_retry', 'approval_requested', 'approval_resolved'";

/// The rows that a fork copies. Those that the source gains meanwhile are not among them.
#[derive(Clone, Debug)]
pub struct ForkPlan {
    source: SessionId,
    /// Turns that began at this `start_seq` or later are left out.
    pub end_seq: u64,
    /// Messages with this number or a higher one are left out.
    end_message: i64,
    /// The `seq` of each event that is copied, in order.
    events: Vec<u64>,
    /// How many turns are copied.
    pub turns: u32,
}

impl ForkPlan {
    /// The `seq` in the fork of the last copied event that is not later than the source's `seq`.
    /// The fork's first event is its own `session_created`.
    pub fn seq_in_fork(&self, seq: u64) -> u64 {
        self.events.partition_point(|&copied| copied <= seq) as u64 + 1
    }
}

impl Journal {
    /// Plans a copy of all that came before a turn, or of everything.
    pub async fn plan_fork(&self, source: SessionId, end: Option<TurnStart>) -> Result<ForkPlan> {
        self.read(move |db| plan(db, source, end)).await
    }

    /// The session that a request has made, if it has made one.
    pub async fn created_by(&self, request_id: String) -> Result<Option<SessionId>> {
        let sql = "SELECT id FROM sessions WHERE request_id = ?";
        let read = |row: &rusqlite::Row| Ok(row.get::<_, String>(0)?.into());
        self.read(move |db| Ok(select(db, sql, [request_id], read)?.pop())).await
    }

    /// Commits a new session together with its copy of the history.
    pub async fn fork(
        &self,
        plan: ForkPlan,
        first: Batch,
        request_id: String,
    ) -> Result<Vec<StoredEvent>> {
        self.write(move |db| {
            ensure!(session_record(db, &plan.source)?.is_some(), "the session has been deleted");
            let fork = first.session.id();
            let sql = "INSERT INTO sessions VALUES (?, ?, 0, 0, '')";
            execute(db, sql, params![fork.as_str(), request_id])?;
            let created = batch::apply(db, &first)?;
            copy(db, &plan, fork)?;
            Ok(created)
        })
        .await
    }
}

fn plan(db: &Connection, source: SessionId, end: Option<TurnStart>) -> Result<ForkPlan> {
    let (end_seq, end_message) = match &end {
        Some(turn) => (turn.start_seq, turn.prompts[0]),
        None => {
            let sql = "SELECT coalesce(max(id), 0) + 1 FROM messages WHERE agent_id = ?";
            let next = db.query_row(sql, [source.as_str()], |row| row.get(0))?;
            (session_record(db, &source)?.unwrap_or_default().view.last_seq, next)
        }
    };
    let sql = format!(
        "SELECT seq, event ->> 'type' AS type, iif(event ->> 'kind' = 'prompt', event ->> 'text', NULL)
         FROM events WHERE agent_id = ?1 AND session_id = ?1 AND seq <= ?2
         AND type NOT IN ({NOT_COPIED}) ORDER BY seq"
    );
    let (mut events, mut turns, mut undelivered) = (Vec::new(), 0, Vec::<(u64, String)>::new());
    select(db, &sql, params![source.as_str(), end_seq.cast_signed()], |row| {
        let seq = row.get::<_, i64>(0)?.cast_unsigned();
        match (row.get_ref(1)?.as_str()?, row.get::<_, Option<String>>(2)?) {
            ("turn_started", _) => turns += 1,
            ("message_queued", Some(text)) => undelivered.push((seq, text)),
            ("message_delivered", Some(text)) => {
                if let Some(at) = undelivered.iter().position(|(_, queued)| *queued == text) {
                    undelivered.remove(at);
                }
            }
            _ => {}
        }
        events.push(seq);
        Ok(())
    })?;
    // A transcript shows a prompt from when it is queued, which is before its turn.
    if end.is_some() {
        events.retain(|seq| undelivered.iter().all(|(queued, _)| queued != seq));
    }
    Ok(ForkPlan { source, end_seq, end_message, events, turns })
}

fn copy(db: &Connection, plan: &ForkPlan, fork: &SessionId) -> Result<()> {
    let (from, to) = (plan.source.as_str(), fork.as_str());
    for sql in [
        "INSERT INTO environments SELECT ?2, variables FROM environments WHERE session_id = ?1",
        "INSERT INTO texts SELECT ?2, digest, text FROM texts WHERE session_id = ?1",
    ] {
        execute(db, sql, [from, to])?;
    }
    let renumber = |seq: i64| plan.seq_in_fork(seq.cast_unsigned()).cast_signed();
    let sql = "SELECT start_seq FROM checkpoints WHERE session_id = ? AND start_seq < ?";
    for seq in select(db, sql, params![from, plan.end_seq.cast_signed()], |row| row.get(0))? {
        let sql = "INSERT OR IGNORE INTO checkpoints SELECT ?2, ?4, state FROM checkpoints
                   WHERE session_id = ?1 AND start_seq = ?3";
        execute(db, sql, params![from, to, seq, renumber(seq)])?;
    }
    let end = (plan.end_seq.cast_signed(), plan.end_message);
    file_views::copy(db, [&plan.source.root(), &fork.root()], end, &renumber)?;
    let numbers = copy_messages(db, plan, to)?;
    copy_events(db, plan, to, &numbers)?;
    copy_epochs(db, plan, to, &numbers)
}

fn copy_events(db: &Connection, plan: &ForkPlan, to: &str, numbers: &[(i64, i64)]) -> Result<()> {
    let from = plan.source.as_str();
    for &seq in &plan.events {
        let (old, new) = (seq.cast_signed(), plan.seq_in_fork(seq).cast_signed());
        let sql = "SELECT message_id FROM events WHERE session_id = ? AND seq = ?";
        let result: Option<i64> = select(db, sql, params![from, old], |row| row.get(0))?.remove(0);
        let result = result.and_then(|id| numbers.binary_search_by_key(&id, |it| it.0).ok());
        // The source has paid for the copied replies, so they cost the fork nothing.
        let sql = "INSERT INTO events (session_id, seq, agent_id, message_id, event)
                   SELECT ?2, ?4, ?2, ?5, json_replace(event, '$.seq', ?4,
                       '$.session_id', ?2, '$.agent_id', ?2, '$.tokens', json('{}'))
                   FROM events WHERE session_id = ?1 AND seq = ?3";
        execute(db, sql, params![from, to, old, new, result.map(|at| numbers[at].1)])?;
    }
    Ok(())
}

/// Returns the old and the new number of each message.
fn copy_messages(db: &Connection, plan: &ForkPlan, to: &str) -> Result<Vec<(i64, i64)>> {
    let columns = other_columns(db, "messages", "'id', 'agent_id'")?;
    let insert = format!(
        "INSERT INTO messages (agent_id, {columns}) SELECT ?, {columns} FROM messages WHERE id = ?"
    );
    let sql = "SELECT id FROM messages WHERE agent_id = ? AND id < ? ORDER BY id";
    let ids = select(db, sql, params![plan.source.as_str(), plan.end_message], |row| row.get(0))?;
    let copy_one = |id: i64| {
        execute(db, &insert, params![to, id])?;
        Ok((id, db.last_insert_rowid()))
    };
    ids.into_iter().map(copy_one).collect()
}

/// The fork keeps the source's prompt and tools, so the provider's cache still hits. A compaction
/// that covers later messages is left out.
fn copy_epochs(db: &Connection, plan: &ForkPlan, to: &str, numbers: &[(i64, i64)]) -> Result<()> {
    if numbers.is_empty() {
        return Ok(());
    }
    let columns = other_columns(db, "epochs", "'id', 'agent_id', 'preface', 'inherited'")?;
    let insert = format!(
        "INSERT INTO epochs (agent_id, preface, inherited, {columns})
         SELECT ?1, json_set(preface, '$.covers', ?3),
                min(inherited, json_array_length(preface, '$.messages') + ?4), {columns}
         FROM epochs WHERE id = ?2"
    );
    let sql = "SELECT id, preface ->> 'covers' AS covers FROM epochs
               WHERE agent_id = ? AND covers < ? ORDER BY id";
    let chosen = params![plan.source.as_str(), plan.end_message];
    for (id, covers) in select(db, sql, chosen, |row| Ok((row.get::<_, i64>(0)?, row.get(1)?)))? {
        let covered = numbers.partition_point(|(old, _)| *old <= covers);
        let covers = numbers[..covered].last().map_or(0, |(_, new)| *new);
        execute(db, &insert, params![to, id, covers, (numbers.len() - covered) as i64])?;
    }
    Ok(())
}

/// The columns that are copied as they are, so that one which a migration adds is not left out.
fn other_columns(db: &Connection, table: &str, except: &str) -> Result<String> {
    let sql =
        format!("SELECT group_concat(name) FROM pragma_table_info(?) WHERE name NOT IN ({except})");
    Ok(db.query_row(&sql, [table], |row| row.get(0))?)
}
