//! What is stored of an agent.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;

use hermes_proto::budget::Budget;
use hermes_proto::history::UserMessage;
use hermes_proto::ids::{AgentId, DelegationId, SessionId};
use hermes_proto::is_default;
use hermes_proto::session::Approval;
use hermes_proto::subagent::{Entry, Pause, Role, Status, Subagent, Tokens, Verdict};
use hermes_proto::tool_rule::ToolRule;
use serde::{Deserialize, Serialize};

use super::{Lifecycle, ResultDelivery, RunnerState, Stall};
use crate::hooks::{CallHooks, HookState, RunHooks};
use crate::shell_state::{ProcessIdentity, ShellState};
use crate::spend::{Amount, CostEstimate};
use crate::todo::Todo;

/// An agent's task and permissions. A root's changes with its tools and its prompt's requirements.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentSpec {
    pub id: AgentId,
    pub session_id: SessionId,
    /// None for a root.
    pub parent_id: Option<AgentId>,
    pub delegation_id: Option<DelegationId>,
    pub task_index: usize,
    pub depth: u32,
    pub role: Role,
    pub goal: String,
    pub context: Option<String>,
    /// Names of the tools that it may call.
    pub rights: BTreeSet<String>,
    /// The limits within those tools: from its definition, or for a root from a custom command.
    #[serde(skip_serializing_if = "is_default")]
    pub tool_rules: Vec<ToolRule>,
    /// The `tool_rules` that the agents above it had at its spawn.
    #[serde(skip_serializing_if = "is_default")]
    pub inherited_rules: Vec<Vec<ToolRule>>,
    /// The agent stays read-only even if its session's setting changes.
    pub read_only: bool,
    pub chosen_model: Option<String>,
    pub max_iterations: u32,
    /// A person spawned it and named no `max_iterations`, so a budget takes the place of that limit.
    #[serde(skip_serializing_if = "is_default")]
    pub has_default_limit: bool,
    pub spawned_by_person: bool,
    pub check: Option<String>,
    pub output_schema: Option<serde_json::Value>,
    pub check_retries: u32,
    /// The siblings that must succeed before it starts.
    pub after: Vec<AgentId>,
    pub worktree: bool,
    /// The subagents whose work its worktree starts with, conflicts and all, and replaces.
    #[serde(skip_serializing_if = "is_default")]
    pub reconciles: Vec<AgentId>,
    #[serde(skip_serializing_if = "is_default")]
    pub starts_from: Vec<hermes_proto::subagent::StartingWork>,
    pub setup: Option<String>,
    /// The named agent that it is, whose definition gave the next three fields at the spawn.
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub instructions: Option<String>,
    /// It is used unless the task chose a model, or the provider does not have this one.
    #[serde(skip_serializing_if = "is_default")]
    pub preferred_model: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub effort: Option<String>,
}

/// The part of an agent that changes as it works.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentState {
    pub lifecycle: Lifecycle,
    /// As last announced; it follows from the other fields.
    pub status: Status,
    /// It has not started, because the tasks in its `after` have not ended.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_tasks: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub needs_setup: bool,
    /// Its folder in its own worktree, once that is made.
    #[serde(skip_serializing_if = "is_default")]
    pub worktree: Option<PathBuf>,
    pub budget_state: BudgetState,
    /// These counts are kept only for a root and for each task that a person spawned.
    #[serde(skip_serializing_if = "is_default")]
    pub since_message: SinceMessage,
    pub runner: RunnerState,
    /// Its runner was started before a change of model, tools or budget.
    pub needs_new_runner: bool,
    /// Since when it has held one of its parent's slots.
    pub slot_since: Option<f64>,
    /// The calls of its last reply that have no result yet.
    pub calls: Vec<OpenCall>,
    /// A person has asked for a compaction.
    pub needs_compaction: bool,
    /// The size of its last request and reply.
    pub context_tokens: u64,
    pub model: String,
    pub shell: ShellState,
    pub todos: Vec<Todo>,
    /// The prompts that a root holds for later turns, the next one first.
    #[serde(skip_serializing_if = "is_default")]
    pub queued: Vec<PersonPrompt>,
    /// Names of its own exports that are kept in memory only.
    pub withheld_exports: BTreeSet<String>,
    /// The secrets that its model was last told are missing.
    pub told_missing: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub hooks: HookState,
    pub run: AgentRun,
    pub first_result: ResultDelivery,
}

/// The model calls and spawns since a person last wrote to an agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SinceMessage {
    /// The agent's own model calls, over all its turns.
    pub api_calls: u32,
    /// The spawns by the agent and its descendants.
    pub spawns: u32,
}

/// An agent's budget and spending over all its runs. A root uses its session's instead.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BudgetState {
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Option<Budget>,
    /// What the agent and its descendants have spent.
    pub spent: Amount,
    /// The running time of its earlier runs.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_seconds: f64,
    /// A request that waits for others' reservations to be settled, with its place in the queue.
    #[serde(skip_serializing_if = "is_default")]
    pub queued: Option<(u64, CostEstimate)>,
    #[serde(skip_serializing_if = "is_default")]
    pub reserved: Option<CostEstimate>,
    /// None before its first request.
    #[serde(skip_serializing_if = "is_default")]
    pub last_request: Option<RequestCost>,
}

/// What a request needed and cost, from which the calls that a budget has left are estimated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestCost {
    /// The least that a budget needed to have left for it.
    pub needed: Amount,
    pub charged: Amount,
}

/// A subagent's work from its start or resume to its end, or a root's turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentRun {
    pub number: u32,
    pub started_at: f64,
    /// The session's `last_seq` at its start, which is its place in the queue for a slot.
    pub start_seq: u64,
    /// Time with a slot, before `slot_since`.
    pub seconds: f64,
    pub api_calls: u32,
    pub tokens: Tokens,
    pub spawns: u32,
    pub panics: u32,
    pub last_text: String,
    /// That text was cut at the output limit, and the next reply carries it on.
    #[serde(skip_serializing_if = "is_default")]
    pub text_is_cut: bool,
    /// Replies in a row that were no answer and made no call.
    #[serde(skip_serializing_if = "is_default")]
    pub flawed_replies: u32,
    /// Its last tool call was a command that exited with an error.
    #[serde(skip_serializing_if = "is_default")]
    pub last_command_failed: bool,
    pub steps: u32,
    pub last_steps: VecDeque<String>,
    pub files_changed: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// In the history, but in no request that has been answered.
    pub unseen_steers: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub verdict: Option<Box<Verdict>>,
    /// Its last reply has yet to be checked against its `output_schema`.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_validation: bool,
    /// A one-shot's check waits until then for a background process of this turn to end.
    #[serde(skip_serializing_if = "is_default")]
    pub check_waits_until: Option<f64>,
    /// The JSON in its last reply that fits that schema, as text.
    #[serde(skip_serializing_if = "is_default")]
    pub output: Option<String>,
    /// It has been told that few model calls are left.
    #[serde(skip_serializing_if = "is_default")]
    pub warned: bool,
    /// It has been told that its last call is for a report.
    #[serde(skip_serializing_if = "is_default")]
    pub asked_for_report: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub hooks: RunHooks,
    pub loop_detector: LoopDetector,
}

/// Digests of a run's last steps (their calls and results), to detect when they repeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoopDetector {
    /// The digest of the step that is under way.
    pub step: u32,
    /// The digest of its subagents' last results.
    #[serde(skip_serializing_if = "is_default")]
    pub outcomes: u32,
    /// The digests of the last three steps, the latest first.
    pub last: [u32; 3],
    /// How many steps in a row were the same as the one 1, 2 and 3 steps before.
    pub streaks: [u32; 3],
}

/// A tool call that has no result yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenCall {
    pub id: String,
    pub tool: String,
    pub preview: String,
    pub stage: CallStage,
    /// Its `tool_started` event has been written.
    pub announced: bool,
    pub approved: bool,
    /// It asked for approval after it started, so it waits in its runner and is never restarted.
    pub asks_in_place: bool,
    /// For the result of a blocking delegation: what was asked for and not granted.
    pub note: Option<String>,
    /// The digest of its tool and arguments.
    pub digest: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub sleeps: bool,
    /// It started subagents, so its result holds new ids even when it is a repeat.
    #[serde(skip_serializing_if = "is_default")]
    pub spawned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub hooks: CallHooks,
    /// Its task asked for it, not its model, so it is not in the history.
    #[serde(skip_serializing_if = "is_default")]
    pub task_command: Option<TaskCommand>,
}

/// A command that a task has Hermes run before or after the subagent's own work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskCommand {
    Setup,
    Check,
}

/// How far an open call has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallStage {
    /// Nothing has been done that could not be done again.
    #[default]
    Pending,
    AwaitingChildren(DelegationId),
    AwaitingPerson(Box<Approval>),
    Started(Option<ProcessIdentity>),
}

/// A person's prompt, with its references expanded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PersonPrompt {
    pub message: UserMessage,
    pub references: Vec<hermes_proto::input::Reference>,
    pub request_id: Option<String>,
}

/// A message that waits to enter an agent's history.
#[derive(Clone, Debug, PartialEq)]
pub struct InboxItem {
    pub message: UserMessage,
    /// Whether it is reason enough for a model call.
    pub wakes: bool,
}

impl AgentSpec {
    pub fn command(&self, task_command: TaskCommand) -> &str {
        let command = if task_command == TaskCommand::Setup { &self.setup } else { &self.check };
        command.as_deref().unwrap_or_default()
    }

    /// What to show in place of a reconciler's check, whose generated script tells a reader nothing.
    pub fn check_description(&self) -> Option<&'static str> {
        (!self.reconciles.is_empty())
            .then_some("for conflict markers, and the checks of the reconciled work")
    }
}

impl OpenCall {
    /// The process whose end is all that the call still waits for. A script's does not count, since
    /// the script also talks to the daemon that started it.
    pub fn running_command(&self) -> Option<&ProcessIdentity> {
        let CallStage::Started(process) = &self.stage else { return None };
        process.as_ref().filter(|_| self.tool == "terminal" || self.task_command.is_some())
    }
}

impl TaskCommand {
    pub fn name(self) -> &'static str {
        match self {
            Self::Setup => "setup",
            Self::Check => "check",
        }
    }
}

impl AgentState {
    pub fn is_live(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Open { .. } | Lifecycle::Closing(_))
    }

    pub fn is_open(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Open { .. })
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Idle { .. })
    }

    pub fn is_busy(&self) -> bool {
        self.runner != RunnerState::Parked
    }

    pub fn pause(&self) -> Option<&Pause> {
        self.lifecycle.paused().map(|paused| &paused.pause)
    }

    pub fn stall(&self) -> Option<&Stall> {
        self.lifecycle.paused()?.stall.as_ref()
    }

    pub fn is_probing(&self) -> bool {
        self.stall().is_some_and(|stall| stall.probing)
    }

    pub fn needs_request(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Open { needs_request: true, .. })
    }

    pub fn entry(&self) -> Option<&Entry> {
        if let Lifecycle::Ended(entry) = &self.lifecycle { Some(entry) } else { None }
    }

    pub fn approval(&self) -> Option<&Approval> {
        self.calls.iter().find_map(|call| match &call.stage {
            CallStage::AwaitingPerson(approval) => Some(&**approval),
            _ => None,
        })
    }

    pub fn running_seconds(&self, now: f64) -> f64 {
        let seconds = self.run.seconds + self.slot_since.map_or(0.0, |since| now - since).max(0.0);
        (seconds * 1000.0).round() / 1000.0
    }

    fn running_command(&self) -> Option<String> {
        let call = self.calls.first().filter(|call| call.tool == "terminal")?;
        (self.is_open() && self.status == Status::Running).then(|| call.preview.clone())
    }

    fn activity(&self) -> Option<String> {
        if let Some(approval) = self.approval() {
            let command = hermes_proto::text::one_line(&approval.command, 200);
            return Some(format!("waiting for a person ({}): {command}", approval.approval_id));
        }
        match (&self.lifecycle, self.status, self.calls.first()) {
            (Lifecycle::Closing(_), ..) => Some("ending".into()),
            (_, Status::Queued, _) if self.awaits_tasks => Some("waiting for earlier tasks".into()),
            (_, Status::Running, _) if self.budget_state.queued.is_some() => {
                Some("waiting for a share of the budget".into())
            }
            (_, Status::Running, Some(call)) => Some(format!("{}: {}", call.tool, call.preview)),
            (_, Status::Running, None) => Some(hermes_proto::subagent::THINKING.into()),
            (_, Status::Waiting, _) => Some("waiting for its subagents".into()),
            _ => None,
        }
    }
}

/// A subagent as it is listed, without its entry.
pub fn describe(spec: &AgentSpec, state: &AgentState, now: f64) -> Subagent {
    Subagent {
        subagent_id: spec.id.clone(),
        session_id: spec.session_id.clone(),
        parent_id: spec.parent_id.clone().unwrap_or_default(),
        delegation_id: spec.delegation_id.clone().unwrap_or_default(),
        task_index: spec.task_index,
        depth: spec.depth,
        role: spec.role,
        agent: spec.agent.clone(),
        goal: spec.goal.clone(),
        model: state.model.clone(),
        status: state.status,
        started_at: state.run.started_at,
        running_seconds: state.running_seconds(now),
        accepting_steer: state.is_open(),
        activity: state.activity(),
        command: state.running_command(),
        api_calls: state.run.api_calls,
        tokens: state.run.tokens,
        budget: state.budget_state.budget,
        pause: state.pause().cloned(),
        result: None,
    }
}
