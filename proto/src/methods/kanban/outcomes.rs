//! The `kanban.*` methods that tell what has become of cards: in a report, and to chats.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::CardDiagnostics;
use crate::kanban::*;
use crate::methods::{params, results};
use crate::subagent::Tokens;

params! {
    /// The cards that have ended or been worked on since a time, and all that are open or wait for
    /// a person.
    pub struct GetBoardReport {
        /// All boards if absent.
        pub board: Option<String>,
        /// A day ago if absent.
        pub since: Option<i64>,
    }

    /// Answers once a card has an ending that a chat of this profile's gateway has not been told.
    pub struct WaitForCardEndings {
        pub profile: String,
        /// The `chat` of each ending that has been delivered. Any other is given again.
        pub told: Option<Vec<CardSubscription>>,
    }

    /// A chat that is to follow new cards.
    pub struct FollowingChat {
        /// `platform:chat[:thread]`.
        pub target: String,
        /// The profile whose gateway tells the chat.
        pub notifier_profile: String,
    }
}

results! {
    /// What the boards have done in a period, and what on them waits.
    pub struct BoardReport {
        pub at: i64,
        pub since: i64,
        /// The board that was asked for, if only one was.
        pub board: Option<String>,
        /// How many cards have ended or been worked on in the period.
        pub active: usize,
        pub counts: BTreeMap<CardGroup, usize>,
        /// All that the counted cards have cost, before the period too.
        pub tokens: Tokens,
        /// By group, and within it the oldest first. Long texts are cut.
        pub cards: Vec<CardReport>,
        /// How many of the counted cards were left out for the size of the answer.
        pub omitted: usize,
    }

    /// One card in a report.
    pub struct CardReport {
        pub group: CardGroup,
        /// How often a reviewer has asked for changes.
        pub sent_back: usize,
        #[serde(flatten)]
        pub card: CardDiagnostics,
    }

    /// Endings that chats are to be told, the oldest first.
    pub struct CardEndings {
        pub endings: Vec<CardEnding>,
    }
}

/// One ending of a card, for one chat.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CardEnding {
    /// The subscription as it is once the chat has been told.
    pub chat: CardSubscription,
    pub event: CardEvent,
    /// The card as it is now. It has diagnostics only if this is its last ending.
    pub card: CardDiagnostics,
}

words! {
    /// The part of a report that a card is in. What needs a person comes last.
    CardGroup {
        Landed = "landed",
        #[default]
        Done = "done",
        /// It was archived unfinished.
        Dropped = "dropped",
        AtWork = "at_work",
        NotStarted = "not_started",
        Blocked = "blocked",
        /// It needs a review, a landing or something else of a person.
        Waiting = "waiting",
    }
}
