//! A region at the bottom of the terminal that is drawn again and again, below lines that are
//! printed once and scroll away as any output does. It never asks the terminal where its cursor is.

use std::fmt::Write;

use super::text::{self, Line};

/// The region as it was last drawn, from which the next frame is computed.
pub struct LiveRegion {
    color: bool,
    /// Each row on the screen, encoded, with its width.
    drawn: Vec<(String, usize)>,
    cursor: Position,
    columns: usize,
}

/// A cell on the screen, counted from zero.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Position {
    pub row: usize,
    pub column: usize,
}

/// The terminal's columns and rows, or 80 by 24 if they are unknown.
pub fn size() -> (usize, usize) {
    match crossterm::terminal::window_size() {
        Ok(size) if size.columns > 0 && size.rows > 0 => (size.columns.into(), size.rows.into()),
        _ => (80, 24),
    }
}

impl Default for LiveRegion {
    fn default() -> Self {
        let (drawn, cursor, columns) = Default::default();
        Self { color: text::wants_color(), drawn, cursor, columns }
    }
}

impl LiveRegion {
    /// What to write so that `printed` follows earlier output, and `region` stands below it with
    /// the cursor in it. The region must not be taller than the window.
    pub fn frame(&mut self, printed: &[Line], region: Vec<Line>, cursor: Position) -> String {
        let (columns, _) = size();
        let encode = |row| {
            let row = text::fit(row, columns);
            (text::encode(&row, self.color), row.width())
        };
        let mut rows: Vec<_> = region.into_iter().map(encode).collect();
        rows.resize(rows.len().max(cursor.row + 1), Default::default());
        let afresh =
            !printed.is_empty() || columns != self.columns || rows.len() < self.drawn.len();
        if !afresh && rows == self.drawn && cursor == self.cursor {
            return String::new();
        }

        // Terminals that know mode 2026 show the frame all at once.
        let mut frame = String::from("\x1b[?2026h\x1b[?25l\r");
        move_up(&mut frame, self.rows_above_cursor(columns));
        if afresh {
            // Clearing starts at the second column, since tmux copies the screen to its history
            // when all of it is cleared.
            frame.push_str(" \x1b[J\r");
            self.drawn.clear();
        }
        for line in printed {
            _ = write!(frame, "{}\r\n", text::encode(line, self.color));
        }
        // With wrapping off, a character wider than we think cannot add a row.
        frame.push_str("\x1b[?7l");
        for (at, row) in rows.iter().enumerate() {
            frame.push_str(if at == 0 { "" } else { "\r\n" });
            if self.drawn.get(at) != Some(row) {
                _ = write!(frame, "\x1b[K{}", row.0);
            }
        }
        move_up(&mut frame, rows.len() - 1 - cursor.row);
        _ = write!(frame, "\x1b[?7h\x1b[{}G\x1b[?25h\x1b[?2026l", cursor.column + 1);
        (self.drawn, self.cursor, self.columns) = (rows, cursor, columns);
        frame
    }

    /// What to write to print `printed`, and leave the cursor below it with no region.
    pub fn close(&mut self, printed: &[Line]) -> String {
        self.frame(printed, Vec::new(), Position::default())
    }

    fn rows_above_cursor(&self, columns: usize) -> usize {
        // Nearly all terminals fold long rows when the window narrows; these two cut them.
        let cuts = || {
            std::env::var_os("XTERM_VERSION").is_some() && std::env::var_os("TMUX").is_none()
                || std::env::var_os("TERM").is_some_and(|term| term == "linux")
        };
        if columns >= self.columns || cuts() {
            return self.cursor.row;
        }
        let above = self.drawn.iter().take(self.cursor.row);
        let folded: usize = above.map(|(_, width)| width.div_ceil(columns).max(1)).sum();
        folded + self.cursor.column / columns
    }
}

fn move_up(frame: &mut String, rows: usize) {
    if rows > 0 {
        _ = write!(frame, "\x1b[{rows}A");
    }
}
