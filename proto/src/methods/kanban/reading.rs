//! The `kanban.*` methods that change nothing.

use std::collections::BTreeMap;

use crate::ids::CardId;
use crate::kanban::*;
use crate::methods::{params, results};
use crate::subagent::Tokens;

params! {
    /// Lists the cards of a board.
    pub struct ListCards {
        pub board: Option<String>,
        /// Only these cards. Those that do not exist are left out.
        pub ids: Option<Vec<CardId>>,
        pub assignee: Option<String>,
        pub status: Option<CardStatus>,
        pub tenant: Option<String>,
        /// Only the cards that an agent of this session made.
        pub session_id: Option<String>,
        pub workflow_template_id: Option<String>,
        pub step_key: Option<String>,
        /// Includes archived cards.
        pub archived: Option<bool>,
        pub sort: Option<CardOrder>,
        pub limit: Option<usize>,
        /// At most this many cards of each status.
        pub limit_per_status: Option<usize>,
        /// Leaves out each card's `body` and `result`.
        pub brief: Option<bool>,
        /// Answers with `rows` in place of `tasks`.
        pub rows: Option<bool>,
        pub cursor: Option<u64>,
    }

    /// A card with its links, comments, events, runs and attachments.
    pub struct ShowCard {
        pub board: Option<String>,
        pub task_id: CardId,
    }

    /// What a new worker on the card would be told.
    pub struct GetCardContext {
        pub board: Option<String>,
        pub task_id: CardId,
    }

    /// The changes of a card's work.
    pub struct GetCardDiff {
        pub board: Option<String>,
        pub task_id: CardId,
    }

    /// Past events of a board, oldest first.
    pub struct GetCardEvents {
        pub board: Option<String>,
        pub all_boards: Option<bool>,
        pub task_id: Option<CardId>,
        pub after_id: Option<u64>,
        pub limit: Option<usize>,
    }

    /// The events of a board after `after_id`, then live ones. Without it, only live ones.
    pub struct SubscribeCards {
        pub board: Option<String>,
        pub all_boards: Option<bool>,
        pub task_id: Option<CardId>,
        pub after_id: Option<u64>,
    }

    /// The counts and costs of a board, and the profiles that can be assigned.
    pub struct GetBoardStats {
        pub board: Option<String>,
    }

    /// The cards that wait for a person, each with why.
    pub struct GetDiagnostics {
        pub board: Option<String>,
        pub all_boards: Option<bool>,
        pub task_id: Option<CardId>,
        /// Only those that matter at least this much.
        pub severity: Option<Severity>,
    }
}

words! {
    /// The order of a list of cards.
    CardOrder {
        /// The highest priority first, and then the oldest.
        #[default]
        Priority = "priority",
        PriorityDesc = "priority-desc",
        Created = "created",
        CreatedDesc = "created-desc",
        Status = "status",
        Assignee = "assignee",
        Title = "title",
        /// The one with the latest event first.
        Updated = "updated",
    }
}

results! {
    /// One page of cards.
    pub struct CardPage {
        pub board: String,
        pub tasks: Vec<Card>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub rows: Vec<CardRow>,
        /// All cards that fit, whatever the limits.
        pub counts: StatusCounts,
        /// The `after_id` from which `kanban.subscribe` continues this list.
        pub last_event_id: u64,
        /// Present if the page was cut for its size.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub next_cursor: Option<u64>,
    }

    /// All that is known of a card.
    pub struct CardDetail {
        pub task: Card,
        pub latest_summary: Option<String>,
        pub parents: Vec<CardId>,
        pub children: Vec<CardId>,
        pub comments: Vec<Comment>,
        pub events: Vec<CardEvent>,
        pub runs: Vec<CardRun>,
        pub attachments: Vec<Attachment>,
        pub diagnostics: Vec<Diagnostic>,
        /// The cost of the card together with the cards that spend from its budget.
        pub total_tokens: Tokens,
    }

    /// What a worker is told.
    pub struct CardContext {
        pub text: String,
    }

    /// One page of a board's events.
    pub struct CardEventPage {
        pub events: Vec<CardEvent>,
        /// The `after_id` that continues from here.
        pub last_event_id: u64,
        pub more: bool,
    }

    /// The counts and costs of a board. Archived cards count only in the costs.
    pub struct BoardStats {
        pub by_status: StatusCounts,
        pub by_assignee: BTreeMap<String, StatusCounts>,
        pub oldest_ready_age_seconds: Option<i64>,
        pub now: i64,
        pub tokens: Tokens,
        /// The cost of the runs of each profile.
        pub tokens_by_profile: BTreeMap<String, Tokens>,
        pub assignees: Vec<Assignee>,
    }

    /// A profile, or a name that a card is assigned to.
    pub struct Assignee {
        pub name: String,
        pub on_disk: bool,
        pub counts: StatusCounts,
    }

    /// The cards that wait for a person.
    pub struct Diagnostics {
        pub tasks: Vec<CardDiagnostics>,
    }

    /// One card that waits for a person.
    pub struct CardDiagnostics {
        pub task_id: CardId,
        pub title: String,
        pub status: CardStatus,
        pub assignee: Option<String>,
        pub diagnostics: Vec<Diagnostic>,
        pub task: Card,
        /// Its last run of work, with the summary and the check's result.
        pub work: Option<CardRun>,
        /// The review of that work, with the verdict as its outcome.
        pub review: Option<CardRun>,
    }
}
