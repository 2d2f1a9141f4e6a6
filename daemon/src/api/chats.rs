//! The gateway's stored state: its chats, the sessions that they follow, and updates not yet handled.

use anyhow::Result;
use hermes_journal::Journal;
use hermes_proto::env::Env;
use hermes_proto::error::Error;
use hermes_proto::ids::SessionId;
use hermes_proto::session::Source;
use serde_json::Value;

use super::{Api, Caller, Chat, ChatSubscription, ChatUpdate, OutboundMessage};

/// The records of chats and of their incoming updates.
#[derive(Clone, Copy)]
pub struct ChatStore<'a>(&'a Journal);

impl Api {
    pub fn chats(&self) -> ChatStore<'_> {
        ChatStore(self.journal())
    }
}

impl ChatStore<'_> {
    pub async fn all(self) -> Result<Vec<Chat>> {
        self.0.chats(None).await
    }

    pub async fn find(self, key: String) -> Result<Option<Chat>> {
        self.0.chats(Some(key)).await.map(|mut found| found.pop())
    }

    /// A new `follow` is saved in the same commit.
    pub async fn save(self, chat: Chat, follow: Option<ChatSubscription>) -> Result<()> {
        self.0.save_chat(chat, follow).await
    }

    pub async fn followers(self, session: SessionId) -> Result<Vec<ChatSubscription>> {
        self.0.follows_of_session(session).await
    }

    /// The follows whose session has events that the chat has not been sent.
    pub async fn lagging_follows(self) -> Result<Vec<ChatSubscription>> {
        self.0.follows_behind().await
    }

    /// Moves a follow's cursor, and queues the messages for the events passed, in one commit.
    pub async fn advance_follow(
        self,
        follow: ChatSubscription,
        messages: Vec<OutboundMessage>,
    ) -> Result<()> {
        self.0.advance(follow, messages).await
    }

    /// Saves incoming updates, and with them a platform's position in its stream.
    pub async fn save_updates(
        self,
        updates: Vec<ChatUpdate>,
        position: Option<(String, Value)>,
    ) -> Result<()> {
        self.0.save_updates(updates, position).await
    }

    /// What [`Self::save_updates`] last saved under this key.
    pub async fn stream_position(self, key: String) -> Result<Option<Value>> {
        self.0.platform_cursor(key).await
    }

    /// The keys of the chats that have updates to handle.
    pub async fn with_pending_updates(self) -> Result<Vec<String>> {
        self.0.lanes_with_updates().await
    }

    pub async fn pending_updates(self, chat: String, limit: u32) -> Result<Vec<ChatUpdate>> {
        self.0.updates(chat, limit).await
    }

    /// Gives an update a new body that holds the `rest` too, and marks those as handled, in one commit.
    pub async fn join_updates(self, key: String, body: Value, rest: Vec<String>) -> Result<()> {
        self.0.join_updates(key, body, rest).await
    }

    /// Whether a session has already taken a command with this update's key as its request id.
    pub async fn was_applied(self, update: String) -> Result<bool> {
        self.0.was_requested(update).await
    }

    /// Marks an update as handled and queues its answers, in one commit.
    pub async fn finish_update(self, key: String, answers: Vec<OutboundMessage>) -> Result<()> {
        self.0.close_update(key, answers).await
    }
}

impl Caller {
    /// The keys that a chat brings back to a session. One that began at a terminal keeps its own.
    pub async fn chat_environment(&self, session: &SessionId) -> Result<Option<Env>, Error> {
        let found = self.journal().session(session.clone()).await?;
        let began_in_chat = found.is_some_and(|found| found.session.source == Source::Gateway);
        Ok(self.environments().saved_unattended_environment().filter(|_| began_in_chat))
    }
}
