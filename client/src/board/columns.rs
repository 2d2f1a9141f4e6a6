//! The cards of a board by status, and the selection among them. Only the first cards of each
//! column are listed, so a large board costs no more than a small one.

use std::collections::BTreeMap;

use anyhow::Result;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{Card, CardStatus, StatusCounts};
use hermes_proto::methods::{CardOrder, ListCards};
use tokio::time::Instant;

use super::BoardScreen;
use crate::daemon::Daemon;

pub const FIRST_CARDS: usize = 100;

/// One listing of a board.
pub struct Columns {
    pub board: String,
    cards: BTreeMap<CardStatus, Vec<Card>>,
    pub counts: StatusCounts,
    /// How many cards of each column were asked for; none for all.
    limit: Option<usize>,
    pub last_event_id: u64,
    pub listed_at: Instant,
    /// A card that was just made, and is selected once it is listed.
    pub awaited: Option<CardId>,
}

impl Columns {
    pub async fn fetch(
        daemon: &Daemon,
        board: Option<String>,
        limit: Option<usize>,
    ) -> Result<Self> {
        let all =
            ListCards { board, brief: Some(true), limit_per_status: limit, ..Default::default() };
        let (status, sort) = (Some(CardStatus::Done), Some(CardOrder::Updated));
        let done = ListCards { status, sort, ..all.clone() };
        let (all, done) = tokio::try_join!(daemon.cards(all), daemon.cards(done))?;
        let mut cards = BTreeMap::from([(CardStatus::Done, done.tasks)]);
        for card in all.tasks.into_iter().filter(|card| card.status != CardStatus::Done) {
            cards.entry(card.status).or_default().push(card);
        }
        // The earlier of the two, so that a change between the listings still comes as an event.
        let last_event_id = all.last_event_id.min(done.last_event_id);
        let (board, counts, listed_at) = (all.board, all.counts, Instant::now());
        Ok(Self { board, cards, counts, limit, last_event_id, listed_at, awaited: None })
    }

    pub fn count(&self, status: CardStatus) -> usize {
        self.counts.get(&status).copied().unwrap_or_default()
    }

    pub fn has_at_least(&self, wanted: Option<usize>) -> bool {
        let most = self.counts.values().copied().max().unwrap_or_default();
        self.limit.is_none_or(|limit| limit >= wanted.unwrap_or(usize::MAX).min(most))
    }

    /// The columns that are shown: those with cards, and the three that every card passes through.
    pub fn statuses(&self) -> Vec<CardStatus> {
        use CardStatus::*;
        let all = CardStatus::ALL.iter().copied();
        all.filter(|&it| matches!(it, Ready | Running | Done) || self.count(it) > 0).collect()
    }

    pub fn find(&self, id: &CardId) -> Option<&Card> {
        self.cards.values().flatten().find(|card| card.id == *id)
    }
}

impl BoardScreen {
    /// The cards of a column that fit the search.
    pub(super) fn column(&self, status: CardStatus) -> Vec<&Card> {
        let fits = |card: &&Card| {
            let texts =
                [&*card.title, card.id.as_str(), card.assignee.as_deref().unwrap_or_default()];
            self.filter.is_empty()
                || texts.iter().any(|it| it.to_lowercase().contains(&self.filter))
        };
        self.columns.cards.get(&status).into_iter().flatten().filter(fits).collect()
    }

    pub(super) fn replace_columns(&mut self, columns: Columns) {
        let awaited = std::mem::replace(&mut self.columns, columns).awaited;
        if self.columns.has_at_least(None) && std::mem::take(&mut self.selection.wants_last) {
            self.select(self.selection.status, usize::MAX);
        }
        match awaited.as_ref().and_then(|id| self.columns.find(id)) {
            Some(_) => self.selection.card = awaited,
            None if self.is_stale => self.columns.awaited = awaited,
            None => {}
        }
    }

    /// Finds the selected card again. If it has gone, a neighbour is selected.
    pub(super) fn settle_selection(&mut self) {
        let card = self.selection.card.as_ref().and_then(|id| self.columns.find(id));
        let place = card.and_then(|card| {
            Some((card.status, self.column(card.status).iter().position(|it| it.id == card.id)?))
        });
        let (status, row) = place.unwrap_or((self.selection.status, self.selection.row));
        let has_cards = |status: &CardStatus| !self.column(*status).is_empty();
        let filled = [status].into_iter().chain(self.columns.statuses()).find(has_cards);
        self.select(filled.unwrap_or(CardStatus::Ready), row);
    }

    /// Selects that row of a column, or its last one.
    pub(super) fn select(&mut self, status: CardStatus, row: usize) {
        let cards = self.column(status);
        let row = row.min(cards.len().saturating_sub(1));
        self.selection.card = cards.get(row).map(|card| card.id.clone());
        (self.selection.status, self.selection.row) = (status, row);
    }

    /// Moves to the next column on one side that has cards.
    pub(super) fn select_column(&mut self, rightwards: bool) {
        let mut others = self.columns.statuses();
        others.retain(|status| !self.column(*status).is_empty());
        let next = match rightwards {
            true => others.into_iter().find(|status| *status > self.selection.status),
            false => others.into_iter().rfind(|status| *status < self.selection.status),
        };
        if let Some(status) = next {
            self.select(status, self.selection.row);
        }
    }

    /// The open card, or else the selected one.
    pub(super) fn current_card(&self) -> Option<&Card> {
        match &self.open {
            Some(open) => open.detail.as_ref().map(|it| &it.task).or(self.columns.find(&open.id)),
            None => self.columns.find(self.selection.card.as_ref()?),
        }
    }
}
