//! The `kanban.*` methods that change cards. Each does all that it is asked, or nothing.

use std::path::PathBuf;

use serde_json::Value;

use super::FollowingChat;
use crate::budget::Budget;
use crate::env::Env;
use crate::ids::{CardId, SessionId};
use crate::kanban::*;
use crate::methods::{params, results};
use crate::subagent::Tokens;

params! {
    /// The agent for which a daemon makes a request, whose rights then apply.
    pub struct OnBehalfOf {
        pub profile: String,
        pub session_id: SessionId,
        /// Its session has a budget, so unless it is a worker, the cards that it makes are held.
        pub budgeted: Option<bool>,
    }

    /// Makes cards, which may wait for each other.
    pub struct CreateCards {
        pub board: Option<String>,
        pub tasks: Vec<NewCard>,
        /// The folder in which they are made.
        pub cwd: Option<PathBuf>,
        /// The environment of their commands. Its secrets are kept in memory only.
        pub env: Option<Env>,
        /// A card in triage that is split into these. It goes to `todo` and waits for them all. They
        /// spend from its budget, and take its folder and environment unless they name their own.
        pub decomposes: Option<CardId>,
        /// What the split has cost, which is charged to that card.
        pub tokens: Option<Tokens>,
        /// The first card stands for the others: it is done at once, and they spend from its budget.
        /// If its `idempotency_key` is known, the answer is the group that has it.
        pub grouped: Option<bool>,
        /// The chats that hear of their endings.
        pub notify: Option<Vec<FollowingChat>>,
        pub on_behalf_of: Option<OnBehalfOf>,
        pub request_id: Option<String>,
    }

    /// Changes the fields that are given. An empty text clears its field.
    pub struct EditCard {
        pub board: Option<String>,
        pub task_id: CardId,
        pub title: Option<String>,
        pub body: Option<String>,
        /// A run of another profile is stopped first, and the new one starts from its files.
        pub assignee: Option<String>,
        /// Why it is reassigned.
        pub reason: Option<String>,
        pub priority: Option<i64>,
        pub tenant: Option<String>,
        pub reviewer: Option<String>,
        pub check: Option<String>,
        /// New totals for the limits that it names.
        pub budget: Option<Budget>,
        pub model: Option<String>,
        pub provider: Option<String>,
        /// Where a project that has moved is now.
        pub workspace_path: Option<PathBuf>,
        /// This and the next two are for a card that is done.
        pub result: Option<String>,
        pub summary: Option<String>,
        pub metadata: Option<Value>,
        /// The card must be in triage, and leaves it.
        pub specified: Option<bool>,
        /// What specifying it has cost, which is charged to it.
        pub tokens: Option<Tokens>,
        pub env: Option<Env>,
        pub request_id: Option<String>,
    }

    /// Moves cards. A run that is in the way is stopped, and the answer waits for that.
    pub struct MoveCards {
        pub board: Option<String>,
        /// A worker may leave it empty for its own card, and `release` for all of the board.
        pub task_ids: Vec<CardId>,
        pub action: CardAction,
        /// It is also left as a comment.
        pub reason: Option<String>,
        /// For `block`.
        pub kind: Option<BlockKind>,
        /// This and the next two are for `complete` and `request_review`.
        pub result: Option<String>,
        pub summary: Option<String>,
        pub metadata: Option<Value>,
        /// For `request_review`.
        pub reviewer: Option<String>,
        /// For `promote`: even with open parents.
        pub force: Option<bool>,
        /// Answers as it would, and changes nothing.
        pub dry_run: Option<bool>,
        /// The secrets in it replace those that the cards hold.
        pub env: Option<Env>,
        pub on_behalf_of: Option<OnBehalfOf>,
        pub request_id: Option<String>,
    }

    /// Holds the cards of all boards that wait for a profile, until they are released.
    pub struct HoldCards {
        pub profile: String,
    }

    /// Makes a child wait for a parent, or with `remove` no longer.
    pub struct LinkCards {
        pub board: Option<String>,
        pub parent_id: CardId,
        pub child_id: CardId,
        pub remove: Option<bool>,
        pub on_behalf_of: Option<OnBehalfOf>,
        pub request_id: Option<String>,
    }

    /// Adds a comment. An open run gets it as a steer, and otherwise the next run reads it.
    pub struct CommentOnCard {
        pub board: Option<String>,
        pub task_id: CardId,
        pub body: String,
        pub author: Option<String>,
        pub on_behalf_of: Option<OnBehalfOf>,
        pub request_id: Option<String>,
    }

    /// Keeps a copy of a file of up to 25 MiB with a card.
    pub struct AttachToCard {
        pub board: Option<String>,
        pub task_id: CardId,
        /// The absolute path of the file.
        pub path: PathBuf,
        pub filename: Option<String>,
        pub content_type: Option<String>,
        pub author: Option<String>,
        pub on_behalf_of: Option<OnBehalfOf>,
        pub request_id: Option<String>,
    }

    /// Deletes an attachment and its file.
    pub struct RemoveAttachment {
        pub attachment_id: u64,
    }

    /// Lands the work of cards in the order given, each after its parents that have not landed, and
    /// each with its check run again. One that conflicts or fails stays out, and the others land.
    pub struct LandCards {
        pub board: Option<String>,
        pub task_ids: Vec<CardId>,
        /// Adds a commit for each to this branch, which is made if need be, instead of changing the
        /// working tree.
        pub branch: Option<String>,
        pub env: Option<Env>,
        /// With a request id, a slow landing answers `running`; repeat the request to keep waiting.
        pub request_id: Option<String>,
    }
}

words! {
    /// What `kanban.move` does.
    CardAction {
        /// Marks it as done. In review, that approves it.
        #[default]
        Complete = "complete",
        Block = "block",
        Schedule = "schedule",
        Unblock = "unblock",
        /// Makes a card in `triage`, `todo` or `blocked` ready.
        Promote = "promote",
        /// Stops its run, and makes it ready again.
        Reclaim = "reclaim",
        RequestReview = "request_review",
        /// Sends a card in review, or one that is done and has not landed, back to its author.
        RequestChanges = "request_changes",
        /// Lets a held card start.
        Release = "release",
        /// Deletes its work that has not landed, and archives it.
        Discard = "discard",
        Archive = "archive",
        /// Deletes an archived card.
        Delete = "delete",
    }
}

results! {
    /// The cards that a request made or changed, as they are now, in the order asked for.
    pub struct Cards {
        pub tasks: Vec<Card>,
        /// What the person should know, such as that a card will not start yet.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub notes: Vec<String>,
    }

    /// The outcome of a landing, in the order in which it went.
    pub struct Landed {
        pub landings: Vec<Landing>,
        /// Send the same request again to go on waiting.
        #[serde(default)]
        pub running: bool,
    }
}
