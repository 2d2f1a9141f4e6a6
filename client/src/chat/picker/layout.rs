//! A picker's rows, top to bottom: its question, the search, the items, the preview and the keys.

use hermes_proto::text::head;

use super::{Item, Picker};
use crate::view::live::Position;
use crate::view::text::{self, ACCENT, BOLD, DIM, Line, PLAIN, WARN, span};

const ITEM_ROWS: usize = 8;
const PREVIEW_ROWS: usize = 8;
/// Where the terminal cannot draw, this many items are printed.
const PRINTED_ITEMS: usize = 20;
/// A detail is left out where it would leave the label fewer columns than this.
const MIN_LABEL_COLUMNS: usize = 20;

impl Picker {
    pub fn rows(&self, width: usize, height: usize) -> (Vec<Line>, Position) {
        let mut rows = vec![Line::default()];
        rows.extend(text::abridge(text::marked(span("", PLAIN), &self.title, BOLD, width), 3));
        let mut cursor = None;
        if let Some(query) = &self.query {
            let mut search = Line::from(vec![span("› ", ACCENT.patch(BOLD)), span(query, PLAIN)]);
            cursor = Some(Position { row: rows.len(), column: search.width().min(width) });
            if query.is_empty() {
                search.push_span(span("Type to search", DIM));
            }
            rows.push(search);
        }
        let room = height.saturating_sub(rows.len() + 3);
        let listed = room.div_ceil(2).clamp(1, ITEM_ROWS);
        let first = (self.selected + 1).saturating_sub(listed);
        let cursor =
            cursor.unwrap_or(Position { row: rows.len() + self.selected - first, column: 0 });
        for (place, &at) in self.matching.iter().enumerate().skip(first).take(listed) {
            let number = if self.query.is_none() { format!("{}  ", at + 1) } else { String::new() };
            rows.push(item_row(&self.items[at], &number, place == self.selected, width));
        }
        match self.matching.get(self.selected) {
            Some(&at) => {
                let room = room.saturating_sub(listed.min(self.matching.len()));
                rows.extend(preview(&self.items[at], width, room.min(PREVIEW_ROWS)));
            }
            None => rows.push(text::line("  Nothing matches.", DIM)),
        }
        let place = match self.matching.len() {
            count if count > listed => format!("{} of {count} · ", self.selected + 1),
            _ => String::new(),
        };
        rows.push(text::line(format!("  {place}Enter picks · Esc cancels"), DIM));
        let excess = rows.len().saturating_sub(height).min(cursor.row);
        let shown = rows.into_iter().skip(excess).take(height).map(|row| text::fit(row, width));
        (shown.collect(), Position { row: cursor.row - excess, ..cursor })
    }

    /// The picker for a terminal that cannot draw, where a number answers it.
    pub fn numbered_rows(&self, width: usize) -> Vec<Line> {
        let mut rows = vec![text::line(&self.title, BOLD)];
        for (item, number) in self.items.iter().take(PRINTED_ITEMS).zip(1..) {
            let (label, detail) = (&item.label, &item.detail);
            let row = format!("  {number}  {label}  {detail}");
            rows.push(text::fit(text::line(row.trim_end(), PLAIN), width));
        }
        if let Some(item) = self.items.first().filter(|_| self.query.is_none()) {
            rows.extend(preview(item, width, PRINTED_ITEMS));
        }
        rows.push(text::line("Type a number; anything else cancels.", DIM));
        rows
    }
}

fn item_row(item: &Item, number: &str, is_selected: bool, width: usize) -> Line {
    let (mark, style) = if is_selected { ("▸", ACCENT.patch(BOLD)) } else { (" ", PLAIN) };
    let label = text::line(format!("{mark} {number}{}", item.label), style);
    let detail = span(format!("  {}", item.detail), DIM);
    let room = width.min(100).checked_sub(detail.width());
    let Some(room) = room.filter(|&room| room >= MIN_LABEL_COLUMNS && !item.detail.is_empty())
    else {
        return label;
    };
    let mut row = text::fit(label, room);
    row.push_span(span(" ".repeat(room.saturating_sub(row.width())), PLAIN));
    row.push_span(detail);
    row
}

fn preview(item: &Item, width: usize, height: usize) -> Vec<Line> {
    let found = item.found.iter().filter(|text| !text.is_empty()).map(|text| (text, WARN));
    let own = item.preview.iter().flatten().map(|(text, style)| (text, *style));
    let bar = text::line("  │ ", DIM);
    let mut rows = Vec::new();
    for (paragraph, style) in found.chain(own) {
        let line = text::line(head(paragraph, 4 * width * PREVIEW_ROWS), style);
        rows.extend(text::wrap(&line, width, &bar, &bar));
    }
    if rows.is_empty() || height == 0 {
        return Vec::new();
    }
    [vec![Line::default()], text::abridge(rows, height)].concat()
}
