//! Pauses that end by themselves: at a set time, or when a probe finds the provider back. The probe
//! is one paused agent's own next request, so it is paid for like any other and not wasted.

use std::collections::BTreeSet;

use hermes_proto::subagent::Pause;

use super::{At, Effect, ROOT, Tree};

impl Tree {
    /// The answer to `Effect::Wake`.
    pub fn wake(&mut self) {
        let (now, interval) = (self.now, self.session.setup.limits.probe_interval_seconds);
        let mut probed = BTreeSet::new();
        let due = Vec::from_iter(self.timed_pauses().filter(|&(_, time)| time <= now));
        for (at, _) in due {
            let Some(route) = self[at].state.stalled_on.clone() else {
                self.release(vec![at]);
                continue;
            };
            let state = self.edit(at);
            state.probing |= probed.insert(route);
            // Set now, so that another takes over if this one is stopped.
            state.pause.iter_mut().for_each(|pause| pause.resume_at = Some(now + interval));
        }
        self.arm_wake();
    }

    pub fn end_stall(&mut self, route: &str) {
        self.release(self.stalled_on(route));
    }

    pub(super) fn stall(&mut self, at: At, route: String, pause: Pause) {
        let mut stalled = vec![at];
        match (&self[at].state.pause, &self[at].state.stalled_on) {
            (Some(_), None) => return,
            (Some(_), Some(_)) => stalled.extend(self.stalled_on(&route)),
            (None, _) => {}
        }
        self.edit(at).probing = false;
        for at in stalled {
            let state = self.edit(at);
            (state.pause, state.stalled_on) = (Some(pause.clone()), Some(route.clone()));
        }
        self.pending.effects.extend(pause.resume_at.map(|time| Effect::Wake { time }));
    }

    pub(super) fn arm_wake(&mut self) {
        let first = self.timed_pauses().map(|(_, time)| time).min_by(f64::total_cmp);
        self.pending.effects.extend(first.map(|time| Effect::Wake { time }));
    }

    fn timed_pauses(&self) -> impl Iterator<Item = (At, f64)> {
        let live = self.subtree(ROOT).into_iter();
        live.filter_map(|at| Some((at, self[at].state.pause.as_ref()?.resume_at?)))
    }

    fn stalled_on(&self, route: &str) -> Vec<At> {
        let live = self.subtree(ROOT).into_iter();
        live.filter(|&at| self[at].state.stalled_on.as_deref() == Some(route)).collect()
    }
}
