//! The states that an agent goes through, each with the data that only it has.

use hermes_proto::subagent::{Entry, Pause, Status};
use serde::{Deserialize, Serialize};

/// The state that an agent is in. The status that clients see follows from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "phase", content = "data")]
pub enum Lifecycle {
    /// A root between turns.
    Idle { paused: Option<PauseState> },
    /// A root in a turn, or a subagent with an unfinished task.
    Open {
        paused: Option<PauseState>,
        /// Its history ends with something that the model has not answered.
        needs_request: bool,
    },
    /// Its ending is decided, and waits for its processes and descendants to be gone.
    Closing(Ending),
    /// A subagent that has its result. A person can resume it.
    Ended(Box<Entry>),
}

/// Why an agent takes no step for now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PauseState {
    pub pause: Pause,
    pub stall: Option<Stall>,
}

/// A pause that lasts until a provider answers again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    /// Identifies the provider, model and key that failed.
    pub route: String,
    /// The agent sends its request though it is paused, to learn whether the route is back.
    pub probing: bool,
}

/// How an agent is going to end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    pub status: Status,
    pub error: Option<String>,
    /// Its result wakes nobody.
    pub quiet: bool,
    /// Only a root's turn ends, and its background processes stay.
    pub keeps_processes: bool,
    /// The agent is a root that was between turns.
    pub was_idle: bool,
    /// Its runner and processes are gone.
    pub halted: bool,
}

/// What the task that does an agent's steps is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunnerState {
    /// It has no step to report on.
    #[default]
    Parked,
    Working,
    /// It sends a request only to keep the prompt cache of an agent that waits.
    RefreshingCache,
}

/// Whether the result of a subagent's first run has gone to its parent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResultDelivery {
    #[default]
    Pending,
    /// The agent was resumed before its delegation reported, so the result waits here.
    Saved(Box<Entry>),
    Delivered,
}

impl Default for Lifecycle {
    fn default() -> Self {
        Self::Idle { paused: None }
    }
}

impl Lifecycle {
    pub fn open(needs_request: bool) -> Self {
        Self::Open { paused: None, needs_request }
    }

    pub fn paused(&self) -> Option<&PauseState> {
        match self {
            Self::Idle { paused } | Self::Open { paused, .. } => paused.as_ref(),
            Self::Closing(_) | Self::Ended(_) => None,
        }
    }

    pub fn paused_mut(&mut self) -> Option<&mut PauseState> {
        match self {
            Self::Idle { paused } | Self::Open { paused, .. } => paused.as_mut(),
            Self::Closing(_) | Self::Ended(_) => None,
        }
    }

    /// An agent that is ending or has ended cannot be paused, and stays as it is.
    pub fn set_paused(&mut self, state: Option<PauseState>) {
        if let Self::Idle { paused } | Self::Open { paused, .. } = self {
            *paused = state;
        }
    }

    /// Only an open agent sends requests, so any other stays as it is.
    pub fn set_needs_request(&mut self, needs: bool) {
        if let Self::Open { needs_request, .. } = self {
            *needs_request = needs;
        }
    }
}

impl From<Pause> for PauseState {
    fn from(pause: Pause) -> Self {
        Self { pause, stall: None }
    }
}
