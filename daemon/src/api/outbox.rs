//! The stored queue of messages to chats.

use anyhow::Result;
use hermes_journal::Journal;
use hermes_proto::event::Event;
use hermes_proto::gateway::Target;
use hermes_proto::ids::SessionId;
use tokio::sync::watch;

use super::{Api, DeliveryResult, OutboundMessage, QueuedMessage};

/// The messages that wait to be sent to chats, in order for each recipient.
#[derive(Clone, Copy)]
pub struct Outbox<'a>(&'a Journal);

impl Api {
    pub fn outbox(&self) -> Outbox<'_> {
        Outbox(self.journal())
    }
}

impl Outbox<'_> {
    /// Changes whenever a message is queued, or an event is saved as untold.
    pub fn watch(self) -> watch::Receiver<()> {
        self.0.watch_outbox()
    }

    pub async fn enqueue(self, message: OutboundMessage) -> Result<()> {
        self.0.post(message).await.map(drop)
    }

    /// Saves that the owners have yet to be told of this event.
    pub async fn save_untold(self, session: SessionId, seq: u64) -> Result<()> {
        self.0.save_untold(session, seq).await
    }

    /// The events that the owners have yet to be told of, oldest first.
    pub async fn untold(self) -> Result<Vec<Event>> {
        self.0.untold().await
    }

    pub async fn mark_told(self, events: Vec<Event>) -> Result<()> {
        self.0.mark_told(events).await
    }

    /// The recipients that messages wait for, each with their number.
    pub async fn recipients(self) -> Result<Vec<(Target, u32)>> {
        self.0.outbox_targets().await
    }

    pub async fn next_for(self, to: Target) -> Result<Option<QueuedMessage>> {
        self.0.next_outbound(to).await
    }

    pub async fn record_parts_sent(self, id: i64, parts: usize) -> Result<()> {
        self.0.note_parts_sent(id, parts).await
    }

    /// Takes a message out of the queue, as sent or as failed.
    pub async fn finish(self, id: i64, receipt: DeliveryResult) -> Result<()> {
        self.0.finish_outbound(id, receipt).await
    }
}
