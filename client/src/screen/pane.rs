//! Rows of text that scroll in a part of the window, with a cursor if one is wanted.

use crossterm::event::KeyCode;

use super::widgets::{highlighted, indented, padded};
use crate::view::text::Line;

/// Where a pane stands in its rows.
#[derive(Default)]
pub struct ScrollPane {
    first: usize,
    /// The highlighted row. While there is one, the keys move it and the rows follow.
    pub cursor: Option<usize>,
    height: usize,
    /// How many rows from the start have been on the screen, without a gap.
    pub seen: usize,
}

impl ScrollPane {
    pub fn press(&mut self, key: KeyCode) {
        let page = self.height.saturating_sub(1).max(1) as isize;
        let step = match key {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp | KeyCode::Char('b') => -page,
            KeyCode::PageDown | KeyCode::Char(' ') => page,
            KeyCode::Home | KeyCode::Char('g') => -isize::MAX,
            KeyCode::End | KeyCode::Char('G') => isize::MAX,
            _ => return,
        };
        let moved = self.cursor.as_mut().unwrap_or(&mut self.first);
        *moved = moved.saturating_add_signed(step);
    }

    /// Goes back to the first row that has not been seen, if the pane is past it.
    pub fn show_unseen(&mut self) {
        (self.first, self.cursor) = (self.first.min(self.seen), None);
    }

    pub fn first(&self) -> usize {
        self.first
    }

    /// The rows in view, and a note on how many lie below them.
    pub fn view(&mut self, rows: &[Line], width: usize, height: usize) -> (Vec<Line>, String) {
        self.height = height;
        if let Some(cursor) = &mut self.cursor {
            *cursor = (*cursor).min(rows.len().saturating_sub(1));
            self.first = self.first.min(*cursor).max((*cursor + 1).saturating_sub(height));
        }
        self.first = self.first.min(rows.len().saturating_sub(height));
        let end = rows.len().min(self.first + height);
        if self.first <= self.seen {
            self.seen = self.seen.max(end);
        }
        let shown = (self.first..end).map(|at| match indented(rows[at].clone()) {
            row if self.cursor == Some(at) => highlighted(padded(row, width)),
            row => row,
        });
        let below = match rows.len() - end {
            0 => String::new(),
            more => format!("{more} more: PgDn"),
        };
        (shown.collect(), below)
    }
}
