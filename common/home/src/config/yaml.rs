//! A YAML document as a bounded tree. Values stay text, since the key decides the type, and each
//! remembers its place, for errors and edits.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use hermes_proto::env::Env;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span, StrInput, StructureStyle};

use super::{ConfigError, MAX_EXPANSION};

const MAX_DEPTH: usize = 64;
/// Spaces that come with text from a web page or an input method, and that YAML does not treat as
/// spaces.
const INVISIBLE_SPACES: [char; 6] =
    ['\u{a0}', '\u{2003}', '\u{202f}', '\u{200b}', '\u{3000}', '\u{feff}'];
const RETYPE: &str = "a no-break or invisible space is on or just above this line; type it again";

/// One value in a YAML document, with its position.
#[derive(Clone)]
pub struct Node {
    pub kind: NodeKind,
    pub line: usize,
    /// The value's byte range. For an alias it covers the alias itself, and the ranges inside are
    /// the anchor's.
    pub(super) span: Range<usize>,
    pub(super) style: NodeStyle,
}

/// The content of a [`Node`].
#[derive(Clone)]
pub enum NodeKind {
    Text { text: String, quoted: bool },
    List(Vec<Node>),
    Map(Vec<MapEntry>),
}

/// How a value is written in the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeStyle {
    /// Laid out by indentation.
    Block,
    Inline,
    Alias,
}

/// One `key: value` pair of a map.
#[derive(Clone)]
pub struct MapEntry {
    pub key: String,
    pub line: usize,
    /// The key's byte range, or `None` for an entry that was merged in by `<<`.
    pub(super) key_span: Option<Range<usize>>,
    pub value: Node,
}

/// A whole file: a map, which is empty if the file holds nothing but comments.
pub fn parse(text: &str) -> Result<Node, ConfigError> {
    let node = parse_value(text)?;
    match node.kind {
        NodeKind::Map(_) => Ok(node),
        _ if node.is_blank() => {
            Ok(Node { kind: NodeKind::Map(Vec::new()), style: NodeStyle::Block, ..node })
        }
        _ => Err(ConfigError::at(node.line, "expected `key: value` lines, with a space after `:`")),
    }
}

pub fn parse_value(text: &str) -> Result<Node, ConfigError> {
    if let Some(at) = text.find('\0') {
        return Err(ConfigError::at(super::file::line_at(text, at), "a NUL byte is not text"));
    }
    let parser = Parser::new_from_str(text);
    let mut reader =
        TreeBuilder { text, parser, anchors: HashMap::new(), remaining: MAX_EXPANSION };
    let mut document: Option<Node> = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(document.unwrap_or(Node::text(""))),
            (event, span) if event.is_node() => {
                let node = reader.node(event, span, 0)?;
                if document.as_ref().is_none_or(Node::is_blank) {
                    document = Some(node);
                } else if !node.is_blank() {
                    return Err(ConfigError::at(node.line, "a second document; remove the `---`"));
                }
            }
            _ => {}
        }
    }
}

struct TreeBuilder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    /// How many more bytes anchors and aliases may copy.
    remaining: usize,
}

impl<'a> TreeBuilder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), ConfigError> {
        loop {
            match self.parser.next() {
                Some(Ok((Event::Comment { .. }, _))) => {}
                Some(Ok(event)) => return Ok(event),
                Some(Err(error)) => {
                    let line = error.marker().line();
                    let cause =
                        common_mistake(self.text, line).map_or_else(|| error.info(), Into::into);
                    return Err(ConfigError::at(line, format!("not valid YAML: {cause}")));
                }
                None => return Err(ConfigError::at(1, "not valid YAML: it ends too early")),
            }
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, ConfigError> {
        let (line, mut bytes) = (span.start.line(), span.byte_range().unwrap_or_default());
        if depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        let anchor = event.anchor_id();
        let (kind, block) = match event {
            Event::Scalar { value, style, tag, .. } => {
                // The span of a `|` or `>` value takes in the line breaks after it.
                bytes.end = bytes.start + self.text[bytes.clone()].trim_ascii_end().len();
                let quoted = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|t| t.suffix() == "str");
                let block =
                    matches!(style, ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. });
                (NodeKind::Text { text: value.into_owned(), quoted }, block)
            }
            Event::SequenceStart { style, .. } | Event::MappingStart { style, .. } => {
                let block = style == StructureStyle::Block;
                let mut items = Vec::new();
                loop {
                    let (inner, span) = self.next()?;
                    if matches!(inner, Event::SequenceEnd { .. } | Event::MappingEnd { .. }) {
                        let last = items.iter().map(|item: &Node| item.span.end).max();
                        let close = span.byte_range().map(|bytes| bytes.end);
                        bytes.end = if block { last } else { close }.unwrap_or(bytes.end);
                        break;
                    }
                    let mut item = self.node(inner, span, depth + 1)?;
                    if item.as_text().is_some() && item.span.is_empty() {
                        // A value that is left out has no place of its own.
                        let before = items.last().map_or(bytes.start, |last| last.span.end);
                        item.span = before..before;
                    }
                    items.push(item);
                }
                let is_list = matches!(event, Event::SequenceStart { .. });
                (
                    if is_list { NodeKind::List(items) } else { NodeKind::Map(entries(items)?) },
                    block,
                )
            }
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id);
                let node =
                    node.ok_or_else(|| ConfigError::at(line, "an alias refers to itself"))?;
                node.charge(&mut self.remaining, depth, line)?;
                return Ok(Node {
                    kind: node.kind.clone(),
                    line,
                    span: bytes,
                    style: NodeStyle::Alias,
                });
            }
            _ => return Err(ConfigError::at(line, "not valid YAML: expected a value")),
        };
        let style = if block { NodeStyle::Block } else { NodeStyle::Inline };
        let node = Node { kind, line, span: bytes, style };
        if let Some(anchor) = anchor {
            node.charge(&mut self.remaining, depth, line)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }
}

/// Pairs keys with values. A repeated key is an error: taking the last would drop the first in
/// silence, deny rules and all.
fn entries(items: Vec<Node>) -> Result<Vec<MapEntry>, ConfigError> {
    let (mut entries, mut merged, mut seen) = (Vec::<MapEntry>::new(), Vec::new(), HashSet::new());
    let mut items = items.into_iter();
    while let (Some(name), Some(value)) = (items.next(), items.next()) {
        let line = name.line;
        let NodeKind::Text { text: key, quoted } = name.kind else {
            return Err(ConfigError::at(
                line,
                "a key must be text; quote a value that starts with `{`",
            ));
        };
        if !quoted && key.contains(INVISIBLE_SPACES) {
            // As indentation it would move a key out of its section, in silence.
            return Err(ConfigError::at(line, RETYPE));
        }
        if key == "<<" && !quoted {
            let sources = if let NodeKind::List(list) = value.kind { list } else { vec![value] };
            for source in sources {
                let NodeKind::Map(inherited) = source.kind else {
                    return Err(ConfigError::at(line, "`<<` must name a section"));
                };
                merged.extend(inherited.into_iter().map(|e| MapEntry { key_span: None, ..e }));
            }
        } else if seen.insert(key.clone()) {
            entries.push(MapEntry { key, line, key_span: Some(name.span), value });
        } else {
            let first = entries.iter().find(|entry| entry.key == key).map_or(line, |e| e.line);
            return Err(ConfigError::at(
                line,
                format!("repeats the key of line {first}; join the two"),
            ));
        }
    }
    entries.extend(merged.into_iter().filter(|entry| seen.insert(entry.key.clone())));
    Ok(entries)
}

/// Gives a plainer cause than the parser's. The parser often reports the line after the mistake.
fn common_mistake(text: &str, line: usize) -> Option<&'static str> {
    text.lines().skip(line.saturating_sub(2)).take(2).find_map(|line| {
        let line = line.split('#').next().unwrap_or_default();
        if line.trim_start_matches(' ').starts_with('\t') {
            Some("indent with spaces, not tabs")
        } else if line.starts_with("```") {
            Some("remove the ``` lines that came with the pasted text")
        } else {
            line.contains(INVISIBLE_SPACES).then_some(RETYPE)
        }
    })
}

fn too_deep(line: usize) -> ConfigError {
    ConfigError::at(line, format!("nested more than {MAX_DEPTH} levels deep"))
}

impl Node {
    pub fn text(text: &str) -> Self {
        Self::new(NodeKind::Text { text: text.into(), quoted: true })
    }

    fn new(kind: NodeKind) -> Self {
        Self { kind, line: 1, span: 0..0, style: NodeStyle::Inline }
    }

    /// Wraps this value in a map with one key.
    pub(super) fn under(self, key: &str) -> Self {
        let (key, line) = (key.to_owned(), self.line);
        Self {
            line,
            ..Self::new(NodeKind::Map(vec![MapEntry { key, line, key_span: None, value: self }]))
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let NodeKind::Text { text, .. } = &self.kind { Some(text) } else { None }
    }

    pub fn entries(&self) -> &[MapEntry] {
        if let NodeKind::Map(entries) = &self.kind { entries } else { &[] }
    }

    pub(super) fn entry(&self, name: &str) -> Option<&MapEntry> {
        self.entries().iter().find(|entry| entry.key == name)
    }

    /// The value at a dotted key; a number picks from a list.
    pub fn find(&self, key: &str) -> Option<&Self> {
        super::parts(key).into_iter().try_fold(self, Self::child)
    }

    pub(super) fn child(&self, name: &str) -> Option<&Self> {
        match &self.kind {
            NodeKind::List(items) => items.get(name.parse::<usize>().ok()?),
            _ => Some(&self.entry(name)?.value),
        }
    }

    pub fn is_blank(&self) -> bool {
        let NodeKind::Text { text, quoted } = &self.kind else { return false };
        text.trim().is_empty() || (!quoted && matches!(&**text, "~" | "null" | "Null" | "NULL"))
    }

    /// Converts to JSON with the types that YAML 1.1 gives to bare words, for keys whose type we do
    /// not know.
    pub fn to_json(&self) -> Value {
        match &self.kind {
            NodeKind::Text { text, quoted: true } => text.as_str().into(),
            NodeKind::Text { .. } if self.is_blank() => Value::Null,
            NodeKind::Text { text, .. } => match text.to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" => true.into(),
                "false" | "no" | "off" => false.into(),
                _ => text.parse().map_or_else(|_| text.as_str().into(), Value::Number),
            },
            NodeKind::List(items) => items.iter().map(Self::to_json).collect(),
            NodeKind::Map(entries) => {
                entries.iter().map(|e| (&*e.key, e.value.to_json())).collect()
            }
        }
    }

    /// Every text value at any depth, with the name of the nearest key above it. In a list of
    /// arguments, an option such as `--api-key` names the item after it.
    pub fn texts(&self) -> Vec<(&str, &Self)> {
        let (mut found, mut pending) = (Vec::new(), vec![("", self)]);
        while let Some((name, node)) = pending.pop() {
            match &node.kind {
                NodeKind::Text { .. } => found.push((name, node)),
                NodeKind::List(items) => {
                    let option = |index: usize| {
                        let option = items[..index].last()?.as_text()?.strip_prefix("--")?;
                        let takes_key = ["key", "token", "secret", "password"]
                            .iter()
                            .any(|end| option.ends_with(end));
                        (takes_key
                            && !option.contains('=')
                            && !items[index].as_text()?.starts_with('-'))
                        .then_some(option)
                    };
                    let items = items.iter().enumerate().rev();
                    pending
                        .extend(items.map(|(index, item)| (option(index).unwrap_or(name), item)));
                }
                NodeKind::Map(map) => pending.extend(map.iter().rev().map(|e| (&*e.key, &e.value))),
            }
        }
        found
    }

    /// The keys, tokens and passwords among [`Self::texts`].
    pub fn secrets(&self) -> Vec<(&str, &Self)> {
        let mut texts = self.texts();
        texts.retain(|(name, node)| {
            super::is_secret(name, node.as_text().unwrap_or_default())
                && !matches!(node.to_json(), Value::Null | Value::Bool(_))
        });
        texts
    }

    /// Replaces `${VAR}` in every value. A name that is not set stays as it is.
    pub fn expand(&mut self, env: &Env) -> Result<(), ConfigError> {
        let (mut remaining, mut pending) = (MAX_EXPANSION, vec![self]);
        while let Some(node) = pending.pop() {
            match &mut node.kind {
                NodeKind::Text { text, .. } if text.contains("${") => {
                    let lookup = |name| env.get(name).map(String::as_str);
                    *text = super::dotenv::substitute(text, &mut remaining, node.line, lookup)?;
                }
                NodeKind::Text { .. } => {}
                NodeKind::List(items) => pending.extend(items),
                NodeKind::Map(entries) => pending.extend(entries.iter_mut().map(|e| &mut e.value)),
            }
        }
        Ok(())
    }

    /// Subtracts the size of a copy of this node from `remaining`.
    fn charge(&self, remaining: &mut usize, depth: usize, line: usize) -> Result<(), ConfigError> {
        if depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        let keys: usize = self.entries().iter().map(|entry| entry.key.len()).sum();
        let size = size_of::<MapEntry>() + keys + self.as_text().map_or(0, str::len);
        let left = remaining.checked_sub(size);
        *remaining =
            left.ok_or_else(|| ConfigError::at(line, "aliases expand to more than 4 MiB"))?;
        match &self.kind {
            NodeKind::Text { .. } => Ok(()),
            NodeKind::List(items) => {
                items.iter().try_for_each(|n| n.charge(remaining, depth + 1, line))
            }
            NodeKind::Map(map) => {
                map.iter().try_for_each(|e| e.value.charge(remaining, depth + 1, line))
            }
        }
    }
}
