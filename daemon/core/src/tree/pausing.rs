//! Pausing and resuming agents, including those that have ended.

use hermes_proto::budget::Budget;
use hermes_proto::error::{Error, Kind};
use hermes_proto::event::Body;
use hermes_proto::hint::Hint;
use hermes_proto::history::{NOTICE_TAG, UserKind};
use hermes_proto::ids::AgentId;
use hermes_proto::methods::{Paused, Resumed};
use hermes_proto::subagent::{Pause, PauseCause, Status};

use super::commands::check_message;
use super::{AgentIndex, Effect, ROOT, Tree};
use crate::records::PersonPrompt;
use crate::records::{Lifecycle, ResultDelivery, describe};

impl Tree {
    /// Pauses an agent and its descendants. A step that is under way finishes first.
    pub fn pause(&mut self, id: &AgentId) -> Result<Paused, Error> {
        let at = self.find(id)?;
        if at != ROOT {
            self.check_open(at)?;
        } else if !self.is_active() {
            return Err(Error::new(Kind::WrongState, format!("session {id} has no work to pause")));
        }
        let hint = Hint::new(format!("resume {id}"), "carries on");
        let pause = Pause::with_hint(PauseCause::Person, "paused by a person", hint);
        Ok(Paused { paused: self.pause_subtree(at, &pause) })
    }

    pub fn resume_session(
        &mut self,
        message: Option<&str>,
        budget: Option<Budget>,
        request_id: Option<&str>,
    ) -> Result<Resumed, Error> {
        budget.map(|budget| self.check_raise(ROOT, &budget)).transpose()?;
        self.check_resumable(ROOT, budget)?;
        let paused = self.paused_below(ROOT, |_| true);
        match message {
            Some(text) => _ = self.prompt(text, &[], None, request_id)?,
            None if !self.is_active() && budget.is_none() => {
                let id = self.session.id();
                let message = format!("session {id} has no unfinished work; give it a message");
                return Err(Error::new(Kind::WrongState, message));
            }
            None => {}
        }
        budget.into_iter().for_each(|budget| self.set_budget(ROOT, budget));
        Ok(self.release(paused))
    }

    pub fn resume_subagent(
        &mut self,
        id: &AgentId,
        message: Option<PersonPrompt>,
        budget: Option<Budget>,
    ) -> Result<Resumed, Error> {
        let at = self.find(id)?;
        budget.map(|budget| self.check_raise(at, &budget)).transpose()?;
        self.check_resumable(at, None)?;
        message.as_ref().map(|it| check_message(it.message.own_words())).transpose()?;
        if self.lineage(at).into_iter().any(|at| self.is_being_stopped(at)) {
            let message =
                format!("subagent {id} or an agent above it is ending; try again in a moment");
            return Err(Error::new(Kind::WrongState, message));
        }
        let mut paused = self.paused_below(at, |_| true);
        if let Some(entry) = self[at].state.entry() {
            if entry.success && message.is_none() {
                let message = format!("subagent {id} has completed; give it a message to work on");
                return Err(Error::invalid(message));
            }
            self.start_new_run(at, message.is_none());
            paused.insert(0, at);
            paused.extend(self.reopen_successors(at));
        }
        budget.into_iter().for_each(|budget| self.set_budget(at, budget));
        if let Some(steer) = message {
            self.send_steer(at, steer, None);
        }
        Ok(self.release(paused))
    }

    /// Lifts the pauses for a missing key or a broken config. They return if it is still so.
    pub fn unblock(&mut self) -> Resumed {
        let blocked = |cause| matches!(cause, PauseCause::KeyMissing | PauseCause::Config);
        self.release(self.paused_below(ROOT, blocked))
    }

    /// Lifts the pauses for a login. Those that wait for another one return.
    pub fn signed_in(&mut self) -> Resumed {
        self.release(self.paused_below(ROOT, |cause| cause == PauseCause::Login))
    }

    /// Lifts the pauses that a start of the daemon may have fixed.
    pub fn release_all(&mut self) -> Resumed {
        let may_be_fixed = |cause| {
            matches!(cause, PauseCause::DaemonStopped | PauseCause::KeyMissing | PauseCause::Config)
        };
        self.release(self.paused_below(ROOT, may_be_fixed))
    }

    /// Lifts every pause, except those set by a person and those of subagents that were looping.
    pub(super) fn release_for_prompt(&mut self) {
        let mut paused = self.paused_below(ROOT, |cause| cause != PauseCause::Person);
        let loops = |pause: &Pause| pause.cause == PauseCause::Loop;
        paused.retain(|&at| at == ROOT || !self[at].state.pause().is_some_and(loops));
        self.release(paused);
    }

    pub(super) fn pause_subtree(&mut self, at: AgentIndex, pause: &Pause) -> Vec<AgentId> {
        let mut paused = self.subtree(at);
        paused.retain(|&at| self.pause_agent(at, pause));
        self.pending.effects.extend(pause.resume_at.map(|time| Effect::Wake { time }));
        self.ids(paused)
    }

    /// A person's pause replaces any other. The rest replace only one that would end by itself.
    pub(super) fn pause_agent(&mut self, at: AgentIndex, pause: &Pause) -> bool {
        let state = &self[at].state;
        let yields = |old: &Pause| old.resume_at.is_some() || pause.cause == PauseCause::Person;
        let replaces = state.pause().is_none_or(yields);
        let pauses = (state.is_open() || state.is_idle()) && replaces;
        if pauses {
            self.edit(at).lifecycle.set_paused(Some(pause.clone().into()));
        }
        pauses
    }

    pub(super) fn paused_below(
        &self,
        at: AgentIndex,
        wanted: impl Fn(PauseCause) -> bool,
    ) -> Vec<AgentIndex> {
        let paused = |&at: &AgentIndex| self[at].state.pause().is_some_and(|p| wanted(p.cause));
        self.subtree(at).into_iter().filter(paused).collect()
    }

    pub(super) fn release(&mut self, agents: Vec<AgentIndex>) -> Resumed {
        for &at in &agents {
            if self[at].state.pause().is_some_and(|pause| pause.cause == PauseCause::Limit) {
                self.restart_count(at);
            }
            self.edit(at).lifecycle.set_paused(None);
        }
        Resumed { resumed: self.ids(agents) }
    }

    fn is_being_stopped(&self, at: AgentIndex) -> bool {
        matches!(&self[at].state.lifecycle, Lifecycle::Closing(ending) if !ending.keeps_processes)
    }

    pub(super) fn start_new_run(&mut self, at: AgentIndex, needs_notice: bool) {
        self.withdraw_missed_steers(at);
        self.restart_count(at);
        let run = self.new_run(at);
        let state = self.edit(at);
        if let Lifecycle::Ended(entry) =
            std::mem::replace(&mut state.lifecycle, Lifecycle::open(true))
            && state.first_result == ResultDelivery::Pending
        {
            state.first_result = ResultDelivery::Saved(entry);
        }
        state.budget_state.earlier_seconds += state.run.seconds;
        (state.run, state.status) = (run, Status::Queued);
        self.count_live(at, 1);
        let subagent = Box::new(describe(&self[at].spec, &self[at].state, self.now));
        self.emit(at, Body::SubagentResumed { subagent });
        let never_started = self[at].state.awaits_tasks;
        self.start_if_ready(at);
        if needs_notice && !never_started {
            let text = format!(
                "{NOTICE_TAG} Your run ended early and a person has resumed it. Carry on with the task."
            );
            self.enqueue(at, UserKind::Notice, text, true);
        }
    }
}
