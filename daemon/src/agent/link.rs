//! The line between an agent's runner and its session. The runner does one step and reports; the
//! session commits the report and answers with the next step.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use hermes_proto::config::Settings;
use hermes_proto::env::Env;
use hermes_proto::history::AssistantMessage;
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::{Pause, Tokens};

use super::Compaction;
use crate::epoch::Epoch;
use crate::journal::records::{Duty, Spec};
use crate::model::{Choice, Flaw};
use crate::secrets::Masker;
use crate::shell_state::ShellState;
use crate::spend::{Bill, Quote};
use crate::todo::Todo;
use crate::tools::contract::Host;
use crate::tools::{Delegate, Output, Question};

#[async_trait]
pub trait Link: Send + Sync {
    /// Returns once the report is committed, however long the journal takes to accept it. `bill` is
    /// that of the step's last request; without one, a reservation is charged whole.
    async fn report(&self, report: Report, bill: Option<Bill>) -> Step;

    /// Commits a reservation, and gives the output that it allows; none if the request must not be
    /// sent. `waiting` is called if others' requests must end first.
    async fn reserve(&self, quote: Quote, waiting: &mut (dyn FnMut() + Send)) -> Option<u64>;

    /// For a request that is not its step's last.
    async fn pay(&self, bill: Bill);

    /// Whether the agent has nothing to do until children that are at work have ended.
    async fn awaits_children(&self) -> bool;

    /// Takes a step of its own accord, which ends with a report. False if the agent no longer
    /// waits, or its last request and reply did not have these tokens.
    async fn begin_cache_refresh(&self, context_tokens: u64) -> bool;

    /// Sets going the agents of all sessions that were paused for it.
    fn route_is_back(&self, route: &str);

    /// Shows a part of a reply that is still streaming.
    fn stream(&self, text: &str);

    async fn surroundings(&self) -> Result<Arc<Surroundings>, Pause>;

    /// The folder to work in, within the worktree of `owner`, which is made if need be. True if
    /// the step must give way to another, since the worktree has to be set up.
    async fn enter(
        &self,
        owner: &AgentId,
        around: &Surroundings,
    ) -> anyhow::Result<(PathBuf, bool)>;

    /// Secret variables that the agent's commands had before a crash and lack now.
    fn missing_secrets(&self, surroundings: &Surroundings) -> BTreeSet<String>;

    /// The line for the tool that runs this call.
    fn host(&self, call: &str) -> Arc<dyn Host>;
}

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
        duty: Option<Duty>,
    },
    Compact,
    /// Check the last reply against the task's `output_schema`.
    Validate {
        reply: String,
    },
    /// Nothing to do now. The runner exits, and a new one is started when there is.
    Park,
}

#[derive(Clone, Debug)]
pub enum Report {
    NewEpoch(Arc<Epoch>),
    Compacted(Box<Compaction>),
    SecretsMissing(BTreeSet<String>),
    Retrying {
        attempt: u32,
        wait_seconds: f64,
        error: String,
    },
    /// With one preview for each tool call.
    Replied {
        message: AssistantMessage,
        previews: Vec<String>,
        tokens: Tokens,
    },
    /// A reply that is no answer. `follows_work`: it came after a result that was no failure.
    Flawed {
        message: AssistantMessage,
        flaw: Flaw,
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
    /// The JSON that fits the `output_schema`, or why there is none.
    Validated(Result<String, String>),
    CallDelegates {
        id: String,
        request: Delegate,
    },
    /// `unguarded`: the config has approvals turned off.
    CallAsks {
        id: String,
        question: Question,
        unguarded: bool,
    },
    /// The step cannot be done until a person mends something.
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
pub struct Brief {
    pub spec: Arc<Spec>,
    pub workspace: PathBuf,
    /// The agent in whose worktree it works instead.
    pub worktree: Option<AgentId>,
    pub source: hermes_proto::session::Source,
    pub chosen_model: Option<String>,
    pub chosen_provider: Option<String>,
    pub shell: ShellState,
    pub todos: Vec<Todo>,
    /// By its own task or by its session.
    pub read_only: bool,
    /// The nearest limit of each kind above it.
    pub budget: hermes_proto::budget::Budget,
    pub withheld_exports: BTreeSet<String>,
    pub told_missing: BTreeSet<String>,
    pub context_tokens: u64,
    pub first_step: Step,
}

impl Brief {
    pub fn choice(&self) -> Choice {
        Choice { model: self.chosen_model.clone(), provider: self.chosen_provider.clone() }
    }
}

/// A session's config and environment.
pub struct Surroundings {
    /// Follows the files as they are edited, so that a new deny rule holds at once.
    pub settings: Arc<Settings>,
    /// As they were when a person last gave the session work, so that an edit made for another
    /// purpose does not move running work to another model.
    pub routing: Arc<Settings>,
    /// What commands get.
    pub tool_env: Env,
    pub masker: Masker,
    /// Withheld variables that no client has supplied since a crash.
    pub missing: BTreeSet<String>,
}
