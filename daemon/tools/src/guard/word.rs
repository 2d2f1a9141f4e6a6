//! A word of a command as its program will see it, as far as that can be known beforehand.

use std::collections::HashMap;

use tree_sitter::Node;

use super::script::{Analyzer, Stream};

/// Variables that bash sets by itself.
const OWN_VARIABLES: &str = "DIRSTACK EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME HOSTNAME HOSTTYPE \
    IFS LINENO MACHTYPE MAPFILE OLDPWD OPTARG OPTIND OSTYPE PIPESTATUS PPID PWD RANDOM REPLY SECONDS \
    SHELL SHLVL SRANDOM UID";
/// Keeps a script that doubles a variable again and again small.
const MAX_VALUE_BYTES: usize = 1024;

/// One word of a command, expanded as far as is possible without running anything.
#[derive(Clone, Debug, Default)]
pub struct Word {
    /// The word without quotes, and with known variables put in. Other expansions stay as written.
    pub text: String,
    /// Where in `text` the last unknown part ends; 0 if all is known.
    pub known_from: usize,
    /// `text` without its variables that are set nowhere, if it has any.
    pub if_unset: Option<String>,
    /// What the commands substituted into it print.
    pub source: Stream,
    /// An unquoted variable made it, so the shell splits it.
    pub splits: bool,
}

impl Word {
    pub fn plain(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    /// The last part of a path.
    pub fn name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    /// `./$name` counts: it is a script of the project, whichever one.
    pub fn has_known_name(&self) -> bool {
        self.known_from == 0
            || self.text[self.known_from..].contains('/')
            || self.text.starts_with("./")
    }

    /// The words that its first `{a,b}` stands for.
    pub fn alternatives(self) -> Vec<Self> {
        let short = self.known_from == 0 && self.text.len() <= MAX_VALUE_BYTES;
        let braces = self
            .text
            .split_once('{')
            .and_then(|(start, rest)| Some((start, rest.split_once('}')?)));
        match braces {
            Some((start, (list, end)))
                if short && list.contains(',') && !self.text.contains(' ') =>
            {
                list.split(',').map(|item| Self::plain(&[start, item, end].concat())).collect()
            }
            _ => vec![self],
        }
    }

    fn push(&mut self, text: &str) {
        self.text.push_str(text);
        if let Some(if_unset) = &mut self.if_unset {
            if_unset.push_str(text);
        }
    }

    fn push_unknown(&mut self, text: &str) {
        self.push(text);
        self.known_from = self.text.len();
    }
}

/// What is known of a script's variables without running it.
#[derive(Default)]
pub struct Variables {
    /// How often each name stands without a `$`, which is wherever it might be set.
    mentions: HashMap<String, usize>,
    assigned: HashMap<String, String>,
}

impl Variables {
    pub fn count_mentions(&mut self, script: &str) {
        let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        for name in script.split(|c| !in_name(c)).filter(|name| !name.is_empty()) {
            let at = name.as_ptr().addr() - script.as_ptr().addr();
            let (before, after) = (&script[..at], &script[at + name.len()..]);
            let read = before.ends_with('$') || before.ends_with("${");
            let in_a_path = before.ends_with(['-', '.', '/']) || after.starts_with(['.', '/']);
            if !(read || in_a_path) || after.starts_with(":=") || after.starts_with('=') {
                *self.mentions.entry(name.to_owned()).or_default() += 1;
            }
        }
    }

    pub fn assign(&mut self, name: &str, value: Word) {
        let whole = value.text.starts_with("$(") && value.known_from == value.text.len();
        let known = match value.source {
            _ if value.known_from == 0 => Some(value.text),
            Stream::Text(printed) if whole && !printed.contains(['$', '`']) => Some(printed),
            _ => None,
        };
        match known.filter(|text| text.len() <= MAX_VALUE_BYTES) {
            Some(text) => self.assigned.insert(name.to_owned(), text),
            None => self.assigned.remove(name),
        };
    }
}

enum VariableValue {
    Known(String),
    Unset,
    Unknown,
}

impl Analyzer<'_> {
    /// Also examines the commands that are substituted into the word.
    pub fn word(&mut self, node: Node<'_>, script: &str) -> Word {
        let mut word = Word::default();
        self.add_part(node, script, false, &mut word);
        word
    }

    fn add_part(&mut self, node: Node<'_>, script: &str, quoted: bool, word: &mut Word) {
        let text = &script[node.byte_range()];
        match node.kind() {
            "word" => {
                let tilde = word.text.is_empty() || word.text.ends_with('=');
                let rest =
                    text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
                match (rest.filter(|_| tilde), self.context.protected.user_homes.first()) {
                    (Some(rest), Some(home)) => {
                        word.push(&(home.to_string_lossy() + &*unescape(rest, false)))
                    }
                    _ => word.push(&unescape(text, false)),
                }
            }
            "raw_string" => word.push(text.trim_matches('\'')),
            "ansi_c_string" => {
                let inner = text.trim_start_matches('$').trim_matches('\'').replace("\\n", "\n");
                if inner.contains('\\') { word.push_unknown(&inner) } else { word.push(&inner) }
            }
            "string" => {
                let mut from = node.start_byte() + 1;
                let end = (node.end_byte() - usize::from(text.ends_with('"'))).max(from);
                let between = |from, to| unescape(script.get(from..to).unwrap_or_default(), true);
                for part in node.named_children(&mut node.walk()) {
                    if part.kind() != "string_content" {
                        word.push(&between(from, part.start_byte()));
                        // The parser counts the space before an expansion as a part of it.
                        let written = &script[part.byte_range()];
                        word.push(&written[..written.len() - written.trim_start().len()]);
                        self.add_part(part, script, true, word);
                        from = part.end_byte();
                    }
                }
                word.push(&between(from, end));
            }
            "command_name" | "concatenation" | "translated_string" => {
                for part in node.children(&mut node.walk()) {
                    self.add_part(part, script, quoted, word);
                }
            }
            "simple_expansion" | "expansion" => match self.expand(text.trim_start()) {
                VariableValue::Known(value) => {
                    word.push(&value);
                    word.splits |= !quoted;
                }
                VariableValue::Unset => {
                    word.if_unset.get_or_insert_with(|| word.text.clone());
                    word.text.push_str(text.trim_start());
                    word.known_from = word.text.len();
                }
                VariableValue::Unknown => self.add_unknown(node, script, word),
            },
            _ if node.named_child_count() == 0 => word.push(text),
            _ => self.add_unknown(node, script, word),
        }
    }

    fn add_unknown(&mut self, node: Node<'_>, script: &str, word: &mut Word) {
        word.push_unknown(script[node.byte_range()].trim_start());
        let printed = self.visit(node, script, &Stream::Nothing, &[]);
        word.source = std::mem::take(&mut word.source).and(printed);
    }

    /// Expands `$NAME`, `${NAME}`, `${NAME:?}` and `${NAME:-plain}`; any other form is unknown.
    fn expand(&self, text: &str) -> VariableValue {
        let inner = text.trim_start_matches(['$', '{']).trim_end_matches('}');
        let end = inner.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (name, operation) = inner.split_at(end.unwrap_or(inner.len()));
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || inner.contains(['$', '`']) {
            return VariableValue::Unknown;
        }
        match (self.value_of(name), operation.strip_prefix(":-")) {
            (value, _) if operation.is_empty() => value,
            (VariableValue::Unset, Some(default)) if !default.contains(['"', '\'', '~']) => {
                VariableValue::Known(default.into())
            }
            (VariableValue::Known(value), default)
                if !value.is_empty() && (default.is_some() || operation.starts_with(":?")) =>
            {
                VariableValue::Known(value)
            }
            _ => VariableValue::Unknown,
        }
    }

    fn value_of(&self, name: &str) -> VariableValue {
        let Variables { mentions, assigned } = &self.variables;
        let known = |value: Option<&String>| {
            value.cloned().map_or(VariableValue::Unknown, VariableValue::Known)
        };
        match (mentions.get(name), self.context.env.get(name)) {
            (Some(1), _) => known(assigned.get(name)),
            (Some(_), _) => VariableValue::Unknown,
            _ if name == "PWD" => {
                known(self.cwd.as_ref().map(|cwd| cwd.display().to_string()).as_ref())
            }
            (None, Some(value)) => {
                known(Some(value).filter(|value| value.len() <= MAX_VALUE_BYTES))
            }
            _ if is_one_of(OWN_VARIABLES, name) || name.starts_with("BASH") => {
                VariableValue::Unknown
            }
            // A file that the script reads in may set it.
            _ if self.sourced || self.remote => VariableValue::Unknown,
            (None, None) => VariableValue::Unset,
        }
    }
}

fn unescape(text: &str, quoted: bool) -> String {
    let (mut plain, mut chars) = (String::new(), text.chars().peekable());
    while let Some(c) = chars.next() {
        let escapes = |next: &char| c == '\\' && (!quoted || "$`\"\\\n".contains(*next));
        match chars.next_if(escapes) {
            Some('\n') => {}
            escaped => plain.push(escaped.unwrap_or(c)),
        }
    }
    plain
}

/// Whether `name` is one of these names, which have spaces between them.
pub fn is_one_of(names: &str, name: &str) -> bool {
    names.split_ascii_whitespace().any(|known| known == name)
}
