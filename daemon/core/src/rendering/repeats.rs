//! A page of a file that the model's window holds already is not sent a second time.

use std::path::{Component, Path, PathBuf};

use hermes_proto::history::{Message, ToolCall, ToolMessage};
use serde_json::Value;

use super::Fields;

const NOTE: &str = "These lines are as in your earlier read, above.";
/// A shorter page costs no more than the note.
const MIN_PAGE_BYTES: usize = 100;

/// The note that can stand for a rendered result, if the rendered `history` has the same page of
/// the same file, and no other version of it since.
pub fn note_for(history: &[Message], result: &ToolMessage) -> Option<String> {
    let (fields, page) = parts(result).filter(|(_, page)| page.len() >= MIN_PAGE_BYTES)?;
    let path = path_read(history, result)?;
    let name = path.file_name()?.to_str()?;
    let is_of_this_file = |at: usize| match &history[at] {
        Message::Tool(earlier) => {
            path_read(&history[..at], earlier).is_some_and(|other| is_same_file(&path, &other))
        }
        _ => false,
    };
    let edits_it = |call: &ToolCall| {
        matches!(call.name.as_str(), "patch" | "write_file") && call.arguments.contains(name)
    };
    let shows_other_version = |at: usize| match &history[at] {
        Message::Assistant(reply) => reply.tool_calls.iter().any(edits_it),
        message => {
            page_of(message).is_some_and(|other| disagree(page, other)) && is_of_this_file(at)
        }
    };
    let is_copy = |at: &usize| page_of(&history[*at]) == Some(page) && is_of_this_file(*at);
    let copy = (0..history.len()).rfind(is_copy)?;
    if (copy + 1..history.len()).any(shows_other_version) {
        return None;
    }
    let mut fields: Fields = serde_json::from_str(fields).ok()?;
    fields.extend([("unchanged".into(), true.into()), ("note".into(), NOTE.into())]);
    Some(Value::Object(fields).to_string())
}

fn parts(result: &ToolMessage) -> Option<(&str, &str)> {
    (result.tool == "read_file" && !result.failed).then(|| result.text.split_once('\n'))?
}

fn page_of(message: &Message) -> Option<&str> {
    let Message::Tool(result) = message else { return None };
    parts(result).map(|(_, page)| page)
}

/// Whether two pages differ in a line that both have.
fn disagree(a: &str, b: &str) -> bool {
    let first = |page: &str| page.split_once('|').and_then(|(number, _)| number.parse().ok());
    let (Some::<usize>(from_a), Some(from_b)) = (first(a), first(b)) else { return true };
    let a = a.lines().skip(from_b.saturating_sub(from_a));
    a.zip(b.lines().skip(from_a.saturating_sub(from_b))).any(|(a, b)| a != b)
}

/// The path in the call that `result` answers, which is in the last reply of `history`.
fn path_read(history: &[Message], result: &ToolMessage) -> Option<PathBuf> {
    let reply = history.iter().rev().find_map(|message| match message {
        Message::Assistant(reply) => Some(reply),
        _ => None,
    })?;
    let call = reply.tool_calls.iter().find(|call| call.id == result.call_id)?;
    let arguments: Value = serde_json::from_str(&call.arguments).ok()?;
    let parts = Path::new(arguments["path"].as_str()?).components();
    Some(parts.filter(|part| *part != Component::CurDir).collect())
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || (a.is_absolute() && a.ends_with(b)) || (b.is_absolute() && b.ends_with(a))
}
