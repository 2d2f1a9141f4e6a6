//! Ranking paths by how well they fit a few typed letters. It is ours, since the crates for this are
//! either slow among 100,000 paths or under another licence.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

/// Paths in one block of memory, with what lets a query pass over most of them unread.
#[derive(Default)]
pub struct PathList {
    text: String,
    entries: Vec<PathEntry>,
}

struct PathEntry {
    start: u32,
    /// Where its last part starts.
    name: u32,
    end: u32,
    /// One bit for each kind of byte that it has.
    letters: u64,
}

/// A query in both cases, so that the loops over paths need convert nothing.
struct Query<'a> {
    small: &'a [u8],
    capital: &'a [u8],
}

impl PathList {
    pub fn push(&mut self, path: &str) {
        let start = self.text.len() as u32;
        let name = start + path.trim_end_matches('/').rfind('/').map_or(0, |at| at as u32 + 1);
        self.text += path;
        let end = self.text.len() as u32;
        self.entries.push(PathEntry { start, name, end, letters: letters(path.as_bytes()) });
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }
}

fn letters(text: &[u8]) -> u64 {
    let mut bits = 0;
    for byte in text {
        bits |= 1
            << match *byte {
                b'a'..=b'z' => byte - b'a',
                b'A'..=b'Z' => byte - b'A',
                b'0'..=b'9' => byte - b'0' + 26,
                other => other % 28 + 36,
            };
    }
    bits
}

/// The best `limit` paths. The case of ASCII letters does not count.
pub fn best(lists: &[Arc<PathList>], query: &str, limit: usize) -> Vec<String> {
    let query = query.strip_prefix("./").unwrap_or(query).to_ascii_lowercase();
    let capitals = query.to_ascii_uppercase();
    let query = &Query { small: query.as_bytes(), capital: capitals.as_bytes() };
    let (wanted, ceiling) = (letters(query.small), ceiling(query.small));
    let (mut worst_first, mut floor) = (BinaryHeap::new(), i32::MIN);
    for list in lists {
        for entry in &list.entries {
            let (start, end) = (entry.start as usize, entry.end as usize);
            let length = (end - start) as i32;
            if entry.letters & wanted != wanted || ceiling - length <= floor {
                continue;
            }
            let path = &list.text[start..end];
            let Some(fit) = fit(path.as_bytes(), entry.name as usize - start, query) else {
                continue;
            };
            if fit - length > floor {
                worst_first.push((Reverse(fit - length), path));
                if worst_first.len() > limit {
                    worst_first.pop();
                    floor = worst_first.peek().map_or(i32::MAX, |(Reverse(score), _)| *score);
                }
            }
        }
    }
    worst_first.into_sorted_vec().into_iter().map(|(_, path)| path.to_owned()).collect()
}

const AT_WORD_START: i32 = 16;
const ADJACENT: i32 = 24;
const IN_NAME: i32 = 8;
const WHOLE_NAME: i32 = 32;
/// What lies directly in the folder that the query names comes before all else.
const IN_NAMED_FOLDER: i32 = 1000;

fn names_folder(query: &[u8]) -> bool {
    matches!(query, [] | [.., b'/'])
}

/// No path fits better than this.
fn ceiling(query: &[u8]) -> i32 {
    let bonus = if names_folder(query) { IN_NAMED_FOLDER } else { WHOLE_NAME };
    query.len() as i32 * (AT_WORD_START + ADJACENT + IN_NAME) + bonus
}

/// Scores the path, whose last part starts at `name`, if it has the query's bytes in order.
fn fit(path: &[u8], name: usize, both: &Query<'_>) -> Option<i32> {
    let (query, capital) = (both.small, both.capital);
    if names_folder(query) && path.len() >= query.len() {
        let is_inside = path[..query.len()].eq_ignore_ascii_case(query);
        if is_inside && path.len() == query.len() {
            return None;
        } else if is_inside && name == query.len() {
            // Their lengths cancel out, so that they come in the order of their names, hidden ones last.
            let is_hidden = path[name] == b'.';
            let length = (path.len() as i32).min(IN_NAMED_FOLDER / 2);
            return Some(ceiling(query) - IN_NAMED_FOLDER / 2 + length - i32::from(is_hidden));
        }
    }
    // Going backwards favours the file's name. Going forwards from there finds its first letters.
    let (mut at, mut left) = (path.len(), query.len());
    while left > 0 {
        left -= 1;
        let (small, capital) = (query[left], capital[left]);
        while at > 0 && path[at - 1] != small && path[at - 1] != capital {
            at -= 1;
        }
        at = at.checked_sub(1)?;
    }
    let tight = score_from(path, name, both, at);
    let from_name = if at > name { score_from(path, name, both, name) } else { 0 };
    Some(tight.max(from_name))
}

fn score_from(path: &[u8], name: usize, both: &Query<'_>, mut at: usize) -> i32 {
    let (query, capital) = (both.small, both.capital);
    let (mut score, mut matched, mut run) = (0, 0, 0);
    while matched < query.len() && at < path.len() {
        if path[at] == query[matched] || path[at] == capital[matched] {
            let before = if at == 0 { b'/' } else { path[at - 1] };
            let starts_word = !before.is_ascii_alphanumeric()
                || (before.is_ascii_lowercase() && path[at].is_ascii_uppercase());
            score += i32::from(starts_word) * AT_WORD_START
                + i32::from(run > 0) * ADJACENT
                + i32::from(at >= name) * IN_NAME;
            (matched, run) = (matched + 1, run + 1);
        } else {
            run = 0;
        }
        at += 1;
    }
    let is_whole = run > 0 && at - run <= name && matches!(path.get(at), None | Some(b'.' | b'/'));
    score + i32::from(is_whole && at > name) * WHOLE_NAME
}
