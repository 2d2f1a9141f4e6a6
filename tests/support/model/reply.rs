//! What a script answers, and how that answer is sent.

use serde_json::{Value, json};

use crate::support::Gate;

/// A script's answer to one request: a message, an error or raw bytes.
#[derive(Clone)]
pub struct Reply {
    pub(super) content: Content,
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) before: Option<Gate>,
    pub(super) midway: Option<Gate>,
    pub(super) cut: bool,
}

/// The body of a [`Reply`], before it is written in a dialect.
#[derive(Clone)]
pub(super) enum Content {
    /// Each call is a name and the text of its arguments.
    Message {
        text: String,
        calls: Vec<(String, String)>,
    },
    Error(String),
    Raw(Vec<Vec<u8>>),
}

impl Reply {
    /// Every message reports this many tokens.
    pub const INPUT_TOKENS: u64 = 100;
    pub const OUTPUT_TOKENS: u64 = 10;
    /// This many input tokens are reported as cached, in every dialect but Chat Completions.
    pub const CACHED_TOKENS: u64 = 60;

    /// Streams in two halves. With `""` it is an empty reply.
    pub fn text(text: impl Into<String>) -> Self {
        Self::of(Content::Message { text: text.into(), calls: Vec::new() })
    }

    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::text("").and_call(tool, arguments)
    }

    pub fn shell(command: impl AsRef<str>) -> Self {
        Self::text("").and_shell(command)
    }

    pub fn delegate(arguments: Value) -> Self {
        Self::call("delegate_task", arguments)
    }

    /// Adds a call. `arguments` may also be text that is not JSON.
    pub fn and_call(mut self, tool: &str, arguments: impl ToString) -> Self {
        let Content::Message { calls, .. } = &mut self.content else { panic!("not a message") };
        calls.push((tool.into(), arguments.to_string()));
        self
    }

    pub fn and_shell(self, command: impl AsRef<str>) -> Self {
        self.and_call("terminal", json!({"command": command.as_ref()}))
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self { status, ..Self::of(Content::Error(message.into())) }
            .header("content-type", "application/json")
    }

    /// Sends exactly these bytes, each item in a write of its own.
    pub fn raw(chunks: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        Self::of(Content::Raw(chunks.into_iter().map(Into::into).collect()))
    }

    /// Sends each value as a `data:` event, then `[DONE]`.
    pub fn events(events: impl IntoIterator<Item = Value>) -> Self {
        let events = events.into_iter().map(|event| format!("data: {event}\n\n"));
        Self::raw(events.chain(["data: [DONE]\n\n".into()]))
    }

    /// Never sends a byte.
    pub fn silence() -> Self {
        Self::text("").after(&Gate::new())
    }

    /// Closes the connection in place of a response.
    pub fn hang_up() -> Self {
        Self::text("").status(0)
    }

    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.retain(|(known, _)| !known.eq_ignore_ascii_case(name));
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends nothing until the gate is open.
    pub fn after(self, gate: &Gate) -> Self {
        Self { before: Some(gate.clone()), ..self }
    }

    /// Sends the first chunk (of a text, its first half), and the rest once the gate is open.
    pub fn held_midway(self, gate: &Gate) -> Self {
        Self { midway: Some(gate.clone()), ..self }
    }

    /// Drops the connection in place of the frames that finish a message, or after raw chunks.
    pub fn cut(self) -> Self {
        Self { cut: true, ..self }
    }

    fn of(content: Content) -> Self {
        let headers = vec![("content-type".into(), "text/event-stream".into())];
        Self { content, status: 200, headers, before: None, midway: None, cut: false }
    }
}
