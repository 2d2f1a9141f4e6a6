//! OpenAI's Responses dialect, storing nothing. Every reply starts with encrypted reasoning.

use serde_json::{Value, json};

use super::chat::{halves, list, name};
use super::dialect::{data_of, events, fresh_id, signature};
use super::http::Body;
use super::{Message, Reply, Request, Role};

pub fn read(request: &mut Request) -> Result<(), String> {
    let body = request.body.clone();
    if body["store"] != false {
        return Err("the conversation would be stored".into());
    }
    request.model = name(&body["model"], "model")?;
    request.system = body["instructions"].as_str().unwrap_or_default().into();
    let tools = list(&body, "tools")?;
    let namespace = tools.first().filter(|tool| tool["type"] == "namespace");
    for tool in namespace.map_or(Ok(tools), |namespace| list(namespace, "tools"))? {
        tool["strict"].as_bool().ok_or("a tool lacks `strict`")?;
        request.tools.push(name(&tool["name"], "tool name")?);
    }
    for (at, item) in list(&body, "input")?.iter().enumerate() {
        if at == 0 && item["role"] == "developer" {
            request.system = name(&item["content"], "system prompt")?;
            continue;
        }
        if item.get("id").is_some() {
            return Err(format!("no item {} is stored", item["id"]));
        }
        let (role, text, call_id) = match (item["type"].as_str(), item["role"].as_str()) {
            (Some("message"), Some("user")) => {
                (Role::User, content(&item["content"], "input_text", request)?, None)
            }
            (Some("message"), Some("assistant")) => {
                (Role::Assistant, content(&item["content"], "output_text", request)?, None)
            }
            (Some("reasoning"), _) if *item == reasoning(request) => {
                request.signatures.push(signature(&request.model));
                (Role::Assistant, String::new(), None)
            }
            (Some("function_call"), _) if item["arguments"].is_string() => {
                (Role::Assistant, String::new(), Some(id(item)?))
            }
            (Some("function_call_output"), _) => {
                (Role::Tool, content(&item["output"], "input_text", request)?, Some(id(item)?))
            }
            _ => return Err(format!("{item} is not allowed here")),
        };
        // Reasoning with nothing after it is left as an empty message, which is refused.
        match request.messages.last_mut() {
            Some(last) if (last.role, role) == (Role::Assistant, Role::Assistant) => {
                last.text += &text;
                last.call_ids.extend(call_id);
            }
            _ => request.messages.push(Message { role, text, call_ids: Vec::from_iter(call_id) }),
        }
    }
    Ok(())
}

fn id(item: &Value) -> Result<String, String> {
    let id = name(&item["call_id"], "call id")?;
    if id.len() <= 64 { Ok(id) } else { Err(format!("the id {id:?} is too long")) }
}

fn content(content: &Value, kind: &str, request: &mut Request) -> Result<String, String> {
    let mut text = content.as_str().unwrap_or_default().to_owned();
    for part in content.as_array().into_iter().flatten() {
        match part["text"].as_str() {
            Some(piece) if part["type"] == kind => text += piece,
            _ if part["type"] == "input_image" => request.images.push(data_of(&part["image_url"])?),
            _ => return Err(format!("{part} is not allowed here")),
        }
    }
    Ok(text)
}

fn reasoning(request: &Request) -> Value {
    json!({"type": "reasoning", "summary": [], "encrypted_content": signature(&request.model)})
}

pub fn stream(request: &Request, text: &str, calls: &[(String, String)]) -> Body {
    let done = |mut item: Value| {
        item["id"] = fresh_id("item").into();
        json!({"type": "response.output_item.done", "item": item})
    };
    let mut sent = vec![json!({"type": "response.created"}), done(reasoning(request))];
    if !text.is_empty() {
        let halves = <[_; 2]>::from(halves(text));
        sent.extend(
            halves.map(|half| json!({"type": "response.output_text.delta", "delta": half})),
        );
        let phase = if calls.is_empty() { "final_answer" } else { "commentary" };
        let content = [json!({"type": "output_text", "text": text, "annotations": []})];
        sent.push(done(
            json!({"type": "message", "role": "assistant", "phase": phase, "content": content}),
        ));
    }
    for (name, arguments) in calls {
        let id = fresh_id("call");
        sent.push(json!({"type": "response.function_call_arguments.delta", "delta": arguments}));
        sent.push(done(
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}),
        ));
    }
    let usage = json!({
        "input_tokens": Reply::INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": Reply::CACHED_TOKENS},
        "output_tokens": Reply::OUTPUT_TOKENS,
    });
    let response = json!({"status": "completed", "error": null, "output": [], "usage": usage});
    events(sent, vec![json!({"type": "response.completed", "response": response})])
}
