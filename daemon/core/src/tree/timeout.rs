//! A prompt's timeout. The session holds it, so that it outlives the client that gave it.

use hermes_proto::subagent::{Pause, Status};

use super::{ROOT, Tree};

impl Tree {
    /// Replaces the time that the session's work has left.
    pub fn set_timeout(&mut self, seconds: Option<f64>) {
        self.edit_session().stop_at = seconds.map(|seconds| self.now + seconds);
        self.edit_session().had_timeout = seconds.is_some();
        if seconds.is_some() {
            self.stop_if_timed_out();
            self.arm_wake();
        }
    }

    pub(super) fn stop_if_timed_out(&mut self) {
        if self.session.stop_at.is_some_and(|time| time <= self.now) {
            self.edit_session().stop_at = None;
            self.stop_session_as(Status::Timeout, "the session timed out");
        }
    }

    /// Drops the timeout when the work has ended, or cannot go on without a person.
    pub(super) fn drop_timeout_if_over(&mut self) {
        let needs_person = |pause: &Pause| pause.cause.ends_oneshot() && pause.resume_at.is_none();
        let is_held = self.session.working_since.is_none()
            && self[ROOT].state.pause().is_some_and(needs_person);
        if self.session.stop_at.is_some() && (is_held || !self.is_active()) {
            self.edit_session().stop_at = None;
        }
    }
}
