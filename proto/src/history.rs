//! An agent's history: what its model is sent, in a form that belongs to no provider.

use serde::{Deserialize, Serialize};

use crate::image::Image;
use crate::tool_rule::ToolRule;

/// One message of an agent's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    User(UserMessage),
    Assistant(AssistantMessage),
    Tool(ToolMessage),
}

/// A message to the model from a person, another agent or Hermes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct UserMessage {
    pub kind: UserKind,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// How many bytes at the end of `text` are what its `@` references attached.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub attached_bytes: usize,
    /// In a prompt that asks for a plan, the task without the instructions on planning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan_task: Option<String>,
    /// What the root may not do from when it reads this prompt until the session is quiet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_rules: Vec<ToolRule>,
}

impl UserMessage {
    pub fn new(kind: UserKind, text: impl Into<String>) -> Self {
        Self {
            kind,
            text: text.into(),
            images: Vec::new(),
            attached_bytes: 0,
            plan_task: None,
            tool_rules: Vec::new(),
        }
    }

    /// The text without what its references attached.
    pub fn own_words(&self) -> &str {
        crate::text::head(&self.text, self.text.len().saturating_sub(self.attached_bytes))
    }
}

/// Starts each text that Hermes itself writes to a model, to set it apart from the user's words.
pub const NOTICE_TAG: &str = "[Hermes]";

/// What a message to the model is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum UserKind {
    Prompt,
    Goal,
    Steer,
    /// Entries of subagents that have ended.
    Results,
    /// Marks the steers since the last reply as missed. Neither it nor they are sent to a model.
    Withdrawal,
    /// A command that a person ran, with its output.
    Command,
    /// A notice from Hermes itself, such as the exit of a background process.
    #[serde(other)]
    Notice,
}

/// A reply of the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AssistantMessage {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_data: Option<ProviderData>,
}

/// Signatures and reasoning, which go back verbatim to the endpoint that made them and to no other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProviderData {
    pub origin: String,
    pub data: serde_json::Value,
}

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ToolCall {
    /// Not empty, and unique within its message.
    pub id: String,
    pub name: String,
    /// The text of a JSON object.
    pub arguments: String,
    /// Why the call must not run, such as arguments that were cut off. This becomes its result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defect: Option<String>,
}

/// The result of a tool call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ToolMessage {
    pub call_id: String,
    pub tool: String,
    pub text: String,
    pub failed: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}
