//! Editing YAML by replacing only the bytes of one value. Each result is parsed again, and refused
//! unless it differs from the original by exactly the change asked for.
//! It is written by hand because a YAML serialiser would lose the comments and the layout.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use hermes_proto::hint::HERMES;
use serde_json::Value;

use super::yaml::{self, MapEntry, Node, NodeKind, NodeStyle};

/// Sets the value at `path`. In a list, a name is an index, and the one past the end appends.
pub fn set(text: &str, path: &[&str], value: &Value) -> Result<String> {
    let document = yaml::parse(text)?;
    let mut wanted = document.to_json();
    *slot(&mut wanted, path)? = value.clone();
    let mut editor = Editor { text: text.to_owned(), newline: newline(text) };
    editor.set(&document, path, &wanted);
    editor.checked(&wanted)
}

pub(super) fn remove(text: &str, path: &[&str]) -> Result<String> {
    let document = yaml::parse(text)?;
    let Some((name, above)) = path.split_last() else { bail!("no key was given") };
    let Some(parent) = above.iter().try_fold(&document, |node, name| node.child(name)) else {
        return Ok(text.to_owned());
    };
    if parent.child(name).is_none() {
        return Ok(text.to_owned());
    }
    let mut wanted = document.to_json();
    let rest = slot(&mut wanted, above)?;
    match rest {
        Value::Array(items) => drop(items.remove(name.parse()?)),
        Value::Object(map) => drop(map.shift_remove(*name)),
        _ => {}
    }
    let mut editor = Editor { text: text.to_owned(), newline: newline(text) };
    let own = parent.entry(name).and_then(|entry| Some((entry.key_span.clone()?, &entry.value)));
    match own {
        Some((key, value)) if parent.style == NodeStyle::Block && editor.starts_line(key.start) => {
            if !above.is_empty() && parent.entries().len() == 1 {
                *rest = Value::Null;
            }
            let lines = editor.line_start(key.start)..editor.next_line(value.span.end);
            let comments = editor.comments_in(lines.clone(), value);
            editor.text.replace_range(lines, &comments);
        }
        _ if above.is_empty() => editor.text.replace_range(document.span.clone(), &inline(rest)),
        _ => return set(text, above, rest),
    }
    editor.checked(&wanted)
}

fn slot<'a>(value: &'a mut Value, path: &[&str]) -> Result<&'a mut Value> {
    path.iter().enumerate().try_fold(value, |value, (depth, name)| {
        if value.is_null() || *value == "" {
            *value = Value::Object(Default::default());
        }
        match (value, name.parse::<usize>()) {
            (Value::Object(map), _) => Ok(map.entry(*name).or_insert(Value::Null)),
            (Value::Array(items), Ok(index)) if index <= items.len() => {
                items.resize(items.len().max(index + 1), Value::Null);
                Ok(&mut items[index])
            }
            _ => bail!("`{}` is not a section; unset it first", path[..depth].join(".")),
        }
    })
}

pub(super) fn newline(text: &str) -> &'static str {
    match text.find(['\r', '\n']).map(|at| &text[at..]) {
        Some(rest) if rest.starts_with("\r\n") => "\r\n",
        Some(rest) if rest.starts_with('\r') => "\r",
        _ => "\n",
    }
}

struct Editor {
    text: String,
    newline: &'static str,
}

impl Editor {
    fn checked(self, wanted: &Value) -> Result<String> {
        ensure!(
            yaml::parse(&self.text).is_ok_and(|document| document.to_json() == *wanted),
            "this key cannot be changed without changing others; use `{HERMES} config edit`"
        );
        Ok(self.text)
    }

    /// Makes `parent`, which differs from `wanted` only along `path`, equal to it.
    fn set(&mut self, parent: &Node, path: &[&str], wanted: &Value) {
        let Some((name, below)) = path.split_first() else { return };
        let entry = parent.entry(name).filter(|entry| entry.key_span.is_some());
        let (old, value) = match (&parent.kind, name.parse::<usize>()) {
            (NodeKind::List(items), Ok(index)) => (items.get(index), &wanted[index]),
            _ => (entry.map(|entry| &entry.value), &wanted[name]),
        };
        let Some(old) = old else { return self.append(parent, name, value) };
        if old.as_text().is_none() && old.style != NodeStyle::Alias && !below.is_empty() {
            return self.set(old, below, value);
        }
        let stays_inline =
            old.style != NodeStyle::Block && !old.span.is_empty() && !is_block(value);
        match entry {
            Some(entry) if parent.style == NodeStyle::Block && !stays_inline => {
                self.rewrite_entry(entry, value)
            }
            Some(_) if old.span.is_empty() => {
                let at = self.after_colon(old.span.end);
                self.text.insert_str(at, &format!(" {}", inline(value)));
            }
            _ if parent.style == NodeStyle::Block && !is_block(value) => {
                self.text.replace_range(old.span.clone(), &scalar(value, false));
            }
            _ => self.text.replace_range(old.span.clone(), &inline(value)),
        }
    }

    /// Writes an entry's value anew, and keeps the comments beside its key and among its lines.
    fn rewrite_entry(&mut self, entry: &MapEntry, value: &Value) {
        let Some(key) = &entry.key_span else { return };
        let (old, start) = (&entry.value, self.after_colon(key.end));
        let (first_end, end) = (self.line_end(start), self.line_end(old.span.end.max(start)));
        let tail = if end == first_end { old.span.end.max(start) } else { start };
        let tail = &self.text[tail..first_end];
        let beside = tail.find(" #").map_or("", |at| &tail[tail[..at].trim_end().len()..]);
        let (head, lines) = self.block(value, self.column(key.start));
        let comments = self.comments_in(first_end..end, old);
        let gap = if comments.is_empty() { "" } else { self.newline };
        let comments = comments.trim_end_matches(['\r', '\n']);
        self.text.replace_range(start..end, &format!("{head}{beside}{gap}{comments}{lines}"));
    }

    fn append(&mut self, parent: &Node, name: &str, value: &Value) {
        let own = parent.entries().iter().filter(|entry| entry.key_span.is_some());
        let (item, last) = match &parent.kind {
            NodeKind::List(items) => (None, items.last()),
            _ => (Some(scalar(&name.into(), true)), own.map(|entry| &entry.value).next_back()),
        };
        if parent.style != NodeStyle::Block {
            let key = item.map(|name| name + ": ").unwrap_or_default();
            let (at, comma) = match last {
                Some(last) if last.span.is_empty() => (self.after_colon(last.span.end), " , "),
                Some(last) => (last.span.end, ", "),
                None => (parent.span.start + 1, ""),
            };
            return self.text.insert_str(at, &format!("{comma}{key}{}", inline(value)));
        }
        let is_empty_file = parent.entries().is_empty() && item.is_some();
        let first_line = &self.text[self.line_start(parent.span.start)..];
        let indent = match item {
            _ if is_empty_file => 0,
            Some(_) => self.column(parent.span.start),
            None => first_line.len() - first_line.trim_start_matches(' ').len(),
        };
        let mut new = " ".repeat(indent);
        match item {
            Some(name) => {
                let (head, lines) = self.block(value, indent);
                new.extend([&name, ":", &head, &lines]);
            }
            None => new.extend(["- ", &scalar(value, false)]),
        }
        let at = if is_empty_file { self.text.len() } else { self.next_line(parent.span.end) };
        let open_line = at > 0 && !self.text[..at].ends_with(['\r', '\n']);
        let before = if open_line { self.newline } else { "" };
        self.text.insert_str(at, &format!("{before}{new}{}", self.newline));
    }

    /// What follows the colon of a key at `indent`: the rest of its line, and further lines.
    fn block(&self, value: &Value, indent: usize) -> (String, String) {
        let start = format!("{}{}", self.newline, " ".repeat(indent + 2));
        let lines = match value {
            Value::Array(items) if !items.is_empty() => {
                items.iter().map(|item| format!("{start}- {}", scalar(item, false))).collect()
            }
            Value::Object(map) if !map.is_empty() => map
                .iter()
                .map(|(name, value)| {
                    let (head, lines) = self.block(value, indent + 2);
                    format!("{start}{}:{head}{lines}", scalar(&name.as_str().into(), true))
                })
                .collect(),
            _ => return (format!(" {}", scalar(value, false)), String::new()),
        };
        (String::new(), lines)
    }

    /// The lines in a range that hold only a comment, and are not part of a text in `value`.
    fn comments_in(&self, range: Range<usize>, value: &Node) -> String {
        let (texts, mut at) = (value.texts(), range.start);
        let lines = self.text[range].split_inclusive('\n').filter(|line| {
            at += line.len();
            let sign = at - line.trim_start().len();
            line.trim_start().starts_with('#') && !texts.iter().any(|t| t.1.span.contains(&sign))
        });
        lines.collect()
    }

    fn after_colon(&self, key_end: usize) -> usize {
        self.text[key_end..].find(':').map_or(key_end, |at| key_end + at + 1)
    }

    fn starts_line(&self, at: usize) -> bool {
        self.text[self.line_start(at)..at].trim().is_empty()
    }

    fn column(&self, at: usize) -> usize {
        at - self.line_start(at)
    }

    fn line_start(&self, at: usize) -> usize {
        self.text[..at].rfind(['\r', '\n']).map_or(0, |found| found + 1)
    }

    fn line_end(&self, at: usize) -> usize {
        self.text[at..].find(['\r', '\n']).map_or(self.text.len(), |found| at + found)
    }

    fn next_line(&self, at: usize) -> usize {
        let end = self.line_end(at);
        (end + newline(&self.text[end..]).len()).min(self.text.len())
    }
}

fn is_block(value: &Value) -> bool {
    value.as_array().is_some_and(|items| !items.is_empty())
        || value.as_object().is_some_and(|map| !map.is_empty())
}

/// A value on one line, fit to stand between brackets.
pub fn inline(value: &Value) -> String {
    scalar(value, true)
}

pub fn scalar(value: &Value, in_brackets: bool) -> String {
    match value {
        Value::String(text) if is_plain(text, in_brackets) => text.clone(),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", "))
        }
        Value::Object(map) => {
            let pair = |(name, value): (&String, _)| {
                format!("{}: {}", inline(&name.as_str().into()), inline(value))
            };
            format!("{{{}}}", map.iter().map(pair).collect::<Vec<_>>().join(", "))
        }
        // JSON is YAML, but for a few characters that YAML takes only when escaped.
        _ => value.to_string().chars().fold(String::new(), |mut out, c| {
            match c {
                '\x7f'..='\u{a0}'
                | '\u{2028}'
                | '\u{2029}'
                | '\u{feff}'
                | '\u{fffe}'
                | '\u{ffff}' => {
                    out += &format!("\\u{:04x}", c as u32);
                }
                _ => out.push(c),
            }
            out
        }),
    }
}

/// Whether readers of YAML 1.1 and of 1.2 all take this, unquoted, as the same text.
fn is_plain(text: &str, in_brackets: bool) -> bool {
    const WORDS: &[&str] = &["true", "false", "yes", "no", "on", "off", "null"];
    let signs = if in_brackets { "_-./@+ " } else { "_-./@+ :${}*=" };
    text.starts_with(|c: char| c.is_alphabetic() || "_/$".contains(c))
        && text.chars().all(|c| c.is_alphanumeric() || signs.contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}
