//! Cards that are made as one group, whose first card stands for the others.

use hermes_proto::error::Error;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::CardStatus;
use hermes_proto::methods::CreateCards;

use super::{CardOrigin, Kanban, Principal, filled};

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
