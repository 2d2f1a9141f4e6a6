//! Writes a request straight from the history. What a message becomes never depends on those after
//! it, so each request extends the last.

use hermes_proto::history::{AssistantMessage, Message, ToolCall};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{CALL_FIELDS, MESSAGE_FIELDS};
use crate::epoch::{Epoch, ToolSpec};
use crate::model::endpoint::Endpoint;
use crate::model::failure::{Failure, Kind};
use crate::model::providers::OPENAI;

const MISTRAL_FAMILIES: &[&str] =
    &["codestral", "devstral", "magistral", "ministral", "mistral", "mixtral"];

pub fn render(endpoint: &Endpoint, epoch: &Epoch, history: &[Message]) -> Result<Vec<u8>, Failure> {
    let at_openai = endpoint.url.is_service_of(&OPENAI);
    let model = epoch.model.strip_prefix("openai/").filter(|_| at_openai).unwrap_or(&epoch.model);
    let quirks = Quirks::of(model, *endpoint.provider == OPENAI || at_openai);
    let system = epoch.system.join("\n\n");
    let request = Request {
        model,
        stream: true,
        stream_options: StreamOptions { include_usage: true },
        max_tokens: endpoint.max_tokens.filter(|_| !quirks.max_completion_tokens),
        max_completion_tokens: endpoint.max_tokens.filter(|_| quirks.max_completion_tokens),
        reasoning_effort: quirks.tools_exclude_reasoning.then_some("none"),
        tools: epoch.tools.iter().map(|spec| Tool { r#type: "function", function: spec }).collect(),
        messages: turns(&system, history, &endpoint.origin(&epoch.model), &quirks),
    };
    serde_json::to_vec(&request)
        .map_err(|error| Failure::new(Kind::Final, format!("cannot write the request: {error}")))
}

struct Quirks {
    max_completion_tokens: bool,
    /// The server refuses function tools unless reasoning is switched off.
    tools_exclude_reasoning: bool,
    /// The server refuses a user message right after a tool result.
    bridges_results: bool,
    /// The server refuses a call whose message has no `reasoning_content`.
    pads_reasoning: bool,
}

impl Quirks {
    fn of(model: &str, openai: bool) -> Self {
        let model = model.to_ascii_lowercase();
        Self {
            max_completion_tokens: openai,
            tools_exclude_reasoning: openai && model.starts_with("gpt-5.6"),
            bridges_results: MISTRAL_FAMILIES.iter().any(|family| model.contains(family)),
            pads_reasoning: model.starts_with("deepseek-") && !model.contains(['/', ':']),
        }
    }
}

fn turns<'a>(
    system: &'a str,
    history: &'a [Message],
    origin: &str,
    quirks: &Quirks,
) -> Vec<Turn<'a>> {
    let mut turns = Vec::with_capacity(history.len() + 1);
    turns.extend((!system.is_empty()).then(|| Turn::said("system", system)));
    let mut calls: &[ToolCall] = &[];
    let both_results =
        |a: &Message, b: &Message| matches!((a, b), (Message::Tool(_), Message::Tool(_)));
    for run in history.chunk_by(both_results) {
        let start = turns.len();
        for message in run {
            match message {
                Message::User(user) => {
                    if quirks.bridges_results && turns.last().is_some_and(|t| t.role == "tool") {
                        turns.push(Turn::said("assistant", "Noted."));
                    }
                    turns.push(Turn::said("user", &user.text));
                }
                Message::Assistant(assistant) => {
                    calls = &assistant.tool_calls;
                    turns.push(Turn::of_assistant(assistant, origin, quirks));
                }
                Message::Tool(result) => turns.push(Turn {
                    tool_call_id: Some(&result.call_id),
                    ..Turn::said("tool", &result.text)
                }),
            }
        }
        // Results are stored as they finish, but some servers match them to calls by position.
        if run.len() > 1 {
            let position =
                |turn: &Turn| calls.iter().position(|c| Some(&*c.id) == turn.tool_call_id);
            turns[start..].sort_by_cached_key(position);
        }
    }
    turns
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    stream: bool,
    stream_options: StreamOptions,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    messages: Vec<Turn<'a>>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
struct Tool<'a> {
    r#type: &'a str,
    function: &'a ToolSpec,
}

#[derive(Default, Serialize)]
struct Turn<'a> {
    role: &'a str,
    content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call<'a>>,
    #[serde(rename = "reasoning_content", skip_serializing_if = "Option::is_none")]
    padding: Option<&'a str>,
    #[serde(flatten)]
    provider_fields: Option<&'a Map<String, Value>>,
}

#[derive(Serialize)]
struct Call<'a> {
    id: &'a str,
    r#type: &'a str,
    function: Function<'a>,
    #[serde(flatten)]
    provider_fields: Option<&'a Map<String, Value>>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: &'a str,
}

impl<'a> Turn<'a> {
    fn said(role: &'a str, text: &'a str) -> Self {
        Self { role, content: Some(text), ..Self::default() }
    }

    fn of_assistant(message: &'a AssistantMessage, origin: &str, quirks: &Quirks) -> Self {
        let data = message.provider_data.as_ref().filter(|data| data.origin == origin);
        let data = data.map_or(&Value::Null, |data| &data.data);
        let call = |call: &'a ToolCall| Call {
            id: &call.id,
            r#type: "function",
            function: Function { name: &call.name, arguments: &call.arguments },
            provider_fields: data[CALL_FIELDS][&call.id].as_object(),
        };
        let has_calls = !message.tool_calls.is_empty();
        let lacks_reasoning = data[MESSAGE_FIELDS]["reasoning_content"].is_null();
        Self {
            role: "assistant",
            content: (!has_calls || !message.text.trim().is_empty()).then_some(&message.text),
            tool_call_id: None,
            tool_calls: message.tool_calls.iter().map(call).collect(),
            padding: (quirks.pads_reasoning && has_calls && lacks_reasoning).then_some(" "),
            provider_fields: data[MESSAGE_FIELDS].as_object(),
        }
    }
}
