//! The transcript of the selected agent: its latest events, and the lines that they make.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use hermes_home::Home;
use hermes_proto::event::Event;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{EventPage, GetEvents, SubscribeOutput};
use hermes_proto::subagent::Subagent;

use crate::daemon::{Daemon, Feed};
use crate::hint::hint;
use crate::view::command_output::RunningOutput;
use crate::view::text::{self, BAD, DIM, Line, span};
use crate::view::transcript::{SectionKind, Transcript};

const KEPT_EVENTS: usize = 300;

/// The part of the screen that shows the selected agent's transcript.
#[derive(Default)]
pub struct TranscriptPane {
    target: Option<(SessionId, AgentId)>,
    events: Vec<Event>,
    /// Whether the earlier events have been fetched. Until then, `events` holds only live ones.
    filled: bool,
    has_earlier_events: bool,
    problem: Option<String>,
    transcript: Transcript,
    /// The width of `transcript`, and how many events it holds.
    rendered: Option<(usize, usize)>,
    /// How many rows the view is scrolled up from the end.
    pub scrolled: usize,
    pub output: RunningOutput,
    output_feed: OutputFeed,
}

/// The subscription to the output of running commands, which the profile's events leave out.
#[derive(Default)]
enum OutputFeed {
    #[default]
    Closed,
    Opening(LocalBoxFuture<'static, Result<Feed>>),
    Open(Feed),
    Failed,
}

impl TranscriptPane {
    pub fn show(&mut self, agent: Option<&Subagent>) {
        let target = agent.map(|agent| (agent.session_id.clone(), agent.subagent_id.clone()));
        if target != self.target {
            *self = Self { target, ..Self::default() };
        }
    }

    pub fn refresh(&mut self) {
        (self.filled, self.output_feed) = (false, OutputFeed::Closed);
    }

    /// Takes the next output of the agent's running command. It is safe to cancel.
    pub async fn follow_output(&mut self, daemon: &Daemon) {
        match (&mut self.output_feed, &self.target) {
            (OutputFeed::Closed, Some((session, _))) if self.filled => {
                let (daemon, query) =
                    (daemon.clone(), SubscribeOutput { session_id: session.clone() });
                let opening = async move { daemon.follow(query).await };
                self.output_feed = OutputFeed::Opening(Box::pin(opening));
            }
            (OutputFeed::Opening(opening), _) => {
                self.output_feed = opening.await.map_or(OutputFeed::Failed, OutputFeed::Open);
            }
            (OutputFeed::Open(feed), Some((_, agent))) => loop {
                match feed.next().await {
                    Ok(event) if event.agent_id == *agent => return self.output.apply(&event),
                    Ok(_) => {}
                    Err(_) => return self.output_feed = OutputFeed::Failed,
                }
            },
            _ => std::future::pending().await,
        }
    }

    /// Whether the earlier events have been fetched and are yet to be drawn.
    pub fn needs_first_draw(&self) -> bool {
        self.filled && self.rendered.is_none()
    }

    /// Starts fetching the agent's earlier events, unless the pane has them.
    pub fn fetch(
        &self,
        daemon: &Daemon,
    ) -> Option<LocalBoxFuture<'static, (AgentId, Result<EventPage>)>> {
        let (session_id, agent) = self.target.clone().filter(|_| !self.filled)?;
        let (agent_id, limit, tail) = (Some(agent.clone()), Some(KEPT_EVENTS), Some(true));
        let query = GetEvents { session_id, agent_id, after_seq: None, limit, tail };
        let daemon = daemon.clone();
        Some(Box::pin(async move { (agent, daemon.call(query).await) }))
    }

    pub fn fill(&mut self, agent: &AgentId, page: Result<EventPage>) {
        if self.target.as_ref().is_none_or(|(_, shown)| shown != agent) {
            return;
        }
        (self.filled, self.rendered) = (true, None);
        self.problem = page.as_ref().err().map(|error| format!("{error:#}"));
        if let Ok(page) = page {
            self.has_earlier_events = page.events.len() >= KEPT_EVENTS;
            page.events.iter().for_each(|event| self.output.apply(event));
            let live = std::mem::replace(&mut self.events, page.events);
            live.into_iter().for_each(|event| self.add(event));
        }
    }

    pub fn add(&mut self, event: Event) {
        let is_new = self.events.last().is_none_or(|last| last.seq < event.seq);
        if is_new && self.target.as_ref().is_some_and(|(_, agent)| *agent == event.agent_id) {
            self.output.apply(&event);
            self.events.push(event);
        }
        if self.events.len() > 2 * KEPT_EVENTS {
            self.events.drain(..KEPT_EVENTS);
            (self.has_earlier_events, self.rendered) = (true, None);
        }
    }

    /// At most `height` rows of the transcript, with `tail` after its end.
    pub fn view(&mut self, home: &Home, tail: Vec<Line>, width: usize, height: usize) -> Vec<Line> {
        self.render(home, width);
        let total = self.transcript.lines.len() + tail.len();
        self.scrolled = self.scrolled.min(total.saturating_sub(height));
        let all = self.transcript.lines.iter().chain(&tail);
        all.skip(total.saturating_sub(height + self.scrolled)).take(height).cloned().collect()
    }

    fn render(&mut self, home: &Home, width: usize) {
        let Some((_, agent)) = &self.target else { return };
        let done = self.rendered.filter(|(at, _)| *at == width).map(|(_, count)| count);
        if done.is_none() {
            self.transcript = Transcript::default();
            let cut = format!("… `{}` has the earlier part", hint(home, format!("logs {agent}")));
            let mut head = Vec::from_iter(self.has_earlier_events.then(|| text::line(cut, DIM)));
            let failed = |why| text::marked(span("✗ ", BAD), why, BAD, width);
            head.extend(self.problem.as_deref().into_iter().flat_map(failed));
            self.transcript.add(SectionKind::Note, head);
        }
        let before = self.transcript.lines.len();
        for event in &self.events[done.unwrap_or(0)..] {
            self.transcript.record(event, agent, width);
        }
        // A view that is scrolled up stays on the same text while more arrives.
        if done.is_some() && self.scrolled > 0 {
            self.scrolled = self.scrolled.saturating_add(self.transcript.lines.len() - before);
        }
        self.rendered = Some((width, self.events.len()));
    }
}
