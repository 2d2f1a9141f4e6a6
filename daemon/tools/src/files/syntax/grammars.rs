//! The syntax errors of source code, by tree-sitter's grammars.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, ParseState, Parser};

use super::{SyntaxError, gaps, python};

/// The time for all the files of one call.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ERRORS: usize = 100;

/// A language whose syntax can be checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Grammar {
    Bash,
    Go,
    Python,
    Rust,
    /// It reads JavaScript too, which saves a grammar.
    Tsx,
    TypeScript,
}

pub fn deadline() -> Instant {
    Instant::now() + TIMEOUT
}

impl Grammar {
    pub fn of(extension: &str, text: &str) -> Option<Self> {
        let interpreter = || {
            let mut words = text.lines().next()?.strip_prefix("#!")?.split_whitespace();
            let word = words.find(|word| !word.ends_with("env") && !word.starts_with('-'))?;
            Path::new(word).file_stem()?.to_str()
        };
        let kind = match extension {
            "" | "sh" => interpreter().unwrap_or(extension),
            _ => extension,
        };
        Some(match kind {
            "sh" | "bash" | "dash" => Self::Bash,
            "go" => Self::Go,
            "py" | "pyi" | "python" | "python3" => Self::Python,
            "rs" => Self::Rust,
            "js" | "jsx" | "mjs" | "cjs" | "tsx" | "node" => Self::Tsx,
            "ts" | "mts" | "cts" => Self::TypeScript,
            _ => return None,
        })
    }

    /// None if parsing took too long.
    pub(super) fn errors(self, text: &str, deadline: Instant) -> Option<Vec<SyntaxError>> {
        let errors = self.errors_as_written(text, deadline)?;
        let bridged = (!errors.is_empty()).then(|| gaps::bridged(self, text));
        match bridged.filter(|bridged| bridged != text) {
            Some(bridged) => self.errors_as_written(&bridged, deadline),
            None => Some(errors),
        }
    }

    fn errors_as_written(self, text: &str, deadline: Instant) -> Option<Vec<SyntaxError>> {
        let language = match self {
            Self::Bash => tree_sitter_bash::LANGUAGE,
            Self::Go => tree_sitter_go::LANGUAGE,
            Self::Python => tree_sitter_python::LANGUAGE,
            Self::Rust => tree_sitter_rust::LANGUAGE,
            Self::Tsx => tree_sitter_typescript::LANGUAGE_TSX,
            Self::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
        };
        let mut parser = Parser::new();
        parser.set_language(&language.into()).ok()?;
        let mut in_time = |_: &ParseState| match Instant::now() < deadline {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        };
        // Some grammars want the last line ended.
        let ended = format!("{text}\n");
        let mut read = |at: usize, _| ended.as_bytes().get(at..).unwrap_or_default();
        let options = ParseOptions::new().progress_callback(&mut in_time);
        let tree = parser.parse_with_options(&mut read, None, Some(options))?;
        // The grammar fails on many ordinary here-documents, which the guard's reader lifts out.
        if self == Self::Bash && tree.root_node().has_error() {
            let (_, lifted) = crate::guard::syntax::parse(&ended, &mut Vec::new(), deadline)?;
            if !lifted.root_node().has_error() {
                return Some(Vec::new());
            }
        }

        let (mut errors, mut open) = (Vec::new(), vec![(tree.root_node(), false)]);
        let lines = text.lines().count();
        let at =
            |node: Node, cause: String| SyntaxError { line: node.start_position().row + 1, cause };
        while let Some((node, in_brackets)) = open.pop().filter(|_| errors.len() < MAX_ERRORS) {
            if node.is_missing() {
                errors.push(at(node, format!("`{}` seems to be missing", node.kind())));
            } else if node.is_error() {
                let cause = match lines.min(node.end_position().row + 1) {
                    last if last > node.start_position().row + 1 => {
                        format!("the code from here to line {last} may have a syntax error")
                    }
                    _ => "this line may have a syntax error".into(),
                };
                errors.push(at(node, cause));
            } else if node.has_error() || self == Self::Python {
                let children = Vec::from_iter(node.children(&mut node.walk()));
                if self == Self::Python && !node.has_error() {
                    let error = python::error(node, &children, &ended, in_brackets);
                    errors.extend(error.map(|(it, why)| at(it, why.into())));
                }
                let in_brackets =
                    in_brackets || children.iter().any(|it| matches!(it.kind(), "(" | "[" | "{"));
                let is_block = |it: &Node| it.kind() == "block";
                open.extend(
                    children.into_iter().rev().map(|it| (it, in_brackets && !is_block(&it))),
                );
            }
        }
        Some(errors)
    }
}
