//! The unified diff in a result of `patch`, as the pairs of old and new text that editors show.

use std::path::PathBuf;

use serde_json::Value;

pub struct Hunk {
    pub path: PathBuf,
    /// Where it starts in the new file.
    pub line: u32,
    /// None in a new file.
    pub old: Option<String>,
    pub new: String,
}

/// Of a diff that was cut, those that are whole.
pub fn hunks(result: &Value) -> Vec<Hunk> {
    let lists =
        ["files_modified", "files_created", "files_deleted"].map(|key| result[key].as_array());
    let paths = Vec::from_iter(lists.into_iter().flatten().flatten().filter_map(Value::as_str));
    // A label is relative to the agent's directory, which may not be the session's.
    let find = |name: &str| {
        let fitting = paths.iter().filter(|path| path.ends_with(&format!("/{name}")));
        fitting.min_by_key(|path| path.len()).map(PathBuf::from)
    };
    let mut lines = result["diff"].as_str().unwrap_or_default().split_terminator('\n');
    let (mut hunks, mut path, mut existed) = (Vec::new(), None, true);
    while let Some(line) = lines.next() {
        if let Some(label) = line.strip_prefix("--- ") {
            (path, existed) = (label.strip_prefix("a/").and_then(find), label != "/dev/null");
        } else if let Some(name) = line.strip_prefix("+++ b/") {
            path = find(name);
        } else if let Some((line, old, new)) = hunk(line, &mut lines)
            && let Some(path) = path.clone()
        {
            hunks.push(Hunk { path, line, old: existed.then_some(old), new });
        }
    }
    hunks
}

/// Goes by the counts in the header, since a line of a file can look like a header.
fn hunk<'a>(
    header: &str,
    lines: &mut impl Iterator<Item = &'a str>,
) -> Option<(u32, String, String)> {
    let (before, after) = header.strip_prefix("@@ -")?.split_once(" @@")?.0.split_once(" +")?;
    let ((_, mut old_left), (start, mut new_left)) = (range(before)?, range(after)?);
    let (mut old, mut new) = (String::new(), String::new());
    while old_left > 0 || new_left > 0 {
        let (sign, text) = lines.next()?.split_at_checked(1)?;
        if !matches!(sign, " " | "-" | "+" | "\\") {
            return None;
        }
        for (own, side, left) in [("-", &mut old, &mut old_left), ("+", &mut new, &mut new_left)] {
            if sign == own || sign == " " {
                *left = left.checked_sub(1)?;
                side.extend([text, "\n"]);
            }
        }
    }
    Some((start.max(1), old, new))
}

fn range(text: &str) -> Option<(u32, u32)> {
    let (start, count) = text.split_once(',').unwrap_or((text, "1"));
    Some((start.parse().ok()?, count.parse().ok()?))
}
