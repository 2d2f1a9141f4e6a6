//! `inbox.list`: everything in a profile that goes no further without a person.

use serde::{Deserialize, Serialize};

use super::{CardDiagnostics, params, results};
use crate::hint::Hint;
use crate::ids::{AgentId, SessionId};
use crate::kanban::words;
use crate::session::Approval;
use crate::subagent::{Pause, Status, Tokens, Verdict};

params! {
    /// What waits for a person in this profile, the most urgent first. The default profile also
    /// lists the cards of all boards. It changes nothing.
    pub struct GetInbox {}
}

results! {
    /// What waits for a person.
    #[serde(default)]
    pub struct Inbox {
        pub items: Vec<InboxItem>,
        /// How many less urgent items were left out for the size of the answer.
        pub omitted: usize,
        /// What could not be read.
        pub errors: Vec<String>,
    }

    /// Agents that are paused for one reason.
    pub struct PausedWork {
        pub session_id: SessionId,
        /// The topmost of them. Resuming these resumes all.
        pub agent_ids: Vec<AgentId>,
        /// Absent if the work only lacks a running daemon.
        pub pause: Option<Pause>,
    }

    /// Work in a worktree that is neither merged nor discarded.
    pub struct UnmergedWork {
        pub session_id: SessionId,
        /// A subagent that has ended, or a root between turns.
        pub agent_id: AgentId,
        pub status: Status,
        pub summary: String,
        pub error: Option<String>,
        pub check: Option<Verdict>,
    }
}

/// One thing that waits for a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct InboxItem {
    /// The id of the approval, agent, session or card.
    pub id: String,
    pub kind: InboxKind,
    /// The profile whose daemon deals with it.
    pub profile: String,
    /// The goal of the agent, or the title of the session or card.
    pub title: String,
    /// When it began to wait.
    pub since: f64,
    pub folder: Option<std::path::PathBuf>,
    /// What the agent, session or card has cost so far.
    pub tokens: Tokens,
    /// The commands that deal with it, the likeliest first.
    pub actions: Vec<Hint>,
    #[serde(flatten)]
    pub subject: InboxSubject,
}

/// The details of an item, under one of these names.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum InboxSubject {
    Approval(Approval),
    Paused(PausedWork),
    Work(UnmergedWork),
    Card(Box<CardDiagnostics>),
}

words! {
    /// Why an item waits, from the most urgent to the least.
    InboxKind {
        #[default]
        Approval = "approval",
        Question = "question",
        Pause = "pause",
        Blocked = "blocked",
        Review = "review",
        Unmerged = "unmerged",
        /// A card that cannot start, such as one without an assignee.
        Stalled = "stalled",
    }
}

impl Inbox {
    /// Puts the most urgent kind first, and within a kind what has waited longest.
    pub fn sort(&mut self) {
        self.items.sort_by(|a, b| a.kind.cmp(&b.kind).then(a.since.total_cmp(&b.since)));
    }
}
