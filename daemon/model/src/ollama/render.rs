//! Writes a request to Ollama's `/api/chat`.

use hermes_proto::history::ToolCall;
use serde_json::Value;

use super::THINKING;
use crate::body::{Json, Push, object};
use crate::chat;
use crate::family::Effort;
use crate::thinking::INLINE;
use crate::view::{RequestView, ViewMessage};

/// The fields of Chat Completions that Ollama takes within `options`, under the same names.
const SAMPLING_FIELDS: [&str; 5] =
    ["temperature", "top_p", "seed", "frequency_penalty", "presence_penalty"];

pub fn render<'a>(view: &'a RequestView) -> Json<'a> {
    let endpoint = view.endpoint;
    // People write `extra_body` for the API that they have configured, which is the compatible one.
    let extra = |name: &str| {
        let field = endpoint.extra_body.iter().rfind(|field| field.0 == name);
        field.map(|field| &field.1).filter(|value| !value.is_null())
    };
    let cap = extra("max_tokens").and_then(Value::as_u64).or(endpoint.max_tokens);
    let stop = extra("stop").map(|stop| match stop.is_string() {
        true => Json::List(vec![stop.into()]),
        false => stop.into(),
    });
    let options = object! {}.with("num_predict", cap).with("stop", stop);
    let options =
        SAMPLING_FIELDS.into_iter().fold(options, |all, name| all.with(name, extra(name)));
    let effort = extra("reasoning_effort").and_then(|word| Effort::parse(word.as_str()?).ok());
    let think = effort.or(endpoint.effort).map(|effort| match effort {
        Effort::None => Json::from(false),
        Effort::ExtraHigh => Effort::Max.word().into(),
        _ => effort.max(Effort::Low).word().into(),
    });
    // With `shift`, a reply that fills the window would push the start of the request out of it.
    object! {"model": &*view.model, "stream": true, "truncate": false, "shift": false}
        .with("options", Some(options))
        .with("think", think)
        .with_list("tools", view.epoch.tools.iter().map(|spec| chat::tool(spec)))
        .with("messages", Some(Json::lazy_list(|push| messages(view, push))))
}

fn messages(view: &RequestView, push: Push) {
    if !view.epoch.system.is_empty() {
        push(object! {"role": "system", "content": view.epoch.system.join("\n\n")});
    }
    for turn in &view.turns {
        let message = match turn {
            ViewMessage::User(said) => object! {"role": "user", "content": &*said.text},
            ViewMessage::Assistant(reply, data) => {
                let content = [data[INLINE].as_str().unwrap_or_default(), &reply.text].concat();
                object! {"role": "assistant", "content": content}
                    .with("thinking", data.get(THINKING))
                    .with_list("tool_calls", reply.tool_calls.iter().map(call))
            }
            ViewMessage::Result(result, said) => object! {
                "role": "tool",
                "content": &*said.text,
                "tool_name": &result.tool,
                "tool_call_id": &result.call_id,
            },
        };
        push(message.with_list("images", turn.images().iter().map(|it| Json::from(&*it.data))));
    }
}

fn call(call: &ToolCall) -> Json<'_> {
    let function = object! {"name": &call.name, "arguments": Json::arguments(&call.arguments)};
    object! {"id": &call.id, "function": function}
}
