//! Sessions on the wire, and what in them waits for a person.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::budget::Budget;
use crate::event::BlockedBy;
use crate::ids::{AgentId, ApprovalId, SessionId};
use crate::subagent::{Pause, Status, Tokens, Verdict};

/// A conversation with a root agent, together with its subagents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Session {
    pub session_id: SessionId,
    /// The title that a person set, or else the start of the first prompt or goal.
    pub title: String,
    pub source: Source,
    /// The session that a fork or a rewind copied this one from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forked_from: Option<SessionId>,
    pub cwd: PathBuf,
    pub model: String,
    /// The reasoning effort that a person chose in place of the config's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// The root's status: `idle`, `running`, `waiting` or `paused`.
    pub status: Status,
    pub live_subagents: usize,
    pub created_at: f64,
    pub updated_at: f64,
    /// The usage of all its agents since the session was created.
    pub tokens: Tokens,
    /// The limits on what all its agents may spend in total.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "crate::budget::reported"
    )]
    pub budget: Option<Budget>,
    /// The size of the root's last request and reply.
    pub context_tokens: u64,
    pub approval_policy: ApprovalPolicy,
    /// None of its agents may change a file.
    #[serde(default)]
    pub read_only: bool,
    /// Its root works in a worktree of its own, and not in `cwd`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub in_worktree: bool,
    /// The root's folder in that worktree, once it has been made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<PathBuf>,
    /// The start of each prompt that is held for a later turn, the next one first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queued: Vec<String>,
    pub last_seq: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
}

/// How a session was started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Chat,
    Cron,
    Oneshot,
    Spawn,
    Import,
    Gateway,
    Editor,
    /// It holds a run of a card.
    Board,
    #[default]
    #[serde(other)]
    Rpc,
}

impl Source {
    /// Its work is done by subagents, and its root may never be asked anything.
    pub fn only_spawns(self) -> bool {
        matches!(self, Self::Spawn | Self::Board)
    }
}

/// What becomes of a destructive command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ApprovalPolicy {
    #[default]
    Ask,
    Deny,
    Allow,
}

/// A command that needs approval to run, or a question from `clarify`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Approval {
    pub approval_id: ApprovalId,
    pub session_id: SessionId,
    pub agent_id: AgentId,
    pub kind: ApprovalKind,
    /// The command or file change; for a question, its text.
    pub command: String,
    /// Why approval is needed.
    pub reason: String,
    /// What `session` and `always` would allow from then on.
    pub rules: Vec<String>,
    /// Suggested answers to a question.
    pub choices: Vec<String>,
    pub requested_at: f64,
}

/// Whether an approval is for a command or is a question.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ApprovalKind {
    #[default]
    Command,
    Question,
}

/// A person's answer to an approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// Allows this one call, or answers a question.
    Once,
    Session,
    Always,
    Deny,
}

/// What a session did since it was last quiet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Outcome {
    /// How the root's last turn ended; `completed` if it had none.
    pub status: Status,
    pub answer: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub tokens: Tokens,
    pub files_changed: Vec<String>,
    /// The last verification, if the prompt had a `check` or an `output_schema`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Verdict>,
    /// The JSON that fitted the `output_schema`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// The first 100 calls that were refused, of any agent.
    #[serde(default)]
    pub denied: Vec<DeniedCall>,
    /// How many more were refused.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub denied_omitted: u64,
    /// The root's background processes that are still running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<ProcessSummary>,
}

/// A background process that outlives the work that started it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProcessSummary {
    pub id: String,
    /// The command with secrets masked, on one line and cut short.
    pub command: String,
}

impl Outcome {
    /// The list is bounded, since an outcome is saved at every step.
    pub fn add_denied(&mut self, call: DeniedCall) {
        match self.denied.len() {
            ..100 => self.denied.push(call),
            _ => self.denied_omitted += 1,
        }
    }
}

/// A tool call that was not allowed to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct DeniedCall {
    pub agent_id: AgentId,
    pub tool: String,
    /// The start of its command, or the file that it names.
    pub preview: String,
    pub blocked_by: BlockedBy,
}

/// What the root must meet before a prompt counts as done. With any of these, its turn lasts until
/// its subagents have ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Requirements {
    /// A command that must succeed when the agent says that it is done.
    pub check: Option<String>,
    /// A JSON Schema that its last reply must fit.
    pub output_schema: Option<Value>,
    /// How often a failure goes back to the agent. If absent, that is `delegation.check_retries` for
    /// a one-shot, and otherwise as often as its budget or its limit on calls allows.
    pub check_retries: Option<u32>,
    /// The most model calls, in place of `agent.max_turns`.
    pub max_turns: Option<u32>,
}
