//! A session's report and notifications, computed from its rows and events.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_core::records::{AgentSpec, AgentState, describe};
use hermes_proto::event::{Body, Event};
use hermes_proto::hint::HERMES;
use hermes_proto::history::UserKind;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{
    LastTurn, Report, Span, SpendPoint, SteerReport, SteerStatus, SubagentReport, Work,
};
use hermes_proto::session::Session;
use hermes_proto::subagent::{Pause, Status, Subagent, Tokens};
use hermes_proto::text::ends;
use rusqlite::{Connection, Row, params};

use super::{Journal, Json, json, select};

/// A page ends once its subagents take this much.
const PAGE_BYTES: usize = 2 << 20;
const TEXT_BYTES: usize = 8000;
const SPEND_POINTS: usize = 300;

impl Journal {
    /// None if there is no such session.
    pub async fn report(&self, id: SessionId, cursor: u64) -> Result<Option<Report>> {
        let Some(detail) = self.session(id.clone()).await? else { return Ok(None) };
        self.read(move |db| {
            let (at, session) = (hermes_proto::now(), detail.session);
            let mut report = Report { at, session, ..Report::default() };
            let worktrees = Worktrees::of(db, &report.session)?;
            if cursor == 0 {
                let root = EventSummary::of(db, &id, &id.root(), at)?;
                report.files_changed = worktrees.in_project(files_changed(db, &id)?);
                report.cut_off = cut_off(db, &id)?;
                (report.root, report.last_turn) = (root.work, root.last_turn);
                (report.approvals, report.spend) = (detail.approvals, spend(db, &id)?);
            }
            add_subagents(db, &mut report, &worktrees, cursor)?;
            Ok(Some(report))
        })
        .await
    }

    /// Each pause in force, with the time of its event. A pause of several agents is listed once.
    pub async fn current_pauses(&self) -> Result<Vec<(SessionId, Pause, f64)>> {
        let sql = "SELECT session_id, pause, (
                       SELECT event ->> 'at' FROM events
                       WHERE agent_id = held.id AND session_id = held.session_id
                       AND event ->> 'type' = 'status_changed' AND event ->> 'status' = 'paused'
                       ORDER BY seq DESC LIMIT 1) AS since
                   FROM (SELECT id, session_id, state -> '$.lifecycle.data.paused.pause' AS pause, min(ordinal)
                         FROM agent_states CROSS JOIN agents USING (ordinal)
                         WHERE paused AND state ->> 'status' = 'paused'
                         AND session_id IN (SELECT id FROM sessions WHERE active)
                         GROUP BY session_id, state ->> '$.lifecycle.data.paused.pause.reason') held
                   WHERE since IS NOT NULL";
        let read = |row: &Row| Ok((row.get::<_, String>(0)?.into(), json(row, 1)?, row.get(2)?));
        self.read(move |db| select(db, sql, [], read)).await
    }

    /// The sessions in which a subagent was ever given a worktree.
    pub async fn sessions_with_worktrees(&self) -> Result<Vec<SessionId>> {
        let sql = "SELECT DISTINCT session_id FROM agents WHERE spec ->> 'worktree'";
        self.read(move |db| select(db, sql, [], |row| Ok(row.get::<_, String>(0)?.into()))).await
    }

    /// Whether a turn or a subagent ended between the `session_quiet` event `seq` and the one before.
    pub async fn ended_work(&self, session: SessionId, seq: u64) -> Result<bool> {
        let sql = "SELECT event ->> 'type' != 'session_quiet' FROM events
                   WHERE session_id = ? AND seq < ?
                   AND event ->> 'type' IN ('session_quiet', 'turn_ended', 'subagent_ended')
                   ORDER BY seq DESC LIMIT 1";
        self.read(move |db| {
            let values = params![session.as_str(), seq.cast_signed()];
            Ok(select(db, sql, values, |row| row.get(0))?.pop().unwrap_or(false))
        })
        .await
    }
}

/// Maps paths in subagents' worktrees to the project, since a merge removes the worktrees.
struct Worktrees {
    cwd: PathBuf,
    /// Each subagent's counterpart of `cwd` in its worktree.
    folders: HashMap<String, String>,
}

impl Worktrees {
    fn of(db: &Connection, session: &Session) -> Result<Self> {
        let sql = "SELECT id, state ->> 'worktree' FROM agents JOIN agent_states USING (ordinal)
                   WHERE session_id = ? AND state ->> 'worktree' IS NOT NULL";
        let rows =
            select(db, sql, [session.session_id.as_str()], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(Self { cwd: session.cwd.clone(), folders: rows.into_iter().collect() })
    }

    fn in_project(&self, paths: impl IntoIterator<Item = String>) -> Vec<String> {
        let moved = |path: &Path| {
            let folder = path.iter().find_map(|name| self.folders.get(name.to_str()?))?;
            // The session's folder may lie below the top of its repository.
            let mut levels = Path::new(folder).ancestors().zip(self.cwd.ancestors());
            levels.find_map(|(there, here)| Some(here.join(path.strip_prefix(there).ok()?)))
        };
        let paths = paths
            .into_iter()
            .map(|path| moved(Path::new(&path)).map_or(path, |to| to.display().to_string()));
        Vec::from_iter(BTreeSet::from_iter(paths))
    }
}

fn add_subagents(
    db: &Connection,
    report: &mut Report,
    worktrees: &Worktrees,
    cursor: u64,
) -> Result<()> {
    let sql = "SELECT spec, state, ordinal FROM agents JOIN agent_states USING (ordinal)
               WHERE session_id = ? AND id != session_id AND ordinal > ? ORDER BY ordinal";
    let (session, after) = (&report.session.session_id, i64::try_from(cursor).unwrap_or(i64::MAX));
    let mut statement = db.prepare_cached(sql)?;
    let (mut rows, mut bytes) = (statement.query(params![session.as_str(), after])?, 0);
    while let Some(row) = rows.next()? {
        let (spec, state): (AgentSpec, AgentState) = (json(row, 0)?, json(row, 1)?);
        let goal = shortened(&spec.goal);
        let mut result = state.entry().cloned();
        if let Some(entry) = &mut result {
            (entry.goal, entry.summary) = (goal.clone(), shortened(&entry.summary));
            if let (Some(check), Some(description)) = (&mut entry.check, spec.check_description()) {
                check.command = Some(description.into());
            }
        }
        let mut summary = EventSummary::of(db, session, &spec.id, report.at)?;
        summary.files.extend(state.run.files_changed.iter().cloned());
        let subagent = SubagentReport {
            subagent: Subagent { goal, result, ..describe(&spec, &state, report.at) },
            work: Work { files_changed: worktrees.in_project(summary.files), ..summary.work },
        };
        bytes += serde_json::to_vec(&subagent)?.len();
        report.subagents.push(subagent);
        if bytes > PAGE_BYTES {
            report.next_cursor = Some(row.get::<_, i64>(2)?.cast_unsigned());
            break;
        }
    }
    Ok(())
}

fn shortened(text: &str) -> String {
    ends(text, TEXT_BYTES, &format!("`{HERMES} logs` has the rest"))
}

fn cut_off(db: &Connection, session: &SessionId) -> Result<Tokens> {
    let sql = "SELECT event -> 'tokens' FROM events WHERE session_id = ?
               AND event ->> 'type' = 'usage_charged' AND event ->> '$.tokens.estimated'";
    let mut total = Tokens::default();
    select(db, sql, [session.as_str()], |row| json(row, 0).map(|tokens: Tokens| total += tokens))?;
    Ok(total)
}

/// The files changed up to the last `session_quiet` event, and by the runs since.
fn files_changed(db: &Connection, session: &SessionId) -> Result<Vec<String>> {
    let sql = "SELECT file.value FROM events, json_each(event, '$.outcome.files_changed') file
               WHERE agent_id = ?1 AND session_id = ?1
               UNION
               SELECT file.value FROM agents JOIN agent_states USING (ordinal),
                   json_each(state, '$.run.files_changed') file
               WHERE session_id = ?1 ORDER BY 1";
    select(db, sql, [session.as_str()], |row| row.get(0))
}

fn spend(db: &Connection, session: &SessionId) -> Result<Vec<SpendPoint>> {
    let sql = "SELECT event ->> 'at', event -> 'tokens' FROM events WHERE session_id = ?
               AND event ->> 'type' IN ('assistant_message', 'compacted', 'usage_charged')
               ORDER BY seq";
    let mut total = Tokens::default();
    let mut points = select(db, sql, [session.as_str()], |row| {
        total += row.get::<_, Json<Tokens>>(1)?.0;
        Ok(SpendPoint { at: row.get(0)?, tokens: total.total(), usd: total.usd })
    })?;
    // Counted from the end, so that the last point is the total.
    let (stride, mut left) = (points.len().div_ceil(SPEND_POINTS), points.len());
    points.retain(|_| {
        left -= 1;
        left % stride == 0
    });
    Ok(points)
}

#[derive(Default)]
struct EventSummary {
    work: Work,
    files: BTreeSet<String>,
    last_turn: Option<LastTurn>,
    /// The live status that it has, and since when.
    open: Option<(Status, f64)>,
    /// How many of `work.steers` have left the inbox.
    delivered: usize,
}

impl EventSummary {
    fn of(db: &Connection, session: &SessionId, agent: &AgentId, now: f64) -> Result<Self> {
        let sql = "SELECT event FROM events WHERE agent_id = ? AND session_id = ?
                   AND event ->> 'type' NOT IN ('tool_started', 'tool_finished') ORDER BY seq";
        let mut summary = Self::default();
        select(db, sql, [agent.as_str(), session.as_str()], |row| {
            json(row, 0).map(|e| summary.add(e))
        })?;
        summary.enter(Status::Idle, now);
        Ok(summary)
    }

    fn add(&mut self, Event { at, body, .. }: Event) {
        self.work.tokens += body.spent().unwrap_or_default();
        match body {
            Body::SubagentSpawned { subagent } | Body::SubagentResumed { subagent } => {
                self.enter(subagent.status, at);
            }
            Body::StatusChanged { status, .. } => self.enter(status, at),
            Body::MessageQueued { kind: UserKind::Steer, text, from, .. } => {
                let (text, status) = (shortened(&text), SteerStatus::Queued);
                self.work.steers.push(SteerReport { at, text, from, status });
            }
            Body::MessageDelivered { kind: UserKind::Steer, .. } => self.delivered += 1,
            Body::AssistantMessage { .. } => self.settle_steers(SteerStatus::Seen),
            Body::SubagentEnded { entry } => {
                self.delivered = self.work.steers.len();
                self.settle_steers(SteerStatus::Missed);
                self.enter(entry.status, at);
                self.files.extend(entry.files_changed);
            }
            Body::TurnEnded { status, answer, error } => {
                let answer = shortened(&answer);
                self.last_turn = Some(LastTurn { status, answer, error });
            }
            _ => {}
        }
    }

    fn enter(&mut self, status: Status, at: f64) {
        let left = std::mem::replace(&mut self.open, status.is_live().then_some((status, at)));
        let spans = left.map(|(status, from)| Span { status, from, to: at });
        self.work.spans.extend(spans.filter(|span| span.to > span.from));
    }

    fn settle_steers(&mut self, status: SteerStatus) {
        let delivered = self.work.steers.iter_mut().take(self.delivered);
        let open = delivered.filter(|steer| steer.status == SteerStatus::Queued);
        open.for_each(|steer| steer.status = status);
    }
}
