//! Anthropic's Messages dialect. Every reply has a thinking block, signed over the prior history.

use serde_json::{Value, json};

use super::chat::{halves, list, name};
use super::dialect::{events, fresh_id, signature};
use super::http::Body;
use super::{Message, Reply, Request, Role};

pub fn read(request: &mut Request) -> Result<(), String> {
    let body = request.body.clone();
    if !request.headers.contains_key("anthropic-version") || !body["max_tokens"].is_u64() {
        return Err("`anthropic-version` and `max_tokens` are required".into());
    }
    if body.to_string().matches("\"cache_control\":").count() > 4 {
        return Err("more than four cache breakpoints".into());
    }
    request.model = name(&body["model"], "model")?;
    request.system = content(list(&body, "system")?, &mut Vec::new())?;
    for tool in list(&body, "tools")? {
        name(&tool["input_schema"]["type"], "schema type")?;
        request.tools.push(name(&tool["name"], "tool name")?);
    }
    let messages = list(&body, "messages")?;
    for (at, message) in messages.iter().enumerate() {
        let blocks = list(message, "content")?;
        match message["role"].as_str() {
            _ if at > 0 && messages[at - 1]["role"] == message["role"] => {
                return Err(format!("message {at} has the role of the one before"));
            }
            Some("user") => read_user(blocks, request)?,
            Some("assistant") => read_reply(blocks, &sign(&body, at), request)?,
            role => return Err(format!("the role {role:?} is not allowed here")),
        }
    }
    Ok(())
}

fn read_user(blocks: &[Value], request: &mut Request) -> Result<(), String> {
    for block in blocks {
        let (role, call_ids, inner) = match block["type"] == "tool_result" {
            true => (Role::Tool, vec![id(&block["tool_use_id"])?], list(block, "content")?),
            false => (Role::User, Vec::new(), std::slice::from_ref(block)),
        };
        let text = content(inner, &mut request.images)?;
        if block["type"] != "image" {
            request.messages.push(Message { role, text, call_ids });
        }
    }
    Ok(())
}

fn read_reply(blocks: &[Value], expected: &str, request: &mut Request) -> Result<(), String> {
    let (mut text, mut call_ids) = (String::new(), Vec::new());
    for (at, block) in blocks.iter().enumerate() {
        match block["type"].as_str() {
            Some("thinking") if at == 0 && *block == thinking(expected) => {
                request.signatures.push(expected.into());
            }
            Some("thinking") => return Err("a thinking block is of another conversation".into()),
            Some("tool_use") if block["input"].is_object() => call_ids.push(id(&block["id"])?),
            _ => text += &content(std::slice::from_ref(block), &mut Vec::new())?,
        }
    }
    let mut earlier = request.messages.iter().flat_map(|message| &message.call_ids);
    if earlier.any(|id| call_ids.contains(id)) {
        return Err("the ids of calls must be unique".into());
    }
    request.messages.push(Message { role: Role::Assistant, text, call_ids });
    Ok(())
}

fn content(blocks: &[Value], images: &mut Vec<String>) -> Result<String, String> {
    let mut text = String::new();
    for block in blocks {
        match (block["type"].as_str(), block["text"].as_str()) {
            (Some("text"), Some(part)) if !part.trim().is_empty() => text += part,
            (Some("image"), _) if block["source"]["media_type"].is_string() => {
                images.push(name(&block["source"]["data"], "base64 text")?);
            }
            _ => return Err(format!("{block} is not allowed here")),
        }
    }
    Ok(text)
}

fn id(value: &Value) -> Result<String, String> {
    let id = name(value, "call id")?;
    let fits = id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if fits { Ok(id) } else { Err(format!("the id {id:?} does not match [a-zA-Z0-9_-]+")) }
}

/// The signature of the reply that follows the first `count` messages.
fn sign(body: &Value, count: usize) -> String {
    let before = &body["messages"].as_array().unwrap()[..count];
    let prefix = json!([body["model"], body["system"], body["tools"], before]).to_string();
    signature(&prefix.replace(Request::CACHE_MARKER, ""))
}

fn thinking(signature: &str) -> Value {
    json!({"type": "thinking", "thinking": "Hm.", "signature": signature})
}

pub fn stream(request: &Request, text: &str, calls: &[(String, String)]) -> Body {
    let signature = sign(&request.body, request.body["messages"].as_array().unwrap().len());
    let mut blocks = vec![(
        json!({"type": "thinking", "thinking": "", "signature": ""}),
        vec![
            json!({"type": "thinking_delta", "thinking": "Hm."}),
            json!({"type": "signature_delta", "signature": signature}),
        ],
    )];
    let deltas =
        <[_; 2]>::from(halves(text)).map(|half| json!({"type": "text_delta", "text": half}));
    blocks.push((json!({"type": "text", "text": ""}), deltas.into()));
    for (name, arguments) in calls {
        let halves = <[_; 2]>::from(halves(arguments));
        let deltas = halves.map(|half| json!({"type": "input_json_delta", "partial_json": half}));
        let block = json!({"type": "tool_use", "id": fresh_id("toolu"), "name": name, "input": {}});
        blocks.push((block, deltas.into()));
    }
    let usage = json!({
        "input_tokens": Reply::INPUT_TOKENS - Reply::CACHED_TOKENS - 10,
        "cache_read_input_tokens": Reply::CACHED_TOKENS,
        "cache_creation_input_tokens": 10,
        "output_tokens": 1,
    });
    let mut sent = vec![json!({"type": "message_start", "message": {"usage": usage}})];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        sent.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        let delta = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
        sent.extend(deltas.into_iter().map(delta));
        sent.extend([
            json!({"type": "content_block_stop", "index": index}),
            json!({"type": "ping"}),
        ]);
    }
    let delta = json!({"stop_reason": if calls.is_empty() { "end_turn" } else { "tool_use" }});
    let usage = json!({"output_tokens": Reply::OUTPUT_TOKENS});
    let last = json!({"type": "message_delta", "delta": delta, "usage": usage});
    events(sent, vec![last, json!({"type": "message_stop"})])
}
