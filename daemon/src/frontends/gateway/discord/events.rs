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
use crate::frontends::gateway::intake;
use crate::frontends::gateway::rate_limit::with_retries;
use crate::frontends::gateway::state::{GatewayState, retry_until_ok};

/// Missed messages are fetched up to this age, which is how long Telegram keeps them for a bot.
const LOOK_BACK_SECONDS: f64 = 86_400.0;
const MAX_CHANNELS: usize = 200;
const MAX_PAGES: usize = 10;
const PAGE: usize = 100;

pub async fn handle(
    discord: &Arc<Discord>,
    gateway: &Arc<GatewayState>,
    mut events: UnboundedReceiver<Dispatch>,
) {
    let mut has_registered = false;
    while let Some(Dispatch { name, data, resume_point }) = events.recv().await {
        if !std::mem::replace(&mut has_registered, true) {
            gateway.spawn(register_commands(discord.clone(), gateway.clone()));
        }
        if name == "GUILD_CREATE" {
            discord.note_roles(&data, &resume_point.bot_id);
        }
        if matches!(&*name, "GUILD_CREATE" | "RESUMED") {
            continue;
        }
        let position =
            serde_json::to_value(&resume_point).ok().map(|it| (discord.position_key(), it));
        if name == "READY" {
            catch_up(discord, gateway, &resume_point.bot_id).await;
            intake::receive(gateway, Vec::new(), position).await;
            continue;
        }
        let incoming =
            decode_event(discord, &data, &resume_point.bot_id, data.get("guild_id").is_none())
                .await;
        // An irrelevant event is not worth a commit. After a restart it is replayed and skipped again.
        let position =
            position.filter(|_| incoming.as_ref().is_some_and(|it| it.direct || it.addressed));
        let echo = incoming.as_ref().map(|incoming| incoming.text.clone());
        intake::receive(gateway, incoming.into_iter().collect(), position).await;
        if let (Some(id), Some(token)) = (data["id"].as_str(), data["token"].as_str()) {
            // A button press is only acknowledged. A slash command must be answered, so it is echoed.
            let body = match echo.filter(|text| !text.is_empty()) {
                None => json!({"type": 6}),
                Some(text) => json!({"type": 4, "data": {
                    "content": hermes_proto::text::one_line(&text, 500),
                    "flags": 64, "allowed_mentions": {"parse": []},
                }}),
            };
            let (discord, path) = (discord.clone(), format!("/interactions/{id}/{token}/callback"));
            gateway.spawn(
                async move { _ = discord.rest.call(Method::POST, &path, Some(&body)).await },
            );
        }
    }
}

async fn register_commands(discord: Arc<Discord>, gateway: Arc<GatewayState>) {
    if let Err(error) = discord.register_commands().await {
        gateway.report(PLATFORM, None, &format!("the slash commands are not registered: {error}"));
    }
}

async fn decode_event(
    discord: &Discord,
    data: &Value,
    me: &str,
    is_direct: bool,
) -> Option<Incoming> {
    if data["author"]["id"] == me {
        return None;
    }
    let channel = match data["channel_id"].as_str().filter(|_| !is_direct) {
        Some(id) => with_retries(|| discord.channel(id)).await.unwrap_or_default(),
        None => Channel::direct(),
    };
    let guild = data["guild_id"].as_str().or(channel.guild_id.as_deref());
    let my_role = match guild.filter(|_| data["mention_roles"][0].is_string()) {
        Some(guild) => discord.own_role(guild, me).await,
        None => None,
    };
    decode::incoming(data, &channel, me, my_role.as_deref()).unwrap_or_else(|error| {
        tracing::warn!("discord: skipping event {}: {error}", data["id"]);
        None
    })
}

/// A new session replays nothing, so the channels that we know are read from where we left them.
async fn catch_up(discord: &Discord, gateway: &Arc<GatewayState>, me: &str) {
    let oldest = discord_id_at(hermes_proto::now() - LOOK_BACK_SECONDS);
    let mut last_seen = HashMap::new();
    for chat in retry_until_ok(|| gateway.api.chats().all()).await {
        if chat.target.platform == PLATFORM && last_seen.len() < MAX_CHANNELS {
            let last =
                last_seen.entry(chat.target.thread.unwrap_or(chat.target.chat)).or_insert(oldest);
            *last = chat.last_message.parse().unwrap_or(0).max(*last);
        }
    }
    for (channel, mut after) in last_seen {
        for _ in 0..MAX_PAGES {
            let path = format!("/channels/{channel}/messages?limit={PAGE}&after={after}");
            let page = with_retries(|| discord.rest.call(Method::GET, &path, None)).await;
            let Ok(Value::Array(mut page)) = page else { break };
            let id = |message: &Value| super::id_of(message).parse::<u64>().unwrap_or(0);
            page.sort_by_key(id);
            for message in &page {
                let incoming = decode_event(discord, message, me, false).await;
                intake::receive(gateway, incoming.into_iter().collect(), None).await;
                after = id(message);
            }
            if page.len() < PAGE {
                break;
            }
        }
    }
}
