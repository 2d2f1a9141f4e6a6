//! A run: one attempt at a card, or one review of it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::words;
use crate::ids::{AgentId, SessionId};
use crate::subagent::{Tokens, Verdict};

/// Counts from 1 over all boards.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct RunId(pub u64);

impl std::fmt::Display for RunId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// One attempt at a card, or one review of it. The fields from `role` on are not the Python
/// program's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct CardRun {
    pub id: RunId,
    pub profile: Option<String>,
    pub step_key: Option<String>,
    /// `running` while it is open, and then `done` or the word of its outcome.
    pub status: String,
    pub outcome: Option<RunOutcome>,
    pub summary: Option<String>,
    pub error: Option<String>,
    pub metadata: Option<Value>,
    /// Only an imported run has one, since a run is no process.
    pub worker_pid: Option<i64>,
    pub started_at: i64,
    pub ended_at: Option<i64>,

    pub role: RunRole,
    /// Its session and subagent in the daemon of `profile`. A person's entry has none.
    pub session_id: Option<SessionId>,
    pub subagent_id: Option<AgentId>,
    pub tokens: Tokens,
    /// Its working time.
    pub seconds: f64,
    /// The result of the card's check.
    pub check: Option<Verdict>,
    /// Why an open run is not at work: it is paused, or its daemon is stopped.
    pub paused: Option<String>,
}

words! {
    /// What a run is for.
    RunRole {
        #[default]
        Work = "work",
        Review = "review",
    }
}

words! {
    /// How a run ended.
    RunOutcome {
        /// The work is finished, or the reviewer has approved it.
        #[default]
        Completed = "completed",
        ReviewRequested = "review_requested",
        ChangesRequested = "changes_requested",
        Blocked = "blocked",
        Scheduled = "scheduled",
        /// It was stopped.
        Reclaimed = "reclaimed",
        /// It ended with an error, at its limit on calls, or with a failing check.
        Failed = "failed",
        TimedOut = "timed_out",
        BudgetExhausted = "budget_exhausted",
        /// The reviewer neither approved nor asked for changes.
        NoVerdict = "no_verdict",
        SpawnFailed = "spawn_failed",
        /// Only an imported run has this or the next.
        Crashed = "crashed",
        GaveUp = "gave_up",
    }
}
