//! Turns the events of the sessions that chats follow into messages. The hub only says when to look:
//! events are read from the journal, and a chat's cursor commits together with its messages.

use std::sync::Arc;

use anyhow::Result;
use hermes_backend::files::LocalFiles;
use hermes_home::project::Project;
use hermes_proto::event::{Body, Event};
use hermes_proto::gateway::Target;
use hermes_proto::ids::SessionId;
use hermes_proto::session::{Session, Source};
use hermes_proto::subagent::Status;
use hermes_proto::text::one_line;
use hermes_sys::tasks;
use hermes_tools::{Permissions, media};
use serde::Deserialize;

use super::markup::literal;
use super::sender::{self, AgentActivity};
use super::state::{GatewayState, retry_until_ok};
use super::wording;
use crate::api::{ChatSubscription, EventQuery, OutboundMessage, StoredEvent};

const PAGE: usize = 200;

pub async fn run(gateway: Arc<GatewayState>) {
    let mut listener = gateway.api.events().listen(None);
    loop {
        for follow in retry_until_ok(|| gateway.api.chats().lagging_follows()).await {
            wake(&gateway, follow.session);
        }
        // This loop ends when the listener has missed events, and the outer one catches up.
        while let Ok(events) = listener.events.recv().await {
            if let Some(header) = events.first().and_then(EventHeader::of) {
                wake(&gateway, header.session_id);
            }
        }
    }
}

/// The fields of an event that are enough to decide whether to parse all of it.
#[derive(Deserialize)]
pub struct EventHeader {
    pub session_id: SessionId,
    #[serde(rename = "type")]
    pub kind: String,
}

impl EventHeader {
    pub fn of(event: &StoredEvent) -> Option<Self> {
        serde_json::from_str(event.json.get()).ok()
    }
}

pub fn wake(gateway: &Arc<GatewayState>, session: SessionId) {
    if gateway.relay.wake(&session).is_none() {
        return;
    }
    let own = gateway.clone();
    gateway.spawn(async move {
        loop {
            retry_until_ok(|| catch_up(&own, &session)).await;
            if own.relay.leave(&session) {
                return;
            }
        }
    });
}

async fn catch_up(gateway: &Arc<GatewayState>, id: &SessionId) -> Result<()> {
    let api = &gateway.api;
    for mut follow in api.chats().followers(id.clone()).await? {
        let Some(detail) = api.session_detail(id.clone()).await? else { return Ok(()) };
        let is_entitled = follow.owner.as_ref().is_none_or(|owner| gateway.is_owner(owner));
        loop {
            let (session, after_seq) = (id.clone(), follow.seq);
            let query = EventQuery { session, agent: None, after_seq, limit: PAGE, tail: false };
            let range = api.events().read(query).await?.filter(|range| !range.events.is_empty());
            let Some(range) = range else { break };
            let events = range.events.iter().filter(|_| is_entitled);
            let mut messages = Vec::new();
            for event in events.flat_map(|event| serde_json::from_str::<Event>(event.json.get())) {
                if let Some(activity) = activity(&event) {
                    sender::show_activity(gateway, &follow.target, activity);
                }
                messages.extend(message_for(gateway, &follow, &detail.session, event).await?);
            }
            follow.seq = range.last_seq;
            api.chats().advance_follow(follow.clone(), messages).await?;
        }
    }
    Ok(())
}

async fn message_for(
    gateway: &GatewayState,
    ChatSubscription { target: to, .. }: &ChatSubscription,
    session: &Session,
    event: Event,
) -> Result<Option<OutboundMessage>> {
    let by_root = event.agent_id == event.session_id.root();
    let send_text = |text| Some(OutboundMessage::new(to.clone(), text));
    Ok(match &event.body {
        Body::AssistantMessage { text, .. } if by_root && !text.trim().is_empty() => {
            Some(reply(gateway, to, session, text.clone()).await?)
        }
        Body::TurnEnded { status: Status::Completed, answer, .. } if answer.trim().is_empty() => {
            send_text("(The model's reply was empty.)".into())
        }
        Body::TurnEnded { status: Status::Completed | Status::Interrupted, .. } => None,
        Body::TurnEnded { status, error, .. } => {
            send_text(wording::failed(*status, error.as_deref()))
        }
        Body::ApprovalRequested { approval } => Some(wording::ask(
            to,
            approval,
            gateway.api.goal_of_requester(approval).await?.as_deref(),
            "",
        )),
        Body::StatusChanged { pause: Some(pause), .. } => {
            Some(wording::pause_message(to, &event.session_id, pause, event.at, ""))
        }
        Body::Warning { text } => Some(wording::warning(to, &event.session_id, text, event.at)),
        // No root reports on the subagents of `hermes spawn`.
        Body::SubagentEnded { entry } if session.source == Source::Spawn => {
            send_text(wording::ended(entry))
        }
        _ => None,
    })
}

async fn reply(
    gateway: &GatewayState,
    to: &Target,
    session: &Session,
    text: String,
) -> Result<OutboundMessage> {
    if !media::is_named_in(&text) {
        return Ok(OutboundMessage::new(to.clone(), text));
    }
    let (to, home, workspace) = (to.clone(), gateway.home().clone(), session.cwd.clone());
    // An agent whose files are elsewhere has no claim on the session's directory here.
    let shared = gateway.settings().config.terminal.works_in_host_folder();
    let workspace = if shared { workspace } else { home.join("cache") };
    let (config, folder) = (gateway.settings().config.clone(), session.cwd.clone());
    let compose = move || {
        let (files, cwd) = (&LocalFiles::new(&home), workspace.clone());
        let rules = Project::of(&home, &config, &folder).permission_rules();
        let composed = rules.and_then(|rules| {
            let permissions = Permissions::new([rules.as_slice()], &folder);
            let from = media::AttachmentSource { files, home: &home, workspace, cwd, permissions };
            media::compose(to.clone(), &text, &from)
        });
        composed.unwrap_or_else(|error| {
            OutboundMessage::new(to, format!("{text}\n\n⚠️ {}", literal(&format!("{error:#}"))))
        })
    };
    Ok(tasks::spawn_blocking(compose).await?)
}

fn activity(event: &Event) -> Option<AgentActivity> {
    let by_root = event.agent_id == event.session_id.root();
    let step = |text: String| {
        let who = if by_root { String::new() } else { format!("`{}` ", event.agent_id) };
        AgentActivity::Step(format!("{who}{}", literal(&one_line(&text, 90))))
    };
    Some(match &event.body {
        Body::StatusChanged { status, .. } if by_root => {
            AgentActivity::Typing(*status == Status::Running)
        }
        Body::ToolStarted { tool, preview, .. } => step(format!("{tool}: {preview}")),
        Body::ModelRetry { error, .. } => step(format!("trying the model again: {error}")),
        Body::SubagentEnded { entry } => step(entry.status.to_string()),
        Body::SessionQuiet { .. } => AgentActivity::Finished,
        _ => return None,
    })
}
