//! An agent's inbox, through which every prompt, steer and result enters its history.

use hermes_proto::event::Body;
use hermes_proto::history::{Message, NOTICE_TAG, UserKind, UserMessage};
use hermes_proto::input::Reference;

use super::{Agent, AgentIndex, Tree};
use crate::batch::Write;
use crate::records::InboxItem;

impl Tree {
    pub(super) fn enqueue(&mut self, at: AgentIndex, kind: UserKind, text: String, wakes: bool) {
        self.enqueue_message(at, UserMessage::new(kind, text), wakes);
    }

    fn enqueue_message(&mut self, at: AgentIndex, message: UserMessage, wakes: bool) {
        let item = InboxItem { message, wakes };
        self.write(Write::Enqueue(self[at].spec.id.clone(), item.clone()));
        self[at].inbox.push(item);
        self.needs_advance.insert(at);
    }

    /// A prompt or steer, from another agent or (`from` is none) a person. Returns its event's `seq`.
    pub(super) fn send_message(
        &mut self,
        at: AgentIndex,
        message: UserMessage,
        references: Vec<Reference>,
        from: Option<AgentIndex>,
        request_id: Option<&str>,
    ) -> u64 {
        let (kind, text) = (message.kind, message.own_words().to_owned());
        self.enqueue_message(at, message, true);
        if from.is_none() {
            self.restart_count(at);
        }
        let from = from.map(|sender| self[sender].spec.id.clone());
        let request_id = request_id.map(str::to_owned);
        let seq = self.emit(at, Body::MessageQueued { kind, text, from, request_id, references });
        self.stop_blocking(at);
        seq
    }

    pub(super) fn deliver_inbox(&mut self, at: AgentIndex) {
        self.edit(at).hooks.shown_prompts = 0;
        for item in self.take_inbox(at) {
            self.deliver(at, item.message);
        }
    }

    pub(super) fn deliver(&mut self, at: AgentIndex, message: UserMessage) {
        if !message.tool_rules.is_empty() {
            self.restrict_tools(&message.tool_rules);
        }
        let state = self.edit(at);
        state.lifecycle.set_needs_request(true);
        if matches!(message.kind, UserKind::Prompt | UserKind::Steer) {
            state.run.loop_detector = Default::default();
        }
        if message.kind == UserKind::Steer {
            state.run.unseen_steers.push(message.own_words().into());
        }
        let text = message.own_words().to_owned();
        self.emit(at, Body::MessageDelivered { kind: message.kind, text });
        self.append(at, Message::User(message));
    }

    pub(super) fn append(&mut self, at: AgentIndex, message: Message) {
        self.write(Write::Append(self[at].spec.id.clone(), message));
    }

    /// Takes out the steers that no answered request held. The rest stays, for a resume.
    pub(super) fn take_missed_steers(&mut self, at: AgentIndex) -> Option<String> {
        let mut missed = std::mem::take(&mut self.edit(at).run.unseen_steers);
        for InboxItem { message, .. } in self.take_inbox(at) {
            match message.kind {
                UserKind::Steer => missed.push(message.own_words().into()),
                _ => self.enqueue_message(at, message, false),
            }
        }
        (!missed.is_empty()).then(|| missed.join("\n"))
    }

    /// Withdraws a resumed agent's missed steers. One may have entered its history, and must not
    /// reach the model now that its sender has been told that it was missed.
    pub(super) fn withdraw_missed_steers(&mut self, at: AgentIndex) {
        if self[at].state.entry().is_some_and(|entry| entry.missed_steer.is_some()) {
            let text =
                format!("{NOTICE_TAG} Steers since the last reply were missed, and are withdrawn.");
            self.append(at, Message::User(UserMessage::new(UserKind::Withdrawal, text)));
        }
    }

    /// What is in the inbox stays there, to be read when something else wakes the agent.
    pub(super) fn mute_inbox(&mut self, at: AgentIndex) {
        if self[at].has_waking_message() {
            self[at].inbox.iter_mut().for_each(|item| item.wakes = false);
            self.write(Write::MuteInbox(self[at].spec.id.clone()));
            self.needs_advance.insert(at);
        }
    }

    pub(super) fn remove_from_inbox(&mut self, at: AgentIndex, index: usize) {
        let mut items = self.take_inbox(at);
        items.remove(index);
        items.into_iter().for_each(|item| self.enqueue_message(at, item.message, item.wakes));
    }

    fn take_inbox(&mut self, at: AgentIndex) -> Vec<InboxItem> {
        if !self[at].inbox.is_empty() {
            self.write(Write::ClearInbox(self[at].spec.id.clone()));
        }
        std::mem::take(&mut self[at].inbox)
    }
}

impl Agent {
    pub(super) fn has_waking_message(&self) -> bool {
        self.inbox.iter().any(|item| item.wakes)
    }

    /// Whether a prompt or a steer is waiting.
    pub(super) fn has_unread_instructions(&self) -> bool {
        self.inbox
            .iter()
            .any(|item| matches!(item.message.kind, UserKind::Prompt | UserKind::Steer))
    }

    pub(super) fn has_unread_results(&self) -> bool {
        self.inbox.iter().any(|item| item.message.kind == UserKind::Results)
    }
}
