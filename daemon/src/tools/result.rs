//! The last step of every result: secrets masked, and the size limit kept without breaking its JSON.

use std::borrow::Cow;

use hermes_proto::config::Config;
use serde_json::{Value, json};

use crate::json_text::{json_head, json_length, json_tail};
use crate::secrets::Masker;

/// Under a lower limit not even an error would fit.
const LEAST_LIMIT: usize = 1000;

/// The most bytes that a result may have.
pub fn limit(config: &Config) -> usize {
    config.tool_output.max_bytes.max(LEAST_LIMIT)
}

/// Adds what the backend has to say of itself.
pub fn with_notes(text: String, notes: &[String]) -> String {
    let fields = (!notes.is_empty()).then(|| serde_json::from_str(&text).ok()).flatten();
    let Some(Value::Object(mut fields)) = fields else { return text };
    fields.insert("backend_note".into(), notes.join(" ").into());
    Value::Object(fields).to_string()
}

pub fn finish(text: String, masker: &Masker, limit: usize) -> String {
    // Escaping hides a secret that holds a quote, so the strings are masked and not the JSON.
    let mut value = serde_json::from_str(&text).unwrap_or_else(|_| json!({ "output": text }));
    for string in strings(&mut value) {
        if let Cow::Owned(masked) = masker.mask(string) {
            *string = masked;
        }
    }
    let whole = value.to_string();
    if whole.len() <= limit {
        return whole;
    }
    let excess = whole.len() - limit;
    match strings(&mut value).into_iter().max_by_key(|string| string.len()) {
        Some(longest) if json_length(longest) >= excess + LEAST_LIMIT / 2 => {
            *longest = without_middle(longest, json_length(longest) - excess);
            value.to_string()
        }
        _ => json!({"truncated": true, "partial": without_middle(&whole, limit - 40)}).to_string(),
    }
}

fn without_middle(text: &str, room: usize) -> String {
    const NOTE_ROOM: usize = 100;
    let half = (room - NOTE_ROOM) / 2;
    let (start, end) = (json_head(text, half), json_tail(text, half));
    let omitted = text.len().saturating_sub(start.len() + end.len());
    format!("{start}\n[{omitted} bytes left out; ask for less at a time to see them]\n{end}")
}

fn strings(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::String(string) => vec![string],
        Value::Array(items) => items.iter_mut().flat_map(strings).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finished(result: &Value, masker: &Masker) -> Value {
        let text = finish(result.to_string(), masker, 2000);
        assert!(text.len() <= 2000, "{} bytes", text.len());
        serde_json::from_str(&text).unwrap()
    }

    #[test]
    fn a_secret_is_masked_even_if_json_escapes_it() {
        let secret = r#"pass"word\123"#;
        let result = finished(&json!({"lines": [format!("a {secret}")]}), &Masker::new([secret]));
        assert_eq!(result, json!({"lines": ["a [redacted:API_KEY]"]}));
    }

    #[test]
    fn a_long_string_loses_its_middle_and_the_other_fields_stay() {
        let output = format!("first{}last", "🙂\"\u{1}".repeat(5000));
        let result = finished(&json!({"output": output, "exit_code": 3}), &Masker::default());
        let output = result["output"].as_str().unwrap();
        assert!(output.starts_with("first") && output.ends_with("last"));
        assert_eq!(result["exit_code"], 3);
    }

    #[test]
    fn a_result_of_many_small_parts_is_cut_as_text() {
        let result = finished(&json!({"files": vec!["a\"b"; 5000]}), &Masker::default());
        assert_eq!(result["truncated"], true);
    }
}
