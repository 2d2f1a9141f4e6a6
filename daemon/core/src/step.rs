//! What a session and an agent's runner say to each other. The runner does one step and reports; the
//! session commits the report and answers with the next step.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use hermes_proto::history::AssistantMessage;
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::{Pause, Tokens};
use serde::{Deserialize, Serialize};

use crate::batch::Durability;
use crate::epoch::Epoch;
use crate::hooks::{HookOutcome, Occasion};
use crate::records::{AgentSpec, TaskCommand};
use crate::shell_state::{ProcessIdentity, ShellState};
use crate::todo::Todo;
use crate::tool::{Delegate, Output, Question};

/// The next thing that a session tells a runner to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Send the history to the model.
    Request {
        session_had_reply: bool,
        /// The agent stays in this pause until the request has succeeded or failed.
        probe: Option<Box<Pause>>,
    },
    Call {
        id: String,
        approved: bool,
        task_command: Option<TaskCommand>,
        /// The command that an earlier daemon started for this call, and that is to be taken over.
        running: Option<ProcessIdentity>,
    },
    Compact,
    Hooks(Box<Occasion>),
    /// Check the last reply against the task's `output_schema`.
    Validate {
        reply: String,
    },
    /// Nothing to do now. The runner exits, and a new one is started when there is.
    Park,
}

impl Step {
    /// What the commit that hands out this step needs. A request has a commit of its own before it
    /// spends, and so has a call before it has an effect.
    pub fn durability(&self) -> Durability {
        match self {
            Self::Request { .. } | Self::Call { .. } => Durability::Process,
            _ => Durability::Disk,
        }
    }
}

/// What a runner tells its session after a step.
#[derive(Clone, Debug)]
pub enum StepReport {
    NewEpoch(Arc<Epoch>),
    Compacted(Box<Compaction>),
    SecretsMissing(BTreeSet<String>),
    /// The messages with the rules of folders that the agent has begun to work in.
    RulesFound(Vec<String>),
    Retrying {
        attempt: u32,
        wait_seconds: f64,
        error: String,
    },
    /// The model answered. There is one preview for each tool call.
    Replied {
        message: AssistantMessage,
        reasoning: String,
        previews: Vec<String>,
        tokens: Tokens,
    },
    /// A reply that is no answer. `follows_work`: it came after a result that was no failure.
    Flawed {
        message: AssistantMessage,
        flaw: ReplyFlaw,
        follows_work: bool,
        tokens: Tokens,
    },
    Failed {
        error: String,
        partial_text: Option<String>,
    },
    CallDone {
        id: String,
        output: Output,
    },
    HooksRan(Box<Occasion>, HookOutcome),
    /// The JSON that fits the `output_schema`, or why there is none.
    Validated(Result<String, String>),
    CallDelegates {
        id: String,
        request: Delegate,
    },
    /// The call needs a person's answer. `unguarded` means that the config has approvals turned
    /// off.
    CallAsks {
        id: String,
        question: Question,
        unguarded: bool,
    },
    /// The call has had no effect, and is made again when the pause ends.
    CallPaused {
        id: String,
        pause: Pause,
    },
    /// The step cannot be done until a person fixes something.
    Blocked(Pause),
    /// The provider is out of credit, or down.
    Stalled {
        route: String,
        pause: Pause,
    },
    /// The reply was cut off where a budget ends. This is its text so far.
    Capped(Option<String>),
    /// The step was given up before it had any effect.
    Yielded,
}

/// What a runner starts with.
#[derive(Clone, Debug)]
pub struct RunnerInit {
    pub spec: Arc<AgentSpec>,
    pub workspace: PathBuf,
    /// The agent in whose worktree it works instead.
    pub worktree: Option<AgentId>,
    pub source: hermes_proto::session::Source,
    pub chosen_model: Option<String>,
    pub chosen_provider: Option<String>,
    pub chosen_effort: Option<String>,
    pub shell: ShellState,
    pub todos: Vec<Todo>,
    /// Its own task or its session forbids changes to files.
    pub read_only: bool,
    /// The nearest limit of each kind above it.
    pub budget: hermes_proto::budget::Budget,
    pub withheld_exports: BTreeSet<String>,
    pub told_missing: BTreeSet<String>,
    pub context_tokens: u64,
    pub first_step: Step,
}

impl RunnerInit {
    pub fn choice(&self) -> ModelChoice {
        ModelChoice {
            model: self.chosen_model.clone(),
            provider: self.chosen_provider.clone(),
            effort: self.chosen_effort.clone(),
        }
    }
}

/// A history that has been shortened to fit the context window.
#[derive(Clone, Debug)]
pub struct Compaction {
    pub epoch: Arc<Epoch>,
    /// The whole texts of messages that were shortened, each for the file that it names.
    pub clipped: Vec<(std::path::PathBuf, String)>,
    pub tokens_before: u64,
    pub tokens_after: u64,
    pub spent: Tokens,
    /// Why a list of steps stands in for the model's summary.
    pub summary_error: Option<String>,
}

/// Why a reply without a tool call is no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyFlaw {
    /// It has nothing, or only reasoning.
    Empty,
    /// It ends at the output limit.
    Cut,
    CallAsText,
}

/// A person's overrides of the config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelChoice {
    pub model: Option<String>,
    pub provider: Option<String>,
    pub effort: Option<String>,
}
