//! How a turn or a subagent ends: by itself, or by a stop.

use hermes_proto::error::{Error, Kind};
use hermes_proto::event::Body;
use hermes_proto::ids::{AgentId, DelegationId};
use hermes_proto::methods::{Interrupted, Stopped};
use hermes_proto::subagent::Status;

use super::{AgentIndex, Effect, ROOT, Tree};
use crate::actor::Actor;
use crate::batch::Write;
use crate::records::{CallStage, Ending, Lifecycle, RunnerState};
use crate::tool::Output;

impl Tree {
    pub fn stop_subagent(&mut self, id: &AgentId, by: &Actor) -> Result<Stopped, Error> {
        let at = self.find(id)?;
        self.check_live(at)?;
        let stopped = self.stoppable(self.subtree(at));
        let error =
            by.agent().map_or("stopped by a person".into(), |agent| format!("stopped by {agent}"));
        self.conclude(at, Status::Interrupted, Some(error));
        Ok(Stopped { stopped, merges: Vec::new() })
    }

    /// Stops all its members in one commit, so that none starts in the slot of another.
    pub fn stop_delegation(&mut self, id: &DelegationId, by: &Actor) -> Result<Stopped, Error> {
        let mut stopped = Vec::new();
        for at in self.members(id) {
            if self[at].state.is_live() {
                stopped.extend(self.stop_subagent(&self[at].spec.id.clone(), by)?.stopped);
            }
        }
        if self.members(id).iter().all(|&at| !self[at].state.is_live()) && stopped.is_empty() {
            return Err(Error::new(
                Kind::Ended,
                format!("every subagent of {id} has already ended"),
            ));
        }
        Ok(Stopped { stopped, merges: Vec::new() })
    }

    pub fn stop_session(&mut self) -> Stopped {
        self.stop_session_as(Status::Interrupted, "the session was stopped")
    }

    pub(super) fn stop_session_as(&mut self, status: Status, cause: &str) -> Stopped {
        let stopped =
            Stopped { stopped: self.stoppable(self.live_below(ROOT)), merges: Vec::new() };
        let error = "its session was stopped";
        if self.is_active() {
            let outcome = &mut self.edit_session().outcome;
            outcome.status = status;
            outcome.error = Some(cause.into());
        }
        self.mute_inbox(ROOT);
        self.stop_descendants(ROOT, error);
        self.end_session_for_hooks();
        // The root is closed even between turns or during an interrupt, to end its background
        // processes.
        let was_idle = match &self[ROOT].state.lifecycle {
            Lifecycle::Closing(ending) if !ending.keeps_processes => return stopped,
            lifecycle => matches!(lifecycle, Lifecycle::Idle { .. }),
        };
        self.close(ROOT, Ending { status, was_idle, ..interrupted(cause) });
        stopped
    }

    /// Leaves out agents that have come to an end of their own and are only being cleaned up.
    fn stoppable(&self, agents: impl IntoIterator<Item = AgentIndex>) -> Vec<AgentId> {
        self.ids(agents.into_iter().filter(|&at| match &self[at].state.lifecycle {
            Lifecycle::Closing(ending) => ending.status == Status::Interrupted,
            _ => true,
        }))
    }

    pub fn root_and_live_subagents(&self) -> Vec<AgentId> {
        self.ids(self.subtree(ROOT))
    }

    pub fn interrupt(&mut self) -> Interrupted {
        let in_turn = self[ROOT].state.is_open();
        if in_turn {
            self.stop_blocking(ROOT);
            self.mute_inbox(ROOT);
            let ending = interrupted("the turn was interrupted");
            self.close(ROOT, Ending { keeps_processes: true, ..ending });
        }
        Interrupted { interrupted: in_turn, running: self.ids(self.live_below(ROOT)) }
    }

    /// The answer to `Effect::Halt`.
    pub fn halted(&mut self, agent: &AgentId, processes: bool) {
        let Ok(at) = self.find(agent) else { return };
        if let Lifecycle::Closing(ending) = &mut self.edit(at).lifecycle
            && (processes || ending.keeps_processes)
        {
            ending.halted = true;
            self.edit(at).runner = RunnerState::Parked;
            self.settle_reservation(at, None, true);
            if processes {
                self.write(Write::ProcessesEnded(agent.clone()));
            }
            if processes && at == ROOT {
                self.edit_session().outcome.processes.clear();
            }
        }
    }

    pub(super) fn check_live(&self, at: AgentIndex) -> Result<(), Error> {
        let Some(entry) = self[at].state.entry() else { return Ok(()) };
        let (id, status) = (&entry.subagent_id, entry.status);
        let error = Error::new(Kind::Ended, format!("subagent {id} has already ended ({status})"));
        Err(error.with_hint(format!("resume {id} MESSAGE"), "carries it on"))
    }

    /// Decides an open agent's ending. A root's subagents outlive its turn; a subagent's do not.
    pub(super) fn conclude(&mut self, at: AgentIndex, status: Status, error: Option<String>) {
        if !self[at].state.is_open() {
            return;
        }
        if at == ROOT {
            self.stop_blocking(ROOT);
            self.abandon_calls(ROOT, "the turn ended");
            return self.end_turn(status, error);
        }
        let cause = format!("its ancestor {} ended ({status})", self[at].spec.id);
        self.stop_descendants(at, &cause);
        self.close(at, Ending { status, error, ..Ending::default() });
    }

    pub(super) fn stop_descendants(&mut self, at: AgentIndex, error: &str) {
        for below in self.live_below(at) {
            match &mut self.edit(below).lifecycle {
                Lifecycle::Closing(ending) => ending.quiet = true,
                _ => self.close(below, interrupted(error)),
            }
        }
    }

    fn close(&mut self, at: AgentIndex, ending: Ending) {
        let processes = !ending.keeps_processes;
        let state = self.edit(at);
        state.lifecycle = Lifecycle::Closing(ending);
        state.needs_compaction = false;
        self.withdraw_approval(at);
        let agent = self[at].spec.id.clone();
        self.pending.cancels.push(agent.clone());
        self.pending.effects.push(Effect::Halt { agent, processes });
    }

    /// Ends a halted agent once nothing is left that it should report on.
    pub(super) fn finish_closing(&mut self, at: AgentIndex) {
        let agent = &self[at];
        let Lifecycle::Closing(ending) = agent.state.lifecycle.clone() else { return };
        let blocked =
            agent.state.calls.iter().any(|c| matches!(c.stage, CallStage::AwaitingChildren(_)));
        if blocked || (at != ROOT && (agent.live_below > 0 || !self.has_left_worktree(at))) {
            return;
        }
        self.abandon_calls(at, ending.error.as_deref().unwrap_or("the agent ended"));
        match at {
            ROOT if ending.was_idle => self.edit(ROOT).lifecycle = Lifecycle::Idle { paused: None },
            ROOT => self.end_turn(ending.status, ending.error),
            _ => self.end_subagent(at, ending),
        }
    }

    /// Keeps the history valid: every call gets a result.
    fn abandon_calls(&mut self, at: AgentIndex, cause: &str) {
        for call in self[at].state.calls.clone() {
            let error = match call.stage {
                CallStage::Started(_) => format!("cut off, outcome unknown: {cause}"),
                _ => format!("not run: {cause}"),
            };
            self.finish_call(at, &call.id, Output::error(error));
        }
    }

    fn end_turn(&mut self, status: Status, error: Option<String>) {
        let state = self.edit(ROOT);
        let paused = state.lifecycle.paused().filter(|paused| paused.stall.is_none()).cloned();
        state.lifecycle = Lifecycle::Idle { paused };
        // A compaction that was requested during the turn still follows, unless it is what failed.
        state.needs_compaction &= status == Status::Completed;
        let answer = std::mem::take(&mut state.run.last_text);
        let outcome = &mut self.session.outcome;
        (outcome.status, outcome.answer, outcome.error) = (status, answer.clone(), error.clone());
        self.emit(ROOT, Body::TurnEnded { status, answer, error });
        self.settle_requirements(status);
        if status == Status::Completed {
            self.send_next_queued();
        }
    }

    fn end_subagent(&mut self, at: AgentIndex, ending: Ending) {
        let quiet = ending.quiet;
        let entry = Box::new(self.make_entry(at, ending));
        let state = self.edit(at);
        state.status = entry.status;
        state.lifecycle = Lifecycle::Ended(entry.clone());
        // The entry now has the last text and steps.
        state.run.last_text = String::new();
        state.run.last_steps.clear();
        self.emit(at, Body::SubagentEnded { entry });
        self.count_live(at, -1);
        self.needs_advance.extend(self.ancestors(at).collect::<Vec<_>>());
        self.report_to_parent(at, quiet);
        self.tell_successors(at);
    }
}

fn interrupted(error: &str) -> Ending {
    Ending {
        status: Status::Interrupted,
        error: Some(error.into()),
        quiet: true,
        ..Ending::default()
    }
}
