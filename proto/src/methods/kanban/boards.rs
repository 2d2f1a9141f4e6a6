//! The `kanban.*` methods on whole boards, and on the chats that follow cards.

use std::path::PathBuf;

use crate::env::Env;
use crate::ids::CardId;
use crate::kanban::*;
use crate::methods::{params, results};

params! {
    /// Lists the boards, `default` first.
    pub struct ListBoards {
        pub archived: Option<bool>,
    }

    /// Changes the fields of a board that are given. An empty text or path clears its field.
    pub struct SetBoard {
        pub slug: String,
        /// Makes the board if there is none.
        pub create: Option<bool>,
        pub name: Option<String>,
        pub description: Option<String>,
        pub icon: Option<String>,
        pub color: Option<String>,
        pub default_workdir: Option<PathBuf>,
        pub auto_land: Option<bool>,
        pub land_branch: Option<String>,
        /// Archiving is refused while a card runs.
        pub archived: Option<bool>,
        /// Makes it the board of requests that name none.
        pub current: Option<bool>,
    }

    /// Deletes a board and its cards. It is refused while one runs or has work that has not landed.
    pub struct DeleteBoard {
        pub slug: String,
    }

    /// Deletes the old events of cards that are done or archived, and the scratch folders of
    /// archived cards.
    pub struct CleanBoard {
        pub board: Option<String>,
        /// 30 if absent.
        pub event_retention_days: Option<u32>,
    }

    /// Adds cards with their past, and makes the board if need be. A card whose id is known is left
    /// as it is, so a large board can be sent in parts, parents first. Open cards are held.
    pub struct ImportCards {
        /// Its counts, `db_path` and `is_current` are ignored.
        pub board: Board,
        pub tasks: Vec<ImportedCard>,
        pub env: Option<Env>,
    }

    /// A card with its past. Runs, events and attachments get new ids.
    #[serde(default)]
    pub struct ImportedCard {
        /// With its `parents`. A card that was running becomes ready.
        pub task: Card,
        pub idempotency_key: Option<String>,
        pub comments: Vec<Comment>,
        pub events: Vec<CardEvent>,
        pub runs: Vec<CardRun>,
        /// The file at each `stored_path` is copied.
        pub attachments: Vec<Attachment>,
        pub subscriptions: Vec<CardSubscription>,
    }

    /// Lists the chats that follow cards.
    pub struct ListCardSubscriptions {
        pub board: Option<String>,
        pub all_boards: Option<bool>,
        pub task_id: Option<CardId>,
    }

    /// Makes a chat follow a card from now on, or with `remove` no longer.
    pub struct SetCardSubscription {
        pub board: Option<String>,
        pub task_id: CardId,
        /// `platform:chat[:thread]`.
        pub target: String,
        pub user_id: Option<String>,
        pub notifier_profile: Option<String>,
        /// Records that the chat has been told of everything up to this event.
        pub last_event_id: Option<u64>,
        pub remove: Option<bool>,
    }
}

results! {
    /// The boards.
    pub struct Boards {
        pub boards: Vec<Board>,
    }

    /// How much was deleted.
    pub struct BoardCleaned {
        pub events: usize,
        pub workspaces: usize,
    }

    /// What an import added.
    pub struct CardsImported {
        pub imported: usize,
        /// How many were there already.
        pub skipped: usize,
        /// How many of the new cards wait to be released.
        pub held: usize,
        /// What was left out or changed.
        pub notes: Vec<String>,
    }

    /// The chats that follow cards.
    pub struct CardSubscriptions {
        pub subscriptions: Vec<CardSubscription>,
    }
}
