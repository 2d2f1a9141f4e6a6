//! The request by which a waiting parent keeps its prompt cache. It is reserved for and billed like
//! any other, but a budget that cannot pay for it only skips it.

use hermes_proto::ids::AgentId;

use super::{ROOT, Tree};
use crate::records::RunnerState;

impl Tree {
    pub fn awaits_children(&self, agent: &AgentId) -> bool {
        let Ok(at) = self.find(agent) else { return false };
        let (state, is_at_work) = (&self[at].state, self[at].slots_taken > 0);
        let waits = self[at].may_run() || (at == ROOT && state.is_idle());
        // A scheduled run skips the refresh, because a refusal by its payer would end the run.
        let pays_itself = self.payer().is_none();
        is_at_work
            && waits
            && pays_itself
            && !state.is_busy()
            && state.pause().is_none()
            && !self.draining
    }

    pub fn begin_cache_refresh(&mut self, agent: &AgentId, context_tokens: u64) -> bool {
        let found = self.find(agent).ok().filter(|_| self.awaits_children(agent));
        let Some(at) = found.filter(|&at| self[at].state.context_tokens == context_tokens) else {
            return false;
        };
        let state = self.edit(at);
        // Its runner has been parked for minutes, so the next step gets a new one.
        (state.runner, state.needs_new_runner) = (RunnerState::RefreshingCache, true);
        true
    }
}
