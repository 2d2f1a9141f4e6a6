//! Joins the messages that a person sent as one: an album, a paste that their client split, or a
//! comment with what it forwards.

use std::time::Duration;

use hermes_proto::gateway::Platform;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::bot::{Incoming, QuoteKind};
use super::state::{GatewayState, retry_until_ok};
use crate::api::ChatUpdate;

const MAX_PARTS: u32 = 100;
/// How long the next part of an album or a paste is waited for.
const NEXT_PART_TIMEOUT: Duration = Duration::from_secs(2);
/// Telegram sends a comment ahead of what it forwards, so any message there waits this long.
const FORWARD_TIMEOUT: Duration = Duration::from_millis(250);
/// Messages that waited out a downtime arrive together, so the platform's own times are compared.
const MAX_GAP_SECONDS: f64 = 3.0;

/// What shows whether a message belongs with its neighbours.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PartHints {
    pub album: Option<String>,
    pub ending: Ending,
    pub sent_at: f64,
    /// It is not meant for the bot, unless another part is.
    pub overheard: bool,
}

/// Whether the sender's client may have cut a longer text here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[default]
    Whole,
    /// A client that cuts between lines or words drops the space there.
    NearLimit,
    AtLimit,
}

impl Ending {
    /// Both lengths are in UTF-16 units. No client cuts a text before `shortest_part`.
    pub fn of(text: &str, shortest_part: usize, limit: usize) -> Self {
        match text.encode_utf16().count() {
            length if length == limit => Self::AtLimit,
            length if length >= shortest_part => Self::NearLimit,
            _ => Self::Whole,
        }
    }
}

/// Whether `next` is a further part of what `last` belongs to.
pub fn continues(last: &Incoming, next: &Incoming) -> bool {
    if last.sender.id != next.sender.id || last.press.is_some() || next.press.is_some() {
        return false;
    }
    let in_album = last.part.album.is_some() && last.part.album == next.part.album;
    let is_soon = (next.part.sent_at - last.part.sent_at).abs() <= MAX_GAP_SECONDS;
    let is_rest = last.part.ending != Ending::Whole
        && is_forward(last) == is_forward(next)
        && !is_bare_command(next);
    in_album || (is_soon && (is_rest || (is_forward(next) && last.command().is_none())))
}

/// The oldest update of the chat. If it has further parts, they are awaited and stored as part of it.
pub async fn next_whole(
    gateway: &GatewayState,
    chat_key: &str,
    wakeup: &Notify,
) -> Option<ChatUpdate> {
    let chats = gateway.api.chats();
    loop {
        let mut pending =
            retry_until_ok(|| chats.pending_updates(chat_key.to_owned(), MAX_PARTS)).await;
        let (first, parts) = (pending.first()?, leading_parts(&pending));
        // What a session took before a crash is not sent again, so nothing may be added to it.
        let was_applied = first.received_at < gateway.opened_at
            && retry_until_ok(|| chats.was_applied(first.key.clone())).await;
        let Some(last) = parts.last().filter(|_| !was_applied) else {
            return Some(pending.swap_remove(0));
        };
        let count = parts.len();
        if count == pending.len() && count < MAX_PARTS as usize {
            let since = pending[count - 1].received_at.max(gateway.opened_at);
            let waited = Duration::from_secs_f64((hermes_proto::now() - since).max(0.0));
            let left = timeout_after(last).saturating_sub(waited);
            if !left.is_zero() && tokio::time::timeout(left, wakeup.notified()).await.is_ok() {
                continue;
            }
        }
        let mut whole = pending.remove(0);
        if count > 1 {
            whole.body = serde_json::to_value(parts.into_iter().reduce(join)).unwrap_or_default();
            let rest = Vec::from_iter(pending.into_iter().take(count - 1).map(|it| it.key));
            retry_until_ok(|| {
                chats.join_updates(whole.key.clone(), whole.body.clone(), rest.clone())
            })
            .await;
        }
        return Some(whole);
    }
}

fn leading_parts(pending: &[ChatUpdate]) -> Vec<Incoming> {
    let mut parts: Vec<Incoming> = Vec::new();
    for next in pending.iter().map_while(|update| Incoming::deserialize(&update.body).ok()) {
        if parts.last().is_some_and(|last| !continues(last, &next)) {
            break;
        }
        parts.push(next);
    }
    parts
}

fn timeout_after(last: &Incoming) -> Duration {
    if last.part.album.is_some() || last.part.ending != Ending::Whole {
        NEXT_PART_TIMEOUT
    } else if last.press.is_some() || last.command().is_some() {
        Duration::ZERO
    } else if is_forward(last) || last.place.platform == Platform::Telegram {
        FORWARD_TIMEOUT
    } else {
        Duration::ZERO
    }
}

/// A paste seldom ends in just a command, while a `/stop` that is taken for text leaves work running.
fn is_bare_command(message: &Incoming) -> bool {
    let known = message.command().filter(|it| it.spec.is_some() && !is_forward(message));
    known.is_some_and(|it| !it.arguments.contains(char::is_whitespace))
}

fn is_forward(message: &Incoming) -> bool {
    message.quotes.iter().any(|quote| quote.kind == QuoteKind::Forward)
}

fn join(mut whole: Incoming, mut next: Incoming) -> Incoming {
    if whole.part.ending != Ending::AtLimit && !whole.text.is_empty() && !next.text.is_empty() {
        whole.text.push('\n');
    }
    whole.text += &next.text;
    whole.files.append(&mut next.files);
    // Each part of a reply repeats what it replies to.
    if whole.quotes.iter().any(|quote| quote.kind == QuoteKind::Reply) {
        next.quotes.retain(|quote| quote.kind != QuoteKind::Reply);
    }
    whole.quotes.append(&mut next.quotes);
    whole.addressed |= next.addressed;
    whole.part = PartHints { overheard: whole.part.overheard && next.part.overheard, ..next.part };
    whole
}
