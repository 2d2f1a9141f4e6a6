//! The body of a private key in PEM or OpenPGP armor, also where each line has a prefix from `grep`
//! or `diff`, or stands in a string of a program. Text that only mentions the markers is left alone.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::{SecretScan, SecretSpan};

pub const NAME: &str = "private-key";

/// This length is below that of a full line of any key, and above that of names in code.
const FULL_LINE: usize = 40;
const HEADERS: [&str; 4] = ["Proc-Type:", "DEK-Info:", "Version:", "Comment:"];

static MARKER: LazyLock<Finder> = LazyLock::new(|| Finder::new("PRIVATE KEY"));

/// Whether a scan is inside a private key at the start of a line.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum KeyState {
    #[default]
    Outside,
    /// A `BEGIN` marker had more text on its line, as in code that looks for it.
    Mentioned,
    Inside,
}

pub fn find(text: &[u8], state: &mut KeyState, scan: &mut SecretScan) {
    let mut start = 0;
    loop {
        if *state == KeyState::Outside {
            let Some(marker) = MARKER.find(&text[start..]) else { return };
            start += memchr::memrchr(b'\n', &text[start..start + marker]).map_or(0, |at| at + 1);
        }
        let end = memchr::memchr(b'\n', &text[start..]).map(|at| start + at);
        let line = &text[start..end.unwrap_or(text.len())];
        let mut mask = |range: Range<usize>| {
            scan.spans
                .push(SecretSpan { range: start + range.start..start + range.end, name: NAME });
        };
        let (mut next, mut open) = (KeyState::Outside, (*state != KeyState::Outside).then_some(0));
        if *state != KeyState::Outside {
            next = body_line(line, *state, &mut mask);
        }
        for after in MARKER.find_iter(line).filter_map(|at| after_first_marker(line, at)) {
            next = rest_of_line(line, after, &mut mask);
            open = open.or(Some(after));
        }
        let Some(end) = end else {
            return open.into_iter().for_each(|at| scan.open_at(start + at));
        };
        (*state, start) = (next, end + 1);
    }
}

fn after_first_marker(line: &[u8], at: usize) -> Option<usize> {
    let kind = line[..at]
        .iter()
        .rev()
        .take(40)
        .take_while(|c| matches!(c, b'A'..=b'Z' | b'0'..=b'9' | b' '));
    let dashes = at - kind.count();
    let begins = line[..dashes].ends_with(b"-----") && line[dashes..].starts_with(b"BEGIN ");
    let ends = ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"];
    let end = ends.iter().find(|end| begins && line[at..].starts_with(end.as_bytes()))?;
    Some(at + end.len())
}

/// A whole key may follow its marker, with spaces or `\n` for its line ends.
fn rest_of_line(line: &[u8], after: usize, mask: &mut impl FnMut(Range<usize>)) -> KeyState {
    let rest = &line[after..];
    if rest.trim_ascii().is_empty() {
        return KeyState::Inside;
    }
    let is_inner = |at: &usize| {
        (is_base64(rest[*at]) || b" \\:,-".contains(&rest[*at]))
            && !rest[*at..].starts_with(b"-----")
    };
    let inner = &rest[..(0..rest.len()).take_while(is_inner).count()];
    let longest = inner.split(|&c| !is_base64(c)).map(<[u8]>::len).max().unwrap_or(0);
    let is_closed = rest[inner.len()..].starts_with(b"-----END");
    if longest >= FULL_LINE
        || (is_closed && longest >= if inner.starts_with(b"\\") { 5 } else { 16 })
    {
        let lead = inner.len() - inner.trim_ascii_start().len();
        // A backslash at the end belongs to the quote that follows it.
        let body = inner.trim_ascii();
        let escapes = body.iter().rev().take_while(|&&c| c == b'\\').count();
        mask(after + lead..after + lead + body.len() - escapes);
    }
    if is_closed { KeyState::Outside } else { KeyState::Mentioned }
}

fn body_line(line: &[u8], state: KeyState, mask: &mut impl FnMut(Range<usize>)) -> KeyState {
    let holds = |part: &str| memchr::memmem::find(line, part.as_bytes());
    if HEADERS.iter().any(|header| holds(header).is_some()) {
        return state;
    }
    let last_marker = holds("-----END");
    let mut text = &line[..last_marker.unwrap_or(line.len())];
    let endings = ["\\n", "\\r", " +", " ", "\t", "\r", "\"", "'", "`", ",", ";", "\\", "$"];
    while let Some(rest) = endings.iter().find_map(|end| text.strip_suffix(end.as_bytes())) {
        text = rest;
    }
    let length = text.iter().rev().take_while(|&&c| is_base64(c) || c == b'-' || c == b'_').count();
    let (prefix, run) = text.split_at(text.len() - length);
    let stands_alone = prefix.last().is_none_or(|last| b":|\t\"'".contains(last))
        || !prefix.iter().any(u8::is_ascii_alphabetic);
    let is_full =
        run.iter().filter(|&&c| is_base64(c)).count() >= FULL_LINE && !run[1..].contains(&b'_');
    let is_short = state == KeyState::Inside && stands_alone && last_marker.is_none();
    let is_body = run.iter().any(u8::is_ascii_alphanumeric) && (is_full || is_short);
    if is_body {
        mask(prefix.len()..text.len());
    }
    match last_marker {
        None if is_body => KeyState::Inside,
        // A blank line follows the headers.
        None if run.len() <= 1 && stands_alone => state,
        _ => KeyState::Outside,
    }
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}
