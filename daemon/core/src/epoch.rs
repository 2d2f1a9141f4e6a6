//! The fixed front of an agent's requests. While it stays the same, each request extends the last
//! byte for byte, so prompt caches hit.

use std::sync::Arc;

use hermes_proto::history::Message;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The model, prompt, tools and compacted history that an agent's requests start with.
#[derive(Clone, Debug, Default)]
pub struct Epoch {
    pub model: String,
    /// The system prompt, in sections to be joined by a blank line. Those that siblings share come
    /// first, and the journal keeps each of them once.
    pub system: Vec<String>,
    pub tools: Vec<Arc<ToolSpec>>,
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
        self.system.iter().map(String::len).chain(tools).sum()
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
