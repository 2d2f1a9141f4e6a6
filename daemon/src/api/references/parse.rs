//! Finding the `@` references in a person's words.

use std::collections::HashSet;
use std::ops::RangeInclusive;

const CLOSING: &[char] = &['.', ',', ';', ':', '!', '?', ')', ']', '}', '>', '"', '\'', '。', '，'];
const OPENING: &[char] = &['(', '[', '{', '"', '\'', ',', '（', '，', '：'];
/// A longer word is no path, and is not looked into.
const MAX_WORD_BYTES: usize = 4096;

/// What a reference names.
#[derive(Debug, PartialEq)]
pub enum Target {
    Path {
        /// The path without closing punctuation, and then with more and more of it.
        spellings: Vec<String>,
        lines: Option<RangeInclusive<usize>>,
    },
    Git(GitQuery),
}

/// What a reference asks of git.
#[derive(Debug, PartialEq)]
pub enum GitQuery {
    Unstaged,
    Staged,
    Commits(u32),
}

/// The first `limit` different references, each as it was written without the `@`. An `@` within a
/// word, an address or code in backticks is none.
pub fn references(words: &str, limit: usize) -> Vec<(String, Target)> {
    let (mut found, mut seen, mut in_fence) = (Vec::new(), HashSet::new(), false);
    for line in words.lines() {
        if line.trim_start().starts_with("```") && line.matches("```").count() == 1 {
            in_fence = !in_fence;
        }
        if in_fence || !line.contains('@') {
            continue;
        }
        let (mut at, mut previous, mut in_address) = (0, ' ', false);
        while let Some(c) = line[at..].chars().next() {
            at += c.len_utf8();
            let rest = &line[at..];
            in_address = !c.is_whitespace() && (in_address || rest.starts_with("://"));
            if c == '`' {
                let code = rest.trim_start_matches('`');
                at += rest.len() - code.len() + code.find('`').map_or(0, |end| end + 1);
            } else if c == '@'
                && !in_address
                && (previous.is_whitespace() || OPENING.contains(&previous))
                && let Some((length, target)) =
                    reference(hermes_proto::text::head(rest, MAX_WORD_BYTES))
            {
                at += length;
                if seen.insert(&rest[..length]) {
                    found.push((rest[..length].to_owned(), target));
                }
                if found.len() == limit {
                    return found;
                }
            }
            previous = c;
        }
    }
    found
}

/// Reads the reference at the start of `text`, and gives its length.
fn reference(text: &str) -> Option<(usize, Target)> {
    let body = ["file:", "folder:"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text);
    let prefix = text.len() - body.len();
    let word_of = |text: &'_ str| text.find(char::is_whitespace).unwrap_or(text.len());
    if let Some(quote) = body.chars().next().filter(|c| matches!(c, '"' | '\'' | '`')) {
        let (path, after) = body[1..].split_once(quote).filter(|(path, _)| !path.is_empty())?;
        let suffix = after[..word_of(after)].trim_end_matches(CLOSING);
        let (length, path, lines) = match split_lines(suffix) {
            ("", Some(lines)) => (suffix.len(), path, Some(lines)),
            _ => (0, split_lines(path).0, split_lines(path).1),
        };
        let length = text.len() - after.len() + length;
        return Some((length, Target::Path { spellings: vec![path.into()], lines }));
    }
    let word = &body[..word_of(body)];
    let name = match word.trim_end_matches(CLOSING) {
        "" if matches!(word, "." | "..") => word,
        name => name,
    };
    // Neither a hunk's `@@` nor a handle such as `@me@example.org` is a path.
    let is_address = name.contains("://") || (name.contains('@') && !name.contains('/'));
    if name.is_empty() || is_address {
        return None;
    }
    let commits = name.strip_prefix("git:").and_then(|count| count.parse().ok());
    let target = match (name, commits) {
        ("diff", _) if prefix == 0 => Target::Git(GitQuery::Unstaged),
        ("staged", _) if prefix == 0 => Target::Git(GitQuery::Staged),
        (_, Some(count)) if prefix == 0 => Target::Git(GitQuery::Commits(count)),
        _ => {
            let (path, lines) = split_lines(name);
            let ends = (name.len() + 1..=word.len()).filter(|_| lines.is_none()).take(4);
            let longer = ends.filter_map(|end| word.get(..end));
            let spellings = [path].into_iter().chain(longer).map(Into::into).collect();
            Target::Path { spellings, lines }
        }
    };
    Some((prefix + name.len(), target))
}

/// Splits off `:10`, `:10-25`, `:10-` or `#L10-L25`.
fn split_lines(name: &str) -> (&str, Option<RangeInclusive<usize>>) {
    let number = |text: &str| text.strip_prefix('L').unwrap_or(text).parse::<usize>().ok();
    let split = || {
        let (path, range) = name.rsplit_once([':', '#'])?;
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let last = if last.is_empty() { usize::MAX } else { number(last)? };
        Some((path, Some(number(first)?..=last)))
    };
    split().unwrap_or((name, None))
}
