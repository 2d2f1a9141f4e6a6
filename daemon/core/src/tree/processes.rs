//! The root's background processes. A one-shot's check waits for those whose end is to wake its
//! agent, and an outcome names those that are left running.

use hermes_proto::event::Body;
use hermes_proto::history::{NOTICE_TAG, UserKind};
use hermes_proto::session::ProcessSummary;

use super::{AgentIndex, ROOT, Tree};

/// The wait is bounded, since an agent may also ask to hear of the end of a server.
const MAX_WAIT_SECONDS: f64 = 3600.0;

impl Tree {
    /// Records which of the root's processes run. `last_awaited` is when the newest one started
    /// whose end has yet to wake the root.
    pub fn note_processes(&mut self, running: Vec<ProcessSummary>, last_awaited: Option<f64>) {
        if self.is_active() && self.session.outcome.processes != running {
            self.edit_session().outcome.processes = running;
        }
        let (spec, state) = (&self[ROOT].spec, &self[ROOT].state);
        // What an earlier turn started is no work of this one.
        let started = last_awaited.filter(|&time| time >= state.run.started_at);
        let until = started.map(|time| time + MAX_WAIT_SECONDS).filter(|&time| time > self.now);
        let until = until.filter(|_| self.session.oneshot && spec.check.is_some());
        if !state.is_open() || state.run.check_waits_until == until {
            return;
        }
        match until {
            None => self.end_wait(),
            Some(_) => {
                self.edit(ROOT).run.check_waits_until = until;
                self.arm_wake();
            }
        }
    }

    /// Whether a one-shot has ended, and a later turn would escape its check or its timeout.
    pub(super) fn is_over_for_good(&self) -> bool {
        let (session, root) = (&self.session, &self[ROOT].state);
        let is_past_timeout = session.had_timeout && session.stop_at.is_none();
        session.oneshot && root.is_idle() && (root.run.verdict.is_some() || is_past_timeout)
    }

    /// Until when the root's check waits for a process.
    pub(super) fn end_of_wait(&self) -> Option<f64> {
        self[ROOT].state.run.check_waits_until.filter(|_| self[ROOT].state.is_open())
    }

    pub(super) fn end_wait_if_due(&mut self) {
        if self.end_of_wait().is_some_and(|time| time <= self.now) {
            self.end_wait();
        }
    }

    /// The agent expects to be woken, even if the process has no notice for it.
    fn end_wait(&mut self) {
        if self[ROOT].state.calls.is_empty() && !self[ROOT].has_waking_message() {
            let text = format!("{NOTICE_TAG} Your background process is no longer waited for.");
            self.enqueue(ROOT, UserKind::Notice, text, true);
        }
        self.edit(ROOT).run.check_waits_until = None;
    }

    pub(super) fn awaits_processes(&self, at: AgentIndex) -> bool {
        at == ROOT && self.end_of_wait().is_some()
    }

    /// Says why a run goes on after its agent has answered, since the wait may be long.
    pub(super) fn warn_of_wait(&mut self, at: AgentIndex) {
        if self.awaits_processes(at) && !self[at].has_waking_message() {
            let text = "the check waits for a background process that is to wake the agent".into();
            self.emit(at, Body::Warning { text });
        }
    }
}
