//! Turns a session's events into `session/update` notifications, for replayed and live events
//! alike.

use std::collections::HashMap;

use agent_client_protocol_schema::v1 as acp;
use hermes_proto::event::{Body, Event};
use hermes_proto::history::UserKind;
use hermes_proto::session::{ApprovalKind, Session};
use hermes_proto::subagent::Status;
use hermes_proto::text::one_line;

use super::subagents::SubagentCalls;
use super::tool_calls::PendingToolCall;
use super::{modes, wire};
use crate::view::{approval, log, tree};

/// A retry after a shorter wait than this is not reported.
const LONG_WAIT_SECONDS: f64 = 5.0;

/// Sends one session's updates to the editor, and remembers what the editor has been sent.
pub struct UpdateSender {
    pub id: acp::SessionId,
    /// The session as it was when the editor opened it. Only the title is kept current.
    pub session: Session,
    pub mode: &'static str,
    /// The `seq` of the last event that was applied.
    pub seq: u64,
    subagents: SubagentCalls,
    /// The unfinished calls of the root's last reply, by the model's ids.
    calls: HashMap<String, PendingToolCall>,
    /// The text of the streaming reply that has been sent so far.
    streamed: String,
    /// Whether deltas of that reply may be missing. If so, nothing more is sent until the whole
    /// text has come.
    missed_deltas: bool,
    /// Editors join neighbouring chunks, so the next message of this speaker needs a gap.
    last_speaker: Option<Speaker>,
}

#[derive(Clone, Copy, PartialEq)]
enum Speaker {
    Person,
    Agent,
}

impl UpdateSender {
    pub fn new(id: acp::SessionId, session: Session) -> Self {
        Self {
            id,
            mode: modes::of(&session),
            session,
            seq: 0,
            subagents: SubagentCalls::default(),
            calls: HashMap::new(),
            streamed: String::new(),
            missed_deltas: false,
            last_speaker: None,
        }
    }

    /// `known` says that the editor has this event already, as its own prompt or as that prompt's
    /// error.
    pub fn apply(&mut self, event: &Event, known: bool) {
        self.seq = event.seq.unwrap_or(self.seq);
        let live = event.seq.is_none_or(|seq| seq > self.session.last_seq);
        if event.body == Body::Lagged {
            self.missed_deltas = true;
        } else if *tree::subject(event) == event.session_id.root() {
            self.apply_to_root(event, known, live);
        } else if let Some(update) = self.subagents.apply(event, &self.session.cwd, live) {
            self.send(update);
        }
        if event.seq == Some(self.session.last_seq) {
            self.missed_deltas = self.session.status == Status::Running && self.calls.is_empty();
            self.subagents.current_progress().into_iter().for_each(|update| self.send(update));
        }
    }

    fn apply_to_root(&mut self, event: &Event, known: bool, live: bool) {
        match &event.body {
            Body::MessageQueued { kind: UserKind::Prompt, text, .. } if !known => {
                self.begin(Speaker::Person, text);
            }
            Body::TextDelta { text } if !self.missed_deltas => self.stream(text),
            Body::AssistantMessage { text, tool_calls, reasoning, .. } => {
                // After a streamed reply, an editor would show the thought below what followed it.
                if !reasoning.is_empty() && self.streamed.is_empty() {
                    let thought = acp::ContentChunk::new(reasoning.as_str().into());
                    self.send(acp::SessionUpdate::AgentThoughtChunk(thought));
                }
                match text.strip_prefix(&self.streamed) {
                    Some(rest) => self.stream(rest),
                    None if text.trim() == self.streamed.trim() => {}
                    None => self.say(text),
                }
                self.end_reply();
                let calls = tool_calls
                    .iter()
                    .map(|call| (call.id.clone(), PendingToolCall::new(self.seq, call)));
                self.calls = calls.collect();
            }
            Body::ModelRetry { wait_seconds, error, .. } => {
                if live && (!self.streamed.is_empty() || *wait_seconds >= LONG_WAIT_SECONDS) {
                    let error = one_line(error, 300);
                    self.say(&format!("Asking the model again in {wait_seconds:.0} s: {error}"));
                }
                self.end_reply();
            }
            Body::ToolStarted { call_id, preview, .. } => self.start_call(call_id, preview),
            Body::ToolOutput { call_id, text, .. } => {
                if let Some(update) =
                    self.calls.get_mut(call_id).and_then(|call| call.progress(text))
                {
                    self.send(update);
                }
            }
            Body::Warning { .. } if live => self.describe(event),
            Body::ToolFinished { call_id, preview, result, failed, edits, .. } => {
                self.start_call(call_id, preview);
                if let Some(call) = self.calls.remove(call_id) {
                    let updates = call.finish(result, *failed, edits, &self.session.cwd);
                    updates.into_iter().for_each(|update| self.send(update));
                }
            }
            Body::TurnStarted => self.end_reply(),
            Body::TurnEnded { status, .. } => {
                self.end_reply();
                if !known && *status != Status::Interrupted {
                    self.describe(event);
                }
            }
            Body::StatusChanged { .. } if live => self.describe(event),
            Body::ApprovalRequested { approval } if approval.kind == ApprovalKind::Question => {
                let choices = approval::options(approval).into_iter();
                let choices: String = choices.map(|(key, it)| format!("\n{key}. {it}")).collect();
                self.say(format!("{}\n{choices}", approval.command).trim_end());
            }
            Body::ApprovalResolved { text: Some(text), .. } if !known => {
                self.begin(Speaker::Person, text);
            }
            Body::SessionUpdated { session } if live => self.sync_title_and_mode(session),
            _ => {}
        }
    }

    /// Sends the session's title and mode if they have changed.
    pub fn sync_title_and_mode(&mut self, session: &Session) {
        if session.title != self.session.title {
            self.session.title.clone_from(&session.title);
            let info = acp::SessionInfoUpdate::new().title(session.title.clone());
            self.send(acp::SessionUpdate::SessionInfoUpdate(info));
        }
        if modes::of(session) != self.mode {
            self.mode = modes::of(session);
            self.send(acp::SessionUpdate::CurrentModeUpdate(acp::CurrentModeUpdate::new(
                self.mode,
            )));
        }
    }

    /// The root's running call. Calls that can ask for approval run one at a time, so this is the
    /// one that asks.
    pub fn running_call(&self) -> Option<&PendingToolCall> {
        self.calls.values().find(|call| call.started)
    }

    /// Records that the editor has displayed a prompt that the person typed.
    pub fn note_user_prompt(&mut self) {
        self.last_speaker = Some(Speaker::Person);
    }

    /// Sends the text as a separate message from the agent.
    pub fn say(&mut self, text: &str) {
        self.begin(Speaker::Agent, text);
    }

    pub fn send(&mut self, update: acp::SessionUpdate) {
        if matches!(update, acp::SessionUpdate::ToolCall(_)) {
            self.last_speaker = None;
        }
        wire::update(&self.id, update);
    }

    fn describe(&mut self, event: &Event) {
        if let Some(text) = log::describe(event) {
            self.say(&format!("[{text}]"));
        }
    }

    fn start_call(&mut self, id: &str, preview: &str) {
        if let Some(call) = self.calls.get_mut(id).filter(|call| !call.started) {
            let update = call.start(preview, &self.session.cwd);
            self.send(update);
        }
    }

    fn stream(&mut self, text: &str) {
        if self.streamed.is_empty() {
            self.say(text)
        } else {
            self.chunk(Speaker::Agent, text)
        }
        self.streamed += text;
    }

    fn end_reply(&mut self) {
        (self.streamed, self.missed_deltas) = (String::new(), false);
    }

    fn begin(&mut self, speaker: Speaker, text: &str) {
        let gap = if self.last_speaker == Some(speaker) && !text.is_empty() { "\n\n" } else { "" };
        self.chunk(speaker, &format!("{gap}{text}"));
    }

    fn chunk(&mut self, speaker: Speaker, text: &str) {
        if text.is_empty() {
            return;
        }
        self.last_speaker = Some(speaker);
        let chunk = acp::ContentChunk::new(text.into());
        self.send(match speaker {
            Speaker::Person => acp::SessionUpdate::UserMessageChunk(chunk),
            Speaker::Agent => acp::SessionUpdate::AgentMessageChunk(chunk),
        });
    }
}
