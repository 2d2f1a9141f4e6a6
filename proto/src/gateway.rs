//! What both programs know about chats: the platforms, where a message goes, and the gateway's switch.

pub mod locks;
pub mod pairing;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Config, PlatformOptions, file};
use crate::env::Env;
use crate::home::Home;
use crate::text::one_line;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Platform {
    Telegram,
    Discord,
}

impl Platform {
    pub const ALL: [Self; 2] = [Self::Telegram, Self::Discord];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Telegram => "telegram",
            Self::Discord => "discord",
        }
    }

    /// The name of one of its variables, such as `TELEGRAM_BOT_TOKEN`.
    pub fn variable(self, name: &str) -> String {
        format!("{}_{name}", self.as_str().to_ascii_uppercase())
    }

    pub fn options(self, config: &Config) -> &PlatformOptions {
        match self {
            Self::Telegram => &config.platforms.telegram,
            Self::Discord => &config.platforms.discord,
        }
    }

    pub fn home_channel(self, config: &Config, env: &Env) -> Option<Target> {
        let written = &self.options(config).home_channel;
        let (chat, thread) = match env.value(&self.variable("HOME_CHANNEL")) {
            Some(chat) => (chat, env.value(&self.variable("HOME_CHANNEL_THREAD_ID"))),
            None => (written.chat_id.as_deref()?, written.thread_id.as_deref()),
        };
        Some(Target { platform: self, chat: chat.into(), thread: thread.map(Into::into) })
    }
}

impl FromStr for Platform {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|p| name.trim().eq_ignore_ascii_case(p.as_str()));
        known.with_context(|| {
            format!("unknown platform `{}`; choose telegram or discord", one_line(name, 40))
        })
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A chat, or a thread in one. It is written `platform:chat[:thread]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    // The outbox finds waiting letters by this as JSON text, so a new field must be left out of it
    // when absent.
    pub platform: Platform,
    /// An id. After `@` it is the name of a Telegram channel, or the id of a Discord user.
    pub chat: String,
    pub thread: Option<String>,
}

impl Target {
    /// Reads `platform[:chat[:thread]]`. A platform alone stands for its home channel.
    pub fn resolve(text: &str, config: &Config, env: &Env) -> Result<Self> {
        if text.contains(':') {
            return text.parse();
        }
        let platform: Platform = text.parse()?;
        let home = platform.home_channel(config, env).with_context(|| {
            format!(
                "{platform} has no home channel; send /sethome in a chat, or name one as \
                 {platform}:CHAT_ID"
            )
        })?;
        home.to_string().parse().with_context(|| format!("the home channel of {platform} is wrong"))
    }
}

impl FromStr for Target {
    type Err = anyhow::Error;

    /// The ids become parts of URLs, so nothing but an id is let through.
    fn from_str(text: &str) -> Result<Self> {
        let parts = Vec::from_iter(text.split(':').map(str::trim));
        let form = || {
            let text = one_line(text, 80);
            format!("`{text}` is not platform:CHAT_ID[:THREAD_ID], such as telegram:-1001234:17")
        };
        let (platform, chat, thread) = match parts[..] {
            [platform, chat] => (platform.parse()?, chat, None),
            [platform, chat, thread] => (platform.parse()?, chat, Some(thread)),
            _ => bail!(form()),
        };
        let made_of = |id: &str, allowed: fn(u8) -> bool| {
            (1..=64).contains(&id.len()) && id.bytes().all(allowed)
        };
        let is_number = |id: &str| made_of(id, |byte| byte.is_ascii_digit());
        let is_chat = match (platform, chat.strip_prefix('@')) {
            (Platform::Telegram, None) => is_number(chat.strip_prefix('-').unwrap_or(chat)),
            (Platform::Telegram, Some(name)) => {
                made_of(name, |byte| byte.is_ascii_alphanumeric() || byte == b'_')
            }
            (Platform::Discord, user) => is_number(user.unwrap_or(chat)),
        };
        ensure!(is_chat && thread.is_none_or(is_number), form());
        Ok(Self { platform, chat: chat.into(), thread: thread.map(Into::into) })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.platform, self.chat)?;
        self.thread.iter().try_for_each(|thread| write!(f, ":{thread}"))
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
pub struct Switch {
    pub on: bool,
    /// `gateway.owners` as it was then, so that an agent's edit of the config makes nobody an owner.
    pub owners: Vec<String>,
    /// The process that last stood for the gateway in its locks.
    pub pid: u32,
    pub start_time: u64,
}

impl Switch {
    pub fn read(home: &Home) -> Option<Self> {
        serde_json::from_str(&file::read(&Self::path(home)).ok()?.text).ok()
    }

    pub fn write(&self, home: &Home) -> Result<()> {
        file::replace(&Self::path(home), &serde_json::to_vec(self)?, 0o600)
    }

    pub fn turn_off(home: &Home) -> Result<()> {
        Self::read(home).map_or(Ok(()), |switch| Self { on: false, ..switch }.write(home))
    }

    /// In `run/`, which no clone or export takes along.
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
        let resolve = |text| Target::resolve(text, &Config::default(), &env);
        assert_eq!(resolve("Telegram:-100:7").unwrap().to_string(), "telegram:-100:7");
        assert_eq!(resolve("discord").unwrap().to_string(), "discord:55");
        assert!(resolve("telegram").unwrap_err().to_string().contains("/sethome"));
        for wrong in ["slack:1", "discord:1/../2", "telegram:", "telegram:1:x", "discord:1:2:3"] {
            assert!(resolve(wrong).is_err(), "{wrong}");
        }
    }
}
