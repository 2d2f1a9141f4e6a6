//! What happens in a session, in the order in which the journal recorded it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::history::{ToolCall, UserKind};
use crate::ids::{AgentId, ApprovalId, SessionId};
use crate::input::{Reference, ShellResult};
use crate::session::{Approval, Decision, Outcome, Session};
use crate::subagent::{Entry, Pause, Status, Subagent, Tokens};

/// Something that happened to an agent of a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Event {
    /// Counts from 1 in each session, with no gaps. Events that skip the journal have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
    pub at: f64,
    pub session_id: SessionId,
    pub agent_id: AgentId,
    #[serde(flatten)]
    pub body: Body,
}

/// The type of an event, with the fields of that type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    SessionCreated {
        session: Box<Session>,
    },
    /// Its title, model, budget or approval policy changed.
    SessionUpdated {
        session: Box<Session>,
    },
    /// The root is between turns and no subagent is live.
    SessionQuiet {
        outcome: Outcome,
    },
    /// A prompt or steer was accepted into the agent's inbox.
    MessageQueued {
        kind: UserKind,
        text: String,
        /// The agent that sent it; none for a person.
        from: Option<AgentId>,
        request_id: Option<String>,
        /// What the `@` references in `text` stand for. Their contents are only in the history.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        references: Vec<Reference>,
    },
    /// An item moved from the inbox into the history, so the next request holds it.
    MessageDelivered {
        kind: UserKind,
        text: String,
    },
    TurnStarted,
    TurnEnded {
        status: Status,
        answer: String,
        error: Option<String>,
    },
    /// Part of a reply that is still streaming. It has no `seq`; `assistant_message` repeats it all.
    TextDelta {
        text: String,
    },
    /// The request will be sent again: the deltas of this attempt are void.
    ModelRetry {
        attempt: u32,
        wait_seconds: f64,
        error: String,
    },
    AssistantMessage {
        text: String,
        tool_calls: Vec<ToolCall>,
        tokens: Tokens,
        /// What the provider shows of the model's reasoning, up to 256 KiB.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        reasoning: String,
    },
    /// The cost of a request that gave no reply. One that is cut off under a budget is charged as
    /// reserved.
    UsageCharged {
        tokens: Tokens,
    },
    /// Older messages gave way to a summary in what the model is sent. The counts are estimates.
    Compacted {
        tokens_before: u64,
        tokens_after: u64,
        /// What the summary cost.
        tokens: Tokens,
        /// Why a list of steps stands in for the model's summary.
        summary_error: Option<String>,
    },
    ToolStarted {
        call_id: String,
        tool: String,
        preview: String,
    },
    /// The last lines of a running command, masked. Each takes the place of the one before. It comes
    /// at most ten times a second, and has no `seq`.
    ToolOutput {
        /// The id of a tool call, or the `command_id` of a person's command.
        call_id: String,
        text: String,
        /// How many lines the command has printed so far.
        lines: u64,
    },
    ToolFinished {
        call_id: String,
        tool: String,
        preview: String,
        result: String,
        failed: bool,
        /// What kept the call from running, if anything did.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        blocked_by: Option<BlockedBy>,
        /// What a `write_file` or `patch` call changed, up to 256 KiB.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        edits: Vec<FileEdit>,
    },
    /// A person's own command has begun. If the daemon dies meanwhile, no `shell_finished` follows.
    ShellStarted {
        command_id: String,
        command: String,
    },
    ShellFinished {
        command_id: String,
        command: String,
        #[serde(flatten)]
        result: ShellResult,
    },
    /// Something that the person should know and that stops nothing, such as a missing snapshot.
    Warning {
        text: String,
    },
    SubagentSpawned {
        subagent: Box<Subagent>,
    },
    /// An ended subagent began a new run.
    SubagentResumed {
        subagent: Box<Subagent>,
    },
    SubagentEnded {
        entry: Box<Entry>,
    },
    /// The agent has a new live status, a root became `idle`, or a pause has a new cause.
    StatusChanged {
        status: Status,
        pause: Option<Pause>,
    },
    ApprovalRequested {
        approval: Box<Approval>,
    },
    ApprovalResolved {
        approval_id: ApprovalId,
        /// None when the request lapsed because its agent was stopped.
        decision: Option<Decision>,
        text: Option<String>,
    },
    /// Events were dropped, so list again. It is sent only on `daemon.subscribe`, and has no `seq`.
    Lagged,
    #[serde(other)]
    #[cfg_attr(test, schemars(skip))]
    Unknown,
}

/// One changed part of a file, with a few lines around it. Secrets are masked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FileEdit {
    pub path: PathBuf,
    /// Where it starts in the new file, from 1.
    pub line: u64,
    /// Absent for a new file, and where there is a `backup`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_text: Option<String>,
    pub new_text: String,
    /// A copy of the whole old file, if the agent replaced or deleted it without having read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<PathBuf>,
    /// The texts were cut short.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub truncated: bool,
}

/// What refused a tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum BlockedBy {
    Person,
    /// The call needs approval, and the session's policy is to deny.
    Policy,
    Hook,
    /// A rule that no approval lifts.
    #[serde(other)]
    Rule,
}
