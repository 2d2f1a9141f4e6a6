//! Converts an imported conversation to the records, history and events it would have had here.

use std::collections::VecDeque;
use std::sync::Arc;

use hermes_core::batch::{Batch, Write};
use hermes_core::records::{AgentRun, AgentSpec, AgentState, Lifecycle, SessionRecord, describe};
use hermes_proto::event::{Body, Event};
use hermes_proto::history::{Message, UserKind};
use hermes_proto::ids::{AgentId, DelegationId, SessionId};
use hermes_proto::session::{Session, Source};
use hermes_proto::subagent::{Entry, Status, Subagent, Tokens};
use hermes_proto::text::one_line;

use super::ImportOptions;
use super::repair::RepairedMessage;
use super::source::OldSession;

/// The batch that is being built for one imported session.
pub struct ImportedSession {
    pub batch: Batch,
    /// The session's `last_seq` before this draft; none if it is new.
    pub based_on: Option<u64>,
    in_turn: bool,
    /// The previews of the calls whose results are still to come, in order.
    previews: VecDeque<String>,
}

impl ImportedSession {
    pub fn new(
        old: &OldSession,
        messages: &[RepairedMessage],
        import: &ImportOptions,
    ) -> (Self, AgentSpec) {
        let id = SessionId::from(old.id.as_str());
        let title = match one_line(&import.masker.mask(&old.title), 200) {
            title if title.is_empty() => one_line(first_words(messages), 60),
            title => title,
        };
        let (source, cwd, rights) = match import.chats.get(old.source.as_str()) {
            Some((cwd, rights)) => (Source::Gateway, cwd.clone(), rights.clone()),
            None => (Source::Import, old.cwd.as_str().into(), import.root_rights.clone()),
        };
        let view = Session {
            session_id: id.clone(),
            title,
            source,
            cwd,
            model: old.model.clone(),
            created_at: old.started_at,
            updated_at: old.started_at,
            tokens: old.tokens,
            ..Session::default()
        };
        let mut record = SessionRecord { view: view.clone(), ..SessionRecord::default() };
        record.outcome.status = Status::Completed;
        let mut draft = Self { based_on: None, ..Self::extending(record) };
        let spec = AgentSpec { id: id.root(), session_id: id, rights, ..AgentSpec::default() };
        draft.add_agent(&spec, AgentState::default());
        draft.emit(&spec.id, old.started_at, Body::SessionCreated { session: Box::new(view) });
        (draft, spec)
    }

    pub fn extending(session: SessionRecord) -> Self {
        let based_on = Some(session.view.last_seq);
        let batch = Batch { session, writes: Vec::new(), events: Vec::new(), deletes: false };
        Self { batch, based_on, in_turn: false, previews: VecDeque::new() }
    }

    pub fn add_turns(&mut self, messages: Vec<RepairedMessage>, import: &ImportOptions) {
        let root = self.batch.session.id().root();
        for next in messages {
            let at = next.at;
            let answer = answer(&next.message).map(str::to_owned);
            if let Message::User(user) = &next.message {
                self.cut_off_turn();
                let text = next.typed.clone().unwrap_or_else(|| user.text.clone());
                let queued = Body::MessageQueued {
                    kind: user.kind,
                    text,
                    from: None,
                    request_id: None,
                    references: Vec::new(),
                };
                self.emit(&root, at, queued);
                self.emit(&root, at, Body::TurnStarted);
            }
            self.add_message(&root, next, import);
            self.in_turn = answer.is_none();
            if let Some(answer) = answer {
                self.emit(
                    &root,
                    at,
                    Body::TurnEnded { status: Status::Completed, answer, error: None },
                );
            }
        }
    }

    /// Ends a turn that was never answered, so that it does not resume by itself.
    pub fn cut_off_turn(&mut self) {
        if std::mem::take(&mut self.in_turn) {
            let (root, at) = (self.batch.session.id().root(), self.batch.session.view.updated_at);
            let (status, answer) = (Status::Interrupted, String::new());
            self.emit(&root, at, Body::TurnEnded { status, answer, error: None });
        }
    }

    /// Adds an ended subagent: `completed` if its last message is an answer, else `interrupted`.
    pub fn add_subagent(
        &mut self,
        old: &OldSession,
        parent: &AgentSpec,
        mut messages: Vec<RepairedMessage>,
        import: &ImportOptions,
    ) -> AgentSpec {
        let spec = AgentSpec {
            id: old.id.as_str().into(),
            session_id: parent.session_id.clone(),
            parent_id: Some(parent.id.clone()),
            delegation_id: Some(DelegationId::random()),
            depth: parent.depth + 1,
            goal: first_words(&messages).to_owned(),
            rights: &import.child_rights & &parent.rights,
            max_iterations: import.max_iterations,
            ..AgentSpec::default()
        };
        if let Some(RepairedMessage { message: Message::User(first), .. }) = messages.first_mut() {
            first.kind = UserKind::Goal;
        }
        let entry = Box::new(entry(old, &spec, &messages));
        let (started_at, ended_at) = (old.started_at, old.started_at + entry.duration_seconds);
        let Entry { status, api_calls, tokens, duration_seconds: seconds, .. } = *entry;
        let state = AgentState {
            lifecycle: Lifecycle::Ended(entry.clone()),
            status,
            model: old.model.clone(),
            first_result: hermes_core::records::ResultDelivery::Delivered,
            run: AgentRun {
                number: 1,
                started_at,
                seconds,
                api_calls,
                tokens,
                ..AgentRun::default()
            },
            ..AgentState::default()
        };
        let subagent = Subagent { status: Status::Running, ..describe(&spec, &state, ended_at) };
        self.add_agent(&spec, state);
        self.batch.session.view.tokens += tokens;
        self.emit(&spec.id, started_at, Body::SubagentSpawned { subagent: Box::new(subagent) });
        for message in messages {
            self.add_message(&spec.id, message, import);
        }
        self.emit(&spec.id, ended_at, Body::SubagentEnded { entry });
        spec
    }

    fn add_agent(&mut self, spec: &AgentSpec, state: AgentState) {
        self.batch.writes.push(Write::AgentSpec(Arc::new(spec.clone())));
        self.batch.writes.push(Write::AgentState(spec.id.clone(), Box::new(state)));
    }

    fn add_message(&mut self, agent: &AgentId, next: RepairedMessage, import: &ImportOptions) {
        let RepairedMessage { message, typed, at } = next;
        let body = match message.clone() {
            Message::User(user) => {
                Body::MessageDelivered { kind: user.kind, text: typed.unwrap_or(user.text) }
            }
            Message::Assistant(reply) => {
                self.previews = reply.tool_calls.iter().map(import.preview).collect();
                let (text, tool_calls) = (reply.text, reply.tool_calls);
                Body::AssistantMessage {
                    text,
                    tool_calls,
                    tokens: Tokens::default(),
                    reasoning: String::new(),
                }
            }
            Message::Tool(result) => {
                let preview = self.previews.pop_front().unwrap_or_default();
                let (call_id, tool, failed) = (result.call_id, result.tool, result.failed);
                let started = Body::ToolStarted {
                    call_id: call_id.clone(),
                    tool: tool.clone(),
                    preview: preview.clone(),
                };
                self.emit(agent, at, started);
                Body::ToolFinished {
                    blocked_by: None,
                    call_id,
                    tool,
                    preview,
                    result: result.text,
                    failed,
                    edits: Vec::new(),
                }
            }
        };
        self.emit(agent, at, body);
        self.batch.writes.push(Write::Append(agent.clone(), message));
    }

    fn emit(&mut self, agent: &AgentId, at: f64, body: Body) {
        let session = &mut self.batch.session;
        session.view.last_seq += 1;
        session.view.updated_at = session.view.updated_at.max(at);
        session.quiet_seq = session.view.last_seq;
        let (seq, session_id) = (Some(session.view.last_seq), session.id().clone());
        self.batch.events.push(Event { seq, at, session_id, agent_id: agent.clone(), body });
    }
}

fn entry(old: &OldSession, spec: &AgentSpec, messages: &[RepairedMessage]) -> Entry {
    let summary = messages.last().and_then(|last| answer(&last.message));
    let replies = messages.iter().filter(|one| matches!(one.message, Message::Assistant(_)));
    Entry {
        subagent_id: spec.id.clone(),
        goal: spec.goal.clone(),
        success: summary.is_some(),
        status: if summary.is_some() { Status::Completed } else { Status::Interrupted },
        summary: summary.unwrap_or_default().to_owned(),
        error: summary.is_none().then(|| "it had not finished when it was imported".into()),
        api_calls: replies.count() as u32,
        duration_seconds: messages.last().map_or(0.0, |last| last.at - old.started_at),
        model: old.model.clone(),
        tokens: old.tokens,
        ..Entry::default()
    }
}

/// The text of a reply that calls no tool.
fn answer(message: &Message) -> Option<&str> {
    match message {
        Message::Assistant(reply) if reply.tool_calls.is_empty() => Some(&reply.text),
        _ => None,
    }
}

fn first_words(messages: &[RepairedMessage]) -> &str {
    match messages.first() {
        Some(RepairedMessage { message: Message::User(user), typed, .. }) => {
            typed.as_ref().unwrap_or(&user.text)
        }
        _ => "",
    }
}
