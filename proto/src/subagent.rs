//! Subagents on the wire: the task that starts one, how it is listed, and the entry that it ends with.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::budget::Budget;
use crate::hint::Hint;
use crate::ids::{AgentId, DelegationId, SessionId};
use crate::is_default;
use crate::tool_rule::ToolRule;

pub const MAX_TASKS: usize = 10_000;

/// The work to give a new subagent, and its limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub goal: String,
    pub context: Option<String>,
    pub toolsets: Option<Vec<String>>,
    pub role: Option<Role>,
    pub model: Option<String>,
    pub max_iterations: Option<u32>,
    /// Neither the subagent nor its descendants may change a file. False does not lift an inherited
    /// restriction.
    pub read_only: Option<bool>,
    /// The limits for the subagent and its descendants together.
    pub budget: Option<Budget>,
    /// A command that must succeed when the subagent says that it is done.
    pub check: Option<String>,
    /// A JSON Schema that its last reply must fit.
    pub output_schema: Option<Value>,
    /// How many times the subagent may try again after a failed `check` or `output_schema`.
    pub check_retries: Option<u32>,
    /// Indexes, from 0, of the tasks of the same spawn that must succeed before it starts.
    pub after: Option<Vec<usize>>,
    /// It works in a git worktree of its own.
    pub worktree: Option<bool>,
    /// A command that runs before its first model call.
    pub setup: Option<String>,
    /// The named agent that does it, which brings a prompt, tools and a model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Work in other worktrees, of any profile, that its own starts with, the earliest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub starts_from: Vec<StartingWork>,
    /// Set by a merge that reconciles, and never on the wire.
    #[serde(skip)]
    pub reconciles: Vec<AgentId>,
    /// Set by the daemon from `agent`, and never on the wire.
    #[serde(skip)]
    pub definition: Option<std::sync::Arc<AgentDefinition>>,
    /// What its spawner should know of the defaults that it got. It is never on the wire.
    #[serde(skip)]
    pub notes: Vec<String>,
}

/// The work of a subagent that has ended, as the start of another's worktree. Work that is gone is
/// passed over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct StartingWork {
    pub worker: crate::kanban::Worker,
    pub usage: WorkUsage,
}

/// What a new worktree does with the work of another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum WorkUsage {
    /// The work is part of the files that it starts from, unless the project has it already.
    /// Work that was merged onto a branch is left out if it no longer fits.
    #[default]
    BuildOn,
    /// The work counts as its own.
    Continue,
    /// It starts with those very files, whatever the project has now.
    Copy,
}

/// What a named agent brings to a task, beyond the fields that a task has itself.
#[derive(Debug, Default, PartialEq)]
pub struct AgentDefinition {
    pub instructions: String,
    /// The tools that it keeps of its parent's; all if none are given.
    pub tools: Option<Vec<String>>,
    pub denied_tools: Vec<String>,
    pub tool_rules: Vec<ToolRule>,
    pub model: Option<String>,
    pub effort: Option<String>,
}

/// Whether a subagent may spawn subagents of its own, as an `orchestrator` may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Leaf,
    Orchestrator,
}

/// What an agent is doing, or how it ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// A root between turns.
    #[default]
    Idle,
    Queued,
    Running,
    /// The agent waits for its subagents, or for a person's answer.
    Waiting,
    Paused,
    Completed,
    Failed,
    Interrupted,
    Timeout,
    MaxIterations,
    BudgetExhausted,
    Skipped,
}

impl Status {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Waiting | Self::Paused)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Paused => "paused",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
            Self::Timeout => "timeout",
            Self::MaxIterations => "max_iterations",
            Self::BudgetExhausted => "budget_exhausted",
            Self::Skipped => "skipped",
        }
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.as_str())
    }
}

/// Why an agent is paused, and how the pause ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Pause {
    pub cause: PauseCause,
    /// Why the agent is paused, and what resumes it.
    pub reason: String,
    /// The two parts of `reason`, where it ends in a command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<Box<PauseAdvice>>,
    /// When it will be tried again without anybody's help.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume_at: Option<f64>,
}

/// Why an agent is paused, and the command that ends the pause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PauseAdvice {
    pub why: String,
    pub hint: Hint,
}

impl Pause {
    pub fn with_hint(cause: PauseCause, why: impl Into<String>, hint: Hint) -> Self {
        let why = why.into();
        let reason = format!("{why}; {hint}");
        Self { advice: Some(Box::new(PauseAdvice { why, hint })), ..Self::new(cause, reason) }
    }

    /// The reason without its hint.
    pub fn why(&self) -> &str {
        self.advice.as_ref().map_or(&self.reason, |advice| &advice.why)
    }

    pub fn hint(&self) -> Option<&Hint> {
        self.advice.as_ref().map(|advice| &advice.hint)
    }

    pub fn new(cause: PauseCause, reason: impl Into<String>) -> Self {
        Self { cause, reason: reason.into(), advice: None, resume_at: None }
    }
}

/// The class of a pause, which programs branch on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum PauseCause {
    Person,
    DaemonStopped,
    KeyMissing,
    Config,
    /// The session's budget or the daily budget is spent.
    Budget,
    /// The agent kept making the same call with the same result.
    Loop,
    /// With no budget, it reached the limit on model calls or spawns for one message of a person.
    Limit,
    OutOfCredit,
    /// The provider has been down, or has limited the rate, for long.
    Outage,
    /// A login has expired, and a person must sign in again.
    Login,
    #[serde(other)]
    Other,
}

impl PauseCause {
    /// Whether a one-shot's run ends at this pause, so that a script does not hang. The other pauses
    /// are a person's doing, or its client lifts them.
    pub fn ends_oneshot(self) -> bool {
        use PauseCause::*;
        matches!(self, Budget | Loop | Limit | OutOfCredit | Outage | Login)
    }
}

/// The token usage and cost of one or more model requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Tokens {
    /// The whole prompt, cached or not.
    pub input: u64,
    /// The output, reasoning included.
    pub output: u64,
    /// The part of `input` that was read from a cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cached: u64,
    /// The part of `input` that was written to a cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_written: u64,
    /// Some of this is counted from bytes, or charged as reserved, because no usage was reported.
    #[serde(skip_serializing_if = "is_default")]
    pub estimated: bool,
    /// The cost in dollars; absent if no price is known for any of the tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usd: Option<f64>,
    /// `usd` leaves out tokens for which no price is known.
    #[serde(skip_serializing_if = "is_default")]
    pub unpriced: bool,
}

impl Tokens {
    pub fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        let mixed =
            self.usd.is_some() != other.usd.is_some() && self.total().min(other.total()) > 0;
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cached = self.cached.saturating_add(other.cached);
        self.cache_written = self.cache_written.saturating_add(other.cache_written);
        self.estimated |= other.estimated;
        self.unpriced |= other.unpriced || mixed;
        if let Some(usd) = other.usd {
            // Rounding to the billionth keeps floating-point noise out of sums.
            self.usd = Some(((self.usd.unwrap_or_default() + usd) * 1e9).round() / 1e9);
        }
    }
}

/// A subagent's identity and current state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Subagent {
    pub subagent_id: AgentId,
    pub session_id: SessionId,
    /// At depth 1 this is the session's id.
    pub parent_id: AgentId,
    pub delegation_id: DelegationId,
    pub task_index: usize,
    pub depth: u32,
    pub role: Role,
    /// The named agent that its task asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    pub goal: String,
    pub model: String,
    pub status: Status,
    /// When it was spawned, or last resumed after it had ended.
    pub started_at: f64,
    /// Leaves out time spent queued, paused or waiting for a person.
    pub running_seconds: f64,
    pub accepting_steer: bool,
    /// One line on what it is doing now, such as the running command.
    pub activity: Option<String>,
    /// The start of the shell command that it is running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    pub api_calls: u32,
    pub tokens: Tokens,
    /// Its task's budget, as last raised.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "crate::budget::reported"
    )]
    pub budget: Option<Budget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// The result of an ended subagent. `subagent.get` always gives it, and `subagent.list` on
    /// request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Entry>,
}

/// How one run of a subagent ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Entry {
    pub task_index: usize,
    pub subagent_id: AgentId,
    pub goal: String,
    pub success: bool,
    pub status: Status,
    pub summary: String,
    /// Where the whole text is, when a model is given only a part of `summary`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary_full_path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed_steer: Option<String>,
    pub api_calls: u32,
    pub duration_seconds: f64,
    pub model: String,
    pub tokens: Tokens,
    /// The changed files. Past 1,000, a folder with a slash at its end stands for the files in it.
    pub files_changed: Vec<String>,
    /// The texts of its first few `warning` events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Where it worked, if it had a worktree. Its changes are there until they are merged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<std::path::PathBuf>,
    /// The result of verification. It is absent if the task has no `check` or `output_schema`, or
    /// if the subagent never said that it was done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Verdict>,
    /// The JSON that fitted its `output_schema`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
}

/// The result of the last verification of a subagent's work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Verdict {
    /// Absent if only an `output_schema` was checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    pub passed: bool,
    /// How many times the work was verified in this run.
    pub attempts: u32,
    /// The end of what the check printed, or why the result did not fit.
    pub output: String,
}

/// The `activity` of an agent that waits for its model's reply.
pub const THINKING: &str = "thinking";
