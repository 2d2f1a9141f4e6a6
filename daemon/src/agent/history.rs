//! A runner's copy of what its model is sent. Only what the journal has committed gets into it.

use std::sync::Arc;

use anyhow::{Context, Result};
use hermes_core::epoch::Epoch;
use hermes_core::records::AgentSpec;
use hermes_journal::Journal;
use hermes_proto::history::{Message, ToolCall, UserKind, UserMessage};

/// An agent's current epoch and the messages that follow it.
#[derive(Default)]
pub struct History {
    /// None until the agent's first request.
    pub epoch: Option<Arc<Epoch>>,
    /// The epoch's preface, and all messages since.
    pub messages: Vec<Message>,
    /// The journal's number of the last message; none before the first read.
    last: Option<i64>,
    /// The calls of the last reply, which may be newer than `messages`.
    pub open_calls: Vec<ToolCall>,
}

impl History {
    pub async fn catch_up(&mut self, journal: &Journal, spec: &AgentSpec) -> Result<()> {
        const FAILED: &str = "cannot read the history from the journal";
        if self.last.is_none() {
            let stored = journal.epoch(spec.session_id.clone(), spec.id.clone()).await;
            if let Some(epoch) = stored.context(FAILED)? {
                self.restart(Arc::new(epoch));
            }
        }
        let fresh = journal.messages_after(spec.id.clone(), self.last()).await.context(FAILED)?;
        for (number, message) in fresh {
            self.last = Some(number);
            match &message {
                Message::Assistant(reply) => self.open_calls.clone_from(&reply.tool_calls),
                Message::User(user) if user.kind == UserKind::Withdrawal => {
                    self.withdraw_steers();
                    continue;
                }
                _ => {}
            }
            self.messages.push(message);
        }
        Ok(())
    }

    /// Each is replaced and not removed, because an epoch counts its messages by position.
    fn withdraw_steers(&mut self) {
        let latest_first = self.messages.iter_mut().rev();
        for message in latest_first.take_while(|it| !matches!(it, Message::Assistant(_))) {
            if matches!(message, Message::User(user) if user.kind == UserKind::Steer) {
                let text = "[Hermes] A message that stood here was withdrawn.";
                *message = Message::User(UserMessage::new(UserKind::Notice, text));
            }
        }
    }

    pub fn restart(&mut self, epoch: Arc<Epoch>) {
        self.messages.clone_from(&epoch.preface.messages);
        self.last = Some(epoch.preface.covers);
        self.epoch = Some(epoch);
    }

    /// Whether the last message, ignoring notices, is a successful tool result or subagents'
    /// results.
    pub fn ends_in_work(&self) -> bool {
        let verdict = self.messages.iter().rev().find_map(|message| match message {
            Message::User(user) if user.kind == UserKind::Notice => None,
            Message::User(user) => Some(user.kind == UserKind::Results),
            Message::Tool(result) => Some(!result.failed),
            Message::Assistant(_) => Some(false),
        });
        verdict.unwrap_or_default()
    }

    pub fn last(&self) -> i64 {
        self.last.unwrap_or(0)
    }

    /// The call `id`; and if it only reads, the calls right after it that only read.
    pub async fn calls_from(
        &mut self,
        journal: &Journal,
        spec: &AgentSpec,
        id: &str,
    ) -> Result<Vec<ToolCall>> {
        if self.open_calls.is_empty() {
            self.catch_up(journal, spec).await?;
        }
        let index = self.open_calls.iter().position(|call| call.id == id);
        let index = index.with_context(|| format!("the call {id} is missing from the history"))?;
        let read_only = |call: &&ToolCall| hermes_tools::is_read_only(call);
        let side_by_side = self.open_calls[index..].iter().take_while(read_only).count();
        Ok(self.open_calls[index..][..side_by_side.clamp(1, MAX_SIDE_BY_SIDE)].to_vec())
    }
}

const MAX_SIDE_BY_SIDE: usize = 8;
