//! Spotting lines in a background process's output, without waking its agent too often.

use std::time::{Duration, Instant};

use hermes_proto::text;
use serde::{Deserialize, Serialize};

const REPORT_INTERVAL: Duration = Duration::from_secs(15);
const MAX_REPORTS: usize = 8;

/// How much of an unfinished line is kept to be matched with what follows.
const MAX_LINE_BYTES: usize = 4096;

/// Matches patterns against the output of one background process, and limits the reports.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PatternWatcher {
    patterns: Vec<String>,
    #[serde(skip)]
    line: String,
    reports: usize,
    #[serde(skip)]
    last_report: Option<Instant>,
    has_unreported_match: bool,
}

impl PatternWatcher {
    pub fn new(mut patterns: Vec<String>) -> Self {
        patterns.retain(|pattern| !pattern.is_empty());
        Self { patterns, ..Self::default() }
    }

    /// Whether a match went unreported, so that the process's end is worth a message.
    pub fn has_unreported_match(&self) -> bool {
        self.has_unreported_match
    }

    /// What to tell the agent about this output. A prompt, whose line has no end yet, matches too.
    pub fn feed(&mut self, output: &str) -> Option<String> {
        if self.patterns.is_empty() {
            return None;
        }
        let text = std::mem::take(&mut self.line) + output;
        let found = self.patterns.iter().filter_map(|pattern| Some((text.find(pattern)?, pattern)));
        let Some((at, pattern)) = found.min() else {
            let unfinished = text.rsplit('\n').next().unwrap_or_default();
            self.line = text::tail(unfinished, MAX_LINE_BYTES).to_owned();
            return None;
        };
        if self.reports == MAX_REPORTS
            || self.last_report.is_some_and(|at| at.elapsed() < REPORT_INTERVAL)
        {
            self.has_unreported_match = true;
            return None;
        }
        (self.reports, self.last_report) = (self.reports + 1, Some(Instant::now()));
        let before = text[..at].rsplit(['\n', '\r']).next().unwrap_or_default();
        let rest = text[at..].split(['\n', '\r']).next().unwrap_or_default();
        let (before, rest) = (text::tail(before, 200), text::head(rest, 400));
        let last = if self.reports == MAX_REPORTS { "\nNo more matches will be sent." } else { "" };
        let line = hermes_core::rendering::quoted(&format!("{before}{rest}"));
        Some(format!("matched {pattern:?}:\n{line}{last}"))
    }
}
