//! Coming into a session and leaving it, and what is said at each.

use anyhow::Result;
use hermes_proto::event::Event;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::GetSession;
use hermes_proto::session::Source;

use super::conversation::Conversation;
use super::jobs::Done;
use super::{Chat, width};
use crate::daemon::{Daemon, Feed};
use crate::opening::{self, SessionOptions};
use crate::view::format;
use crate::view::text::{self, ACCENT, BOLD, DIM, Line, span};
use crate::view::transcript::{Part, Transcript};

pub struct Joined {
    pub conversation: Conversation,
    pub feed: Feed,
    pub past: Vec<Event>,
    pub past_is_cut: bool,
    /// Of a session that this terminal made.
    pub warnings: Option<Vec<String>>,
}

impl Joined {
    pub async fn existing(daemon: &Daemon, session: SessionId, agent: AgentId) -> Result<Self> {
        daemon.return_to(&session).await?;
        let (conversation, past, past_is_cut) = Conversation::join(daemon, session, agent).await?;
        let feed = daemon.follow(conversation.subscription()).await?;
        Ok(Self { conversation, feed, past, past_is_cut, warnings: None })
    }

    pub async fn new(daemon: &Daemon, options: &SessionOptions) -> Result<Self> {
        let created = options.create(daemon, Source::Chat).await?;
        let joined =
            Self::existing(daemon, created.session_id.clone(), created.session_id.root()).await?;
        Ok(Self { warnings: Some(created.warnings), ..joined })
    }
}

/// The heading of a session, and its recent past.
pub fn introduce(joined: &Joined, daemon: &Daemon, transcript: &mut Transcript) {
    let (Conversation { session, agent, .. }, width) = (&joined.conversation, width());
    let profile = Some(daemon.home()).filter(|home| home.is_named());
    let profile = profile.map_or(String::new(), |home| format!(" ({})", home.name()));
    let place = span(format!(" · {agent} · {}", format::path(&session.cwd)), DIM);
    let heading = Line::from(vec![span(format!("Hermes{profile}"), ACCENT.patch(BOLD)), place]);
    let mut lines = text::wrap(&heading, width, &Line::default(), &Line::default());
    if joined.past_is_cut {
        let earlier = format!("Earlier: {}", daemon.hint(format!("logs {agent}")));
        lines.push(text::line(earlier, DIM));
    }
    transcript.add(Part::Words, lines);
    let conversation = &joined.conversation;
    for event in &joined.past {
        if conversation.subagent().is_none() || event.agent_id == *agent {
            transcript.record(event, agent, width);
        }
    }
    for warning in joined.warnings.iter().flatten() {
        transcript.add(Part::Note, text::marked(span("· ", DIM), warning, DIM, width));
    }
}

impl Chat {
    /// Says what keeps running, and how to return.
    pub(super) fn part(&mut self) {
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
                format::some_of(&running)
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
    }
}

/// A session gets its title from its first prompt or goal.
pub(super) async fn discard_unused(daemon: &Daemon, session_id: SessionId) -> Result<Done> {
    if daemon.call(GetSession { session_id: session_id.clone() }).await?.session.title.is_empty() {
        opening::discard(daemon, &session_id).await;
    }
    Ok(Done::Nothing)
}
