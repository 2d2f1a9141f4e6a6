//! Tells the owners of approvals and pauses that no client and no chat sees, or that a client has
//! left unanswered.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hermes_proto::event::{Body, Event};
use hermes_proto::gateway::{Platform, Target};
use hermes_proto::ids::SessionId;
use hermes_proto::session::Approval;
use hermes_proto::subagent::{Pause, PauseCause};

use super::markup::literal;
use super::relay::EventHeader;
use super::state::{GatewayState, retry_until_ok};
use super::wording;
use crate::api::{OutboundMessage, StoredEvent};

pub async fn run(gateway: Arc<GatewayState>) {
    if gateway.owners.is_empty() {
        return;
    }
    let log = gateway.api.events();
    let (mut unwatched, mut departures) = (log.listen_to_unwatched(), log.listener_departures());
    let mut all = log.listen(None);
    loop {
        let mut due = retry_until_ok(|| notify_of_pending(&gateway)).await;
        loop {
            tokio::select! {
                events = unwatched.recv() => {
                    let Ok(events) = events else { break };
                    for event in events.iter().filter_map(notifiable_event) {
                        retry_until_ok(|| notify_of_event(&gateway, &event)).await;
                    }
                }
                events = all.events.recv() => {
                    let Ok(events) = events else { break };
                    let begun = events.iter().filter_map(notifiable_event).find(begins_a_wait);
                    due = earlier(due, begun.map(|event| event.at + answer_timeout(&gateway)));
                }
                // A client that leaves may leave a question or a pause behind.
                _ = departures.changed() => break,
                Some(()) = sleep_until(due) => break,
            }
        }
    }
}

/// The seconds that a client which follows a session has for an answer.
fn answer_timeout(gateway: &GatewayState) -> f64 {
    gateway.settings().config.gateway.unanswered_seconds.into()
}

fn earlier(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    one.into_iter().chain(other).reduce(f64::min)
}

async fn sleep_until(time: Option<f64>) -> Option<()> {
    let left = (time? - hermes_proto::now()).max(0.0);
    tokio::time::sleep(Duration::from_secs_f64(left)).await;
    Some(())
}

fn begins_a_wait(event: &Event) -> bool {
    matches!(
        event.body,
        Body::ApprovalRequested { .. } | Body::StatusChanged { pause: Some(_), .. }
    )
}

fn notifiable_event(event: &StoredEvent) -> Option<Event> {
    let kinds = ["approval_requested", "status_changed"];
    EventHeader::of(event).filter(|header| kinds.contains(&&*header.kind))?;
    serde_json::from_str(event.json.get()).ok()
}

async fn notify_of_event(gateway: &GatewayState, event: &Event) -> Result<()> {
    let id = &event.session_id;
    match &event.body {
        Body::ApprovalRequested { approval } => notify_of_approval(gateway, approval).await,
        Body::StatusChanged { pause: Some(pause), .. } => {
            notify_of_pause(gateway, id, pause, event.at).await
        }
        _ => Ok(()),
    }
}

/// Tells of all that no client follows or that has waited too long, and gives the time at which the
/// next of the rest will have. The keys of the messages keep any from being told twice.
async fn notify_of_pending(gateway: &GatewayState) -> Result<Option<f64>> {
    let (now, answer_timeout, mut next) = (hermes_proto::now(), answer_timeout(gateway), None);
    let mut is_due = |session: &SessionId, since: f64| {
        let left_to_client =
            gateway.api.events().is_watched(session) && now < since + answer_timeout;
        next = earlier(next, left_to_client.then_some(since + answer_timeout));
        !left_to_client
    };
    for approval in gateway.api.pending_approvals().await? {
        if is_due(&approval.session_id, approval.requested_at) {
            notify_of_approval(gateway, &approval).await?;
        }
    }
    for (id, pause, since) in gateway.api.pending_pauses().await? {
        if pause.cause != PauseCause::Person && is_due(&id, since) {
            notify_of_pause(gateway, &id, &pause, since).await?;
        }
    }
    Ok(next)
}

async fn notify_of_approval(gateway: &GatewayState, approval: &Approval) -> Result<()> {
    let goal = gateway.api.goal_of_requester(approval).await?;
    notify_owners(gateway, &approval.session_id, |to, preface| {
        let key = format!("{to} {}", approval.approval_id);
        wording::ask(to, approval, goal.as_deref(), preface).once(key)
    })
    .await
}

async fn notify_of_pause(
    gateway: &GatewayState,
    id: &SessionId,
    pause: &Pause,
    since: f64,
) -> Result<()> {
    notify_owners(gateway, id, |to, preface| wording::pause_message(to, id, pause, since, preface))
        .await
}

/// Sends nothing if a chat follows the session.
pub async fn notify_owners(
    gateway: &GatewayState,
    id: &SessionId,
    write: impl Fn(&Target, &str) -> OutboundMessage,
) -> Result<()> {
    let api = &gateway.api;
    let Some(detail) = api.session_detail(id.clone()).await? else { return Ok(()) };
    if !api.chats().followers(id.clone()).await?.is_empty() {
        return Ok(());
    }
    let preface = format!("**{}** (`/attach {id}`)\n", literal(detail.session.title.trim()));
    for to in owner_chats(gateway) {
        api.outbox().enqueue(write(&to, &preface)).await?;
    }
    Ok(())
}

/// The direct chats of the owners on the platforms that are set up.
pub fn owner_chats(gateway: &GatewayState) -> Vec<Target> {
    let owners = gateway.owners.iter().filter(|owner| gateway.is_owner(owner));
    let mut chats = Vec::from_iter(owners.filter_map(|owner| owner.parse::<Target>().ok()));
    chats.retain(|to| gateway.is_set_up(to.platform));
    for to in chats.iter_mut().filter(|to| to.platform == Platform::Discord) {
        to.chat.insert(0, '@');
    }
    chats
}
