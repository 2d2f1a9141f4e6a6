//! Decodes Discord's messages and interactions.

use hermes_proto::gateway::Target;
use serde::Deserialize;
use serde_json::Value;

use super::MAX_MESSAGE_LENGTH;
use crate::frontends::gateway::bot::{Attachment, Incoming, Quote, QuoteKind, Sender};
use crate::frontends::gateway::parts::{Ending, PartHints};

const SHORTEST_PART: usize = 1900;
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
    pub guild_id: Option<String>,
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
    mention_roles: Vec<String>,
    #[serde(default)]
    timestamp: String,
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

/// Returns `None` for an irrelevant event. Errors never include message content. `my_role` is
/// the role that Discord made for the bot, which has the bot's name and is easily picked in its place.
pub fn incoming(
    data: &Value,
    channel: &Channel,
    me: &str,
    my_role: Option<&str>,
) -> Result<Option<Incoming>, String> {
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
        files: Vec::new(),
        press: None,
        quotes: Vec::new(),
        part: PartHints::default(),
    };
    let text = |value: &Value| value.as_str().map(str::to_owned);
    match (event.token.is_some(), event.kind) {
        (false, PLAIN_MESSAGE | REPLY) => {
            let mut mentions = vec![format!("<@{me}>"), format!("<@!{me}>")];
            mentions.extend(my_role.map(|role| format!("<@&{role}>")));
            let content =
                mentions.iter().fold(event.content.clone(), |text, it| text.replace(it, ""));
            incoming.text = content.trim().into();
            incoming.addressed = event.mentions.iter().any(|user| user.id == me)
                || event.mention_roles.iter().any(|role| Some(role.as_str()) == my_role)
                || event.referenced_message["author"]["id"] == me;
            incoming.files = files(data);
            let replied = forwards(&event.referenced_message).chain([&event.referenced_message]);
            incoming.quotes.extend(replied.filter_map(|it| quote(QuoteKind::Reply, it)));
            incoming.quotes.extend(forwards(data).filter_map(|it| quote(QuoteKind::Forward, it)));
            let sent_at = event.timestamp.parse::<jiff::Timestamp>();
            incoming.part = PartHints {
                ending: Ending::of(&event.content, SHORTEST_PART, MAX_MESSAGE_LENGTH),
                sent_at: sent_at.map_or(0.0, |time| time.as_second() as f64),
                ..PartHints::default()
            };
        }
        (true, BUTTON_PRESS) => {
            incoming.press = Some(text(&event.data["custom_id"]).ok_or("it names no button")?);
            incoming.message = super::id_of(&event.message);
        }
        (true, SLASH_COMMAND) => {
            let options = event.data["options"].as_array().into_iter().flatten();
            let words = [&event.data["name"]].into_iter().chain(options.map(|o| &o["value"]));
            incoming.text = format!("/{}", Vec::from_iter(words.filter_map(text)).join(" "));
        }
        _ => return Ok(None),
    }
    Ok(Some(incoming))
}

/// The copies of the messages that this one forwards. Discord leaves out their authors.
fn forwards(message: &Value) -> impl Iterator<Item = &Value> {
    items(&message["message_snapshots"]).map(|snapshot| &snapshot["message"])
}

/// Other bots often put all that they say into embeds.
fn quote(kind: QuoteKind, message: &Value) -> Option<Quote> {
    let mut lines = vec![&message["content"]];
    for embed in items(&message["embeds"]) {
        lines.extend(["title", "url", "description"].map(|key| &embed[key]));
        lines.extend(items(&embed["fields"]).flat_map(|field| [&field["name"], &field["value"]]));
    }
    let lines = lines.into_iter().filter_map(Value::as_str).filter(|line| !line.is_empty());
    let (text, files) = (Vec::from_iter(lines).join("\n"), files(message));
    let author = message["author"]["username"].as_str().map(str::to_owned);
    (!text.is_empty() || !files.is_empty()).then_some(Quote { kind, author, text, files })
}

fn files(message: &Value) -> Vec<Attachment> {
    let attachment = |file: &Value| {
        let (name, source) = file["filename"].as_str().zip(file["url"].as_str())?;
        Some(Attachment { name: name.into(), source: source.into() })
    };
    items(&message["attachments"]).filter_map(attachment).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
