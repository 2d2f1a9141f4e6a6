//! The order of a reply's parts, for dialects whose signed parts must go back where they stood.

use hermes_proto::history::{AssistantMessage, ToolCall};
use serde_json::{Value, json};

const CALL: &str = "call";

/// The parts of a reply, in the order in which they came.
#[derive(Default)]
pub struct ReplyLayout(pub Vec<ReplyPart>);

/// One part of a reply that is being read.
pub enum ReplyPart {
    /// A part that is sent back unchanged.
    Verbatim(Value),
    /// The index of a tool call in the reply, and the provider's own fields beside that call. The
    /// call itself is sent back as it was repaired.
    Call(usize, Value),
}

/// One part of a stored reply, ready to be rendered into a request.
pub enum ReplayedPart<'a> {
    Verbatim(&'a Value),
    Text(&'a str),
    Call(&'a ToolCall, &'a Value),
}

impl ReplyLayout {
    /// Provider data that holds the parts under `field`.
    pub fn store(self, field: &str, ids: &[Option<String>]) -> Value {
        let stored = self.0.into_iter().filter_map(|part| match part {
            ReplyPart::Verbatim(part) => Some(json!({"part": part})),
            ReplyPart::Call(at, fields) => {
                Some(json!({CALL: ids.get(at)?.as_ref()?, "fields": fields}))
            }
        });
        json!({field: Value::from_iter(stored)})
    }
}

/// The parts of a reply in their stored order; without one, its text and then its calls.
pub fn replay<'a>(message: &'a AssistantMessage, stored: &'a Value) -> Vec<ReplayedPart<'a>> {
    let mut parts = Vec::new();
    if !stored.is_array() && !message.text.trim().is_empty() {
        parts.push(ReplayedPart::Text(&message.text));
    }
    let mut calls = message.tool_calls.as_slice();
    let plain = |call| ReplayedPart::Call(call, &Value::Null);
    for item in stored.as_array().into_iter().flatten() {
        if let Some(part) = item.get("part") {
            parts.push(ReplayedPart::Verbatim(part));
        } else if let Some(at) = calls.iter().position(|call| item[CALL] == call.id) {
            // Repair may have made several calls of one.
            parts.extend(calls[..at].iter().map(plain));
            parts.push(ReplayedPart::Call(&calls[at], &item["fields"]));
            calls = &calls[at + 1..];
        }
    }
    parts.extend(calls.iter().map(plain));
    parts
}
