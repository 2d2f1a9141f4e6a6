//! Joining a session and leaving it, and what is printed each time.

use anyhow::Result;
use hermes_proto::event::Event;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::GetSession;
use hermes_proto::session::Source;

use super::actions::ActionOutcome;
use super::conversation::Conversation;
use super::{Chat, width};
use crate::daemon::{Daemon, Feed};
use crate::session_options::{self, SessionOptions};
use crate::view::format;
use crate::view::text::{self, ACCENT, BOLD, DIM, Line, span};
use crate::view::transcript::{SectionKind, Transcript};

/// A session that the chat has just subscribed to, with its recent events.
pub struct JoinedSession {
    pub conversation: Conversation,
    pub feed: Feed,
    pub recent_events: Vec<Event>,
    pub has_earlier_events: bool,
    /// The warnings from creating the session. This is `None` if it existed already.
    pub warnings: Option<Vec<String>>,
}

impl JoinedSession {
    pub async fn existing(daemon: &Daemon, session: SessionId, agent: AgentId) -> Result<Self> {
        daemon.rejoin_session(&session).await?;
        let (conversation, recent_events, has_earlier_events) =
            Conversation::join(daemon, session, agent).await?;
        let feed = daemon.follow(conversation.subscription()).await?;
        Ok(Self { conversation, feed, recent_events, has_earlier_events, warnings: None })
    }

    pub async fn new(daemon: &Daemon, options: &SessionOptions) -> Result<Self> {
        let created = options.create(daemon, Source::Chat).await?;
        let joined =
            Self::existing(daemon, created.session_id.clone(), created.session_id.root()).await?;
        Ok(Self { warnings: Some(created.warnings), ..joined })
    }
}

/// Prints the heading of a session, and its recent events.
pub fn print_heading(joined: &JoinedSession, daemon: &Daemon, transcript: &mut Transcript) {
    let (Conversation { session, agent, .. }, width) = (&joined.conversation, width());
    let profile = Some(daemon.home()).filter(|home| home.is_named());
    let profile = profile.map_or(String::new(), |home| format!(" ({})", home.name()));
    let apart = if session.in_worktree { "a worktree of " } else { "" };
    let place = span(format!(" · {agent} · {apart}{}", format::path(&session.cwd)), DIM);
    let heading = Line::from(vec![span(format!("Hermes{profile}"), ACCENT.patch(BOLD)), place]);
    let mut lines = text::wrap(&heading, width, &Line::default(), &Line::default());
    if joined.has_earlier_events {
        let earlier = format!("Earlier: {}", daemon.hint(format!("logs {agent}")));
        lines.push(text::line(earlier, DIM));
    }
    transcript.add(SectionKind::Message, lines);
    let conversation = &joined.conversation;
    for event in &joined.recent_events {
        if conversation.subagent().is_none() || event.agent_id == *agent {
            transcript.record(event, agent, width);
        }
    }
    for warning in joined.warnings.iter().flatten() {
        transcript.add(SectionKind::Note, text::marked(span("· ", DIM), warning, DIM, width));
    }
}

impl Chat {
    /// Says what keeps running, and how to return.
    pub(super) fn print_exit_summary(&mut self) {
        let conversation = &mut self.conversation;
        conversation.end_reply(None, &mut self.transcript, width());
        let agent = &conversation.agent;
        let running: Vec<_> =
            conversation.descendants().map(|subagent| &subagent.subagent_id).collect();
        let own = if conversation.subagent().is_some() { agent.as_str() } else { "the turn" };
        let mut going = Vec::from_iter(conversation.status().is_live().then(|| own.to_owned()));
        if !running.is_empty() {
            going.push(format!(
                "{} ({})",
                format::count(running.len(), "subagent"),
                format::short_list(&running)
            ));
        }
        let command = |verb| self.daemon.hint(format!("{verb} {agent}"));
        let text = if !going.is_empty() {
            let state = if self.feed.is_some() { "Still running" } else { "Paused" };
            format!(
                "Detached. {state}: {}.\nReturn: {}\nStop:   {}",
                going.join(" and "),
                command("attach"),
                command("stop")
            )
        } else if conversation.subagent().is_some() {
            format!("Return: {}", command("attach"))
        } else if conversation.session.last_seq > 1 {
            format!("Continue: {}", command("-r"))
        } else {
            return;
        };
        self.say(&text, DIM);
        if let Some(advice) =
            crate::view::changes::worktree_advice(&self.conversation.session, self.daemon.home())
        {
            self.say(&advice, DIM);
        }
    }
}

/// Deletes the session if it was never used. Its first prompt or goal would have given it a title.
pub(super) async fn discard_unused(
    daemon: &Daemon,
    session_id: SessionId,
) -> Result<ActionOutcome> {
    if daemon.call(GetSession { session_id: session_id.clone() }).await?.session.title.is_empty() {
        session_options::discard(daemon, &session_id).await;
    }
    Ok(ActionOutcome::Nothing)
}
