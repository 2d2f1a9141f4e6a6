//! A card: as it is listed, and as it is asked for.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{RunId, words};
use crate::budget::Budget;
use crate::ids::{AgentId, CardId, ChangeId, SessionId};
use crate::is_default;
use crate::subagent::Tokens;

words! {
    /// Where a card stands.
    CardStatus {
        /// An idea, which nothing works on until it is specified or promoted.
        Triage = "triage",
        /// It waits for a parent.
        Todo = "todo",
        /// It is put aside until it is unblocked.
        Scheduled = "scheduled",
        #[default]
        Ready = "ready",
        Running = "running",
        Blocked = "blocked",
        /// It waits for its reviewer, or is being reviewed.
        Review = "review",
        Done = "done",
        Archived = "archived",
    }
}

impl CardStatus {
    pub fn is_open(self) -> bool {
        !matches!(self, Self::Done | Self::Archived)
    }
}

words! {
    /// The folder that a card's runs work in.
    WorkspaceKind {
        /// A folder that the board makes for it.
        #[default]
        Scratch = "scratch",
        /// A folder of the person's, in place.
        Dir = "dir",
        /// A git worktree of the project, whose work lands later.
        Worktree = "worktree",
    }
}

words! {
    /// Why a card is blocked.
    BlockKind {
        #[default]
        NeedsInput = "needs_input",
        Capability = "capability",
        Transient = "transient",
        /// It goes back to `todo`, and starts again when its parents are done.
        Dependency = "dependency",
    }
}

/// One piece of work on a board. The fields from `board` on are not the Python program's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Card {
    pub id: CardId,
    pub title: String,
    pub body: Option<String>,
    /// The name of a profile.
    pub assignee: Option<String>,
    pub status: CardStatus,
    /// The highest starts first.
    pub priority: i64,
    pub tenant: Option<String>,
    pub workspace_kind: WorkspaceKind,
    /// The folder of a `dir` card, the project of a `worktree` card, or a `scratch` card's folder
    /// once it is made.
    pub workspace_path: Option<PathBuf>,
    /// The branch that it lands on if the landing names none.
    pub branch_name: Option<String>,
    pub project_id: Option<String>,
    pub created_by: Option<String>,
    pub created_at: i64,
    pub started_at: Option<i64>,
    pub completed_at: Option<i64>,
    pub result: Option<String>,
    pub skills: Vec<String>,
    /// It is blocked at this many failures in a row.
    pub max_retries: Option<u32>,
    /// The session of the agent that made it.
    pub session_id: Option<String>,
    pub workflow_template_id: Option<String>,
    pub current_step_key: Option<String>,

    pub board: String,
    #[serde(skip_serializing_if = "is_default")]
    pub parents: Vec<CardId>,
    /// A profile, or `person`.
    #[serde(skip_serializing_if = "is_default")]
    pub reviewer: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub check: Option<String>,
    /// The limits for all its runs and reviews, and for the cards that its workers make.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::budget::reported")]
    pub budget: Option<Budget>,
    /// The named agent that does it.
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub provider: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_runtime_seconds: Option<u64>,
    /// What its own runs and reviews that have ended have cost.
    #[serde(skip_serializing_if = "is_default")]
    pub tokens: Tokens,
    /// The card whose worker made it, or that it was split from. It spends from that card's budget.
    #[serde(skip_serializing_if = "is_default")]
    pub made_by: Option<CardId>,
    /// It starts nothing until it is released. An import holds cards, as does `daemon.stop_all`.
    #[serde(skip_serializing_if = "is_default")]
    pub held: bool,
    /// Why it is blocked or scheduled.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub block_kind: Option<BlockKind>,
    /// Its open run.
    #[serde(skip_serializing_if = "is_default")]
    pub current_run_id: Option<RunId>,
    /// The subagent of its open run, or else the one that last worked on it.
    #[serde(skip_serializing_if = "is_default")]
    pub worker: Option<Worker>,
    /// It has changes in a worktree that have not landed.
    #[serde(skip_serializing_if = "is_default")]
    pub unlanded: bool,
    /// How its last landing went.
    #[serde(skip_serializing_if = "is_default")]
    pub landing: Option<Box<Landing>>,
}

/// What a table shows of a card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct CardRow {
    pub id: CardId,
    pub title: String,
    pub status: CardStatus,
    pub assignee: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub tokens: Tokens,
    #[serde(skip_serializing_if = "is_default")]
    pub held: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub unlanded: bool,
}

impl From<&Card> for CardRow {
    fn from(card: &Card) -> Self {
        let Card { status, tokens, held, unlanded, .. } = *card;
        let (id, title, assignee) = (card.id.clone(), card.title.clone(), card.assignee.clone());
        Self { id, title, status, assignee, tokens, held, unlanded }
    }
}

/// A subagent in some profile's daemon.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Worker {
    pub profile: String,
    pub session_id: SessionId,
    pub subagent_id: AgentId,
}

/// The outcome of landing one card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Landing {
    pub task_id: CardId,
    pub status: LandingStatus,
    pub branch: Option<String>,
    pub commit: Option<String>,
    /// What `changes.undo` takes, in the daemon of `profile`. A landing on a branch has none.
    pub change_id: Option<ChangeId>,
    pub profile: Option<String>,
    pub files: Vec<String>,
    pub conflicts: Vec<String>,
    /// Why it stayed out: the end of what its check printed, or the error.
    pub error: Option<String>,
    pub notes: Vec<String>,
}

words! {
    /// Whether a card has landed, and if not, why.
    LandingStatus {
        Landed = "landed",
        /// It has no work that has not landed.
        #[default]
        Nothing = "nothing",
        Conflict = "conflict",
        CheckFailed = "check_failed",
        /// It is not done, a parent stayed out, or the merge was refused.
        Refused = "refused",
    }
}

impl LandingStatus {
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Landed | Self::Nothing)
    }
}

/// A card to make.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct NewCard {
    pub title: String,
    pub body: Option<String>,
    /// `kanban.default_assignee` if absent.
    pub assignee: Option<String>,
    /// Cards that exist, and must be done before it starts.
    pub parents: Option<Vec<CardId>>,
    /// Further parents, as indexes from 0 into the cards of the same request.
    pub after: Option<Vec<usize>>,
    pub workspace_kind: Option<WorkspaceKind>,
    /// An absolute path. For a `worktree` it is the project: if absent, the board's
    /// `default_workdir` or else the request's `cwd`.
    pub workspace_path: Option<PathBuf>,
    pub branch_name: Option<String>,
    pub project_id: Option<String>,
    pub tenant: Option<String>,
    pub priority: Option<i64>,
    /// `triage`, `blocked` or `scheduled`. Any other open status leaves it to the parents.
    pub initial_status: Option<CardStatus>,
    /// If a card of the board that is not archived has this key, it stands for the new one.
    pub idempotency_key: Option<String>,
    /// The limit on the working time of each run.
    pub max_runtime_seconds: Option<u64>,
    pub created_by: Option<String>,
    pub skills: Option<Vec<String>>,
    pub max_retries: Option<u32>,
    /// The most model calls of a run.
    pub max_iterations: Option<u32>,
    pub model: Option<String>,
    pub provider: Option<String>,
    /// A command that must succeed before the card counts as done, and again when it lands.
    pub check: Option<String>,
    /// A command that runs in its folder before the first model call.
    pub setup: Option<String>,
    pub budget: Option<Budget>,
    /// A profile, or `person`.
    pub reviewer: Option<String>,
    pub agent: Option<String>,
    pub toolsets: Option<Vec<String>>,
}
