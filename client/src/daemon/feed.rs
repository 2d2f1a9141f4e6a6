//! A stream of events that goes on, with no gap or repeat, across lost connections.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_proto::event::{Body, Event};
use hermes_proto::kanban::CardEvent;
use hermes_proto::methods::{
    Subscribe, SubscribeAll, SubscribeCards, SubscribeOutput, Subscription,
};
use hermes_sys::tasks;
use jsonrpsee::core::client::{self, SubscriptionCloseReason};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Daemon, MAX_ATTEMPTS};
use crate::hermesd::{CallError, Connection};

/// A subscription that survives reconnections. In a feed of sessions' events, each is followed by
/// one [`Body::Lagged`]: a session's feed may have missed token deltas, and the profile's any event.
pub struct Feed<E = Event> {
    events: mpsc::Receiver<Result<E>>,
    _pump: AbortOnDropHandle<()>,
}

impl<E> Feed<E> {
    /// Returns the next event, and is safe to cancel. An error, such as
    /// [`super::StoppedOnPurpose`], ends the feed.
    pub async fn next(&mut self) -> Result<E> {
        self.events.recv().await.context("the stream of events has ended")?
    }
}

/// The parameters of a subscription that can be taken up again.
pub trait Resumable: Subscription<Event: FeedEvent> + Sync {
    fn advance(&mut self, _event: &Self::Event) {}
}

/// What a feed carries.
pub trait FeedEvent: Sized + Unpin {
    /// The event that says that others may have been missed.
    fn lagged() -> Option<Self>;
}

impl FeedEvent for Event {
    fn lagged() -> Option<Self> {
        let (session_id, agent_id) = Default::default();
        Some(Self { seq: None, at: hermes_proto::now(), session_id, agent_id, body: Body::Lagged })
    }
}

impl FeedEvent for CardEvent {
    fn lagged() -> Option<Self> {
        None
    }
}

impl Resumable for Subscribe {
    fn advance(&mut self, event: &Event) {
        self.after_seq = event.seq.or(self.after_seq);
    }
}

impl Resumable for SubscribeCards {
    fn advance(&mut self, event: &CardEvent) {
        self.after_id = Some(event.id);
    }
}

impl Resumable for SubscribeAll {}

impl Resumable for SubscribeOutput {}

type ActiveSubscription<E> = (Arc<Connection>, client::Subscription<E>);

impl Daemon {
    pub async fn follow<S: Resumable>(&self, params: S) -> Result<Feed<S::Event>> {
        let active = self.subscribe(&params).await?;
        let (sender, events) = mpsc::channel(256);
        let daemon = self.clone();
        let pump = tasks::spawn(async move {
            if let Err(error) = daemon.pump(params, active, &sender).await {
                _ = sender.send(Err(error)).await;
            }
        });
        Ok(Feed { events, _pump: AbortOnDropHandle::new(pump) })
    }

    async fn subscribe<S: Resumable>(&self, params: &S) -> Result<ActiveSubscription<S::Event>> {
        for _ in 0..MAX_ATTEMPTS {
            let connection = self.connection().await?;
            match connection.subscribe(params).await {
                Ok(subscription) => return Ok((connection, subscription)),
                Err(failure) => self.recover(&connection, failure).await?,
            }
        }
        Err(self.crash_loop_error())
    }

    async fn pump<S: Resumable>(
        &self,
        mut params: S,
        mut active: ActiveSubscription<S::Event>,
        sender: &mpsc::Sender<Result<S::Event>>,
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
            if let Some(lagged) = S::Event::lagged() {
                _ = sender.send(Ok(lagged)).await;
            }
        }
    }
}
