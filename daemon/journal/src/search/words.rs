//! What counts as a word, in a message and in a query. Chinese and Japanese put no spaces between
//! words, so each of their characters is a word to the index, and a run of them is a phrase.

use hermes_proto::error::Error;
use hermes_proto::history::Message;
use hermes_proto::text::{head, one_line};
use serde_json::Value;

const MAX_INDEXED_BYTES: usize = 1 << 20;
const MAX_QUERY_CHARS: usize = 1000;

/// Words that must all be in one message. Each may begin a longer word, unless it is in quotes.
pub struct SearchQuery {
    typed: String,
    /// Each term comes with whether it was in quotes.
    terms: Vec<(String, bool)>,
}

impl SearchQuery {
    pub fn parse(typed: &str) -> Result<Self, Error> {
        if typed.chars().count() > MAX_QUERY_CHARS {
            return Err(Error::invalid("a search may have at most 1000 characters"));
        }
        let typed = typed.replace(char::is_control, " ");
        let mut terms = Vec::new();
        for (place, part) in typed.split(['"', '“', '”']).enumerate() {
            match place % 2 {
                0 => terms.extend(part.split_whitespace().map(|word| (word.to_owned(), false))),
                _ => terms.push((part.to_owned(), true)),
            }
        }
        terms.retain(|(term, _)| term.contains(char::is_alphanumeric));
        if terms.is_empty() {
            return Err(Error::invalid("the search has no letters or digits; give a word to find"));
        }
        Ok(Self { typed, terms })
    }

    pub(super) fn as_typed(&self) -> &str {
        self.typed.trim().trim_matches('"')
    }

    /// Returns the query for FTS5, with every term quoted, so that none is taken for an operator.
    pub(super) fn expression(&self) -> String {
        let phrase = |(term, exact): &(String, bool)| {
            let whole = *exact || term.ends_with(stands_alone);
            format!("\"{}\"{}", spaced(term), if whole { "" } else { "*" })
        };
        self.terms.iter().map(phrase).collect::<Vec<_>>().join(" ")
    }

    /// Returns one line from around the first term that is found.
    pub(super) fn snippet(&self, text: &str) -> String {
        const LEAD_CHARS: usize = 24;
        // Folding maps one character to one, so that positions carry over to the text.
        let fold = |text: &str| -> String {
            text.chars().map(|c| c.to_lowercase().next().unwrap_or(c)).collect()
        };
        let folded = fold(text);
        let found = self.terms.iter().find_map(|(term, _)| {
            folded.find(&fold(term.trim_matches(|c: char| !c.is_alphanumeric())))
        });
        let start = folded[..found.unwrap_or(0)].chars().count().saturating_sub(LEAD_CHARS);
        let lead = (start > 0).then_some('…');
        one_line(&lead.into_iter().chain(text.chars().skip(start)).collect::<String>(), 120)
    }
}

/// Returns what a person would read in a message: the text in its JSON, without the keys and
/// escapes.
pub fn of(message: &Message) -> String {
    let mut text = String::new();
    match message {
        Message::User(user) => text.push_str(&user.text),
        Message::Assistant(reply) => {
            text.push_str(&reply.text);
            reply.tool_calls.iter().for_each(|call| add_json(&call.arguments, &mut text));
        }
        Message::Tool(result) => add_json(&result.text, &mut text),
    }
    text.truncate(head(&text, MAX_INDEXED_BYTES).len());
    text
}

fn add_json(json: &str, text: &mut String) {
    fn add(value: &Value, text: &mut String) {
        match value {
            Value::String(string) => text.extend(["\n", string]),
            Value::Array(items) => items.iter().for_each(|item| add(item, text)),
            Value::Object(fields) => fields.values().for_each(|field| add(field, text)),
            _ => {}
        }
    }
    match serde_json::from_str(json) {
        Ok(value @ (Value::Object(_) | Value::Array(_))) => add(&value, text),
        _ => text.extend(["\n", json]),
    }
}

pub fn spaced(text: &str) -> String {
    let mut spaced = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if stands_alone(c) => spaced.extend([' ', c, ' ']),
            // The index would take an emoji that is newer than its tables for a letter.
            '\u{1f000}'..='\u{1ffff}' => spaced.push(' '),
            _ => spaced.push(c),
        }
    }
    spaced
}

/// Whether the character is Thai, Lao, kana, Bopomofo, Han or Hangul.
fn stands_alone(c: char) -> bool {
    matches!(c,
        '\u{0e00}'..='\u{0eff}' | '\u{3005}'..='\u{3007}' | '\u{3040}'..='\u{31ff}'
        | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{f900}'..='\u{faff}'
        | '\u{ff66}'..='\u{ff9f}' | '\u{20000}'..='\u{3ffff}')
}
