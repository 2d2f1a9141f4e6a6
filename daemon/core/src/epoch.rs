//! The fixed front of an agent's requests. While it stays the same, each request extends the last
//! byte for byte, so prompt caches hit.

use std::sync::Arc;

use hermes_proto::history::Message;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::rendering::Rendering;

/// The model, prompt, tools and compacted history that an agent's requests start with.
#[derive(Clone, Debug, Default)]
pub struct Epoch {
    pub model: String,
    /// The system prompt, in sections to be joined by a blank line. Those that siblings share come
    /// first, and the journal keeps each of them once.
    pub system: Vec<String>,
    pub tools: Vec<Arc<ToolSpec>>,
    /// What only this subagent is told, in sections. It is sent in front of the goal, since some
    /// servers put the tools after the system prompt, and siblings can share a cache up to here.
    pub briefing: Vec<String>,
    pub rendering: Rendering,
    /// The prompt tells the agent that it cannot change files.
    pub read_only: bool,
    pub preface: Arc<CompactedHistory>,
    /// How many of a request's messages are older than the epoch. Their signatures were made over
    /// another prefix.
    pub inherited: usize,
}

/// What a compaction left of an agent's messages.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CompactedHistory {
    pub messages: Vec<Message>,
    /// The journal's number of the last message that they stand for.
    pub covers: i64,
}

impl Epoch {
    /// The bytes of its prompt and tools.
    pub fn size(&self) -> usize {
        let tools =
            self.tools.iter().map(|tool| tool.description.len() + tool.parameters.get().len());
        self.system.iter().chain(&self.briefing).map(String::len).chain(tools).sum()
    }

    /// The text of the message that holds the goal, if there is more to it than the goal.
    pub fn with_briefing(&self, goal: &str) -> Option<String> {
        let briefed = || format!("{}\n\n# Your task\n{goal}", self.briefing.join("\n\n"));
        (!self.briefing.is_empty()).then(briefed)
    }
}

/// A tool as it is described to a model.
#[derive(Debug, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Box<RawValue>,
}
