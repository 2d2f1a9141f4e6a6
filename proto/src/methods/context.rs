//! `session.context`: what fills the window of a session's root.

use super::{params, results};
use crate::env::Env;
use crate::ids::SessionId;

params! {
    /// Says how full the root's context window is, and with what.
    pub struct GetContext {
        pub session_id: SessionId,
        /// Its secrets stand in for those that the session has lost.
        pub env: Option<Env>,
    }
}

results! {
    /// The size of the root's next request, in tokens.
    pub struct ContextReport {
        pub model: String,
        pub window: u64,
        /// The provider's last count, with an estimate for what has been added since.
        pub used: u64,
        /// Past this size, older messages give way to a summary. Absent if that is turned off.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub compacts_at: Option<u64>,
        /// The parts share `used` by their bytes. There are none before the first request.
        pub parts: Vec<ContextPart>,
    }

    /// All of one kind in the window.
    pub struct ContextPart {
        pub kind: ContextKind,
        pub tokens: u64,
        /// Its largest sections or tools, the largest first.
        pub largest: Vec<ContextItem>,
    }

    /// A section of the system prompt, or a tool.
    pub struct ContextItem {
        pub name: String,
        pub tokens: u64,
    }

    /// What a part of the window holds.
    #[derive(Copy, PartialEq, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "snake_case")]
    pub enum ContextKind {
        #[default]
        SystemPrompt,
        ToolSchemas,
        Prompts,
        Replies,
        ToolResults,
        /// Summaries of older messages, the reports of subagents, and notices from Hermes.
        Notices,
    }
}
