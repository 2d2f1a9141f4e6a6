//! One agent's conversation as styled lines: what it was told, said and did, and how its
//! subagents ended.

use std::collections::HashMap;

use hermes_proto::event::{Body, Event};
use hermes_proto::history::{ToolCall, UserKind};
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::{Entry, Status};
use hermes_proto::text::{head, one_line};
use serde_json::Value;

use super::log::{self, ToolResultSummary};
use super::text::{self, ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, span};
use super::{code, markdown, tree};

const INPUT_ROWS: usize = 20;
const DIFF_ROWS: usize = 40;
const NEW_FILE_ROWS: usize = 10;
/// Tells the model that a notice is not the user's. The transcript has a mark of its own for that.
const NOTICE_TAG: &str = "[Hermes]";

/// The rendered lines of one agent's conversation.
#[derive(Default)]
pub struct Transcript {
    /// The caller takes these as it prints them.
    pub lines: Vec<Line>,
    last: Option<SectionKind>,
    /// The content of the last reply's `write_file` calls, by call id, since their results have no
    /// diff.
    writes: HashMap<String, String>,
}

/// The kind of a section of the transcript. A blank line separates sections, except within a run of
/// steps or of notes.
#[derive(Clone, Copy, PartialEq)]
pub enum SectionKind {
    Message,
    Step,
    Note,
}

impl Transcript {
    pub fn add(&mut self, kind: SectionKind, lines: Vec<Line>) {
        if lines.is_empty() {
            return;
        }
        if self.last.is_some_and(|last| last != kind || kind == SectionKind::Message) {
            self.lines.push(Line::default());
        }
        self.lines.extend(lines);
        self.last = Some(kind);
    }

    /// Adds what the event means to the conversation of `agent`.
    pub fn record(&mut self, event: &Event, agent: &AgentId, width: usize) {
        let own = tree::subject(event) == agent;
        match &event.body {
            Body::SubagentEnded { entry } => self.add(SectionKind::Step, ending(entry, own, width)),
            _ if !own => {}
            Body::SubagentSpawned { subagent } => {
                self.add(SectionKind::Message, input(&subagent.goal, None, width))
            }
            Body::MessageQueued {
                kind: UserKind::Prompt | UserKind::Steer, text, from, ..
            } => {
                self.add(
                    SectionKind::Message,
                    input(text, from.as_ref().map(AgentId::as_str), width),
                );
            }
            Body::MessageDelivered { kind: UserKind::Notice, text } => {
                let notice = one_line(text.trim_start_matches(NOTICE_TAG), 200);
                self.add(SectionKind::Note, text::marked(span("· ", DIM), &notice, DIM, width));
            }
            Body::Compacted { .. } => {
                let description = super::log::describe(event).unwrap_or_default();
                self.add(
                    SectionKind::Note,
                    vec![text::fit(text::line(format!("· {description}"), DIM), width)],
                );
            }
            Body::AssistantMessage { text, tool_calls, .. } => {
                self.add(SectionKind::Message, markdown::render(text, width));
                self.remember_writes(tool_calls);
            }
            Body::ToolFinished { call_id, tool, preview, result, failed, .. } => {
                let written = self.writes.remove(call_id);
                self.add(
                    SectionKind::Step,
                    step(tool, preview, &ToolResultSummary::read(result, *failed), written, width),
                );
            }
            Body::Warning { text } => {
                self.add(
                    SectionKind::Note,
                    text::marked(span("! ", text::WARN), text, text::WARN, width),
                );
            }
            Body::TurnEnded { status, error, .. } if *status != Status::Completed => {
                let (mark, style) = tree::mark(*status);
                let why = match (status, error) {
                    (Status::Interrupted, _) => "Stopped.".into(),
                    (_, Some(error)) => error.clone(),
                    (_, None) => format!("The turn ended as {status}."),
                };
                self.add(
                    SectionKind::Note,
                    text::marked(span(format!("{mark} "), style), &why, style, width),
                );
            }
            _ => {}
        }
    }

    /// Remembers what these calls write, to show it when they finish.
    pub fn remember_writes(&mut self, calls: &[ToolCall]) {
        let content = |call: &ToolCall| {
            let arguments: Value = serde_json::from_str(&call.arguments).ok()?;
            Some((call.id.clone(), arguments["content"].as_str()?.to_owned()))
        };
        self.writes =
            calls.iter().filter(|call| call.name == "write_file").filter_map(content).collect();
    }
}

pub fn input(text: &str, from: Option<&str>, width: usize) -> Vec<Line> {
    // The instructions that `/<skill>` sends along are for the model.
    let typed = hermes_home::skills::without_instructions(text);
    let mut rows = text::marked(span("› ", ACCENT.patch(BOLD)), head(typed, 1 << 20), BOLD, width);
    rows = text::abridge(rows, INPUT_ROWS);
    rows.extend(from.map(|from| text::line(format!("  from {from}"), DIM)));
    rows
}

fn step(
    tool: &str,
    preview: &str,
    result: &ToolResultSummary,
    written: Option<String>,
    width: usize,
) -> Vec<Line> {
    let mark = if result.problem.is_some() { span("✗ ", BAD) } else { span("• ", GOOD) };
    let mut rows =
        vec![Line::from(vec![mark, span(tool, BOLD), span(format!(" {preview}"), PLAIN)])];
    let indented = |line: Line| [span("  ", PLAIN)].into_iter().chain(line).collect::<Line>();
    if let Some(problem) = &result.problem {
        let last = result.text.lines().rfind(|line| !line.trim().is_empty());
        let last = last.map_or(String::new(), |line| format!(": {}", one_line(line, 300)));
        rows.push(text::line(format!("  └ {problem}{last}"), DIM));
    } else if result.is_diff {
        // The first line has already named a file that is the only one.
        let single = result.text.matches("\n+++ ").count() == 1;
        let diff = result.text.lines().skip(if single { 2 } else { 0 });
        rows.extend(text::abridge(diff.map(code::diff_line).map(indented).collect(), DIFF_ROWS));
    } else if let Some(written) = written {
        let added = written
            .lines()
            .map(|line| indented(text::line(format!("+{}", head(line, 1000)), GOOD)));
        rows.extend(text::abridge(added.collect(), NEW_FILE_ROWS));
    }
    rows.into_iter().map(|row| text::fit(row, width)).collect()
}

/// Shows a subagent's result. The summary is left out if it is the agent's `own`, whose last reply
/// is shown already.
fn ending(entry: &Entry, own: bool, width: usize) -> Vec<Line> {
    let (mark, style) = tree::mark(entry.status);
    let (id, goal) = (&entry.subagent_id, one_line(&entry.goal, 200));
    let title = vec![span(mark, style), span(format!(" {id} "), DIM), span(goal, PLAIN)];
    let mut rows = vec![text::fit(title.into(), width)];
    rows.extend(text::abridge(text::marked(span("  └ ", DIM), &log::ending(entry), DIM, width), 4));
    if !own && !entry.summary.trim().is_empty() {
        rows.push(text::fit(
            text::line(format!("    {}", one_line(&entry.summary, 300)), DIM),
            width,
        ));
    }
    let missed =
        |steer| text::line(format!("    missed the steer: {}", one_line(steer, 300)), WARN);
    rows.extend(entry.missed_steer.as_deref().map(|steer| text::fit(missed(steer), width)));
    rows
}
