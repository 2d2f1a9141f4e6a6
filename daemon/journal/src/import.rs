//! Bringing in the Python program's sessions, a short step at a time. Every step leaves valid
//! histories and a note of how far it came, so an import can be cut off and run again.

mod board;
mod draft;
mod repair;
mod routes;
mod source;

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_core::records::AgentSpec;
use hermes_home::secrets::Masker;
use hermes_proto::history::ToolCall;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::Imported;
use rusqlite::{Connection, params};

pub use self::board::read_python_board;
use self::draft::ImportedSession;
use self::repair::{HistoryRepair, RepairedMessage};
use self::source::{OldDatabase, OldMessage, OldSession};
use super::restore::session_record;
use super::{Journal, StoredEvent, batch, execute, json, select};

/// One step looks at no more rows and bytes than these. A step is one write to the journal.
const STEP_ROWS: usize = 500;
const STEP_BYTES: usize = 1 << 20;

/// The source and the settings of an import, which the caller supplies.
pub struct ImportOptions {
    pub database: PathBuf,
    pub masker: Masker,
    pub root_rights: BTreeSet<String>,
    pub child_rights: BTreeSet<String>,
    /// Each platform maps to the folder and the tools of a session that began in one of its chats.
    pub chats: HashMap<&'static str, (PathBuf, BTreeSet<String>)>,
    pub max_iterations: u32,
    pub preview: fn(&ToolCall) -> String,
}

impl Journal {
    /// Reads the next step, without writing.
    pub async fn plan_import(&self, import: ImportOptions, cursor: u64) -> Result<ImportStep> {
        self.read(move |db| {
            let read = || ImportPlanner::new(db, &import)?.plan(i64::try_from(cursor)?);
            read().with_context(|| format!("cannot import {}", import.database.display()))
        })
        .await
    }

    /// If a session has changed since the step was planned, nothing is written, and the result
    /// leads to the same step again.
    pub async fn commit_import(&self, step: ImportStep) -> Result<(Imported, Additions)> {
        self.write(move |db| {
            for (id, draft) in &step.drafts {
                if session_record(db, id)?.map(|record| record.view.last_seq) != draft.based_on {
                    let (total, next_cursor) = (step.report.total, Some(step.from));
                    return Ok((
                        Imported { total, next_cursor, ..Imported::default() },
                        Vec::new(),
                    ));
                }
            }
            let mut additions = Vec::new();
            for (id, draft) in step.drafts {
                let sql = "INSERT OR IGNORE INTO sessions (id, active, updated_at, record)
                           VALUES (?, 0, 0, '')";
                execute(db, sql, [id.as_str()])?;
                let events = batch::apply(db, &draft.batch)?;
                routes::skip_to(db, &id, draft.batch.session.view.last_seq)?;
                additions.extend(draft.based_on.map(|_| (id, events)));
            }
            for (agent, last) in &step.marks {
                let sql = "INSERT OR REPLACE INTO imports VALUES (?, ?)";
                execute(db, sql, params![agent.as_str(), last])?;
            }
            Ok((Imported { chats: routes::save(db, &step.routes)?, ..step.report }, additions))
        })
        .await
    }
}

/// The writes that one step of an import has planned.
#[derive(Default)]
pub struct ImportStep {
    from: u64,
    drafts: HashMap<SessionId, ImportedSession>,
    /// The last old message that each agent's history covers.
    marks: Vec<(AgentId, i64)>,
    routes: Vec<routes::ChatRoute>,
    report: Imported,
}

/// The new events of sessions that were here before, and so may have subscribers.
type Additions = Vec<(SessionId, Vec<StoredEvent>)>;

struct ImportPlanner<'a> {
    db: &'a Connection,
    import: &'a ImportOptions,
    source: OldDatabase,
    step: ImportStep,
    /// The agents that this step makes.
    specs: HashMap<AgentId, AgentSpec>,
    rows: usize,
    bytes: usize,
}

/// A part of one old session, after repair.
struct SessionChunk {
    messages: Vec<RepairedMessage>,
    last: i64,
    /// The role of the row that the next step starts with, if any is left.
    next_role: Option<String>,
}

impl<'a> ImportPlanner<'a> {
    fn new(db: &'a Connection, import: &'a ImportOptions) -> Result<Self> {
        let source = OldDatabase::open(&import.database)?;
        Ok(Self {
            db,
            import,
            source,
            step: ImportStep::default(),
            specs: HashMap::new(),
            rows: 0,
            bytes: 0,
        })
    }

    /// `row` is the last old session that has been dealt with in full.
    fn plan(mut self, mut row: i64) -> Result<ImportStep> {
        self.step.from = row.cast_unsigned();
        while let Some(old) = self.source.session_after(row)? {
            if is_full(self.rows, self.bytes) || !self.session(&old)? {
                self.step.report.next_cursor = Some(row.cast_unsigned());
                break;
            }
            self.rows += 1;
            row = old.row;
        }
        if self.step.report.next_cursor.is_none() {
            self.step.routes = routes::read(&self.import.database, self.source.routing()?);
        }
        self.step.report.done = self.source.count_sessions(row)?;
        self.step.report.total = self.source.count_sessions(i64::MAX)?;
        self.source.check_undisturbed()?;
        Ok(self.step)
    }

    /// Imports one session, and returns whether it came to its end.
    fn session(&mut self, old: &OldSession) -> Result<bool> {
        let id = AgentId::from(old.id.as_str());
        let parent = old.delegated_by.as_deref().map(|id| self.spec(&id.into())).transpose()?;
        match (self.spec(&id)?, parent.flatten()) {
            _ if !is_safe_id(&old.id) => self.step.report.skipped += 1,
            (None, None) => return self.root(old, 0),
            (None, Some(parent)) if self.is_untouched(&parent.session_id)? => {
                self.subagent(old, &parent)?;
            }
            (Some(spec), _) if spec.parent_id.is_none() => {
                let sql = "SELECT last_message FROM imports WHERE agent_id = ?";
                if let Some(mark) = select(self.db, sql, [id.as_str()], |row| row.get(0))?.pop() {
                    if self.is_untouched(&spec.session_id)? && self.source.is_live(mark)? {
                        return self.root(old, mark);
                    }
                    self.source.each_message(&old.id, mark, |_| {
                        self.step.report.diverged += 1;
                        false
                    })?;
                }
                self.step.report.skipped += 1;
            }
            _ => self.step.report.skipped += 1,
        }
        Ok(true)
    }

    fn root(&mut self, old: &OldSession, mark: i64) -> Result<bool> {
        let SessionChunk { messages, last, next_role } = self.read(old, mark, true)?;
        let id = SessionId::from(old.id.as_str());
        if messages.is_empty() && next_role.is_none() {
            self.step.report.skipped += 1;
            return Ok(true);
        }
        if mark == 0 {
            let (draft, spec) = ImportedSession::new(old, &messages, self.import);
            self.step.drafts.insert(id.clone(), draft);
            self.specs.insert(id.root(), spec);
        }
        let import = self.import;
        let draft = self.draft(&id)?;
        draft.add_turns(messages, import);
        if next_role.as_ref().is_none_or(|role| role == "user") {
            draft.cut_off_turn();
        }
        self.step.marks.push((id.root(), last));
        self.step.report.sessions += u64::from(next_role.is_none());
        Ok(next_role.is_none())
    }

    /// A subagent is imported in one piece, since its run has a bounded number of steps.
    fn subagent(&mut self, old: &OldSession, parent: &AgentSpec) -> Result<()> {
        let messages = self.read(old, 0, false)?.messages;
        if messages.is_empty() {
            self.step.report.skipped += 1;
            return Ok(());
        }
        let import = self.import;
        let spec = self.draft(&parent.session_id)?.add_subagent(old, parent, messages, import);
        self.specs.insert(spec.id.clone(), spec);
        self.step.report.subagents += 1;
        Ok(())
    }

    fn read(&mut self, old: &OldSession, after: i64, may_pause: bool) -> Result<SessionChunk> {
        let mut repair = HistoryRepair::new(&self.import.masker, after > 0, old.started_at);
        let mut chunk = SessionChunk { messages: Vec::new(), last: after, next_role: None };
        self.source.each_message(&old.id, after, |row: OldMessage| {
            if may_pause && is_full(self.rows, self.bytes) && repair.may_pause_before(&row) {
                chunk.next_role = Some(row.role);
                return false;
            }
            self.rows += 1;
            self.bytes += row.content.len() + row.api_content.len() + row.tool_calls.len();
            chunk.last = row.id;
            repair.push(row, &mut chunk.messages);
            true
        })?;
        repair.close(&mut chunk.messages);
        if !chunk.messages.is_empty() {
            self.step.report.messages += chunk.messages.len() as u64;
            self.step.report.repairs += repair.repairs;
        }
        Ok(chunk)
    }

    fn draft(&mut self, id: &SessionId) -> Result<&mut ImportedSession> {
        Ok(match self.step.drafts.entry(id.clone()) {
            Entry::Occupied(draft) => draft.into_mut(),
            Entry::Vacant(place) => {
                let record = session_record(self.db, id)?.context("a session has no record")?;
                place.insert(ImportedSession::extending(record))
            }
        })
    }

    fn spec(&self, id: &AgentId) -> Result<Option<AgentSpec>> {
        if let Some(spec) = self.specs.get(id) {
            return Ok(Some(spec.clone()));
        }
        let sql = "SELECT spec FROM agents WHERE id = ?";
        Ok(select(self.db, sql, [id.as_str()], |row| json(row, 0))?.pop())
    }

    /// A session that has been continued here takes no more imported messages.
    fn is_untouched(&self, id: &SessionId) -> Result<bool> {
        let sql = "SELECT 1 FROM sessions WHERE id = ?1 AND active
                   UNION ALL SELECT 1 FROM texts WHERE session_id = ?1 LIMIT 1";
        Ok(select(self.db, sql, [id.as_str()], |_| Ok(()))?.is_empty())
    }
}

fn is_full(rows: usize, bytes: usize) -> bool {
    rows >= STEP_ROWS || bytes >= STEP_BYTES
}

/// An id also names the session's folder, which is removed with it.
fn is_safe_id(id: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-:.".contains(c);
    let reserved = id.starts_with("journal.") || id == "sessions.json";
    id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.len() <= 128
        && id.chars().all(plain)
        && !reserved
}
