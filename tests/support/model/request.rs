//! What the model was sent, and the rules that every service holds a history to.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Dialect;

/// One request to the scripted model, in a form that is the same for every dialect.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub arrived: Option<std::time::Instant>,
    pub path: String,
    pub dialect: Dialect,
    /// Header names are in lower case.
    pub headers: BTreeMap<String, String>,
    /// The body as it was sent.
    pub body: Value,
    pub model: String,
    /// The system prompt, followed by what a subagent was sent in front of its goal.
    pub system: String,
    /// The history, without the system prompt.
    pub messages: Vec<Message>,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    /// The attached images, in base64.
    pub images: Vec<String>,
    /// The signatures that the scripted model issued and that came back intact.
    pub signatures: Vec<String>,
}

/// One message of a request's history.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub role: Role,
    pub text: String,
    /// The calls that an assistant message makes, or the one that a tool message answers.
    pub call_ids: Vec<String>,
}

/// The author of a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    User,
    Assistant,
    Tool,
}

impl Request {
    /// Anthropic's cache breakpoint, as it appears in a serialised body.
    pub const CACHE_MARKER: &str = r#","cache_control":{"type":"ephemeral"}"#;

    /// The first user message: a subagent's goal, or a session's first prompt.
    pub fn goal(&self) -> &str {
        self.texts(Role::User).first().copied().unwrap_or_default()
    }

    /// Whether this comes from an agent whose [`Request::goal`] contains `goal`.
    pub fn is(&self, goal: &str) -> bool {
        self.goal().contains(goal)
    }

    /// How many replies this agent has had. A request that is sent again has the same step.
    pub fn step(&self) -> usize {
        self.texts(Role::Assistant).len()
    }

    pub fn texts(&self, role: Role) -> Vec<&str> {
        let of_role = self.messages.iter().filter(|message| message.role == role);
        of_role.map(|message| message.text.as_str()).collect()
    }

    pub fn roles(&self) -> Vec<Role> {
        self.messages.iter().map(|message| message.role).collect()
    }

    /// The text of the last message, whatever its role.
    pub fn last_text(&self) -> String {
        self.messages.last().map(|message| message.text.clone()).unwrap_or_default()
    }

    /// Every tool result so far, in the documented shape; one that has none becomes a string.
    pub fn results(&self) -> Vec<Value> {
        self.texts(Role::Tool).into_iter().map(super::result::parse).collect()
    }

    #[track_caller]
    pub fn last_result(&self) -> Value {
        self.results().pop().expect("the history has no tool result")
    }

    /// How many user messages contain `text`.
    pub fn times_told(&self, text: &str) -> usize {
        self.texts(Role::User).iter().filter(|message| message.contains(text)).count()
    }

    pub fn offers(&self, tool: &str) -> bool {
        self.tools.iter().any(|name| name == tool)
    }

    /// The API key, from the header that the dialect uses.
    pub fn key(&self) -> Option<&str> {
        match self.dialect {
            Dialect::Messages => self.headers.get("x-api-key").map(String::as_str),
            Dialect::Gemini => self.headers.get("x-goog-api-key").map(String::as_str),
            _ => self.headers.get("authorization")?.strip_prefix("Bearer "),
        }
    }

    /// Leaves the bare goal in a subagent's first message, by which scripts know their agents.
    pub(super) fn take_briefing(&mut self) {
        let Some(first) = self.messages.first_mut() else { return };
        if let Some((briefing, goal)) = first.text.split_once("\n\n# Your task\n") {
            self.system += &format!("\n\n{briefing}");
            first.text = goal.to_owned();
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let mut unanswered: Vec<&String> = Vec::new();
        for (index, Message { role, text, call_ids }) in self.messages.iter().enumerate() {
            let fault = |what: &str| Err(format!("message {index} {what}"));
            if *role == Role::Tool {
                let Some(call) = unanswered.iter().position(|id| call_ids.contains(id)) else {
                    return fault("answers no open tool call");
                };
                unanswered.remove(call);
                continue;
            }
            if !unanswered.is_empty() {
                return fault("comes between a tool call and its result");
            }
            if text.trim().is_empty() && call_ids.is_empty() {
                return fault("is empty");
            }
            for id in call_ids {
                if id.is_empty() || unanswered.contains(&id) {
                    return fault("has an empty or repeated call id");
                }
                unanswered.push(id);
            }
        }
        match self.roles()[..] {
            _ if !unanswered.is_empty() => Err(format!("{unanswered:?} have no result")),
            [Role::User] | [Role::User, .., Role::User | Role::Tool] => Ok(()),
            _ => Err("a history starts with the user, and ends with the user or a tool".into()),
        }
    }
}
