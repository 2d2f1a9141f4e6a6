//! The chats that follow cards: which events they hear of, and how far each has been told.

use hermes_proto::error::Error;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::{CardEvent, CardEventKind, CardSubscription, PERSON};
use hermes_proto::methods::{CardDiagnostics, FollowingChat, SetCardSubscription};

use super::{Kanban, Principal};

/// Whether a card goes no further by itself after this event. A failure that is retried is none.
pub fn is_ending(event: &CardEvent) -> bool {
    let endings = [
        CardEventKind::COMPLETED,
        CardEventKind::BLOCKED,
        CardEventKind::BLOCK_LOOP_DETECTED,
        CardEventKind::GAVE_UP,
        CardEventKind::LANDED,
        CardEventKind::LANDING_FAILED,
    ];
    let is_for_person = event.payload.as_ref().is_some_and(|it| it["reviewer"] == PERSON);
    endings.contains(&event.kind)
        || (event.kind == CardEventKind::REVIEW_REQUESTED && is_for_person)
}

impl Kanban {
    /// A worker's word counts for nothing here, since it could send the board's texts to any chat.
    pub fn add_followers(
        &mut self,
        by: &Principal,
        ids: &[CardId],
        chats: &[FollowingChat],
    ) -> Result<(), Error> {
        for chat in chats.iter().filter(|_| by.card().is_none()) {
            for id in ids {
                self.set_chat(&SetCardSubscription {
                    task_id: id.clone(),
                    target: chat.target.clone(),
                    notifier_profile: Some(chat.notifier_profile.clone()),
                    ..SetCardSubscription::default()
                })?;
            }
        }
        Ok(())
    }

    /// The subscriptions with an ending to be told, each with the id of its card's last ending.
    pub fn unheard(&self, is_own: impl Fn(Option<&str>) -> bool) -> Vec<(CardSubscription, u64)> {
        let mut unheard = Vec::new();
        for card in self.cards.values() {
            let Some(last) = card.last_ending else { continue };
            let chats = card.chats.iter().filter(|chat| {
                chat.last_event_id < last.event && is_own(chat.notifier_profile.as_deref())
            });
            unheard.extend(chats.map(|chat| (chat.clone(), last.event)));
        }
        unheard.sort_by_key(|(_, last)| *last);
        unheard
    }

    pub fn outline_of(&self, id: &CardId) -> Option<CardDiagnostics> {
        self.cards.get(id).map(|card| self.outline(card))
    }

    /// A chat that has stopped following meanwhile is not brought back.
    pub fn note_told(&mut self, told: &CardSubscription) {
        let is_same = |it: &CardSubscription| {
            (it.platform, &it.chat_id, &it.thread_id)
                == (told.platform, &told.chat_id, &told.thread_id)
        };
        let card = self.cards.get(&told.task_id);
        if let Some(place) = card.and_then(|card| card.chats.iter().position(is_same)) {
            let chat = &mut self.edit(&told.task_id).chats[place];
            chat.last_event_id = chat.last_event_id.max(told.last_event_id);
        }
    }
}
