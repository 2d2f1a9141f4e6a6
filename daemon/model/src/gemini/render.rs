//! Writes a `generateContent` request.

use std::collections::HashMap;

use hermes_proto::history::AssistantMessage;
use hermes_proto::image::Image;
use serde_json::Value;

use super::{PARTS, PLACEHOLDER_SIGNATURE, SIGNATURE};
use crate::body::{Json, Push, object};
use crate::family::Effort;
use crate::layout::{ReplayedPart, replay};
use crate::view::{RequestView, ViewMessage, caption};

pub fn render<'a>(view: &'a RequestView) -> Json<'a> {
    let max_tokens = view.endpoint.output_cap();
    let config =
        object! {}.with("maxOutputTokens", max_tokens).with("thinkingConfig", thinking(view));
    // Unlike `parameters`, this field takes any JSON Schema.
    let declarations = Vec::from_iter(view.epoch.tools.iter().map(|tool| {
        object! {
            "name": &tool.name,
            "description": &tool.description,
            "parametersJsonSchema": &*tool.parameters,
        }
    }));
    let tools = (!declarations.is_empty()).then(|| object! {"functionDeclarations": declarations});
    let system = Some(view.epoch.system.join("\n\n")).filter(|text| !text.is_empty());
    let system = system.map(|text| object! {"parts": vec![object! {"text": text}]});
    object! {"generationConfig": config}
        .with_list("tools", tools)
        .with("systemInstruction", system)
        .with("contents", Some(Json::lazy_list(|push| contents(view, push))))
}

fn thinking<'a>(view: &RequestView) -> Option<Json<'a>> {
    let (effort, is_pro) = (view.endpoint.effort?, view.family.is("-pro"));
    // Pro models cannot stop thinking.
    Some(if view.family.is("gemini-2") {
        object! {"thinkingBudget": effort.budget().max(if is_pro { 128 } else { 0 })}
    } else {
        let least = if is_pro { Effort::Low } else { Effort::Minimal };
        object! {"thinkingLevel": effort.clamp(least, Effort::High).word().to_uppercase()}
    })
}

/// Gemini requires the tool results of a step to share one content that holds nothing else.
fn contents<'a>(view: &'a RequestView, push: Push) {
    let content = |role: &'static str, parts: Vec<Json<'a>>| object! {"role": role, "parts": parts};
    let mut given_ids = HashMap::new();
    for run in view.turns.chunk_by(|a, b| a.is_result() && b.is_result()) {
        let (mut parts, mut role) = (Vec::new(), "user");
        for turn in run {
            match turn {
                ViewMessage::User(said) => {
                    parts.extend(said.images.iter().map(image));
                    parts.push(object! {"text": &*said.text});
                }
                ViewMessage::Assistant(reply, data) => {
                    (parts, role) = (model_parts(reply, data, &mut given_ids), "model");
                }
                ViewMessage::Result(result, said) => {
                    let field = if result.failed { "error" } else { "output" };
                    let response = object! {}.with(field, Some(&*said.text));
                    let response = object! {"name": &result.tool, "response": response}
                        .with("id", given_ids.remove(result.call_id.as_str()));
                    parts.push(object! {"functionResponse": response});
                }
            }
        }
        if !parts.is_empty() {
            push(content(role, parts));
        }
        let images = run.iter().filter(|turn| turn.is_result()).flat_map(ViewMessage::images);
        let images = Vec::from_iter(images.flat_map(|i| [object! {"text": caption(i)}, image(i)]));
        if !images.is_empty() {
            push(content("user", images));
        }
    }
}

/// A call's id is sent back only if Gemini gave it.
fn model_parts<'a>(
    reply: &'a AssistantMessage,
    data: &'a Value,
    given_ids: &mut HashMap<&'a str, &'a Value>,
) -> Vec<Json<'a>> {
    let mut needs_placeholder = data[PARTS].is_null();
    let part = |part| match part {
        ReplayedPart::Verbatim(part) => Json::from(part),
        ReplayedPart::Text(text) => object! {"text": text},
        ReplayedPart::Call(call, fields) => {
            let id = fields.get("id");
            given_ids.extend(id.map(|id| (call.id.as_str(), id)));
            let function = object! {"name": &call.name, "args": Json::arguments(&call.arguments)};
            object! {"functionCall": function.with("id", id)}
                .with(SIGNATURE, fields.get(SIGNATURE))
                .with(
                    SIGNATURE,
                    std::mem::take(&mut needs_placeholder).then_some(PLACEHOLDER_SIGNATURE),
                )
        }
    };
    replay(reply, &data[PARTS]).into_iter().map(part).collect()
}

fn image(image: &Image) -> Json<'_> {
    object! {"inlineData": object! {"mimeType": &image.media_type, "data": &*image.data}}
}
