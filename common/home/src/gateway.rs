//! What a profile's files say of chats: their settings, their owners, and whether the gateway is on.

pub mod locks;
pub mod pairing;

use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_proto::env::Env;
use hermes_proto::gateway::{Platform, Target};
use hermes_proto::text::one_line;
use serde::{Deserialize, Serialize};

use crate::Home;
use crate::config::{Config, PlatformOptions, file};

impl Config {
    pub fn platform(&self, platform: Platform) -> &PlatformOptions {
        match platform {
            Platform::Telegram => &self.platforms.telegram,
            Platform::Discord => &self.platforms.discord,
        }
    }

    pub fn home_channel(&self, platform: Platform, env: &Env) -> Option<Target> {
        let written = &self.platform(platform).home_channel;
        let (chat, thread) = match env.value(&platform.variable("HOME_CHANNEL")) {
            Some(chat) => (chat, env.value(&platform.variable("HOME_CHANNEL_THREAD_ID"))),
            None => (written.chat_id.as_deref()?, written.thread_id.as_deref()),
        };
        Some(Target { platform, chat: chat.into(), thread: thread.map(Into::into) })
    }

    /// Reads `platform[:chat[:thread]]`. A platform alone stands for its home channel.
    pub fn resolve_target(&self, text: &str, env: &Env) -> Result<Target> {
        if text.contains(':') {
            return text.parse();
        }
        let platform: Platform = text.parse()?;
        let home = self.home_channel(platform, env).with_context(|| {
            format!(
                "{platform} has no home channel; send /sethome in a chat, or name one as \
                 {platform}:CHAT_ID"
            )
        })?;
        home.to_string().parse().with_context(|| format!("the home channel of {platform} is wrong"))
    }
}

/// `gateway.owners`, each as `platform:user id`.
pub fn owners(config: &Config) -> Result<Vec<String>> {
    let read = |owner: &String| {
        let is_user = |to: &Target| to.thread.is_none() && !to.chat.starts_with(['-', '@']);
        owner.parse().ok().filter(is_user).map(|user| user.to_string()).with_context(|| {
            let owner = one_line(owner, 60);
            format!("`{owner}` in gateway.owners is not platform:USER_ID, such as telegram:12345")
        })
    };
    config.gateway.owners.iter().map(read).collect()
}

/// No Discord message from after this time has a lower id: an id counts milliseconds from 2015,
/// above 22 other bits.
pub fn discord_id_at(time: f64) -> u64 {
    (((time - 1_420_070_400.0) * 1e3) as u64) << 22
}

/// What a person last asked of the gateway. There is none before the first `gateway start`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GatewaySwitch {
    pub on: bool,
    /// `gateway.owners` as it was then, so that an agent's edit of the config makes nobody an owner.
    pub owners: Vec<String>,
    /// The process that the gateway's token locks last named as their holder.
    pub pid: u32,
    pub start_time: u64,
}

impl GatewaySwitch {
    pub fn read(home: &Home) -> Option<Self> {
        serde_json::from_str(&file::read(&Self::path(home)).ok()?.text).ok()
    }

    pub fn write(&self, home: &Home) -> Result<()> {
        file::replace(&Self::path(home), &serde_json::to_vec(self)?, 0o600)
    }

    pub fn turn_off(home: &Home) -> Result<()> {
        Self::read(home).map_or(Ok(()), |switch| Self { on: false, ..switch }.write(home))
    }

    /// The file is in `run/`, so that no clone or export takes it along.
    pub fn path(home: &Home) -> PathBuf {
        home.run().join("gateway.json")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_a_platform_with_ids_or_its_home_channel() {
        let env = Env::from_iter([("DISCORD_HOME_CHANNEL", "55")]);
        let resolve = |text| Config::default().resolve_target(text, &env);
        assert_eq!(resolve("Telegram:-100:7").unwrap().to_string(), "telegram:-100:7");
        assert_eq!(resolve("discord").unwrap().to_string(), "discord:55");
        assert!(resolve("telegram").unwrap_err().to_string().contains("/sethome"));
        for wrong in ["slack:1", "discord:1/../2", "telegram:", "telegram:1:x", "discord:1:2:3"] {
            assert!(resolve(wrong).is_err(), "{wrong}");
        }
    }
}
