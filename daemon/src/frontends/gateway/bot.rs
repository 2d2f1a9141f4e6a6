//! What a platform gives the rest of the gateway, and what it receives.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use hermes_home::config::{PlatformExtra, Settings};
use hermes_home::slash::{FrontDoor, Invocation};
use hermes_http::Transport;
use hermes_proto::gateway::{Platform, Target};
use hermes_proto::hint::HERMES;
use serde::{Deserialize, Serialize};

use super::parts::PartHints;
use super::state::GatewayState;
use crate::api::Button;

/// A connection to one chat platform.
#[async_trait]
pub trait Bot: Send + Sync {
    fn platform(&self) -> Platform;

    /// Hands updates to the gateway, reconnecting as needed. Returns why it has given up.
    async fn listen(self: Arc<Self>, gateway: Arc<GatewayState>) -> String;

    /// Markdown as messages that each fit the platform.
    fn render(&self, markdown: &str) -> Vec<String>;

    /// Gives the message's id. `nonce` is the same for each attempt to send it.
    async fn send(
        &self,
        to: &Target,
        part: &MessagePart<'_>,
        nonce: &str,
    ) -> Result<String, PlatformError>;

    async fn edit(&self, to: &Target, message: &str, text: &str) -> Result<(), PlatformError>;

    async fn remove_buttons(&self, to: &Target, message: &str) -> Result<(), PlatformError>;

    /// Shows for some seconds that the bot is typing.
    async fn typing(&self, to: &Target) -> Result<(), PlatformError>;

    async fn download(&self, file: &Attachment) -> Result<reqwest::Response, PlatformError>;

    /// A thread of its own for the answer to this message, on platforms where that is the custom.
    async fn open_thread(&self, _message: &Incoming) -> Option<Target> {
        None
    }
}

/// What one request sends: a piece of text with its buttons, or a file.
pub enum MessagePart<'a> {
    Text(&'a str, &'a [Button]),
    File(&'a Path),
}

/// Why a request to a platform failed. No message holds the bot's token.
#[derive(Debug, thiserror::Error)]
pub enum PlatformError {
    /// Nothing will work until a person fixes it.
    #[error("{0}")]
    Fatal(String),
    /// This request will never work.
    #[error("{0}")]
    Refused(String),
    #[error("the platform asks to wait for {0:.1?}")]
    RateLimited(Duration),
    #[error("{0}")]
    Transient(String),
}

impl PlatformError {
    pub fn rate_limited(seconds: Option<f64>) -> Self {
        Self::RateLimited(Duration::from_secs_f64(seconds.unwrap_or(1.0).clamp(0.05, 86_400.0)))
    }

    pub fn token_refused(platform: Platform) -> Self {
        Self::Fatal(format!(
            "{platform} refused the bot token; set {} anew and run `{HERMES} gateway restart`",
            platform.variable("BOT_TOKEN")
        ))
    }
}

/// A message or a press of a button, as the journal keeps it until it is handled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Incoming {
    /// Unique within the platform, and the same when it is delivered again.
    pub id: String,
    pub place: Target,
    pub place_name: String,
    pub direct: bool,
    pub sender: Sender,
    /// For a press, the message that has the button.
    pub message: String,
    /// It mentions the bot or replies to it.
    pub addressed: bool,
    /// Without that mention.
    pub text: String,
    pub files: Vec<Attachment>,
    /// The data of the button.
    pub press: Option<String>,
    #[serde(default)]
    pub quotes: Vec<Quote>,
    #[serde(default)]
    pub part: PartHints,
}

/// A message that the sender replied to or forwarded. It is never read as a command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quote {
    pub kind: QuoteKind,
    pub author: Option<String>,
    pub text: String,
    pub files: Vec<Attachment>,
}

/// How a [`Quote`] came to be in a message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuoteKind {
    Reply,
    Forward,
}

/// The author of an incoming message.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sender {
    /// Empty for one who writes in the name of a group or channel.
    pub id: String,
    pub name: String,
    pub is_bot: bool,
    pub roles: Vec<String>,
}

/// A file of an incoming message, which has not been downloaded yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    /// The id or URL by which the platform finds it.
    pub source: String,
}

impl Incoming {
    /// The slash command that the text is, if it is one.
    pub fn command(&self) -> Option<Invocation> {
        FrontDoor::Gateway.parse(&self.text)
    }

    /// As `gateway.owners` names a user.
    pub fn user(&self) -> String {
        format!("{}:{}", self.place.platform, self.sender.id)
    }
}

/// A bot's token and connection settings. When they change, the gateway connects afresh.
#[derive(Clone, PartialEq)]
pub struct Account {
    pub platform: Platform,
    pub token: String,
    pub extra: PlatformExtra,
    pub transport: Transport,
}

impl Account {
    pub fn all(Settings { config, env }: &Settings) -> Result<Vec<Self>> {
        let mut accounts = Vec::new();
        for platform in Platform::ALL {
            let (options, variable) = (config.platform(platform), platform.variable("BOT_TOKEN"));
            let token = env.value(&variable).or(options.token.as_deref());
            let Some(token) = token.filter(|_| options.enabled) else { continue };
            ensure!(
                token.chars().all(|c| c.is_ascii_alphanumeric() || ":_-.".contains(c)),
                "{variable} holds a character that no token has, such as a space or a quote; paste \
                 it again"
            );
            accounts.push(Self {
                platform,
                token: token.to_owned(),
                extra: options.extra.clone(),
                transport: Transport::for_any_host(env, Some(&platform.variable("PROXY")))?,
            });
        }
        Ok(accounts)
    }
}
