//! The results of `search_files` as lines, with each file named once.

use std::fmt::Write;

use serde_json::Value;

use super::Fields;

/// Takes the matches, files or counts out of the fields. None if there are none.
pub fn grouped(fields: &mut Fields) -> Option<String> {
    let (name, text) = fields.iter().find_map(|(name, value)| {
        let text = match name.as_str() {
            "matches" => matches(value.as_array()?)?,
            "files" => {
                let paths = value.as_array()?.iter().map(|path| path.as_str().map(file_name));
                paths.collect::<Option<Vec<_>>>()?.join("\n")
            }
            "counts" => {
                let line = |(path, count): (&String, _)| format!("{}: {count}", file_name(path));
                Vec::from_iter(value.as_object()?.iter().map(line)).join("\n")
            }
            _ => return None,
        };
        (!text.is_empty()).then(|| (name.clone(), text))
    })?;
    fields.shift_remove(&name);
    Some(text)
}

/// As in grep, `:` follows the number of a match, and `-` that of a line near one.
fn matches(rows: &[Value]) -> Option<String> {
    let (mut text, mut file) = (String::new(), None);
    for row in rows {
        let (path, content) = (row["path"].as_str()?, row["content"].as_str()?);
        let before = file.replace(path);
        if before != file {
            text.extend([if before.is_some() { "\n\n" } else { "" }, &file_name(path)]);
        }
        let mark = if row["context"] == true { '-' } else { ':' };
        let _ = write!(text, "\n{}{mark}{content}", row["line"]);
    }
    Some(text)
}

/// A name that could be read as more than a name is a JSON string.
fn file_name(path: &str) -> String {
    let is_plain = path.trim() == path
        && !path.starts_with('{')
        && !path.contains(|c: char| c.is_control() || matches!(c, ':' | '"'))
        && !path.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('-');
    if is_plain { path.to_owned() } else { Value::from(path).to_string() }
}
