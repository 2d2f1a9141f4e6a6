//! Discord's events, in order, and the messages that came while no session was there to get them.

use std::collections::HashMap;
use std::sync::Arc;

use hermes_home::gateway::discord_id_at;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::decode::{self, Channel};
use super::socket::Dispatch;
use super::{Discord, PLATFORM};
use crate::frontends::gateway::bot::Incoming;
use crate::frontends::gateway::desk::{Desk, insist};
use crate::frontends::gateway::intake;
use crate::frontends::gateway::pace::try_a_few_times;

/// As long as Telegram keeps a message for a bot.
const LOOK_BACK_SECONDS: f64 = 86_400.0;
const MOST_CHANNELS: usize = 200;
const MOST_PAGES: usize = 10;
const PAGE: usize = 100;

pub async fn handle(
    discord: &Arc<Discord>,
    desk: &Arc<Desk>,
    mut events: UnboundedReceiver<Dispatch>,
) {
    while let Some(Dispatch { name, data, place }) = events.recv().await {
        let note = serde_json::to_value(&place).ok().map(|place| (discord.note_key(), place));
        if name == "READY" {
            catch_up(discord, desk, &place.bot_id).await;
            intake::receive(desk, Vec::new(), note).await;
            continue;
        }
        let heard = hear(discord, &data, &place.bot_id, data.get("guild_id").is_none()).await;
        // Chatter is not worth a commit. After a restart it is replayed, and passed over again.
        let note = note.filter(|_| heard.as_ref().is_some_and(|it| it.direct || it.addressed));
        let echo = heard.as_ref().map(|heard| heard.text.clone());
        intake::receive(desk, heard.into_iter().collect(), note).await;
        if let (Some(id), Some(token)) = (data["id"].as_str(), data["token"].as_str()) {
            // A press is only acknowledged. A slash command must be answered, and is shown again.
            let body = match echo.filter(|text| !text.is_empty()) {
                None => json!({"type": 6}),
                Some(text) => json!({"type": 4, "data": {
                    "content": hermes_proto::text::one_line(&text, 500),
                    "flags": 64, "allowed_mentions": {"parse": []},
                }}),
            };
            let (discord, path) = (discord.clone(), format!("/interactions/{id}/{token}/callback"));
            desk.spawn(
                async move { _ = discord.rest.call(Method::POST, &path, Some(&body)).await },
            );
        }
    }
}

async fn hear(discord: &Discord, data: &Value, me: &str, is_direct: bool) -> Option<Incoming> {
    if data["author"]["id"] == me {
        return None;
    }
    let channel = match data["channel_id"].as_str().filter(|_| !is_direct) {
        Some(id) => try_a_few_times(|| discord.channel(id)).await.unwrap_or_default(),
        None => Channel::direct(),
    };
    decode::incoming(data, &channel, me).unwrap_or_else(|error| {
        tracing::warn!("discord: skipping event {}: {error}", data["id"]);
        None
    })
}

/// A new session replays nothing, so the channels that we know are read from where we left them.
async fn catch_up(discord: &Discord, desk: &Arc<Desk>, me: &str) {
    let oldest = discord_id_at(hermes_proto::now() - LOOK_BACK_SECONDS);
    let mut marks = HashMap::new();
    for chat in insist(|| desk.api.chats().all()).await {
        if chat.target.platform == PLATFORM && marks.len() < MOST_CHANNELS {
            let mark =
                marks.entry(chat.target.thread.unwrap_or(chat.target.chat)).or_insert(oldest);
            *mark = chat.last_message.parse().unwrap_or(0).max(*mark);
        }
    }
    for (channel, mut after) in marks {
        for _ in 0..MOST_PAGES {
            let path = format!("/channels/{channel}/messages?limit={PAGE}&after={after}");
            let page = try_a_few_times(|| discord.rest.call(Method::GET, &path, None)).await;
            let Ok(Value::Array(mut page)) = page else { break };
            let id = |message: &Value| super::id_of(message).parse::<u64>().unwrap_or(0);
            page.sort_by_key(id);
            for message in &page {
                let heard = hear(discord, message, me, false).await;
                intake::receive(desk, heard.into_iter().collect(), None).await;
                after = id(message);
            }
            if page.len() < PAGE {
                break;
            }
        }
    }
}
