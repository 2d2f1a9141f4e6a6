//! Diffs as coloured lines: what goes is red, and what comes is green with its syntax colours.

use hermes_proto::event::FileEdit;

use super::code::Highlighter;
use super::text::{self, BAD, BOLD, DIM, GOOD, Line, PLAIN, span};

/// Colours a unified diff. Each file's language is that of the path in its header.
pub fn render(patch: &str) -> Vec<Line> {
    let (mut path, mut code, mut rows) = ("", Highlighter::new(""), Vec::new());
    let mut lines = patch.lines().peekable();
    while let Some(line) = lines.next() {
        // A removed line may start with two dashes too, but no `+++` follows it.
        if line.starts_with("--- ")
            && let Some(new) = lines.next_if(|next| next.starts_with("+++ "))
        {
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
