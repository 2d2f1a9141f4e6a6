//! Turns tool calls as a model wrote them into ones that any server takes back in a history.

use std::borrow::Cow;

use hermes_proto::history::{Message, ToolCall};
use hermes_proto::text::{head, one_line};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::failure::{Failure, FailureKind};
use super::json;

const MAX_CALLS: usize = 1024;
const MAX_NAME_CHARS: usize = 64;
const NO_ARGUMENTS: &str = "{}";
const CUT_OFF: &str = "This call was not run: the reply reached its output limit and the arguments \
                       were cut off. Send it again in smaller parts.";

/// Collects the tool calls of one reply, giving each a valid name, a unique id and valid arguments.
pub struct CallRepairer<'a> {
    /// The ids that the history uses. Some servers number the calls of every reply from zero.
    ids: Vec<&'a str>,
    calls: Vec<ToolCall>,
}

impl<'a> CallRepairer<'a> {
    pub fn new(history: &'a [Message]) -> Self {
        let ids = history.iter().filter_map(|message| match message {
            Message::Tool(result) => Some(result.call_id.as_str()),
            _ => None,
        });
        Self { ids: ids.collect(), calls: Vec::new() }
    }

    /// Adds one call, or several if their arguments were glued together. Returns the first one's id.
    pub fn add(
        &mut self,
        id: &str,
        name: &str,
        arguments: &str,
        cut_off: bool,
    ) -> Result<&str, Failure> {
        let first = self.calls.len();
        let (name, name_defect) = valid_name(bare_name(name));
        for arguments in objects(&json::replace_lone_surrogates(&strict_json(arguments)), cut_off) {
            check_count(self.calls.len())?;
            self.calls.push(ToolCall {
                id: self.unique_id(id.trim()),
                name: name.clone(),
                defect: name_defect.clone().or(arguments.clone().err()),
                arguments: arguments.unwrap_or(NO_ARGUMENTS).to_owned(),
            });
        }
        Ok(&self.calls[first].id)
    }

    pub fn into_calls(self) -> Vec<ToolCall> {
        self.calls
    }

    fn unique_id(&self, given: &str) -> String {
        let given = head(given, 1024).replace(char::is_control, "_");
        let mut id = given.clone();
        while id.is_empty()
            || self.ids.contains(&id.as_str())
            || self.calls.iter().any(|c| c.id == id)
        {
            // Nine letters and digits are the one form that every server accepts.
            let random: String = std::iter::repeat_with(fastrand::alphanumeric).take(9).collect();
            id = if given.is_empty() { random } else { format!("{}_{random}", head(&given, 30)) };
        }
        id
    }
}

/// The form of call id that a server accepts. A history may hold ids from any other server.
#[derive(Clone, Copy)]
pub enum IdRule {
    Any,
    /// Up to forty letters, digits, `_` and `-`.
    Plain,
    /// Exactly nine letters and digits.
    NineCharacters,
}

impl IdRule {
    /// Gives the id if it has this form, or else a stable hash of it.
    pub fn apply(self, id: &str) -> Cow<'_, str> {
        let made_of =
            |more: &str| id.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c));
        let fits = match self {
            Self::Any => true,
            Self::Plain => id.len() <= 40 && made_of("_-"),
            Self::NineCharacters => id.len() == 9 && made_of(""),
        };
        if fits { id.into() } else { format!("{:.9x}", Sha256::digest(id)).into() }
    }
}

/// Whether a reply that has this many calls may have another.
pub fn check_count(calls: usize) -> Result<(), Failure> {
    if calls < MAX_CALLS {
        return Ok(());
    }
    Err(Failure::new(FailureKind::Final, format!("the reply has more than {MAX_CALLS} tool calls")))
}

/// Strips what a chat template puts around a name, as in `functions.todo:0` and
/// `todo<|channel|>json`.
fn bare_name(given: &str) -> &str {
    let name = given.split("<|").next().unwrap_or(given).trim();
    let Some(name) = name.strip_prefix("functions.") else { return name };
    name.split_once(':').filter(|(_, count)| count.parse::<u32>().is_ok()).map_or(name, |n| n.0)
}

/// Repairs the unambiguous mistakes: an object sent as a string of its JSON, a raw line end or tab
/// in a string, and a comma before a closing bracket.
fn strict_json(text: &str) -> Cow<'_, str> {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(raw) if raw.get().starts_with("\"{") => {
            return serde_json::from_str(text).map_or(text.into(), Cow::Owned);
        }
        Ok(_) => return text.into(),
        Err(_) => {}
    }
    let mut repaired = String::with_capacity(text.len());
    let (mut in_string, mut is_escaped) = (false, false);
    for (at, c) in text.char_indices() {
        match c {
            _ if std::mem::take(&mut is_escaped) => {}
            '\\' => is_escaped = in_string,
            '"' => in_string = !in_string,
            ..'\x20' if in_string => {
                repaired += &format!("\\u{:04x}", c as u32);
                continue;
            }
            ',' if !in_string && text[at + 1..].trim_start().starts_with(['}', ']']) => continue,
            _ => {}
        }
        repaired.push(c);
    }
    repaired.into()
}

fn valid_name(given: &str) -> (String, Option<String>) {
    if given.is_empty() {
        let defect = "This call was not run: it has no tool name. Name one of your tools.";
        return ("unnamed_tool".into(), Some(defect.into()));
    }
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let name: String = given.chars().take(MAX_NAME_CHARS).map(allowed).collect();
    let defect = (name != given).then(|| {
        format!("Unknown tool {:?}. Use the exact name of one of your tools.", one_line(given, 100))
    });
    (name, defect)
}

/// Gives each JSON object in the text, or its defect. The list is never empty.
fn objects(text: &str, cut_off: bool) -> Vec<Result<&str, String>> {
    if matches!(text.trim(), "" | "null") {
        return vec![if cut_off { Err(CUT_OFF.into()) } else { Ok(NO_ARGUMENTS) }];
    }
    let invalid = |problem: &dyn std::fmt::Display| {
        format!(
            "This call was not run: its arguments are not a valid JSON object ({problem}). They \
             began: {}",
            one_line(text, 200)
        )
    };
    let mut found = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        match value {
            Ok(value) if value.get().starts_with('{') => found.push(Ok(value.get())),
            Err(error) if cut_off && error.is_eof() => found.push(Err(CUT_OFF.into())),
            // What comes before garbage may be a call that closed too early, so none of it runs.
            Ok(_) => return vec![Err(invalid(&"another kind of value"))],
            Err(error) => return vec![Err(invalid(&error))],
        }
    }
    // Some servers open a call with `{}`, or repeat its arguments whole at the end.
    found.dedup();
    if found.len() > 1 {
        found.retain(|object| *object != Ok(NO_ARGUMENTS));
    }
    found
}
