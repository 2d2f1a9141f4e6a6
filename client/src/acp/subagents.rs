//! Each run of a subagent, at any depth, as one tool call that shows its progress.

use std::collections::{HashMap, VecDeque};
use std::path::Path;

use agent_client_protocol_schema::v1 as acp;
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::{Entry, Status};
use hermes_proto::text::one_line;

use super::tool_calls::{final_status, update};
use crate::sanitize;
use crate::view::markdown::fenced;
use crate::view::tree::{self, SubagentTree};
use crate::view::{format, log};

const STEPS_SHOWN: usize = 6;

/// The tool calls that stand for a session's subagents in the editor.
#[derive(Default)]
pub struct SubagentCalls {
    tree: SubagentTree,
    runs: HashMap<AgentId, SubagentRun>,
}

/// The tool call that stands for one run of a subagent.
struct SubagentRun {
    id: acp::ToolCallId,
    steps: VecDeque<String>,
    /// The progress text that the editor was last sent.
    shown: String,
}

impl SubagentCalls {
    /// A replayed event (not `live`) yields only starts and ends. [`SubagentCalls::current_progress`]
    /// sends the progress after the replay.
    pub fn apply(&mut self, event: &Event, cwd: &Path, live: bool) -> Option<acp::SessionUpdate> {
        self.tree.apply(event);
        let agent = tree::subject(event);
        let (id, goal) = match &event.body {
            Body::SubagentSpawned { subagent } => (agent.to_string(), &subagent.goal),
            Body::SubagentResumed { subagent } => {
                (format!("{agent}-{}", event.seq?), &subagent.goal)
            }
            Body::SubagentEnded { entry } => {
                return Some(update(self.runs.remove(agent)?.id, result(entry, cwd)));
            }
            Body::TextDelta { .. } => return None,
            body => {
                if matches!(body, Body::ToolStarted { .. } | Body::MessageQueued { .. }) {
                    let steps = &mut self.runs.get_mut(agent)?.steps;
                    steps.extend(log::describe(event).map(|step| one_line(&step, 200)));
                    steps.drain(..steps.len().saturating_sub(STEPS_SHOWN));
                }
                return if live { self.progress(agent) } else { None };
            }
        };
        let run =
            SubagentRun { id: id.clone().into(), steps: VecDeque::new(), shown: String::new() };
        self.runs.insert(agent.clone(), run);
        let title = format!("Subagent {agent}: {}", sanitize::line(&one_line(goal, 200)));
        let call = acp::ToolCall::new(id, title).raw_input(serde_json::json!({ "goal": goal }));
        Some(acp::SessionUpdate::ToolCall(call.status(status(self.tree.get(agent)?.status))))
    }

    /// Returns an update with the progress of each live subagent.
    pub fn current_progress(&mut self) -> Vec<acp::SessionUpdate> {
        let live = Vec::from_iter(self.tree.live().map(|subagent| subagent.subagent_id.clone()));
        live.iter().filter_map(|agent| self.progress(agent)).collect()
    }

    fn progress(&mut self, agent: &AgentId) -> Option<acp::SessionUpdate> {
        let (run, subagent) = (self.runs.get_mut(agent)?, self.tree.get(agent)?);
        let mut text =
            format!("{}, {} tokens", subagent.status, format::amount(subagent.tokens.total()));
        text.extend(subagent.pause.iter().map(|pause| format!(": {}", pause.reason)));
        text.extend(run.steps.iter().map(|step| format!("\n{step}")));
        if text == run.shown {
            return None;
        }
        let fields = acp::ToolCallUpdateFields::new()
            .status(status(subagent.status))
            .content(vec![fenced(&sanitize::text(&text)).into()]);
        run.shown = text;
        Some(update(run.id.clone(), fields))
    }
}

fn status(live: Status) -> acp::ToolCallStatus {
    match live {
        Status::Queued | Status::Paused => acp::ToolCallStatus::Pending,
        _ => acp::ToolCallStatus::InProgress,
    }
}

fn result(entry: &Entry, cwd: &Path) -> acp::ToolCallUpdateFields {
    let mut text = log::ending(entry);
    text.extend(entry.missed_steer.iter().map(|steer| format!("\nnever read the steer: {steer}")));
    let text = format!("{}\n\n{}", fenced(&sanitize::text(&text)), entry.summary);
    let files = entry.files_changed.iter().map(|path| acp::ToolCallLocation::new(cwd.join(path)));
    acp::ToolCallUpdateFields::new()
        .status(final_status(entry.success))
        .content(vec![text.trim_end().into()])
        .locations(Vec::from_iter(files))
}
