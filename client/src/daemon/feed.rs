//! A stream of events that goes on, with no gap or repeat, across lost connections.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_proto::event::{Body, Event};
use hermes_proto::methods::{Subscribe, SubscribeAll, Subscription};
use jsonrpsee::core::client::{self, SubscriptionCloseReason};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{ATTEMPTS, Daemon};
use crate::hermesd::{Connection, Failure};

/// After each break comes one [`Body::Lagged`]: a session's feed may have missed token deltas, and
/// the profile's feed any event.
pub struct Feed {
    events: mpsc::Receiver<Result<Event>>,
    _pump: AbortOnDropHandle<()>,
}

impl Feed {
    /// Safe to cancel. An error, such as [`super::StoppedOnPurpose`], ends the feed.
    pub async fn next(&mut self) -> Result<Event> {
        self.events.recv().await.context("the stream of events has ended")?
    }
}

/// The parameters of a subscription that can be taken up again.
pub trait Resumable: Subscription + Sync {
    fn advance(&mut self, event: &Event);
}

impl Resumable for Subscribe {
    fn advance(&mut self, event: &Event) {
        self.after_seq = event.seq.or(self.after_seq);
    }
}

impl Resumable for SubscribeAll {
    fn advance(&mut self, _: &Event) {}
}

type Link = (Arc<Connection>, client::Subscription<Event>);

impl Daemon {
    pub async fn follow(&self, params: impl Resumable) -> Result<Feed> {
        let link = self.subscribe(&params).await?;
        let (sender, events) = mpsc::channel(256);
        let daemon = self.clone();
        let pump = tokio::spawn(async move {
            if let Err(error) = daemon.pump(params, link, &sender).await {
                _ = sender.send(Err(error)).await;
            }
        });
        Ok(Feed { events, _pump: AbortOnDropHandle::new(pump) })
    }

    async fn subscribe(&self, params: &impl Resumable) -> Result<Link> {
        for _ in 0..ATTEMPTS {
            let connection = self.connection().await?;
            match connection.subscribe(params).await {
                Ok(subscription) => return Ok((connection, subscription)),
                Err(failure) => self.recover(&connection, failure).await?,
            }
        }
        Err(self.keeps_dying())
    }

    async fn pump(
        &self,
        mut params: impl Resumable,
        mut link: Link,
        sender: &mpsc::Sender<Result<Event>>,
    ) -> Result<()> {
        loop {
            let (connection, mut subscription) = link;
            while let Some(event) = subscription.next().await {
                // Once jsonrpsee has dropped an event, those in its buffer may lie beyond the gap.
                if matches!(subscription.close_reason(), Some(SubscriptionCloseReason::Lagged)) {
                    break;
                }
                let event = event.map_err(|error| self.explain(Failure::Garbled(error)))?;
                params.advance(&event);
                if sender.send(Ok(event)).await.is_err() {
                    return Ok(());
                }
            }
            drop(subscription);
            // The limit keeps a daemon that ends every subscription at once from causing a spin.
            if tokio::time::timeout(Duration::from_millis(100), connection.closed()).await.is_ok() {
                self.recover(&connection, Failure::Lost).await?;
            }
            link = self.subscribe(&params).await?;
            let (session_id, agent_id) = Default::default();
            let at = hermes_proto::now();
            _ = sender
                .send(Ok(Event { seq: None, at, session_id, agent_id, body: Body::Lagged }))
                .await;
        }
    }
}
