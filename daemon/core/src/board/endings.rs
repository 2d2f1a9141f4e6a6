//! How the end of a run moves its card.

use hermes_proto::ids::CardId;
use hermes_proto::kanban::*;
use hermes_proto::subagent::{Entry, Status, Tokens};
use hermes_proto::text::{ends, one_line};
use serde_json::{Value, json};

use super::budgets::since;
use super::{CommentRecord, Kanban, OpenRun, steer_text};

/// A card is blocked when its reviewer has sent it back this often.
const MAX_ROUNDS: u32 = 3;
const SUMMARY_IN_EVENT: usize = 400;

/// What a driver found when a run ended.
#[derive(Clone, Default)]
pub struct RunReport {
    /// None if the subagent never started, or is gone.
    pub entry: Option<Entry>,
    /// Why there is no entry.
    pub error: Option<String>,
    /// All that its session has spent.
    pub session_tokens: Option<Tokens>,
    /// The comments before this index were taken by the subagent.
    pub steered: usize,
    /// The subagent that it was to resume has been deleted.
    pub author_is_gone: bool,
    /// The version of the files that it leaves for a reviewer.
    pub version: Option<String>,
}

impl Kanban {
    /// Does nothing if the run has been closed before.
    pub fn end_run(&mut self, id: &CardId, run_id: RunId, report: &RunReport) {
        let found = self.cards.get(id).and_then(|card| card.open_run());
        let Some((run, open)) = found.filter(|(run, _)| run.id == run_id) else { return };
        let (mut run, open) = (run.clone(), open.clone());
        let has_unread = run.role == RunRole::Work && self.note_work(id, &run, &open, report);
        let outcome = match self.outcome(id, run.role, &open, report) {
            RunOutcome::Completed | RunOutcome::ReviewRequested
                if has_unread && open.stopping.is_none() =>
            {
                RunOutcome::Reclaimed
            }
            outcome => outcome,
        };
        let earlier = self[id].spent_in(run.session_id.as_ref()).0;
        run.tokens = report.session_tokens.map(|total| since(total, earlier)).unwrap_or_default();
        (run.outcome, run.ended_at, run.paused) = (Some(outcome), Some(self.now), None);
        run.status =
            if outcome == RunOutcome::Completed { "done" } else { outcome.as_str() }.into();
        run.error = report.error.clone();
        let said = report.entry.as_ref().map(|it| ends(&it.summary, MAX_TEXT_BYTES, "shortened"));
        if let Some(entry) = &report.entry {
            (run.seconds, run.check) = (entry.duration_seconds, entry.check.clone());
            run.error = entry.error.clone().filter(|_| open.stopping.is_none());
            let is_spent = entry.status == Status::BudgetExhausted && self.payer(id).is_some();
            if is_spent && outcome != RunOutcome::TimedOut {
                // The agent's own error advises `resume`, which is refused for a card's run.
                run.error = run.error.map(|_| "it had too little budget left to go on".into());
            }
            run.summary = run.summary.or(said.clone());
        }
        if outcome == RunOutcome::NoVerdict {
            run.error = Some("the reviewer neither approved nor asked for changes".into());
        }
        let card = self.edit(id);
        card.view.tokens += run.tokens;
        if run.role == RunRole::Review {
            let had_copy = report.entry.as_ref().is_some_and(|entry| entry.worktree.is_some());
            card.to_discard.extend(card.view.worker.take().filter(|_| had_copy));
            card.view.worker = card.author.as_ref().map(|author| author.worker.clone());
        } else if open.stopping.is_none() && run.error.is_none() {
            card.view.result = open.result.clone().or(said);
        }
        if let Some(record) = card.runs.iter_mut().find(|record| record.view.id == run_id) {
            (record.view, record.open) = (run.clone(), None);
        }
        match open.stopping {
            None => self.move_after(id, &run, outcome, report),
            Some(_) => self.emit(id, CardEventKind::STOPPED, json!({"outcome": outcome})),
        }
        self.edit(id).view.current_run_id = None;
        self.follow_up(id);
    }

    /// Records where the work is, and returns whether its author has missed a comment.
    fn note_work(
        &mut self,
        id: &CardId,
        run: &CardRun,
        open: &OpenRun,
        report: &RunReport,
    ) -> bool {
        let card = self.edit(id);
        if report.author_is_gone {
            card.author = None;
        }
        let Some(entry) = &report.entry else { return false };
        card.reviewed.clone_from(&report.version);
        if let Some(worker) = card.view.worker.clone().filter(|_| entry.worktree.is_some()) {
            let former = card.holder.replace(worker.clone()).filter(|former| *former != worker);
            card.former_holders.extend(former);
            card.view.unlanded = !entry.files_changed.is_empty();
        }
        let missed = entry.missed_steer.as_deref().unwrap_or_default();
        let is_unread = |(index, comment): &(usize, &CommentRecord)| {
            comment.run != Some(run.id)
                && (*index >= report.steered || missed.contains(&steer_text(&comment.view)))
        };
        let unread = card.comments.iter().enumerate().skip(open.told).find(is_unread);
        let unread = unread.map(|(index, _)| index);
        if let Some(author) = &mut card.author {
            // The message that resumed it may itself have been missed.
            let never_read = open.resumes.as_ref().filter(|_| entry.api_calls == 0);
            author.told = never_read.map(|it| it.told).or(unread).unwrap_or(card.comments.len());
        }
        unread.is_some()
    }

    fn outcome(&self, id: &CardId, role: RunRole, open: &OpenRun, of: &RunReport) -> RunOutcome {
        if let Some(outcome) = open.stopping {
            return outcome;
        }
        let Some(entry) = &of.entry else {
            return if of.author_is_gone { RunOutcome::Reclaimed } else { RunOutcome::SpawnFailed };
        };
        let view = &self[id].view;
        let is_overdue = |limit: u64| entry.duration_seconds + 0.5 >= limit as f64;
        match (role, entry.status, open.requested) {
            (_, Status::Interrupted, _) => RunOutcome::Blocked,
            (RunRole::Review, _, Some(verdict)) => verdict,
            (RunRole::Review, Status::Completed, None) => RunOutcome::NoVerdict,
            (_, Status::Completed, _) if view.reviewer.is_some() => RunOutcome::ReviewRequested,
            (_, Status::Completed, _) => RunOutcome::Completed,
            (_, Status::Timeout, _) => RunOutcome::TimedOut,
            (_, Status::BudgetExhausted, _) if view.max_runtime_seconds.is_some_and(is_overdue) => {
                RunOutcome::TimedOut
            }
            (_, Status::BudgetExhausted, _) => RunOutcome::BudgetExhausted,
            _ => RunOutcome::Failed,
        }
    }

    fn move_after(&mut self, id: &CardId, run: &CardRun, outcome: RunOutcome, report: &RunReport) {
        let error = run.error.clone().unwrap_or_else(|| outcome.to_string());
        match outcome {
            RunOutcome::Completed => self.mark_done(id),
            RunOutcome::ReviewRequested => {
                self.edit(id).counts.failures = 0;
                self.send_to_review(id);
            }
            RunOutcome::ChangesRequested => self.take_changes_request(id, run),
            RunOutcome::Reclaimed => {
                self.set_status(id, CardStatus::Ready);
                let why = report.error.as_deref().unwrap_or("a comment came as the run ended");
                self.emit(id, CardEventKind::RECLAIMED, json!({"reason": why}));
            }
            RunOutcome::BudgetExhausted if let Some(payer) = self.payer(id) => {
                self.block_for_budget(id, &payer);
            }
            RunOutcome::Blocked => self.block(id, format!("its run was interrupted: {error}")),
            RunOutcome::SpawnFailed => {
                self.emit(id, CardEventKind::SPAWN_FAILED, json!({"error": error}));
                let profile = run.profile.as_deref().unwrap_or_default();
                self.block(id, format!("its {} cannot run as `{profile}`: {error}", run.role));
            }
            _ => self.count_failure(id, outcome, error),
        }
    }

    pub(super) fn block(&mut self, id: &CardId, reason: String) {
        self.put_aside(id, CardStatus::Blocked, Some(reason.clone()));
        self.emit(id, CardEventKind::BLOCKED, json!({"reason": reason}));
    }

    fn count_failure(&mut self, id: &CardId, outcome: RunOutcome, error: String) {
        let limit = self[id].view.max_retries.unwrap_or(self.settings.failure_limit);
        let card = self.edit(id);
        card.counts.failures += 1;
        let failures = card.counts.failures;
        if card.view.status == CardStatus::Running {
            self.requeue(id);
        }
        let payload = json!({"error": error, "failures": failures, "limit": limit});
        let kind = match outcome {
            RunOutcome::TimedOut => CardEventKind::TIMED_OUT,
            _ => CardEventKind::FAILED,
        };
        self.emit(id, kind, payload.clone());
        if failures >= limit {
            self.put_aside(id, CardStatus::Blocked, Some(format!("failure {failures}: {error}")));
            self.emit(id, CardEventKind::GAVE_UP, payload);
        }
    }

    fn take_changes_request(&mut self, id: &CardId, run: &CardRun) {
        let reason = run.summary.clone().unwrap_or_default();
        let view = Comment {
            author: run.profile.clone().unwrap_or_default(),
            body: format!("CHANGES REQUESTED: {reason}"),
            created_at: self.now,
        };
        let card = self.edit(id);
        card.comments.push(CommentRecord { view, run: Some(run.id) });
        (card.counts.failures, card.counts.rounds) = (0, card.counts.rounds + 1);
        let rounds = card.counts.rounds;
        self.send_back(id, json!({"reason": reason, "round": rounds}));
        if rounds >= MAX_ROUNDS {
            let reason = one_line(&reason, SUMMARY_IN_EVENT);
            self.block(id, format!("after {rounds} rounds the reviewer still asks: {reason}"));
        }
    }

    pub(super) fn send_back(&mut self, id: &CardId, payload: Value) {
        let card = self.edit(id);
        let was_done = card.view.completed_at.take().is_some();
        (card.returns_to_review, card.view.held) = (false, false);
        self.requeue(id);
        self.emit(id, CardEventKind::CHANGES_REQUESTED, payload);
        if was_done {
            self.hold_up_children(id);
        }
    }

    /// Lets those that have not started wait again for a card that is no longer done.
    pub(super) fn hold_up_children(&mut self, id: &CardId) {
        for child in self.children(id) {
            if self[&child].view.status == CardStatus::Ready {
                self.requeue(&child);
                self.emit(&child, CardEventKind::DEPENDENCY_WAIT, json!({"parent": id}));
            }
        }
    }

    pub(super) fn send_to_review(&mut self, id: &CardId) {
        self.set_status(id, CardStatus::Review);
        let Card { assignee, reviewer, .. } = &self[id].view;
        let payload = json!({"implementer": assignee, "reviewer": reviewer});
        self.emit(id, CardEventKind::REVIEW_REQUESTED, payload);
    }

    pub(super) fn mark_done(&mut self, id: &CardId) {
        self.set_status(id, CardStatus::Done);
        let now = self.now;
        let card = self.edit(id);
        (card.view.completed_at, card.returns_to_review) = (Some(now), false);
        card.counts = Default::default();
        let summary = card.last_report().and_then(|run| run.summary.as_deref());
        let payload = json!({
            "result_len": card.view.result.as_ref().map_or(0, |result| result.chars().count()),
            "summary": summary.map(|summary| one_line(summary, SUMMARY_IN_EVENT)),
        });
        self.emit(id, CardEventKind::COMPLETED, payload);
        self.follow_up(id);
    }
}
