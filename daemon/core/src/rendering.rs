//! How a model reads a tool's result. The journal, events and scripts have one JSON value; the
//! model gets a line of fields, and below it the text of a file, a command, a diff or a page.

mod impostors;
pub mod repeats;
mod search;

use hermes_proto::history::{Message, UserKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::impostors::{escape_markers, quoted};

type Fields = Map<String, Value>;

/// What stands before each page's address, when a result has several pages.
const PAGE_HEADING: &str = "==> ";

/// The form in which an epoch's requests carry results. A change to what `render` gives needs a
/// new variant, since each request of an epoch must extend the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rendering {
    /// Each result as it is stored.
    #[default]
    Json,
    /// A line of fields, with the text below it.
    Text,
}

/// Turns a stored message into what the model reads. Doing so twice changes nothing more.
pub fn render(message: &mut Message) {
    match message {
        Message::Tool(result) => {
            if let Some(text) = as_text(&result.tool, &result.text) {
                result.text = text;
            }
            escape_markers(&mut result.text);
        }
        Message::User(user) => {
            let own = match user.kind {
                UserKind::Notice | UserKind::Results | UserKind::Command => 0,
                _ => user.own_words().len(),
            };
            let mut foreign = user.text.split_off(own);
            let before = foreign.len();
            escape_markers(&mut foreign);
            if user.attached_bytes > 0 {
                user.attached_bytes += foreign.len() - before;
            }
            user.text += &foreign;
        }
        Message::Assistant(_) => {}
    }
}

/// None if the result stays the JSON value that it is.
fn as_text(tool: &str, json: &str) -> Option<String> {
    let split: fn(&mut Fields) -> Option<String> = match tool {
        "read_file" => file_page,
        "terminal" | "execute_code" => command,
        "process" => |fields| take(fields, "output").or_else(|| take(fields, "output_preview")),
        "patch" => patch,
        "search_files" => search::grouped,
        "web_extract" => web_pages,
        "skill_view" => skill,
        _ => return None,
    };
    let mut fields: Fields = serde_json::from_str(json).ok()?;
    match split(&mut fields) {
        Some(text) if impostors::may_mislead(&text) => None,
        Some(text) => Some(format!("{}\n{text}", Value::Object(fields))),
        None => Some(Value::Object(fields).to_string()),
    }
}

/// A blank text stays among the fields, where it can be seen to be blank.
fn take(fields: &mut Fields, name: &str) -> Option<String> {
    fields.get(name)?.as_str().filter(|text| !text.trim().is_empty())?;
    match fields.shift_remove(name)? {
        Value::String(text) => Some(text),
        _ => None,
    }
}

fn says_nothing(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

fn file_page(fields: &mut Fields) -> Option<String> {
    let content = take(fields, "content");
    if content.is_some() {
        fields.shift_remove("file_size");
    }
    fields.retain(|name, value| name == "total_lines" || !says_nothing(value));
    content
}

fn command(fields: &mut Fields) -> Option<String> {
    // A command that was started in the background has printed nothing yet.
    if fields.contains_key("pid") {
        return None;
    }
    fields.retain(|name, value| name != "duration_seconds" && !says_nothing(value));
    take(fields, "output")
}

fn patch(fields: &mut Fields) -> Option<String> {
    fields.shift_remove("resolved_path");
    take(fields, "diff").or_else(|| take(fields, "nearest"))
}

fn skill(fields: &mut Fields) -> Option<String> {
    let content = take(fields, "content")?;
    fields.retain(|_, value| !says_nothing(value));
    Some(content)
}

fn web_pages(fields: &mut Fields) -> Option<String> {
    let pages = fields.get_mut("results")?.as_array_mut()?;
    let several = pages.len() > 1;
    let has_heading = |page: &Value| {
        let mut lines = page["content"].as_str().unwrap_or_default().lines();
        lines.any(|line| line.trim_start().starts_with(PAGE_HEADING))
    };
    // One page could pass for the start of another.
    if several && pages.iter().any(has_heading) {
        return None;
    }
    let texts = pages.iter_mut().filter_map(Value::as_object_mut).filter_map(|page| {
        let content = take(page, "content")?;
        page.retain(|_, value| !says_nothing(value));
        Some(match page.get("url").filter(|_| several) {
            Some(url) => format!("{PAGE_HEADING}{url}\n{content}"),
            None => content,
        })
    });
    texts.reduce(|all, next| all + "\n\n" + &next)
}
