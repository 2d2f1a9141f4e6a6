//! What is stored of a root as each turn begins, for a rewind to that point.

use std::collections::BTreeSet;

use hermes_proto::is_default;
use hermes_proto::session::Requirements;
use serde::{Deserialize, Serialize};

use super::AgentState;
use crate::shell_state::ShellState;
use crate::todo::Todo;

/// The part of a root's state that belongs to its conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    #[serde(skip_serializing_if = "is_default")]
    pub shell: ShellState,
    #[serde(skip_serializing_if = "is_default")]
    pub todos: Vec<Todo>,
    #[serde(skip_serializing_if = "is_default")]
    pub withheld_exports: BTreeSet<String>,
    pub context_tokens: u64,
    /// What the turn had to meet, for a second try at it.
    #[serde(skip_serializing_if = "is_default")]
    pub requirements: Option<Requirements>,
    /// The session was read-only, as it is while a plan is made.
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: bool,
}

impl Checkpoint {
    pub fn of(state: &AgentState) -> Self {
        Self {
            shell: state.shell.clone(),
            todos: state.todos.clone(),
            withheld_exports: state.withheld_exports.clone(),
            context_tokens: state.context_tokens,
            requirements: None,
            read_only: false,
        }
    }

    /// The state of a root that is between turns at this point.
    pub fn into_state(self) -> AgentState {
        let Self { shell, todos, withheld_exports, context_tokens, .. } = self;
        AgentState { shell, todos, withheld_exports, context_tokens, ..AgentState::default() }
    }
}
