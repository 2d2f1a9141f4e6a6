//! The rules of the board: which card may move where, who may move it, and which run starts next.
//!
//! A command changes the state in memory. Its caller then saves [`Kanban::batch`] and calls
//! [`Kanban::commit`], or [`Kanban::roll_back`] if the command or the save has failed.

mod boards;
mod briefing;
mod budgets;
mod create;
mod diagnostics;
mod dispatch;
mod edits;
mod endings;
mod followers;
mod groups;
mod import;
mod landing;
mod moves;
mod planning;
mod queries;
mod records;
mod relocation;
mod report;
mod rights;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;

use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{CardEvent, CardEventKind, CardStatus, MAX_TEXT_BYTES};
use hermes_proto::text::one_line;
use serde_json::Value;

pub use self::briefing::steer_text;
pub use self::create::CardOrigin;
pub use self::dispatch::PendingWork;
pub use self::endings::RunReport;
pub use self::followers::is_ending;
pub use self::import::is_plain_id;
pub use self::planning::{PlannedWork, Planning};
pub use self::records::*;
pub use self::rights::{BoardAgent, Principal};

/// All boards of a user, with their cards.
#[derive(Default)]
pub struct Kanban {
    header: BoardHeader,
    cards: BTreeMap<CardId, Arc<CardRecord>>,
    pub settings: BoardSettings,
    /// The time of the present command.
    pub now: i64,
    /// The cards that were waiting when the daemon was stopped, until a person sets them going.
    stopped: BTreeSet<CardId>,
    saved_header: BoardHeader,
    /// Each card that the present command has changed, as it was before.
    originals: BTreeMap<CardId, Option<Arc<CardRecord>>>,
    events: Vec<CardEvent>,
}

/// What the config and the profiles on disk mean for the board.
#[derive(Clone, Default)]
pub struct BoardSettings {
    pub max_in_progress: usize,
    pub max_in_progress_per_profile: Option<usize>,
    pub failure_limit: u32,
    pub default_assignee: Option<String>,
    pub profiles: BTreeSet<String>,
}

/// What one command has changed, which is saved whole or not at all.
pub struct BoardBatch {
    pub header: BoardHeader,
    /// None stands for a card that was deleted.
    pub cards: Vec<(CardId, Option<Arc<CardRecord>>)>,
    pub events: Vec<CardEvent>,
}

impl Kanban {
    /// With `was_stopped`, no card that is here already starts until a person says so.
    pub fn new(header: BoardHeader, cards: Vec<CardRecord>, was_stopped: bool) -> Self {
        let waiting = cards.iter().filter(|card| was_stopped && card.view.status.is_open());
        Self {
            stopped: waiting.map(|card| card.view.id.clone()).collect(),
            cards: cards.into_iter().map(|card| (card.view.id.clone(), Arc::new(card))).collect(),
            saved_header: header.clone(),
            header,
            ..Self::default()
        }
    }

    /// None if the command has changed nothing that is stored.
    pub fn batch(&mut self) -> Option<BoardBatch> {
        if self.originals.is_empty() && self.header == self.saved_header {
            return None;
        }
        let cards = self.originals.keys().map(|id| (id.clone(), self.cards.get(id).cloned()));
        Some(BoardBatch {
            header: self.header.clone(),
            cards: cards.collect(),
            events: std::mem::take(&mut self.events),
        })
    }

    pub fn commit(&mut self) {
        self.saved_header = self.header.clone();
        self.originals.clear();
    }

    pub fn roll_back(&mut self) {
        self.header = self.saved_header.clone();
        self.events.clear();
        for (id, original) in std::mem::take(&mut self.originals) {
            match original {
                Some(card) => self.cards.insert(id, card),
                None => self.cards.remove(&id),
            };
        }
    }

    pub fn get(&self, id: &CardId) -> Option<&Arc<CardRecord>> {
        self.cards.get(id)
    }

    pub fn last_event_id(&self) -> u64 {
        self.header.last_event
    }

    /// The card that an id or a unique prefix stands for. It must be on `board`, if one is named.
    pub fn find(&self, board: Option<&str>, prefix: &CardId) -> Result<CardId, Error> {
        let fits = |(id, _): &(&CardId, _)| id.as_str().starts_with(prefix.as_str());
        let mut found = self.cards.range(prefix..).take_while(fits);
        let shown = || one_line(prefix.as_str(), 40);
        let Some((id, card)) = found.next().filter(|_| !prefix.as_str().is_empty()) else {
            let error = Error::new(Kind::NotFound, format!("unknown card `{}`", shown()));
            return Err(error.with_hint("kanban list", "shows them"));
        };
        if id != prefix && found.next().is_some() {
            let cause = format!("`{}` stands for several cards; give more of the id", shown());
            return Err(Error::new(Kind::AmbiguousId, cause));
        }
        match board.map(|board| self.board_named(Some(board))).transpose()? {
            Some(board) if board != card.view.board => Err(Error::invalid(format!(
                "{id} is on the board `{}`, not on `{board}`",
                card.view.board
            ))),
            _ => Ok(id.clone()),
        }
    }

    fn edit(&mut self, id: &CardId) -> &mut CardRecord {
        let card = self.cards.get_mut(id).expect("the id has been looked up");
        self.originals.entry(id.clone()).or_insert_with(|| Some(card.clone()));
        Arc::make_mut(card)
    }

    fn insert(&mut self, mut card: CardRecord) {
        self.header.last_card += 1;
        card.number = self.header.last_card;
        self.originals.entry(card.view.id.clone()).or_insert(None);
        self.cards.insert(card.view.id.clone(), Arc::new(card));
    }

    fn remove(&mut self, id: &CardId) {
        let card = self.cards.remove(id);
        self.originals.entry(id.clone()).or_insert(card);
    }

    fn emit(&mut self, id: &CardId, kind: CardEventKind, payload: Value) {
        self.header.last_event += 1;
        let (number, created_at) = (self.header.last_event, self.now);
        let card = self.edit(id);
        card.last_event = number;
        let event = CardEvent {
            id: number,
            board: card.view.board.clone(),
            task_id: id.clone(),
            kind,
            payload: Some(payload).filter(|payload| !payload.is_null()),
            created_at,
            run_id: card.view.current_run_id,
            status: card.view.status,
            assignee: card.view.assignee.clone(),
            tenant: card.view.tenant.clone(),
        };
        if is_ending(&event) {
            card.last_ending = Some(LastEnding { event: number, at: created_at });
        }
        self.events.push(event);
    }

    fn set_status(&mut self, id: &CardId, status: CardStatus) {
        let view = &mut self.edit(id).view;
        (view.status, view.reason, view.block_kind) = (status, None, None);
        view.held &= status.is_open();
    }

    /// Makes a card ready, or lets it wait for its parents.
    fn requeue(&mut self, id: &CardId) {
        let waits = self.open_parents(&self[id]).next().is_some();
        self.set_status(id, if waits { CardStatus::Todo } else { CardStatus::Ready });
    }

    fn open_parents<'a>(&'a self, card: &'a CardRecord) -> impl Iterator<Item = &'a CardRecord> {
        let parents = card.view.parents.iter().filter_map(|id| self.cards.get(id));
        parents.map(|parent| &**parent).filter(|parent| !parent.lets_children_start())
    }

    fn children(&self, id: &CardId) -> Vec<CardId> {
        let children = self.cards.values().filter(|card| card.view.parents.contains(id));
        children.map(|card| card.view.id.clone()).collect()
    }

    /// All that a card waits for, directly or not, each behind its own parents.
    pub fn ancestors(&self, id: &CardId) -> Vec<&CardRecord> {
        let (mut ordered, mut seen) = (Vec::new(), BTreeSet::new());
        let mut open = Vec::from_iter(self[id].view.parents.iter().rev().map(|id| (id, false)));
        while let Some((id, is_next)) = open.pop() {
            let Some(card) = self.cards.get(id) else { continue };
            if is_next {
                ordered.push(&**card);
            } else if seen.insert(id) {
                open.push((id, true));
                open.extend(card.view.parents.iter().rev().map(|id| (id, false)));
            }
        }
        ordered
    }
}

impl Index<&CardId> for Kanban {
    type Output = CardRecord;

    fn index(&self, id: &CardId) -> &CardRecord {
        &self.cards[id]
    }
}

fn wrong_state(cause: String) -> Error {
    Error::new(Kind::WrongState, cause)
}

/// None for a text that is absent or blank.
fn filled(text: &Option<String>) -> Option<String> {
    text.clone().filter(|text| !text.trim().is_empty())
}

fn check_size(what: &str, text: Option<&str>, limit: usize) -> Result<(), Error> {
    if text.is_some_and(|text| text.len() > limit) {
        let cause = format!("the {what} is over the limit of {limit} bytes; attach a file instead");
        return Err(Error::new(Kind::TooLarge, cause));
    }
    Ok(())
}

/// Refuses what a run or a person may not leave on a card.
fn check_handoff(texts: [&Option<String>; 2], metadata: &Option<Value>) -> Result<(), Error> {
    for (what, text) in ["result", "summary"].into_iter().zip(texts) {
        check_size(what, text.as_deref(), MAX_TEXT_BYTES)?;
    }
    if metadata.as_ref().is_some_and(|metadata| !metadata.is_object()) {
        return Err(Error::invalid("the metadata must be a JSON object"));
    }
    check_size("metadata", metadata.as_ref().map(Value::to_string).as_deref(), MAX_TEXT_BYTES)
}
