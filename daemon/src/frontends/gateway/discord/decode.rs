//! Decodes Discord's messages and interactions.

use hermes_proto::gateway::Target;
use serde::Deserialize;
use serde_json::Value;

use crate::frontends::gateway::bot::{Attachment, Incoming, Sender};

const DIRECT_CHANNEL: u8 = 1;
const THREADS: [u8; 3] = [10, 11, 12];
const PLAIN_MESSAGE: u8 = 0;
const REPLY: u8 = 19;
const SLASH_COMMAND: u8 = 2;
const BUTTON_PRESS: u8 = 3;

/// What the gateway needs to know of a Discord channel or thread.
#[derive(Clone, Default, Deserialize)]
pub struct Channel {
    #[serde(rename = "type")]
    kind: u8,
    name: Option<String>,
    parent_id: Option<String>,
}

impl Channel {
    pub fn direct() -> Self {
        Self { kind: DIRECT_CHANNEL, ..Self::default() }
    }
}

/// A message has an `author`; an interaction has a `token`, and a `user` or a `member` with one.
#[derive(Deserialize)]
struct Event {
    id: String,
    channel_id: String,
    #[serde(rename = "type", default)]
    kind: u8,
    #[serde(alias = "user")]
    author: Option<User>,
    member: Option<Member>,
    token: Option<String>,
    #[serde(default)]
    content: String,
    #[serde(default)]
    mentions: Vec<User>,
    #[serde(default)]
    attachments: Vec<File>,
    #[serde(default)]
    referenced_message: Value,
    #[serde(default)]
    message: Value,
    #[serde(default)]
    data: Value,
}

#[derive(Default, Deserialize)]
struct Member {
    user: Option<User>,
    #[serde(default)]
    roles: Vec<String>,
}

#[derive(Deserialize)]
struct User {
    id: String,
    #[serde(default)]
    username: String,
    #[serde(default)]
    bot: bool,
}

#[derive(Deserialize)]
struct File {
    filename: String,
    url: String,
}

/// Returns `None` for an irrelevant event. Errors never include message content.
pub fn incoming(data: &Value, channel: &Channel, me: &str) -> Result<Option<Incoming>, String> {
    let event: Event = serde_path_to_error::deserialize(data)
        .map_err(|error| format!("`{}` is missing or of an unknown form", error.path()))?;
    let Member { user, roles } = event.member.unwrap_or_default();
    let user = event.author.or(user).ok_or("it has no sender")?;
    let (chat, thread) = match channel.parent_id.clone().filter(|_| THREADS.contains(&channel.kind))
    {
        Some(parent) => (parent, Some(event.channel_id)),
        None => (event.channel_id, None),
    };
    let mut incoming = Incoming {
        id: format!("{me}:{}", event.id),
        place: Target { platform: super::PLATFORM, chat, thread },
        place_name: channel.name.clone().unwrap_or_else(|| user.username.clone()),
        direct: channel.kind == DIRECT_CHANNEL,
        sender: Sender { id: user.id, name: user.username, is_bot: user.bot, roles },
        message: event.id,
        addressed: true,
        text: String::new(),
        quoted: None,
        files: Vec::new(),
        press: None,
    };
    let text = |value: &Value| value.as_str().map(str::to_owned);
    match (event.token.is_some(), event.kind) {
        (false, PLAIN_MESSAGE | REPLY) => {
            let content = event.content.replace(&format!("<@{me}>"), "");
            incoming.text = content.replace(&format!("<@!{me}>"), "").trim().into();
            incoming.addressed = event.mentions.iter().any(|user| user.id == me)
                || event.referenced_message["author"]["id"] == me;
            incoming.quoted = text(&event.referenced_message["content"]).filter(|q| !q.is_empty());
            let file = |File { filename, url }| Attachment { name: filename, source: url };
            incoming.files = event.attachments.into_iter().map(file).collect();
        }
        (true, BUTTON_PRESS) => {
            incoming.press = Some(text(&event.data["custom_id"]).ok_or("it names no button")?);
            incoming.message = super::id_of(&event.message);
        }
        // The Python program registers commands for its bot, and Discord goes on offering them.
        (true, SLASH_COMMAND) => {
            let options = event.data["options"].as_array().into_iter().flatten();
            let words = [&event.data["name"]].into_iter().chain(options.map(|o| &o["value"]));
            incoming.text = format!("/{}", Vec::from_iter(words.filter_map(text)).join(" "));
        }
        _ => return Ok(None),
    }
    Ok(Some(incoming))
}
