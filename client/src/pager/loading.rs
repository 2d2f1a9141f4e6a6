//! Fetching what the pager shows: all events of an agent, and the saved output of its long commands.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use hermes_proto::event::Event;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{EventPage, GetEvents, GetOutput};

use super::document::{Chunk, Document};
use crate::daemon::Daemon;
use crate::view::text::{self, WARN};
use crate::view::transcript::Transcript;

const EVENT_PAGE: usize = 200;
/// Once this much saved output is in memory, that of earlier commands stays cut.
const MAX_SAVED_BYTES: usize = 256 << 20;

/// One agent's whole transcript, as far as it has been fetched.
pub struct FullTranscript {
    daemon: Daemon,
    session: SessionId,
    agent: AgentId,
    events: Vec<Event>,
    /// The `seq` that has been read up to, and the latest one that is known to exist.
    read: u64,
    latest: u64,
    fetch: Option<LocalBoxFuture<'static, Fetched>>,
    /// The saved outputs that are yet to be fetched, by the index of their event.
    wanted: Vec<(usize, PathBuf)>,
    saved: HashMap<usize, Rc<str>>,
    renderer: Transcript,
    rendered: usize,
    pub document: Document,
}

enum Fetched {
    Events(Result<EventPage>),
    Output(usize, Result<String>),
}

impl FullTranscript {
    pub fn new(daemon: Daemon, session: SessionId, agent: AgentId, width: usize) -> Self {
        Self {
            daemon,
            session,
            agent,
            events: Vec::new(),
            read: 0,
            latest: 1,
            fetch: None,
            wanted: Vec::new(),
            saved: HashMap::new(),
            renderer: Transcript::in_full(),
            rendered: 0,
            document: Document { width, ..Document::default() },
        }
    }

    pub fn note(&mut self, event: &Event) {
        if event.session_id == self.session && event.agent_id == self.agent {
            self.latest = self.latest.max(event.seq.unwrap_or(0));
        }
    }

    pub fn is_loading(&self) -> bool {
        self.fetch.is_some() || self.read < self.latest || !self.wanted.is_empty()
    }

    /// Fetches the next part, or waits for ever if there is none. Returns the chunk whose text it
    /// has replaced, if any. It is safe to cancel.
    pub async fn load(&mut self) -> Option<usize> {
        if self.fetch.is_none() {
            self.fetch = self.next_fetch();
        }
        let Some(fetch) = &mut self.fetch else { return std::future::pending().await };
        let fetched = fetch.await;
        self.fetch = None;
        match fetched {
            Fetched::Events(Ok(page)) => {
                (self.read, self.latest) = match page.more {
                    true => (page.last_seq, self.latest.max(page.last_seq + 1)),
                    false => (page.last_seq, self.latest),
                };
                self.events.extend(page.events);
                self.render(true);
                None
            }
            Fetched::Events(Err(error)) => {
                self.latest = self.read;
                self.document.chunks.push(Chunk::Row(text::line(format!("{error:#}"), WARN)));
                None
            }
            Fetched::Output(index, saved) => self.replace_output(index, saved),
        }
    }

    fn next_fetch(&mut self) -> Option<LocalBoxFuture<'static, Fetched>> {
        let (daemon, session_id) = (self.daemon.clone(), self.session.clone());
        if self.read < self.latest {
            let (agent_id, after_seq) = (Some(self.agent.clone()), Some(self.read));
            let limit = Some(EVENT_PAGE);
            let query = GetEvents { session_id, agent_id, after_seq, limit, tail: None };
            return Some(Box::pin(async move { Fetched::Events(daemon.call(query).await) }));
        }
        if self.saved.values().map(|text| text.len()).sum::<usize>() > MAX_SAVED_BYTES {
            self.wanted.clear();
        }
        let (index, path) = self.wanted.pop()?;
        let read = async move {
            let (mut query, mut text) =
                (GetOutput { session_id, path, offset: Some(0) }, String::new());
            while query.offset.is_some() {
                let page = daemon.call(query.clone()).await?;
                text += &page.text;
                query.offset = page.next_offset;
            }
            Ok(text)
        };
        Some(Box::pin(async move { Fetched::Output(index, read.await) }))
    }

    fn replace_output(&mut self, index: usize, saved: Result<String>) -> Option<usize> {
        let is_own = |chunk: &Chunk| matches!(chunk, Chunk::Output(own, _) if *own == index);
        let at = self.document.chunks.iter().position(is_own)?;
        let Chunk::Output(_, text) = &mut self.document.chunks[at] else { return None };
        let whole = match saved {
            Ok(saved) if saved.trim_end().ends_with(hermes_proto::text::tail(text, 200)) => saved,
            // The file has a limit too, and then only the result has the output's end.
            Ok(saved) => {
                let end = hermes_proto::text::tail(text, text.len() / 2);
                format!("{saved}\n[… the saved part ends here; the last lines follow …]\n{end}")
            }
            Err(error) => format!("{text}\n[The middle cannot be shown: {error:#}]"),
        };
        *text = whole.into();
        self.saved.insert(index, text.clone());
        Some(at)
    }

    pub fn set_width(&mut self, width: usize) {
        (self.renderer, self.rendered) = (Transcript::in_full(), 0);
        self.document = Document { width, ..Document::default() };
        self.render(false);
    }

    /// Adds the events that the document lacks. Those that are `new` may have output to fetch.
    fn render(&mut self, new: bool) {
        let Document { chunks, width } = &mut self.document;
        for (index, event) in self.events.iter().enumerate().skip(self.rendered) {
            self.renderer.record(event, &self.agent, *width);
            // Code in a reply is left for the terminal to fold, which a whole screen cannot do.
            let none = text::Line::default();
            for line in self.renderer.lines.drain(..) {
                let is_wide = line.width() > *width;
                let rows =
                    if is_wide { text::fold(&line, *width, &none, &none) } else { vec![line] };
                chunks.extend(rows.into_iter().map(Chunk::Row));
            }
            if let Some(output) = self.renderer.output.take() {
                self.wanted.extend(output.saved.filter(|_| new).map(|path| (index, path)));
                let text = self.saved.get(&index).cloned().unwrap_or_else(|| output.text.into());
                chunks.push(Chunk::Output(index, text));
            }
        }
        self.rendered = self.events.len();
    }
}
