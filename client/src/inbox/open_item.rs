//! The item that the screen shows in full: its description, its diff, and comments on the diff's lines.

use anyhow::Result;
use hermes_proto::methods::{Diff, InboxItem};
use hermes_proto::text::one_line;

use super::item;
use crate::screen::pane::ScrollPane;
use crate::view::diff::{self, DiffLine};
use crate::view::text::{self, BAD, BOLD, DIM, Line, PLAIN, WARN, span};

/// A comment that has not been sent yet.
#[derive(Clone)]
pub struct LineComment {
    pub line: DiffLine,
    pub text: String,
}

/// An item, with its rows as they were last laid out.
pub struct OpenItem {
    pub item: InboxItem,
    pub pane: ScrollPane,
    diff: Option<Result<Diff>>,
    rows: Vec<Line>,
    /// For each row, the line of a file that it shows or comments on.
    places: Vec<Option<DiffLine>>,
    /// The width of the rows; none if they are out of date.
    width: Option<usize>,
    /// Whether the diff was there in the last frame.
    pub has_shown_diff: bool,
}

impl OpenItem {
    pub fn new(item: InboxItem) -> Self {
        let (pane, rows, places) = Default::default();
        Self { item, pane, diff: None, rows, places, width: None, has_shown_diff: false }
    }

    pub fn set_diff(&mut self, diff: Result<Diff>) {
        self.diff = Some(diff);
        self.invalidate();
    }

    pub fn invalidate(&mut self) {
        self.width = None;
    }

    pub fn has_been_read(&self) -> bool {
        self.width.is_some() && self.pane.seen >= self.rows.len()
    }

    /// Puts the cursor on the first changed line in view or below it.
    pub fn start_reading(&mut self) {
        let is_change = |place: &Option<DiffLine>| {
            place.as_ref().is_some_and(|line| line.text.starts_with(['+', '-']))
        };
        let first = self.pane.first();
        let change = self.places.iter().skip(first).position(is_change);
        self.pane.cursor = Some(first + change.unwrap_or(0));
    }

    pub fn line_at_cursor(&self) -> Option<DiffLine> {
        self.places.get(self.pane.cursor?)?.clone()
    }

    /// The rows in view, and a note on how many lie below them.
    pub fn view(
        &mut self,
        comments: &[LineComment],
        width: usize,
        height: usize,
    ) -> (Vec<Line>, String) {
        if self.width.replace(width) != Some(width) {
            // In another layout the same row numbers hold other text.
            self.pane.seen = 0;
            self.lay_out(comments, width.saturating_sub(2));
        }
        self.has_shown_diff = matches!(self.diff, Some(Ok(_))) && height > 0;
        self.pane.view(&self.rows, width, height)
    }

    fn lay_out(&mut self, comments: &[LineComment], width: usize) {
        let mut head = item::describe(&self.item, width);
        head.extend(item::has_diff(&self.item).then(Line::default));
        let mut changes = Vec::new();
        match &self.diff {
            Some(Ok(diff)) => changes = diff::rows(diff, width),
            Some(Err(error)) => head.extend(text::marked(
                span("no diff: ", BAD),
                &format!("{error:#}"),
                PLAIN,
                width,
            )),
            None if item::has_diff(&self.item) => head.push(text::line("Reading the diff…", DIM)),
            None => {}
        }
        (self.places, self.rows) = (vec![None; head.len()], head);
        let mut changes = changes.into_iter().peekable();
        while let Some((row, place)) = changes.next() {
            self.rows.push(row);
            let ends_its_line = changes.peek().is_none_or(|next| next.1 != place);
            let own =
                comments.iter().filter(|it| ends_its_line && Some(&it.line) == place.as_ref());
            for comment in own {
                let mark = span("  » ", WARN.patch(BOLD));
                self.rows.extend(text::marked(mark, &comment.text, WARN, width));
            }
            self.places.resize(self.rows.len(), place);
        }
    }
}

/// What the author is sent: the general comment, and then each line with the comment on it.
pub fn feedback(general: &str, comments: &[LineComment]) -> String {
    let on_lines = comments.iter().map(|LineComment { line, text }| {
        let removed = if line.text.starts_with('-') { " (a line that you removed)" } else { "" };
        let quoted = one_line(line.text.get(1..).unwrap_or_default(), 200);
        format!("{}:{}{removed}\n> {quoted}\n{text}", line.path, line.number)
    });
    let parts = [general.trim().to_owned()].into_iter().chain(on_lines);
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join("\n\n")
}
