//! The Chat Completions dialect.

use serde_json::{Value, json};

use super::dialect::{data_of, fresh_id};
use super::http::Body;
use super::{Message, Reply, Request, Role};

/// Fills in the request from its body.
pub fn read(request: &mut Request) -> Result<(), String> {
    let Request { body, model, system, messages, tools, images, .. } = request;
    *model = name(&body["model"], "model")?;
    for tool in list(body, "tools")? {
        tools.push(name(&tool["function"]["name"], "tool name")?);
    }
    for message in list(body, "messages")? {
        let text = match &message["content"] {
            Value::String(text) => text.clone(),
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            Value::Null if message["role"] == "assistant" => String::new(),
            other => return Err(format!("{other} is not content")),
        };
        for part in message["content"].as_array().into_iter().flatten() {
            match part["type"].as_str() {
                Some("text") => {}
                Some("image_url") if message["role"] == "user" => {
                    images.push(data_of(&part["image_url"]["url"])?)
                }
                _ => return Err(format!("{part} is not allowed here")),
            }
        }
        let (role, call_ids) = match message["role"].as_str() {
            Some("system" | "developer") if messages.is_empty() => {
                system.push_str(&text);
                continue;
            }
            Some("user") => (Role::User, Vec::new()),
            Some("assistant") => (Role::Assistant, call_ids(message)?),
            Some("tool") => (Role::Tool, vec![name(&message["tool_call_id"], "call id")?]),
            role => return Err(format!("the role {role:?} is not allowed here")),
        };
        messages.push(Message { role, text, call_ids });
    }
    Ok(())
}

fn call_ids(message: &Value) -> Result<Vec<String>, String> {
    let id = |call: &Value| {
        name(&call["function"]["name"], "tool name")?;
        let arguments = call["function"]["arguments"].as_str().unwrap_or_default();
        if !serde_json::from_str(arguments).is_ok_and(|value: Value| value.is_object()) {
            return Err(format!("the arguments {arguments:?} are not a JSON object"));
        }
        name(&call["id"], "call id")
    };
    list(message, "tool_calls")?.iter().map(id).collect()
}

pub fn name(value: &Value, what: &str) -> Result<String, String> {
    let name = value.as_str().filter(|name| !name.is_empty());
    name.map(str::to_owned).ok_or_else(|| format!("{value} is not a {what}"))
}

/// A list may be absent, but not empty.
pub fn list<'a>(object: &'a Value, field: &str) -> Result<&'a [Value], String> {
    match object.get(field) {
        None => Ok(&[]),
        Some(Value::Array(items)) if !items.is_empty() => Ok(items),
        Some(other) => Err(format!("`{field}` may not be {other}")),
    }
}

pub fn stream(text: &str, calls: &[(String, String)]) -> Body {
    let (start, end) = halves(text);
    let mut deltas = vec![json!({"role": "assistant", "content": start}), json!({"content": end})];
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let id = fresh_id("call");
        let (start, end) = halves(arguments);
        let function = json!({"name": name, "arguments": start});
        let opening = json!({"index": index, "id": id, "type": "function", "function": function});
        deltas.push(json!({"tool_calls": [opening]}));
        deltas.push(json!({"tool_calls": [{"index": index, "function": {"arguments": end}}]}));
    }
    let frame = |delta: Value, reason: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": reason});
        format!("data: {}\n\n", json!({"object": "chat.completion.chunk", "choices": [choice]}))
    };
    let last = frame(json!({}), Some(if calls.is_empty() { "stop" } else { "tool_calls" }));
    let usage =
        json!({"prompt_tokens": Reply::INPUT_TOKENS, "completion_tokens": Reply::OUTPUT_TOKENS});
    let usage = json!({"object": "chat.completion.chunk", "choices": [], "usage": usage});
    Body {
        chunks: deltas.into_iter().map(|delta| frame(delta, None).into()).collect(),
        finish: format!("{last}data: {usage}\n\ndata: [DONE]\n\n").into(),
    }
}

pub fn halves(text: &str) -> (&str, &str) {
    text.split_at(text.ceil_char_boundary(text.len() / 2))
}
