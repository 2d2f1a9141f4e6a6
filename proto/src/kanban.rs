//! The board on the wire: boards, cards, runs and events. The fields that the Python program has
//! keep its names, and like there a time is whole Unix seconds.

mod card;
mod event;
mod run;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::card::*;
pub use self::event::*;
pub use self::run::*;
use crate::gateway::Platform;
use crate::hint::Hint;
use crate::ids::CardId;

pub const DEFAULT_BOARD: &str = "default";
/// The reviewer that stands for the person, and the author of what they write.
pub const PERSON: &str = "person";

pub const MAX_TITLE_BYTES: usize = 1000;
/// The limit on a body, a comment, a summary, a reason and metadata.
pub const MAX_TEXT_BYTES: usize = 256 << 10;
pub const MAX_ATTACHMENT_BYTES: u64 = 25 << 20;
/// The most cards that one request may make or name.
pub const MAX_CARDS: usize = 10_000;

/// Declares an enum that is written as a word, with `ALL`, `as_str`, `Display` and `FromStr`.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        pub enum $name {
            $($(#[$meta])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = anyhow::Error;

            fn from_str(text: &str) -> anyhow::Result<Self> {
                Self::ALL.iter().copied().find(|it| it.as_str() == text.trim()).ok_or_else(|| {
                    let text = crate::text::one_line(text, 40);
                    anyhow::anyhow!("`{text}` is not one of {}", [$($word),*].join(", "))
                })
            }
        }
    };
}

pub(crate) use words;

/// How many cards have each status. A status without cards is left out.
pub type StatusCounts = BTreeMap<CardStatus, usize>;

/// A standing queue of cards, which all profiles of a user share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Board {
    pub slug: String,
    pub name: String,
    pub description: String,
    pub icon: String,
    pub color: String,
    /// The project of its cards, in place of the folder in which each is made.
    pub default_workdir: Option<PathBuf>,
    pub created_at: Option<i64>,
    /// Nothing on it starts, and it takes no new cards.
    pub archived: bool,
    /// The journal that holds it.
    pub db_path: PathBuf,
    pub is_current: bool,
    pub counts: StatusCounts,
    pub total: usize,
    /// A card lands as soon as it is done.
    pub auto_land: bool,
    /// The branch that it then lands on; the working tree if absent.
    pub land_branch: Option<String>,
}

/// A note on a card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Comment {
    pub author: String,
    pub body: String,
    pub created_at: i64,
}

/// A file that is kept with a card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Attachment {
    pub id: u64,
    pub task_id: CardId,
    pub filename: String,
    pub stored_path: PathBuf,
    pub content_type: Option<String>,
    pub size: u64,
    pub uploaded_by: Option<String>,
    pub created_at: i64,
}

/// A chat that hears of a card's endings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CardSubscription {
    pub task_id: CardId,
    pub platform: Platform,
    pub chat_id: String,
    /// Empty for a chat without threads.
    #[serde(default)]
    pub thread_id: String,
    pub user_id: Option<String>,
    /// The profile whose gateway tells the chat.
    pub notifier_profile: Option<String>,
    #[serde(default)]
    pub created_at: i64,
    /// The chat has been told of everything up to this event.
    #[serde(default)]
    pub last_event_id: u64,
}

/// Why a card waits for a person.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Diagnostic {
    pub kind: DiagnosticKind,
    pub severity: Severity,
    pub title: String,
    pub detail: String,
    /// The commands that deal with it, the likeliest first.
    pub actions: Vec<Hint>,
}

words! {
    /// The class of a diagnostic, which programs branch on.
    DiagnosticKind {
        #[default]
        Blocked = "blocked",
        /// It waits for the person's review.
        Review = "review",
        /// It is done, and its work has not landed.
        Unlanded = "unlanded",
        /// Its last landing conflicted or failed its check.
        LandingFailed = "landing_failed",
        Unassigned = "unassigned",
        UnknownAssignee = "unknown_assignee",
        /// A parent is blocked, in triage, scheduled, or was archived unfinished.
        StuckParent = "stuck_parent",
        /// It starts only when it is released, or when the stopped daemon is started.
        Held = "held",
        /// Its run is paused, or the daemon that has the run is stopped.
        RunPaused = "run_paused",
        Triage = "triage",
    }
}

words! {
    /// How much a diagnostic matters.
    Severity {
        #[default]
        Warning = "warning",
        Error = "error",
        Critical = "critical",
    }
}
