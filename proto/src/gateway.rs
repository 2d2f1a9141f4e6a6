//! Chat platforms, and the addresses of chats.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::text::one_line;

/// A chat service that the gateway connects to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Target {
    // The outbox finds waiting messages by this as JSON text, so a new field must be left out of it
    // when absent.
    pub platform: Platform,
    /// An id. After `@` it is the name of a Telegram channel, or the id of a Discord user.
    pub chat: String,
    pub thread: Option<String>,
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
