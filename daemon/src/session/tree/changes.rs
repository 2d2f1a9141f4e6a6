//! The tree's part in worktrees and undo: where an agent works, and what its changes belong to.

use std::path::Path;

use hermes_proto::history::UserKind;
use hermes_proto::ids::AgentId;

use super::{At, Effect, ROOT, Tree};
use crate::journal::records::Stage;

impl Tree {
    /// The agent, or its nearest ancestor, that has a worktree.
    pub(super) fn worktree_owner(&self, at: At) -> Option<AgentId> {
        let owner = self.lineage(at).into_iter().find(|&at| self[at].spec.worktree);
        owner.map(|at| self[at].spec.id.clone())
    }

    pub fn note_worktree(&mut self, owner: &AgentId, folder: &Path) {
        if let Ok(at) = self.find(owner)
            && self[at].state.worktree.as_deref() != Some(folder)
        {
            self.edit(at).worktree = Some(folder.into());
        }
    }

    /// What an agent's changes can be undone with: each delegation down to it, and the turn that
    /// waits for it. Work in a worktree has none, since it is discarded instead.
    pub fn spans_of(&self, agent: &AgentId) -> Vec<String> {
        let Some(at) = self.find(agent).ok().filter(|&at| self.worktree_owner(at).is_none()) else {
            return Vec::new();
        };
        let line = self.lineage(at).into_iter();
        let delegations =
            Vec::from_iter(line.filter_map(|at| self[at].spec.delegation_id.as_ref()));
        let in_turn = delegations.last().is_none_or(|&topmost| {
            let awaited = Stage::AwaitingChildren(topmost.clone());
            self[ROOT].state.calls.iter().any(|call| call.stage == awaited)
        });
        let turn = in_turn.then(|| self.session.id().to_string());
        delegations.iter().map(ToString::to_string).chain(turn).collect()
    }

    /// For a root whose turn has ended, or a subagent that has.
    pub(super) fn close_span(&mut self, at: At) {
        let key = match &self[at].spec.delegation_id {
            None => self.session.id().to_string(),
            Some(id) => {
                let mut members =
                    self.delegations.get(id).into_iter().flat_map(|all| all.members.iter().rev());
                if members.any(|&member| self[member].state.is_live()) {
                    return;
                }
                id.to_string()
            }
        };
        self.pending.effects.push(Effect::CloseSpan(key));
    }

    /// Word that can wait for the root's next turn.
    pub fn tell_root(&mut self, text: String) {
        self.enqueue(ROOT, UserKind::Notice, text, false);
    }
}
