//! The root's background processes. A one-shot waits for those that are to wake its agent, and an
//! outcome names those that are left running.

use hermes_proto::event::Body;
use hermes_proto::history::{NOTICE_TAG, UserKind};
use hermes_proto::session::ProcessSummary;

use super::{AgentIndex, ROOT, Tree};

impl Tree {
    /// Records which of the root's processes run. `last_waker` is when the newest one started that
    /// has yet to wake the root.
    pub fn note_processes(&mut self, running: Vec<ProcessSummary>, last_waker: Option<f64>) {
        if self.is_active() && self.session.outcome.processes != running {
            self.edit_session().outcome.processes = running;
        }
        let state = &self[ROOT].state;
        // What an earlier turn started is no work of this one.
        let expects_wake = last_waker.is_some_and(|time| time >= state.run.started_at);
        if !state.is_open() || state.run.expects_wake == expects_wake {
            return;
        }
        // A process can end without a message, as when its patterns never matched.
        if self.awaits_processes(ROOT) && state.calls.is_empty() && !self[ROOT].has_waking_message()
        {
            let text =
                format!("{NOTICE_TAG} The background process that you waited for has ended.");
            self.enqueue(ROOT, UserKind::Notice, text, true);
        }
        self.edit(ROOT).run.expects_wake = expects_wake;
    }

    pub(super) fn awaits_processes(&self, at: AgentIndex) -> bool {
        at == ROOT && self.session.oneshot && self[ROOT].state.run.expects_wake
    }

    /// Says why a run goes on after its agent has answered, since the wait may be long.
    pub(super) fn warn_of_wait(&mut self, at: AgentIndex) {
        if self.awaits_processes(at) && !self[at].has_waking_message() {
            let text = "the run waits for a background process that is to wake its agent".into();
            self.emit(at, Body::Warning { text });
        }
    }
}
