//! Writes a Messages request, with its four cache breakpoints.

use hermes_proto::image::Image;

use super::BLOCKS;
use crate::body::{Json, Push, object};
use crate::calls::IdRule;
use crate::catalog::Thinking;
use crate::family::Effort;
use crate::layout::{ReplayedPart, replay};
use crate::providers::ANTHROPIC;
use crate::view::{MessageContent, RequestView, ViewMessage};

const MIN_THINKING_BUDGET: u64 = 1024;

pub fn render<'a>(view: &'a RequestView) -> Json<'a> {
    let max_tokens = view.endpoint.output_cap().unwrap_or_default();
    // Without this Anthropic sends nothing of a call until its arguments are whole.
    let is_eager = view.endpoint.url.is_service_of(&ANTHROPIC).then_some(true);
    let tools = view.epoch.tools.iter().map(|tool| {
        object! {"name": &tool.name, "description": &tool.description, "input_schema": &*tool.parameters}
            .with("eager_input_streaming", is_eager)
    });
    let request = match view.endpoint.is_vertex() {
        true => object! {"anthropic_version": "vertex-2023-10-16"},
        false => object! {"model": &*view.model},
    };
    let request = request.with("stream", Some(true)).with("max_tokens", Some(max_tokens));
    with_thinking(request, view, max_tokens)
        .with_list("tools", tools)
        .with_list("system", system_blocks(view))
        .with("messages", Some(Json::lazy_list(|push| messages(view, push))))
}

fn with_thinking<'a>(request: Json<'a>, view: &RequestView, max_tokens: u64) -> Json<'a> {
    let version = view.family.claude_version();
    // Later models hide their thinking unless asked, and then send only pings for minutes.
    let display = (version != Some((4, 6))).then_some("summarized");
    let adaptive = object! {"type": "adaptive"}.with("display", display);
    let thinking = view.endpoint.thinking();
    let Some(effort) = view.endpoint.effort else {
        return request.with("thinking", (thinking == Thinking::ByDefault).then_some(adaptive));
    };
    if thinking == Thinking::Budgeted {
        let budget = effort.budget().min(max_tokens / 2);
        let thinking = object! {"type": "enabled", "budget_tokens": budget};
        return request.with("thinking", (budget >= MIN_THINKING_BUDGET).then_some(thinking));
    }
    let level = effort.max(Effort::Low);
    // Some models refuse `disabled`, so thinking is turned off by leaving out the field.
    request
        .with("thinking", (effort != Effort::None).then_some(adaptive))
        .with("output_config", Some(object! {"effort": level.word()}))
}

pub fn cache_marker<'a>(view: &RequestView) -> Json<'a> {
    object! {"type": "ephemeral"}.with("ttl", view.endpoint.caches_for_an_hour.then_some("1h"))
}

/// The system prompt with two cache breakpoints: after the sections that sibling agents share, and
/// after the last.
pub fn system_blocks<'a>(view: &RequestView) -> Vec<Json<'a>> {
    let Some((last, shared)) = view.epoch.system.split_last() else { return Vec::new() };
    let texts = [shared.iter().map(|section| format!("{section}\n\n")).collect(), last.clone()];
    let block =
        |text: String| object! {"type": "text", "text": text, "cache_control": cache_marker(view)};
    texts.into_iter().filter(|text: &String| !text.trim().is_empty()).map(block).collect()
}

/// The turns that end this request and the one before. A breakpoint looks back only twenty blocks,
/// so after a wide batch of calls the last alone would miss the cache.
pub fn breakpoints(turns: &[ViewMessage]) -> [Option<usize>; 2] {
    let last_reply = turns.iter().rposition(|turn| matches!(turn, ViewMessage::Assistant(..)));
    [last_reply.and_then(|at| at.checked_sub(1)), turns.len().checked_sub(1)]
}

/// Results and the steers after them share one user message.
fn messages<'a>(view: &'a RequestView, push: Push) {
    let marked = breakpoints(&view.turns);
    let mut finish = |message: Option<(&'a str, Vec<Json<'a>>)>| {
        if let Some((role, blocks)) = message {
            push(object! {"role": role, "content": blocks});
        }
    };
    let mut open: Option<(&str, Vec<Json>)> = None;
    for (at, turn) in view.turns.iter().enumerate() {
        let (role, mut blocks) = match turn {
            ViewMessage::User(content) => ("user", blocks(content)),
            ViewMessage::Assistant(reply, data) => {
                ("assistant", replay(reply, &data[BLOCKS]).into_iter().map(replayed).collect())
            }
            ViewMessage::Result(result, content) => {
                let id = IdRule::Plain.apply(&result.call_id);
                let block = object! {"type": "tool_result", "tool_use_id": id}
                    .with_list("content", blocks(content))
                    .with("is_error", result.failed.then_some(true));
                ("user", vec![block])
            }
        };
        if let Some(last) =
            blocks.last_mut().filter(|_| role == "user" && marked.contains(&Some(at)))
        {
            last.set("cache_control", cache_marker(view));
        }
        match &mut open {
            Some((last_role, earlier)) if *last_role == role => earlier.append(&mut blocks),
            _ if blocks.is_empty() => {}
            _ => finish(open.replace((role, blocks))),
        }
    }
    finish(open);
}

fn blocks<'a>(content: &'a MessageContent) -> Vec<Json<'a>> {
    let image = |image: &'a Image| {
        let source =
            object! {"type": "base64", "media_type": &image.media_type, "data": &*image.data};
        object! {"type": "image", "source": source}
    };
    let text = Some(&*content.text).filter(|text| !text.trim().is_empty());
    let text = text.map(|text| object! {"type": "text", "text": text});
    content.images.iter().map(image).chain(text).collect()
}

fn replayed(part: ReplayedPart) -> Json {
    match part {
        ReplayedPart::Verbatim(block) => block.into(),
        ReplayedPart::Text(text) => object! {"type": "text", "text": text},
        ReplayedPart::Call(call, _) => object! {
            "type": "tool_use",
            "id": IdRule::Plain.apply(&call.id),
            "name": &call.name,
            "input": Json::arguments(&call.arguments),
        },
    }
}
