//! The tree's part in worktrees and undo: where an agent works, and what its changes belong to.

use std::sync::Arc;

use hermes_proto::error::{Error, Kind};
use hermes_proto::event::Body;
use hermes_proto::history::{NOTICE_TAG, UserKind};
use hermes_proto::ids::AgentId;

use super::{AgentIndex, Effect, ROOT, Tree};
use crate::batch::Write;
use crate::records::{AgentSpec, CallStage, Lifecycle};
use crate::scope::{EnteredWorktree, Scope, scopes};

/// An entry keeps this many warnings. The events have them all.
const WARNINGS_KEPT: usize = 10;

/// The progress of the final scan of an ending subagent's worktree. After a crash it starts again.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum WorktreeEnding {
    #[default]
    NotBegun,
    Begun,
    Done,
}

/// What a person gives a subagent that they resume, in place of its task's commands.
#[derive(Clone, Default)]
pub struct NewCommands {
    pub check: Option<String>,
    pub setup: Option<String>,
}

impl Tree {
    /// The agent, or its nearest ancestor, that has a worktree.
    pub(super) fn worktree_owner(&self, at: AgentIndex) -> Option<AgentId> {
        let owner = self.lineage(at).into_iter().find(|&at| self[at].spec.worktree);
        owner.map(|at| self[at].spec.id.clone())
    }

    /// Records the owner's worktree. Returns true if its setup must run before the step that it was
    /// given.
    pub fn note_worktree(&mut self, owner: &AgentId, entered: &EnteredWorktree) -> bool {
        let Ok(at) = self.find(owner) else { return false };
        let had_one = self[at].state.worktree.is_some();
        if self[at].state.worktree.as_ref() != Some(&entered.folder) {
            self.edit(at).worktree = Some(entered.folder.clone());
            if at == ROOT {
                self.edit_session().view.worktree = Some(entered.folder.clone());
                self.announce_update();
            }
        }
        if let Some(old) = &entered.moved_from {
            let text = format!(
                "{NOTICE_TAG} Your worktree has moved, with all that is in it, from {}. You now work in {}. \
                 Do not use the old path, and install again whatever has it built in.",
                old.display(),
                entered.folder.display()
            );
            for inside in self
                .subtree(at)
                .into_iter()
                .filter(|&inside| self.worktree_owner(inside).as_ref() == Some(owner))
                .collect::<Vec<_>>()
            {
                self.enqueue(inside, UserKind::Notice, text.clone(), false);
            }
        }
        let lacks_setup = had_one && entered.is_new && self[at].spec.setup.is_some();
        self.edit(at).needs_setup |= lacks_setup;
        lacks_setup
    }

    /// Starts the final scan of a halted subagent's worktree, and returns whether that has
    /// finished.
    pub(super) fn has_left_worktree(&mut self, at: AgentIndex) -> bool {
        if !self[at].spec.worktree || self[at].state.worktree.is_none() {
            return true;
        }
        match self[at].worktree_ending {
            WorktreeEnding::NotBegun => {
                self[at].worktree_ending = WorktreeEnding::Begun;
                self.pending.effects.push(Effect::FinishWorktree(self[at].spec.id.clone()));
            }
            WorktreeEnding::Begun => {}
            WorktreeEnding::Done => self[at].worktree_ending = WorktreeEnding::NotBegun,
        }
        self[at].worktree_ending == WorktreeEnding::NotBegun
    }

    /// The answer to `Effect::FinishWorktree`: the files that differ in it, if they could be read.
    pub fn worktree_finished(&mut self, agent: &AgentId, files: Option<Vec<String>>) {
        if let Some(at) = self
            .find(agent)
            .ok()
            .filter(|&at| matches!(self[at].state.lifecycle, Lifecycle::Closing(_)))
        {
            self[at].worktree_ending = WorktreeEnding::Done;
            let changed = &mut self.edit(at).run.files_changed;
            *changed = files.map_or_else(|| changed.clone(), FromIterator::from_iter);
        }
    }

    /// What an agent's changes in place can be undone with: itself, each delegation down to it, and
    /// the turn that waits for it.
    pub fn scopes_of(&self, agent: &AgentId) -> Vec<Scope> {
        let Ok(at) = self.find(agent) else { return Vec::new() };
        let mut line = self.lineage(at);
        let topmost = line.iter().filter_map(|&at| self[at].spec.delegation_id.clone()).next_back();
        let is_awaited = |id| {
            self[ROOT]
                .state
                .calls
                .iter()
                .any(|call| call.stage == CallStage::AwaitingChildren(Clone::clone(&id)))
        };
        let in_turn = topmost.is_none_or(is_awaited);
        line.retain(|&at| at != ROOT || in_turn);
        let has_siblings = |at: AgentIndex| {
            let delegation =
                self[at].spec.delegation_id.as_ref().and_then(|id| self.delegations.get(id));
            delegation.is_some_and(|delegation| delegation.members.len() > 1)
        };
        line.into_iter()
            .flat_map(|at| scopes(&self[at].spec, &self[at].state, has_siblings(at)))
            .collect()
    }

    /// Tells the person of something that they could not otherwise know, such as a missing snapshot.
    pub fn warn(&mut self, agent: &AgentId, text: String) {
        let Ok(at) = self.find(agent) else { return };
        let warnings = &mut self.edit(at).run.warnings;
        if !warnings.contains(&text) {
            warnings.extend((warnings.len() < WARNINGS_KEPT).then(|| text.clone()));
            self.emit(at, Body::Warning { text });
        }
    }

    pub fn check_new_commands(&self, agent: &AgentId, new: &NewCommands) -> Result<(), Error> {
        if [&new.check, &new.setup].into_iter().flatten().any(|command| command.trim().is_empty()) {
            return Err(Error::invalid("the command is empty; `true` is one that always succeeds"));
        }
        let runs_one =
            self[self.find(agent)?].state.calls.iter().any(|call| call.task_command.is_some());
        if runs_one && (new.check.is_some() || new.setup.is_some()) {
            let message =
                format!("{agent} is running its check or setup; wait for that, or stop it first");
            return Err(Error::new(Kind::WrongState, message));
        }
        Ok(())
    }

    /// Replaces the check or setup of a subagent that has just been resumed.
    pub fn replace_commands(&mut self, agent: &AgentId, new: NewCommands) {
        let Some(at) = self.find(agent).ok().filter(|_| new.check.is_some() || new.setup.is_some())
        else {
            return;
        };
        self.edit(at).needs_setup |= new.setup.is_some();
        if let Some(check) = &new.check {
            let text = format!(
                "{NOTICE_TAG} A person has replaced your check. When you report, this must now succeed:\n{check}"
            );
            self.enqueue(at, UserKind::Notice, text, true);
        }
        let old = (*self[at].spec).clone();
        self[at].spec = Arc::new(AgentSpec {
            check: new.check.or(old.check),
            setup: new.setup.or(old.setup),
            ..old
        });
        self.write(Write::AgentSpec(self[at].spec.clone()));
        self.edit(at).needs_new_runner = true;
    }

    /// Queues a notice for the root's next turn, without waking it.
    pub fn tell_root(&mut self, text: String) {
        self.enqueue(ROOT, UserKind::Notice, text, false);
    }
}
