//! The line that is typed at the foot of a screen.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::widgets::padded;
use crate::chat::editor::{LineEditor, Motion};
use crate::view::live::Position;
use crate::view::text::{ACCENT, BOLD, Line, PLAIN, span};

pub fn is_control(key: KeyEvent) -> bool {
    key.modifiers.contains(KeyModifiers::CONTROL)
}

pub fn cancels(key: KeyEvent) -> bool {
    key.code == KeyCode::Esc || (is_control(key) && key.code == KeyCode::Char('c'))
}

pub fn edit(editor: &mut LineEditor, key: KeyCode, control: bool) {
    use KeyCode::*;
    match (key, control) {
        (Char(c), false) => editor.insert(c.encode_utf8(&mut [0; 4])),
        (Backspace, _) | (Char('h'), true) => editor.delete(Motion::Left),
        (Delete, _) => editor.delete(Motion::Right),
        (Char('w'), true) => editor.delete(Motion::WordLeft),
        (Char('u'), true) => editor.clear(),
        (Left, _) => editor.move_cursor(if control { Motion::WordLeft } else { Motion::Left }),
        (Right, _) => editor.move_cursor(if control { Motion::WordRight } else { Motion::Right }),
        (Home, _) | (Char('a'), true) => editor.move_cursor(Motion::LineStart),
        (End, _) | (Char('e'), true) => editor.move_cursor(Motion::LineEnd),
        _ => {}
    }
}

pub fn paste(editor: &mut LineEditor, text: &str) {
    editor.insert(&text.replace("\r\n", "\n").replace('\r', "\n"));
}

/// Adds up to three rows of the text to `lines`, and returns where the cursor stands in those.
pub fn draw(lines: &mut Vec<Line>, label: &str, editor: &LineEditor, width: usize) -> Position {
    let prompt = span(format!(" {label} › "), ACCENT.patch(BOLD));
    let (rows, at) = editor.rows(width.saturating_sub(prompt.width() + 1).max(1));
    let first = at.row.saturating_sub(2);
    let cursor = Position { row: lines.len() + at.row - first, column: prompt.width() + at.column };
    for (number, row) in rows.into_iter().enumerate().skip(first).take(3) {
        let lead = if number == first { prompt.clone().into() } else { Line::default() };
        let mut line = padded(lead, prompt.width());
        line.push_span(span(&editor.text()[row], PLAIN));
        lines.push(line);
    }
    cursor
}
