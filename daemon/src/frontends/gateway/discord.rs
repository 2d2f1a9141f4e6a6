//! The Discord bot, which receives over a WebSocket and sends over REST.

mod application;
mod decode;
mod events;
mod rest;
mod socket;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use async_trait::async_trait;
use hermes_proto::gateway::{Platform, Target};
use hermes_proto::text::one_line;
use hermes_sys::sync::lock;
use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::decode::Channel;
use self::rest::Rest;
use super::bot::{Account, Attachment, Bot, Incoming, MessagePart, PlatformError};
use super::state::GatewayState;
use super::{http, markup};
use crate::api::Button;

const PLATFORM: Platform = Platform::Discord;
const MAX_MESSAGE_LENGTH: usize = 2000;
const MAX_CACHED_CHANNELS: usize = 1000;
/// Link previews are off, since Discord would fetch a URL into which a model could put any data.
const SUPPRESS_EMBEDS: u32 = 1 << 2;

/// A Discord bot.
pub struct Discord {
    rest: Rest,
    token: String,
    gateway_url: Option<String>,
    channels: Mutex<HashMap<String, Channel>>,
    /// The channel of each user's direct chat.
    direct_chats: Mutex<HashMap<String, String>>,
    /// The role that Discord made for the bot in each server, if it made one.
    own_roles: Mutex<HashMap<String, Option<String>>>,
}

impl Discord {
    pub fn new(account: &Account) -> Result<Self> {
        Ok(Self {
            rest: Rest::new(account)?,
            token: account.token.clone(),
            gateway_url: account.extra.gateway_url.clone(),
            channels: Mutex::default(),
            direct_chats: Mutex::default(),
            own_roles: Mutex::default(),
        })
    }

    /// The key under which the journal keeps this bot's position in its stream of events.
    fn position_key(&self) -> String {
        format!("discord {:.16x}", Sha256::digest(&self.token))
    }

    async fn channel(&self, id: &str) -> Result<Channel, PlatformError> {
        if let Some(known) = lock(&self.channels).get(id) {
            return Ok(known.clone());
        }
        let found = self.rest.call(Method::GET, &format!("/channels/{id}"), None).await?;
        let channel: Channel = serde_json::from_value(found).unwrap_or_default();
        let mut channels = lock(&self.channels);
        if channels.len() >= MAX_CACHED_CHANNELS {
            channels.clear();
        }
        channels.insert(id.into(), channel.clone());
        Ok(channel)
    }

    async fn path(&self, to: &Target, rest: &str) -> Result<String, PlatformError> {
        let id = to.thread.as_ref().unwrap_or(&to.chat);
        let Some(user) = id.strip_prefix('@') else { return Ok(format!("/channels/{id}/{rest}")) };
        let known = lock(&self.direct_chats).get(user).cloned();
        let id = match known {
            Some(id) => id,
            None => {
                let body = json!({"recipient_id": user});
                id_of(&self.rest.call(Method::POST, "/users/@me/channels", Some(&body)).await?)
            }
        };
        lock(&self.direct_chats).insert(user.into(), id.clone());
        Ok(format!("/channels/{id}/{rest}"))
    }

    async fn change(
        &self,
        to: &Target,
        message: &str,
        mut body: Value,
    ) -> Result<(), PlatformError> {
        // An edit does not inherit this setting from the original message.
        body["allowed_mentions"] = json!({"parse": []});
        let path = self.path(to, &format!("messages/{message}")).await?;
        self.rest.call(Method::PATCH, &path, Some(&body)).await.map(drop)
    }
}

#[async_trait]
impl Bot for Discord {
    fn platform(&self) -> Platform {
        PLATFORM
    }

    async fn listen(self: Arc<Self>, gateway: Arc<GatewayState>) -> String {
        // The socket runs separately, so that no slow commit or look-up delays a heartbeat.
        let (sender, receiver) = tokio::sync::mpsc::unbounded_channel();
        tokio::select! {
            cause = socket::keep_open(&self, &gateway, sender) => cause,
            () = events::handle(&self, &gateway, receiver) => "the socket's reader has ended".into(),
        }
    }

    fn render(&self, markdown: &str) -> Vec<String> {
        markup::split(markdown, MAX_MESSAGE_LENGTH)
    }

    async fn send(
        &self,
        to: &Target,
        part: &MessagePart<'_>,
        nonce: &str,
    ) -> Result<String, PlatformError> {
        let path = self.path(to, "messages").await?;
        let mut body = json!({
            "allowed_mentions": {"parse": []}, "flags": SUPPRESS_EMBEDS,
            "nonce": nonce, "enforce_nonce": true,
        });
        let sent = match part {
            MessagePart::Text(text, buttons) => {
                body["content"] = (*text).into();
                let button = |Button { label, data }: &Button| json!({"type": 2, "style": 2, "label": label, "custom_id": data});
                let row = |row: &[Button]| json!({"type": 1, "components": Value::from_iter(row.iter().map(button))});
                body["components"] = buttons.chunks(5).map(row).collect();
                self.rest.call(Method::POST, &path, Some(&body)).await?
            }
            MessagePart::File(file) => {
                let (request, fields) =
                    (self.rest.request(Method::POST, &path), [("payload_json", body.to_string())]);
                let request = http::with_file(request, &fields, ("files[0]", file)).await?;
                self.rest.run(&Method::POST, &path, request).await?
            }
        };
        Ok(id_of(&sent))
    }

    async fn edit(&self, to: &Target, message: &str, text: &str) -> Result<(), PlatformError> {
        self.change(to, message, json!({"content": text})).await
    }

    async fn remove_buttons(&self, to: &Target, message: &str) -> Result<(), PlatformError> {
        self.change(to, message, json!({"components": []})).await
    }

    async fn typing(&self, to: &Target) -> Result<(), PlatformError> {
        if self.rest.limiter.is_busy() {
            return Ok(());
        }
        let path = self.path(to, "typing").await?;
        self.rest.call(Method::POST, &path, Some(&json!({}))).await.map(drop)
    }

    /// The URL is signed, so the bot token is not sent.
    async fn download(&self, file: &Attachment) -> Result<reqwest::Response, PlatformError> {
        let http = &self.rest.http;
        http.send(http.client().get(&file.source).timeout(http::FILE_TIMEOUT)).await
    }

    async fn open_thread(&self, message: &Incoming) -> Option<Target> {
        let name = Some(one_line(&message.text, 45)).filter(|name| !name.is_empty());
        let body = json!({"name": name.as_deref().unwrap_or("Hermes")});
        let path = format!("/channels/{}/messages/{}/threads", message.place.chat, message.message);
        let opened = self.rest.call(Method::POST, &path, Some(&body)).await;
        // A thread has its first message's id, and may be there from before a crash.
        if opened.is_err() {
            self.channel(&message.message).await.ok()?;
        }
        Some(Target { thread: Some(message.message.clone()), ..message.place.clone() })
    }
}

fn id_of(object: &Value) -> String {
    object["id"].as_str().unwrap_or_default().to_owned()
}
