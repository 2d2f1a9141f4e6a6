//! The options of a chat's command. A value runs to the next option, so that it needs no quotes,
//! and an apostrophe in a title is only text.

use anyhow::{Result, bail, ensure};
use hermes_proto::text::one_line;

const QUOTES: [(char, char); 3] = [('"', '"'), ('\'', '\''), ('“', '”')];
const ADVICE: &str = "a title or value that holds a word with -- needs quotes";
const WITHOUT_VALUE: &str = "triage";
const REPEATABLE: &str = "parent";

/// The words before the first option, and each option with its value.
pub struct Options {
    pub text: String,
    values: Vec<(&'static str, String)>,
}

impl Options {
    /// `known` holds the names of the options, with spaces between. Nothing that was typed is passed
    /// over, since it may be a budget or a check.
    pub fn parse(line: &str, known: &'static str) -> Result<Self> {
        let (text, mut rest) = value(line);
        let mut options = Self { text, values: Vec::new() };
        while let Some(option) = after_dashes(rest) {
            let end = option.find(|it: char| it == '=' || it.is_whitespace());
            let (typed, after) = option.split_at(end.unwrap_or(option.len()));
            let Some(name) = known.split(' ').find(|name| *name == typed) else {
                let known = known.replace(' ', ", --");
                bail!("--{} is none of --{known}; {ADVICE}", one_line(typed, 40));
            };
            let (given, after) = value(after.strip_prefix('=').unwrap_or(after));
            match name {
                WITHOUT_VALUE => ensure!(given.is_empty(), "--{name} takes no value"),
                _ => ensure!(!given.is_empty(), "--{name} has no value; {ADVICE}"),
            }
            let is_new = name == REPEATABLE || options.get(name).is_none();
            ensure!(is_new, "--{name} is given twice; {ADVICE}");
            options.values.push((name, given));
            rest = after;
        }
        Ok(options)
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        let given = self.values.iter().filter(|(given, _)| *given == name);
        given.map(|(_, value)| value.clone()).collect()
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.all(name).pop()
    }
}

/// The rest of a text that starts with an option. Phone keyboards turn two hyphens into a dash.
pub fn after_dashes(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("--").or_else(|| text.strip_prefix('—'))?;
    rest.starts_with(|it: char| it.is_ascii_alphabetic()).then_some(rest)
}

/// Splits a text into its first value, and the rest from the next option on.
fn value(text: &str) -> (String, &str) {
    let text = text.trim();
    let quoted = QUOTES.iter().find_map(|&(open, close)| {
        let (inner, rest) = text.strip_prefix(open)?.split_once(close)?;
        let rest = rest.trim_start();
        (rest.is_empty() || after_dashes(rest).is_some()).then_some((inner, rest))
    });
    let (value, rest) = quoted.unwrap_or_else(|| {
        let words = text.split_inclusive(char::is_whitespace);
        let end = words.take_while(|word| after_dashes(word).is_none()).map(str::len).sum();
        text.split_at(end)
    });
    (value.trim().to_owned(), rest)
}
