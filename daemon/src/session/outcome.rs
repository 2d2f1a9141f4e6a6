//! Waiting for a session to become quiet, for a front door that has no client to do it.

use anyhow::{Context, Result};
use hermes_journal::EventQuery;
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::SessionId;
use hermes_proto::session::Outcome;

use super::{Sessions, unknown_session};

impl Sessions {
    /// The first outcome after the event numbered `after_seq`, whether it is past or yet to come.
    pub async fn outcome_after(&self, id: &SessionId, mut after_seq: u64) -> Result<Outcome> {
        let mut listener = self.hub.listen(Some(id.clone()));
        loop {
            let query = EventQuery {
                session: id.clone(),
                agent: Some(id.root()),
                after_seq,
                limit: 500,
                tail: false,
            };
            let range = self
                .journal()
                .events(query)
                .await?
                .with_context(|| unknown_session(id.as_str()))?;
            for stored in range.events {
                if let Body::SessionQuiet { outcome } =
                    serde_json::from_str::<Event>(stored.json.get())?.body
                {
                    return Ok(outcome);
                }
            }
            after_seq = range.last_seq;
            // Deltas, and what has just been read, are no reason to read again.
            while !range.more
                && let Ok(events) = listener.events.recv().await
                && events.iter().all(|event| event.seq.is_none_or(|seq| seq <= after_seq))
            {
            }
        }
    }
}
