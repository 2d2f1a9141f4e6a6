//! Gemini's native dialect. Calls have no ids, and the first of each step is signed.

use serde_json::{Value, json};

use super::chat::{halves, list, name};
use super::dialect::{events, signature};
use super::http::Body;
use super::{Message, Reply, Request, Role};

pub fn read(request: &mut Request) -> Result<(), String> {
    let body = request.body.clone();
    let route = request.path.strip_suffix(":streamGenerateContent?alt=sse");
    let model = route.and_then(|route| route.rsplit_once("/models/")).ok_or("not the SSE route")?.1;
    request.model = model.into();
    request.system =
        body["systemInstruction"]["parts"][0]["text"].as_str().unwrap_or_default().into();
    for group in list(&body, "tools")? {
        for tool in list(group, "functionDeclarations")? {
            name(&tool["parametersJsonSchema"]["type"], "schema type")?;
            request.tools.push(name(&tool["name"], "tool name")?);
        }
    }
    // Responses are matched to calls by position and name, so these serve as ids.
    let id = |at: usize, call: &Value| {
        name(&call["name"], "tool name").map(|name| format!("{at} {name}"))
    };
    let mut open = 0;
    for content in list(&body, "contents")? {
        let parts = list(content, "parts")?;
        let of =
            |field: &'static str| Vec::from_iter(parts.iter().filter_map(|part| part.get(field)));
        let (calls, responses) = (of("functionCall"), of("functionResponse"));
        if responses.len() != open || (open > 0 && parts.len() != open) {
            return Err("all responses, and nothing else, go in the content after the calls".into());
        }
        open = calls.len();
        let text = of("text").into_iter().filter_map(Value::as_str).collect();
        for image in of("inlineData") {
            request.images.push(name(&image["data"], "base64 text")?);
        }
        match content["role"].as_str() {
            Some("model") if calls.iter().all(|call| call["args"].is_object()) => {
                check_signatures(parts, request)?;
                let ids = calls.iter().enumerate().map(|(at, call)| id(at, call));
                let call_ids = ids.collect::<Result<_, _>>()?;
                request.messages.push(Message { role: Role::Assistant, text, call_ids });
            }
            Some("user") if responses.is_empty() => {
                request.messages.push(Message { role: Role::User, text, call_ids: Vec::new() });
            }
            Some("user") => {
                for (at, response) in responses.into_iter().enumerate() {
                    let said = response["response"].get("output");
                    let text = name(said.unwrap_or(&response["response"]["error"]), "result")?;
                    let call_ids = vec![id(at, response)?];
                    request.messages.push(Message { role: Role::Tool, text, call_ids });
                }
            }
            _ => return Err(format!("{content} is not allowed here")),
        }
    }
    Ok(())
}

fn check_signatures(parts: &[Value], request: &mut Request) -> Result<(), String> {
    let first_call = parts.iter().position(|part| part.get("functionCall").is_some());
    for (at, part) in parts.iter().enumerate() {
        match part["thoughtSignature"].as_str() {
            Some(own) if own == signature(&request.model) => request.signatures.push(own.into()),
            Some("skip_thought_signature_validator") => {}
            None if Some(at) != first_call => {}
            _ => return Err(format!("{part} lacks a valid thought signature")),
        }
    }
    Ok(())
}

pub fn stream(request: &Request, text: &str, calls: &[(String, String)]) -> Body {
    let mut parts = Vec::from(<[_; 2]>::from(halves(text)).map(|half| json!({"text": half})));
    parts.extend(calls.iter().map(|(name, arguments)| {
        let args: Value = serde_json::from_str(arguments).unwrap_or_default();
        json!({"functionCall": {"name": name, "args": args}})
    }));
    if calls.is_empty() {
        parts.push(json!({"text": ""}));
    }
    parts[2]["thoughtSignature"] = signature(&request.model).into();
    let chunk = |part| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]});
    let usage = json!({
        "promptTokenCount": Reply::INPUT_TOKENS,
        "cachedContentTokenCount": Reply::CACHED_TOKENS,
        "candidatesTokenCount": Reply::OUTPUT_TOKENS - 4,
        "thoughtsTokenCount": 4,
    });
    let last = json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage});
    events(parts.into_iter().map(chunk).collect(), vec![last])
}
