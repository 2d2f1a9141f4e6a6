//! The parts that every full screen is drawn with.

use anyhow::Result;
use hermes_proto::text::one_line;
use ratatui::style::{Modifier, Style};

use crate::view::live::Position;
use crate::view::text::{self, ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, span};

pub const NEEDS_YOU: Style = WARN.add_modifier(Modifier::BOLD);

/// The lines of the whole window, and where the cursor stands if a line is being typed.
pub type Frame = (Vec<Line>, Option<Position>);

pub fn highlighted(line: Line) -> Line {
    line.into_iter().map(|span| span.style(ACCENT.add_modifier(Modifier::REVERSED))).collect()
}

pub fn indented(line: Line) -> Line {
    [span(" ", PLAIN)].into_iter().chain(line).collect()
}

pub fn rule(title: Line, note: &str, width: usize) -> Line {
    let note = span(if note.is_empty() { String::new() } else { format!(" {note} ─") }, DIM);
    let mut line = text::line("─ ", DIM);
    line.extend(text::fit(title, width.saturating_sub(note.width() + 4)));
    let rest = width.saturating_sub(line.width() + note.width() + 1);
    line.extend([span(format!(" {}", "─".repeat(rest)), DIM), note]);
    line
}

/// Lists as many of the keys as fit in `width`.
pub fn hints(keys: &[(&str, &str)], width: usize) -> Line {
    let mut line = Line::default();
    for (key, meaning) in keys {
        let style = if meaning.ends_with("answer") { NEEDS_YOU } else { ACCENT.patch(BOLD) };
        let hint = [span(format!(" {key}"), style), span(format!(" {meaning} "), DIM)];
        if line.width() + hint[0].width() + hint[1].width() > width {
            break;
        }
        line.extend(hint);
    }
    line
}

/// Cuts or pads the line to exactly `width` columns.
pub fn padded(line: Line, width: usize) -> Line {
    let mut line = text::fit(line, width);
    line.push_span(span(" ".repeat(width.saturating_sub(line.width())), PLAIN));
    line
}

/// The page that lists each key with what it does.
pub fn help(keys: &[(&str, &str)], width: usize) -> Vec<Line> {
    let entry = |(key, meaning): &(&str, &str)| {
        text::marked(span(format!(" {key:<10}"), ACCENT.patch(BOLD)), meaning, PLAIN, width)
    };
    let heading = rule(text::line("Keys", BOLD), "", width);
    [heading].into_iter().chain(keys.iter().flat_map(entry)).collect()
}

/// What an action has done, or why it failed.
pub fn outcome(outcome: Result<String>) -> Line {
    match outcome {
        Ok(done) => text::line(done, GOOD),
        Err(error) => text::line(one_line(&format!("{error:#}"), 500), BAD),
    }
}

/// A message for the foot of a screen, on at most three rows.
pub fn message(line: &Line, width: usize) -> Vec<Line> {
    let margin = text::line(" ", PLAIN);
    text::wrap(line, width, &margin, &margin).into_iter().take(3).collect()
}

/// Puts the footer at the bottom of the window, below as much of the body as fits.
pub fn stack(mut body: Vec<Line>, (footer, cursor): Frame, height: usize) -> Frame {
    body.resize(height.saturating_sub(footer.len()), Line::default());
    let cursor = cursor.map(|at| Position { row: at.row + body.len(), ..at });
    body.extend(footer);
    body.truncate(height);
    (body, cursor)
}
