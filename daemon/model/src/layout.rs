//! The order of a reply's parts, for dialects whose signed parts must go back where they stood.

use hermes_proto::history::{AssistantMessage, ToolCall};
use serde_json::{Value, json};

const CALL: &str = "call";

#[derive(Default)]
pub struct Layout(pub Vec<Part>);

pub enum Part {
    /// Goes back as it is.
    Verbatim(Value),
    /// A place in the draft's calls, and the provider's own fields beside that call. The call itself
    /// goes back as it was repaired.
    Call(usize, Value),
}

pub enum Replayed<'a> {
    Verbatim(&'a Value),
    Text(&'a str),
    Call(&'a ToolCall, &'a Value),
}

impl Layout {
    /// Provider data that holds the parts under `field`.
    pub fn store(self, field: &str, ids: &[Option<String>]) -> Value {
        let stored = self.0.into_iter().filter_map(|part| match part {
            Part::Verbatim(part) => Some(json!({"part": part})),
            Part::Call(at, fields) => Some(json!({CALL: ids.get(at)?.as_ref()?, "fields": fields})),
        });
        json!({field: Value::from_iter(stored)})
    }
}

/// The parts of a reply in their stored order; without one, its text and then its calls.
pub fn replay<'a>(message: &'a AssistantMessage, stored: &'a Value) -> Vec<Replayed<'a>> {
    let mut parts = Vec::new();
    if !stored.is_array() && !message.text.trim().is_empty() {
        parts.push(Replayed::Text(&message.text));
    }
    let mut calls = message.tool_calls.as_slice();
    let plain = |call| Replayed::Call(call, &Value::Null);
    for item in stored.as_array().into_iter().flatten() {
        if let Some(part) = item.get("part") {
            parts.push(Replayed::Verbatim(part));
        } else if let Some(at) = calls.iter().position(|call| item[CALL] == call.id) {
            // Repair may have made several calls of one.
            parts.extend(calls[..at].iter().map(plain));
            parts.push(Replayed::Call(&calls[at], &item["fields"]));
            calls = &calls[at + 1..];
        }
    }
    parts.extend(calls.iter().map(plain));
    parts
}
