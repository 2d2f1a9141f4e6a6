//! The events of sessions, stored and live.

use anyhow::{Context, Result};
use hermes_proto::error::Error;
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{EventPage, GetEvents, Method};
use hermes_proto::session::Outcome;
use tokio::sync::watch;

use super::{Api, Caller, DEFAULT_PAGE, EventQuery, LiveEvents, StoredEvent, unknown_session};
use crate::session::{Listener, Sessions};

/// A run of stored events, still as JSON, so that they can be passed on without being parsed.
pub struct StoredPage {
    pub events: Vec<StoredEvent>,
    /// The next page starts after this event.
    pub last_seq: u64,
    pub more: bool,
}

/// The events of all sessions. A frontend asks [`Caller::readable`] before it passes any on to a caller.
#[derive(Clone, Copy)]
pub struct EventLog<'a>(&'a Sessions);

impl Api {
    pub fn events(&self) -> EventLog<'_> {
        EventLog(&self.sessions)
    }
}

impl<'a> EventLog<'a> {
    /// Returns `None` if the session does not exist.
    pub async fn read(self, query: EventQuery) -> Result<Option<StoredPage>> {
        let range = self.0.journal().events(query).await?;
        Ok(range.map(|it| StoredPage { events: it.events, last_seq: it.last_seq, more: it.more }))
    }

    /// Follows one session from now on, or all of them.
    pub fn listen(self, session: Option<SessionId>) -> Listener<'a> {
        self.0.hub.listen(session)
    }

    /// Follows only the output of a session's running commands.
    pub fn listen_to_output(self, session: SessionId) -> Listener<'a> {
        self.0.output_hub.listen(Some(session))
    }

    /// Follows the events of sessions that have no listener of their own.
    pub fn listen_to_unwatched(self) -> LiveEvents {
        self.0.hub.listen_to_unwatched()
    }

    pub fn is_watched(self, session: &SessionId) -> bool {
        self.0.hub.is_watched(session)
    }

    /// Changes whenever a session loses its last listener.
    pub fn listener_departures(self) -> watch::Receiver<()> {
        self.0.hub.departures()
    }

    /// The first outcome after the event numbered `after_seq`, whether it is past or yet to come.
    pub(super) async fn outcome_after(self, id: &SessionId, mut after_seq: u64) -> Result<Outcome> {
        let mut listener = self.listen(Some(id.clone()));
        loop {
            let query = EventQuery {
                session: id.clone(),
                agent: Some(id.root()),
                after_seq,
                limit: 500,
                tail: false,
            };
            let range = self.read(query).await?.with_context(|| unknown_session(id.as_str()))?;
            for stored in range.events {
                if let Body::SessionQuiet { outcome } =
                    serde_json::from_str::<Event>(stored.json.get())?.body
                {
                    return Ok(outcome);
                }
            }
            after_seq = range.last_seq;
            // A delta, or an event that has just been read, does not call for another read.
            while !range.more
                && let Ok(events) = listener.events.recv().await
                && events.iter().all(|event| event.seq.is_none_or(|seq| seq <= after_seq))
            {
            }
        }
    }
}

impl Caller {
    pub(super) async fn event_page(&self, params: GetEvents) -> Result<EventPage, Error> {
        let (session, agent) =
            self.readable(GetEvents::NAME, params.session_id, params.agent_id).await?;
        let query = EventQuery {
            session: session.clone(),
            agent,
            after_seq: params.after_seq.unwrap_or(0),
            limit: params.limit.unwrap_or(DEFAULT_PAGE),
            tail: params.tail == Some(true),
        };
        let range =
            self.journal().events(query).await?.ok_or_else(|| unknown_session(session.as_str()))?;
        let events = range.events.iter().map(|event| serde_json::from_str(event.json.get()));
        let events = events.collect::<Result<_, _>>().map_err(Error::internal)?;
        Ok(EventPage { events, last_seq: range.last_seq, more: range.more })
    }
}
