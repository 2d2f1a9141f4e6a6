//! Turns the events of the sessions that chats follow into letters. The hub only says when to look:
//! events are read from the journal, and a chat's cursor commits together with its letters.

use std::sync::Arc;

use anyhow::Result;
use hermes_backend::files::LocalFiles;
use hermes_proto::event::{Body, Event};
use hermes_proto::gateway::Target;
use hermes_proto::ids::SessionId;
use hermes_proto::session::{Session, Source};
use hermes_proto::subagent::Status;
use hermes_proto::text::one_line;
use hermes_tools::send_message::media;
use serde::Deserialize;

use super::courier::{self, Activity};
use super::desk::{Desk, insist};
use super::markup::literal;
use super::wording;
use crate::api::{EventQuery, Follow, OutboundMessage, StoredEvent};

const PAGE: usize = 200;

pub async fn run(desk: Arc<Desk>) {
    let mut listener = desk.api.events().listen(None);
    loop {
        for follow in insist(|| desk.api.chats().lagging_follows()).await {
            wake(&desk, follow.session);
        }
        // It ends when it has missed some.
        while let Ok(events) = listener.events.recv().await {
            if let Some(head) = events.first().and_then(Head::of) {
                wake(&desk, head.session_id);
            }
        }
    }
}

#[derive(Deserialize)]
pub struct Head {
    pub session_id: SessionId,
    #[serde(rename = "type")]
    pub kind: String,
}

impl Head {
    pub fn of(event: &StoredEvent) -> Option<Self> {
        serde_json::from_str(event.json.get()).ok()
    }
}

pub fn wake(desk: &Arc<Desk>, session: SessionId) {
    if desk.relay.ring(&session).is_none() {
        return;
    }
    let own = desk.clone();
    desk.spawn(async move {
        loop {
            insist(|| catch_up(&own, &session)).await;
            if own.relay.leave(&session) {
                return;
            }
        }
    });
}

async fn catch_up(desk: &Arc<Desk>, id: &SessionId) -> Result<()> {
    let api = &desk.api;
    for mut follow in api.chats().followers(id.clone()).await? {
        let Some(detail) = api.session_detail(id.clone()).await? else { return Ok(()) };
        let is_entitled = follow.owner.as_ref().is_none_or(|owner| desk.is_owner(owner));
        loop {
            let (session, after_seq) = (id.clone(), follow.seq);
            let query = EventQuery { session, agent: None, after_seq, limit: PAGE, tail: false };
            let range = api.events().read(query).await?.filter(|range| !range.events.is_empty());
            let Some(range) = range else { break };
            let events = range.events.iter().filter(|_| is_entitled);
            let mut letters = Vec::new();
            for event in events.flat_map(|event| serde_json::from_str::<Event>(event.json.get())) {
                if let Some(activity) = activity(&event) {
                    courier::show(desk, &follow.target, activity);
                }
                letters.extend(letter(desk, &follow, &detail.session, event).await?);
            }
            follow.seq = range.last_seq;
            api.chats().advance_follow(follow.clone(), letters).await?;
        }
    }
    Ok(())
}

async fn letter(
    desk: &Desk,
    Follow { target: to, .. }: &Follow,
    session: &Session,
    event: Event,
) -> Result<Option<OutboundMessage>> {
    let by_root = event.agent_id == event.session_id.root();
    let say = |text| Some(OutboundMessage::new(to.clone(), text));
    Ok(match &event.body {
        Body::AssistantMessage { text, .. } if by_root && !text.trim().is_empty() => {
            Some(reply(desk, to, session, text.clone()).await?)
        }
        Body::TurnEnded { status: Status::Completed, answer, .. } if answer.trim().is_empty() => {
            say("(The model's reply was empty.)".into())
        }
        Body::TurnEnded { status: Status::Completed | Status::Interrupted, .. } => None,
        Body::TurnEnded { status, error, .. } => say(wording::failed(*status, error.as_deref())),
        Body::ApprovalRequested { approval } => Some(wording::ask(
            to,
            approval,
            desk.api.goal_of_requester(approval).await?.as_deref(),
            "",
        )),
        Body::StatusChanged { pause: Some(pause), .. } => {
            Some(wording::pause_letter(to, &event.session_id, pause, event.at, ""))
        }
        // No model reports on these.
        Body::SubagentEnded { entry } if session.source == Source::Spawn => {
            say(wording::ended(entry))
        }
        _ => None,
    })
}

async fn reply(
    desk: &Desk,
    to: &Target,
    session: &Session,
    text: String,
) -> Result<OutboundMessage> {
    if !media::is_named_in(&text) {
        return Ok(OutboundMessage::new(to.clone(), text));
    }
    let (to, home, workspace) = (to.clone(), desk.home().clone(), session.cwd.clone());
    // An agent whose files are elsewhere has no claim on the session's directory here.
    let shared = desk.settings().config.terminal.works_in_host_folder();
    let workspace = if shared { workspace } else { home.join("cache") };
    let compose = move || {
        let (files, cwd) = (&LocalFiles::new(&home), workspace.clone());
        let composed =
            media::compose(to.clone(), &text, &media::Reach { files, home: &home, workspace, cwd });
        composed.unwrap_or_else(|error| {
            OutboundMessage::new(to, format!("{text}\n\n⚠️ {}", literal(&format!("{error:#}"))))
        })
    };
    Ok(tokio::task::spawn_blocking(compose).await?)
}

fn activity(event: &Event) -> Option<Activity> {
    let by_root = event.agent_id == event.session_id.root();
    let step = |text: String| {
        let who = if by_root { String::new() } else { format!("`{}` ", event.agent_id) };
        Activity::Step(format!("{who}{}", literal(&one_line(&text, 90))))
    };
    Some(match &event.body {
        Body::StatusChanged { status, .. } if by_root => {
            Activity::Typing(*status == Status::Running)
        }
        Body::ToolStarted { tool, preview, .. } => step(format!("{tool}: {preview}")),
        Body::ModelRetry { error, .. } => step(format!("trying the model again: {error}")),
        Body::SubagentEnded { entry } => step(entry.status.to_string()),
        Body::SessionQuiet { .. } => Activity::Over,
        _ => return None,
    })
}
