//! Pauses that end by themselves: at a set time, or when a probe finds the provider back. The probe
//! is one paused agent's own next request, so it is paid for like any other and not wasted.

use std::collections::BTreeSet;

use hermes_proto::subagent::Pause;

use super::{AgentIndex, Effect, ROOT, Tree};
use crate::records::{PauseState, Stall};

impl Tree {
    /// The answer to `Effect::Wake`.
    pub fn wake(&mut self) {
        self.stop_if_timed_out();
        self.end_wait_if_due();
        let (now, interval) = (self.now, self.session.setup.limits.probe_interval_seconds);
        let mut probed = BTreeSet::new();
        let due = Vec::from_iter(self.timed_pauses().filter(|&(_, time)| time <= now));
        for (at, _) in due {
            let Some(PauseState { pause, stall: Some(stall) }) =
                self.edit(at).lifecycle.paused_mut()
            else {
                self.release(vec![at]);
                continue;
            };
            stall.probing |= probed.insert(stall.route.clone());
            // The next time is set now, so that another agent takes over if this one is stopped.
            pause.resume_at = Some(now + interval);
        }
        self.arm_wake();
    }

    pub fn end_stall(&mut self, route: &str) {
        self.release(self.stalled_on(route));
    }

    pub(super) fn stall(&mut self, at: AgentIndex, route: String, pause: Pause) {
        let mut stalled = vec![at];
        match self[at].state.lifecycle.paused() {
            Some(PauseState { stall: None, .. }) => return,
            Some(_) => stalled.extend(self.stalled_on(&route)),
            None => {}
        }
        for each in stalled {
            let probing = each != at && self[each].state.is_probing();
            let stall = Some(Stall { route: route.clone(), probing });
            self.edit(each).lifecycle.set_paused(Some(PauseState { pause: pause.clone(), stall }));
        }
        self.pending.effects.extend(pause.resume_at.map(|time| Effect::Wake { time }));
    }

    pub(super) fn arm_wake(&mut self) {
        let times = self.timed_pauses().map(|(_, time)| time).chain(self.session.stop_at);
        let first = times.chain(self.end_of_wait()).min_by(f64::total_cmp);
        self.pending.effects.extend(first.map(|time| Effect::Wake { time }));
    }

    fn timed_pauses(&self) -> impl Iterator<Item = (AgentIndex, f64)> {
        let live = self.subtree(ROOT).into_iter();
        live.filter_map(|at| Some((at, self[at].state.pause()?.resume_at?)))
    }

    fn stalled_on(&self, route: &str) -> Vec<AgentIndex> {
        let live = self.subtree(ROOT).into_iter();
        live.filter(|&at| self[at].state.stall().is_some_and(|stall| stall.route == route))
            .collect()
    }
}
