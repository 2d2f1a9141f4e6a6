//! `gateway.*`: the connections to chat platforms.

use serde::{Deserialize, Serialize};

use super::{params, results};
use crate::env::Env;
use crate::gateway::Platform;

params! {
    /// Returns once the bot tokens' locks are held. It lasts across daemons, until `gateway.stop`.
    pub struct StartGateway {
        /// The environment of chats' sessions. Without one, the last is kept.
        pub env: Option<Env>,
        /// Connects afresh even if nothing has changed.
        pub restart: Option<bool>,
    }

    /// Disconnects the bots.
    pub struct StopGateway {}

    /// The state of each bot.
    pub struct GetGateway {}
}

results! {
    /// The state of the gateway and of each of its bots.
    #[serde(default)]
    pub struct GatewayStatus {
        pub running: bool,
        /// Whether it starts with the daemon.
        pub enabled: bool,
        /// The id of the process that the gateway's locks name.
        pub pid: Option<u32>,
        /// Why it is enabled and not running.
        pub error: Option<String>,
        pub platforms: Vec<PlatformStatus>,
        /// Messages in the outbox.
        pub unsent: u32,
        pub warnings: Vec<String>,
    }
}

/// The state of the bot on one chat platform.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PlatformStatus {
    pub platform: Platform,
    pub state: LinkState,
    /// The bot's name, once the platform has told it.
    pub bot: Option<String>,
    /// The most recent error, which remains after the platform has recovered.
    pub last_error: Option<String>,
    pub last_error_at: Option<f64>,
}

/// The state of a bot's connection to its platform.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    Connecting,
    Connected,
    Retrying,
    /// The bot has failed, and is not retried until the next `gateway.start`.
    Fatal,
}
