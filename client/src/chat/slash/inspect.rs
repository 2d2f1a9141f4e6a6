//! `/diff`, `/context` and `/review`, which editors have too.

use anyhow::Result;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{
    ContextKind, ContextPart, ContextReport, Diff, GetContext, GetDiff, Review,
};
use hermes_proto::text::{head, one_line};

use crate::daemon::{Daemon, request_id};
use crate::view::text::{self, ACCENT, BOLD, DIM, Line, PLAIN, span};
use crate::view::{changes, diff, format};

pub const NO_CHANGES: &str = "This session has changed no file.";
/// More would only push the conversation out of the terminal's scrollback.
const PATCH_ROWS: usize = 2000;
const LINE_BYTES: usize = 1000;
const LISTED_FILES: usize = 200;
const BAR_COLUMNS: usize = 40;

pub async fn diff(daemon: &Daemon, session: &SessionId) -> Result<Diff> {
    daemon.call(GetDiff { id: session.to_string(), as_file: None, all: Some(true) }).await
}

/// The patches, and then the list of files, which so stays in view.
pub fn diff_lines(diff: &Diff, whole: &str, with_patches: bool, width: usize) -> Vec<Line> {
    let (mut rows, mut summary, mut is_cut) = (Vec::new(), Vec::new(), diff.truncated);
    let (plain, indent) = (Line::default(), text::line(" ", PLAIN));
    for part in diff.parts.iter().filter(|part| !part.files.is_empty()) {
        let heading = part.goal.as_ref().map(|goal| {
            text::line(format!("In the worktree of {}: {}", part.id, one_line(goal, 200)), ACCENT)
        });
        let room = if with_patches { PATCH_ROWS.saturating_sub(rows.len()) } else { 0 };
        let shown = Vec::from_iter(part.patch.lines().take(room).map(|it| head(it, LINE_BYTES)));
        let shown = shown.join("\n");
        is_cut |= shown.len() + 1 < part.patch.len();
        for line in diff::render_numbered(&shown) {
            rows.extend(text::fold(&line, width, &plain, &indent));
        }
        let files = part.files.iter().map(|file| text::line(changes::row(file), PLAIN));
        summary.extend(heading.into_iter().chain(text::abridge(files.collect(), LISTED_FILES)));
    }
    let files = Vec::from_iter(diff.parts.iter().flat_map(|part| &part.files));
    let (added, removed) = files.iter().fold((0, 0), |(a, r), it| (a + it.added, r + it.removed));
    let total = match files.len() {
        0 => NO_CHANGES.into(),
        count => format!("{}, +{added} -{removed}", format::count(count, "file")),
    };
    let cut =
        (is_cut && with_patches).then(|| format!("Some of it is left out; `{whole}` has it."));
    rows.extend((!rows.is_empty()).then(Line::default));
    rows.extend(summary.into_iter().map(|row| text::fit(row, width)));
    for note in [&total].into_iter().chain(&cut).chain(&diff.notes) {
        rows.extend(text::marked(span("· ", DIM), note, DIM, width));
    }
    rows
}

pub async fn context(daemon: &Daemon, session: &SessionId) -> Result<ContextReport> {
    daemon.call(GetContext { session_id: session.clone(), env: Some(daemon.env()) }).await
}

pub fn context_lines(report: &ContextReport, width: usize) -> Vec<Line> {
    let ContextReport { model, window, used, compacts_at, parts } = report;
    let share = *used as f64 / (*window).max(1) as f64;
    let [used, window] = [*used, *window].map(format::amount);
    let heading = format!("{used} of {window} tokens ({:.0}%) · {model}", share * 100.0);
    let columns = BAR_COLUMNS.min(width);
    let full = ((share * columns as f64).ceil() as usize).min(columns);
    let bar = vec![span("█".repeat(full), ACCENT), span("░".repeat(columns - full), DIM)];
    let mut rows = vec![text::line(heading, BOLD), bar.into()];
    for ContextPart { kind, tokens, largest } in parts {
        let name = match kind {
            ContextKind::SystemPrompt => "System prompt",
            ContextKind::ToolSchemas => "Tool definitions",
            ContextKind::Prompts => "Your prompts",
            ContextKind::Replies => "Replies and calls",
            ContextKind::ToolResults => "Tool results",
            ContextKind::Notices => "Summaries and notices",
        };
        rows.push(text::line(format!("{:>7}  {name}", format::amount(*tokens)), PLAIN));
        let item =
            |tokens, name| text::line(format!("{:>7}    {name}", format::amount(tokens)), DIM);
        rows.extend(largest.iter().map(|it| item(it.tokens, &it.name)));
    }
    let note = match compacts_at.map(format::amount) {
        _ if parts.is_empty() => "Nothing has been sent to the model yet.".into(),
        Some(size) => {
            format!("The parts are estimates. Past {size}, older messages are summed up.")
        }
        None => "The parts are estimates. /compress sums up older messages.".into(),
    };
    let rows = rows.into_iter().map(|row| text::fit(row, width));
    rows.chain(text::marked(span("· ", DIM), &note, DIM, width)).collect()
}

/// Starts the reviewer, and returns its id.
pub async fn review(daemon: &Daemon, session: &SessionId, focus: &str) -> Result<AgentId> {
    let (session_id, focus, env) = (session.clone(), Some(focus.into()), Some(daemon.env()));
    let review = Review { session_id, focus, env, request_id: request_id() };
    Ok(daemon.call(review).await?.subagent_ids.pop().unwrap_or_default())
}
