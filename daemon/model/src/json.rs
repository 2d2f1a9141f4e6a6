//! JSON as models write it: with halves of surrogate pairs, which serde_json refuses.

use std::borrow::Cow;

use serde_json::Value;
use serde_json::value::RawValue;

use super::failure::{Failure, FailureKind};

const ESCAPE_LEN: usize = r"\ud83d".len();
/// Far enough below serde_json's own limit that a value still parses inside a stored message.
const MAX_DEPTH: usize = 32;

/// A string that arrives in pieces, which may be cut between the halves of a pair.
#[derive(Default)]
pub struct StreamedString {
    text: String,
    /// The escape of a high surrogate, held until the next piece brings its low surrogate.
    held: String,
}

impl StreamedString {
    /// Adds a JSON string, and returns the text that it added. Any other value adds nothing.
    pub fn push(&mut self, piece: &RawValue) -> &str {
        let start = self.text.len();
        match piece.get().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            None => {}
            Some(plain) if self.held.is_empty() && !plain.contains('\\') => self.text += plain,
            Some(escaped) => {
                let mut json = format!("\"{}{escaped}", std::mem::take(&mut self.held));
                if let Some(&at) = lone_surrogates(&json).last()
                    && at + ESCAPE_LEN == json.len()
                    && matches!(code_unit(&json, at), Some(0xD800..0xDC00))
                {
                    self.held = json.split_off(at);
                }
                json.push('"');
                self.text += &serde_json::from_str::<String>(&replace_lone_surrogates(&json))
                    .unwrap_or_default();
            }
        }
        &self.text[start..]
    }

    pub fn push_text(&mut self, text: &str) {
        self.text += text;
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn into_string(mut self) -> String {
        if !self.held.is_empty() {
            self.text.push(char::REPLACEMENT_CHARACTER);
        }
        self.text
    }
}

/// Replaces each escape of a lone surrogate by U+FFFD.
pub fn replace_lone_surrogates(json: &str) -> Cow<'_, str> {
    let mut repaired = Cow::Borrowed(json);
    for at in lone_surrogates(json) {
        repaired.to_mut().replace_range(at..at + ESCAPE_LEN, r"\ufffd");
    }
    repaired
}

/// A value that is safe to store and read back.
pub fn value(raw: &RawValue) -> Option<Value> {
    serde_json::from_str(&replace_lone_surrogates(raw.get()))
        .ok()
        .filter(|value| depth(value) <= MAX_DEPTH)
}

/// A string or number as text; empty for anything else.
pub fn label(raw: Option<&RawValue>) -> String {
    match raw.and_then(value) {
        Some(Value::String(text)) => text,
        Some(Value::Number(number)) => number.to_string(),
        _ => String::new(),
    }
}

pub fn event(payload: &str) -> Result<Value, Failure> {
    serde_json::from_str(&replace_lone_surrogates(payload)).map_err(Failure::garbled)
}

/// A copy that is safe to store and read back. Its size is added to `bytes`.
pub fn storable_copy(value: &Value, bytes: &mut usize) -> Result<Value, Failure> {
    if depth(value) > MAX_DEPTH {
        return Err(Failure::new(FailureKind::Broken, "the reply is nested too deeply"));
    }
    *bytes += value.to_string().len();
    Ok(value.clone())
}

/// The value as a string; empty if it is not one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The value's items; empty if it is not a list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn append(value: &mut Value, piece: &str) {
    match value {
        Value::String(text) => *text += piece,
        _ => *value = piece.into(),
    }
}

/// Takes a count of tokens, if one is reported. It is kept small enough to add up.
pub fn count(kept: &mut u64, reported: &Value) {
    *kept = reported.as_u64().filter(|count| *count > 0).unwrap_or(*kept).min(u32::MAX.into());
}

fn depth(value: &Value) -> usize {
    let inner = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        _ => None,
    };
    inner.map_or(0, |depth| depth + 1)
}

fn lone_surrogates(json: &str) -> Vec<usize> {
    let mut found = Vec::new();
    let mut next = 0;
    for at in memchr::memchr_iter(b'\\', json.as_bytes()) {
        if at < next {
            continue;
        }
        next = at + 2;
        match code_unit(json, at) {
            Some(0xD800..0xDC00)
                if matches!(code_unit(json, at + ESCAPE_LEN), Some(0xDC00..0xE000)) =>
            {
                next = at + 2 * ESCAPE_LEN;
            }
            Some(0xD800..0xE000) => found.push(at),
            _ => {}
        }
    }
    found
}

fn code_unit(json: &str, at: usize) -> Option<u16> {
    u16::from_str_radix(json.get(at..at + ESCAPE_LEN)?.strip_prefix(r"\u")?, 16).ok()
}
