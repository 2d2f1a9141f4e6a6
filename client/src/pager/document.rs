//! The pager's text, as rows of one width. Output stays one string, and only the rows in view are
//! made into lines, so its size costs nothing but memory.

use aho_corasick::AhoCorasick;
use unicode_width::UnicodeWidthChar;

use crate::sanitize;
use crate::view::text::{self, DIM, Line, PLAIN, span};

const GUTTER: &str = "  │ ";
/// In a longer line, the row before a place is counted from this far back, not from the line's start.
const LOOK_BACK_BYTES: usize = 16 << 10;

/// A whole transcript, ready to be shown from any place.
#[derive(Default)]
pub struct Document {
    pub chunks: Vec<Chunk>,
    pub width: usize,
}

/// A part of a document.
pub enum Chunk {
    Row(Line),
    /// The text of the output with this index.
    Output(usize, std::rc::Rc<str>),
}

/// The start of a row: a chunk, and in output a byte offset.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Place {
    pub chunk: usize,
    pub offset: usize,
}

impl Document {
    /// The place after the last row.
    pub fn end(&self) -> Place {
        Place { chunk: self.chunks.len(), offset: 0 }
    }

    pub fn row(&self, place: Place) -> Option<Line> {
        Some(match self.chunks.get(place.chunk)? {
            Chunk::Row(line) => line.clone(),
            Chunk::Output(_, text) => {
                let row = &text[place.offset..self.row_end(text, place.offset)];
                vec![span(GUTTER, DIM), span(row.trim_end_matches(['\n', '\r']), PLAIN)].into()
            }
        })
    }

    pub fn next(&self, place: Place) -> Option<Place> {
        let within = match self.chunks.get(place.chunk)? {
            Chunk::Output(_, text) => {
                Some(self.row_end(text, place.offset)).filter(|end| *end < text.len())
            }
            Chunk::Row(_) => None,
        };
        let following = Place { chunk: place.chunk + 1, offset: 0 };
        Some(within.map_or(following, |offset| Place { offset, ..place }))
    }

    pub fn previous(&self, place: Place) -> Option<Place> {
        let chunk = if place.offset > 0 { place.chunk } else { place.chunk.checked_sub(1)? };
        let Chunk::Output(_, text) = &self.chunks[chunk] else {
            return Some(Place { chunk, offset: 0 });
        };
        let end = if place.offset > 0 { place.offset } else { text.len() };
        Some(Place { chunk, offset: self.row_start(text, end.saturating_sub(1)) })
    }

    /// The start of the row that has this byte.
    fn row_start(&self, text: &str, byte: usize) -> usize {
        let byte = text.floor_char_boundary(byte);
        let floor = text.floor_char_boundary(byte.saturating_sub(LOOK_BACK_BYTES));
        let mut start = text[floor..byte].rfind('\n').map_or(floor, |at| floor + at + 1);
        loop {
            match self.row_end(text, start) {
                end if end > byte || end == start => return start,
                end => start = end,
            }
        }
    }

    /// Where the row that starts at `start` ends, with its line end.
    fn row_end(&self, text: &str, start: usize) -> usize {
        let (room, mut used) = (self.width.saturating_sub(4).max(8), 0);
        for (at, c) in text[start..].char_indices() {
            used += match c {
                '\n' => return start + at + 1,
                '\r' if text[start + at..].starts_with("\r\n") => 0,
                c if sanitize::is_terminal_control(c) => span(c.to_string(), PLAIN).width(),
                c => c.width().unwrap_or(0),
            };
            // Characters without a width must not make an endless row.
            if used > room || at > room * 16 {
                return start + at;
            }
        }
        text.len()
    }

    /// The first row at or after `from` in which a match starts.
    pub fn find_forward(&self, finder: &AhoCorasick, from: Place) -> Option<Place> {
        (from.chunk..self.chunks.len()).find_map(|chunk| {
            let start = if chunk == from.chunk { from.offset } else { 0 };
            let Chunk::Output(_, text) = &self.chunks[chunk] else {
                return self.starts_match(finder, chunk).then_some(Place { chunk, offset: 0 });
            };
            let found = start + finder.find(&text[start..])?.start();
            Some(Place { chunk, offset: self.row_start(text, found).max(start) })
        })
    }

    /// The last row before `from` in which a match starts.
    pub fn find_backward(&self, finder: &AhoCorasick, from: Place) -> Option<Place> {
        const BLOCK_BYTES: usize = 64 << 10;
        let last = from.chunk + usize::from(from.offset > 0);
        (0..last).rev().find_map(|chunk| {
            let Chunk::Output(_, text) = &self.chunks[chunk] else {
                return self.starts_match(finder, chunk).then_some(Place { chunk, offset: 0 });
            };
            let end = if chunk == from.chunk { from.offset } else { text.len() };
            let found = (0..end).step_by(BLOCK_BYTES).rev().find_map(|start| {
                let stop = end.min(start + BLOCK_BYTES);
                let block =
                    &text.as_bytes()[start..text.len().min(stop + finder.max_pattern_len())];
                finder.find_iter(block).map(|it| start + it.start()).filter(|at| *at < stop).last()
            })?;
            Some(Place { chunk, offset: self.row_start(text, found) })
        })
    }

    /// A phrase may have been wrapped, so the next row is searched with this one.
    fn starts_match(&self, finder: &AhoCorasick, chunk: usize) -> bool {
        let text = |chunk| match self.chunks.get(chunk) {
            Some(Chunk::Row(line)) => line.to_string(),
            _ => String::new(),
        };
        let own = text(chunk);
        let joined = format!("{own} {}", text(chunk + 1).trim_start());
        finder.find(&joined).is_some_and(|found| found.start() < own.len())
    }

    /// How far into the document a place is, by size.
    pub fn percent(&self, place: Place) -> usize {
        let size = |chunk: &Chunk| match chunk {
            Chunk::Row(_) => 40,
            Chunk::Output(_, text) => text.len(),
        };
        let before: usize = self.chunks.iter().take(place.chunk).map(size).sum();
        let total = before + self.chunks.iter().skip(place.chunk).map(size).sum::<usize>();
        ((before + place.offset) * 100).checked_div(total).unwrap_or(100)
    }
}

/// Shows each match in reverse video.
pub fn highlight(line: Line, finder: &AhoCorasick) -> Line {
    let whole = line.to_string();
    let matches = Vec::from_iter(finder.find_iter(&whole).map(|found| found.range()));
    let (mut marked, mut offset) = (Line::default(), 0);
    for span in &line.spans {
        for c in span.content.chars() {
            let is_match = matches.iter().any(|range| range.contains(&offset));
            let reversed = text::WARN.add_modifier(ratatui::style::Modifier::REVERSED);
            let style = if is_match { reversed } else { span.style };
            text::append(&mut marked, c.encode_utf8(&mut [0; 4]), style);
            offset += c.len_utf8();
        }
    }
    marked
}
