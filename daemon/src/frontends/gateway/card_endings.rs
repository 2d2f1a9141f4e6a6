//! Tells the chats that follow cards of each ending.
//!
//! The board gives an ending until it hears that the chat has been told, and the outbox takes its
//! key once. So a crash of either daemon neither loses nor repeats it.

use std::sync::Arc;
use std::time::Duration;

use hermes_proto::error::Error;
use hermes_proto::gateway::Target;
use hermes_proto::methods::{CardEnding, CardEndings, WaitForCardEndings};
use hermes_tools::peer::Peer;

use super::card_wording;
use super::rate_limit::Backoff;
use super::state::{GatewayState, retry_until_ok};
use crate::api::{Api, OutboundMessage};

/// The wait while the board's daemon is on its way in or out, which nothing announces.
const RECONNECT_AFTER: Duration = Duration::from_millis(200);

pub async fn run(gateway: Arc<GatewayState>) {
    let (api, mut told, mut backoff) = (&gateway.api, Vec::new(), Backoff::default());
    while !api.draining().is_cancelled() {
        let wait =
            WaitForCardEndings { profile: api.home().name().into(), told: Some(told.clone()) };
        let endings = match next(api, wait).await {
            Ok(found) => found.endings,
            Err(error) => {
                if !api.draining().is_cancelled() {
                    tracing::warn!("chats do not hear of the board for now: {error}");
                }
                backoff.wait().await;
                continue;
            }
        };
        for ending in &endings {
            match message(ending) {
                Ok(message) => retry_until_ok(|| api.outbox().enqueue(message.clone())).await,
                Err(error) => tracing::warn!("a chat of {}: {error:#}", ending.chat.task_id),
            }
        }
        told = endings.into_iter().map(|ending| ending.chat).collect();
        backoff = Backoff::default();
    }
}

/// Starts no daemon, since no card ends while the board has none.
async fn next(api: &Api, wait: WaitForCardEndings) -> Result<CardEndings, Error> {
    if !api.home().is_named() {
        return api.chat_caller("", true).call(wait).await;
    }
    let board = Peer::of_board(api.home());
    loop {
        board.running().await;
        match board.try_call(wait.clone()).await {
            Some(answer) => return answer,
            None => tokio::time::sleep(RECONNECT_AFTER).await,
        }
    }
}

fn message(ending: &CardEnding) -> anyhow::Result<OutboundMessage> {
    let CardEnding { chat, event, .. } = ending;
    let thread = Some(chat.thread_id.clone()).filter(|id| !id.is_empty());
    let to = Target { platform: chat.platform, chat: chat.chat_id.clone(), thread };
    // An imported subscription has not been checked, and its ids become parts of URLs.
    let to: Target = to.to_string().parse()?;
    let key = format!("card {} event {} {to}", event.task_id, event.id);
    Ok(OutboundMessage::new(to, card_wording::ending(ending)).once(key))
}
