//! Parsing bash with tree-sitter, around the places where its grammar and bash disagree.
//!
//! The grammar fails on many ordinary here-documents and ends others early, so they are lifted out
//! beforehand and leave a plain `<` redirect behind. It also joins some lines into one command,
//! which would hide the second; those get a `;` and are parsed again.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::time::Instant;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

/// With a number appended, this is the file name that stands for a here-document.
pub const HERE_DOCUMENT: &str = "hermes_here_document_";
/// This is put before the word of a `<<<`, so that it can be told from a file name.
pub const HERE_STRING: &str = "hermes_here_string_";
const MAX_REPAIRS: usize = 50;

/// The body of a `<<` redirect, which was lifted out of the script before parsing.
#[derive(Clone)]
pub struct HereDocument {
    pub text: String,
    /// Its delimiter was quoted, so nothing in it is expanded.
    pub literal: bool,
}

/// Returns the simplified script and its tree, or none if parsing takes too long.
pub fn parse(
    script: &str,
    documents: &mut Vec<HereDocument>,
    deadline: Instant,
) -> Option<(String, Tree)> {
    let mut script = simplify(script, documents);
    for _ in 0..MAX_REPAIRS {
        let tree = parse_once(&script, deadline)?;
        let missing_separators = joined_lines(&tree, &script);
        if missing_separators.is_empty() {
            return Some((script, tree));
        }
        let starts = [0].into_iter().chain(missing_separators.iter().copied());
        let ends = missing_separators.iter().copied().chain([script.len()]);
        script =
            starts.zip(ends).map(|(start, end)| &script[start..end]).collect::<Vec<_>>().join(";");
    }
    None
}

pub fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

/// Where, in order, a command should have ended because its line did.
fn joined_lines(tree: &Tree, script: &str) -> Vec<usize> {
    const ONE_LINE: [&str; 5] = [
        "command",
        "declaration_command",
        "file_redirect",
        "redirected_statement",
        "unset_command",
    ];
    let mut missing_separators = Vec::new();
    let mut queue = Vec::from_iter(script.contains('\n').then(|| tree.root_node()));
    while let Some(node) = queue.pop() {
        let parts = children(node);
        if ONE_LINE.contains(&node.kind()) && !node.has_error() {
            let gaps = parts.windows(2).map(|pair| pair[0].end_byte()..pair[1].start_byte());
            missing_separators
                .extend(gaps.filter(|gap| script[gap.clone()].contains('\n')).map(|gap| gap.start));
        }
        queue.extend(parts);
    }
    missing_separators.sort_unstable();
    missing_separators
}

#[derive(Clone, Copy, PartialEq)]
enum Nesting {
    Commands,
    DoubleQuotes,
    Arithmetic,
}

/// Lifts out here-documents, joins continued lines, and respells what the grammar lacks.
fn simplify(script: &str, documents: &mut Vec<HereDocument>) -> String {
    let (mut simple, mut rest) = (String::with_capacity(script.len()), script);
    let mut open = Vec::new();
    // The documents that start on the next line.
    let mut due: Vec<(usize, Delimiter)> = Vec::new();
    while let Some(c) = rest.chars().next() {
        let within = open.last().copied().unwrap_or(Nesting::Commands);
        let commands = within == Nesting::Commands;
        let mut length = c.len_utf8();
        let mut respelt = None;
        match c {
            '\\' if rest.starts_with("\\\n") => (length, respelt) = (2, Some(String::new())),
            '\\' => {
                length = rest.ceil_char_boundary(2);
                // At the start of a line, as in `\rm`, it would be read as a further argument.
                simple.extend((commands && simple.ends_with('\n')).then_some(' '));
            }
            '"' if within == Nesting::DoubleQuotes => drop(open.pop()),
            '"' => open.push(Nesting::DoubleQuotes),
            '(' if within == Nesting::DoubleQuotes && !simple.ends_with('$') => {}
            '(' if rest.starts_with("((") || within == Nesting::Arithmetic => {
                open.push(Nesting::Arithmetic)
            }
            '(' => open.push(Nesting::Commands),
            ')' if within != Nesting::DoubleQuotes => drop(open.pop()),
            '#' if within == Nesting::Arithmetic
                && simple.ends_with(|c: char| c.is_ascii_digit()) =>
            {
                respelt = Some("+".into());
            }
            '$' if rest.starts_with("$$") => length = 2,
            // The grammar takes it for the start of an expansion, as in `s/3$/x/`.
            '$' if is_plain_dollar(&rest[1..], within) => respelt = Some("\\$".into()),
            _ if !commands => {}
            '\'' => length = quoted_length(rest, simple.ends_with('$')),
            '#' if simple.is_empty() || simple.ends_with([' ', '\t', '\n', ';']) => {
                length = rest.find('\n').unwrap_or(rest.len());
            }
            '<' if rest.starts_with("<>") => (length, respelt) = (2, Some(">".into())),
            '<' if rest.starts_with("<<<") => {
                length = rest.len() - rest[3..].trim_start_matches([' ', '\t']).len();
                respelt = Some(format!("< {HERE_STRING}"));
            }
            '<' if rest.starts_with("<<") => {
                let delimiter = Delimiter::read(rest);
                (length, respelt) =
                    (delimiter.length, Some(format!("< {HERE_DOCUMENT}{}", documents.len())));
                documents.push(HereDocument { text: String::new(), literal: delimiter.quoted });
                due.push((documents.len() - 1, delimiter));
            }
            '\n' => {
                for (number, delimiter) in due.drain(..) {
                    // If it never ends it may be no document, and its lines are read as commands.
                    let Some((text, taken)) = delimiter.document(&rest[length..]) else { break };
                    documents[number].text = text.to_owned();
                    length += taken;
                }
                respelt = Some("\n".into());
            }
            _ => {}
        }
        simple.push_str(respelt.as_deref().unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    simple
}

/// Whether bash leaves a `$` before `after` as it is.
fn is_plain_dollar(after: &str, within: Nesting) -> bool {
    let expands = |c: char| c.is_ascii_alphanumeric() || "_{}([@*#?-!'".contains(c);
    within != Nesting::Arithmetic
        && !after.starts_with(expands)
        && !after.starts_with("\\\n")
        && (within == Nesting::DoubleQuotes || !after.starts_with('"'))
}

/// The length of the `'…'` at the start of the text, or with `escapes` of the `$'…'`.
fn quoted_length(text: &str, escapes: bool) -> usize {
    let mut escaped = false;
    let closes = |byte| {
        let closes = byte == b'\'' && !escaped;
        escaped = escapes && byte == b'\\' && !escaped;
        closes
    };
    text.bytes().skip(1).position(closes).map_or(text.len(), |at| at + 2)
}

struct Delimiter {
    word: String,
    quoted: bool,
    /// Whether the operator is `<<-`, which lets tabs stand before the delimiter.
    after_tabs: bool,
    /// The length of the operator and the word, as written.
    length: usize,
}

impl Delimiter {
    fn read(text: &str) -> Self {
        let after_tabs = text.starts_with("<<-");
        let start = text[2 + usize::from(after_tabs)..].trim_start_matches([' ', '\t']);
        let mut in_quotes = false;
        let ends = |c| {
            in_quotes ^= matches!(c, '\'' | '"');
            c == '\n' || (!in_quotes && " \t;&|<>()".contains(c))
        };
        let written = &start[..start.find(ends).unwrap_or(start.len())];
        let word = written.replace(['\'', '"', '\\'], "");
        let length = text.len() - start.len() + written.len();
        Self { quoted: word.len() < written.len(), word, after_tabs, length }
    }

    /// The text before the delimiter's line, and how many bytes both take.
    fn document<'a>(&self, text: &'a str) -> Option<(&'a str, usize)> {
        let mut at = 0;
        for line in text.split_inclusive('\n') {
            let bare = if self.after_tabs { line.trim_start_matches('\t') } else { line };
            match bare.strip_prefix(&self.word) {
                Some("" | "\n") => return Some((&text[..at], at + line.len())),
                // Within `$(…)`, bash takes `EOF)` too.
                Some(more) if more.starts_with(')') => {
                    return Some((&text[..at], at + line.len() - more.len()));
                }
                _ => at += line.len(),
            }
        }
        None
    }
}

fn parse_once(script: &str, deadline: Instant) -> Option<Tree> {
    thread_local! {
        static PARSER: RefCell<Parser> = {
            let mut parser = Parser::new();
            parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar fits");
            RefCell::new(parser)
        };
    }
    let mut in_time = |_: &ParseState| match Instant::now() < deadline {
        true => ControlFlow::Continue(()),
        false => ControlFlow::Break(()),
    };
    let mut read = |at: usize, _| script.as_bytes().get(at..).unwrap_or_default();
    PARSER.with_borrow_mut(|parser| {
        parser.reset();
        let options = ParseOptions::new().progress_callback(&mut in_time);
        parser.parse_with_options(&mut read, None, Some(options))
    })
}
