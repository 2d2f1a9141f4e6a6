//! What happens to cards, in the order in which the journal recorded it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CardStatus, RunId};
use crate::ids::CardId;

/// Something that happened to a card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct CardEvent {
    /// Rises over all boards.
    pub id: u64,
    pub board: String,
    pub task_id: CardId,
    pub kind: CardEventKind,
    pub payload: Option<Value>,
    pub created_at: i64,
    pub run_id: Option<RunId>,
    /// The card's status, assignee and tenant just after it.
    pub status: CardStatus,
    pub assignee: Option<String>,
    pub tenant: Option<String>,
}

/// The type of a card's event. An imported event keeps the word that the Python program gave it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct CardEventKind(pub Cow<'static, str>);

macro_rules! kinds {
    ($($name:ident = $word:literal,)*) => {
        impl CardEventKind {
            $(pub const $name: Self = Self(Cow::Borrowed($word));)*
        }
    };
}

kinds! {
    CREATED = "created",
    IMPORTED = "imported",
    HELD = "held",
    RELEASED = "released",
    PLANNING = "planning",
    PLANNING_FAILED = "planning_failed",
    SPECIFIED = "specified",
    DECOMPOSED = "decomposed",
    PROMOTED = "promoted",
    CLAIMED = "claimed",
    SPAWNED = "spawned",
    PAUSED = "paused",
    RESUMED = "resumed",
    COMMENTED = "commented",
    ASSIGNED = "assigned",
    EDITED = "edited",
    LINKED = "linked",
    UNLINKED = "unlinked",
    ATTACHED = "attached",
    ATTACHMENT_REMOVED = "attachment_removed",
    COMPLETED = "completed",
    BLOCKED = "blocked",
    SCHEDULED = "scheduled",
    UNBLOCKED = "unblocked",
    DEPENDENCY_WAIT = "dependency_wait",
    BLOCK_LOOP_DETECTED = "block_loop_detected",
    RECLAIMED = "reclaimed",
    STOPPED = "stopped",
    FAILED = "failed",
    TIMED_OUT = "timed_out",
    SPAWN_FAILED = "spawn_failed",
    GAVE_UP = "gave_up",
    REVIEW_REQUESTED = "review_requested",
    CHANGES_REQUESTED = "changes_requested",
    LANDED = "landed",
    LANDING_FAILED = "landing_failed",
    DISCARDED = "discarded",
    ARCHIVED = "archived",
    DELETED = "deleted",
}

impl CardEventKind {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Display for CardEventKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.0)
    }
}
