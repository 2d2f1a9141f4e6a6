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

use super::desk::{Desk, insist};
use super::markup::literal;
use super::relay::Head;
use super::wording;
use crate::api::{OutboundMessage, StoredEvent};

const MOST_RESULTS: usize = 5;

pub async fn run(desk: Arc<Desk>) {
    if desk.owners.is_empty() {
        return;
    }
    let log = desk.api.events();
    let (mut unseen, mut departures) = (log.listen_to_unwatched(), log.listener_departures());
    let mut all = log.listen(None);
    loop {
        let mut due = insist(|| tell_of_what_waits(&desk)).await;
        loop {
            tokio::select! {
                events = unseen.recv() => {
                    let Ok(events) = events else { break };
                    for event in events.iter().filter_map(of_interest) {
                        insist(|| tell_of(&desk, &event)).await;
                    }
                }
                events = all.events.recv() => {
                    let Ok(events) = events else { break };
                    let begun = events.iter().filter_map(of_interest).find(begins_a_wait);
                    due = earlier(due, begun.map(|event| event.at + patience(&desk)));
                }
                // A client that leaves may leave a question or a pause behind.
                _ = departures.changed() => break,
                Some(()) = sleep_until(due) => break,
            }
        }
    }
}

/// The seconds that a client which follows a session has for an answer.
fn patience(desk: &Desk) -> f64 {
    desk.settings().config.gateway.unanswered_seconds.into()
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

fn of_interest(event: &StoredEvent) -> Option<Event> {
    let kinds = ["approval_requested", "status_changed", "session_quiet"];
    Head::of(event).filter(|head| kinds.contains(&&*head.kind))?;
    serde_json::from_str(event.json.get()).ok()
}

async fn tell_of(desk: &Desk, event: &Event) -> Result<()> {
    let id = &event.session_id;
    match &event.body {
        Body::ApprovalRequested { approval } => tell_of_approval(desk, approval).await,
        Body::StatusChanged { pause: Some(pause), .. } => {
            tell_of_pause(desk, id, pause, event.at).await
        }
        Body::SessionQuiet { outcome } => {
            let Some(detail) = desk.api.session_detail(id.clone()).await? else { return Ok(()) };
            // Jobs and chats have a delivery of their own, and a stop is no news.
            let is_delivered = matches!(detail.session.source, Source::Cron | Source::Gateway);
            if is_delivered || outcome.status == Status::Interrupted {
                return Ok(());
            }
            // An idle session is quiet anew once a stop has ended its background processes.
            if !desk.api.quiet_follows_work(id.clone(), event.seq.unwrap_or_default()).await? {
                return Ok(());
            }
            let result = result(desk, &detail.session, outcome).await?;
            tell(desk, id, |to, preface| {
                let key = format!("{to} {id} {:?}", event.seq);
                OutboundMessage::new(to.clone(), format!("{preface}{result}")).once(key)
            })
            .await
        }
        _ => Ok(()),
    }
}

async fn result(desk: &Desk, session: &Session, outcome: &Outcome) -> Result<String> {
    if outcome.status != Status::Completed {
        return Ok(wording::failed(outcome.status, outcome.error.as_deref()));
    }
    if !outcome.answer.trim().is_empty() {
        return Ok(format!("Finished.\n\n{}", wording::cut(&outcome.answer)));
    }
    let ended = desk.api.subagents_with_results(session.session_id.clone()).await?;
    let entries = Vec::from_iter(ended.iter().filter(|s| s.depth == 1).flat_map(|s| &s.result));
    if entries.is_empty() {
        return Ok("Finished, with an empty answer.".into());
    }
    let succeeded = entries.iter().filter(|entry| entry.success).count();
    let latest = entries[entries.len().saturating_sub(MOST_RESULTS)..].iter();
    let latest = String::from_iter(latest.map(|entry| format!("\n\n{}", wording::ended(entry))));
    Ok(format!("Finished: {succeeded} of {} subagents succeeded.{latest}", entries.len()))
}

/// Tells of all that no client follows or that has waited too long, and gives the time at which the
/// next of the rest will have. The keys of the letters keep any from being told twice.
async fn tell_of_what_waits(desk: &Desk) -> Result<Option<f64>> {
    let (now, patience, mut next) = (hermes_proto::now(), patience(desk), None);
    let mut is_due = |session: &SessionId, since: f64| {
        let left_to_client = desk.api.events().is_watched(session) && now < since + patience;
        next = earlier(next, left_to_client.then_some(since + patience));
        !left_to_client
    };
    for approval in desk.api.pending_approvals().await? {
        if is_due(&approval.session_id, approval.requested_at) {
            tell_of_approval(desk, &approval).await?;
        }
    }
    for (id, pause, since) in desk.api.pending_pauses().await? {
        if pause.cause != PauseCause::Person && is_due(&id, since) {
            tell_of_pause(desk, &id, &pause, since).await?;
        }
    }
    Ok(next)
}

async fn tell_of_approval(desk: &Desk, approval: &Approval) -> Result<()> {
    let goal = desk.api.goal_of_requester(approval).await?;
    tell(desk, &approval.session_id, |to, preface| {
        let key = format!("{to} {}", approval.approval_id);
        wording::ask(to, approval, goal.as_deref(), preface).once(key)
    })
    .await
}

async fn tell_of_pause(desk: &Desk, id: &SessionId, pause: &Pause, since: f64) -> Result<()> {
    tell(desk, id, |to, preface| wording::pause_letter(to, id, pause, since, preface)).await
}

async fn tell(
    desk: &Desk,
    id: &SessionId,
    write: impl Fn(&Target, &str) -> OutboundMessage,
) -> Result<()> {
    let api = &desk.api;
    let Some(detail) = api.session_detail(id.clone()).await? else { return Ok(()) };
    if !api.chats().followers(id.clone()).await?.is_empty() {
        return Ok(());
    }
    let preface = format!("**{}** (`/attach {id}`)\n", literal(detail.session.title.trim()));
    for owner in desk.owners.iter().filter(|owner| desk.is_owner(owner)) {
        let mut to: Target = owner.parse()?;
        if to.platform == Platform::Discord {
            to.chat.insert(0, '@');
        }
        if desk.bot(to.platform).is_some() {
            api.outbox().enqueue(write(&to, &preface)).await?;
        }
    }
    Ok(())
}
