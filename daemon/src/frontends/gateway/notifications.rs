//! Tells the owners of approvals, pauses and finished work that no client and no chat sees, and of
//! approvals and pauses that a client has left unanswered.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hermes_proto::event::{Body, Event};
use hermes_proto::gateway::{Platform, Target};
use hermes_proto::ids::SessionId;
use hermes_proto::session::{Approval, Outcome, Session, Source};
use hermes_proto::subagent::{Pause, PauseCause, Status};

use super::markup::literal;
use super::relay::EventHeader;
use super::state::{GatewayState, retry_until_ok};
use super::wording;
use crate::api::{OutboundMessage, StoredEvent};

const MAX_RESULTS: usize = 5;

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
    let kinds = ["approval_requested", "status_changed", "session_quiet"];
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
        Body::SessionQuiet { outcome } => {
            let Some(detail) = gateway.api.session_detail(id.clone()).await? else { return Ok(()) };
            // Jobs, chats and the board deliver their own results, and a stop needs no notification.
            let is_delivered =
                matches!(detail.session.source, Source::Cron | Source::Gateway | Source::Board);
            if is_delivered || outcome.status == Status::Interrupted {
                return Ok(());
            }
            // An idle session is quiet anew once a stop has ended its background processes.
            if !gateway.api.quiet_follows_work(id.clone(), event.seq.unwrap_or_default()).await? {
                return Ok(());
            }
            let result = result(gateway, &detail.session, outcome).await?;
            notify_owners(gateway, id, |to, preface| {
                let key = format!("{to} {id} {:?}", event.seq);
                OutboundMessage::new(to.clone(), format!("{preface}{result}")).once(key)
            })
            .await
        }
        _ => Ok(()),
    }
}

async fn result(gateway: &GatewayState, session: &Session, outcome: &Outcome) -> Result<String> {
    if outcome.status != Status::Completed {
        return Ok(wording::failed(outcome.status, outcome.error.as_deref()));
    }
    if !outcome.answer.trim().is_empty() {
        return Ok(format!("Finished.\n\n{}", wording::cut(&outcome.answer)));
    }
    let ended = gateway.api.subagents_with_results(session.session_id.clone()).await?;
    let entries = Vec::from_iter(ended.iter().filter(|s| s.depth == 1).flat_map(|s| &s.result));
    if entries.is_empty() {
        return Ok("Finished, with an empty answer.".into());
    }
    let succeeded = entries.iter().filter(|entry| entry.success).count();
    let latest = entries[entries.len().saturating_sub(MAX_RESULTS)..].iter();
    let latest = String::from_iter(latest.map(|entry| format!("\n\n{}", wording::ended(entry))));
    Ok(format!("Finished: {succeeded} of {} subagents succeeded.{latest}", entries.len()))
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

async fn notify_owners(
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
    for owner in gateway.owners.iter().filter(|owner| gateway.is_owner(owner)) {
        let mut to: Target = owner.parse()?;
        if to.platform == Platform::Discord {
            to.chat.insert(0, '@');
        }
        if gateway.bot(to.platform).is_some() {
            api.outbox().enqueue(write(&to, &preface)).await?;
        }
    }
    Ok(())
}
