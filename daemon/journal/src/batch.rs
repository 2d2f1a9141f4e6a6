//! The SQL that makes each change to a session.

use std::collections::HashMap;

use anyhow::{Context, Result};
use hermes_core::batch::{Batch, Durability, Write};
use hermes_core::records::AgentState;
use hermes_proto::event::{Body, Event};
use hermes_proto::history::Message;
use hermes_proto::ids::{AgentId, SessionId};
use rusqlite::{Connection, params};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::{Journal, Json, execute, file_views, select, spending};

/// An event as the journal has it, ready to be sent.
#[derive(Debug)]
pub struct StoredEvent {
    pub seq: Option<u64>,
    pub agent_id: AgentId,
    pub json: Box<RawValue>,
}

impl StoredEvent {
    pub fn new(event: &Event) -> serde_json::Result<Self> {
        let json = serde_json::value::to_raw_value(event)?;
        Ok(Self { seq: event.seq, agent_id: event.agent_id.clone(), json })
    }
}

impl Journal {
    pub fn commit(
        &self,
        batch: Batch,
        durability: Durability,
    ) -> impl Future<Output = Result<Vec<StoredEvent>>> + use<> {
        self.writer.submit(durability, move |db| apply(db, &batch))
    }

    /// Commits a new session, unless `request_id` made one before: then that one's id is the error.
    pub async fn create(
        &self,
        batch: Batch,
        request_id: Option<String>,
        durability: Durability,
    ) -> Result<Result<Vec<StoredEvent>, SessionId>> {
        let work = move |db: &Connection| {
            let sql = "SELECT id FROM sessions WHERE request_id = ?";
            if let Some(id) = select(db, sql, [&request_id], |row| row.get::<_, String>(0))?.pop() {
                return Ok(Err(id.into()));
            }
            let sql = "INSERT INTO sessions VALUES (?, ?, 0, 0, '')";
            execute(db, sql, params![batch.session.id().as_str(), request_id])?;
            apply(db, &batch).map(Ok)
        };
        self.writer.submit(durability, work).await
    }

    /// Clears the recorded processes of all agents but those that a starting daemon has found to
    /// have some left.
    pub fn forget_processes(
        &self,
        except: Vec<hermes_proto::ids::AgentId>,
    ) -> impl Future<Output = Result<usize>> + use<> {
        let sql = "DELETE FROM processes WHERE agent_id NOT IN (SELECT value FROM json_each(?))";
        self.write(move |db| execute(db, sql, [Json(&except)]))
    }
}

pub(super) fn apply(db: &Connection, batch: &Batch) -> Result<Vec<StoredEvent>> {
    let record = &batch.session;
    let session = record.id().as_str();
    if batch.deletes {
        execute(db, "DELETE FROM sessions WHERE id = ?", [session])?;
        return Ok(Vec::new());
    }
    let sql = "UPDATE sessions SET updated_at = ?, record = ? WHERE id = ?";
    execute(db, sql, params![record.view.updated_at, Json(record), session])?;
    // Setting an indexed column costs a page of the index, even if the value is the same.
    let sql = "UPDATE sessions SET active = ?1 WHERE id = ?2 AND active != ?1";
    execute(db, sql, params![record.active, session])?;
    let mut results = HashMap::new();
    for write in &batch.writes {
        apply_one(db, session, write)?;
        if let Write::Append(agent, Message::Tool(result)) = write {
            results.insert((agent, &result.call_id), (&result.text, db.last_insert_rowid()));
        }
    }
    let store = |event: &Event| {
        // A result is stored once, in the history, to which its event points.
        let message = match &event.body {
            Body::ToolFinished { call_id, result, .. } => {
                let stored = results.get(&(&event.agent_id, call_id));
                stored.filter(|(text, _)| *text == result).map(|(_, row)| *row)
            }
            _ => None,
        };
        let stored = StoredEvent::new(event)?;
        let seq = stored.seq.map(u64::cast_signed);
        let row = params![session, seq, stored.agent_id.as_str(), stored.json.get(), message];
        let sql = "INSERT INTO events
                   VALUES (?1, ?2, ?3, iif(?5 IS NULL, ?4, json_set(?4, '$.result', '')), ?5)";
        execute(db, sql, row)?;
        Ok(stored)
    };
    batch.events.iter().map(store).collect()
}

fn apply_one(db: &Connection, session: &str, write: &Write) -> Result<usize> {
    let run = |sql, params: &[&dyn rusqlite::ToSql]| execute(db, sql, params);
    match write {
        Write::Environment(env) => {
            run("INSERT OR REPLACE INTO environments VALUES (?, ?)", params![session, Json(env)])
        }
        Write::AgentSpec(spec) => run(
            "INSERT INTO agents (id, session_id, delegation_id, spec) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (id) DO UPDATE SET spec = ?4",
            params![
                spec.id.as_str(),
                session,
                spec.delegation_id.as_ref().map(|id| id.as_str()),
                Json(spec)
            ],
        ),
        Write::AgentState(agent, state) => save_state(db, agent, state),
        Write::Enqueue(agent, item) => run(
            "INSERT INTO inbox (agent_id, wakes, message) VALUES (?, ?, ?)",
            params![agent.as_str(), item.wakes, Json(&item.message)],
        ),
        Write::MuteInbox(agent) => {
            run("UPDATE inbox SET wakes = 0 WHERE agent_id = ?", params![agent.as_str()])
        }
        Write::ClearInbox(agent) => {
            run("DELETE FROM inbox WHERE agent_id = ?", params![agent.as_str()])
        }
        Write::Append(agent, message) => run(
            "INSERT INTO messages (agent_id, message) VALUES (?, ?)",
            params![agent.as_str(), Json(message)],
        ),
        Write::Epoch(agent, epoch) => {
            let tools: Result<Vec<_>, _> = epoch.tools.iter().map(serde_json::to_string).collect();
            let system = keep_texts(db, session, &epoch.system)?;
            let tools = keep_texts(db, session, &tools?)?;
            run(
                "INSERT INTO epochs
                 (agent_id, model, system, tools, preface, inherited, rendering, briefing, read_only)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                params![
                    agent.as_str(),
                    epoch.model,
                    Json(system),
                    Json(tools),
                    Json(&epoch.preface),
                    epoch.inherited as i64,
                    Json(epoch.rendering),
                    Json(keep_texts(db, session, &epoch.briefing)?),
                    epoch.read_only
                ],
            )
        }
        Write::Checkpoint(start_seq, state) => run(
            "INSERT INTO checkpoints VALUES (?, ?, ?)",
            params![session, start_seq.cast_signed(), Json(state)],
        ),
        Write::FileAccess(agent, access) => file_views::record(db, agent, access),
        Write::CompactFileViews(agent) => file_views::compact(db, agent),
        Write::Request { key, result } => {
            run("INSERT INTO requests VALUES (?, ?, ?)", params![session, key, result])
        }
        Write::Ask(approval) => run(
            "INSERT INTO approvals VALUES (?, ?, 1, ?)",
            params![approval.approval_id.as_str(), session, Json(approval)],
        ),
        Write::Answered(id) => {
            run("UPDATE approvals SET pending = 0 WHERE id = ?", params![id.as_str()])
        }
        Write::ProcessStarted(agent, process) => run(
            "INSERT OR IGNORE INTO processes VALUES (?, ?)",
            params![agent.as_str(), Json(process)],
        ),
        Write::ProcessesEnded(agent) => {
            run("DELETE FROM processes WHERE agent_id = ?", params![agent.as_str()])
        }
        Write::Reserve(estimate) => spending::reserve(db, session, estimate, 1),
        Write::Release(estimate) => spending::reserve(db, session, estimate, -1),
        Write::Charge(bill) => spending::charge(db, session, bill),
        Write::File(path, text) => {
            let save = || -> Result<usize> {
                hermes_home::create_private_dir(path.parent().unwrap_or(path))?;
                let mut file = std::fs::File::create(path)?;
                std::io::Write::write_all(&mut file, text.as_bytes())?;
                Ok(file.sync_all().map(|()| 0)?)
            };
            save().with_context(|| format!("cannot write {}", path.display()))
        }
    }
}

/// Leaves the live and paused indexes alone unless they change, which is rare.
fn save_state(db: &Connection, agent: &AgentId, state: &AgentState) -> Result<usize> {
    let text = serde_json::to_string(state)?;
    let row = params![agent.as_str(), state.is_live(), state.pause().is_some(), text];
    let sql = "UPDATE agent_states SET state = ?4
               WHERE ordinal = (SELECT ordinal FROM agents WHERE id = ?1)
               AND live = ?2 AND paused = ?3";
    if execute(db, sql, row)? == 1 {
        return Ok(1);
    }
    let sql = "INSERT INTO agent_states
               VALUES ((SELECT ordinal FROM agents WHERE id = ?1), ?2, ?3, ?4)
               ON CONFLICT (ordinal) DO UPDATE SET live = ?2, paused = ?3, state = ?4";
    execute(db, sql, row)
}

fn keep_texts(db: &Connection, session: &str, texts: &[String]) -> Result<Vec<String>> {
    let keep = |text: &String| {
        let digest = format!("{:.32x}", Sha256::digest(text));
        execute(db, "INSERT OR IGNORE INTO texts VALUES (?, ?, ?)", [session, &digest, text])?;
        Ok(digest)
    };
    texts.iter().map(keep).collect()
}
