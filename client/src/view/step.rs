//! A finished tool call as lines: its title, and its output, diff or checklist.

use std::path::PathBuf;

use hermes_proto::event::FileEdit;
use ratatui::style::Modifier;
use serde_json::Value;

use super::code::Highlighter;
use super::log::ToolResultSummary;
use super::text::{self, ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, span};
use super::transcript::{Detail, FullOutput};
use super::{command_output, diff, format};

const DIFF_ROWS: usize = 40;
const NEW_FILE_ROWS: usize = 10;
const TITLE_ROWS: usize = 3;
const TODO_ROWS: usize = 20;
/// A call that took less has no time beside it.
const NOTABLE_SECONDS: f64 = 2.0;

/// A tool call, or a person's command, that has ended.
pub struct Step<'a> {
    pub tool: &'a str,
    pub preview: &'a str,
    /// The whole command or script, and its language.
    pub source: Option<(&'a str, &'a str)>,
    pub result: ToolResultSummary,
    pub edits: &'a [FileEdit],
    pub seconds: f64,
}

impl Step<'_> {
    /// In full detail, plain output is returned apart from the rows, which it follows.
    pub fn render(self, detail: Detail, width: usize) -> (Vec<Line>, Option<FullOutput>) {
        let (is_full, result) = (detail == Detail::Full, &self.result);
        let limit = |rows: usize| if is_full { usize::MAX } else { rows };
        let written = Some(self.edits).filter(|edits| !result.is_diff && !edits.is_empty());
        let patch = written.map(diff::of_edits).or(result.is_diff.then(|| result.text.clone()));
        let todos = result.fields["todos"].as_array().filter(|_| self.tool == "todo");
        let mut rows = self.title(patch.as_deref(), todos, width);
        let mut output = None;
        if let Some((source, language)) = self.source.filter(|_| is_full)
            && (source.trim() != self.preview || rows.len() == TITLE_ROWS)
        {
            let mut code = Highlighter::new(language);
            rows.extend(indented(source.lines().map(|line| code.line(line, PLAIN)), detail, width));
        }
        if let Some(patch) = patch.filter(|_| result.problem.is_none()) {
            // The title has already named a file that is the only one.
            let header = if patch.matches("\n+++ ").count() == 1 { 2 } else { 0 };
            let is_new = written.is_some_and(|edits| edits[0].old_text.is_none());
            let most = limit(if is_new { NEW_FILE_ROWS } else { DIFF_ROWS });
            rows.extend(abridged(&patch, header, most, detail, width));
        } else if let Some(todos) = todos {
            let items = todos.iter().flat_map(|todo| checklist_item(todo, width));
            rows.extend(text::abridge(items.collect(), limit(TODO_ROWS)));
        } else if is_full {
            let problem = result.fields["error"].as_str().or(result.problem.as_deref());
            rows.extend(text::marked(span("  ✗ ", BAD), problem.unwrap_or_default(), PLAIN, width));
            let saved = result.fields["full_output_path"].as_str().map(PathBuf::from);
            output = Some(FullOutput { text: self.result.text, saved });
        } else {
            let printed = result.fields["output"].as_str().unwrap_or_default();
            let is_whole = result.fields["full_output_path"].is_null();
            let problem = result.problem.as_deref();
            rows.extend(command_output::summary(printed, problem, is_whole, width));
        }
        (rows, output)
    }

    fn title(&self, patch: Option<&str>, todos: Option<&Vec<Value>>, width: usize) -> Vec<Line> {
        let mut after = Line::default();
        if let Some(patch) = patch {
            let files = patch.matches("\n+++ ").count();
            let count = |sign| patch.lines().filter(|line| line.starts_with(sign)).count();
            for (sign, style) in [('+', GOOD), ('-', BAD)] {
                let lines = count(sign).saturating_sub(files);
                after.extend((lines > 0).then(|| span(format!(" {sign}{lines}"), style)));
            }
        }
        if self.seconds >= NOTABLE_SECONDS {
            after.push_span(span(format!(" · {}", format::duration(self.seconds)), DIM));
        }
        let preview = todos.map_or_else(|| self.preview.into(), |todos| progress(todos));
        let mark =
            if self.result.problem.is_some() { span("✗ ", BAD) } else { span("• ", GOOD) };
        let title = vec![span(self.tool, BOLD), span(format!(" {preview}"), PLAIN)].into();
        let room = width.saturating_sub(after.width());
        let mut rows = text::wrap(&title, room, &mark.into(), &text::line("    ", PLAIN));
        let is_cut = rows.len() > TITLE_ROWS;
        rows.truncate(TITLE_ROWS);
        if let Some(mut last) = rows.pop() {
            last.extend(is_cut.then(|| span("…", PLAIN)));
            rows.push(text::fit(last, room).into_iter().chain(after).collect());
        }
        rows
    }
}

/// Only the rows that are shown are coloured, since a new file may have thousands.
fn abridged(patch: &str, skipped: usize, most: usize, detail: Detail, width: usize) -> Vec<Line> {
    let total = patch.lines().count().saturating_sub(skipped);
    let shown = if total > most { most - 1 } else { total };
    let part = Vec::from_iter(patch.lines().take(skipped + shown)).join("\n");
    let mut rows = indented(diff::render_numbered(&part).into_iter().skip(skipped), detail, width);
    let more = format!("  … {} more lines (Ctrl-O)", total - shown);
    rows.extend((total > shown).then(|| text::fit(text::line(more, DIM), width)));
    rows
}

fn indented(lines: impl Iterator<Item = Line>, detail: Detail, width: usize) -> Vec<Line> {
    let (first, rest) = (text::line("  ", PLAIN), text::line("  ↪ ", DIM));
    let rows = |line: Line| match detail {
        Detail::Full if line.width() + 2 > width => text::fold(&line, width, &first, &rest),
        _ => vec![text::fit(first.clone().into_iter().chain(line).collect(), width)],
    };
    lines.flat_map(rows).collect()
}

/// Sums up a todo list by the item in progress, or else the next one.
pub fn current_todo(todos: &[Value]) -> Option<String> {
    let first = |status: &str| todos.iter().find(|todo| todo["status"] == status);
    let item = first("in_progress").or_else(|| first("pending"))?["content"].as_str()?;
    Some(format!("{} · {}", progress(todos), hermes_proto::text::one_line(item, 300)))
}

fn progress(todos: &[Value]) -> String {
    let count = |status: &str| todos.iter().filter(|todo| todo["status"] == status).count();
    format!("{} of {} done", count("completed"), todos.len() - count("cancelled"))
}

/// The marks can be told apart without colour.
fn checklist_item(todo: &Value, width: usize) -> Vec<Line> {
    let (mark, style) = match todo["status"].as_str() {
        Some("completed") => (span("  [x] ", GOOD), DIM),
        Some("in_progress") => (span("  [>] ", ACCENT.patch(BOLD)), BOLD),
        Some("cancelled") => (span("  [-] ", DIM), DIM.add_modifier(Modifier::CROSSED_OUT)),
        _ => (span("  [ ] ", DIM), PLAIN),
    };
    text::marked(mark, todo["content"].as_str().unwrap_or_default(), style, width)
}
