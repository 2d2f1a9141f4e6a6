//! Changes to a card that are no move: its fields, links, comments, attachments and chats.

use hermes_proto::error::{Error, Kind};
use hermes_proto::gateway::Target;
use hermes_proto::ids::CardId;
use hermes_proto::kanban::*;
use hermes_proto::methods::{EditCard, LinkCards, SetCardSubscription};
use serde_json::{Value, json};

use super::create::check_title;
use super::{CommentRecord, Kanban, Principal, check_handoff, check_size, filled, wrong_state};

/// A card is saved whole at each change, so what it can gather is bounded.
const MAX_COMMENT_BYTES_OF_A_CARD: usize = 4 << 20;
const MAX_ATTACHMENTS: usize = 1000;

impl Kanban {
    pub fn edit_card(&mut self, params: &EditCard) -> Result<CardId, Error> {
        let id = &self.find(params.board.as_deref(), &params.task_id)?;
        self.check_edit(id, params)?;
        let before = self[id].view.clone();
        let view = &mut self.edit(id).view;
        params.title.iter().for_each(|title| view.title = title.trim().to_owned());
        for (field, given) in [
            (&mut view.body, &params.body),
            (&mut view.assignee, &params.assignee),
            (&mut view.tenant, &params.tenant),
            (&mut view.reviewer, &params.reviewer),
            (&mut view.check, &params.check),
            (&mut view.model, &params.model),
            (&mut view.provider, &params.provider),
            (&mut view.result, &params.result),
        ] {
            if given.is_some() {
                *field = filled(given);
            }
        }
        view.priority = params.priority.unwrap_or(view.priority);
        view.workspace_path = params.workspace_path.clone().or(view.workspace_path.take());
        if let Some(budget) = params.budget {
            view.budget = budget.or(view.budget.unwrap_or_default()).in_force().if_any();
        }
        view.tokens += params.tokens.unwrap_or_default();
        let after = view.clone();
        if params.summary.is_some() || params.metadata.is_some() || params.result.is_some() {
            self.correct_report(id, params);
        }
        self.restart_if_outdated(id, &before);
        if (&before.title, &before.body) != (&after.title, &after.body) && !self[id].runs.is_empty()
        {
            let body = after.body.as_deref().unwrap_or_default();
            let text = format!("The card now reads:\n{}\n\n{body}", after.title);
            self.add_comment(&Principal::Person, id, text.trim_end().to_owned(), &None);
        }
        if params.assignee.is_some() {
            self.edit(id).counts.failures = 0;
            let payload = json!({"assignee": after.assignee, "reason": params.reason});
            self.emit(id, CardEventKind::ASSIGNED, payload);
        }
        if params.specified == Some(true) {
            self.requeue(id);
            self.emit(id, CardEventKind::SPECIFIED, Value::Null);
        } else if params.assignee.is_none() {
            self.emit(id, CardEventKind::EDITED, Value::Null);
        }
        Ok(id.clone())
    }

    fn check_edit(&self, id: &CardId, params: &EditCard) -> Result<(), Error> {
        params.title.as_deref().map(check_title).transpose()?;
        for (what, text) in [("body", &params.body), ("check", &params.check)] {
            check_size(what, text.as_deref(), MAX_TEXT_BYTES)?;
        }
        check_size("tenant", params.tenant.as_deref(), MAX_TITLE_BYTES)?;
        check_size("reason", params.reason.as_deref(), MAX_TEXT_BYTES)?;
        check_handoff([&params.result, &params.summary], &params.metadata)?;
        filled(&params.assignee).map(|name| self.check_profile("assignee", &name)).transpose()?;
        let reviewer = filled(&params.reviewer);
        reviewer.map(|name| self.check_reviewer(&Principal::Person, &name)).transpose()?;
        params.budget.unwrap_or_default().check().map_err(|it| Error::invalid(it.to_string()))?;
        if params.specified == Some(true) {
            self.check_in_triage(id)?;
        }
        let Card { status, workspace_kind, .. } = self[id].view;
        let reports = params.result.is_some() || params.summary.is_some();
        if (reports || params.metadata.is_some()) && status.is_open() {
            return Err(wrong_state(format!("{id} is {status}, so it has no result to edit")));
        }
        if params.workspace_path.is_some() && workspace_kind == WorkspaceKind::Scratch {
            return Err(Error::invalid(format!("{id} works in a folder of the board's")));
        }
        Ok(())
    }

    pub(super) fn check_in_triage(&self, id: &CardId) -> Result<(), Error> {
        match self[id].view.status {
            CardStatus::Triage => Ok(()),
            status => Err(wrong_state(format!("{id} is {status}, not in triage"))),
        }
    }

    fn correct_report(&mut self, id: &CardId, params: &EditCard) {
        if self[id].runs_of(RunRole::Work).next().is_none() {
            self.add_entry(id, RunRole::Work, RunOutcome::Completed);
        }
        let mut runs = self.edit(id).runs.iter_mut().map(|run| &mut run.view);
        if let Some(run) = runs.rfind(|run| run.role == RunRole::Work) {
            run.summary = filled(&params.summary).or(filled(&params.result)).or(run.summary.take());
            run.metadata = params.metadata.clone().or(run.metadata.take());
        }
    }

    /// Stops a run whose terms have changed. The next goes on from its work.
    fn restart_if_outdated(&mut self, id: &CardId, before: &Card) {
        let Some((run, _)) = self[id].open_run() else { return };
        let now = &self[id].view;
        let is_outdated = match run.role {
            RunRole::Review => before.reviewer != now.reviewer,
            RunRole::Work => {
                (&before.assignee, &before.check, &before.workspace_path)
                    != (&now.assignee, &now.check, &now.workspace_path)
                    || (&before.model, &before.provider) != (&now.model, &now.provider)
            }
        };
        if is_outdated || before.budget != now.budget {
            self.reclaim(id);
        }
    }

    /// Returns the parent and the child.
    pub fn link(&mut self, by: &Principal, params: &LinkCards) -> Result<Vec<CardId>, Error> {
        let child = &self.find(params.board.as_deref(), &params.child_id)?;
        let parent = &self.find(Some(&self[child].view.board), &params.parent_id)?;
        self.check_may_change(by, child)?;
        let payload = json!({"parent": parent, "child": child});
        let is_linked = self[child].view.parents.contains(parent);
        if params.remove == Some(true) {
            if !is_linked {
                let cause = format!("{child} does not wait for {parent}");
                return Err(Error::new(Kind::NotFound, cause));
            }
            self.edit(child).view.parents.retain(|id| id != parent);
            self.emit(child, CardEventKind::UNLINKED, payload);
        } else if !is_linked {
            self.check_no_cycle(parent, child)?;
            self.add_parent(parent, child);
            if self[child].view.status == CardStatus::Ready {
                self.requeue(child);
            }
            self.emit(child, CardEventKind::LINKED, payload);
        }
        Ok(vec![parent.clone(), child.clone()])
    }

    pub(super) fn check_no_cycle(&self, parent: &CardId, child: &CardId) -> Result<(), Error> {
        if parent == child || self.ancestors(parent).iter().any(|card| card.view.id == *child) {
            let cause = format!("that makes a cycle, in which {child} would wait for itself");
            return Err(Error::invalid(cause));
        }
        Ok(())
    }

    pub(super) fn add_parent(&mut self, parent: &CardId, child: &CardId) {
        if !self[child].view.parents.contains(parent) {
            self.edit(child).view.parents.push(parent.clone());
        }
    }

    pub fn comment(
        &mut self,
        by: &Principal,
        id: &CardId,
        body: &str,
        author: &Option<String>,
    ) -> Result<(), Error> {
        self.check_may_change(by, id)?;
        if body.trim().is_empty() {
            return Err(Error::invalid("the comment is empty"));
        }
        check_size("comment", Some(body), MAX_TEXT_BYTES)?;
        let held: usize = self[id].comments.iter().map(|it| it.view.body.len() + 100).sum();
        if held + body.len() > MAX_COMMENT_BYTES_OF_A_CARD {
            let cause = format!("{id} has 4 MiB of comments; attach a file, or make a new card");
            return Err(Error::new(Kind::TooLarge, cause));
        }
        self.add_comment(by, id, body.trim().to_owned(), author);
        Ok(())
    }

    pub(super) fn add_comment(
        &mut self,
        by: &Principal,
        id: &CardId,
        body: String,
        author: &Option<String>,
    ) {
        let view = Comment { author: by.name(author), body, created_at: self.now };
        let payload = json!({"author": view.author, "len": view.body.chars().count()});
        let run = self.own_run(by, id);
        self.edit(id).comments.push(CommentRecord { view, run });
        self.emit(id, CardEventKind::COMMENTED, payload);
    }

    /// Records a file that has been copied to its `stored_path`.
    pub fn attach(&mut self, by: &Principal, attachment: Attachment) -> Result<Attachment, Error> {
        let id = &self.find(None, &attachment.task_id)?;
        self.check_may_change(by, id)?;
        if self[id].attachments.len() >= MAX_ATTACHMENTS {
            let cause = format!("{id} has {MAX_ATTACHMENTS} attachments; remove one first");
            return Err(Error::new(Kind::TooLarge, cause));
        }
        self.header.last_attachment += 1;
        let attachment =
            Attachment { id: self.header.last_attachment, created_at: self.now, ..attachment };
        self.edit(id).attachments.push(attachment.clone());
        let payload = json!({"filename": attachment.filename, "size": attachment.size, "by": attachment.uploaded_by});
        self.emit(id, CardEventKind::ATTACHED, payload);
        Ok(attachment)
    }

    pub fn remove_attachment(&mut self, number: u64) -> Result<Attachment, Error> {
        let mut all = self.cards.values().flat_map(|card| &card.attachments);
        let Some(found) = all.find(|attachment| attachment.id == number).cloned() else {
            return Err(Error::new(Kind::NotFound, format!("unknown attachment {number}")));
        };
        self.edit(&found.task_id).attachments.retain(|attachment| attachment.id != number);
        let payload = json!({"filename": found.filename});
        self.emit(&found.task_id, CardEventKind::ATTACHMENT_REMOVED, payload);
        Ok(found)
    }

    /// Returns the chats that follow the card now.
    pub fn set_chat(
        &mut self,
        params: &SetCardSubscription,
    ) -> Result<Vec<CardSubscription>, Error> {
        let id = &self.find(params.board.as_deref(), &params.task_id)?;
        let target: Target = params.target.parse().map_err(|it| Error::invalid(format!("{it}")))?;
        if let Some(name) = &params.notifier_profile {
            self.check_profile("notifier", name)?;
        }
        let new = CardSubscription {
            task_id: id.clone(),
            platform: target.platform,
            chat_id: target.chat.clone(),
            thread_id: target.thread.clone().unwrap_or_default(),
            user_id: None,
            notifier_profile: None,
            created_at: self.now,
            last_event_id: self.header.last_event,
        };
        let chats = &mut self.edit(id).chats;
        let place = chats.iter().position(|it| {
            (it.platform, &it.chat_id, &it.thread_id)
                == (new.platform, &new.chat_id, &new.thread_id)
        });
        let chat = match (place, params.remove == Some(true)) {
            (Some(place), true) => {
                chats.remove(place);
                return Ok(chats.clone());
            }
            (Some(place), false) => &mut chats[place],
            (None, false) => chats.push_mut(new),
            (None, true) => {
                return Err(Error::new(Kind::NotFound, format!("{target} does not follow {id}")));
            }
        };
        chat.user_id = params.user_id.clone().or(chat.user_id.take());
        chat.notifier_profile = params.notifier_profile.clone().or(chat.notifier_profile.take());
        chat.last_event_id = chat.last_event_id.max(params.last_event_id.unwrap_or_default());
        Ok(chats.clone())
    }

    pub fn set_environment(&mut self, id: &CardId, key: &str) {
        self.edit(id).environment = Some(key.to_owned());
    }
}
