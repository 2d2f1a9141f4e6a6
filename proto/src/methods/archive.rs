//! `session.search` and `session.import`. Each does a bounded amount of work, and says if it must be
//! called again.

use super::{params, results};
use crate::env::Env;
use crate::ids::AgentId;
use crate::session::Session;

params! {
    /// Finds sessions by the words in their messages.
    pub struct SearchSessions {
        /// Words that must all be in one message; `"…"` makes a phrase. Titles are searched too.
        pub query: String,
        /// 20 if absent; at most 1000.
        pub limit: Option<u32>,
    }

    /// One step of importing the home's `state.db`.
    pub struct ImportSessions {
        /// The last step's `next_cursor`.
        pub cursor: Option<u64>,
        /// The keys in it are masked, as are those in the home's files.
        pub env: Option<Env>,
    }
}

results! {
    /// The sessions that a search found.
    pub struct Matches {
        /// Newest activity first.
        pub sessions: Vec<Match>,
        /// About how many messages are not indexed yet. Until it is 0, there are no `sessions`.
        pub unindexed: u64,
    }

    /// One session that a search found, with its first matching message.
    pub struct Match {
        #[serde(flatten)]
        pub session: Session,
        /// The agent whose history has the first matching message.
        pub agent_id: AgentId,
        /// The journal's number of that message; absent if only the title matches.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub message_id: Option<i64>,
        /// An excerpt of the matching message; empty if only the title matches.
        pub snippet: String,
        /// How many messages match.
        pub hits: u32,
    }

    /// The progress of an import. Apart from `done` and `total`, it counts what this step did.
    pub struct Imported {
        pub sessions: u64,
        pub subagents: u64,
        pub messages: u64,
        /// Telegram and Discord chats that go on with an imported session; in the last step.
        pub chats: u64,
        /// Messages that were dropped, added or repaired to make a history valid.
        pub repairs: u64,
        /// Old sessions that are empty, here already, or were continued here.
        pub skipped: u64,
        /// Those of the skipped whose new messages were left out, as they were continued here or rewound there.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        pub diverged: u64,
        /// How many old sessions have been dealt with, and how many there are.
        pub done: u64,
        pub total: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub next_cursor: Option<u64>,
    }
}
