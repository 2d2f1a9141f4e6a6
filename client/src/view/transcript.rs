//! One agent's conversation as styled lines: what it was told, said and did, and how its
//! subagents ended.

use std::collections::HashMap;

use hermes_proto::event::{Body, Event};
use hermes_proto::history::{NOTICE_TAG, ToolCall, UserKind};
use hermes_proto::ids::AgentId;
use hermes_proto::input::{Reference, ReferenceOutcome};
use hermes_proto::subagent::{Entry, Status};
use hermes_proto::text::{head, one_line};
use ratatui::style::Modifier;
use serde_json::Value;

use super::log::{self, ToolResultSummary};
use super::step::Step;
use super::text::{self, ACCENT, BOLD, DIM, Line, PLAIN, WARN, span};
use super::{format, markdown, tree};

const INPUT_ROWS: usize = 20;

/// The rendered lines of one agent's conversation.
#[derive(Default)]
pub struct Transcript {
    /// The caller takes these as it prints them.
    pub lines: Vec<Line>,
    last: Option<SectionKind>,
    detail: Detail,
    /// In full detail, the plain text that follows the lines of the last event.
    pub output: Option<FullOutput>,
    /// In full detail, the commands and scripts of the last reply, by call id.
    sources: HashMap<String, (String, &'static str)>,
    call_began: Option<f64>,
}

/// How much of a conversation is shown.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Detail {
    #[default]
    Short,
    Full,
}

/// What a tool gave. It is not made into lines, since it may have millions.
pub struct FullOutput {
    pub text: String,
    /// The file that has the middle which `text` lacks.
    pub saved: Option<std::path::PathBuf>,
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
    pub fn in_full() -> Self {
        Self { detail: Detail::Full, ..Self::default() }
    }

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
            Body::SubagentSpawned { subagent } => self.add_input(&subagent.goal, None, &[], width),
            Body::MessageQueued {
                kind: UserKind::Prompt | UserKind::Steer,
                text,
                from,
                references,
                ..
            } => self.add_input(text, from.as_ref(), references, width),
            Body::MessageDelivered { kind: UserKind::Notice | UserKind::Results, text }
                if self.detail == Detail::Full =>
            {
                self.add(SectionKind::Message, vec![text::line("· The agent was told:", DIM)]);
                let text = text.trim_start_matches(NOTICE_TAG).trim().to_owned();
                self.output = Some(FullOutput { text, saved: None });
            }
            Body::MessageDelivered { kind: UserKind::Notice, text } => {
                let notice = one_line(head(text.trim_start_matches(NOTICE_TAG), 2000), 200);
                self.add(SectionKind::Note, text::marked(span("· ", DIM), &notice, DIM, width));
            }
            Body::Compacted { .. } => {
                let description = super::log::describe(event).unwrap_or_default();
                self.add(
                    SectionKind::Note,
                    vec![text::fit(text::line(format!("· {description}"), DIM), width)],
                );
            }
            Body::AssistantMessage { text, tool_calls, reasoning: thought, .. } => {
                self.add(SectionKind::Note, reasoning(thought, self.detail, width));
                self.add(SectionKind::Message, markdown::render(text, width));
                if self.detail == Detail::Full {
                    self.sources = tool_calls.iter().filter_map(source_of).collect();
                }
            }
            // The wait for an approval is no part of a call's time.
            Body::ToolStarted { .. } | Body::ApprovalResolved { .. } => {
                self.call_began = Some(event.at)
            }
            Body::ToolFinished { call_id, tool, preview, result, failed, edits, .. } => {
                let source = self.sources.remove(call_id);
                let step = Step {
                    tool,
                    preview,
                    source: source.as_ref().map(|(source, language)| (&**source, *language)),
                    result: ToolResultSummary::read(result, *failed),
                    edits,
                    seconds: self.call_began.take().map_or(0.0, |began| event.at - began),
                };
                self.add_step(step, width);
            }
            Body::ShellFinished { command, result, .. } => {
                let step = Step {
                    tool: "!",
                    preview: &one_line(command, 400),
                    source: Some((command, "sh")),
                    result: ToolResultSummary::of_shell(result),
                    edits: &[],
                    seconds: 0.0,
                };
                self.add_step(step, width);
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

    fn add_step(&mut self, step: Step<'_>, width: usize) {
        let (rows, output) = step.render(self.detail, width);
        // In full detail a step is long, and so stands apart.
        let is_full = self.detail == Detail::Full;
        self.add(if is_full { SectionKind::Message } else { SectionKind::Step }, rows);
        self.output = output.filter(|output| !output.text.is_empty());
    }

    fn add_input(
        &mut self,
        text: &str,
        from: Option<&AgentId>,
        attached: &[Reference],
        width: usize,
    ) {
        let rows = match self.detail {
            Detail::Short => input(text, from.map(AgentId::as_str), width),
            Detail::Full => {
                text::marked(span("› ", ACCENT.patch(BOLD)), head(text, 1 << 20), BOLD, width)
            }
        };
        self.add(SectionKind::Message, [rows, references(attached, width)].concat());
    }
}

/// The command or script that a call runs, and its language.
fn source_of(call: &ToolCall) -> Option<(String, (String, &'static str))> {
    let (field, language) = match &*call.name {
        "terminal" => ("command", "sh"),
        "execute_code" => ("code", "python"),
        _ => return None,
    };
    let arguments: Value = serde_json::from_str(&call.arguments).ok()?;
    Some((call.id.clone(), (arguments[field].as_str()?.to_owned(), language)))
}

pub fn input(text: &str, from: Option<&str>, width: usize) -> Vec<Line> {
    // The instructions that `/<skill>` sends along are for the model.
    let typed = hermes_home::skills::without_instructions(text);
    let mut rows = text::marked(span("› ", ACCENT.patch(BOLD)), head(typed, 1 << 20), BOLD, width);
    rows = text::abridge(rows, INPUT_ROWS);
    rows.extend(from.map(|from| text::line(format!("  from {from}"), DIM)));
    rows
}

/// One line for each reference that was attached. A warning tells of any other.
pub fn references(references: &[Reference], width: usize) -> Vec<Line> {
    let row = |Reference { name, outcome }: &Reference| {
        let size = match outcome {
            ReferenceOutcome::Text { lines } => format::count(*lines, "line"),
            ReferenceOutcome::Folder { entries, left_out: 0 } => format::count(*entries, "name"),
            ReferenceOutcome::Folder { entries, left_out } => {
                format!("{entries} of {} names", entries + left_out)
            }
            ReferenceOutcome::Image => "image".into(),
            ReferenceOutcome::Refused { .. } => return None,
        };
        Some(text::fit(text::line(format!("  + {name} ({size})"), DIM), width))
    };
    text::abridge(references.iter().filter_map(row).collect(), INPUT_ROWS)
}

/// The model's reasoning: its start on one line, or in full detail all of it.
pub fn reasoning(reasoning: &str, detail: Detail, width: usize) -> Vec<Line> {
    let (mark, style) = (span("· ", DIM), DIM.add_modifier(Modifier::ITALIC));
    match detail {
        _ if reasoning.is_empty() => Vec::new(),
        Detail::Full => text::marked(mark, &format!("Thought: {reasoning}"), style, width),
        Detail::Short => {
            let start =
                format!("Thought: {}", one_line(&head(reasoning, 2000).replace("**", ""), 400));
            vec![text::fit(vec![mark, span(start, style)].into(), width)]
        }
    }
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
