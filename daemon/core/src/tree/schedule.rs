//! Who runs now: slots, each agent's next step, and the statuses that follow.

use hermes_proto::event::Body;
use hermes_proto::session::Outcome;
use hermes_proto::subagent::{PauseCause, Status};

use super::{Agent, AgentIndex, Effect, ROOT, Tree};
use crate::records::{AgentRun, CallStage, Lifecycle, RunnerState, TaskCommand};
use crate::step::{RunnerInit, Step};
use crate::tool::DELEGATE_TASK;

impl Tree {
    /// Moves every changed agent as far on as it can go.
    pub(super) fn advance_all(&mut self) {
        let mut moved = std::collections::BTreeSet::new();
        loop {
            if let Some(at) = self.needs_advance.pop_first() {
                self.advance(at);
                moved.insert(at);
            } else if std::mem::take(&mut self.budgets_changed) {
                self.grant_waiting();
            } else {
                break;
            }
        }
        if moved.is_empty() {
            return;
        }
        let quiet = !self.is_active();
        if quiet && self[ROOT].state.pause().is_some() {
            self.edit(ROOT).lifecycle.set_paused(None);
            moved.insert(ROOT);
        }
        self.update_session_clock();
        self.drop_timeout_if_over();
        for at in moved {
            self.announce_status(at);
        }
        self.needs_advance.clear();
        self.session.view.live_subagents = self[ROOT].live_below;
        if std::mem::replace(&mut self.session.active, !quiet) && quiet {
            self.announce_quiet();
        } else if self.session.policy_after_quiet.is_some() && self.is_held_by_loop() {
            self.restore_policy();
        }
    }

    /// Whether all that is left waits for an agent that was paused for a loop. No prompt lifts that
    /// pause, so it may be older than the prompt.
    fn is_held_by_loop(&self) -> bool {
        let loops =
            |agent: &Agent| agent.state.pause().is_some_and(|it| it.cause == PauseCause::Loop);
        let goes_on =
            |agent: &Agent| agent.status() == Status::Running || agent.state.approval().is_some();
        self.agents.iter().any(loops) && !self.agents.iter().any(goes_on)
    }

    fn advance(&mut self, at: AgentIndex) {
        self.update_slot(at);
        if !self[at].may_run()
            && !self[at].state.is_probing()
            && self[at].state.runner != RunnerState::RefreshingCache
        {
            self.refuse_request(at);
        }
        let agent = &self[at];
        let suspended = agent.state.pause().is_some() || self.draining;
        match &agent.state.lifecycle {
            Lifecycle::Open { .. }
                if agent.state.is_probing() && !agent.state.is_busy() && !self.draining =>
            {
                self.dispatch_request(at);
            }
            Lifecycle::Idle { .. } if !suspended && agent.has_pending_turn() => self.start_turn(),
            Lifecycle::Open { .. } if !suspended && !agent.state.is_busy() && agent.may_run() => {
                self.choose_step(at)
            }
            Lifecycle::Closing(ending) if ending.halted => self.finish_closing(at),
            _ => {}
        }
    }

    fn start_turn(&mut self) {
        let run = self.new_run(ROOT);
        let state = self.edit(ROOT);
        // A root's list is reported, and emptied, when the whole session is quiet.
        let files_changed = std::mem::take(&mut state.run.files_changed);
        // A loop may span turns, so only a person's message resets the detector.
        state.run = AgentRun {
            files_changed,
            loop_detector: std::mem::take(&mut state.run.loop_detector),
            ..run
        };
        state.lifecycle = Lifecycle::open(false);
        self.save_checkpoint();
        self.emit(ROOT, Body::TurnStarted);
    }

    pub(super) fn new_run(&self, at: AgentIndex) -> AgentRun {
        let number = self[at].state.run.number + 1;
        AgentRun {
            number,
            started_at: self.now,
            start_seq: self.session.view.last_seq,
            ..AgentRun::default()
        }
    }

    fn choose_step(&mut self, at: AgentIndex) {
        if self.stop_if_out_of_time(at) || self.halt_for_hook(at) {
            return;
        }
        let agent = &self[at];
        if !agent.state.calls.is_empty() {
            if let Some(index) = agent.runnable_call() {
                self.dispatch_call(at, index);
            }
        } else if agent.state.needs_setup {
            self.begin_task_command(at, TaskCommand::Setup);
        } else if let Some(step) = self.hooks_after_step(at) {
            self.dispatch(at, step);
        } else if agent.state.run.needs_validation {
            self.dispatch(at, Step::Validate { reply: agent.state.run.last_text.clone() });
        } else if agent.state.needs_compaction {
            self.dispatch(at, Step::Compact);
        } else if agent.state.needs_request() || agent.has_waking_message() {
            self.dispatch_request(at);
        } else if self.ends_without_subagents(at) || agent.live_below == 0 {
            self.verify_completion(at);
        }
    }

    pub(super) fn dispatch_call(&mut self, at: AgentIndex, index: usize) {
        let call = &mut self.edit(at).calls[index];
        let step = Step::Call {
            id: call.id.clone(),
            approved: call.approved,
            task_command: call.task_command,
            running: call.running_command().cloned(),
        };
        self.announce_call(at, index);
        self.dispatch(at, step);
    }

    pub(super) fn announce_call(&mut self, at: AgentIndex, index: usize) {
        let call = &mut self.edit(at).calls[index];
        if !std::mem::replace(&mut call.announced, true) {
            let (call_id, tool, preview) =
                (call.id.clone(), call.tool.clone(), call.preview.clone());
            self.emit(at, Body::ToolStarted { call_id, tool, preview });
        }
    }

    fn dispatch_request(&mut self, at: AgentIndex) {
        if self.end_at_call_limit(at) || self.pause_at_call_limit(at) {
            return;
        }
        if let Some(step) = self.hooks_before_request(at) {
            return self.dispatch(at, step);
        }
        self.deliver_inbox(at);
        self.warn_of_last_calls(at);
        let probe = self[at].state.pause().cloned().map(Box::new);
        self.dispatch(at, Step::Request { session_had_reply: self.session.had_reply, probe });
    }

    /// Gives the step to the runner that has just reported, or else to a new one.
    fn dispatch(&mut self, at: AgentIndex, step: Step) {
        let state = self.edit(at);
        state.runner = RunnerState::Working;
        let outdated = std::mem::take(&mut state.needs_new_runner);
        if let Some((_, answer)) = self.reporter.as_mut().filter(|(who, _)| *who == at && !outdated)
        {
            *answer = step;
            return;
        }
        let Agent { spec, state, .. } = &self[at];
        let init = RunnerInit {
            spec: spec.clone(),
            workspace: self.session.cwd().clone(),
            worktree: self.worktree_owner(at),
            source: self.session.view.source,
            chosen_model: self.session.chosen_model.clone(),
            chosen_provider: self.session.chosen_provider.clone(),
            chosen_effort: self.session.view.effort.clone(),
            shell: state.shell.clone(),
            todos: state.todos.clone(),
            read_only: self.is_read_only(at),
            budget: self.nearest_limits(at),
            withheld_exports: state.withheld_exports.clone(),
            told_missing: state.told_missing.clone(),
            context_tokens: state.context_tokens,
            first_step: step,
        };
        self.pending.effects.push(Effect::Launch(Box::new(init)));
    }

    /// A closing agent keeps its slot until it has ended, so that its commands count.
    pub(super) fn update_slot(&mut self, at: AgentIndex) {
        let Some(parent) = self[at].parent else { return };
        let has_slot = self[at].state.slot_since.is_some();
        let closing = matches!(self[at].state.lifecycle, Lifecycle::Closing(_));
        if !self[at].wants_slot() {
            let start_seq = self[at].state.run.start_seq;
            self[parent].queue.remove(&(start_seq, at));
            if has_slot && !closing {
                self.release_slot(at);
            }
        } else if !has_slot {
            self.join_queue(at);
        }
        self.fill_slots(parent);
    }

    pub(super) fn join_queue(&mut self, at: AgentIndex) {
        let start_seq = self[at].state.run.start_seq;
        if let Some(parent) = self[at].parent {
            self[parent].queue.insert((start_seq, at));
        }
    }

    fn release_slot(&mut self, at: AgentIndex) {
        let seconds = self[at].state.running_seconds(self.now);
        let state = self.edit(at);
        state.run.seconds = seconds;
        state.slot_since = None;
        if let Some(parent) = self[at].parent {
            self[parent].slots_taken -= 1;
        }
    }

    pub(super) fn fill_slots(&mut self, parent: AgentIndex) {
        let slots = self.session.setup.limits.max_concurrent_children;
        while self[parent].slots_taken < slots
            && let Some((_, child)) = self[parent].queue.pop_first()
        {
            // One that was stopped or paused by this same command has not left the queue yet.
            if self[child].wants_slot() && self[child].state.slot_since.is_none() {
                self[parent].slots_taken += 1;
                self.edit(child).slot_since = Some(self.now);
                self.arm_deadline(child);
            }
        }
    }

    fn announce_status(&mut self, at: AgentIndex) {
        let (status, pause) = (self[at].status(), self[at].state.pause().cloned());
        if at == ROOT {
            self.session.view.status = status;
            self.session.view.pause = pause.clone();
        }
        let cause = pause.as_ref().map(|pause| pause.cause).filter(|_| status == Status::Paused);
        let before = std::mem::replace(&mut self[at].announced_cause, cause);
        if status != self[at].state.status || before.zip(cause).is_some_and(|(a, b)| a != b) {
            self.edit(at).status = status;
            if pause.as_ref().is_some_and(|pause| pause.cause.ends_oneshot()) {
                self.restore_policy();
            }
            self.emit(at, Body::StatusChanged { status, pause });
        }
    }

    fn announce_quiet(&mut self) {
        self.pending.effects.push(Effect::Quiet);
        self.drop_requirements();
        self.set_tool_rules(Vec::new());
        self.restore_policy();
        let since = self.session.quiet_seq;
        let mut files = std::mem::take(&mut self.edit(ROOT).run.files_changed);
        let recent = self.agents.iter().filter(|agent| agent.state.run.start_seq >= since);
        files.extend(recent.flat_map(|agent| agent.state.run.files_changed.iter().cloned()));
        let fresh = Outcome { status: Status::Completed, ..Outcome::default() };
        let mut outcome = std::mem::replace(&mut self.session.outcome, fresh);
        outcome.files_changed = files.into_iter().collect();
        self.session.quiet_seq = self.emit(ROOT, Body::SessionQuiet { outcome });
    }
}

impl Agent {
    pub(super) fn wants_slot(&self) -> bool {
        let state = &self.state;
        let waits = state.pause().is_some() || state.awaits_tasks || state.approval().is_some();
        state.is_open() && !waits
    }

    /// Whether a root between turns has reason to start one.
    pub(super) fn has_pending_turn(&self) -> bool {
        self.has_waking_message() || self.state.needs_compaction
    }

    pub(super) fn may_run(&self) -> bool {
        self.wants_slot() && (self.parent.is_none() || self.state.slot_since.is_some())
    }

    /// Calls run in order, but consecutive delegations wait for their children together.
    fn runnable_call(&self) -> Option<usize> {
        let calls = &self.state.calls;
        let index =
            calls.iter().position(|call| !matches!(call.stage, CallStage::AwaitingChildren(_)))?;
        let call = &calls[index];
        let its_turn = index == 0 || call.tool == DELEGATE_TASK;
        let is_ready = call.stage == CallStage::Pending || call.running_command().is_some();
        (is_ready && its_turn).then_some(index)
    }

    fn status(&self) -> Status {
        let state = &self.state;
        match &state.lifecycle {
            Lifecycle::Ended(entry) => entry.status,
            Lifecycle::Closing(_) => state.status,
            _ if state.pause().is_some() => Status::Paused,
            Lifecycle::Idle { .. } => Status::Idle,
            Lifecycle::Open { .. } if state.approval().is_some() => Status::Waiting,
            Lifecycle::Open { .. } if !self.may_run() => Status::Queued,
            Lifecycle::Open { .. } if state.runner == RunnerState::Working => Status::Running,
            // Only while the daemon drains does an agent with something to do lack a runner.
            Lifecycle::Open { .. } if state.calls.is_empty() && state.needs_request() => {
                Status::Running
            }
            Lifecycle::Open { .. } if self.runnable_call().is_some() => Status::Running,
            Lifecycle::Open { .. } => Status::Waiting,
        }
    }
}
