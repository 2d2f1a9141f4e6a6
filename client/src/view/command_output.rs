//! What a command prints: its last lines while it runs, and its first and last once it has ended.

use hermes_proto::event::{Body, Event};
use hermes_proto::text::head;

use super::format;
use super::text::{self, DIM, Line, PLAIN, span};

const HEAD_LINES: usize = 3;
const TAIL_LINES: usize = 5;
/// The end of a failed command's output is where test runners list what failed.
const FAILED_TAIL_LINES: usize = 10;
const MAX_LINE_BYTES: usize = 1000;

/// The last lines of the command that one agent, or one person, is running.
#[derive(Default)]
pub struct RunningOutput {
    call_id: Option<String>,
    text: String,
    lines: u64,
}

impl RunningOutput {
    pub fn of_call(call_id: &str) -> Self {
        Self { call_id: Some(call_id.into()), ..Self::default() }
    }

    /// Takes an event of the agent. Output that comes after its call has finished is dropped.
    pub fn apply(&mut self, event: &Event) {
        match &event.body {
            Body::ToolStarted { call_id, .. } => *self = Self::of_call(call_id),
            Body::ToolFinished { .. } | Body::TurnEnded { .. } => *self = Self::default(),
            Body::ToolOutput { call_id, text, lines } if self.call_id.as_ref() == Some(call_id) => {
                (self.text, self.lines) = (text.clone(), *lines);
            }
            _ => {}
        }
    }

    /// At most `height` rows, of which the first counts the lines that no longer show.
    pub fn rows(&self, width: usize, height: usize) -> Vec<Line> {
        let all = Vec::from_iter(self.text.lines());
        let is_cut = self.lines > height as u64 && height > 1;
        let shown = &all[all.len().saturating_sub(height - usize::from(is_cut))..];
        let count = format!("  │ … {} lines so far", format::amount(self.lines));
        let count = is_cut.then(|| text::fit(text::line(count, DIM), width));
        count.into_iter().chain(shown.iter().map(|line| row("│", line, width))).collect()
    }
}

/// The head and tail of a finished command's output. The last row has the `problem`, if any.
/// `is_whole` is false if `output` has lost its middle already.
pub fn summary(output: &str, problem: Option<&str>, is_whole: bool, width: usize) -> Vec<Line> {
    let mut lines = Vec::from_iter(output.trim_end().lines());
    let last = match (problem, lines.pop()) {
        (Some(problem), Some(last)) => format!("{problem}: {}", last_frame(last).trim()),
        (Some(text), None) | (None, Some(text)) => text.to_owned(),
        (None, None) => return Vec::new(),
    };
    let tail = if problem.is_some() { FAILED_TAIL_LINES } else { TAIL_LINES } - 1;
    let hidden = lines.len().saturating_sub(HEAD_LINES + tail);
    let mut rows = Vec::new();
    if hidden > 1 {
        rows.extend(
            lines.drain(..HEAD_LINES + hidden).take(HEAD_LINES).map(|it| row("│", it, width)),
        );
        let count = if is_whole { hidden.to_string() } else { "many".into() };
        rows.push(text::fit(text::line(format!("  │ … {count} more lines (Ctrl-O)"), DIM), width));
    }
    rows.extend(lines.iter().map(|line| row("│", line, width)));
    let style = if problem.is_some() { PLAIN } else { DIM };
    let last = head(last_frame(&last), MAX_LINE_BYTES);
    rows.extend(text::abridge(text::marked(span("  └ ", DIM), last, style, width), 4));
    rows
}

fn row(mark: &str, line: &str, width: usize) -> Line {
    let line = head(last_frame(line), MAX_LINE_BYTES);
    text::fit(text::line(format!("  {mark} {line}"), DIM), width)
}

/// A progress bar draws each frame over the one before.
fn last_frame(line: &str) -> &str {
    line.rsplit('\r').find(|frame| !frame.is_empty()).unwrap_or_default()
}
