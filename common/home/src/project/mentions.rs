//! `@path` in a file of rules or in a command's template, which brings another file along.

use std::path::{Path, PathBuf};

use super::files::is_private;
use super::{Cause, Project};
use crate::expand_tilde;

const MAX_MENTIONS: usize = 200;

/// Each line of a Markdown text with its line end, and whether it belongs to a fenced block.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let mut open: Option<(char, usize)> = None;
    text.split_inclusive('\n').map(move |line| {
        let start = line.trim();
        let fence =
            start.chars().next().filter(|mark| matches!(mark, '`' | '~')).and_then(|mark| {
                let info = start.trim_start_matches(mark);
                let length = start.len() - info.len();
                (length >= 3 && !info.contains('`')).then_some((mark, length, info.is_empty()))
            });
        let was_open = open.is_some();
        open = match (open, fence) {
            (None, Some((mark, length, _))) => Some((mark, length)),
            (Some(opening), Some((mark, length, true)))
                if opening.0 == mark && length >= opening.1 =>
            {
                None
            }
            _ => open,
        };
        (line, was_open || open.is_some())
    })
}

/// The words after each `@` that starts a word outside code.
pub(super) fn mentions(text: &str) -> Vec<String> {
    let prose = lines(text).filter(|(line, is_fenced)| !is_fenced && line.contains('@'));
    let mut found = Vec::new();
    for part in prose.flat_map(|(line, _)| line.split('`').step_by(2)) {
        for word in part.replace("\\ ", "\0").split_whitespace() {
            let Some(word) = word.trim_start_matches(['(', '*', '"']).strip_prefix('@') else {
                continue;
            };
            let word = word.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '*', '"']);
            let word = word.split('#').next().unwrap_or(word).replace('\0', " ");
            if !word.is_empty() && found.len() < MAX_MENTIONS && !found.contains(&word) {
                found.push(word);
            }
        }
    }
    found
}

impl Project<'_> {
    /// The real path of the file or folder that a mention in `file` names, from the first folder that has it.
    pub(super) fn locate(&self, file: &Path, mention: &str, from: &[&Path]) -> Option<PathBuf> {
        let named = expand_tilde(mention, None);
        let mut found = from.iter().filter_map(|folder| folder.join(&named).canonicalize().ok());
        let Some(real) = found.next() else {
            // Anything else that follows an `@` is more likely a package or a person.
            if mention.ends_with(".md") {
                self.pass_over(file, Cause::Unused, format!("there is no file @{mention}"));
            }
            return None;
        };
        if is_private(&real) {
            self.pass_over(file, Cause::Unused, format!("@{mention} may hold secrets"));
            return None;
        }
        Some(real)
    }

    pub(super) fn may_import(&self, file: &Path, mention: &str, real: &Path) -> bool {
        self.may_lead(file, real, &format!("@{mention} lies outside the project"))
    }
}
