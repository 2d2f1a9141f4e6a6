//! What a terminal knows of one agent in one session. It changes only by events.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{GetEvents, GetSession, GetSubagent, ListSubagents, Subscribe};
use hermes_proto::session::{Approval, ApprovalKind, Decision, Session};
use hermes_proto::subagent::{Pause, Status, Subagent};
use hermes_proto::text::one_line;

use super::reply::StreamingReply;
use super::shell::RunningShells;
use crate::daemon::Daemon;
use crate::sanitize;
use crate::view::command_output::RunningOutput;
use crate::view::log::ToolResultSummary;
use crate::view::text::{self, DIM, GOOD, Line, WARN, span};
use crate::view::transcript::{self, Detail, SectionKind, Transcript};
use crate::view::tree::SubagentTree;
use crate::view::{approval, format, step};

/// How many past events are shown on joining.
const RECENT_EVENTS: usize = 150;

/// The state of the agent that the chat is attached to, and of its session.
pub struct Conversation {
    pub session: Session,
    /// The root, or the subagent that this terminal is attached to.
    pub agent: AgentId,
    pub tree: SubagentTree,
    /// The unresolved approvals of the whole session, oldest first.
    pub approvals: Vec<Approval>,
    pub reply: StreamingReply,
    /// The running tool, or why the request is being sent again.
    pub activity: Option<String>,
    /// How far its todo list has come, while an item is open.
    pub todo: Option<String>,
    pub output: RunningOutput,
    pub shells: RunningShells,
    pub busy_since: f64,
    /// Lines that came during a reply, and are printed after it.
    pub deferred: Vec<(SectionKind, Vec<Line>)>,
    /// The ids of the requests by which this terminal sent input.
    pub sent: HashSet<String>,
    /// The ids of those that asked to be held for a later turn.
    pub queued: HashSet<String>,
    /// Whether to print that input. It is false where the terminal has shown it as it was typed.
    pub echo: bool,
    /// Whether neither the agent nor any descendant has work. Statuses alone miss gaps, such as
    /// between a prompt and its turn.
    pub quiet: bool,
}

impl Conversation {
    /// Loads the state. Also returns the recent events, and whether there are earlier ones.
    pub async fn join(
        daemon: &Daemon,
        session_id: SessionId,
        agent: AgentId,
    ) -> Result<(Self, Vec<Event>, bool)> {
        let detail = daemon.call(GetSession { session_id: session_id.clone() }).await?;
        let session = detail.session;
        // The agent's own latest events are read too, since busy subagents crowd them out of the
        // session's.
        let tail = |agent_id| {
            let (session_id, limit) = (session_id.clone(), Some(RECENT_EVENTS));
            daemon.call(GetEvents {
                session_id,
                agent_id,
                limit,
                tail: Some(true),
                after_seq: None,
            })
        };
        let query = ListSubagents { session_id: Some(session_id.clone()), ..Default::default() };
        let (all, own, live) =
            tokio::try_join!(tail(None), tail(Some(agent.clone())), daemon.subagents(query))?;
        let cut = own.events.len() >= RECENT_EVENTS;
        let first = own.events.first().and_then(|event| event.seq);
        let recent_events: BTreeMap<_, _> = (all.events.into_iter().chain(own.events))
            .filter(|event| (first..=Some(session.last_seq)).contains(&event.seq))
            .map(|event| (event.seq, event))
            .collect();

        let mut tree = SubagentTree::default();
        tree.extend(live);
        if agent != session_id.root() {
            tree.extend([daemon
                .call(GetSubagent { subagent_id: agent.clone(), session_id: None })
                .await?]);
        }
        let mut conversation = Self {
            session,
            agent,
            tree,
            approvals: detail.approvals,
            reply: StreamingReply::default(),
            activity: None,
            todo: None,
            output: RunningOutput::default(),
            shells: RunningShells::default(),
            queued: HashSet::new(),
            busy_since: hermes_proto::now(),
            deferred: Vec::new(),
            sent: HashSet::new(),
            echo: true,
            quiet: true,
        };
        recent_events.values().for_each(|event| conversation.track_activity(event));
        conversation.quiet =
            !conversation.status().is_live() && conversation.descendants().next().is_none();
        if conversation.status() == Status::Running && conversation.activity.is_none() {
            conversation.reply = StreamingReply::joined_late();
        }
        Ok((conversation, recent_events.into_values().collect(), cut))
    }

    pub fn subscription(&self) -> Subscribe {
        let (session_id, after_seq) =
            (self.session.session_id.clone(), Some(self.session.last_seq));
        Subscribe { session_id, after_seq, agent_id: None, deltas: None }
    }

    /// The subagent that the chat is attached to, or `None` for the root.
    pub fn subagent(&self) -> Option<&Subagent> {
        self.tree.get(&self.agent)
    }

    pub fn status(&self) -> Status {
        self.subagent().map_or(self.session.status, |subagent| subagent.status)
    }

    pub fn pause(&self) -> Option<&Pause> {
        self.subagent().map_or(&self.session.pause, |subagent| &subagent.pause).as_ref()
    }

    pub fn is_ancestor_of(&self, subagent: &Subagent) -> bool {
        self.subagent().is_none()
            || self.tree.lineage(&subagent.parent_id).any(|id| *id == self.agent)
    }

    /// The live subagents below the agent.
    pub fn descendants(&self) -> impl Iterator<Item = &Subagent> {
        self.tree.live().filter(|subagent| self.is_ancestor_of(subagent))
    }

    pub fn apply(&mut self, event: &Event, transcript: &mut Transcript, width: usize) {
        self.tree.apply(event);
        self.track_session(event);
        self.track_activity(event);
        let own = event.agent_id == self.agent;
        match &event.body {
            Body::TextDelta { text } if own => self.reply.push(text, transcript),
            Body::Lagged => self.reply.note_gap(),
            Body::ModelRetry { .. } if own => self.reply.restart(),
            Body::AssistantMessage { text, reasoning, .. } if own => {
                if !self.reply.is_partly_printed() {
                    let thought = transcript::reasoning(reasoning, Detail::Short, width);
                    transcript.add(SectionKind::Note, thought);
                }
                self.end_reply(Some(text), transcript, width);
            }
            Body::MessageQueued { text, from, request_id, references, .. } if own => {
                let mine = request_id.as_ref().is_some_and(|id| self.sent.remove(id));
                let was_held = request_id.as_ref().is_some_and(|id| self.queued.remove(id));
                let other = (!mine && !was_held).then_some("another client");
                let from = from.as_ref().map(AgentId::as_str).or(other);
                let mut rows = Vec::new();
                if self.echo || !mine {
                    rows = transcript::input(text, from, width);
                }
                rows.extend(transcript::references(references, width));
                self.deferred.push((SectionKind::Message, rows));
            }
            Body::ShellFinished { .. } | Body::Warning { .. } if own && !self.reply.is_empty() => {
                let mut later = Transcript::default();
                later.record(event, &self.agent, width);
                let is_warning = matches!(event.body, Body::Warning { .. });
                match is_warning {
                    true => self.deferred.push((SectionKind::Note, later.lines)),
                    false => self.add(SectionKind::Step, later.lines, transcript),
                }
            }
            Body::ApprovalRequested { approval } => self.approvals.push((**approval).clone()),
            Body::ApprovalResolved { approval_id, decision, text } => {
                transcript.record(event, &self.agent, width);
                if let Some(at) =
                    self.approvals.iter().position(|open| open.approval_id == *approval_id)
                {
                    let line = resolution(&self.approvals.remove(at), *decision, text.as_deref());
                    self.add(SectionKind::Step, vec![text::fit(line, width)], transcript);
                }
            }
            Body::SubagentEnded { entry } if !own => {
                if self.tree.get(&entry.subagent_id).is_some_and(|ended| self.is_ancestor_of(ended))
                {
                    let mut ending = Transcript::default();
                    ending.record(event, &self.agent, width);
                    self.add(SectionKind::Step, ending.lines, transcript);
                }
            }
            Body::TurnEnded { .. } | Body::SubagentEnded { .. } if own => {
                self.end_reply(None, transcript, width);
                transcript.record(event, &self.agent, width);
            }
            Body::MessageDelivered { .. } => {
                let mut notice = Transcript::default();
                notice.record(event, &self.agent, width);
                self.add(SectionKind::Note, notice.lines, transcript);
            }
            _ => transcript.record(event, &self.agent, width),
        }
        if self.reply.is_empty() {
            self.flush_deferred(transcript);
        }
    }

    /// See [`StreamingReply::finish`].
    pub fn end_reply(&mut self, whole: Option<&str>, transcript: &mut Transcript, width: usize) {
        self.reply.finish(whole, transcript, width);
        self.flush_deferred(transcript);
    }

    fn flush_deferred(&mut self, transcript: &mut Transcript) {
        self.deferred.drain(..).for_each(|(kind, lines)| transcript.add(kind, lines));
    }

    /// Adds lines to the transcript, or defers them if they would land in the middle of a reply.
    pub fn add(&mut self, kind: SectionKind, lines: Vec<Line>, transcript: &mut Transcript) {
        if self.reply.is_partly_printed() && !lines.is_empty() {
            self.deferred.push((kind, lines))
        } else {
            transcript.add(kind, lines)
        }
    }

    fn track_session(&mut self, event: &Event) {
        let (own, is_root) = (event.agent_id == self.agent, self.subagent().is_none());
        let (session, of_root) = (&mut self.session, event.agent_id == event.session_id.root());
        session.tokens += event.body.spent().unwrap_or_default();
        match &event.body {
            Body::SessionUpdated { session: updated } => {
                (session.title, session.model) = (updated.title.clone(), updated.model.clone());
                session.approval_policy = updated.approval_policy;
                (session.queued, session.worktree) =
                    (updated.queued.clone(), updated.worktree.clone());
                (session.read_only, session.budget) = (updated.read_only, updated.budget);
            }
            Body::SessionQuiet { .. } => self.quiet = true,
            Body::SubagentEnded { .. } if own => self.quiet = true,
            Body::MessageQueued { .. } | Body::TurnStarted if own => self.quiet = false,
            Body::SubagentSpawned { .. } | Body::SubagentResumed { .. } if own || is_root => {
                self.quiet = false
            }
            Body::StatusChanged { status, pause } if of_root => {
                (session.status, session.pause) = (*status, pause.clone());
            }
            Body::Compacted { tokens_after, .. } => {
                session.context_tokens =
                    if of_root { *tokens_after } else { session.context_tokens };
            }
            Body::AssistantMessage { tokens, .. } => {
                session.context_tokens =
                    if of_root { tokens.total() } else { session.context_tokens };
            }
            _ => {}
        }
        session.last_seq = event.seq.unwrap_or(session.last_seq);
    }

    fn track_activity(&mut self, event: &Event) {
        if event.agent_id == self.agent {
            self.output.apply(event);
            self.shells.apply(event);
        }
        match &event.body {
            _ if event.agent_id != self.agent => {}
            Body::TurnStarted | Body::SubagentSpawned { .. } | Body::SubagentResumed { .. } => {
                (self.busy_since, self.activity) = (event.at, None);
            }
            Body::ToolStarted { tool, preview, .. } => {
                self.activity = Some(format!("{tool} {preview}"))
            }
            Body::ModelRetry { attempt, wait_seconds, error } => {
                let (wait, error) = (format::duration(wait_seconds.ceil()), one_line(error, 200));
                self.activity = Some(format!("Retry {attempt} after {wait}: {error}"));
            }
            Body::ToolFinished { tool, result, failed: false, .. } if tool == "todo" => {
                let fields = ToolResultSummary::read(result, false).fields;
                self.todo = fields["todos"].as_array().and_then(|todos| step::current_todo(todos));
                self.activity = None;
            }
            Body::ToolFinished { .. } | Body::TextDelta { .. } | Body::AssistantMessage { .. } => {
                self.activity = None;
            }
            _ => {}
        }
    }
}

fn resolution(request: &Approval, decision: Option<Decision>, text: Option<&str>) -> Line {
    let granted = decision.is_some_and(|decision| decision != Decision::Deny);
    let mark = if granted { span("✓ ", GOOD) } else { span("■ ", WARN) };
    let verdict = match (request.kind, text) {
        (ApprovalKind::Question, Some(answer)) if granted => {
            format!("answered “{}”", one_line(answer, 60))
        }
        _ => approval::verdict(decision).into(),
    };
    let subject = sanitize::exact(hermes_proto::text::head(&request.command, 400));
    Line::from(vec![mark, span(format!("{verdict}: {subject}"), DIM)])
}
