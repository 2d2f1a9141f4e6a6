//! A hook's `matcher`, which chooses among tools or the kinds of an event.

use anyhow::{Result, anyhow, ensure};
use hermes_proto::text::one_line;
use regex::bytes::{Regex, RegexBuilder};

const MAX_BYTES: usize = 2000;
const LOOK_AROUNDS: [&str; 4] = ["(?!", "(?=", "(?<!", "(?<="];

/// Says which names a hook is for. The default is for all.
#[derive(Clone, Debug, Default)]
pub struct Matcher {
    text: String,
    rule: Rule,
}

#[derive(Clone, Debug, Default)]
enum Rule {
    #[default]
    All,
    Names(Vec<String>),
    Pattern {
        wanted: Regex,
        /// A leading `(?!…)`, which the regex crate does not have.
        unless: Option<Regex>,
    },
}

impl Matcher {
    /// A pattern of the shared shape may match a part of a name; the Python program's must match all.
    pub fn new(text: &str, is_shared: bool) -> Result<Self> {
        let text = text.trim();
        ensure!(text.len() <= MAX_BYTES, "its matcher is over {MAX_BYTES} bytes");
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-|, ".contains(c);
        let rule = if matches!(text, "" | "*") {
            Rule::All
        } else if text.chars().all(is_plain) {
            Rule::Names(text.split(['|', ',']).map(|name| name.trim().to_owned()).collect())
        } else {
            pattern(text, is_shared).map_err(|error| {
                let error = error.to_string();
                let cause = match LOOK_AROUNDS.iter().any(|it| text.contains(it)) {
                    true => "it may look ahead only with a `(?!…)` at its start",
                    false => error.lines().next_back().unwrap_or_default(),
                };
                anyhow!(
                    "its matcher `{}` cannot be used ({}); correct it, or join names with `|`",
                    one_line(text, 80),
                    cause.trim_start_matches("error: ")
                )
            })?
        };
        Ok(Self { text: text.to_owned(), rule })
    }

    /// For a text that may be broken: a matcher of at least the names that it was meant for.
    pub fn at_least(text: &str, is_shared: bool) -> Self {
        Self::new(text, is_shared).unwrap_or_else(|_| {
            let wider = without_look_arounds(text.trim());
            let rule = wider.and_then(|it| pattern(&it, is_shared).ok()).unwrap_or_default();
            Self { text: one_line(text, MAX_BYTES), rule }
        })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// A list of names may also use one of the `aliases`.
    pub fn matches(&self, name: &str, aliases: &[&str]) -> bool {
        match &self.rule {
            Rule::All => true,
            Rule::Names(names) => names.iter().any(|it| it == name || aliases.contains(&&**it)),
            Rule::Pattern { wanted, unless } => {
                wanted.is_match(name.as_bytes())
                    && !unless.as_ref().is_some_and(|it| it.is_match(name.as_bytes()))
            }
        }
    }
}

fn pattern(text: &str, is_shared: bool) -> Result<Rule, regex::Error> {
    let build = |text: String| RegexBuilder::new(&text).unicode(false).size_limit(1 << 18).build();
    let lookahead = text.trim_start_matches('^').strip_prefix("(?!").and_then(split_group);
    let wanted = match (lookahead, is_shared) {
        (None, true) => text.to_owned(),
        (None, false) => format!("^(?:{text})$"),
        (Some((_, rest)), true) => format!("^(?:{rest})"),
        (Some((_, rest)), false) => format!("^(?:{rest})$"),
    };
    let unless = lookahead.map(|(inner, _)| build(format!("^(?:{inner})"))).transpose()?;
    Ok(Rule::Pattern { wanted: build(wanted)?, unless })
}

/// Splits at the bracket that closes a group which is already open.
fn split_group(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    text.split_once(|c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    })
}

fn without_look_arounds(text: &str) -> Option<String> {
    let mut text = (text.len() <= MAX_BYTES).then(|| text.to_owned())?;
    while let Some(at) = LOOK_AROUNDS.iter().find_map(|it| text.find(it)) {
        text = format!("{}(?:){}", &text[..at], split_group(&text[at + 1..])?.1);
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_whole_and_patterns_as_their_program_has_them() {
        for (matcher, is_shared, name, expected) in [
            ("*", true, "Bash", true),
            ("Edit|Write", true, "TodoWrite", false),
            ("Edit, Write", true, "Write", true),
            ("mcp__.*__write", true, "mcp__fs__write_file", true),
            ("write.", false, "write_file", false),
            (r"\w+_file", false, "write_file", true),
            ("^(?!(Read|Grep)$).*", true, "Read", false),
            ("^(?!(Read|Grep)$).*", true, "Bash", true),
        ] {
            let matches = Matcher::new(matcher, is_shared).unwrap().matches(name, &[]);
            assert_eq!(matches, expected, "{matcher} {name}");
        }
        assert!(Matcher::new("Bash(", true).is_err());
    }
}
