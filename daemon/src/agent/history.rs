//! A runner's copy of its agent's history. Only what the journal has committed gets into it.

use anyhow::{Context, Result};
use hermes_proto::history::{Message, ToolCall};
use hermes_proto::ids::AgentId;

use crate::journal::Journal;

#[derive(Default)]
pub struct History {
    pub messages: Vec<Message>,
    /// The journal's number of the last message.
    last: i64,
    /// The calls of the last reply, which may be newer than `messages`.
    pub open_calls: Vec<ToolCall>,
}

impl History {
    pub async fn catch_up(&mut self, journal: &Journal, agent: &AgentId) -> Result<()> {
        let fresh = journal.messages_after(agent.clone(), self.last).await;
        for (number, message) in fresh.context("cannot read the history from the journal")? {
            self.last = number;
            if let Message::Assistant(reply) = &message {
                self.open_calls.clone_from(&reply.tool_calls);
            }
            self.messages.push(message);
        }
        Ok(())
    }

    pub async fn call(&mut self, journal: &Journal, agent: &AgentId, id: &str) -> Result<ToolCall> {
        if self.open_calls.is_empty() {
            self.catch_up(journal, agent).await?;
        }
        let call = self.open_calls.iter().find(|call| call.id == id);
        call.cloned().with_context(|| format!("the call {id} is missing from the history"))
    }
}
