//! Making a session, changing it, and writing to its agents.

use std::path::PathBuf;
use std::sync::Arc;

use hermes_proto::budget::Budget;
use hermes_proto::env::Env;
use hermes_proto::error::{Error, Kind};
use hermes_proto::event::{Body, Event};
use hermes_proto::history::{UserKind, UserMessage};
use hermes_proto::ids::AgentId;
use hermes_proto::image::Image;
use hermes_proto::methods::{Prompted, Steered};
use hermes_proto::session::{ApprovalPolicy, Session, Source};
use hermes_proto::subagent::{PauseCause, Status};
use hermes_proto::text::one_line;

use super::budget::limits_of;
use super::{AgentIndex, ROOT, Tree};
use crate::actor::Actor;
use crate::batch::{Batch, Write};
use crate::records::{AgentSpec, Lifecycle, PersonPrompt, SessionRecord, Setup};
use crate::step::ModelChoice;
use crate::toolsets::Rights;

pub(super) const TITLE_CHARS: usize = 200;
const DERIVED_TITLE_CHARS: usize = 60;

/// The changes that a person asks for in a session. An absent field stays as it is.
#[derive(Clone, Default)]
pub struct SessionUpdate {
    pub title: Option<String>,
    pub choice: Option<ModelChoice>,
    pub rights: Option<Rights>,
    pub approval_policy: Option<ApprovalPolicy>,
    pub read_only: Option<bool>,
    pub budget: Option<Budget>,
}

impl Tree {
    /// The batch that creates a session.
    pub fn first_batch(mut session: SessionRecord, rights: Rights, env: Env) -> Batch {
        session.outcome.status = Status::Completed;
        session.view.title = one_line(&session.view.title, TITLE_CHARS);
        session.view.model = session.setup.root_model.clone();
        session.view.budget = limits_of(session.budget());
        session.view.updated_at = session.view.created_at;
        session.view.last_seq = 1;
        let (session_id, root) = (session.id().clone(), session.id().root());
        let spec = AgentSpec {
            id: root.clone(),
            session_id: session_id.clone(),
            rights,
            worktree: session.view.in_worktree,
            ..AgentSpec::default()
        };
        let state = Write::AgentState(root.clone(), Box::default());
        let writes = vec![Write::Environment(env), Write::AgentSpec(Arc::new(spec)), state];
        let body = Body::SessionCreated { session: Box::new(session.view.clone()) };
        let created =
            Event { seq: Some(1), at: session.view.created_at, session_id, agent_id: root, body };
        Batch { session, writes, events: vec![created], deletes: false }
    }

    pub fn delete(&mut self) -> Result<(), Error> {
        if self.is_active() {
            let id = self.session.id();
            let error = Error::new(Kind::WrongState, format!("session {id} has unfinished work"));
            return Err(error.with_hint(format!("stop --session {id}"), "ends it"));
        }
        self.edit_session();
        self.deleted = true;
        Ok(())
    }

    pub fn root_rights(&self) -> &Rights {
        &self[ROOT].spec.rights
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted
    }

    pub fn save_environment(&mut self, env: Env) {
        self.write(Write::Environment(env));
    }

    pub fn move_to(&mut self, folder: PathBuf) {
        self.edit_session().view.cwd = folder;
        self.announce_update();
    }

    pub fn set_up(&mut self, setup: &Setup) {
        if self.session.setup == *setup {
            return;
        }
        // Another model may cost less.
        let session = self.edit_session();
        (session.setup, session.unaffordable) = (setup.clone(), None);
        if self.session.view.model != setup.root_model {
            self.session.view.model = setup.root_model.clone();
            self.edit(ROOT).needs_new_runner = true;
            self.announce_update();
        }
        self.apply_session_budget();
        // The number of slots or the time limit may have changed.
        for at in (0..self.agents.len()).map(AgentIndex) {
            self.fill_slots(at);
            self.arm_deadline(at);
        }
    }

    pub fn check_budget(&self, budget: Option<Budget>) -> Result<(), Error> {
        budget.map_or(Ok(()), |budget| self.check_raise(ROOT, &budget))
    }

    pub fn update(&mut self, update: SessionUpdate) -> Result<Session, Error> {
        self.check_budget(update.budget)?;
        if let Some(budget) = update.budget {
            self.set_budget(ROOT, budget);
            self.release(self.paused_below(ROOT, |cause| cause == PauseCause::Budget));
        }
        let session = self.edit_session();
        if let Some(title) = update.title {
            session.view.title = one_line(&title, TITLE_CHARS);
        }
        if let Some(policy) = update.approval_policy {
            session.policy_after_quiet = None;
            session.view.approval_policy = policy;
        }
        if let Some(ModelChoice { model, provider, effort }) = update.choice {
            session.view.effort = effort;
            (session.chosen_model, session.chosen_provider) = (model, provider);
            self.edit(ROOT).needs_new_runner = true;
        }
        if let Some(read_only) = update.read_only {
            self.session.view.read_only = read_only;
            for at in self.subtree(ROOT) {
                self.edit(at).needs_new_runner = true;
            }
        }
        if let Some(rights) = update.rights {
            self.set_root_spec(AgentSpec { rights, ..(*self[ROOT].spec).clone() });
        }
        self.allow_covered_calls();
        self.announce_update();
        Ok(self.session.view.clone())
    }

    pub fn prompt(
        &mut self,
        text: &str,
        images: &[Image],
        oneshot: Option<bool>,
        request_id: Option<&str>,
    ) -> Result<Prompted, Error> {
        let message =
            UserMessage { images: images.to_vec(), ..UserMessage::new(UserKind::Prompt, text) };
        let request_id = request_id.map(Into::into);
        self.submit(PersonPrompt { message, references: Vec::new(), request_id }, oneshot, false)
    }

    pub fn steer(
        &mut self,
        id: &AgentId,
        message: &str,
        by: &Actor,
        request_id: Option<&str>,
    ) -> Result<Steered, Error> {
        self.steer_with(id, PersonPrompt::steer(message, request_id), by)
    }

    /// Like [`Self::steer`], for a message that may have attachments.
    pub fn steer_with(
        &mut self,
        id: &AgentId,
        steer: PersonPrompt,
        by: &Actor,
    ) -> Result<Steered, Error> {
        let at = self.find(id)?;
        check_message(steer.message.own_words())?;
        self.check_open(at)?;
        let from = by.agent().map(|agent| self.find(agent)).transpose()?;
        self.send_steer(at, steer, from);
        Ok(Steered { subagent_id: id.clone(), status: "queued".into() })
    }

    pub fn compact(&mut self, id: &AgentId) -> Result<(), Error> {
        let at = self.find(id)?;
        if at != ROOT {
            self.check_open(at)?;
        }
        if self[at].state.run.number == 0 && self.session.view.source != Source::Import {
            return Err(Error::new(Kind::WrongState, "there is no conversation to compress yet"));
        }
        self.edit(at).needs_compaction = true;
        Ok(())
    }

    pub(super) fn check_open(&self, at: AgentIndex) -> Result<(), Error> {
        self.check_live(at)?;
        let Lifecycle::Closing(ending) = &self[at].state.lifecycle else { return Ok(()) };
        let (id, status) = (&self[at].spec.id, ending.status);
        let message = format!("subagent {id} has ended ({status}) and is being cleaned up");
        Err(Error::new(Kind::Ended, message))
    }

    /// Titles an untitled session from the start of `text`, noting how many `more` tasks follow.
    pub(super) fn name_after(&mut self, text: &str, more: usize) {
        if self.session.view.title.is_empty() {
            let more = if more > 0 { format!(" (and {more} more)") } else { String::new() };
            self.edit_session().view.title = one_line(text, DERIVED_TITLE_CHARS) + &more;
        }
    }

    pub(super) fn announce_update(&mut self) {
        self.emit(ROOT, Body::SessionUpdated { session: Box::new(self.session.view.clone()) });
    }
}

pub(super) fn check_message(message: &str) -> Result<(), Error> {
    if message.trim().is_empty() {
        return Err(Error::invalid("the message is empty; say what the subagent should do"));
    }
    Ok(())
}
