//! One update of an allowed sender, as calls of the API.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_proto::event::{Body, Event};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{CreateSession, ListApprovals, Prompt, Respond};
use hermes_proto::session::{Approval, ApprovalKind, Decision, Source};
use hermes_proto::text::one_line;
use hermes_proto::tool_rule::ToolRule;
use tokio::sync::Notify;

use super::bot::Incoming;
use super::rate_limit::with_retries;
use super::state::{GatewayState, retry_until_ok};
use super::wording::{self, ButtonPress};
use super::{access, commands, prompt};
use crate::api::{
    Caller, Chat, ChatSubscription, ChatUpdate, EventQuery, OutboundMessage, StoredEvent,
};

/// How long a message waits for the reply to the one before it.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

/// Handles one update, and collects the answers to it.
pub struct UpdateHandler<'a> {
    pub gateway: &'a Arc<GatewayState>,
    pub incoming: Incoming,
    pub chat: Chat,
    pub answers: Vec<OutboundMessage>,
    update: &'a ChatUpdate,
    /// This is notified when another update arrives in the chat.
    wakeup: &'a Notify,
}

impl<'a> UpdateHandler<'a> {
    pub async fn begin(
        gateway: &'a Arc<GatewayState>,
        mut incoming: Incoming,
        update: &'a ChatUpdate,
        wakeup: &'a Notify,
    ) -> Self {
        let settings = gateway.settings();
        if access::wants_thread(&settings, &incoming)
            && let Some(bot) = gateway.bot(incoming.place.platform)
            && let Some(thread) = bot.open_thread(&incoming).await
        {
            // The channel is saved too, so that messages sent to it during downtime can be fetched.
            let channel = chat_of(gateway, &incoming).await;
            retry_until_ok(|| gateway.api.chats().save(channel.clone(), None)).await;
            incoming.place = thread;
        }
        let chat = chat_of(gateway, &incoming).await;
        Self { gateway, incoming, chat, answers: Vec::new(), update, wakeup }
    }

    pub async fn run(&mut self) -> Result<()> {
        if let Some(session) = &self.chat.session
            && !self.caller().chat_sessions().await?.contains(session)
        {
            self.chat.session = None;
        }
        self.gateway.api.chats().save(self.chat.clone(), None).await?;
        if let Some(data) = self.incoming.press.clone() {
            return self.press(&data).await;
        }
        match self.incoming.command() {
            Some(invocation) => commands::run(self, &invocation).await,
            None => self.message(self.incoming.text.clone(), Vec::new()).await,
        }
    }

    pub fn send_text(&mut self, markdown: impl Into<String>) {
        self.answers.push(OutboundMessage::new(self.chat.target.clone(), markdown));
    }

    /// The request id that makes this update's command idempotent.
    pub fn request_id(&self) -> Option<String> {
        Some(self.update.key.clone())
    }

    /// Whether this is an owner's direct chat, which reaches the whole profile.
    pub fn is_owner(&self) -> bool {
        self.incoming.direct && self.gateway.is_owner(&self.incoming.user())
    }

    /// The API, with the rights that the sender has in this chat.
    pub fn caller(&self) -> Caller {
        self.gateway.api.chat_caller(&self.chat.key, self.is_owner())
    }

    /// What waits for a person in one session or in all that the chat may control, oldest first.
    pub async fn approvals(&self, session_id: Option<SessionId>) -> Result<Vec<Approval>> {
        Ok(self.caller().call(ListApprovals { session_id }).await?.approvals)
    }

    pub async fn respond(&mut self, to: &Approval, decision: Decision, text: &str) -> Result<()> {
        let params = Respond {
            approval_id: to.approval_id.clone(),
            decision,
            text: Some(text.to_owned()),
            request_id: self.request_id(),
        };
        self.caller().call(params).await?;
        Ok(())
    }

    /// Makes `session` the one that the chat's messages go to, and relays its events after `seq`.
    pub async fn join(
        &mut self,
        session: SessionId,
        seq: u64,
        owner: Option<String>,
    ) -> Result<()> {
        self.chat.session = Some(session.clone());
        let (chat, target) = (self.chat.key.clone(), self.chat.target.clone());
        let follow = ChatSubscription { chat, session, target, seq, owner };
        self.gateway.api.chats().save(self.chat.clone(), Some(follow)).await
    }

    pub async fn message(&mut self, text: String, tool_rules: Vec<ToolRule>) -> Result<()> {
        let text = prompt::compose(self.gateway, &self.incoming, text).await;
        if text.trim().is_empty() {
            self.send_text("I can read text and files, and that was neither.");
            return Ok(());
        }
        let session_id = self.session().await?;
        let _ = tokio::time::timeout(REPLY_TIMEOUT, self.wait_for_reply(&session_id)).await;
        let waiting = self.approvals(Some(session_id.clone())).await?;
        // What was written before the question was put is no answer to it.
        let asked = |a: &&Approval| {
            a.kind == ApprovalKind::Question && a.requested_at <= self.update.received_at
        };
        // An answer cannot carry rules, so a command that has some stays a prompt.
        if let Some(question) = waiting.iter().find(asked).filter(|_| tool_rules.is_empty()) {
            return self.respond(question, Decision::Once, &text).await;
        }
        if waiting
            .iter()
            .any(|a| a.kind == ApprovalKind::Command && a.agent_id == session_id.root())
        {
            self.send_text(
                "I will read that once the command that waits has had /approve or /deny.",
            );
        }
        let (env, request_id) =
            (self.caller().chat_environment(&session_id).await?, self.request_id());
        let params = Prompt {
            session_id,
            text,
            tool_rules,
            oneshot: Some(false),
            env,
            request_id,
            ..Prompt::default()
        };
        self.caller().call(params).await?;
        Ok(())
    }

    /// The chat's session, which is made if it has none.
    pub async fn session(&mut self) -> Result<SessionId> {
        if let Some(session) = &self.chat.session {
            return Ok(session.clone());
        }
        let usual = self.gateway.api.unattended_session(self.chat.target.platform.as_str())?;
        let (source, request_id) = (Some(Source::Gateway), self.request_id());
        let session = self.caller().call(CreateSession { source, request_id, ..usual }).await?;
        self.join(session.session_id.clone(), 0, None).await?;
        Ok(session.session_id)
    }

    /// A model call in flight cannot take the message anyway, and this way each of several messages
    /// gets a reply of its own. A command behind it, such as `/stop`, ends the wait.
    async fn wait_for_reply(&self, session: &SessionId) -> Result<()> {
        let api = &self.gateway.api;
        let mut listener = api.events().listen(Some(session.clone()));
        loop {
            let (session, agent) = (session.clone(), Some(session.root()));
            let query = EventQuery { session, agent, after_seq: 0, limit: 8, tail: true };
            let recent = api.events().read(query).await?.context("the session is gone")?.events;
            let in_flight = recent.iter().rev().find_map(|event| {
                match serde_json::from_str::<Event>(event.json.get()).ok()?.body {
                    Body::MessageDelivered { .. } => Some(true),
                    Body::AssistantMessage { .. } | Body::TurnEnded { .. } => Some(false),
                    Body::StatusChanged { pause: Some(_), .. } => Some(false),
                    _ => None,
                }
            });
            let waiting =
                api.chats().pending_updates(self.update.lane.clone(), 100).await?.into_iter();
            let mut waiting = waiting.flat_map(|u| serde_json::from_value::<Incoming>(u.body));
            if in_flight != Some(true)
                || waiting.any(|u| u.press.is_some() || u.command().is_some())
            {
                return Ok(());
            }
            let is_delta = |events: Arc<[StoredEvent]>| events[0].seq.is_none();
            tokio::select! {
                () = self.wakeup.notified() => {}
                () = async { while listener.events.recv().await.is_ok_and(is_delta) {} } => {}
            }
        }
    }

    async fn press(&mut self, data: &str) -> Result<()> {
        let press = ButtonPress::read(data).context("that button no longer works")?;
        let is_pressed_approval = |approval: &Approval| approval.approval_id == press.approval;
        let Some(approval) = self.approvals(None).await?.into_iter().find(is_pressed_approval)
        else {
            self.send_text("That is no longer waiting, or is not this chat's to answer.");
            return Ok(());
        };
        let choice = press.choice.and_then(|index| approval.choices.get(index));
        let choice = choice.map_or("", String::as_str);
        self.respond(&approval, press.decision, choice).await?;
        if let Some(bot) = self.gateway.bot(self.chat.target.platform) {
            let (to, message) = (self.chat.target.clone(), self.incoming.message.clone());
            self.gateway
                .spawn(async move { _ = with_retries(|| bot.remove_buttons(&to, &message)).await });
        }
        self.send_text(wording::decided(&approval, press.decision, choice));
        Ok(())
    }
}

async fn chat_of(gateway: &GatewayState, incoming: &Incoming) -> Chat {
    let key = access::chat_key(&gateway.settings().config, incoming);
    let known = retry_until_ok(|| gateway.api.chats().find(key.clone())).await;
    let (session, before) = known.map(|chat| (chat.session, chat.last_message)).unwrap_or_default();
    let is_new = incoming.press.is_none() || before.is_empty();
    Chat {
        key,
        target: incoming.place.clone(),
        name: one_line(&incoming.place_name, 80),
        session,
        last_message: if is_new { incoming.message.clone() } else { before },
    }
}
