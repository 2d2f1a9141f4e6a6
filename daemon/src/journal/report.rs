//! A session's report: its rows, and what its events add up to.

use std::collections::BTreeSet;

use anyhow::Result;
use hermes_proto::event::{Body, Event};
use hermes_proto::history::UserKind;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{
    LastTurn, Report, Span, SpendPoint, SteerReport, SteerStatus, SubagentReport, Work,
};
use hermes_proto::subagent::{Status, Subagent, Tokens};
use hermes_proto::text::ends;
use rusqlite::{Connection, params};

use super::records::{Spec, State, describe};
use super::{Journal, Json, json, select};

/// A page ends once its subagents take this much.
const PAGE_BYTES: usize = 2 << 20;
const TEXT_BYTES: usize = 8000;
const CUT: &str = "`hermes logs` has the rest";
const SPEND_POINTS: usize = 300;

impl Journal {
    /// None if there is no such session.
    pub async fn report(&self, id: SessionId, cursor: u64) -> Result<Option<Report>> {
        let Some(detail) = self.session(id.clone()).await? else { return Ok(None) };
        self.read(move |db| {
            let (at, session) = (hermes_proto::now(), detail.session);
            let mut report = Report { at, session, ..Report::default() };
            if cursor == 0 {
                let root = Digest::of(db, &id, &id.root(), at)?;
                report.files_changed = files_changed(db, &id)?;
                (report.root, report.last_turn) = (root.work, root.last_turn);
                (report.approvals, report.spend) = (detail.approvals, spend(db, &id)?);
            }
            add_subagents(db, &mut report, cursor)?;
            Ok(Some(report))
        })
        .await
    }
}

fn add_subagents(db: &Connection, report: &mut Report, cursor: u64) -> Result<()> {
    let sql = "SELECT spec, state, ordinal FROM agents JOIN agent_states USING (ordinal)
               WHERE session_id = ? AND id != session_id AND ordinal > ? ORDER BY ordinal";
    let (session, after) = (&report.session.session_id, i64::try_from(cursor).unwrap_or(i64::MAX));
    let mut statement = db.prepare_cached(sql)?;
    let (mut rows, mut bytes) = (statement.query(params![session.as_str(), after])?, 0);
    while let Some(row) = rows.next()? {
        let (spec, state): (Spec, State) = (json(row, 0)?, json(row, 1)?);
        let goal = ends(&spec.goal, TEXT_BYTES, CUT);
        let mut result = state.entry().cloned();
        if let Some(entry) = &mut result {
            (entry.goal, entry.summary) = (goal.clone(), ends(&entry.summary, TEXT_BYTES, CUT));
        }
        let mut digest = Digest::of(db, session, &spec.id, report.at)?;
        digest.files.extend(state.run.files_changed.iter().cloned());
        let subagent = SubagentReport {
            subagent: Subagent { goal, result, ..describe(&spec, &state, report.at) },
            work: Work { files_changed: Vec::from_iter(digest.files), ..digest.work },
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

/// Those of work that has gone quiet, and of the runs since.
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
struct Digest {
    work: Work,
    files: BTreeSet<String>,
    last_turn: Option<LastTurn>,
    /// The live status that it has, and since when.
    open: Option<(Status, f64)>,
    /// How many of `work.steers` have left the inbox.
    delivered: usize,
}

impl Digest {
    fn of(db: &Connection, session: &SessionId, agent: &AgentId, now: f64) -> Result<Self> {
        let sql = "SELECT event FROM events WHERE agent_id = ? AND session_id = ?
                   AND event ->> 'type' NOT IN ('tool_started', 'tool_finished') ORDER BY seq";
        let mut digest = Self::default();
        select(db, sql, [agent.as_str(), session.as_str()], |row| {
            json(row, 0).map(|e| digest.add(e))
        })?;
        digest.enter(Status::Idle, now);
        Ok(digest)
    }

    fn add(&mut self, Event { at, body, .. }: Event) {
        self.work.tokens += body.spent().unwrap_or_default();
        match body {
            Body::SubagentSpawned { subagent } | Body::SubagentResumed { subagent } => {
                self.enter(subagent.status, at);
            }
            Body::StatusChanged { status, .. } => self.enter(status, at),
            Body::MessageQueued { kind: UserKind::Steer, text, from, .. } => {
                let (text, status) = (ends(&text, TEXT_BYTES, CUT), SteerStatus::Queued);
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
                let answer = ends(&answer, TEXT_BYTES, CUT);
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
