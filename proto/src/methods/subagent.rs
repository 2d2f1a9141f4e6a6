//! `subagent.*` and `delegation.*`. Giving `session_id` confines a method to that session's subagents.

use super::{params, results};
use crate::budget::Budget;
use crate::env::Env;
use crate::ids::{AgentId, DelegationId, SessionId};
use crate::subagent::{Subagent, Task};

params! {
    /// Starts one subagent a task, and returns at once.
    pub struct Spawn {
        pub session_id: SessionId,
        pub tasks: Vec<Task>,
        /// The secrets in it replace those that the session holds.
        pub env: Option<Env>,
        pub request_id: Option<String>,
    }

    /// Lists subagents in the order of spawning, so a parent comes before its children.
    pub struct ListSubagents {
        pub session_id: Option<SessionId>,
        pub delegation_id: Option<DelegationId>,
        /// Includes subagents that have ended.
        pub all: Option<bool>,
        /// Includes the result of each subagent that has ended.
        pub results: Option<bool>,
        pub cursor: Option<u64>,
    }

    /// The subagent, with its result if it has ended.
    pub struct GetSubagent {
        pub subagent_id: AgentId,
        pub session_id: Option<SessionId>,
    }

    /// Answers once the subagent has ended, or the reason for its pause differs from `paused`.
    pub struct WaitForSubagent {
        pub subagent_id: AgentId,
        pub paused: Option<String>,
    }

    /// Queues a message that a subagent reads at its next tool boundary.
    pub struct Steer {
        pub subagent_id: AgentId,
        pub message: String,
        /// Attaches what the `@` references in the message name, from the subagent's folder.
        pub references: Option<bool>,
        pub session_id: Option<SessionId>,
        pub request_id: Option<String>,
    }

    /// Ends a subagent and its descendants, and returns once their processes are gone.
    pub struct StopSubagent {
        pub subagent_id: AgentId,
        pub session_id: Option<SessionId>,
        pub request_id: Option<String>,
    }

    /// Ends every subagent of a delegation in one commit, so that no queued one starts in the slot
    /// of another, and returns once their processes are gone.
    pub struct StopDelegation {
        pub delegation_id: DelegationId,
        pub session_id: Option<SessionId>,
        pub request_id: Option<String>,
    }

    /// Pauses a subagent and its descendants after their current step.
    pub struct PauseSubagent {
        pub subagent_id: AgentId,
        pub session_id: Option<SessionId>,
    }

    /// Resumes a paused subagent and its descendants, or starts a new run of an ended one.
    pub struct ResumeSubagent {
        pub subagent_id: AgentId,
        pub message: Option<String>,
        /// Attaches what the `@` references in the message name, from the subagent's folder.
        pub references: Option<bool>,
        /// New totals for the limits that it names, for this subagent's task.
        pub budget: Option<Budget>,
        /// Replaces its task's `check`.
        pub check: Option<String>,
        /// Replaces its task's `setup`, and is run before it goes on.
        pub setup: Option<String>,
        /// The card that the board asks for. Without it, a card's subagent starts no new run.
        pub card: Option<crate::ids::CardId>,
        pub session_id: Option<SessionId>,
        pub env: Option<Env>,
        pub request_id: Option<String>,
    }
}

results! {
    /// The delegation that was started, and its subagents.
    pub struct Spawned {
        pub session_id: SessionId,
        pub delegation_id: DelegationId,
        pub subagent_ids: Vec<AgentId>,
        /// What was asked for and not granted.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub notes: Vec<String>,
    }

    /// One page of subagents.
    pub struct SubagentPage {
        pub subagents: Vec<Subagent>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub next_cursor: Option<u64>,
    }

    /// Confirms that a steer is queued.
    pub struct Steered {
        pub subagent_id: AgentId,
        /// Always `queued`.
        pub status: String,
    }

    /// What a stop ended.
    pub struct Stopped {
        /// The subagents that this call ended, descendants included.
        pub stopped: Vec<AgentId>,
        /// The subagents whose merge it ended.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub merges: Vec<AgentId>,
    }

    /// The agents that were paused.
    pub struct Paused {
        pub paused: Vec<AgentId>,
    }

    /// The agents that were resumed.
    pub struct Resumed {
        pub resumed: Vec<AgentId>,
    }
}
