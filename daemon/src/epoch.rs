//! The fixed front of an agent's requests. While it stays the same, each request extends the last
//! byte for byte, so prompt caches hit.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Clone, Debug)]
pub struct Epoch {
    pub model: String,
    /// The system prompt, in sections to be joined by a blank line. Those that siblings share come
    /// first, and the journal keeps each of them once.
    pub system: Vec<String>,
    pub tools: Vec<Arc<ToolSpec>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema.
    pub parameters: Box<RawValue>,
}
