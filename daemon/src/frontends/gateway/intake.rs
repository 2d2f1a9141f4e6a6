//! Updates from the moment they are heard: each is journaled, and then handled once, in its turn.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use hermes_home::gateway::pairing::Pairing;
use hermes_proto::error::{Error, Kind};
use serde_json::Value;
use tokio::sync::Notify;

use super::access;
use super::bot::Incoming;
use super::desk::{Desk, insist};
use super::markup::literal;
use super::pace::Backoff;
use super::turn::Turn;
use crate::api::{OutboundMessage, Update};

/// Returns once they are on disk, so that the platform may be told. `note` commits with them.
pub async fn receive(desk: &Arc<Desk>, heard: Vec<Incoming>, note: Option<(String, Value)>) {
    let (settings, mut kept) = (desk.settings(), Vec::new());
    for incoming in heard {
        let lane = access::chat_key(&settings.config, &incoming);
        let is_for_us = |known| access::is_for_the_bot(&settings, &incoming, known);
        let known = || insist(|| desk.api.chats().find(lane.clone()));
        if is_for_us(false) || (is_for_us(true) && known().await.is_some()) {
            kept.push((lane, incoming));
        }
    }
    if kept.is_empty() && note.is_none() {
        return;
    }
    let update = |(lane, incoming): &(String, Incoming)| Update {
        key: format!("{}:{}", incoming.place.platform, incoming.id),
        lane: lane.clone(),
        received_at: hermes_proto::now(),
        body: serde_json::to_value(incoming).unwrap_or_default(),
    };
    insist(|| desk.api.chats().save_updates(kept.iter().map(update).collect(), note.clone())).await;
    kept.into_iter().for_each(|(lane, _)| wake(desk, lane));
}

/// Takes up what an earlier run heard and did not handle.
pub async fn resume(desk: Arc<Desk>) {
    for lane in insist(|| desk.api.chats().with_pending_updates()).await {
        wake(&desk, lane);
    }
}

fn wake(desk: &Arc<Desk>, lane: String) {
    if let Some(bell) = desk.intake.ring(&lane) {
        desk.spawn(work(desk.clone(), lane, bell));
    }
}

async fn work(desk: Arc<Desk>, lane: String, bell: Arc<Notify>) {
    loop {
        let Some(update) = insist(|| desk.api.chats().pending_updates(lane.clone(), 1)).await.pop()
        else {
            if desk.intake.leave(&lane) {
                return;
            }
            continue;
        };
        // One that cannot be handled must not hold up its chat for good.
        let answers = AssertUnwindSafe(answer(&desk, &update, &bell)).catch_unwind().await;
        let answers = answers.unwrap_or_default();
        insist(|| desk.api.chats().finish_update(update.key.clone(), answers.clone())).await;
    }
}

async fn answer(desk: &Arc<Desk>, update: &Update, bell: &Notify) -> Vec<OutboundMessage> {
    let Ok(incoming) = serde_json::from_value::<Incoming>(update.body.clone()) else {
        tracing::warn!("skipping the update {}, which cannot be read", update.key);
        return Vec::new();
    };
    // After a crash, `/approve` must not allow the next command, nor an answer become a prompt.
    if update.received_at < desk.opened_at
        && insist(|| desk.api.chats().was_applied(update.key.clone())).await
    {
        return Vec::new();
    }
    if !access::is_allowed(desk, &incoming) {
        tracing::info!("{} is not allowed to use the bot", incoming.user());
        let offer = offer_pairing(desk, &incoming).await;
        let offer = offer.inspect_err(|error| tracing::warn!("cannot offer to pair: {error:#}"));
        return offer.into_iter().flatten().collect();
    }
    let mut backoff = Backoff::default();
    loop {
        let mut turn = Turn::begin(desk, incoming.clone(), update, bell).await;
        let Err(error) = turn.run().await else { return turn.answers };
        let error = Error::from(error);
        if !matches!(error.kind, Kind::ShuttingDown | Kind::NotSaved) {
            turn.say(format!("⚠️ {}", literal(&error.to_string())));
            return turn.answers;
        }
        backoff.wait().await;
    }
}

async fn offer_pairing(desk: &Desk, incoming: &Incoming) -> Result<Option<OutboundMessage>> {
    if !access::may_pair(&desk.settings(), incoming) {
        return Ok(None);
    }
    let (home, platform, sender) = (desk.home(), incoming.place.platform, incoming.sender.clone());
    let pairing = Pairing::of(home, platform);
    let code = tokio::task::spawn_blocking(move || pairing.request(&sender.id, &sender.name));
    let hermes = home.program();
    Ok(code.await??.map(|code| {
        let text = format!(
            "I do not know you yet. Whoever runs this bot can let you in, within an hour, with:\n\
             `{hermes} pairing approve {platform} {code}`"
        );
        OutboundMessage::new(incoming.place.clone(), text)
    }))
}
