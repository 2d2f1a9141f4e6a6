//! What a session knows of hooks: when they are due, how far their runs have come, and their outcome.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hermes_proto::hooks::HookEvent;
use hermes_proto::ids::AgentId;
use hermes_proto::session::{Approval, ApprovalPolicy, Decision, Source};
use hermes_proto::subagent::{Entry, Role, Status};
use serde::{Deserialize, Serialize};

use crate::scope::Scope;

/// The hooks that a session had when a person last gave it work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookSetup {
    /// The events that have hooks, other than those about a call.
    pub events: BTreeSet<HookEvent>,
    pub guards: Vec<TrustedGuard>,
}

/// A project's guard that a session has had. It is remembered, so that no agent gets rid of it by
/// editing or deleting it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustedGuard {
    pub event: HookEvent,
    pub matcher: String,
    pub file: PathBuf,
    pub digest: String,
    /// The revision of the project's trust. A person's next review ends the guard's hold.
    pub revision: u64,
}

/// Which of an agent's hooks have run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookState {
    /// Hooks are running as a step of their own.
    pub is_running: bool,
    pub has_started: bool,
    /// The hooks for the session's end have run, and it has had no work since.
    pub has_ended: bool,
    /// How many of the prompts in its inbox have been shown to hooks.
    pub shown_prompts: usize,
    /// The hooks before a compaction have run, and it has not finished.
    pub is_compacting: bool,
    /// What started a compaction whose hooks are due.
    pub compacted: Option<CompactionTrigger>,
}

/// What hooks have said of one run of an agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunHooks {
    pub stop_is_due: bool,
    /// The number of the last reply that the hooks for a stop were shown.
    pub shown_reply: u32,
    /// How often they have sent the agent back to work.
    pub send_backs: u32,
    /// Why a hook ends the run.
    pub halt: Option<String>,
}

/// How far the hooks of a tool call have come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallHooks {
    #[default]
    NotRun,
    /// Guards are running, and the call has not.
    Guarding,
    Guarded(Box<GuardedCall>),
    /// The call has this result, and the hooks after it are running.
    Finished {
        result: String,
        failed: bool,
    },
}

/// What guards have said of a call that they did not refuse.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GuardedCall {
    /// These replace the model's.
    pub arguments: Option<String>,
    pub context: Vec<String>,
    /// Why a person must first approve it.
    pub question: Option<String>,
    /// A hook approves it in a person's place.
    pub is_allowed: bool,
    /// The hooks that may answer a request for approval have run.
    pub was_offered: bool,
}

/// Who started a compaction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CompactionTrigger {
    Manual,
    Auto,
}

/// Something other than a tool call that hooks may be run for.
#[derive(Clone, Debug, PartialEq)]
pub enum Occasion {
    // An agent waits for the hooks of these.
    SessionStart { is_first: bool },
    SubagentStart { goal: String },
    Prompt { text: String, is_first: bool },
    Stop { is_root: bool, answer: String, send_backs: u32, files_changed: Vec<String> },
    BeforeCompaction(CompactionTrigger),
    AfterCompaction(CompactionTrigger),
    // The hooks of these only watch.
    SubagentSpawned { goal: String },
    SubagentEnded(Box<Entry>),
    TurnEnded { status: Status, answer: String },
    Asked(Box<Approval>),
    Answered(Box<Approval>, Option<Decision>),
    Paused { reason: String },
    Quiet,
    SessionEnd,
}

impl Occasion {
    /// The events whose hooks it runs.
    pub fn events(&self) -> &'static [HookEvent] {
        use HookEvent::*;
        match self {
            Self::SessionStart { is_first: true } => &[SessionStart, OnSessionStart],
            Self::SessionStart { is_first: false } => &[SessionStart],
            Self::SubagentStart { .. } => &[SubagentStart, PreLlmCall],
            Self::Prompt { .. } => &[UserPromptSubmit, PreLlmCall],
            Self::Stop { is_root, files_changed, .. } => match (is_root, files_changed.len()) {
                (true, 0) => &[Stop],
                (true, _) => &[Stop, PreVerify],
                (false, 0) => &[SubagentStop],
                (false, _) => &[SubagentStop, PreVerify],
            },
            Self::BeforeCompaction(_) => &[PreCompact],
            Self::AfterCompaction(_) => &[PostCompact, SessionStart],
            Self::SubagentSpawned { .. } => &[OnSubagentStart],
            Self::SubagentEnded(_) => &[OnSubagentStop],
            Self::TurnEnded { status: Status::Completed, .. } => &[PostLlmCall, OnSessionEnd],
            Self::TurnEnded { status: Status::Interrupted, .. } => &[Interrupt, OnSessionEnd],
            Self::TurnEnded { .. } => &[OnSessionEnd],
            Self::Asked(_) => &[Notification, PreApprovalRequest],
            Self::Answered(..) => &[PostApprovalResponse],
            Self::Paused { .. } | Self::Quiet => &[Notification],
            Self::SessionEnd => &[SessionEnd, OnSessionFinalize],
        }
    }
}

/// What the hooks of an occasion said.
#[derive(Clone, Debug, Default)]
pub struct HookOutcome {
    /// For the model.
    pub context: Vec<String>,
    /// Why the prompt is refused, or why the agent must go on.
    pub block: Option<String>,
    /// Why the run must end.
    pub halt: Option<String>,
}

/// What a runner has its session commit about hooks.
#[derive(Clone, Debug)]
pub enum HookUpdate {
    Nothing,
    /// The hooks of this occasion are about to run, so no recovery runs them again.
    Begin(Occasion),
    Call(CallHooks),
    /// Context for the model that no result can carry.
    Context(String),
    Halt(String),
}

/// What hooks are told of their agent and its session.
#[derive(Clone, Debug, Default)]
pub struct HookFacts {
    pub parent: Option<AgentId>,
    pub role: Role,
    /// The name of the agent's definition.
    pub agent_type: Option<String>,
    pub run: u32,
    pub model: String,
    pub source: Source,
    pub session_folder: PathBuf,
    pub read_only: bool,
    pub approval_policy: ApprovalPolicy,
    pub allowed_rules: BTreeSet<String>,
    /// What changes to files belong to.
    pub scopes: Vec<Scope>,
    /// The hooks of the call that asked.
    pub call: CallHooks,
}
