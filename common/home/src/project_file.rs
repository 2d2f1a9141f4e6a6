//! Finding and reading the settings files that a project has for us and for other agent programs.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use crate::config::{schema, yaml};
use crate::{Home, document};

/// A project's own config, which a profile's home may look like.
pub const HERMES_CONFIG: &str = ".hermes/config.yaml";

/// A definition that was passed over.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Skipped {
    pub file: PathBuf,
    pub reason: String,
}

/// One settings file of a project.
pub struct ProjectFile {
    /// The folder that it applies to, which holds its `.claude` or the like.
    pub folder: PathBuf,
    pub name: &'static str,
    pub content: Value,
}

impl ProjectFile {
    pub fn path(&self) -> PathBuf {
        self.folder.join(self.name)
    }
}

/// The files with these names in each folder from `root` down to `cwd`.
pub fn find(
    home: &Home,
    root: &Path,
    cwd: &Path,
    names: &[&'static str],
    skipped: &mut Vec<Skipped>,
) -> Vec<ProjectFile> {
    let cwd = cwd.canonicalize().unwrap_or_else(|_| cwd.to_owned());
    let folders = Vec::from_iter(cwd.ancestors().take_while(|folder| folder.starts_with(root)));
    let mut files = Vec::new();
    for folder in folders.into_iter().rev() {
        for &name in names {
            let path = folder.join(name);
            if !path.exists() || (name == HERMES_CONFIG && holds_profiles(home, folder)) {
                continue;
            }
            match read(&path) {
                Ok(None) => {}
                Ok(Some(content)) => {
                    files.push(ProjectFile { folder: folder.into(), name, content })
                }
                Err(error) => skipped.push(Skipped { file: path, reason: format!("{error:#}") }),
            }
        }
    }
    files
}

fn holds_profiles(home: &Home, folder: &Path) -> bool {
    Home::at(folder.join(".hermes")).is(&home.own_root())
        || crate::user_home().is_ok_and(|user| user == folder)
}

/// Reads JSON, TOML or YAML, by the file's extension. No error quotes the file, which may hold keys.
pub fn read(path: &Path) -> Result<Option<Value>> {
    let text = match document::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text?.replace('\r', "\n"),
    };
    let content = match path.extension().and_then(|it| it.to_str()) {
        Some("toml") => toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = 1 + before.matches('\n').count();
            anyhow!("it is not valid TOML: {} at line {line}", error.message().trim())
        })?,
        Some("yaml") => yaml::parse(&text)
            .map_err(|error| anyhow!("line {}: {error}", error.line.unwrap_or(1)))?
            .to_json(),
        _ => match plain_json(&text).trim_end() {
            "" => json!({}),
            text => serde_json::from_str(text)
                .map_err(|error| anyhow!("it is not valid JSON: {error}"))?,
        },
    };
    ensure!(content.is_object(), "it must hold one object");
    Ok(Some(content))
}

/// Takes out comments and trailing commas, and keeps the numbers of lines.
fn plain_json(text: &str) -> String {
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text);
    // The place of a comma that nothing but space has followed.
    let mut comma = None;
    while let Some(first) = rest.chars().next() {
        let length = if first == '"' {
            let mut escaped = false;
            let closes = |c: char| {
                let closes = c == '"' && !escaped;
                escaped = c == '\\' && !escaped;
                closes
            };
            rest[1..].find(closes).map_or(rest.len(), |at| at + 2)
        } else if rest.starts_with("//") {
            rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
            continue;
        } else if let Some(comment) = rest.strip_prefix("/*") {
            let (comment, after) = comment.split_once("*/").unwrap_or((comment, ""));
            plain.extend(comment.matches('\n'));
            rest = after;
            continue;
        } else {
            first.len_utf8()
        };
        if !first.is_whitespace() {
            if let Some(at) = comma.filter(|_| matches!(first, '}' | ']')) {
                plain.replace_range(at..=at, " ");
            }
            comma = (first == ',').then_some(plain.len());
        }
        plain += &rest[..length];
        rest = &rest[length..];
    }
    plain
}

/// A string, or a number or flag as it was written.
pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub(crate) fn texts(value: &Value) -> Vec<String> {
    items(value).iter().filter_map(text).collect()
}

pub(crate) fn flag(value: &Value) -> Option<bool> {
    schema::parse_flag(text(value)?.trim())
}

/// A number above zero.
pub(crate) fn number(value: &Value) -> Option<f64> {
    text(value)?.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0)
}

/// A list, or one value that stands for a list of one.
pub(crate) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        _ if is_blank(value) => &[],
        one => std::slice::from_ref(one),
    }
}

pub(crate) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_trailing_commas_go_and_strings_stay() {
        let text = "{ // a\n\"u\": \"http://x/*,]\\\"\\\\\", /* b\n */ \"l\": [1, 2, ], }";
        let value: Value = serde_json::from_str(&plain_json(text)).unwrap();
        assert_eq!(value, json!({"u": "http://x/*,]\"\\", "l": [1, 2]}));
    }
}
