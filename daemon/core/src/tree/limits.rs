//! Limits on the work that one message from a person can cause. Without a budget, model calls and
//! spawns are counted from that message, across all the turns that subagents' results start.

use hermes_proto::budget::Budget;
use hermes_proto::hint::Hint;
use hermes_proto::session::Source;
use hermes_proto::subagent::{Pause, PauseCause, Status};

use super::{AgentIndex, ROOT, Tree};

impl Tree {
    /// Resets the counts, because a person has written to this agent or resumed it.
    pub(super) fn restart_count(&mut self, at: AgentIndex) {
        let origin = self.origin(at);
        self.edit(origin).since_message = Default::default();
    }

    /// Pauses a root whose turns since the last message have together reached one turn's call
    /// limit.
    pub(super) fn pause_at_call_limit(&mut self, at: AgentIndex) -> bool {
        let limit = self.root_call_limit();
        let pauses =
            at == ROOT && self[ROOT].state.since_message.api_calls >= limit && !self.is_bounded(at);
        if pauses {
            self.pause_at_limit(at, &format!("{limit} model calls"), "agent.max_turns");
        }
        pauses
    }

    /// Whether `count` more spawns would be too many for one message.
    pub(super) fn passes_spawn_limit(&self, at: AgentIndex, count: u32) -> bool {
        let limit = self.session.setup.limits.max_spawns_per_turn;
        let spawns = self[self.origin(at)].state.since_message.spawns;
        limit > 0 && spawns.saturating_add(count) > limit && !self.is_bounded(self.origin(at))
    }

    pub(super) fn pause_at_spawn_limit(&mut self, at: AgentIndex) {
        let what = format!("{} subagents", self.session.setup.limits.max_spawns_per_turn);
        self.pause_at_limit(at, &what, "delegation.max_spawns_per_turn");
    }

    pub(super) fn count_spawns(&mut self, at: AgentIndex, count: u32) {
        let origin = self.origin(at);
        let spawns = &mut self.edit(origin).since_message.spawns;
        *spawns = spawns.saturating_add(count);
    }

    /// Whether the agent would eventually exhaust a token or dollar budget above it. The daily
    /// budget does not count, since it resets at midnight.
    pub(super) fn has_spending_budget(&self, at: AgentIndex) -> bool {
        let (budget, spent) = (self.persons_limits(at), self.spent(at));
        let is_free = spent.tokens > 0 && spent.nanos == 0;
        budget.tokens.is_some() || (budget.usd.is_some() && !is_free)
    }

    fn is_bounded(&self, at: AgentIndex) -> bool {
        let Budget { seconds, .. } = self.persons_limits(at);
        seconds.is_some() || self.has_spending_budget(at)
    }

    /// A project's budget does not take the place of the counts, or a huge one would lift them.
    fn persons_limits(&self, at: AgentIndex) -> Budget {
        let projects = self.session.setup.limits.set_by_project.iter();
        projects.fold(self.nearest_limits(at), |limits, project| Budget {
            tokens: limits.tokens.filter(|_| limits.tokens != project.tokens),
            usd: limits.usd.filter(|_| limits.usd != project.usd),
            seconds: limits.seconds.filter(|_| limits.seconds != project.seconds),
        })
    }

    /// The agent that got its work from a person: the root, or a task that a person spawned.
    fn origin(&self, at: AgentIndex) -> AgentIndex {
        self.lineage(at).into_iter().find(|&at| self[at].spec.spawned_by_person).unwrap_or(ROOT)
    }

    /// A scheduled run ends instead, since a pause would hold up its job and tell nobody.
    fn pause_at_limit(&mut self, at: AgentIndex, what: &str, setting: &str) {
        if self.session.view.source == Source::Cron {
            let error = format!("the run has reached its limit of {what} ({setting})");
            self.conclude(at, Status::MaxIterations, Some(error.clone()));
            if at == ROOT {
                self.mute_inbox(ROOT);
                self.stop_descendants(ROOT, &error);
            }
            return;
        }
        let reason = format!(
            "without a budget, one message may set going {what} ({setting}), and it wants more"
        );
        let hint = Hint::new(format!("resume {}", self[at].spec.id), "allows as many again");
        self.pause_agent(at, &Pause::with_hint(PauseCause::Limit, reason, hint));
    }
}
