//! Writes a Responses request.

use hermes_proto::image::Image;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::ITEMS;
use crate::body::{Json, Push, object};
use crate::calls::IdRule;
use crate::layout::{ReplayedPart, replay};
use crate::providers::{OPENAI, OPENROUTER};
use crate::view::{MessageContent, RequestView, ViewMessage, data_url};

/// A ChatGPT plan takes function tools only within a namespace.
const NAMESPACE: &str = "hermes";

pub fn render<'a>(view: &'a RequestView) -> Json<'a> {
    let endpoint = view.endpoint;
    // Models that do not reason refuse both fields.
    let reasons = endpoint.facts.reasons.unwrap_or(!view.family.is_any(&["gpt-3", "gpt-4"]));
    let effort =
        endpoint.effort.filter(|_| reasons).map(|effort| object! {"effort": effort.word()});
    let tools = view.epoch.tools.iter().map(|tool| {
        object! {
            "type": "function",
            "name": &tool.name,
            "description": &tool.description,
            "parameters": &*tool.parameters,
            "strict": false,
        }
    });
    let mut tools = Vec::from_iter(tools);
    if endpoint.is_plan() && !tools.is_empty() {
        tools = vec![object! {
            "type": "namespace",
            "name": NAMESPACE,
            "description": "Your tools.",
            "tools": tools,
        }];
    }
    let instructions = Some(view.epoch.system.join("\n\n")).filter(|text| !text.is_empty());
    // Requests with one key are sent to the same cache.
    let cache_key = instructions.as_ref().filter(|_| endpoint.url.is_service_of(&OPENAI));
    let cache_key = cache_key.map(|text| format!("{:.32x}", Sha256::digest(text)));
    // From gpt-6.2, `instructions` are placed after the input, where nothing is cached.
    let leads = view.family.gpt_version() >= Some((6, 2)) || endpoint.url.is_service_of(&OPENAI);
    let (leading, instructions) = if leads { (instructions, None) } else { (None, instructions) };
    object! {"model": &*view.model, "stream": true, "store": false}
        .with("include", reasons.then(|| json!(["reasoning.encrypted_content"])))
        .with("reasoning", effort)
        .with("max_output_tokens", endpoint.max_tokens.filter(|_| !endpoint.is_plan()))
        .with("prompt_cache_key", cache_key)
        .with("session_id", endpoint.conversation.as_ref().filter(|_| endpoint.is(&OPENROUTER)))
        .with_list("tools", tools)
        .with("instructions", instructions)
        .with("input", Some(Json::lazy_list(move |push| input(view, leading.as_deref(), push))))
}

fn input(view: &RequestView, system: Option<&str>, push: Push) {
    if let Some(text) = system {
        push(object! {"type": "message", "role": "developer", "content": text});
    }
    for turn in &view.turns {
        match turn {
            ViewMessage::User(said) => {
                push(object! {"type": "message", "role": "user", "content": parts(said)});
            }
            ViewMessage::Assistant(reply, data) => {
                let parts = replay(reply, &data[ITEMS]).into_iter();
                parts.for_each(|part| push(replayed(part, view.endpoint.is_plan())));
            }
            ViewMessage::Result(result, said) => {
                let output: Json =
                    if said.images.is_empty() { (&*said.text).into() } else { parts(said).into() };
                let id = IdRule::Plain.apply(&result.call_id);
                push(object! {"type": "function_call_output", "call_id": id, "output": output});
            }
        }
    }
}

fn parts<'a>(content: &'a MessageContent) -> Vec<Json<'a>> {
    let image =
        |i: &Image| object! {"type": "input_image", "detail": "auto", "image_url": data_url(i)};
    let text = object! {"type": "input_text", "text": &*content.text};
    content.images.iter().map(image).chain([text]).collect()
}

fn replayed(part: ReplayedPart, in_namespace: bool) -> Json {
    match part {
        ReplayedPart::Verbatim(item) => item.into(),
        ReplayedPart::Text(text) => {
            object! {"type": "message", "role": "assistant", "content": text}
        }
        ReplayedPart::Call(call, _) => object! {
            "type": "function_call",
            "call_id": IdRule::Plain.apply(&call.id),
            "name": &call.name,
            "arguments": &call.arguments,
        }
        .with("namespace", in_namespace.then_some(NAMESPACE)),
    }
}
