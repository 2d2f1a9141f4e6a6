//! Following a profile that has been renamed, or a project that has been moved.

use std::path::Path;

use hermes_proto::ids::CardId;
use hermes_proto::kanban::CardEventKind;
use serde_json::Value;

use super::{CardRecord, Kanban};

impl Kanban {
    /// The cards of all boards that work in this folder.
    pub fn cards_in<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a CardRecord> {
        let cards = self.cards.values().map(|card| &**card);
        cards.filter(move |card| card.view.workspace_path.as_deref() == Some(folder))
    }

    /// A card that is at work keeps the folder of its run.
    pub fn follow_project(&mut self, old: &Path, new: &Path) {
        let cards = self.cards_in(old).filter(|card| card.open_run().is_none());
        for id in Vec::from_iter(cards.map(|card| card.view.id.clone())) {
            self.edit(&id).view.workspace_path = Some(new.into());
            self.emit(&id, CardEventKind::EDITED, Value::Null);
        }
    }

    pub fn follow_profile(&mut self, old: &str, new: &str) {
        let names_it = |card: &CardRecord| profiles(&mut card.clone()).any(|name| *name == old);
        let cards = self.cards.iter().filter(|(_, card)| names_it(card));
        let ids: Vec<CardId> = cards.map(|(id, _)| id.clone()).collect();
        for id in ids {
            profiles(self.edit(&id)).filter(|name| *name == old).for_each(|it| *it = new.into());
            self.emit(&id, CardEventKind::EDITED, Value::Null);
        }
    }
}

/// Each place where a card names a profile, except in a run that is still open.
fn profiles(card: &mut CardRecord) -> impl Iterator<Item = &mut String> {
    let CardRecord { view, runs, author, holder, former_holders, to_discard, chats, .. } = card;
    let workers = view.worker.iter_mut().chain(holder).chain(former_holders).chain(to_discard);
    let authors = author.iter_mut();
    let ended = runs.iter_mut().filter(|run| run.open.is_none());
    workers
        .map(|worker| &mut worker.profile)
        .chain(authors.flat_map(|it| [&mut it.worker.profile, &mut it.placement.profile]))
        .chain(ended.filter_map(|run| run.view.profile.as_mut()))
        .chain(chats.iter_mut().filter_map(|chat| chat.notifier_profile.as_mut()))
        .chain(view.landing.iter_mut().filter_map(|landing| landing.profile.as_mut()))
        .chain(&mut view.assignee)
        .chain(&mut view.reviewer)
}
