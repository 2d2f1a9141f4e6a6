//! Moving a card from one status to another, for a person or an agent.

use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::CardId;
use hermes_proto::kanban::CardStatus::*;
use hermes_proto::kanban::*;
use hermes_proto::methods::{CardAction, MoveCards};
use serde_json::{Value, json};

use super::rights::forbidden;
use super::{Kanban, Principal, check_handoff, check_size, filled, wrong_state};

impl Kanban {
    /// The cards that a move names, each once.
    pub fn cards_to_move(&self, by: &Principal, params: &MoveCards) -> Result<Vec<CardId>, Error> {
        let board = params.board.as_deref();
        if params.task_ids.len() > MAX_CARDS {
            let cause = format!("one request may name {MAX_CARDS} cards");
            return Err(Error::new(Kind::TooLarge, cause));
        }
        if params.task_ids.is_empty() {
            return match (by.card(), params.action) {
                (Some(own), _) => Ok(vec![self.find(board, own)?]),
                (None, CardAction::Release) => Ok(self.held_cards(&self.board_named(board)?)),
                (None, _) => Err(Error::invalid("name at least one card")),
            };
        }
        let mut seen = std::collections::BTreeSet::new();
        let mut ids =
            params.task_ids.iter().map(|id| self.find(board, id)).collect::<Result<Vec<_>, _>>()?;
        ids.retain(|id| seen.insert(id.clone()));
        Ok(ids)
    }

    pub fn move_card(
        &mut self,
        by: &Principal,
        id: &CardId,
        params: &MoveCards,
    ) -> Result<(), Error> {
        check_size("reason", params.reason.as_deref(), MAX_TEXT_BYTES)?;
        check_handoff([&params.result, &params.summary], &params.metadata)?;
        self.check_may_change(by, id)?;
        let (action, reason) = (params.action, filled(&params.reason));
        if action == CardAction::RequestChanges && reason.is_none() && by.agent().is_some() {
            return Err(Error::invalid("say in `reason` what must change"));
        }
        if self.own_run(by, id).is_some() && action != CardAction::Block {
            return self.record_request(by, id, params);
        }
        self.check_agent_may_move(by, id, action)?;
        self.check_movable(id, action)?;
        let prefix = match action {
            CardAction::Block => "BLOCKED: ",
            CardAction::Schedule => "SCHEDULED: ",
            CardAction::Unblock => "UNBLOCK: ",
            CardAction::RequestChanges => "CHANGES REQUESTED: ",
            _ => "",
        };
        if let Some(reason) = &reason {
            self.add_comment(by, id, format!("{prefix}{reason}"), &None);
        }
        let payload = reason.as_ref().map_or(Value::Null, |reason| json!({"reason": reason}));
        match action {
            CardAction::Complete => self.complete_by_hand(id, params),
            CardAction::Block => self.block_by_request(by, id, reason, params.kind)?,
            CardAction::Schedule => {
                self.put_aside(id, Scheduled, reason);
                self.stop_run(id, RunOutcome::Scheduled);
                self.emit(id, CardEventKind::SCHEDULED, payload);
            }
            CardAction::Unblock => {
                self.take_up_again(by, id);
                self.emit(id, CardEventKind::UNBLOCKED, payload);
            }
            CardAction::Promote => self.promote(id, params.force == Some(true), payload)?,
            CardAction::Reclaim => self.reclaim(id),
            CardAction::RequestReview => self.request_review_by_hand(id, params)?,
            CardAction::RequestChanges => {
                self.stop_run(id, RunOutcome::Reclaimed);
                self.add_entry(id, RunRole::Review, RunOutcome::ChangesRequested).summary = reason;
                self.edit(id).counts = Default::default();
                self.send_back(id, payload);
            }
            CardAction::Release => self.release(id),
            CardAction::Archive | CardAction::Discard => self.archive(id, action),
            CardAction::Delete => return self.delete(id),
        }
        if by.agent().is_none() {
            self.set_going(id);
        }
        Ok(())
    }

    fn check_agent_may_move(
        &self,
        by: &Principal,
        id: &CardId,
        action: CardAction,
    ) -> Result<(), Error> {
        let card = &self[id];
        let needs_verdict = card.view.check.is_some() || card.view.reviewer.is_some();
        match action {
            _ if by.agent().is_none() => Ok(()),
            _ if by.card() == Some(id) && self.own_run(by, id).is_none() => {
                Err(forbidden(format!("your run of {id} has ended")))
            }
            CardAction::Block => Ok(()),
            CardAction::Unblock if by.card().is_none() => Ok(()),
            CardAction::Complete if needs_verdict || card.open_run().is_some() => Err(forbidden(
                format!("{id} has a run, a check or a reviewer, so you cannot complete it"),
            )),
            CardAction::Complete => Ok(()),
            _ => by.check_is_person(&format!("{action} that card")),
        }
    }

    fn check_movable(&self, id: &CardId, action: CardAction) -> Result<(), Error> {
        let (card, status) = (&self[id], self[id].view.status);
        if card.landing_request.is_some() {
            return Err(wrong_state(format!("{id} is being landed; try again afterwards")));
        }
        let from: &[CardStatus] = match action {
            CardAction::Complete => &[Running, Ready, Blocked, Review],
            CardAction::Block => &[Running, Ready, Review, Todo],
            CardAction::Schedule => &[Running, Ready, Review, Todo, Blocked, Triage],
            CardAction::Unblock => &[Blocked, Scheduled],
            CardAction::Promote => &[Triage, Todo, Blocked],
            CardAction::Reclaim if card.open_run().is_some() => return Ok(()),
            CardAction::Reclaim => &[Running],
            CardAction::RequestReview => &[Running, Ready, Blocked],
            CardAction::RequestChanges => &[Review, Done, Blocked],
            CardAction::Delete => &[Archived],
            CardAction::Archive if status == Archived => {
                return Err(wrong_state(format!("{id} is archived already")));
            }
            CardAction::Archive | CardAction::Discard | CardAction::Release => return Ok(()),
        };
        if from.contains(&status) {
            return Ok(());
        }
        let from = Vec::from_iter(from.iter().map(|status| status.as_str())).join(", ");
        Err(wrong_state(format!("{id} is {status}, and `{action}` is for a card that is {from}")))
    }

    /// An agent's closing call moves nothing yet, so that the check and the run's end still count.
    fn record_request(&mut self, by: &Principal, id: &CardId, to: &MoveCards) -> Result<(), Error> {
        let Some((run, open)) = self[id].open_run() else { return Ok(()) };
        let requested = match (run.role, to.action) {
            _ if open.stopping.is_some() => {
                return Err(wrong_state(format!("your run of {id} is being stopped")));
            }
            (_, CardAction::Complete) => RunOutcome::Completed,
            (RunRole::Work, CardAction::RequestReview) => RunOutcome::ReviewRequested,
            (RunRole::Review, CardAction::RequestChanges) => RunOutcome::ChangesRequested,
            (role, action) => {
                return Err(forbidden(format!("a run of {role} cannot {action} its card")));
            }
        };
        if requested == RunOutcome::ReviewRequested && self[id].view.reviewer.is_none() {
            let reviewer = filled(&to.reviewer).unwrap_or_else(|| PERSON.into());
            self.check_reviewer(by, &reviewer)?;
            self.edit(id).view.reviewer = Some(reviewer);
        }
        let summary = filled(&to.reason).or(filled(&to.summary)).or(filled(&to.result));
        if let Some(summary) = summary.as_ref().filter(|_| requested == RunOutcome::ReviewRequested)
        {
            self.add_comment(by, id, format!("REVIEW REQUESTED: {summary}"), &None);
        }
        if let Some((run, open)) = self.edit(id).open_run_mut() {
            (run.summary, run.metadata) = (summary, to.metadata.clone());
            (open.requested, open.result) = (Some(requested), filled(&to.result));
        }
        Ok(())
    }

    fn complete_by_hand(&mut self, id: &CardId, params: &MoveCards) {
        self.close_by_hand(id, RunOutcome::Completed, params);
        self.mark_done(id);
    }

    fn request_review_by_hand(&mut self, id: &CardId, params: &MoveCards) -> Result<(), Error> {
        let reviewer = filled(&params.reviewer).or_else(|| self[id].view.reviewer.clone());
        let reviewer = reviewer.unwrap_or_else(|| PERSON.into());
        self.check_reviewer(&Principal::Person, &reviewer)?;
        self.close_by_hand(id, RunOutcome::ReviewRequested, params);
        let card = self.edit(id);
        (card.view.reviewer, card.view.held, card.counts.failures) = (Some(reviewer), false, 0);
        self.send_to_review(id);
        Ok(())
    }

    /// Puts a summary on the open run of work, or else on an entry of its own.
    fn close_by_hand(&mut self, id: &CardId, outcome: RunOutcome, params: &MoveCards) {
        let summary = filled(&params.summary).or(filled(&params.result));
        let status = self[id].view.status;
        self.stop_run(id, if status == Running { outcome } else { RunOutcome::Reclaimed });
        let card = self.edit(id);
        card.view.result = filled(&params.result).or(card.view.result.take());
        let run = match status {
            Running => self.edit(id).open_run_mut().map(|(run, _)| run),
            Review => Some(self.add_entry(id, RunRole::Review, outcome)),
            _ if summary.is_none() && params.metadata.is_none() => None,
            _ => Some(self.add_entry(id, RunRole::Work, outcome)),
        };
        if let Some(run) = run {
            (run.summary, run.metadata) = (summary, params.metadata.clone());
        }
    }

    fn block_by_request(
        &mut self,
        by: &Principal,
        id: &CardId,
        reason: Option<String>,
        kind: Option<BlockKind>,
    ) -> Result<(), Error> {
        let payload = json!({"reason": reason, "kind": kind});
        self.stop_run(id, RunOutcome::Blocked);
        if kind == Some(BlockKind::Dependency) {
            if self.open_parents(&self[id]).next().is_some() {
                self.set_status(id, Todo);
                self.emit(id, CardEventKind::DEPENDENCY_WAIT, payload);
                return Ok(());
            }
            // It would be ready again at once, and be started without end.
            if by.agent().is_some() {
                return Err(wrong_state(format!(
                    "{id} has no open parent to wait for; link one first, or block it as needs_input"
                )));
            }
        }
        let counts = &mut self.edit(id).counts;
        counts.blocks = if counts.block_kind == kind { counts.blocks + 1 } else { 1 };
        counts.block_kind = kind;
        let (status, event) = match counts.blocks {
            1 => (Blocked, CardEventKind::BLOCKED),
            _ => (Triage, CardEventKind::BLOCK_LOOP_DETECTED),
        };
        self.put_aside(id, status, reason);
        self.edit(id).view.block_kind = kind;
        self.emit(id, event, payload);
        Ok(())
    }

    pub(super) fn put_aside(&mut self, id: &CardId, status: CardStatus, reason: Option<String>) {
        let card = self.edit(id);
        let was_aside = matches!(card.view.status, Blocked | Scheduled | Triage);
        card.returns_to_review =
            card.view.status == Review || (was_aside && card.returns_to_review);
        self.set_status(id, status);
        self.edit(id).view.reason = reason;
    }

    fn take_up_again(&mut self, by: &Principal, id: &CardId) {
        let card = self.edit(id);
        // An agent's word earns one more try, and a person's a fresh start.
        if by.agent().is_none() {
            (card.counts.failures, card.counts.rounds, card.view.held) = (0, 0, false);
        }
        match std::mem::take(&mut card.returns_to_review) {
            true => self.set_status(id, Review),
            false => self.requeue(id),
        }
    }

    fn promote(&mut self, id: &CardId, force: bool, payload: Value) -> Result<(), Error> {
        let waits_for = self.open_parents(&self[id]).next().map(|parent| parent.view.id.clone());
        if let Some(parent) = waits_for.filter(|_| !force && self[id].view.status != Triage) {
            let error = wrong_state(format!("{id} waits for {parent}, which is not done"));
            return Err(error.with_hint(format!("kanban promote {id} --force"), "starts it anyway"));
        }
        self.take_up_again(&Principal::Person, id);
        if force && self[id].view.status == Todo {
            self.set_status(id, Ready);
        }
        self.emit(id, CardEventKind::PROMOTED, payload);
        Ok(())
    }

    pub(super) fn reclaim(&mut self, id: &CardId) {
        self.stop_run(id, RunOutcome::Reclaimed);
        if self[id].view.status == Running {
            self.set_status(id, Ready);
        }
        self.emit(id, CardEventKind::RECLAIMED, Value::Null);
    }

    /// The run stays open until its subagent has ended, so that no second one starts beside it.
    pub(super) fn stop_run(&mut self, id: &CardId, outcome: RunOutcome) {
        if let Some((_, open)) = self.edit(id).open_run_mut() {
            open.stopping.get_or_insert(outcome);
        }
    }
}
