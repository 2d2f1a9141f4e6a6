//! A session's agents as the journal has them, and which of them an id stands for.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use hermes_core::records::{AgentSpec, AgentState, SessionRecord};
use hermes_core::scope::{Scope, delegation, scopes};
use hermes_journal::Journal;
use hermes_proto::error::{Error, Kind};
use hermes_proto::hint::HERMES;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::text::one_line;

use super::wrong_state;

/// A session with all of its agents, as read from the journal at one moment.
pub struct SessionAgents {
    pub session: SessionRecord,
    /// The agents are in the order of spawning, the root first.
    agents: Vec<(AgentSpec, AgentState)>,
    places: HashMap<AgentId, usize>,
}

impl SessionAgents {
    pub async fn of(journal: &Journal, session: &SessionId) -> Result<Self> {
        let found = journal.snapshot(session.clone()).await?.context("the session is gone")?;
        let places = found.agents.iter().enumerate().map(|(at, (spec, _))| (spec.id.clone(), at));
        Ok(Self { places: places.collect(), session: found.session, agents: found.agents })
    }

    pub fn spec(&self, id: &AgentId) -> Result<&AgentSpec> {
        self.agent(id).map(|(spec, _)| spec)
    }

    pub fn state(&self, id: &AgentId) -> Result<&AgentState> {
        self.agent(id).map(|(_, state)| state)
    }

    fn agent(&self, id: &AgentId) -> Result<&(AgentSpec, AgentState)> {
        self.places.get(id).map(|&at| &self.agents[at]).ok_or_else(|| unknown(id.as_str()))
    }

    /// Returns the subagent itself, the members of a delegation, or the children of a session's
    /// root. A root that has a worktree stands in their place.
    pub fn members(&self, id: &str) -> Vec<&AgentSpec> {
        let is_session = id == self.session.id().as_str();
        let fits = |spec: &&AgentSpec| match &spec.parent_id {
            Some(_) if is_session => !self.is_within_worktree(spec),
            Some(_) => spec.id.as_str() == id || delegation(spec) == id,
            None => is_session && spec.worktree,
        };
        self.agents.iter().map(|(spec, _)| spec).filter(fits).collect()
    }

    /// Returns the subagents that the ids stand for and that were given a worktree. A session
    /// stands for all.
    pub fn worktrees(&self, ids: &[String]) -> Result<Vec<AgentId>> {
        let mut chosen = HashSet::new();
        for id in ids {
            let mut members = self.members(id);
            if id == self.session.id().as_str() {
                members = self.agents.iter().map(|(spec, _)| spec).collect();
            }
            members.retain(|spec| spec.worktree);
            if members.is_empty() {
                let cause = format!("{id} has no worktree, so its changes are in place already");
                return Err(wrong_state(cause)
                    .with_hint(format!("undo {id}"), "takes them back")
                    .into());
            }
            chosen.extend(members.into_iter().map(|spec| &spec.id));
        }
        let all = self.agents.iter().map(|(spec, _)| &spec.id);
        Ok(all.filter(|id| chosen.contains(id)).cloned().collect())
    }

    /// Returns the worktrees that an agent works within, its own not counted, the nearest first.
    pub fn within(&self, spec: &AgentSpec) -> Vec<AgentId> {
        self.ancestors(spec).filter(|above| above.worktree).map(|above| above.id.clone()).collect()
    }

    /// Returns the subagents that were given a worktree within another.
    pub fn nested(&self) -> impl Iterator<Item = &AgentSpec> {
        let all = self.agents.iter().map(|(spec, _)| spec);
        // One that reconciles the root's work stands beside the root's worktree, not within it.
        let root = self.session.id().root();
        all.filter(move |spec| {
            spec.worktree && !spec.reconciles.contains(&root) && self.is_within_worktree(spec)
        })
    }

    fn is_within_worktree(&self, spec: &AgentSpec) -> bool {
        self.ancestors(spec).any(|above| above.worktree)
    }

    fn ancestors<'a>(&'a self, spec: &'a AgentSpec) -> impl Iterator<Item = &'a AgentSpec> {
        let parent = |spec: &AgentSpec| self.spec(spec.parent_id.as_ref()?).ok();
        std::iter::successors(parent(spec), move |spec| parent(spec))
    }

    /// Returns `ids` and all that they depend on through `after`, each behind its predecessors.
    pub fn with_predecessors(&self, ids: &[AgentId]) -> Vec<AgentId> {
        let (mut ordered, mut seen) = (Vec::new(), HashSet::new());
        let mut open = Vec::from_iter(ids.iter().rev().map(|id| (id, false)));
        while let Some((id, ready)) = open.pop() {
            if ready {
                ordered.push(id.clone());
            } else if seen.insert(id) {
                open.push((id, true));
                let earlier = self.spec(id).into_iter().flat_map(|spec| spec.after.iter().rev());
                open.extend(earlier.map(|id| (id, false)));
            }
        }
        ordered
    }

    pub fn reconcilers(&self) -> impl DoubleEndedIterator<Item = &AgentSpec> {
        self.agents.iter().map(|(spec, _)| spec).filter(|spec| !spec.reconciles.is_empty())
    }

    /// A root never ends, so between turns its work counts as done.
    pub fn has_succeeded(&self, id: &AgentId) -> bool {
        let is_done =
            |it: &AgentState| it.is_idle() || it.entry().is_some_and(|entry| entry.success);
        self.state(id).is_ok_and(is_done)
    }

    /// A root has no goal, so its session's title stands in.
    pub fn goal<'a>(&'a self, spec: &'a AgentSpec) -> &'a str {
        if spec.parent_id.is_some() { &spec.goal } else { &self.session.view.title }
    }

    /// Returns the narrowest scope that a subagent's edits in place have.
    pub fn own_scope(&self, spec: &AgentSpec) -> Option<Scope> {
        self.scopes(spec, self.state(&spec.id).ok()?).pop()
    }

    /// Returns the scopes of the agents that are live.
    pub fn unfinished_scopes(&self) -> Vec<Scope> {
        let live = self.agents.iter().filter(|(_, state)| state.is_live());
        live.flat_map(|(spec, state)| self.scopes(spec, state)).collect()
    }

    fn scopes(&self, spec: &AgentSpec, state: &AgentState) -> Vec<Scope> {
        let is_sibling =
            |other: &AgentSpec| other.delegation_id == spec.delegation_id && other.id != spec.id;
        scopes(spec, state, self.agents.iter().any(|(other, _)| is_sibling(other)))
    }

    /// Fails while the agent, or an agent that works in its tree, is live.
    pub fn check_ended(&self, id: &AgentId) -> Result<()> {
        let live = self.agents.iter().filter(|(_, state)| state.is_live()).map(|(spec, _)| spec);
        let mut inside =
            live.filter(|spec| spec.id == *id || self.ancestors(spec).any(|up| up.id == *id));
        match inside.next() {
            Some(AgentSpec { id, .. }) => Err(still_live(id.as_str(), "has not ended")),
            None => Ok(()),
        }
    }

    /// Returns the subagent or delegation under `agent` that a unique prefix stands for.
    pub fn resolve_descendant(&self, agent: &AgentId, prefix: &str) -> Result<String> {
        let own = self.agents.iter().map(|(spec, _)| spec);
        let own = own.filter(|spec| self.ancestors(spec).any(|above| above.id == *agent));
        let ids = own.flat_map(|spec| [spec.id.as_str(), delegation(spec)]);
        let found = HashSet::<&str>::from_iter(ids.filter(|id| id.starts_with(prefix)));
        match Vec::from_iter(found)[..] {
            [id] => Ok(id.into()),
            _ => Err(unknown(prefix)),
        }
    }
}

/// Refuses a request that needs `id` to have ended. `state` says what it is doing instead.
pub fn still_live(id: &str, state: &str) -> anyhow::Error {
    let effect = format!("waits for it, and `{HERMES} stop {id}` ends it");
    wrong_state(format!("{id} {state}")).with_hint(format!("wait {id}"), effect).into()
}

fn unknown(id: &str) -> anyhow::Error {
    let message = format!("unknown subagent or delegation `{}`", one_line(id, 80));
    Error::new(Kind::NotFound, message).into()
}
