//! Decodes Telegram's updates.

use hermes_proto::gateway::{Platform, Target};
use serde::Deserialize;
use serde_json::Value;

use crate::frontends::gateway::bot::{Attachment, Incoming, Sender};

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
    text: Option<String>,
    caption: Option<String>,
    reply_to_message: Option<Box<Message>>,
    /// Telegram lists a photo's versions from smallest to largest.
    #[serde(default)]
    photo: Vec<File>,
    document: Option<File>,
    audio: Option<File>,
    voice: Option<File>,
    video: Option<File>,
    video_note: Option<File>,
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

#[derive(Deserialize)]
struct File {
    file_id: String,
    file_name: Option<String>,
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
    let Message { text, caption, mut photo, document, audio, voice, video, video_note, .. } =
        message;
    let files = [
        (photo.pop(), "photo.jpg"),
        (document, "document"),
        (audio, "audio.mp3"),
        (voice, "voice.ogg"),
        (video.or(video_note), "video.mp4"),
    ];
    for (file, usual) in files {
        incoming.files.extend(file.map(|File { file_id, file_name }| Attachment {
            name: file_name.unwrap_or_else(|| usual.into()),
            source: file_id,
        }));
    }
    let text = text.or(caption).unwrap_or_default();
    // Service messages, such as that somebody has joined, are skipped.
    if text.is_empty() && incoming.files.is_empty() && !incoming.direct {
        return None;
    }
    let (text, mentioned) = without_mention(&text, &me.username);
    let first = text.split_whitespace().next().unwrap_or_default();
    let command = first.strip_prefix('/').filter(|name| !name.contains('/'));
    if command.is_some_and(|name| name.contains('@')) {
        return None;
    }
    // In a topic, a message that replies to nothing points to the topic's first, which has no text.
    let replied = message.reply_to_message.filter(|m| m.text.is_some() || m.caption.is_some());
    let to_us = replied.iter().flat_map(|replied| &replied.from).any(|user| user.id == me.id);
    let is_ours =
        |name| crate::frontends::gateway::commands::public_menu().any(|known| known.name == name);
    incoming.addressed = mentioned || to_us || command.is_some_and(is_ours);
    incoming.quoted = replied.and_then(|replied| replied.text.or(replied.caption));
    incoming.text = text;
    Some(incoming)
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
        quoted: None,
        files: Vec::new(),
        press: None,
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
