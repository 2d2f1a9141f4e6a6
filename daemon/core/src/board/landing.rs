//! What becomes of a card's work: landing it, discarding it, and deleting the card.

use hermes_proto::error::{Error, Kind};
use hermes_proto::hint::HERMES;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::*;
use hermes_proto::methods::{CardAction, LandCards};
use serde_json::{Value, json};

use super::{CardRecord, Kanban, LandingRequest, filled, wrong_state};

impl Kanban {
    /// Queues the cards, each behind its parents that have not landed, and returns them in order.
    pub fn request_landing(&mut self, params: &LandCards) -> Result<Vec<CardId>, Error> {
        if !(1..=MAX_CARDS).contains(&params.task_ids.len()) {
            return Err(Error::invalid(format!("name from 1 to {MAX_CARDS} cards")));
        }
        let (mut queued, branch) = (Vec::new(), filled(&params.branch));
        let find = |id| self.find(params.board.as_deref(), id).map(|id| self.last_of_swarm(id));
        let ids = params.task_ids.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        for id in &ids {
            self.queue_with_parents(id, &branch, &mut queued);
        }
        for id in &ids {
            if self[id].waits_for_person_to_review() {
                self.add_entry(id, RunRole::Review, RunOutcome::Completed);
                self.mark_done(id);
                self.set_going(id);
            }
        }
        Ok(queued)
    }

    fn queue_with_parents(&mut self, id: &CardId, branch: &Option<String>, all: &mut Vec<CardId>) {
        let parents = Vec::from_iter(self.unlanded_ancestors(id).map(|it| it.view.id.clone()));
        let branch = branch.clone().or_else(|| self[id].view.branch_name.clone());
        for id in parents.iter().chain([id]) {
            if self[id].landing_request.is_none() {
                self.header.last_landing += 1;
                let number = self.header.last_landing;
                self.edit(id).landing_request =
                    Some(LandingRequest { number, branch: branch.clone() });
            }
            all.extend((!all.contains(id)).then(|| id.clone()));
        }
    }

    /// The cards whose work this one's was built on, and which have not landed. A card that found
    /// nothing to add stands for their work all the same.
    fn unlanded_ancestors(&self, id: &CardId) -> impl Iterator<Item = &CardRecord> {
        let own = &self[id].view;
        let is_finished = self[id].lets_children_start() || self[id].waits_for_person_to_review();
        let has_landed = own.landing.as_ref().is_some_and(|it| !it.status.is_failure());
        let needs_them = own.unlanded
            || (own.workspace_kind == WorkspaceKind::Worktree && is_finished && !has_landed);
        let is_open = move |card: &&CardRecord| {
            needs_them && card.view.unlanded && card.view.workspace_path == own.workspace_path
        };
        self.ancestors(id).into_iter().filter(is_open)
    }

    /// The first card in the queue, with the reason if it may not land.
    pub fn next_landing(&self) -> Option<(CardId, Option<String>)> {
        let queued = self.cards.values().filter_map(|it| Some((it.landing_request.as_ref()?, it)));
        let (_, card) = queued.min_by_key(|(request, _)| request.number)?;
        let Card { id, status, .. } = &card.view;
        let refusal = match self.unlanded_ancestors(id).next() {
            _ if !card.lets_children_start() => Some(format!("it is {status}, not done")),
            Some(parent) => Some(format!("it builds on {}, which stayed out", parent.view.id)),
            None => None,
        };
        Some((id.clone(), refusal))
    }

    /// Records which files the open review is about. A start that is repeated changes nothing.
    pub fn note_reviewed(&mut self, id: &CardId, version: Option<String>) {
        let card = self.edit(id);
        let Some((_, open)) = card.open_run_mut() else { return };
        open.reviews = open.reviews.take().or(version);
        let reviews = open.reviews.clone();
        card.reviewed = reviews;
    }

    /// Keeps out a card whose files are no longer those that were reviewed, and takes its approval
    /// back. Another agent's review waits for a person, who should know why the files changed.
    pub fn refuse_unreviewed(&mut self, id: &CardId, version: String) {
        let by_person = self[id].view.reviewer.as_deref() == Some(PERSON);
        let next = match by_person {
            true => format!("`{HERMES} kanban land {id}` approves it as it is now"),
            false => format!("`{HERMES} kanban unblock {id}` has it reviewed again"),
        };
        let reason = format!(
            "its work has changed since it was given for review; `{HERMES} kanban diff {id}` \
             shows it, and {next}"
        );
        self.edit(id).view.completed_at = None;
        if by_person {
            self.edit(id).reviewed = Some(version);
            self.send_to_review(id);
        } else {
            self.block(id, reason.clone());
            self.edit(id).returns_to_review = true;
        }
        self.hold_up_children(id);
        let (task_id, status) = (id.clone(), LandingStatus::Refused);
        self.end_landing(Landing { task_id, status, error: Some(reason), ..Landing::default() });
    }

    pub fn end_landing(&mut self, mut landing: Landing) {
        if landing.status == LandingStatus::Landed {
            let gone = self.ancestors(&landing.task_id).into_iter().filter(|it| it.discarded);
            landing.notes.extend(gone.map(|parent| {
                format!("It comes after {}, whose work was discarded.", parent.view.id)
            }));
        }
        let (id, payload) = (&landing.task_id.clone(), json!(landing));
        let card = self.edit(id);
        card.landing_request = None;
        card.landing_answer = Some(Box::new(landing.clone()));
        match landing.status {
            LandingStatus::Nothing if !card.view.unlanded => {
                card.view.landing.take_if(|earlier| earlier.status.is_failure());
                return;
            }
            LandingStatus::Nothing | LandingStatus::Landed => card.view.unlanded = false,
            // Its worktree is of older files, in which nobody could mend this.
            LandingStatus::Conflict | LandingStatus::CheckFailed => card.author = None,
            LandingStatus::Refused => {}
        }
        if landing.status == LandingStatus::Landed {
            card.to_discard.append(&mut card.former_holders);
        }
        let kind = match landing.status.is_failure() {
            true => CardEventKind::LANDING_FAILED,
            false => CardEventKind::LANDED,
        };
        if !card.view.status.is_open() {
            card.view.landing = Some(Box::new(landing));
        }
        self.emit(id, kind, payload);
    }

    /// Does what had to wait for a card's run to end.
    pub(super) fn follow_up(&mut self, id: &CardId) {
        let (card, board) = (&self[id], self.board(&self[id].view.board));
        if card.open_run().is_some() {
            return;
        }
        if card.discarded {
            let card = self.edit(id);
            card.to_discard.append(&mut card.former_holders);
            card.to_discard.extend(card.holder.take());
            card.view.unlanded = false;
        } else if board.auto_land && self.is_ready_to_land(card) {
            self.queue_with_parents(id, &board.land_branch, &mut Vec::new());
        }
    }

    /// The work of a group lands with its last card, which has judged it as a whole.
    fn is_ready_to_land(&self, card: &CardRecord) -> bool {
        let of_group = |earlier: &CardRecord| earlier.is_in_group_with(card);
        card.view.status == CardStatus::Done
            && (card.view.unlanded || self.unlanded_ancestors(&card.view.id).any(of_group))
            && !self.awaits_its_group(card)
    }

    pub(super) fn archive(&mut self, id: &CardId, action: CardAction) {
        self.stop_run(id, RunOutcome::Reclaimed);
        self.set_status(id, CardStatus::Archived);
        if action == CardAction::Discard {
            let card = self.edit(id);
            card.discarded |= card.view.unlanded || card.view.completed_at.is_none();
            self.follow_up(id);
            self.emit(id, CardEventKind::DISCARDED, Value::Null);
        }
        self.emit(id, CardEventKind::ARCHIVED, Value::Null);
    }

    pub fn note_discarded(&mut self, id: &CardId, worker: &Worker) {
        if self.cards.contains_key(id) {
            self.edit(id).to_discard.retain(|other| other != worker);
        }
    }

    pub(super) fn check_deletable(&self, id: &CardId) -> Result<(), Error> {
        let card = &self[id];
        if card.open_run().is_some() || card.landing_request.is_some() {
            let error = wrong_state(format!("{id} is at work"));
            return Err(error.with_hint(format!("kanban archive {id}"), "stops it"));
        }
        if card.view.unlanded {
            let error = Error::new(Kind::WrongState, format!("{id} has work that has not landed"));
            return Err(error.with_hint(format!("kanban discard {id}"), "drops it"));
        }
        Ok(())
    }

    pub(super) fn delete(&mut self, id: &CardId) -> Result<(), Error> {
        self.check_deletable(id)?;
        let children = self.children(id);
        let is_open = |card: &&CardRecord| card.view.status.is_open();
        let waiting = children.iter().map(|child| &self[child]).find(is_open);
        let paid = self.families().of(&self[id]).skip(1).find(is_open);
        if let Some(other) = waiting.or(paid).map(|card| &card.view.id) {
            let error = wrong_state(format!("{other} is open, and depends on {id}"));
            return Err(error.with_hint(format!("kanban archive {other}"), "closes it"));
        }
        for child in children {
            self.edit(&child).view.parents.retain(|parent| parent != id);
        }
        // What it has spent stays charged to the budget that it came from.
        let (maker, tokens) = (self[id].view.made_by.clone(), self[id].view.tokens);
        if let Some(maker) = maker.filter(|maker| self.cards.contains_key(maker)) {
            self.edit(&maker).view.tokens += tokens;
        }
        self.emit(id, CardEventKind::DELETED, Value::Null);
        self.remove(id);
        Ok(())
    }
}
