//! Diffs as coloured lines: what goes is red, and what comes is green with its syntax colours.

use std::sync::Arc;

use hermes_proto::event::FileEdit;
use hermes_proto::methods::Diff;

use super::code::Highlighter;
use super::text::{self, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, span};

/// Colours a unified diff. Each file's language is that of the path in its header.
pub fn render(patch: &str) -> Vec<Line> {
    let (mut path, mut code, mut rows) = ("", Highlighter::new(""), Vec::new());
    for (line, header) in with_headers(patch) {
        if let Some(new) = header {
            path = new[4..].split('\t').next().unwrap_or_default().trim_matches('"');
            code = Highlighter::new(path);
            rows.extend([text::line(line, DIM), text::line(new, BOLD)]);
        } else if line.starts_with("@@") {
            code = Highlighter::new(path);
            rows.push(text::line(line, DIM));
        } else {
            rows.push(row(line, &mut code));
        }
    }
    rows
}

/// Yields a patch's lines. The `---` line of a file's header comes with its `+++` line.
fn with_headers(patch: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let (mut lines, mut new_left) = (patch.lines().peekable(), 0_usize);
    std::iter::from_fn(move || {
        let line = lines.next()?;
        // While a hunk has new lines to come, `+++` starts an added line.
        let may_be_header = new_left == 0 && line.starts_with("--- ");
        if let Some(ranges) = line.strip_prefix("@@ ") {
            let range = ranges.split(' ').take(2).find(|range| range.starts_with('+'));
            let length = range.map(|range| range.split_once(',').map_or("1", |(_, it)| it));
            new_left = length.and_then(|length| length.parse().ok()).unwrap_or(0);
        } else if !line.starts_with(['-', '\\']) {
            new_left = new_left.saturating_sub(1);
        }
        Some((line, lines.next_if(|next| may_be_header && next.starts_with("+++ "))))
    })
}

/// Like [`render`], with each line's number in the new file, or for a removed line in the old one.
pub fn render_numbered(patch: &str) -> Vec<Line> {
    let numbers = line_numbers(patch);
    let digits = numbers.iter().flatten().max().map_or(0, |last| last.to_string().len());
    let numbered = |(mut row, number): (Line, Option<usize>)| {
        if let Some(number) = number {
            row.spans.insert(0, span(format!("{number:>digits$} "), DIM));
        }
        row
    };
    render(patch).into_iter().zip(numbers).map(numbered).collect()
}

/// Returns a number for each line of a hunk, and `None` for each header.
fn line_numbers(patch: &str) -> Vec<Option<usize>> {
    let (mut old, mut new, mut numbers) = (1, 1, Vec::new());
    for (line, header) in with_headers(patch) {
        if header.is_some() {
            (old, new) = (1, 1);
            numbers.extend([None, None]);
            continue;
        }
        let sign = line.chars().next().filter(|sign| "+- ".contains(*sign));
        numbers.push(sign.map(|sign| if sign == '-' { old } else { new }));
        old += usize::from(matches!(sign, Some('-' | ' ')));
        new += usize::from(matches!(sign, Some('+' | ' ')));
        if let Some(ranges) = line.strip_prefix("@@ ") {
            let start = |sign: char| {
                let range = ranges.split(' ').take(2).find_map(|it| it.strip_prefix(sign))?;
                range.split(',').next()?.parse::<u32>().ok().map(|it| it as usize)
            };
            new = start('+').unwrap_or(new);
            old = start('-').unwrap_or(new);
        }
    }
    numbers
}

fn row(line: &str, code: &mut Highlighter) -> Line {
    let (sign, base) = match line.as_bytes().first() {
        Some(b'+') => ("+", GOOD),
        Some(b' ') => (" ", PLAIN),
        Some(b'-') => return text::line(line, BAD),
        _ => return text::line(line, DIM),
    };
    let mut row: Line = [span(sign, base)].into_iter().chain(code.line(&line[1..], base)).collect();
    if base == PLAIN {
        row.spans.iter_mut().for_each(|span| span.style = span.style.patch(DIM));
    }
    row
}

/// Makes a unified diff of the edits to one file.
pub fn of_edits(edits: &[FileEdit]) -> String {
    let Some(path) = edits.first().map(|edit| edit.path.display()) else { return String::new() };
    let mut patch = format!("--- {path}\n+++ {path}\n");
    for edit in edits {
        let old = Vec::from_iter(edit.old_text.iter().flat_map(|text| text.lines()));
        let new = Vec::from_iter(edit.new_text.lines());
        let start = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
        let from_end = old[start..].iter().rev().zip(new[start..].iter().rev());
        let end = from_end.take_while(|(a, b)| a == b).count();
        if edit.old_text.is_some() {
            patch += &format!("@@ +{},{} @@\n", edit.line, new.len());
        }
        for (sign, lines) in [
            (" ", &new[..start]),
            ("-", &old[start..old.len() - end]),
            ("+", &new[start..new.len() - end]),
            (" ", &new[new.len() - end..]),
        ] {
            patch.extend(lines.iter().flat_map(|line| [sign, line, "\n"]));
        }
    }
    patch
}

/// A line of a file, as a diff shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct DiffLine {
    pub path: Arc<str>,
    /// Its number in the new file, or for a removed line in the old one.
    pub number: usize,
    /// With the sign before it.
    pub text: String,
}

/// A diff's rows at one width, each with the line of a file that it shows, if any.
pub fn rows(diff: &Diff, width: usize) -> Vec<(Line, Option<DiffLine>)> {
    let mut rows = Vec::new();
    let (first, rest) = (Line::default(), text::line(" ↪", DIM));
    for part in &diff.parts {
        let files = part.files.iter().map(|file| text::line(super::changes::row(file), PLAIN));
        rows.extend(files.map(|line| (line, None)));
        for (line, place) in render(&part.patch).into_iter().zip(places(&part.patch)) {
            let folded = match line.width() > width {
                true => text::fold(&line, width, &first, &rest),
                false => vec![line],
            };
            rows.extend(folded.into_iter().map(|row| (row, place.clone())));
        }
    }
    let mut notes = diff.notes.clone();
    if rows.is_empty() {
        notes.insert(0, "No file is changed.".into());
    } else if diff.truncated {
        notes.insert(0, "Some patches are left out, past 2 MiB in all.".into());
    }
    let notes = notes.iter().flat_map(|note| text::marked(span("", PLAIN), note, WARN, width));
    notes.map(|line| (line, None)).chain(rows).collect()
}

/// For each line of a patch, the line of a file that it shows.
fn places(patch: &str) -> Vec<Option<DiffLine>> {
    let (mut path, mut old, mut new) = (Arc::<str>::from(""), 0..0, 0..0);
    let range = |word: &str| {
        let (start, length) = word.get(1..)?.split_once(',').unwrap_or((&word[1..], "1"));
        let start: usize = start.parse().ok()?;
        Some(start..start + length.parse::<usize>().ok()?)
    };
    let place = |line: &str| {
        // The counts say where a hunk ends, since a line in it may look like a header.
        let number = match line.as_bytes().first() {
            _ if old.is_empty() && new.is_empty() => None,
            Some(b'-') => old.next(),
            Some(b'+') => new.next(),
            Some(b'\\') => return None,
            _ => old.next().and(new.next()),
        };
        if let Some(number) = number {
            return Some(DiffLine { path: path.clone(), number, text: line.into() });
        }
        if let Some(ranges) = line.strip_prefix("@@ ") {
            let mut ranges = ranges.split(' ').map(|word| range(word).unwrap_or(0..0));
            (old, new) = (ranges.next()?, ranges.next()?);
        } else if let Some(name) = line.strip_prefix("--- ").or(line.strip_prefix("+++ ")) {
            let name = name.split('\t').next()?.trim_matches('"');
            path = name.strip_prefix("a/").or(name.strip_prefix("b/"))?.into();
        }
        None
    };
    patch.lines().map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_and_an_added_line_that_look_like_a_header_are_numbered() {
        let patch = "--- a/x\n+++ b/x\n@@ -7 +9 @@\n--- x\n+++ y\n--- a/z\n+++ b/z\n";
        assert_eq!(line_numbers(patch), [None, None, None, Some(7), Some(9), None, None]);
    }

    #[test]
    fn each_line_of_a_hunk_has_its_file_and_number_even_if_it_looks_like_a_header() {
        let patch = "--- a/x.sql\n+++ b/x.sql\n@@ -7,2 +9,2 @@\n same\n--- a/old\n+++ b/new\n\
                     --- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-last\n\\ No newline at end of file\n";
        let found = places(patch).into_iter().flatten();
        let found = Vec::from_iter(found.map(|it| format!("{}:{}", it.path, it.number)));
        assert_eq!(found, ["x.sql:9", "x.sql:8", "x.sql:10", "gone:1"]);
        assert_eq!(places(patch).len(), render(patch).len());
    }
}
