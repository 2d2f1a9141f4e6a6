//! Groups of cards: a swarm, which its first card stands for, and a card with the parts that it was
//! split into.

use hermes_proto::error::Error;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::CardStatus;
use hermes_proto::methods::CreateCards;

use super::{CardOrigin, CardRecord, Kanban, Principal, filled};

impl CardRecord {
    /// The swarm's first card, or the card that this one is a part of. What an agent makes is in no
    /// group.
    fn group(&self) -> Option<&CardId> {
        self.view.made_by.as_ref().filter(|_| self.view.session_id.is_none())
    }

    pub(super) fn is_in_group_with(&self, other: &Self) -> bool {
        self.group().is_some_and(|group| *group == other.view.id || Some(group) == other.group())
    }
}

impl Kanban {
    /// The first card is done at once, and the others spend from its budget.
    pub fn create_group(
        &mut self,
        by: &Principal,
        origin: &CardOrigin,
        params: &CreateCards,
    ) -> Result<Vec<CardId>, Error> {
        by.check_is_person("make a group of cards")?;
        let key = params.tasks.first().and_then(|first| filled(&first.idempotency_key));
        if let Some(known) = key.and_then(|key| self.group_with_key(&origin.board, key)) {
            return Ok(known);
        }
        let earlier = self.header.last_card;
        let ids = self.create(by, origin, params)?;
        for id in &ids[1..] {
            if *id != ids[0] && self[id].number > earlier {
                self.edit(id).view.made_by = Some(ids[0].clone());
            }
        }
        self.mark_done(&ids[0]);
        Ok(ids)
    }

    /// The last card of the swarm that this one stands for, or else the card itself.
    pub(super) fn last_of_swarm(&self, id: CardId) -> CardId {
        let members = || self.cards.values().filter(|card| card.group() == Some(&id));
        let is_swarm = members().any(|card| card.view.parents.contains(&id));
        let last = members().filter(|_| is_swarm).max_by_key(|card| card.number);
        last.map_or_else(|| id.clone(), |card| card.view.id.clone())
    }

    /// Whether a later card of its group has yet to judge its work.
    pub(super) fn awaits_its_group(&self, card: &CardRecord) -> bool {
        let is_later = |other: &CardRecord| {
            other.view.status.is_open()
                && card.is_in_group_with(other)
                && self.ancestors(&other.view.id).iter().any(|it| it.view.id == card.view.id)
        };
        self.cards.values().any(|other| is_later(other))
    }

    fn group_with_key(&self, board: &str, key: String) -> Option<Vec<CardId>> {
        let key = Some(key);
        let mut listed = self.cards_of(board).filter(|it| it.view.status != CardStatus::Archived);
        let first = &listed.find(|card| card.idempotency_key == key)?.view.id;
        let mut group =
            Vec::from_iter(self.cards_of(board).filter(|card| {
                card.view.id == *first || card.view.made_by.as_ref() == Some(first)
            }));
        group.sort_by_key(|card| card.number);
        Some(group.iter().map(|card| card.view.id.clone()).collect())
    }
}
