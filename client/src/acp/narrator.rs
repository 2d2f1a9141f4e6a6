//! A session's events as the updates that an editor shows. The past and the present go the same way.

use std::collections::HashMap;

use agent_client_protocol_schema::v1 as acp;
use hermes_proto::event::{Body, Event};
use hermes_proto::history::UserKind;
use hermes_proto::session::{ApprovalKind, Session};
use hermes_proto::subagent::Status;
use hermes_proto::text::one_line;

use super::calls::Call;
use super::subagents::Subagents;
use super::{modes, wire};
use crate::view::{approval, log, tree};

/// A shorter wait before a request is sent again is not worth a word.
const LONG_WAIT_SECONDS: f64 = 5.0;

pub struct Narrator {
    pub id: acp::SessionId,
    /// As it was when the editor opened it, but for the title.
    pub session: Session,
    pub mode: &'static str,
    /// Of the last event told.
    pub seq: u64,
    subagents: Subagents,
    /// The unfinished calls of the root's last reply, by the model's ids.
    calls: HashMap<String, Call>,
    /// What the editor has of the reply that is streaming.
    streamed: String,
    /// Some deltas of that reply may be missing, so the rest waits for the whole text.
    lost_track: bool,
    /// Editors join neighbouring chunks, so the next message of this speaker needs a gap.
    last_speaker: Option<Speaker>,
}

#[derive(Clone, Copy, PartialEq)]
enum Speaker {
    Person,
    Agent,
}

impl Narrator {
    pub fn new(id: acp::SessionId, session: Session) -> Self {
        Self {
            id,
            mode: modes::of(&session),
            session,
            seq: 0,
            subagents: Subagents::default(),
            calls: HashMap::new(),
            streamed: String::new(),
            lost_track: false,
            last_speaker: None,
        }
    }

    /// `known` says that the editor has this by other means: its own prompt, or that prompt's error.
    pub fn apply(&mut self, event: &Event, known: bool) {
        self.seq = event.seq.unwrap_or(self.seq);
        let live = event.seq.is_none_or(|seq| seq > self.session.last_seq);
        if event.body == Body::Lagged {
            self.lost_track = true;
        } else if *tree::subject(event) == event.session_id.root() {
            self.of_root(event, known, live);
        } else if let Some(update) = self.subagents.apply(event, &self.session.cwd, live) {
            self.send(update);
        }
        if event.seq == Some(self.session.last_seq) {
            self.lost_track = self.session.status == Status::Running && self.calls.is_empty();
            self.subagents.present().into_iter().for_each(|update| self.send(update));
        }
    }

    fn of_root(&mut self, event: &Event, known: bool, live: bool) {
        match &event.body {
            Body::MessageQueued { kind: UserKind::Prompt, text, .. } if !known => {
                self.begin(Speaker::Person, text);
            }
            Body::TextDelta { text } if !self.lost_track => self.stream(text),
            Body::AssistantMessage { text, tool_calls, .. } => {
                match text.strip_prefix(&self.streamed) {
                    Some(rest) => self.stream(rest),
                    None if text.trim() == self.streamed.trim() => {}
                    None => self.say(text),
                }
                self.end_reply();
                let calls =
                    tool_calls.iter().map(|call| (call.id.clone(), Call::new(self.seq, call)));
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
            Body::SessionUpdated { session } if live => self.retitle(session),
            _ => {}
        }
    }

    /// Tells of a new title or mode.
    pub fn retitle(&mut self, session: &Session) {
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

    /// The root's calls run in turn whenever one of them can ask.
    pub fn running_call(&self) -> Option<&Call> {
        self.calls.values().find(|call| call.started)
    }

    /// The editor has shown a prompt of its own.
    pub fn prompted(&mut self) {
        self.last_speaker = Some(Speaker::Person);
    }

    /// A message of its own.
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
        (self.streamed, self.lost_track) = (String::new(), false);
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
