//! Events as plain text, for `logs` and for progress in a pipe.

use hermes_proto::event::{Body, Event};
use hermes_proto::history::UserKind;
use hermes_proto::session::ApprovalKind;
use hermes_proto::subagent::{Entry, Status};
use hermes_proto::text::one_line;
use serde_json::Value;

use super::{approval, format, tree};

const RESULT_LINES: usize = 12;

/// The time, the agent if `named`, and what happened; further lines are indented.
pub fn entry(event: &Event, named: bool) -> Option<String> {
    let text = describe(event)?;
    let agent = if named { format!("{} ", tree::subject(event)) } else { String::new() };
    Some(format!("{} {agent}{}", format::clock(event.at), text.trim_end().replace('\n', "\n    ")))
}

/// Describes an event. Returns `None` for one that only repeats what others say.
pub fn describe(event: &Event) -> Option<String> {
    Some(match &event.body {
        Body::SessionCreated { session } => format!("created in {}", session.cwd.display()),
        Body::MessageQueued { kind: UserKind::Prompt, text, .. } => format!("prompt: {text}"),
        Body::MessageQueued { kind: UserKind::Steer, text, .. } => format!("steer: {text}"),
        Body::MessageDelivered { kind: UserKind::Steer, .. } => "read the steer".into(),
        Body::MessageDelivered { kind: UserKind::Results, .. } => {
            "read its subagents' results".into()
        }
        Body::MessageDelivered { kind: UserKind::Notice, text } => format!("notice: {text}"),
        Body::AssistantMessage { text, .. } if !text.trim().is_empty() => format!("says: {text}"),
        Body::ToolStarted { tool, preview, .. } => format!("{tool}: {preview}"),
        Body::ToolFinished { tool, result, failed, .. } => {
            outcome(tool, ToolResultSummary::read(result, *failed))
        }
        Body::ShellStarted { command, .. } => format!("you ran: {command}"),
        Body::ShellFinished { result, .. } => {
            outcome("your command", ToolResultSummary::of_shell(result))
        }
        Body::Warning { text } => format!("warning: {text}"),
        Body::ModelRetry { attempt, wait_seconds, error } => {
            format!("retry {attempt} in {wait_seconds:.1}s: {}", one_line(error, 300))
        }
        Body::Compacted { tokens_before, tokens_after, summary_error, .. } => {
            let [before, after] = [*tokens_before, *tokens_after].map(super::format::amount);
            let caveat = summary_error.as_ref().map_or(String::new(), |error| {
                format!(", with a list of steps for a summary: {}", one_line(error, 300))
            });
            format!("compressed the context from {before} to {after} tokens{caveat}")
        }
        Body::SubagentSpawned { subagent } => format!("spawned: {}", subagent.goal),
        Body::SubagentResumed { .. } => "resumed".into(),
        Body::SubagentEnded { entry } => ending(entry),
        Body::TurnEnded { status, error, .. } if *status != Status::Completed => {
            format!(
                "turn {status}{}",
                error.as_ref().map_or(String::new(), |why| format!(": {why}"))
            )
        }
        Body::StatusChanged { pause: Some(pause), .. } => format!("paused: {}", pause.reason),
        Body::ApprovalRequested { approval } => {
            let asks = if approval.kind == ApprovalKind::Question { "asks" } else { "asks to run" };
            format!(
                "{} {asks}: {}",
                approval.approval_id,
                crate::sanitize::exact(&approval.command)
            )
        }
        Body::ApprovalResolved { approval_id, decision, text } => {
            let text = text.as_ref().map_or(String::new(), |text| format!(": {text}"));
            format!("{approval_id} {}{text}", approval::verdict(*decision))
        }
        _ => return None,
    })
}

fn outcome(name: &str, result: ToolResultSummary) -> String {
    let mut lines: Vec<_> = result.text.lines().map(|line| cut(line, 400)).collect();
    if lines.len() > RESULT_LINES {
        let hidden = lines.split_off(RESULT_LINES).len();
        lines.push(format!("… {hidden} more lines"));
    }
    let verdict = result.problem.map_or("done".into(), |why| format!("failed: {why}"));
    format!("{name} {verdict}\n{}", lines.join("\n"))
}

/// Describes a result as `completed after 12s, 3.4k tokens`, with the error if there is one.
pub fn ending(entry: &Entry) -> String {
    let (time, tokens) = (format::duration(entry.duration_seconds), format::spent(entry.tokens));
    let error = entry.error.as_ref().map_or(String::new(), |error| format!(": {error}"));
    format!("{} after {time}, {tokens}{error}", entry.status)
}

/// The parts of a tool's JSON result that a person is shown.
pub struct ToolResultSummary {
    pub problem: Option<String>,
    /// The output, diff or content.
    pub text: String,
    pub is_diff: bool,
    pub fields: Value,
}

impl ToolResultSummary {
    pub fn read(result: &str, failed: bool) -> Self {
        let fields: Value = serde_json::from_str(result).unwrap_or_default();
        let text = |name: &str| fields[name].as_str().filter(|text| !text.is_empty());
        let code = fields["exit_code"].as_i64().filter(|code| *code != 0);
        let problem = (text("error").map(|error| one_line(error, 300)))
            .or(code.map(|code| format!("exit {code}")))
            .or(failed.then(|| one_line(result, 300)));
        let bare = problem.is_some() || fields.get("output").is_some();
        let shown = text("diff").or(text("output")).or(text("content"));
        let shown = shown.unwrap_or(if bare { "" } else { result }).to_owned();
        Self { text: shown, is_diff: text("diff").is_some(), problem, fields }
    }

    /// A person's command has the fields of a `terminal` call.
    pub fn of_shell(result: &hermes_proto::input::ShellResult) -> Self {
        Self::read(&serde_json::json!(result).to_string(), false)
    }
}

fn cut(line: &str, bytes: usize) -> String {
    let head = hermes_proto::text::head(line, bytes);
    format!("{head}{}", if head.len() < line.len() { "…" } else { "" })
}
