//! Writes a Chat Completions request.

use hermes_core::epoch::ToolSpec;
use hermes_proto::history::{AssistantMessage, ToolCall};
use hermes_proto::image::Image;
use serde_json::Value;

use super::{CALL_FIELDS, MESSAGE_FIELDS};
use crate::body::{Json, Push, object};
use crate::calls::IdRule;
use crate::family::Effort;
use crate::gemini::PLACEHOLDER_SIGNATURE;
use crate::messages::{breakpoints, cache_marker, system_blocks};
use crate::providers::{GEMINI, OPENAI, OPENROUTER};
use crate::thinking::INLINE;
use crate::view::{MessageContent, RequestView, ViewMessage, caption, data_url};

pub fn render<'a>(view: &'a RequestView) -> Json<'a> {
    let (endpoint, quirks) = (view.endpoint, Quirks::of(view));
    let effort = quirks.tools_exclude_reasoning.then_some(Effort::None).or(endpoint.effort);
    let effort = effort.map(Effort::word);
    let cap = if view.has_newer_cap_name { "max_completion_tokens" } else { "max_tokens" };
    // These providers always report usage, and their APIs have no `stream_options`.
    let asks_for_usage = !endpoint.is_any(&["groq", "mistral", "together"]);
    let request = object! {"model": &*view.model, "stream": true}
        .with("stream_options", asks_for_usage.then(|| object! {"include_usage": true}));
    let request = match endpoint.is(&OPENROUTER) {
        true => request
            .with("reasoning", effort.map(|effort| object! {"effort": effort}))
            .with("session_id", endpoint.conversation.as_ref()),
        false => request.with("reasoning_effort", effort),
    };
    request
        .with(cap, endpoint.max_tokens)
        .with_list("tools", view.epoch.tools.iter().map(|spec| tool(spec)))
        .with("messages", Some(Json::lazy_list(move |push| messages(view, &quirks, push))))
}

struct Quirks {
    /// The server refuses function tools unless reasoning is switched off.
    tools_exclude_reasoning: bool,
    /// The server refuses a user message right after a tool result.
    bridges_results: bool,
    /// The server refuses a call whose message has no `reasoning_content`.
    pads_reasoning: bool,
    refuses_reasoning_content: bool,
    /// The server refuses a step whose first call has no signature.
    pads_signature: bool,
    /// The server caches nothing unless the request marks breakpoints.
    marks_cache: bool,
    /// The server requires an `index` on each call.
    numbers_calls: bool,
    ids: IdRule,
}

impl Quirks {
    fn of(view: &RequestView) -> Self {
        let RequestView { endpoint, family, model, .. } = view;
        Self {
            tools_exclude_reasoning: (endpoint.is(&OPENAI) || !model.contains('/'))
                && family.has_no_tools_while_reasoning()
                && !view.epoch.tools.is_empty(),
            bridges_results: family.is_mistral(),
            pads_reasoning: family.is_any(&["deepseek-", "kimi-"]) && !model.contains(['/', ':']),
            refuses_reasoning_content: view.refuses_padding
                || endpoint.is_any(&["cerebras", "groq", "mistral"]),
            pads_signature: endpoint.is(&GEMINI),
            marks_cache: endpoint.is(&OPENROUTER) && family.is("claude"),
            numbers_calls: endpoint.is_any(&["together"]),
            ids: match () {
                () if family.is_mistral() => IdRule::NineCharacters,
                () if family.is_any(&["claude", "gpt-"]) || endpoint.is(&OPENAI) => IdRule::Plain,
                () => IdRule::Any,
            },
        }
    }
}

pub fn tool(spec: &ToolSpec) -> Json<'_> {
    let ToolSpec { name, description, parameters } = spec;
    let function = object! {"name": name, "description": description, "parameters": &**parameters};
    object! {"type": "function", "function": function}
}

fn messages<'a>(view: &'a RequestView, quirks: &Quirks, push: Push) {
    if !view.epoch.system.is_empty() {
        let content: Json = match quirks.marks_cache {
            true => system_blocks(view).into(),
            false => view.epoch.system.join("\n\n").into(),
        };
        push(object! {"role": "system", "content": content});
    }
    let marked = breakpoints(&view.turns);
    let mut after_result = false;
    let mut held_images = Vec::new();
    let user = |push: Push, content: Json<'a>, after_result: bool| {
        if after_result && quirks.bridges_results {
            push(object! {"role": "assistant", "content": "Noted."});
        }
        push(object! {"role": "user", "content": content});
    };
    for (at, turn) in view.turns.iter().enumerate() {
        let content =
            |MessageContent { text, .. }: &'a MessageContent, images: &'a [Image]| -> Json<'a> {
                if images.is_empty() && !quirks.marks_cache {
                    return (&**text).into();
                }
                let marker =
                    (quirks.marks_cache && marked.contains(&Some(at))).then(|| cache_marker(view));
                let text = object! {"type": "text", "text": &**text}.with("cache_control", marker);
                Vec::from_iter(images.iter().map(image).chain([text])).into()
            };
        match turn {
            ViewMessage::User(said) => user(push, content(said, said.images), after_result),
            ViewMessage::Assistant(reply, data) => push(assistant(reply, data, quirks)),
            ViewMessage::Result(result, said) => {
                let id = quirks.ids.apply(&result.call_id);
                push(object! {"role": "tool", "content": content(said, &[]), "tool_call_id": id});
                let captioned = |i| [object! {"type": "text", "text": caption(i)}, image(i)];
                held_images.extend(said.images.iter().flat_map(captioned));
            }
        }
        after_result = turn.is_result();
        // A tool result holds only text and nothing may come between two results, so images follow
        // the last one.
        if !held_images.is_empty() && !view.turns.get(at + 1).is_some_and(ViewMessage::is_result) {
            user(push, std::mem::take(&mut held_images).into(), true);
            after_result = false;
        }
    }
}

fn image(image: &Image) -> Json<'_> {
    object! {"type": "image_url", "image_url": object! {"url": data_url(image)}}
}

fn assistant<'a>(reply: &'a AssistantMessage, data: &'a Value, quirks: &Quirks) -> Json<'a> {
    let call = |(at, call): (usize, &'a ToolCall)| {
        let function = object! {"name": &call.name, "arguments": &call.arguments};
        let fields = &data[CALL_FIELDS][&call.id];
        let unsigned = (quirks.pads_signature && at == 0 && data[CALL_FIELDS].is_null())
            .then(|| object! {"google": object! {"thought_signature": PLACEHOLDER_SIGNATURE}});
        object! {"id": quirks.ids.apply(&call.id), "type": "function", "function": function}
            .with_fields_of(fields)
            .with("extra_content", unsigned)
            .with("index", quirks.numbers_calls.then_some(at as u64))
    };
    let has_calls = !reply.tool_calls.is_empty();
    let content: Json = match data[INLINE].as_str() {
        Some(reasoning) => format!("{reasoning}{}", reply.text).into(),
        None if has_calls && reply.text.trim().is_empty() => (&Value::Null).into(),
        None => (&reply.text).into(),
    };
    // A server that gives its reasoning in another field does not know this one.
    let lacks_reasoning = data[MESSAGE_FIELDS].is_null();
    let padding = (quirks.pads_reasoning && has_calls && lacks_reasoning).then_some(" ");
    let calls = Vec::from_iter(reply.tool_calls.iter().enumerate().map(call));
    let message = match has_calls {
        true => object! {"role": "assistant", "content": content, "tool_calls": calls},
        false => object! {"role": "assistant", "content": content},
    };
    let mut message =
        message.with("reasoning_content", padding).with_fields_of(&data[MESSAGE_FIELDS]);
    if quirks.refuses_reasoning_content {
        message.overlay("reasoning_content", &Value::Null);
    }
    message
}
