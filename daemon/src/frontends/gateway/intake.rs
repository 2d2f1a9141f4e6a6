//! Updates from the moment they arrive: each is journaled, and then handled once, in its turn.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use hermes_home::gateway::pairing::Pairing;
use hermes_proto::error::{Error, Kind};
use hermes_sys::tasks;
use serde_json::Value;
use tokio::sync::Notify;

use super::bot::Incoming;
use super::markup::literal;
use super::rate_limit::Backoff;
use super::state::{GatewayState, retry_until_ok};
use super::update::UpdateHandler;
use super::{access, parts};
use crate::api::{ChatUpdate, OutboundMessage};

/// Returns once the updates are on disk and may be acknowledged. `position` commits with them.
pub async fn receive(
    gateway: &Arc<GatewayState>,
    updates: Vec<Incoming>,
    position: Option<(String, Value)>,
) {
    let (settings, mut kept) = (gateway.settings(), Vec::new());
    for mut incoming in updates {
        let chat_key = access::chat_key(&settings.config, &incoming);
        let is_for_us = |known| access::is_for_the_bot(&settings, &incoming, known);
        let known = || retry_until_ok(|| gateway.api.chats().find(chat_key.clone()));
        let is_meant = is_for_us(false) || (is_for_us(true) && known().await.is_some());
        incoming.part.overheard = !is_meant;
        // Only one part of an album or a paste has the mention, and in an album it may be any.
        if is_meant
            || incoming.part.album.is_some()
            || continues_last(gateway, &kept, &chat_key, &incoming).await
        {
            kept.push((chat_key, incoming));
        }
    }
    if kept.is_empty() && position.is_none() {
        return;
    }
    let update = |(chat_key, incoming): &(String, Incoming)| ChatUpdate {
        key: format!("{}:{}", incoming.place.platform, incoming.id),
        lane: chat_key.clone(),
        received_at: hermes_proto::now(),
        body: serde_json::to_value(incoming).unwrap_or_default(),
    };
    retry_until_ok(|| {
        gateway.api.chats().save_updates(kept.iter().map(update).collect(), position.clone())
    })
    .await;
    kept.into_iter().for_each(|(chat_key, _)| wake(gateway, chat_key));
}

async fn continues_last(
    gateway: &GatewayState,
    unsaved: &[(String, Incoming)],
    chat_key: &str,
    next: &Incoming,
) -> bool {
    if let Some((_, last)) = unsaved.iter().rfind(|(key, _)| key == chat_key) {
        return parts::continues(last, next);
    }
    let pending = || gateway.api.chats().pending_updates(chat_key.to_owned(), 100);
    let last = retry_until_ok(pending).await.pop();
    let last = last.and_then(|update| serde_json::from_value(update.body).ok());
    last.is_some_and(|last| parts::continues(&last, next))
}

/// Takes up what an earlier run received and did not handle.
pub async fn resume(gateway: Arc<GatewayState>) {
    for chat_key in retry_until_ok(|| gateway.api.chats().with_pending_updates()).await {
        wake(&gateway, chat_key);
    }
}

fn wake(gateway: &Arc<GatewayState>, chat_key: String) {
    if let Some(wakeup) = gateway.intake.wake(&chat_key) {
        gateway.spawn(work(gateway.clone(), chat_key, wakeup));
    }
}

async fn work(gateway: Arc<GatewayState>, chat_key: String, wakeup: Arc<Notify>) {
    loop {
        let Some(update) = parts::next_whole(&gateway, &chat_key, &wakeup).await else {
            if gateway.intake.leave(&chat_key) {
                return;
            }
            continue;
        };
        // An update that cannot be handled must not block its chat forever.
        let answers = AssertUnwindSafe(answer(&gateway, &update, &wakeup)).catch_unwind().await;
        let answers = answers.unwrap_or_default();
        retry_until_ok(|| gateway.api.chats().finish_update(update.key.clone(), answers.clone()))
            .await;
    }
}

async fn answer(
    gateway: &Arc<GatewayState>,
    update: &ChatUpdate,
    wakeup: &Notify,
) -> Vec<OutboundMessage> {
    let Ok(incoming) = serde_json::from_value::<Incoming>(update.body.clone()) else {
        tracing::warn!("skipping the update {}, which cannot be read", update.key);
        return Vec::new();
    };
    if incoming.part.overheard {
        return Vec::new();
    }
    // After a crash, `/approve` must not allow the next command, nor an answer become a prompt.
    if update.received_at < gateway.opened_at
        && retry_until_ok(|| gateway.api.chats().was_applied(update.key.clone())).await
    {
        return Vec::new();
    }
    if !access::is_allowed(gateway, &incoming) {
        tracing::info!("{} is not allowed to use the bot", incoming.user());
        let offer = offer_pairing(gateway, &incoming).await;
        let offer = offer.inspect_err(|error| tracing::warn!("cannot offer to pair: {error:#}"));
        return offer.into_iter().flatten().collect();
    }
    let mut backoff = Backoff::default();
    loop {
        let mut handler = UpdateHandler::begin(gateway, incoming.clone(), update, wakeup).await;
        let Err(error) = handler.run().await else { return handler.answers };
        let error = Error::from(error);
        if !matches!(error.kind, Kind::ShuttingDown | Kind::NotSaved) {
            handler.send_text(format!("⚠️ {}", literal(&error.to_string())));
            return handler.answers;
        }
        backoff.wait().await;
    }
}

async fn offer_pairing(
    gateway: &GatewayState,
    incoming: &Incoming,
) -> Result<Option<OutboundMessage>> {
    if !access::may_pair(&gateway.settings(), incoming) {
        return Ok(None);
    }
    let (home, platform, sender) =
        (gateway.home(), incoming.place.platform, incoming.sender.clone());
    let pairing = Pairing::of(home, platform);
    let code = tasks::spawn_blocking(move || pairing.request(&sender.id, &sender.name));
    let hermes = home.program();
    Ok(code.await??.map(|code| {
        let text = format!(
            "I do not know you yet. Whoever runs this bot can let you in, within an hour, with:\n\
             `{hermes} pairing approve {platform} {code}`"
        );
        OutboundMessage::new(incoming.place.clone(), text)
    }))
}
