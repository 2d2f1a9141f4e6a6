//! Which cards start, and what their drivers report until the runs end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use hermes_proto::budget::Budget;
use hermes_proto::ids::{AgentId, CardId, SessionId};
use hermes_proto::kanban::*;
use serde_json::{Value, json};

use super::budgets::Share;
use super::{Author, CardRecord, Kanban, OpenRun, Placement, RunRecord};

/// Work that the board has committed to, and that needs a daemon.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PendingWork {
    Run(CardId, RunId),
    /// Landing the cards in the queue, one at a time.
    Land,
    /// Deleting the worktrees that a card no longer needs.
    Discard(CardId),
    /// Having a model write out a card in triage.
    Plan(CardId),
}

impl Kanban {
    /// Promotes the cards whose parents are done, and opens as many runs as the limits allow. It
    /// follows every command, so a card's end and its child's run are one commit.
    pub fn advance(&mut self) {
        let freed = self.cards.values().filter(|card| {
            card.view.status == CardStatus::Todo && self.open_parents(card).next().is_none()
        });
        for id in Vec::from_iter(freed.map(|card| card.view.id.clone())) {
            self.set_status(&id, CardStatus::Ready);
            self.emit(&id, CardEventKind::PROMOTED, Value::Null);
        }
        let mut in_progress = BTreeMap::<String, usize>::new();
        for (run, _) in self.cards.values().filter_map(|card| card.open_run()) {
            *in_progress.entry(run.profile.clone().unwrap_or_default()).or_default() += 1;
        }
        let mut free = self.settings.max_in_progress.saturating_sub(in_progress.values().sum());
        if free == 0 {
            return;
        }
        let mut waiting = Vec::from_iter(self.cards.values().filter_map(|card| {
            let (role, profile) = self.next_run(card)?;
            let place = (role != RunRole::Review, Reverse(card.view.priority), card.number);
            Some((place, card.view.id.clone(), role, profile.to_owned()))
        }));
        waiting.sort_unstable_by_key(|(place, ..)| *place);
        // What holds up one card that another made holds up the rest, and is costly to work out.
        let mut held_up = BTreeMap::<CardId, Share>::new();
        for (_, id, role, profile) in waiting {
            let count = in_progress.entry(profile.clone()).or_default();
            if self.settings.max_in_progress_per_profile.is_some_and(|limit| *count >= limit) {
                continue;
            }
            let maker = self[&id].view.made_by.clone();
            let known = maker.as_ref().and_then(|maker| held_up.get(maker)).cloned();
            match known.unwrap_or_else(|| self.share_of_budget(&id)) {
                Share::Later if self[&id].view.budget.is_some() => {}
                Share::Later => held_up.extend(maker.map(|maker| (maker, Share::Later))),
                Share::Spent(account) => {
                    self.block_for_budget(&id, &account);
                    let maker = maker.filter(|_| account != id);
                    held_up.extend(maker.map(|maker| (maker, Share::Spent(account))));
                }
                Share::Granted(grant) => {
                    self.open_run(&id, role, profile, grant);
                    (*count, free) = (*count + 1, free - 1);
                }
            }
            if free == 0 {
                break;
            }
        }
    }

    fn next_run<'a>(&self, card: &'a CardRecord) -> Option<(RunRole, &'a str)> {
        let view = &card.view;
        let (role, profile) = match view.status {
            CardStatus::Ready => (RunRole::Work, view.assignee.as_deref()?),
            CardStatus::Review if !card.waits_for_person_to_review() => {
                (RunRole::Review, view.reviewer.as_deref()?)
            }
            _ => return None,
        };
        let is_archived = self.header.boards.get(&view.board).is_some_and(|board| board.archived);
        let waits = view.current_run_id.is_some() || self.is_held(card) || is_archived;
        (!waits).then_some((role, profile))
    }

    fn open_run(&mut self, id: &CardId, role: RunRole, profile: String, grant: Budget) {
        self.header.last_run += 1;
        let (run_id, now) = (RunId(self.header.last_run), self.now);
        let card = self.edit(id);
        let (view, is_work) = (&mut card.view, role == RunRole::Work);
        let in_worktree = view.workspace_kind == WorkspaceKind::Worktree;
        let placement = Placement {
            profile: profile.clone(),
            model: view.model.clone().filter(|_| is_work),
            provider: view.provider.clone().filter(|_| is_work),
            folder: view.workspace_path.clone(),
            parents: if in_worktree { view.parents.clone() } else { Vec::new() },
        };
        let open = OpenRun {
            resumes: card.author.clone().filter(|author| is_work && author.placement == placement),
            placement,
            check: view.check.clone(),
            grant,
            told: card.comments.len(),
            ..OpenRun::default()
        };
        let run = CardRun {
            id: run_id,
            profile: Some(profile),
            status: "running".into(),
            started_at: now,
            role,
            ..CardRun::default()
        };
        view.current_run_id = Some(run_id);
        view.started_at.get_or_insert(now);
        if is_work {
            view.status = CardStatus::Running;
        }
        card.runs.push(RunRecord { view: run, open: Some(Box::new(open)) });
        self.emit(id, CardEventKind::CLAIMED, json!({"run_id": run_id, "role": role}));
    }

    /// Adds a run that stands for what a person did.
    pub(super) fn add_entry(
        &mut self,
        id: &CardId,
        role: RunRole,
        outcome: RunOutcome,
    ) -> &mut CardRun {
        self.header.last_run += 1;
        let view = CardRun {
            id: RunId(self.header.last_run),
            profile: match role {
                RunRole::Work => self[id].view.assignee.clone(),
                RunRole::Review => Some(PERSON.into()),
            },
            status: outcome.to_string(),
            outcome: Some(outcome),
            started_at: self.now,
            ended_at: Some(self.now),
            role,
            ..CardRun::default()
        };
        &mut self.edit(id).runs.push_mut(RunRecord { view, open: None }).view
    }

    pub fn pending_work(&self) -> Vec<PendingWork> {
        let mut all = Vec::new();
        for (id, card) in &self.cards {
            match card.open_run() {
                // A run that has not begun is work that a stop has held up.
                Some((run, open))
                    if self.is_held(card)
                        && run.subagent_id.is_none()
                        && open.stopping.is_none() => {}
                Some((run, _)) => all.push(PendingWork::Run(id.clone(), run.id)),
                None if card.to_discard.is_empty() => {}
                None => all.push(PendingWork::Discard(id.clone())),
            }
            all.extend(card.landing_request.as_ref().map(|_| PendingWork::Land));
            if card.planning.is_some() && !self.stopped.contains(id) {
                all.push(PendingWork::Plan(id.clone()));
            }
        }
        all
    }

    /// Records the session of the open run before its subagent starts, so that the subagent's first
    /// call is known to be this card's. Returns false if the run is no longer wanted.
    pub fn note_session(&mut self, id: &CardId, session: SessionId, folder: PathBuf) -> bool {
        let card = self.edit(id);
        if card.view.workspace_kind == WorkspaceKind::Scratch {
            card.view.workspace_path = Some(folder.clone());
        }
        let Some((run, open)) = card.open_run_mut().filter(|(_, open)| open.stopping.is_none())
        else {
            return false;
        };
        (run.session_id, open.placement.folder) = (Some(session), Some(folder));
        true
    }

    pub fn note_subagent(&mut self, id: &CardId, subagent_id: AgentId) {
        let card = self.edit(id);
        let Some((run, open)) = card.open_run_mut() else { return };
        run.subagent_id = Some(subagent_id.clone());
        let worker = Worker {
            profile: open.placement.profile.clone(),
            session_id: run.session_id.clone().unwrap_or_default(),
            subagent_id,
        };
        let (placement, check) = (open.placement.clone(), open.check.clone());
        let author = Author { worker: worker.clone(), placement, check, told: open.told };
        if run.role == RunRole::Work {
            card.author = Some(author);
        }
        card.view.worker = Some(worker.clone());
        self.emit(id, CardEventKind::SPAWNED, json!(worker));
    }

    pub fn note_pause(&mut self, id: &CardId, why: Option<String>) {
        if self[id].open_run().is_none_or(|(run, _)| run.paused == why) {
            return;
        }
        self.edit(id).open_run_mut().into_iter().for_each(|(run, _)| run.paused = why.clone());
        match why {
            Some(why) => self.emit(id, CardEventKind::PAUSED, json!({"reason": why})),
            None => self.emit(id, CardEventKind::RESUMED, Value::Null),
        }
    }

    pub fn is_held(&self, card: &CardRecord) -> bool {
        card.view.held || self.stopped.contains(&card.view.id)
    }

    pub(super) fn held_cards(&self, board: &str) -> Vec<CardId> {
        let held = self.cards.values().filter(|it| it.view.board == board && self.is_held(it));
        held.map(|card| card.view.id.clone()).collect()
    }

    /// Holds the cards that wait to be worked on or reviewed by a profile, and returns them.
    pub fn hold(&mut self, profile: &str) -> Vec<CardId> {
        let waits = |card: &&Card| match card.status {
            _ if card.held || card.current_run_id.is_some() => false,
            CardStatus::Todo | CardStatus::Ready => card.assignee.as_deref() == Some(profile),
            CardStatus::Review => card.reviewer.as_deref() == Some(profile),
            _ => false,
        };
        let cards = self.cards.values().map(|card| &card.view).filter(waits);
        let ids = Vec::from_iter(cards.map(|card| card.id.clone()));
        for id in &ids {
            self.edit(id).view.held = true;
            self.emit(id, CardEventKind::HELD, Value::Null);
        }
        ids
    }

    pub(super) fn release(&mut self, id: &CardId) {
        if self[id].view.held {
            self.edit(id).view.held = false;
            self.emit(id, CardEventKind::RELEASED, Value::Null);
        }
    }

    /// Lifts the hold of a stop from a card that a person has moved, and from all that waits for it.
    pub(super) fn set_going(&mut self, id: &CardId) {
        let mut lifted = BTreeSet::from([id.clone()]);
        while lifted.iter().fold(false, |any, id| self.stopped.remove(id) | any) {
            let follows = |id: &&CardId| {
                let parents = self.cards.get(*id).map(|card| &card.view.parents[..]);
                parents.unwrap_or_default().iter().any(|parent| lifted.contains(parent))
            };
            lifted = self.stopped.iter().filter(follows).cloned().collect();
        }
    }

    /// Lets all start that a stop of the daemon has held up.
    pub fn end_stop(&mut self) {
        self.stopped.clear();
    }
}
