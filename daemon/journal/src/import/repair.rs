//! Turns the Python program's rows into a valid history: it opens with a user message, and every
//! tool call is well formed and followed by exactly one result.

use hermes_home::secrets::Masker;
use hermes_proto::history::{
    AssistantMessage, Message, ToolCall, ToolMessage, UserKind, UserMessage,
};
use hermes_proto::text::head;
use serde_json::{Map, Value};

use super::source::OldMessage;

const NO_RESULT: &str = r#"{"error":"this call was cut off; its outcome is unknown"}"#;
const NO_START: &str = "The start of this conversation was not saved.";

/// Leaves room for a message and its event in one line on the socket.
const MAX_TEXT_BYTES: usize = 2 << 20;

/// A message of an imported history, after repair.
pub struct RepairedMessage {
    pub message: Message,
    /// For a user message, this is what the person typed, without what the program added for the
    /// model.
    pub typed: Option<String>,
    pub at: f64,
}

/// The state of turning one session's rows into a valid history.
pub struct HistoryRepair<'a> {
    masker: &'a Masker,
    /// The calls of the last reply, in order.
    open: Vec<OpenCall>,
    begun: bool,
    at: f64,
    /// How many messages were dropped, added or repaired.
    pub repairs: u64,
}

struct OpenCall {
    /// These are the ids in the old rows, where they may be missing or repeated.
    old_ids: [String; 2],
    id: String,
    tool: String,
    result: Option<String>,
}

impl<'a> HistoryRepair<'a> {
    /// `begun` says that these rows continue a history.
    pub fn new(masker: &'a Masker, begun: bool, at: f64) -> Self {
        Self { masker, open: Vec::new(), begun, at, repairs: 0 }
    }

    /// Whether every call so far has had its result, or can expect none once `next` has come.
    pub fn may_pause_before(&self, next: &OldMessage) -> bool {
        self.begun && next.role != "tool"
    }

    pub fn push(&mut self, old: OldMessage, out: &mut Vec<RepairedMessage>) {
        self.at = self.at.max(old.at);
        let sent = if old.api_content.is_empty() { &old.content } else { &old.api_content };
        let text = self.clean(sent);
        match old.role.as_str() {
            "tool" => self.answer(&old.tool_call_id, text),
            "assistant" => self.reply(text, &old, out),
            "user" if !text.trim().is_empty() => {
                self.close(out);
                self.begun = true;
                let typed = (!old.api_content.is_empty()).then(|| self.clean(&old.content));
                let message = Message::User(UserMessage::new(UserKind::Prompt, text));
                out.push(RepairedMessage { message, typed, at: self.at });
            }
            _ => self.repairs += 1,
        }
    }

    /// Ends the step in progress, giving a result to each call that lacks one.
    pub fn close(&mut self, out: &mut Vec<RepairedMessage>) {
        for OpenCall { id, tool, result, .. } in std::mem::take(&mut self.open) {
            self.repairs += u64::from(result.is_none());
            let text = result.unwrap_or_else(|| NO_RESULT.to_owned());
            let failed = text.starts_with(r#"{"error":"#) && !text.starts_with(r#"{"error": null"#);
            self.emit(
                Message::Tool(ToolMessage { call_id: id, tool, text, failed, images: Vec::new() }),
                out,
            );
        }
    }

    fn reply(&mut self, text: String, old: &OldMessage, out: &mut Vec<RepairedMessage>) {
        let calls: Vec<Value> = serde_json::from_str(&old.tool_calls).unwrap_or_default();
        if calls.is_empty() && text.trim().is_empty() {
            return self.repairs += 1;
        }
        self.close(out);
        if !std::mem::replace(&mut self.begun, true) {
            self.repairs += 1;
            self.emit(Message::User(UserMessage::new(UserKind::Notice, NO_START)), out);
        }
        let tool_calls = calls.iter().map(|call| self.call(call, old.id)).collect();
        self.emit(
            Message::Assistant(AssistantMessage { text, tool_calls, provider_data: None }),
            out,
        );
    }

    fn call(&mut self, call: &Value, row: i64) -> ToolCall {
        let old_ids =
            ["id", "call_id"].map(|key| call[key].as_str().unwrap_or_default().to_owned());
        let function = call.get("function").unwrap_or(call);
        let id = old_ids.iter().find(|id| is_plain(id) && self.open.iter().all(|c| c.id != **id));
        let name = function["name"].as_str().filter(|name| is_plain(name));
        let arguments = match &function["arguments"] {
            Value::String(text) => self.clean(text),
            other => self.clean(&other.to_string()),
        };
        let is_object = serde_json::from_str::<Map<String, Value>>(&arguments).is_ok();
        self.repairs += u64::from(id.is_none() || name.is_none() || !is_object);
        let id = id.cloned().unwrap_or_else(|| format!("imported_{row}_{}", self.open.len()));
        let name = name.unwrap_or("unknown").to_owned();
        self.open.push(OpenCall { old_ids, id: id.clone(), tool: name.clone(), result: None });
        ToolCall {
            id,
            name,
            arguments: if is_object { arguments } else { "{}".into() },
            defect: None,
        }
    }

    /// A result that names no call answers the first that is open; one whose call is gone is dropped.
    fn answer(&mut self, call_id: &str, text: String) {
        let mut unanswered = self.open.iter_mut().filter(|call| call.result.is_none());
        match unanswered
            .find(|call| call_id.is_empty() || call.old_ids.iter().any(|id| id == call_id))
        {
            Some(call) if text.trim().is_empty() => call.result = Some("{}".into()),
            Some(call) => call.result = Some(text),
            None => self.repairs += 1,
        }
    }

    fn clean(&self, text: &str) -> String {
        let text = self.masker.mask(text);
        match text.len() > MAX_TEXT_BYTES {
            true => format!("{}\n[The rest was too long to import.]", head(&text, MAX_TEXT_BYTES)),
            false => text.into_owned(),
        }
    }

    fn emit(&self, message: Message, out: &mut Vec<RepairedMessage>) {
        out.push(RepairedMessage { message, typed: None, at: self.at });
    }
}

/// Whether every provider accepts this as the name of a tool or the id of a call.
fn is_plain(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn rows() -> impl Strategy<Value = OldMessage> {
        let pick = |choices: &[&'static str]| prop::sample::select(choices.to_vec());
        let id = || pick(&["", "a", "b", "a|b"]);
        let call = (id(), pick(&["", "terminal"]), pick(&["{}", "{\"cut", "[]"])).prop_map(
            |(id, name, arguments)| json!({"id": id, "function": {"name": name, "arguments": arguments}}),
        );
        let role = pick(&["user", "assistant", "tool", "session_meta"]);
        (role, pick(&["", "text"]), prop::collection::vec(call, 0..3), id()).prop_map(
            |(role, content, calls, id)| OldMessage {
                role: role.into(),
                content: content.into(),
                tool_calls: json!(calls).to_string(),
                tool_call_id: id.into(),
                ..OldMessage::default()
            },
        )
    }

    proptest! {
            #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

            #[test]
            fn any_rows_become_a_valid_history(rows in prop::collection::vec(rows(), 0..12)) {
                let (masker, mut out) = (Masker::default(), Vec::new());
                let mut repair = HistoryRepair::new(&masker, false, 0.0);
                rows.into_iter().for_each(|row| repair.push(row, &mut out));
                repair.close(&mut out);

                let mut owed = Vec::new();
                for (place, RepairedMessage { message, .. }) in out.into_iter().enumerate() {
                    prop_assert!(place > 0 || matches!(message, Message::User(_)));
                    prop_assert_eq!(owed.is_empty(), !matches!(message, Message::Tool(_)));
                    match message {
                        Message::User(user) => prop_assert!(!user.text.is_empty()),
                        Message::Tool(result) => prop_assert_eq!(owed.remove(0), result.call_id),
                        Message::Assistant(reply) => {
                            prop_assert!(!reply.text.is_empty() || !reply.tool_calls.is_empty());
                            for call in reply.tool_calls {
                                prop_assert!(is_plain(&call.id) && is_plain(&call.name));
                                prop_assert_eq!(&call.arguments, "{}");
    prop_assert!(!owed.contains(&call.id));
                                owed.push(call.id);
                            }
                        }
                    }
                }
                prop_assert!(owed.is_empty());
            }
        }
}
