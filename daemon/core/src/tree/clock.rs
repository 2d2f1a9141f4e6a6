//! Limits on time. A subagent's clock runs while it holds a slot, and a session's while any of its
//! agents is at work.

use hermes_proto::budget::Budget;
use hermes_proto::ids::AgentId;
use hermes_proto::session::Source;
use hermes_proto::subagent::{PauseCause, Status};

use super::{AgentIndex, Effect, ROOT, Tree};

/// A timer may fire this much early.
const TIMER_TOLERANCE: f64 = 0.005;

impl Tree {
    pub fn check_deadline(&mut self, agent: &AgentId) {
        let Ok(at) = self.find(agent) else { return };
        match self.seconds_left(at) {
            Some(left) if left > TIMER_TOLERANCE => self.arm_deadline(at),
            Some(_) if self.is_out_of_time(at, &self.budget(at)) => self.run_out_of_time(at),
            Some(_) => {
                let limit = self.session.setup.limits.child_timeout_seconds;
                let error = format!("timed out after {limit} s (delegation.child_timeout_seconds)");
                self.conclude(at, Status::Timeout, Some(error));
            }
            None => {}
        }
    }

    /// The machine has been asleep for this long, which counts against no limit.
    pub fn slept(&mut self, seconds: f64) {
        let now = self.now;
        let later = |since: f64| (since + seconds).min(now);
        if let Some(since) = self.session.working_since {
            self.edit_session().working_since = Some(later(since));
        }
        if let Some(time) = self.session.stop_at {
            self.edit_session().stop_at = Some(time + seconds);
        }
        for at in self.live_below(ROOT) {
            if let Some(since) = self[at].state.slot_since {
                self.edit(at).slot_since = Some(later(since));
            }
        }
        self.wake();
    }

    /// Shifts stored times after the wall clock has jumped by `seconds`. A pause for the daily
    /// budget still ends at midnight.
    pub fn clock_stepped(&mut self, seconds: f64) {
        if !self.is_active() {
            return;
        }
        let session = self.edit_session();
        session.view.updated_at += seconds;
        let times = session.working_since.iter_mut().chain(&mut session.stop_at);
        times.for_each(|time| *time += seconds);
        for at in self.subtree(ROOT) {
            let state = self.edit(at);
            let pause = state
                .lifecycle
                .paused_mut()
                .map(|paused| &mut paused.pause)
                .filter(|pause| pause.cause != PauseCause::Budget);
            let times = pause.and_then(|pause| pause.resume_at.as_mut());
            times.into_iter().chain(&mut state.slot_since).for_each(|time| *time += seconds);
        }
        self.wake();
    }

    pub(super) fn arm_deadline(&mut self, at: AgentIndex) {
        if let Some(seconds) = self.seconds_left(at) {
            let agent = self[at].spec.id.clone();
            self.pending.effects.push(Effect::Deadline { agent, seconds });
        }
    }

    pub(super) fn update_session_clock(&mut self) {
        let working = self[ROOT].may_run() || self[ROOT].slots_taken > 0;
        match self.session.working_since {
            None if working => {
                self.edit_session().working_since = Some(self.now);
                self.arm_deadline(ROOT);
            }
            Some(_) if !working => self.stop_session_clock(self.now),
            _ => {}
        }
    }

    pub(super) fn stop_session_clock(&mut self, time: f64) {
        let seconds = self.seconds_spent(ROOT, time) - self.session.jobs.seconds;
        let session = self.edit_session();
        (session.worked_seconds, session.working_since) = (seconds, None);
    }

    /// Stops an agent that was started with no time left, without waiting for a timer.
    pub(super) fn stop_if_out_of_time(&mut self, at: AgentIndex) -> bool {
        // Passing time 0 leaves out the interval that is running now.
        let is_spent =
            |&at: &AgentIndex| self.seconds_left_of(&self.budget(at), at, 0.0) <= TIMER_TOLERANCE;
        let spent = [at, ROOT].into_iter().find(is_spent);
        spent.inspect(|&account| self.run_out_of_time(account)).is_some()
    }

    /// The agent's working time over all its runs.
    pub(super) fn seconds_spent(&self, at: AgentIndex, time: f64) -> f64 {
        if at != ROOT {
            return self[at].state.budget_state.earlier_seconds
                + self[at].state.running_seconds(time);
        }
        let running = self.session.working_since.map_or(0.0, |since| (time - since).max(0.0));
        self.session.worked_seconds + self.session.jobs.seconds + running
    }

    pub(super) fn is_out_of_time(&self, at: AgentIndex, budget: &Budget) -> bool {
        self.seconds_left_of(budget, at, self.now) <= TIMER_TOLERANCE
    }

    fn run_out_of_time(&mut self, account: AgentIndex) {
        let how = format!("of {} s is spent", self.budget(account).seconds.unwrap_or_default());
        self.exhaust_budget(account, account, &how);
        // A root's subagents outlive its turn, but not a scheduled run's time.
        if account == ROOT && self.session.view.source == Source::Cron {
            self.mute_inbox(ROOT);
            self.stop_descendants(ROOT, &format!("the run's budget {how}"));
        }
    }

    fn seconds_left_of(&self, budget: &Budget, at: AgentIndex, time: f64) -> f64 {
        budget.seconds.map_or(f64::INFINITY, |limit| limit - self.seconds_spent(at, time))
    }

    /// None unless the agent's clock is running against a limit.
    fn seconds_left(&self, at: AgentIndex) -> Option<f64> {
        let (state, timeout) = (&self[at].state, self.session.setup.limits.child_timeout_seconds);
        let mut left = self.seconds_left_of(&self.budget(at), at, self.now);
        if at != ROOT && timeout > 0.0 {
            left = left.min(timeout - state.running_seconds(self.now));
        }
        let ticking = match at {
            ROOT => self.session.working_since.is_some(),
            _ => state.is_open() && state.slot_since.is_some(),
        };
        (ticking && left.is_finite()).then(|| left.max(0.0))
    }
}
