//! Tells the owners of approvals, pauses and finished work that no client and no chat sees.

use std::sync::Arc;

use anyhow::Result;
use hermes_proto::event::{Body, Event};
use hermes_proto::gateway::{Platform, Target};
use hermes_proto::ids::SessionId;
use hermes_proto::session::{Approval, Outcome, Session, Source};
use hermes_proto::subagent::Status;

use super::desk::{Desk, insist};
use super::markup::literal;
use super::relay::Head;
use super::wording;
use crate::journal::{Letter, StoredEvent, SubagentQuery};

const MOST_RESULTS: usize = 5;

pub async fn run(desk: Arc<Desk>) {
    if desk.owners.is_empty() {
        return;
    }
    let hub = &desk.sessions.hub;
    let (mut unseen, mut departures) = (hub.listen_to_unseen(), hub.departures());
    insist(|| tell_of_pauses(&desk)).await;
    loop {
        insist(|| tell_of_approvals(&desk)).await;
        loop {
            // A client that leaves may leave a question behind.
            let events = tokio::select! {
                events = unseen.recv() => events,
                _ = departures.changed() => break,
            };
            let Ok(events) = events else { break };
            for event in events.iter().filter_map(of_interest) {
                insist(|| tell_of(&desk, &event)).await;
            }
        }
    }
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
            tell(desk, id, |to, preface| wording::pause_letter(to, id, pause, event.at, preface))
                .await
        }
        Body::SessionQuiet { outcome } => {
            let Some(detail) = desk.journal().session(id.clone()).await? else { return Ok(()) };
            // Jobs and chats have a delivery of their own, and a stop is no news.
            let is_delivered = matches!(detail.session.source, Source::Cron | Source::Gateway);
            if is_delivered || outcome.status == Status::Interrupted {
                return Ok(());
            }
            let result = result(desk, &detail.session, outcome).await?;
            tell(desk, id, |to, preface| {
                let key = format!("{to} {id} {:?}", event.seq);
                Letter::new(to.clone(), format!("{preface}{result}")).once(key)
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
    let session = Some(session.session_id.clone());
    let query =
        SubagentQuery { session, ended_too: true, with_results: true, ..Default::default() };
    let ended = desk.journal().subagents(query).await?.subagents;
    let entries = Vec::from_iter(ended.iter().filter(|s| s.depth == 1).flat_map(|s| &s.result));
    let succeeded = entries.iter().filter(|entry| entry.success).count();
    let latest = entries[entries.len().saturating_sub(MOST_RESULTS)..].iter();
    let latest = String::from_iter(latest.map(|entry| format!("\n\n{}", wording::ended(entry))));
    Ok(format!("Finished: {succeeded} of {} subagents succeeded.{latest}", entries.len()))
}

async fn tell_of_approvals(desk: &Desk) -> Result<()> {
    for approval in desk.journal().approvals(None).await? {
        if !desk.sessions.hub.is_watched(&approval.session_id) {
            tell_of_approval(desk, &approval).await?;
        }
    }
    Ok(())
}

async fn tell_of_approval(desk: &Desk, approval: &Approval) -> Result<()> {
    tell(desk, &approval.session_id, |to, preface| {
        wording::ask(to, approval, preface).once(format!("{to} {}", approval.approval_id))
    })
    .await
}

/// Those from before the gateway was running, such as for a key that a crash took.
async fn tell_of_pauses(desk: &Desk) -> Result<()> {
    for record in desk.journal().active_sessions().await? {
        let (id, Some(pause)) = (record.id(), &record.view.pause) else { continue };
        let at = record.view.updated_at;
        tell(desk, id, |to, preface| wording::pause_letter(to, id, pause, at, preface)).await?;
    }
    Ok(())
}

async fn tell(desk: &Desk, id: &SessionId, write: impl Fn(&Target, &str) -> Letter) -> Result<()> {
    let journal = desk.journal();
    let Some(detail) = journal.session(id.clone()).await? else { return Ok(()) };
    if !journal.follows_of_session(id.clone()).await?.is_empty() {
        return Ok(());
    }
    let preface = format!("**{}** (`/attach {id}`)\n", literal(detail.session.title.trim()));
    for owner in desk.owners.iter().filter(|owner| desk.is_owner(owner)) {
        let mut to: Target = owner.parse()?;
        if to.platform == Platform::Discord {
            to.chat.insert(0, '@');
        }
        if desk.bot(to.platform).is_some() {
            journal.post(write(&to, &preface)).await?;
        }
    }
    Ok(())
}
