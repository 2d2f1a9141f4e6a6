//! Tells the owners of work that finished while no client and no chat followed it. Each such end is
//! recorded even while the gateway is off, and stays in the journal until it has been told.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hermes_proto::event::{Body, Event};
use hermes_proto::hint::HERMES;
use hermes_proto::session::{Outcome, Session, Source};
use hermes_proto::subagent::Status;
use hermes_sys::tasks;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::notifications::{notify_owners, owner_chats};
use super::relay::EventHeader;
use super::state::{GatewayState, retry_until_ok};
use super::wording;
use crate::api::{Api, OutboundMessage, StoredEvent};

const MAX_RESULTS: usize = 5;
/// After a long time off, the ends before the latest so many are only counted.
const MAX_MESSAGES: usize = 20;
/// A full disk must not keep the daemon from ending.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// The task that records the ends of work for the owners.
pub struct EndRecorder {
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl EndRecorder {
    /// Records the ends from the time `since` on, which may be past.
    pub fn start(api: Api, mut since: f64) -> Self {
        let (mut unwatched, stop) = (api.events().listen_to_unwatched(), CancellationToken::new());
        let stopped = stop.clone();
        let task = tasks::spawn(async move {
            loop {
                for event in retry_until_ok(|| api.quiet_events_since(since)).await {
                    if !api.events().is_watched(&event.session_id) {
                        retry_until_ok(|| record(&api, &event)).await;
                    }
                }
                loop {
                    let asked_at = hermes_proto::now();
                    let received = tokio::select! {
                        biased;
                        received = unwatched.recv() => received,
                        () = stopped.cancelled() => return,
                    };
                    let events = match received {
                        Ok(events) => events,
                        Err(RecvError::Lagged(_)) => break,
                        Err(RecvError::Closed) => return,
                    };
                    if unwatched.is_empty() {
                        since = asked_at;
                    }
                    for event in events.iter().filter_map(quiet_event) {
                        retry_until_ok(|| record(&api, &event)).await;
                    }
                }
            }
        });
        Self { stop, task }
    }

    /// Returns once the ends so far are recorded.
    pub async fn stop(self) {
        self.stop.cancel();
        let _ = tokio::time::timeout(STOP_TIMEOUT, self.task).await;
    }
}

fn quiet_event(event: &StoredEvent) -> Option<Event> {
    EventHeader::of(event).filter(|header| header.kind == "session_quiet")?;
    serde_json::from_str(event.json.get()).ok()
}

async fn record(api: &Api, event: &Event) -> Result<()> {
    let (Body::SessionQuiet { outcome }, Some(seq)) = (&event.body, event.seq) else {
        return Ok(());
    };
    let id = &event.session_id;
    let Some(detail) = api.session_detail(id.clone()).await? else { return Ok(()) };
    // Jobs, chats and the board deliver their own results, and a stop needs no notification.
    let is_delivered =
        matches!(detail.session.source, Source::Cron | Source::Gateway | Source::Board)
            || !api.chats().followers(id.clone()).await?.is_empty();
    if is_delivered || outcome.status == Status::Interrupted {
        return Ok(());
    }
    // An idle session is quiet anew once a stop has ended its background processes.
    if api.quiet_follows_work(id.clone(), seq).await? {
        api.outbox().save_untold(id.clone(), seq).await?;
    }
    Ok(())
}

pub async fn tell_owners(gateway: Arc<GatewayState>) {
    if gateway.owners.is_empty() {
        return;
    }
    let mut changes = gateway.api.outbox().watch();
    loop {
        retry_until_ok(|| tell_recorded(&gateway)).await;
        if changes.changed().await.is_err() {
            return;
        }
    }
}

/// The keys of the messages keep a crash from having any told twice.
async fn tell_recorded(gateway: &GatewayState) -> Result<()> {
    let (outbox, chats) = (gateway.api.outbox(), owner_chats(gateway));
    let untold = outbox.untold().await?;
    if untold.is_empty() || chats.is_empty() {
        return Ok(());
    }
    let (earlier, latest) = untold.split_at(untold.len().saturating_sub(MAX_MESSAGES));
    if let Some(Event { session_id, seq, .. }) = earlier.last() {
        let text = format!(
            "Earlier results that are left out here: {}. `{HERMES} sessions list` has their sessions.",
            earlier.len()
        );
        for to in chats {
            let key = format!("{to} up to {session_id} {seq:?}");
            outbox.enqueue(OutboundMessage::new(to, text.clone()).once(key)).await?;
        }
    }
    for Event { session_id: id, seq, body, .. } in latest {
        let Body::SessionQuiet { outcome } = body else { continue };
        let Some(detail) = gateway.api.session_detail(id.clone()).await? else { continue };
        let result = result(gateway, &detail.session, outcome).await?;
        notify_owners(gateway, id, |to, preface| {
            let key = format!("{to} {id} {seq:?}");
            OutboundMessage::new(to.clone(), format!("{preface}{result}")).once(key)
        })
        .await?;
    }
    outbox.mark_told(untold).await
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
