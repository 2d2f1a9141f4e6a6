//! Making what a server sent readable. rmcp drops a message that it cannot read, and the call that
//! waits for it would then wait out its timeout.

use rmcp::model::ServerJsonRpcMessage;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

/// The parts of a message that say which request it answers.
#[derive(Deserialize)]
struct Envelope {
    id: Value,
    method: Option<IgnoredAny>,
    result: Option<IgnoredAny>,
    error: Option<Value>,
}

/// The message as valid JSON-RPC. A response that stays unreadable becomes an error for its request,
/// and anything else that does, such as a line of a log, is none.
pub fn message(bytes: &[u8]) -> Option<String> {
    let text = valid_json(String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}'));
    let cause = match serde_json::from_str(&text).map(normalised) {
        Ok(value) if ServerJsonRpcMessage::deserialize(&value).is_ok() => {
            return Some(value.to_string());
        }
        Ok(_) => "it is not JSON-RPC".to_owned(),
        Err(error) => error.to_string(),
    };
    let Envelope { id, method: None, result, error } = serde_json::from_str(&text).ok()? else {
        return None;
    };
    let message = match (error, result) {
        (Some(error), _) => error.get("message").unwrap_or(&error).to_string(),
        (None, Some(_)) => format!("the call has run, but its answer cannot be read: {cause}"),
        (None, None) => return None,
    };
    Some(
        json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32603, "message": message}})
            .to_string(),
    )
}

fn normalised(mut message: Value) -> Value {
    let Some(fields) = message.as_object_mut() else { return message };
    if fields.contains_key("result") {
        fields.retain(|name, value| name != "error" || !value.is_null());
    }
    // With these, rmcp takes a list that has one bad entry for the empty result of a call.
    if let Some(Value::Object(result)) = fields.get_mut("result")
        && ["tools", "prompts", "resources", "resourceTemplates", "contents", "messages"]
            .iter()
            .any(|list| result.contains_key(*list))
    {
        result.retain(|name, _| name != "_meta" && name != "resultType");
    }
    message
}

/// Replaces what JavaScript and Python write and strict parsers refuse: half of a surrogate pair,
/// `NaN` and `Infinity`.
fn valid_json(text: &str) -> String {
    let (mut valid, mut rest, mut in_string) = (String::with_capacity(text.len()), text, false);
    while let Some(at) =
        rest.find(if in_string { ['"', '\\', '"', '"'] } else { ['"', 'N', 'I', '-'] })
    {
        valid += &rest[..at];
        rest = &rest[at..];
        let (length, replacement) = match (rest.as_bytes()[0], surrogate(rest)) {
            (b'"', _) => {
                in_string = !in_string;
                (1, None)
            }
            (_, Some(..0xdc00)) if matches!(surrogate(&rest[6..]), Some(0xdc00..)) => (12, None),
            (_, Some(_)) => (6, Some("\u{fffd}")),
            (b'\\', _) => (rest.chars().take(2).map(char::len_utf8).sum(), None),
            _ => ["NaN", "Infinity", "-Infinity"]
                .iter()
                .find(|word| rest.starts_with(**word))
                .map_or((1, None), |word| (word.len(), Some("null"))),
        };
        valid += replacement.unwrap_or(&rest[..length]);
        rest = &rest[length..];
    }
    valid + rest
}

/// The surrogate whose escape starts the text.
fn surrogate(text: &str) -> Option<u16> {
    let unit = u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok()?;
    (0xd800..0xe000).contains(&unit).then_some(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_invalid_is_replaced() {
        let text = r#"["\ud83d\ude00 \ud83d \ude00 \\ud83d \" NaN", NaN, -Infinity, -1, "\ud83d"]"#;
        let value: Value = serde_json::from_str(&valid_json(text)).unwrap();
        assert_eq!(
            value,
            json!(["😀 \u{fffd} \u{fffd} \\ud83d \" NaN", null, null, -1, "\u{fffd}"])
        );
    }

    #[test]
    fn an_unreadable_response_fails_its_request_and_a_log_line_is_dropped() {
        let deep = format!(r#"{{"id":7,"result":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        for text in [&deep, r#"{"jsonrpc":"2.0","id":7,"error":"no"}"#] {
            let error: Value = serde_json::from_str(&message(text.as_bytes()).unwrap()).unwrap();
            assert!(error["id"] == 7 && error["error"]["message"].is_string(), "{error}");
        }
        assert_eq!(message(b"Listening on stdio"), None);
        assert_eq!(message(br#"{"id": 7, "level": "info"}"#), None);
    }
}
