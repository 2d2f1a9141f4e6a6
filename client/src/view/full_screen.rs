//! Drawing the whole window, on the terminal's alternate screen.

use std::fmt::Write;

use super::live;
use super::text::{self, Line};

/// What the terminal shows, so that a frame holds only the rows that changed.
#[derive(Default)]
pub struct DrawnFrame {
    rows: Vec<String>,
    cursor: String,
}

impl DrawnFrame {
    /// What to write so that the window shows `lines`.
    pub fn frame(&mut self, lines: Vec<Line>, cursor: Option<live::Position>) -> String {
        let ((width, _), color) = (live::size(), text::wants_color());
        let encode = |line| text::encode(&text::fit(line, width), color);
        let rows: Vec<_> = lines.into_iter().map(encode).collect();
        let show = |at: live::Position| format!("\x1b[{};{}H\x1b[?25h", at.row + 1, at.column + 1);
        let cursor = cursor.map(show).unwrap_or_default();
        if rows == self.rows && cursor == self.cursor {
            return String::new();
        }
        // With wrapping off, a character wider than we think cannot spill into the next row.
        let mut frame = String::from("\x1b[?2026h\x1b[?25l\x1b[?7l");
        for (at, row) in rows.iter().enumerate().filter(|(at, row)| self.rows.get(*at) != Some(row))
        {
            _ = write!(frame, "\x1b[{};1H\x1b[K{row}", at + 1);
        }
        _ = write!(frame, "\x1b[?7h{cursor}\x1b[?2026l");
        *self = Self { rows, cursor };
        frame
    }
}
