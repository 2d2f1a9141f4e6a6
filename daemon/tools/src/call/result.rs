//! The last step of every result: secrets masked, and the size limit kept without breaking its JSON.

use std::borrow::Cow;

use hermes_core::json_text::{json_head, json_length, json_tail};
use hermes_core::tool::{Output, ToolResult};
use hermes_home::config::Config;
use hermes_home::secrets::Masker;
use serde_json::json;

/// Under a lower limit not even an error would fit.
const MIN_LIMIT: usize = 1000;

/// The most bytes that a result may have.
pub fn limit(config: &Config) -> usize {
    config.tool_output.max_bytes.max(MIN_LIMIT)
}

pub fn mask(output: &mut Output, masker: &Masker) {
    // Escaping hides a secret that holds a quote, so the strings are masked and not the JSON.
    for string in output.strings_mut() {
        if let Cow::Owned(masked) = masker.mask(string) {
            *string = masked;
        }
    }
}

pub fn finish(output: &mut Output, masker: &Masker, limit: usize) {
    mask(output, masker);
    let whole = output.text();
    let Some(excess) = whole.len().checked_sub(limit).filter(|excess| *excess > 0) else { return };
    match output.strings_mut().into_iter().max_by_key(|string| string.len()) {
        Some(longest) if json_length(longest) >= excess + MIN_LIMIT / 2 => {
            *longest = without_middle(longest, json_length(longest) - excess);
        }
        _ => {
            let value = json!({"truncated": true, "partial": without_middle(&whole, limit - 40)});
            output.result = ToolResult::Fields { value, failed: output.failed() };
            (output.warning, output.backend_note) = (None, None);
        }
    }
}

fn without_middle(text: &str, max_bytes: usize) -> String {
    const NOTE_BYTES: usize = 100;
    let half = (max_bytes - NOTE_BYTES) / 2;
    let (start, end) = (json_head(text, half), json_tail(text, half));
    let omitted = text.len().saturating_sub(start.len() + end.len());
    format!("{start}\n[{omitted} bytes left out; ask for less at a time to see them]\n{end}")
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn finished(result: &Value, masker: &Masker) -> Value {
        let mut output = Output::json(result);
        finish(&mut output, masker, 2000);
        let text = output.text();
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
