//! The text being typed, and its cursor.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::view::live::Position;
use crate::view::text::{PLAIN, span};

/// A text buffer with a cursor and Emacs-style editing.
#[derive(Default)]
pub struct LineEditor {
    text: String,
    /// A byte offset, always on a grapheme boundary.
    cursor: usize,
    /// The last deleted text, which Ctrl-Y puts back.
    killed: String,
}

/// A place, relative to the cursor, to move or delete to.
#[derive(Clone, Copy)]
pub enum Motion {
    Left,
    Right,
    WordLeft,
    WordRight,
    LineStart,
    LineEnd,
}

impl LineEditor {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn cursor(&self) -> usize {
        self.cursor
    }

    /// Sets the text, with the cursor `bytes_after` before its end.
    pub fn set_around(&mut self, text: String, bytes_after: usize) {
        (self.cursor, self.text) = (text.len() - bytes_after, text);
    }

    pub fn set(&mut self, text: String) {
        (self.cursor, self.text) = (text.len(), text);
    }

    pub fn take(&mut self) -> String {
        self.cursor = 0;
        std::mem::take(&mut self.text)
    }

    /// Empties the editor, and keeps the text for Ctrl-Y.
    pub fn clear(&mut self) {
        self.killed = self.take();
    }

    pub fn insert(&mut self, text: &str) {
        self.text.insert_str(self.cursor, text);
        self.cursor += text.len();
    }

    pub fn yank(&mut self) {
        self.insert(&self.killed.clone());
    }

    pub fn move_cursor(&mut self, motion: Motion) {
        self.cursor = self.target(motion);
    }

    pub fn delete(&mut self, motion: Motion) {
        let target = self.target(motion);
        let range = self.cursor.min(target)..self.cursor.max(target);
        self.cursor = range.start;
        let deleted: String = self.text.drain(range).collect();
        if !matches!(motion, Motion::Left | Motion::Right) {
            self.killed = deleted;
        }
    }

    /// Moves a row up (-1) or down (1) in rows of `width`. Returns false if there is no such row.
    pub fn move_vertically(&mut self, step: isize, width: usize) -> bool {
        let (rows, cursor) = self.rows(width);
        let Some(row) = cursor.row.checked_add_signed(step).and_then(|at| rows.get(at)) else {
            return false;
        };
        let mut column = 0;
        let mut graphemes = self.text[row.clone()].grapheme_indices(true);
        let past = graphemes.find(|(_, grapheme)| {
            column += cells(grapheme);
            column > cursor.column
        });
        // The end of a wrapped row is the start of the next.
        let wrapped = !self.text[row.end..].starts_with('\n') && row.end < self.text.len();
        let end = if wrapped { self.text.floor_char_boundary(row.end - 1) } else { row.end };
        self.cursor = past.map_or(end, |(at, _)| row.start + at);
        true
    }

    /// The text as rows of at most `width` columns, broken after spaces, and the cursor among them.
    pub fn rows(&self, width: usize) -> (Vec<Range<usize>>, Position) {
        let mut rows = Vec::new();
        let (mut start, mut used, mut word) = (0, 0, (0, 0));
        for (at, grapheme) in self.text.grapheme_indices(true) {
            let (after, cells) = (at + grapheme.len(), cells(grapheme));
            if grapheme == "\n" {
                rows.push(start..at);
                (start, used) = (after, 0);
                continue;
            }
            if used + cells > width && at > start {
                let (end, carried) = if word.0 > start { (word.0, used - word.1) } else { (at, 0) };
                rows.push(start..end);
                (start, used) = (end, carried);
            }
            used += cells;
            if grapheme == " " {
                word = (after, used);
            }
        }
        rows.push(start..self.text.len());
        let row = rows.iter().rposition(|row| row.start <= self.cursor).unwrap_or(0);
        let column = cells(&self.text[rows[row].start..self.cursor]);
        (rows, Position { row, column })
    }

    fn target(&self, motion: Motion) -> usize {
        let (before, after) = self.text.split_at(self.cursor);
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        let between = |c| !in_word(c);
        match motion {
            Motion::Left => self.cursor - before.graphemes(true).next_back().map_or(0, str::len),
            Motion::Right => self.cursor + after.graphemes(true).next().map_or(0, str::len),
            Motion::WordLeft => before.trim_end_matches(between).trim_end_matches(in_word).len(),
            Motion::WordRight => {
                self.text.len()
                    - after.trim_start_matches(between).trim_start_matches(in_word).len()
            }
            Motion::LineStart => before.rfind('\n').map_or(0, |at| at + 1),
            Motion::LineEnd => self.cursor + after.find('\n').unwrap_or(after.len()),
        }
    }
}

/// The width of the text on the screen, where tabs are expanded and control characters are made
/// visible.
fn cells(text: &str) -> usize {
    if text.contains(crate::sanitize::is_terminal_control) {
        span(text, PLAIN).width()
    } else {
        text.width()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cursor_moves_by_whole_characters_and_follows_wrapping() {
        let mut editor = LineEditor::default();
        editor.insert("one 你好 three\ne\u{301}👩‍💻");
        editor.delete(Motion::Left);
        editor.move_cursor(Motion::Left);
        let (rows, cursor) = editor.rows(9);
        let rows: Vec<_> = rows.into_iter().map(|row| &editor.text[row]).collect();
        assert_eq!(rows, ["one 你好 ", "three", "e\u{301}"]);
        assert_eq!((cursor.row, cursor.column), (2, 0));

        assert!(editor.move_vertically(-1, 9));
        editor.delete(Motion::WordLeft);
        assert_eq!(editor.text(), "one three\ne\u{301}");
        assert!(!editor.move_vertically(-1, 9));
    }
}
