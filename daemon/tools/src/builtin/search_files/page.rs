//! One page of a search's results, within the size of a result.

use std::collections::{HashMap, VecDeque};
use std::io::Read;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use hermes_backend::files::{Files, MatchedLine, SearchCoverage, SearchHit};
use hermes_home::secrets::{MASK_START, Masker};
use hermes_proto::text::head;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Context;
use crate::call::result;

/// How many results past the page are counted before the search ends.
const MAX_COUNTED: usize = 1000;
/// How many bytes of a long line are shown, around its match.
const EXCERPT_BYTES: usize = 400;
/// The room in a result for the fields around the matches.
const ENVELOPE_BYTES: usize = 800;

/// What a search lists: matching lines, their files, or a count for each file.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum OutputMode {
    #[default]
    Lines,
    Files,
    Counts,
}

/// One item of a page, in the form that the search's mode lists.
#[derive(Serialize)]
#[serde(untagged)]
enum SearchRow {
    MatchedLine {
        path: String,
        line: u64,
        content: String,
        /// Whether the line only stands near a match.
        #[serde(skip_serializing_if = "hermes_proto::is_default")]
        context: bool,
    },
    File(String),
    /// A file and the number of its lines that match.
    Count(String, u64),
}

/// Keeps the results asked for, as far as they fit, and counts the others.
#[derive(Default)]
pub struct SearchPage {
    mode: OutputMode,
    offset: usize,
    limit: usize,
    context: usize,
    budget: usize,
    cwd: PathBuf,
    masker: Masker,

    rows: Vec<SearchRow>,
    /// How many results were found, and how many of them are in `rows`. In `Counts` a result is a
    /// file.
    seen: usize,
    shown: usize,
    full: bool,
    matching_lines: usize,
    file: PathBuf,
    /// Whether the last result was shown.
    showing: bool,
    last_match: u64,
    /// Lines of context that wait to see whether their match is shown.
    before: VecDeque<SearchRow>,
}

impl SearchPage {
    pub fn new(
        cx: &Context<'_>,
        mode: OutputMode,
        offset: usize,
        limit: usize,
        context: usize,
    ) -> Self {
        let (budget, cwd) = (result::limit(cx.config) - ENVELOPE_BYTES, cx.cwd());
        Self {
            mode,
            offset,
            limit,
            context,
            budget,
            cwd,
            masker: cx.masker.clone(),
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.seen == 0
    }

    pub fn take(&mut self, found: SearchHit<'_>) -> ControlFlow<()> {
        let new_file = found.path != self.file;
        if new_file {
            found.path.clone_into(&mut self.file);
            self.before.clear();
            // A search reaches files of secrets, such as a tracked `.env`, without naming them.
            if let (Some(folder), Some(name), Some(_)) =
                (found.path.parent(), found.path.file_name(), &found.line)
            {
                let secrets = Masker::of_named_files(&name.to_string_lossy(), folder);
                if !secrets.is_empty() {
                    self.masker = self.masker.with(secrets);
                }
            }
            self.showing = false;
        }
        match (self.mode, &found.line) {
            (OutputMode::Lines, Some(line)) if line.match_at.is_none() => self.add_context(line),
            (OutputMode::Lines, Some(line)) => {
                self.last_match = line.number;
                self.add_result(|page| page.line(line));
            }
            (OutputMode::Counts, _) => {
                if new_file {
                    self.add_result(|page| SearchRow::Count(page.path(), 0));
                }
                self.matching_lines += 1;
                if let Some(SearchRow::Count(_, count)) =
                    self.rows.last_mut().filter(|_| self.showing)
                {
                    *count += 1;
                }
            }
            _ => self.add_result(|page| SearchRow::File(page.path())),
        }
        if self.counted_enough() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn add_result(&mut self, row: impl FnOnce(&Self) -> SearchRow) {
        self.seen += 1;
        self.showing = false;
        let before = std::mem::take(&mut self.before);
        if self.seen <= self.offset || self.full {
            return;
        }
        let row = row(self);
        self.showing = self.reserve(&row) || self.shown == 0;
        if self.showing {
            let before: Vec<_> = before.into_iter().filter(|line| self.reserve(line)).collect();
            self.rows.extend(before.into_iter().chain([row]));
            self.shown += 1;
        }
        self.full = !self.showing || self.shown == self.limit;
    }

    fn add_context(&mut self, line: &MatchedLine<'_>) {
        let after = self.showing && line.number <= self.last_match + self.context as u64;
        if after {
            let row = self.line(line);
            if self.reserve(&row) {
                self.rows.push(row);
            }
        } else if !self.full && self.seen >= self.offset {
            self.before.push_back(self.line(line));
            if self.before.len() > self.context {
                self.before.pop_front();
            }
        }
    }

    fn reserve(&mut self, row: &SearchRow) -> bool {
        // A count's digits are not known yet.
        let size =
            json!(row).to_string().len() + if self.mode == OutputMode::Counts { 10 } else { 1 };
        self.budget.checked_sub(size).map(|left| self.budget = left).is_some()
    }

    fn counted_enough(&self) -> bool {
        self.mode != OutputMode::Counts
            && self.seen > self.offset.saturating_add(self.shown + MAX_COUNTED)
    }

    fn path(&self) -> String {
        let path: &Path = self.file.strip_prefix(&self.cwd).unwrap_or(&self.file);
        path.to_string_lossy().into_owned()
    }

    fn line(&self, line: &MatchedLine<'_>) -> SearchRow {
        let text = String::from_utf8_lossy(line.text);
        let masked = self.masker.mask(text.trim_end_matches(['\r', '\n']));
        let start = line.match_at.unwrap_or(0).saturating_sub(EXCERPT_BYTES / 4);
        let start =
            masked.floor_char_boundary(start.min(masked.len().saturating_sub(EXCERPT_BYTES)));
        let excerpt = head(&masked[start..], EXCERPT_BYTES + 3);
        let dots = |cut| if cut { "…" } else { "" };
        let (before, after) = (dots(start > 0), dots(start + excerpt.len() < masked.len()));
        let content = format!("{before}{excerpt}{after}");
        SearchRow::MatchedLine {
            path: self.path(),
            line: line.number,
            content,
            context: line.match_at.is_none(),
        }
    }

    /// A line of a private key is known only by the lines before it.
    pub fn mask_private_keys(&mut self, files: &dyn Files) {
        const MAX_BYTES: u64 = 1 << 20;
        const MIN_BASE64_RUN: usize = 20;
        let mut masked: HashMap<String, Vec<String>> = HashMap::new();
        for row in &mut self.rows {
            let SearchRow::MatchedLine { path, line, content, .. } = row else { continue };
            let mut runs =
                content.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
            if !runs.any(|run| {
                run.len() >= MIN_BASE64_RUN && run.contains(|c: char| c.is_ascii_digit())
            }) {
                continue;
            }
            let lines = masked.entry(path.clone()).or_insert_with(|| {
                let mut bytes = Vec::new();
                let file = files.open(&self.cwd.join(&*path));
                let _ = file.and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
                let text = String::from_utf8_lossy(&bytes);
                let text = if text.contains("PRIVATE KEY") { &text } else { "" };
                self.masker.mask(text).lines().map(String::from).collect()
            });
            let line = lines.get(*line as usize - 1);
            if let Some(line) = line.filter(|line| line.contains(MASK_START)) {
                *content = head(line, EXCERPT_BYTES).into();
            }
        }
    }

    pub fn finish(self, coverage: &SearchCoverage, hint: Option<String>) -> Value {
        let next = self.offset.saturating_add(self.shown);
        let hints = [
            hint,
            (self.seen > next).then(|| format!("Read on with offset={next}.")),
            self.counted_enough().then(|| "There are more than total_count.".into()),
            coverage.out_of_time.then(|| "The search ran out of time; narrow `path`.".into()),
            (coverage.unreadable > 0)
                .then(|| format!("Unreadable files or folders: {}.", coverage.unreadable)),
        ];
        let mut result = match self.mode {
            OutputMode::Lines => json!({"total_count": self.seen, "matches": self.rows}),
            OutputMode::Files => json!({"total_count": self.seen, "files": self.rows}),
            OutputMode::Counts => {
                let pair = |row: &SearchRow| match row {
                    SearchRow::Count(path, count) => Some((path.clone(), json!(count))),
                    _ => None,
                };
                let counts: Map<_, _> = self.rows.iter().filter_map(pair).collect();
                json!({"total_count": self.matching_lines, "counts": counts})
            }
        };
        if self.seen > next || coverage.out_of_time {
            result["truncated"] = true.into();
        }
        let hints: Vec<String> = hints.into_iter().flatten().collect();
        if !hints.is_empty() {
            result["hint"] = hints.join(" ").into();
        }
        result
    }
}
