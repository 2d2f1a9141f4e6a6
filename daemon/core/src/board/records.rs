//! What is stored of the boards and their cards. A new field needs a default.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hermes_proto::budget::Budget;
use hermes_proto::ids::CardId;
use hermes_proto::is_default;
use hermes_proto::kanban::*;
use hermes_proto::methods::Planned;
use serde::{Deserialize, Serialize};

use super::Planning;

/// The boards themselves, and the counters that they share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BoardHeader {
    /// The default board is here only once it has been changed.
    pub boards: BTreeMap<String, Board>,
    pub current: Option<String>,
    pub last_card: u64,
    pub last_run: u64,
    pub last_event: u64,
    pub last_attachment: u64,
    pub last_landing: u64,
}

/// A card with all that belongs to it, except its events.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CardRecord {
    /// What clients are shown.
    pub view: Card,
    /// Its place in the order of creation.
    pub number: u64,
    pub last_event: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub idempotency_key: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub setup: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub toolsets: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_iterations: Option<u32>,
    /// The key of the environment that its commands get.
    pub environment: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<RunRecord>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comments: Vec<CommentRecord>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub chats: Vec<CardSubscription>,
    #[serde(skip_serializing_if = "is_default")]
    pub counts: AttemptCounts,
    /// It was blocked or scheduled in review, and goes back there.
    #[serde(skip_serializing_if = "is_default")]
    pub returns_to_review: bool,
    /// The subagent that goes on with it, if it still suits the card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Author>,
    /// The subagent in whose worktree its work is.
    #[serde(skip_serializing_if = "is_default")]
    pub holder: Option<Worker>,
    /// The version of its files that its reviewer was given. No other lands.
    #[serde(skip_serializing_if = "is_default")]
    pub reviewed: Option<String>,
    /// Earlier holders. Their worktrees stay until the card has landed or is discarded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_holders: Vec<Worker>,
    /// The subagents whose worktrees are yet to be deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub to_discard: Vec<Worker>,
    #[serde(skip_serializing_if = "is_default")]
    pub discarded: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub landing_request: Option<LandingRequest>,
    /// The answer to its last landing request, even if there was nothing to land.
    #[serde(skip_serializing_if = "is_default")]
    pub landing_answer: Option<Box<Landing>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planning: Option<Box<Planning>>,
    /// The answer to its last request for a plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_answer: Option<Box<Planned>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_ending: Option<LastEnding>,
}

/// The id and the time of the last event that a card's chats hear of.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LastEnding {
    pub event: u64,
    pub at: i64,
}

/// The counts that keep a card from being tried without end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AttemptCounts {
    /// The runs in a row that have failed.
    pub failures: u32,
    /// How often a reviewer has sent it back.
    pub rounds: u32,
    /// How often in a row it has been blocked for `block_kind`.
    pub blocks: u32,
    pub block_kind: Option<BlockKind>,
}

/// A comment, with the run that wrote it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CommentRecord {
    pub view: Comment,
    pub run: Option<RunId>,
}

/// A run, with what its driver needs to go on after a crash.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunRecord {
    pub view: CardRun,
    /// None once it has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open: Option<Box<OpenRun>>,
}

/// What only an open run has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenRun {
    pub placement: Placement,
    /// The subagent that it resumes, instead of spawning one.
    pub resumes: Option<Author>,
    /// The card's check when it began.
    pub check: Option<String>,
    /// The most that it may spend.
    pub grant: Budget,
    /// How many of the card's comments there were when it began. The rest reach it as steers.
    pub told: usize,
    /// What its agent has asked for with a tool. It holds when the run ends well.
    #[serde(alias = "wish")]
    pub requested: Option<RunOutcome>,
    pub result: Option<String>,
    /// The version of the files that a review is about.
    pub reviews: Option<String>,
    /// It is to be stopped, and then has this outcome. The card has moved already.
    pub stopping: Option<RunOutcome>,
}

/// What a subagent cannot change once it is spawned. If the card differs, it gets a new one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub profile: String,
    pub model: Option<String>,
    pub provider: Option<String>,
    /// None for a scratch folder that is yet to be made.
    pub folder: Option<PathBuf>,
    /// The parents whose work its worktree started from.
    pub parents: Vec<CardId>,
}

/// The subagent that has worked on a card.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Author {
    pub worker: Worker,
    pub placement: Placement,
    pub check: Option<String>,
    /// How many of the card's comments it has had.
    pub told: usize,
}

/// A card's place in the queue of landings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LandingRequest {
    pub number: u64,
    pub branch: Option<String>,
}

impl CardRecord {
    pub fn open_run(&self) -> Option<(&CardRun, &OpenRun)> {
        self.view.current_run_id?;
        self.runs.iter().rev().find_map(|run| Some((&run.view, run.open.as_deref()?)))
    }

    pub(super) fn open_run_mut(&mut self) -> Option<(&mut CardRun, &mut OpenRun)> {
        self.runs.iter_mut().rev().find_map(|run| Some((&mut run.view, run.open.as_deref_mut()?)))
    }

    pub fn runs_of(&self, role: RunRole) -> impl DoubleEndedIterator<Item = &CardRun> {
        self.runs.iter().map(|run| &run.view).filter(move |run| run.role == role)
    }

    /// The last run of work that has left a summary.
    pub fn last_report(&self) -> Option<&CardRun> {
        self.runs_of(RunRole::Work).rfind(|run| run.summary.is_some())
    }

    /// The check that its work has to pass: its own, or else the project's, which a run has met.
    pub fn check(&self) -> Option<String> {
        let met = || self.runs_of(RunRole::Work).rev().find_map(|run| run.check.clone())?.command;
        self.view.check.clone().or_else(met)
    }

    /// A card that was archived unfinished or discarded has not made what its children need.
    pub(super) fn lets_children_start(&self) -> bool {
        let Card { status, completed_at, current_run_id, .. } = &self.view;
        let was_done = *status == CardStatus::Archived && completed_at.is_some() && !self.discarded;
        (*status == CardStatus::Done || was_done) && current_run_id.is_none()
    }

    pub(super) fn waits_for_person_to_review(&self) -> bool {
        self.view.status == CardStatus::Review
            && self.view.reviewer.as_deref().is_none_or(|reviewer| reviewer == PERSON)
    }
}
