//! Taking in cards that were made elsewhere, with their past. None of them starts by itself.

use std::collections::HashMap;

use hermes_proto::error::Error;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::*;
use hermes_proto::methods::{CardsImported, ImportedCard};
use hermes_proto::text::one_line;
use serde_json::Value;

use super::boards::checked_slug;
use super::{CardRecord, CommentRecord, Kanban, RunRecord};

impl Kanban {
    pub fn import(
        &mut self,
        board: &Board,
        tasks: Vec<ImportedCard>,
        environment: Option<String>,
    ) -> Result<CardsImported, Error> {
        let slug = checked_slug(&board.slug)?;
        if !self.header.boards.contains_key(&slug) {
            let new = Board {
                slug: slug.clone(),
                name: Some(board.name.clone())
                    .filter(|name| !name.is_empty())
                    .unwrap_or_else(|| self.board(&slug).name),
                counts: Default::default(),
                total: 0,
                archived: board.archived && slug != DEFAULT_BOARD,
                ..board.clone()
            };
            self.header.boards.insert(slug.clone(), new);
        }
        let (mut result, mut links) = (CardsImported::default(), Vec::new());
        for mut task in tasks {
            let id = task.task.id.clone();
            if !is_plain_id(&id) {
                return Err(Error::invalid(format!("`{}` is no id", one_line(id.as_str(), 70))));
            }
            if let Some(known) = self.cards.get(&id) {
                result.skipped += 1;
                result.notes.extend((known.view.board != slug).then(|| {
                    format!("{id} was left out, since the board `{}` has that id", known.view.board)
                }));
                continue;
            }
            result.imported += 1;
            result.held += usize::from(task.task.status.is_open());
            links.push((id, std::mem::take(&mut task.task.parents)));
            self.import_card(&slug, task, environment.clone());
        }
        let mut has_children = std::collections::HashSet::new();
        for (child, parents) in links {
            for parent in parents {
                let is_known = self.cards.get(&parent).is_some_and(|it| it.view.board == slug);
                // Only a card that another waits for can be part of a cycle.
                let may_loop = parent == child || has_children.contains(&child);
                if !is_known || (may_loop && self.check_no_cycle(&parent, &child).is_err()) {
                    let parent = one_line(parent.as_str(), 70);
                    result.notes.push(format!("the link from {parent} to {child} was left out"));
                    continue;
                }
                self.add_parent(&parent, &child);
                has_children.insert(parent);
            }
        }
        Ok(result)
    }

    fn import_card(&mut self, board: &str, task: ImportedCard, environment: Option<String>) {
        let ImportedCard {
            task,
            idempotency_key,
            comments,
            events,
            runs,
            attachments,
            subscriptions,
        } = task;
        let id = &task.id.clone();
        let view = Card {
            status: if task.status == CardStatus::Running {
                CardStatus::Ready
            } else {
                task.status
            },
            board: board.into(),
            held: task.status.is_open(),
            made_by: None,
            current_run_id: None,
            worker: None,
            unlanded: false,
            landing: None,
            ..task
        };
        let mut card = CardRecord { view, idempotency_key, environment, ..CardRecord::default() };
        card.comments =
            comments.into_iter().map(|view| CommentRecord { view, run: None }).collect();
        let mut run_ids = HashMap::new();
        for mut view in runs {
            self.header.last_run += 1;
            run_ids.insert(view.id, RunId(self.header.last_run));
            (view.id, view.session_id, view.subagent_id) =
                (RunId(self.header.last_run), None, None);
            if view.ended_at.is_none() {
                (view.ended_at, view.outcome) = (Some(self.now), Some(RunOutcome::Reclaimed));
                view.status = RunOutcome::Reclaimed.to_string();
            }
            card.runs.push(RunRecord { view, open: None });
        }
        self.insert(card);
        for CardEvent { kind, payload, created_at, run_id, .. } in events {
            self.emit(id, kind, payload.unwrap_or_default());
            if let Some(event) = self.events.last_mut() {
                event.created_at = created_at;
                event.run_id = run_id.and_then(|run| run_ids.get(&run).copied());
            }
        }
        // Its past is no news, to a chat or in a report.
        self.edit(id).last_ending = None;
        self.emit(id, CardEventKind::IMPORTED, Value::Null);
        self.import_belongings(id, attachments, subscriptions);
    }

    fn import_belongings(
        &mut self,
        id: &CardId,
        attachments: Vec<Attachment>,
        chats: Vec<CardSubscription>,
    ) {
        for attachment in attachments {
            self.header.last_attachment += 1;
            let own =
                Attachment { id: self.header.last_attachment, task_id: id.clone(), ..attachment };
            self.edit(id).attachments.push(own);
        }
        // A chat has heard of the card's past already.
        let last_event_id = self.header.last_event;
        let own = |chat| CardSubscription { task_id: id.clone(), last_event_id, ..chat };
        self.edit(id).chats = chats.into_iter().map(own).collect();
    }
}

/// Whether an id is fit to be the name of a folder.
pub fn is_plain_id(id: &CardId) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    (1..=64).contains(&id.as_str().len()) && id.as_str().bytes().all(plain)
}
