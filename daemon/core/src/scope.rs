//! Where an agent's changes to files go: the scopes that undo takes back, and its worktree.

use std::path::PathBuf;

use hermes_proto::ids::SessionId;
use hermes_proto::methods::ChangeKind;
use serde::{Deserialize, Serialize};

use crate::records::{AgentSpec, AgentState};

/// A turn, a delegation or one subagent of several: something whose edits can be undone together.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    pub kind: ChangeKind,
    pub session: SessionId,
    /// The id of the session, the delegation or the subagent.
    pub subject: String,
    /// The journal's number of the event with which the turn or a resumed run began, or else 0.
    pub run: u64,
}

/// A worktree that is ready for an agent.
#[derive(Clone, Debug)]
pub struct EnteredWorktree {
    /// Where the agent works.
    pub folder: PathBuf,
    /// It has just been made, so it lacks what an earlier `setup` built.
    pub is_new: bool,
    /// Where it was until the home moved, if its agents have not been told.
    pub moved_from: Option<PathBuf>,
}

/// A root's turn, or a subagent's delegation and, if it has siblings, the subagent itself.
pub fn scopes(spec: &AgentSpec, state: &AgentState, has_siblings: bool) -> Vec<Scope> {
    let is_own_run = spec.parent_id.is_none() || state.run.number > 1;
    let scope = |kind, subject: &str| Scope {
        kind,
        session: spec.session_id.clone(),
        subject: subject.into(),
        run: if is_own_run { state.run.start_seq } else { 0 },
    };
    if spec.parent_id.is_none() {
        return vec![scope(ChangeKind::Turn, spec.id.as_str())];
    }
    let own = has_siblings.then(|| scope(ChangeKind::Subagent, spec.id.as_str()));
    [scope(ChangeKind::Delegation, delegation(spec))].into_iter().chain(own).collect()
}

pub fn delegation(spec: &AgentSpec) -> &str {
    spec.delegation_id.as_ref().map_or("", |id| id.as_str())
}
