//! Decodes Telegram's updates.

use hermes_proto::gateway::{Platform, Target};
use serde::Deserialize;
use serde_json::Value;

use super::MAX_MESSAGE_LENGTH;
use super::content::Content;
use crate::frontends::gateway::bot::{Incoming, Quote, QuoteKind, Sender};
use crate::frontends::gateway::commands;
use crate::frontends::gateway::parts::{Ending, PartHints};

/// A client may look this far back from the limit for a good place to cut a long text.
const SHORTEST_PART: usize = MAX_MESSAGE_LENGTH / 2;

/// The bot's own account, as `getMe` gives it.
#[derive(Deserialize)]
pub struct BotAccount {
    id: i64,
    pub username: String,
}

#[derive(Deserialize)]
struct Update {
    update_id: i64,
    message: Option<Message>,
    callback_query: Option<Callback>,
}

#[derive(Deserialize)]
struct Callback {
    from: User,
    message: Option<Message>,
    data: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    message_id: i64,
    chat: Chat,
    from: Option<User>,
    sender_chat: Option<Chat>,
    message_thread_id: Option<i64>,
    #[serde(default)]
    is_topic_message: bool,
    #[serde(default)]
    date: f64,
    media_group_id: Option<String>,
    forward_origin: Option<Value>,
    reply_to_message: Option<Box<Message>>,
    external_reply: Option<ExternalReply>,
    /// The part of the other message that the sender has marked.
    quote: Option<Content>,
    #[serde(flatten)]
    content: Content,
}

/// A message of another chat that is replied to.
#[derive(Deserialize)]
struct ExternalReply {
    #[serde(default)]
    origin: Value,
    #[serde(flatten)]
    content: Content,
}

#[derive(Deserialize)]
struct Chat {
    id: i64,
    #[serde(rename = "type")]
    kind: Option<String>,
    title: Option<String>,
}

#[derive(Deserialize)]
struct User {
    id: i64,
    #[serde(default)]
    is_bot: bool,
    #[serde(default)]
    first_name: String,
}

/// Returns `None` for an irrelevant update. Errors never include message content.
pub fn incoming(update: &Value, me: &BotAccount) -> Result<Option<Incoming>, String> {
    let update: Update = serde_path_to_error::deserialize(update)
        .map_err(|error| format!("`{}` is missing or of an unknown form", error.path()))?;
    let id = format!("{}:{}", me.id, update.update_id);
    Ok(match (update.message, update.callback_query) {
        (Some(message), _) => of_message(id, message, me),
        (_, Some(Callback { from, message: Some(message), data: Some(data) })) => {
            Some(Incoming { press: Some(data), ..bare(id, &message, Some(&from)) })
        }
        _ => None,
    })
}

fn of_message(id: String, message: Message, me: &BotAccount) -> Option<Incoming> {
    let sender = message.from.as_ref().filter(|_| message.sender_chat.is_none());
    let mut incoming = bare(id, &message, sender);
    incoming.part = PartHints {
        album: message.media_group_id.clone(),
        ending: Ending::of(&message.content.text, SHORTEST_PART, MAX_MESSAGE_LENGTH),
        sent_at: message.date,
        overheard: false,
    };
    let (text, files) = (message.content.words(), message.content.files());
    // Service messages, such as that somebody has joined, are skipped.
    if text.is_empty() && files.is_empty() {
        return incoming.direct.then_some(incoming);
    }
    if let Some(origin) = &message.forward_origin {
        let author = author_of(origin);
        incoming.quotes.push(Quote { kind: QuoteKind::Forward, author, text, files });
        return Some(incoming);
    }
    let (text, mentioned) = without_mention(&text, &me.username);
    let first = text.split_whitespace().next().unwrap_or_default();
    let command = first.strip_prefix('/').filter(|name| !name.contains('/'));
    if command.is_some_and(|name| name.contains('@')) {
        return None;
    }
    let replied = replied_to(&message);
    let author = message.reply_to_message.as_ref().and_then(|replied| replied.from.as_ref());
    let to_us = replied.is_some() && author.is_some_and(|user| user.id == me.id);
    let is_ours = |name| commands::public_menu().any(|known| known.name == name);
    incoming.addressed = mentioned || to_us || command.is_some_and(is_ours);
    incoming.quotes.extend(replied);
    Some(Incoming { text, files, ..incoming })
}

fn replied_to(message: &Message) -> Option<Quote> {
    let (author, content) = match (&message.reply_to_message, &message.external_reply) {
        (Some(replied), _) => {
            let author = match (&replied.forward_origin, &replied.sender_chat) {
                (Some(origin), _) => author_of(origin),
                (_, Some(chat)) => chat.title.clone(),
                _ => replied.from.as_ref().map(|user| user.first_name.clone()),
            };
            (author, &replied.content)
        }
        (_, Some(replied)) => (author_of(&replied.origin), &replied.content),
        _ => return None,
    };
    let (text, files) = (message.quote.as_ref().unwrap_or(content).words(), content.files());
    // In a topic, a message that replies to nothing points to the topic's first, which is empty.
    let is_empty = text.is_empty() && files.is_empty();
    (!is_empty).then_some(Quote { kind: QuoteKind::Reply, author, text, files })
}

fn author_of(origin: &Value) -> Option<String> {
    let names = [
        &origin["sender_user"]["first_name"],
        &origin["sender_user_name"],
        &origin["sender_chat"]["title"],
        &origin["chat"]["title"],
    ];
    names.into_iter().find_map(Value::as_str).map(str::to_owned)
}

fn bare(id: String, message: &Message, from: Option<&User>) -> Incoming {
    let Message { chat, message_thread_id, is_topic_message, .. } = message;
    let sender = from.map_or_else(Sender::default, |user| Sender {
        id: user.id.to_string(),
        name: user.first_name.clone(),
        is_bot: user.is_bot,
        roles: Vec::new(),
    });
    let thread = message_thread_id.filter(|_| *is_topic_message).map(|id| id.to_string());
    Incoming {
        id,
        place: Target { platform: Platform::Telegram, chat: chat.id.to_string(), thread },
        place_name: chat.title.clone().unwrap_or_else(|| sender.name.clone()),
        direct: chat.kind.as_deref() == Some("private"),
        sender,
        message: message.message_id.to_string(),
        addressed: false,
        text: String::new(),
        files: Vec::new(),
        press: None,
        quotes: Vec::new(),
        part: PartHints::default(),
    }
}

/// Takes `@name` out, also from `/command@name`, and says whether it was there.
fn without_mention(text: &str, name: &str) -> (String, bool) {
    let (mention, lower) = (format!("@{name}").to_ascii_lowercase(), text.to_ascii_lowercase());
    let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let found = lower.match_indices(&mention).map(|(at, _)| at).find(|&at| {
        let (before, after) = (&text[..at], &text[at + mention.len()..]);
        let ends_command = before.starts_with('/') && !before.contains(' ');
        !after.starts_with(in_name) && (ends_command || !before.ends_with(in_name))
    });
    match found {
        Some(at) => ([&text[..at], &text[at + mention.len()..]].concat().trim().into(), true),
        None => (text.into(), false),
    }
}
