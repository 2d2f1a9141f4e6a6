//! Recovering from the loss of runners in a crash, a shutdown or a panic.

use hermes_proto::hint::HERMES;
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::{Pause, PauseCause, Status};

use super::{AgentIndex, Effect, ROOT, Tree};
use crate::records::{CallStage, Lifecycle, OpenCall, RunnerState};
use crate::shell_state::ProcessIdentity;
use crate::tool::Output;

/// An agent that panics this often in one run fails. A kill from outside never counts.
const MAX_PANICS: u32 = 3;

impl Tree {
    /// The first command on a tree that has just been loaded. With `pauses`, unfinished work is
    /// paused. `take_over` is asked for each command that an agent still waits for, and says until when
    /// it ran, if its result can be had. The last daemon is known to have run until `alive_at`.
    pub fn recover(
        &mut self,
        pauses: bool,
        alive_at: f64,
        take_over: &dyn Fn(&ProcessIdentity) -> Option<f64>,
    ) {
        self.charge_cut_off_jobs();
        if !self.is_active() {
            return;
        }
        let (last_seen, now) = (self.session.view.updated_at.max(alive_at), self.now);
        self.needs_advance.insert(ROOT);
        let running_call = |at: AgentIndex| {
            // This holds for a paused agent too, since a pause lets the present step finish.
            let state = Some(&self[at].state).filter(|state| state.is_open())?;
            let ran_until = |call: &OpenCall| call.running_command().and_then(take_over);
            state.calls.iter().enumerate().find_map(|(index, call)| Some((index, ran_until(call)?)))
        };
        let agents =
            Vec::from_iter(self.subtree(ROOT).into_iter().map(|at| (at, running_call(at))));
        // Time without a daemon counts against a limit only as far as a command went on working.
        let worked_until =
            |call: Option<(usize, f64)>| call.map_or(last_seen, |it| it.1.min(now).max(last_seen));
        self.stop_session_clock(
            agents.iter().map(|it| worked_until(it.1)).fold(last_seen, f64::max),
        );
        for (at, call) in agents {
            match call {
                Some((index, _)) => self.dispatch_call(at, index),
                None => self.drop_runner(at, "the daemon stopped"),
            }
            if self[at].state.slot_since.is_some() {
                let seconds = self[at].state.running_seconds(worked_until(call));
                let state = self.edit(at);
                (state.run.seconds, state.slot_since) = (seconds, Some(now));
                self.arm_deadline(at);
            }
            if let Lifecycle::Closing(ending) = &self[at].state.lifecycle {
                let (agent, processes) = (self[at].spec.id.clone(), !ending.keeps_processes);
                self.pending.effects.push(Effect::Halt { agent, processes });
            }
        }
        if pauses {
            let reason = format!("the daemon was stopped; `{HERMES} daemon start` carries on");
            self.pause_subtree(ROOT, &Pause::new(PauseCause::DaemonStopped, reason));
        }
        self.stop_if_timed_out();
        self.arm_wake();
    }

    /// From now on steps finish, and none is handed out.
    pub fn drain(&mut self) {
        self.draining = true;
    }

    /// The agent's runner died of a bug, and its processes have been ended.
    pub fn panicked(&mut self, agent: &AgentId, message: &str) {
        let Ok(at) = self.find(agent) else { return };
        self.drop_runner(at, "Hermes hit an internal error");
        let run = &mut self.edit(at).run;
        run.panics += 1;
        if run.panics >= MAX_PANICS {
            let error = format!(
                "set aside after {MAX_PANICS} internal errors (the last: {message}); \
                 please report this with logs/hermesd.log"
            );
            self.conclude(at, Status::Failed, Some(error));
        }
    }

    /// A call that had started is cut off, never run again; anything else is simply done anew.
    fn drop_runner(&mut self, at: AgentIndex, cause: &str) {
        self.edit(at).runner = RunnerState::Parked;
        self.settle_reservation(at, None, true);
        self.cut_off_hooks(at, cause);
        if self[at].state.calls.iter().any(|call| call.asks_in_place) {
            self.withdraw_approval(at);
        }
        for call in self[at].state.calls.clone() {
            if let CallStage::Started(_) = call.stage {
                let error = format!(
                    "interrupted, outcome unknown: {cause} while this call ran, and its processes \
                     were ended. Check what it did before you repeat it."
                );
                let mut output = Output::error(error);
                match call.task_command {
                    Some(task_command) => {
                        let text = output.text();
                        self.close_call(at, 0, &mut output, text);
                        self.cut_off_task_command(at, task_command);
                    }
                    None => self.finish_call(at, &call.id, output),
                }
            }
        }
    }
}
