//! Progress on stderr: a line for each step, and on a terminal the live tree below them.

use std::io::IsTerminal;
use std::time::Duration;

use hermes_proto::event::{Body, Event};
use hermes_proto::session::Approval;
use hermes_proto::text::one_line;
use tokio::time::Instant;

use crate::output;
use crate::view::approval;
use crate::view::live::{self, LiveRegion, Position};
use crate::view::log::{self, ToolResultSummary};
use crate::view::text::{self, BAD, DIM, Line, PLAIN, WARN, span};
use crate::view::tree::{self, SubagentTree};

const FRAME_INTERVAL: Duration = Duration::from_millis(50);

/// How much progress is reported on stderr.
#[derive(Clone, Copy, PartialEq)]
pub enum ProgressDetail {
    /// The caller prints the events itself.
    Silent,
    /// Only what holds the work up is reported.
    Quiet,
    /// Every tool call and subagent is reported.
    Steps,
}

/// Prints progress on stderr, and redraws the tree below it on a terminal.
pub struct ProgressPrinter {
    detail: ProgressDetail,
    live: Option<LiveRegion>,
    unprinted: Vec<Line>,
    redraw_at: Option<Instant>,
}

impl ProgressPrinter {
    pub fn new(detail: ProgressDetail) -> Self {
        let live = detail == ProgressDetail::Steps
            && std::io::stderr().is_terminal()
            && text::can_move_cursor();
        Self {
            detail,
            live: live.then(LiveRegion::default),
            unprinted: Vec::new(),
            redraw_at: None,
        }
    }

    pub fn show(&mut self, event: &Event) {
        let soon = Instant::now() + FRAME_INTERVAL;
        self.redraw_at = self.live.as_ref().map(|_| self.redraw_at.map_or(soon, |at| at.min(soon)));
        let (text, style) = match &event.body {
            _ if self.detail == ProgressDetail::Silent => return,
            Body::ModelRetry { .. } | Body::Warning { .. } => (log::describe(event), WARN),
            _ if self.detail == ProgressDetail::Quiet => return,
            Body::ToolStarted { .. } | Body::SubagentSpawned { .. } => {
                (log::describe(event), PLAIN)
            }
            Body::SubagentEnded { entry } => (log::describe(event), tree::mark(entry.status).1),
            Body::ToolFinished { tool, result, failed, .. } => {
                let problem = ToolResultSummary::read(result, *failed).problem;
                (problem.map(|problem| format!("{tool} failed: {problem}")), BAD)
            }
            _ => return,
        };
        let Some(text) = text else { return };
        let agent = tree::subject(event);
        let label =
            if *agent == event.session_id.root() { String::new() } else { format!("[{agent}] ") };
        let line = Line::from(vec![span(label, DIM), span(one_line(&text, 400), style)]);
        match self.live {
            Some(_) => self.unprinted.push(text::fit(line, live::size().0)),
            None => note!("{line}"),
        }
    }

    pub fn note(&mut self, text: &str) {
        self.clear();
        note!("{text}");
    }

    pub fn ask(&mut self, approval: &Approval) {
        self.unprinted.extend(approval::request(approval, live::size().0));
        self.unprinted.extend(approval::option_lines(approval));
        self.clear();
        output::raw_stderr("> ");
    }

    pub fn redraw_at(&self) -> Option<Instant> {
        self.redraw_at
    }

    pub fn redraw(&mut self, tree: &SubagentTree) {
        let Some(screen) = &mut self.live else { return };
        let (width, height) = live::size();
        let panel = tree.panel(|_| true, width.saturating_sub(1), height / 2);
        // The tree shows elapsed seconds, so it is redrawn every second.
        self.redraw_at = (!panel.is_empty()).then(|| Instant::now() + Duration::from_secs(1));
        let below = Position { row: panel.len(), column: 0 };
        output::raw_stderr(screen.frame(&std::mem::take(&mut self.unprinted), panel, below));
    }

    fn clear(&mut self) {
        let unprinted = std::mem::take(&mut self.unprinted);
        match &mut self.live {
            Some(screen) => output::raw_stderr(screen.close(&unprinted)),
            None => unprinted.iter().for_each(|line| note!("{line}")),
        }
    }
}

impl Drop for ProgressPrinter {
    fn drop(&mut self) {
        self.clear();
    }
}
