//! The points that a session can go back to: the turns that began with a person's prompt.

use std::collections::HashMap;

use anyhow::Result;
use hermes_core::records::Checkpoint;
use hermes_proto::history::{Message, UserMessage};
use hermes_proto::ids::SessionId;
use rusqlite::{Connection, params};

use super::{Journal, json, select};

const PREVIEW_CHARS: u32 = 400;

/// Where a turn began, among the events and in the root's history.
#[derive(Clone, Debug)]
pub struct TurnStart {
    /// The session's last event before the turn.
    pub start_seq: u64,
    pub at: f64,
    /// The start of its first prompt.
    pub preview: String,
    /// The numbers of the prompts that its first request held.
    pub(super) prompts: Vec<i64>,
}

/// When a session's subagents worked, by the `seq` of their events.
#[derive(Clone, Debug, Default)]
pub struct SubagentTimes {
    /// The first event of each subagent and of each delegation, by its id.
    pub spawned: HashMap<String, u64>,
    /// The first and the last event of each subagent.
    spans: Vec<(u64, u64)>,
}

impl SubagentTimes {
    /// Whether a subagent that was spawned before this event went on after it.
    pub fn any_across(&self, seq: u64) -> bool {
        self.spans.iter().any(|&(first, last)| first <= seq && seq < last)
    }
}

impl Journal {
    pub async fn turn_starts(&self, session: SessionId) -> Result<Vec<TurnStart>> {
        self.read(move |db| turn_starts(db, &session)).await
    }

    /// The prompts that began a turn, and the root as it was then.
    pub async fn turn_input(
        &self,
        session: SessionId,
        turn: TurnStart,
    ) -> Result<(Vec<UserMessage>, Checkpoint)> {
        self.read(move |db| {
            let mut prompts = Vec::new();
            for id in turn.prompts {
                let sql = "SELECT message FROM messages WHERE id = ?";
                if let Some(Message::User(it)) = select(db, sql, [id], |row| json(row, 0))?.pop() {
                    prompts.push(it);
                }
            }
            let sql = "SELECT state FROM checkpoints WHERE session_id = ? AND start_seq = ?";
            let key = params![session.as_str(), turn.start_seq.cast_signed()];
            Ok((prompts, select(db, sql, key, |row| json(row, 0))?.pop().unwrap_or_default()))
        })
        .await
    }

    pub async fn subagent_times(&self, session: SessionId) -> Result<SubagentTimes> {
        let sql = "SELECT id, delegation_id, min(seq), max(seq) FROM agents
                   JOIN events ON agent_id = id AND events.session_id = agents.session_id
                   WHERE agents.session_id = ? AND delegation_id IS NOT NULL GROUP BY id";
        self.read(move |db| {
            let mut times = SubagentTimes::default();
            select(db, sql, [session.as_str()], |row| {
                let (first, last): (i64, i64) = (row.get(2)?, row.get(3)?);
                for id in [row.get(0)?, row.get(1)?] {
                    times.spawned.entry(id).or_insert(first.cast_unsigned());
                }
                times.spans.push((first.cast_unsigned(), last.cast_unsigned()));
                Ok(())
            })?;
            Ok(times)
        })
        .await
    }

    /// The files that the session has reported as changed after an event.
    pub async fn files_changed_after(&self, session: SessionId, seq: u64) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT file.value
                   FROM events, json_each(event, '$.outcome.files_changed') file
                   WHERE agent_id = ?1 AND session_id = ?1 AND seq > ?2";
        self.read(move |db| {
            select(db, sql, params![session.as_str(), seq.cast_signed()], |row| row.get(0))
        })
        .await
    }
}

/// A prompt enters the history in the same commit as its `message_delivered` event, so the two lists
/// pair up by their order.
fn turn_starts(db: &Connection, session: &SessionId) -> Result<Vec<TurnStart>> {
    let sql = "SELECT id FROM messages WHERE agent_id = ? AND message ->> 'kind' = 'prompt'
               ORDER BY id";
    let mut prompts = select(db, sql, [session.as_str()], |row| row.get::<_, i64>(0))?.into_iter();
    let sql =
        "SELECT event ->> 'type' AS type, seq, event ->> 'at', substr(event ->> 'text', 1, ?2)
               FROM events WHERE agent_id = ?1 AND session_id = ?1
               AND (type IN ('turn_started', 'assistant_message')
                    OR (type = 'message_delivered' AND event ->> 'kind' = 'prompt'))
               ORDER BY seq";
    let (mut turns, mut is_answered) = (Vec::<TurnStart>::new(), true);
    select(db, sql, params![session.as_str(), PREVIEW_CHARS], |row| {
        match row.get_ref(0)?.as_str()? {
            "turn_started" => {
                let (start_seq, at) = (row.get::<_, i64>(1)?.cast_unsigned() - 1, row.get(2)?);
                let (preview, prompts) = Default::default();
                turns.push(TurnStart { start_seq, at, preview, prompts });
                is_answered = false;
            }
            "assistant_message" => is_answered = true,
            _ => {
                let prompt = prompts.next().filter(|_| !is_answered);
                if let Some((id, turn)) = prompt.zip(turns.last_mut()) {
                    if turn.prompts.is_empty() {
                        turn.preview = row.get(3)?;
                    }
                    turn.prompts.push(id);
                }
            }
        }
        Ok(())
    })?;
    turns.retain(|turn| !turn.prompts.is_empty());
    Ok(turns)
}
