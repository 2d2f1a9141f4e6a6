//! A stream of events that goes on, with no gap or repeat, across lost connections.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_proto::event::{Body, Event};
use hermes_proto::methods::{Subscribe, SubscribeAll, SubscribeOutput, Subscription};
use jsonrpsee::core::client::{self, SubscriptionCloseReason};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Daemon, MAX_ATTEMPTS};
use crate::hermesd::{CallError, Connection};

/// A subscription that survives reconnections. Each is followed by one [`Body::Lagged`]: a
/// session's feed may have missed token deltas, and the profile's feed any event.
pub struct Feed {
    events: mpsc::Receiver<Result<Event>>,
    _pump: AbortOnDropHandle<()>,
}

impl Feed {
    /// Returns the next event, and is safe to cancel. An error, such as
    /// [`super::StoppedOnPurpose`], ends the feed.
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

impl Resumable for SubscribeOutput {
    fn advance(&mut self, _: &Event) {}
}

type ActiveSubscription = (Arc<Connection>, client::Subscription<Event>);

impl Daemon {
    pub async fn follow(&self, params: impl Resumable) -> Result<Feed> {
        let active = self.subscribe(&params).await?;
        let (sender, events) = mpsc::channel(256);
        let daemon = self.clone();
        let pump = tokio::spawn(async move {
            if let Err(error) = daemon.pump(params, active, &sender).await {
                _ = sender.send(Err(error)).await;
            }
        });
        Ok(Feed { events, _pump: AbortOnDropHandle::new(pump) })
    }

    async fn subscribe(&self, params: &impl Resumable) -> Result<ActiveSubscription> {
        for _ in 0..MAX_ATTEMPTS {
            let connection = self.connection().await?;
            match connection.subscribe(params).await {
                Ok(subscription) => return Ok((connection, subscription)),
                Err(failure) => self.recover(&connection, failure).await?,
            }
        }
        Err(self.crash_loop_error())
    }

    async fn pump(
        &self,
        mut params: impl Resumable,
        mut active: ActiveSubscription,
        sender: &mpsc::Sender<Result<Event>>,
    ) -> Result<()> {
        loop {
            let (connection, mut subscription) = active;
            while let Some(event) = subscription.next().await {
                // Once jsonrpsee has dropped an event, those in its buffer may lie beyond the gap.
                if matches!(subscription.close_reason(), Some(SubscriptionCloseReason::Lagged)) {
                    break;
                }
                let event =
                    event.map_err(|error| self.to_user_error(CallError::BadResponse(error)))?;
                params.advance(&event);
                if sender.send(Ok(event)).await.is_err() {
                    return Ok(());
                }
            }
            drop(subscription);
            // The limit keeps a daemon that ends every subscription at once from causing a spin.
            if tokio::time::timeout(Duration::from_millis(100), connection.closed()).await.is_ok() {
                self.recover(&connection, CallError::Disconnected).await?;
            }
            active = self.subscribe(&params).await?;
            let (session_id, agent_id) = Default::default();
            let at = hermes_proto::now();
            _ = sender
                .send(Ok(Event { seq: None, at, session_id, agent_id, body: Body::Lagged }))
                .await;
        }
    }
}
