//! A runner's copy of what its model is sent. Only what the journal has committed gets into it.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, Result};
use hermes_core::epoch::Epoch;
use hermes_core::records::AgentSpec;
use hermes_core::rendering::{self, Rendering, repeats};
use hermes_journal::Journal;
use hermes_proto::history::{Message, NOTICE_TAG, ToolCall, UserKind, UserMessage};

/// An agent's current epoch and the messages that follow it.
#[derive(Default)]
pub struct History {
    /// None until the agent's first request.
    pub epoch: Option<Arc<Epoch>>,
    /// The epoch's preface, and all messages since, as the model reads them.
    pub messages: Vec<Message>,
    /// The results that a note stands for, because they repeat an earlier one, by their places.
    repeats: Vec<(usize, String)>,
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
            self.push(message);
        }
        Ok(())
    }

    fn push(&mut self, mut message: Message) {
        if self.rendering() == Rendering::Text {
            rendering::render(&mut message);
            if let Message::Tool(result) = &mut message
                && let Some(note) = repeats::note_for(&self.messages, result)
            {
                self.repeats.push((self.messages.len(), std::mem::replace(&mut result.text, note)));
            }
        }
        self.messages.push(message);
    }

    fn rendering(&self) -> Rendering {
        self.epoch.as_ref().map(|epoch| epoch.rendering).unwrap_or_default()
    }

    /// The messages, fit to be cut: none of them points to an earlier one.
    pub fn without_repeat_notes(&self) -> Cow<'_, [Message]> {
        let mut messages = Cow::Borrowed(&self.messages[..]);
        for (at, text) in &self.repeats {
            if let Some(Message::Tool(result)) = messages.to_mut().get_mut(*at) {
                result.text.clone_from(text);
            }
        }
        messages
    }

    /// Goes on with the same messages in a new epoch.
    pub fn enter(&mut self, epoch: Arc<Epoch>) {
        let changes_form = epoch.rendering != self.rendering();
        self.epoch = Some(epoch);
        if changes_form {
            std::mem::take(&mut self.messages).into_iter().for_each(|message| self.push(message));
        }
    }

    /// Each is replaced and not removed, because an epoch counts its messages by position.
    fn withdraw_steers(&mut self) {
        let latest_first = self.messages.iter_mut().rev();
        for message in latest_first.take_while(|it| !matches!(it, Message::Assistant(_))) {
            if matches!(message, Message::User(user) if user.kind == UserKind::Steer) {
                let text = format!("{NOTICE_TAG} A message that stood here was withdrawn.");
                *message = Message::User(UserMessage::new(UserKind::Notice, text));
            }
        }
    }

    pub fn restart(&mut self, epoch: Arc<Epoch>) {
        let preface = epoch.preface.clone();
        (self.messages, self.repeats) = Default::default();
        self.last = Some(preface.covers);
        self.epoch = Some(epoch);
        preface.messages.iter().for_each(|message| self.push(message.clone()));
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
