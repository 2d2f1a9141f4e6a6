//! Telegram's Bot API: long polling in, `sendMessage` with HTML out.

mod content;
mod decode;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use hermes_proto::gateway::{Platform, Target};
use hermes_proto::methods::LinkState;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::decode::BotAccount;
use super::bot::{Account, Attachment, Bot, MessagePart, PlatformError};
use super::http::{self, Http};
use super::markup::html;
use super::rate_limit::{Backoff, RateLimiter};
use super::state::GatewayState;
use super::{commands, intake};

const PLATFORM: Platform = Platform::Telegram;
const MAX_MESSAGE_LENGTH: usize = 4096;
const MAX_POLL_SECONDS: u64 = 50;
/// The minimum time between polls, in case a server answers at once with nothing.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A Telegram bot.
pub struct Telegram {
    http: Http,
    /// Both base URLs end in the bot token.
    api: String,
    files: String,
    poll_seconds: u64,
    limiter: RateLimiter,
}

/// How far polling has come.
#[derive(Default)]
struct PollState {
    me: Option<BotAccount>,
    /// The offset is not saved, since duplicates are recognised by id and a saved offset can go stale.
    offset: Option<i64>,
    /// Polls do not wait until one has succeeded, so that the status is accurate at once.
    has_succeeded: bool,
    backoff: Backoff,
}

impl Telegram {
    pub fn new(account: &Account) -> Result<Self> {
        let Account { token, extra, .. } = account;
        let base = extra.base_url.as_deref().unwrap_or("https://api.telegram.org/bot");
        let bare = base.trim_end_matches('/');
        let has_path = bare.splitn(4, '/').nth(3).is_some();
        let base = if has_path && !bare.ends_with("/bot") {
            base
        } else {
            &*format!("{}/bot", bare.trim_end_matches("/bot"))
        };
        let usual_files = base.strip_suffix("/bot").map(|server| format!("{server}/file/bot"));
        let files = extra.base_file_url.clone().or(usual_files).unwrap_or_else(|| base.into());
        Ok(Self {
            http: Http::new(account, base)?,
            api: format!("{base}{token}"),
            files: format!("{files}{token}"),
            poll_seconds: extra.poll_timeout.min(MAX_POLL_SECONDS),
            limiter: RateLimiter::new(Duration::from_millis(42), 4),
        })
    }

    async fn poll(
        self: &Arc<Self>,
        gateway: &Arc<GatewayState>,
        poll: &mut PollState,
    ) -> Result<(), PlatformError> {
        let me = match &poll.me {
            Some(me) => me,
            None => {
                let me = serde_json::from_value(self.call("getMe", &json!({})).await?);
                let me =
                    me.map_err(|_| PlatformError::Transient("getMe did not name a bot".into()))?;
                let menu = commands::public_menu();
                let menu =
                    menu.map(|it| json!({"command": it.name, "description": it.description}));
                self.call_in_background(
                    gateway,
                    "setMyCommands",
                    json!({"commands": Vec::from_iter(menu)}),
                );
                poll.me.insert(me)
            }
        };
        let (seconds, began) =
            (if poll.has_succeeded { self.poll_seconds } else { 0 }, Instant::now());
        // Telegram keeps the last program's `allowed_updates` unless they are sent.
        let mut body =
            json!({"timeout": seconds, "allowed_updates": ["message", "callback_query"]});
        if let Some(offset) = poll.offset {
            body["offset"] = offset.into();
        }
        let timeout = Duration::from_secs(self.poll_seconds + 5 + self.poll_seconds / 3);
        let request = http::with_json(self.post("getUpdates"), &body).timeout(timeout);
        let Value::Array(updates) = self.result(request).await? else {
            return Err(PlatformError::Transient("getUpdates did not give a list".into()));
        };
        gateway.connected(PLATFORM, &format!("@{}", me.username));
        let decoded = updates.iter().filter_map(|update| {
            decode::incoming(update, me).unwrap_or_else(|error| {
                tracing::warn!("telegram: skipping update {}: {error}", update["update_id"]);
                None
            })
        });
        intake::receive(gateway, decoded.collect(), None).await;
        for id in updates.iter().filter_map(|update| update["callback_query"].get("id")) {
            self.call_in_background(
                gateway,
                "answerCallbackQuery",
                json!({"callback_query_id": id}),
            );
        }
        let last = updates.iter().filter_map(|update| update["update_id"].as_i64()).max();
        poll.offset = last.map(|id| id.saturating_add(1));
        // A rival poller lets a short poll through, so only a long one shows that all is well.
        if std::mem::replace(&mut poll.has_succeeded, true) {
            poll.backoff = Backoff::default();
            if last.is_none() {
                tokio::time::sleep_until(began + MIN_POLL_INTERVAL).await;
            }
        }
        Ok(())
    }

    /// A call whose failure is of no consequence.
    fn call_in_background(
        self: &Arc<Self>,
        gateway: &GatewayState,
        method: &'static str,
        body: Value,
    ) {
        let own = self.clone();
        gateway.spawn(async move { _ = own.call(method, &body).await });
    }

    /// Sends to a chat, and retries with a corrected request if Telegram's error says what is wrong.
    async fn send_to(&self, to: &Target, part: &MessagePart<'_>) -> Result<Value, PlatformError> {
        let mut body = address(to);
        if let MessagePart::Text(text, buttons) = part {
            add_text(&mut body, text);
            let row = |b: &crate::api::Button| json!([{"text": b.label, "callback_data": b.data}]);
            if !buttons.is_empty() {
                body["reply_markup"] =
                    json!({"inline_keyboard": Value::from_iter(buttons.iter().map(row))});
            }
        }
        let mut corrections = 0;
        loop {
            self.limiter.acquire().await;
            let reply = self.exchange(self.request_for(part, &body).await?).await?;
            let cause = reply["description"].as_str().unwrap_or_default();
            let (moved, before) = (&reply["parameters"]["migrate_to_chat_id"], body.clone());
            if moved.is_i64() {
                body["chat_id"] = moved.clone();
            } else if cause.contains("thread not found") {
                body.as_object_mut().map(|body| body.remove("message_thread_id"));
            } else if let (true, MessagePart::Text(text, _)) =
                (cause.to_lowercase().contains("entit"), part)
            {
                body["text"] = html::plain(text).into();
                body.as_object_mut().map(|body| body.remove("parse_mode"));
            }
            corrections += 1;
            if body == before || corrections > 3 {
                return self.parse_reply(reply);
            }
        }
    }

    async fn request_for(
        &self,
        part: &MessagePart<'_>,
        body: &Value,
    ) -> Result<RequestBuilder, PlatformError> {
        let MessagePart::File(path) = part else {
            return Ok(http::with_json(self.post("sendMessage"), body));
        };
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let fields = body.as_object().into_iter().flatten();
        let fields = Vec::from_iter(fields.map(|(name, value)| (name.as_str(), text(value))));
        http::with_file(self.post("sendDocument"), &fields, ("document", path)).await
    }

    async fn change(
        &self,
        method: &str,
        message: &str,
        mut body: Value,
    ) -> Result<(), PlatformError> {
        body["message_id"] = number_or_text(message);
        self.limiter.acquire().await;
        match self.call(method, &body).await {
            Err(PlatformError::Refused(cause)) if cause.contains("not modified") => Ok(()),
            other => other.map(drop),
        }
    }

    async fn call(&self, method: &str, body: &Value) -> Result<Value, PlatformError> {
        self.result(http::with_json(self.post(method), body)).await
    }

    fn post(&self, method: &str) -> RequestBuilder {
        self.http.client().post(format!("{}/{method}", self.api))
    }

    async fn result(&self, request: RequestBuilder) -> Result<Value, PlatformError> {
        self.parse_reply(self.exchange(request).await?)
    }

    async fn exchange(&self, request: RequestBuilder) -> Result<Value, PlatformError> {
        let response = self.http.send(request).await?;
        let status = response.status();
        match self.http.json(response).await? {
            reply if reply["ok"].is_boolean() => Ok(reply),
            _ if status == 413 => Err(PlatformError::Refused("it is too large".into())),
            _ => Err(PlatformError::Transient(format!(
                "the server answered {status}, and not as Telegram does"
            ))),
        }
    }

    fn parse_reply(&self, mut reply: Value) -> Result<Value, PlatformError> {
        if reply["ok"] == true {
            return Ok(reply["result"].take());
        }
        let cause = self.http.quote(reply["description"].as_str().unwrap_or("no reason given"));
        Err(match reply["error_code"].as_u64() {
            // A token of the wrong form gets 404.
            Some(401 | 404) => PlatformError::token_refused(PLATFORM),
            Some(429) => PlatformError::rate_limited(reply["parameters"]["retry_after"].as_f64()),
            Some(409) if !cause.contains("webhook") => PlatformError::Transient(format!(
                "another program is polling with this bot token ({cause})"
            )),
            Some(400..500) => PlatformError::Refused(cause),
            _ => PlatformError::Transient(cause),
        })
    }
}

#[async_trait]
impl Bot for Telegram {
    fn platform(&self) -> Platform {
        PLATFORM
    }

    async fn listen(self: Arc<Self>, gateway: Arc<GatewayState>) -> String {
        let mut poll = PollState::default();
        loop {
            let error = match self.poll(&gateway, &mut poll).await {
                Ok(()) => continue,
                Err(PlatformError::Fatal(cause)) => return cause,
                Err(error) => error,
            };
            gateway.report(PLATFORM, Some(LinkState::Retrying), &error.to_string());
            if matches!(&error, PlatformError::Refused(cause) if cause.contains("webhook")) {
                let _ = self.call("deleteWebhook", &json!({})).await;
            }
            poll.has_succeeded = false;
            poll.backoff.after(&error).await;
        }
    }

    fn render(&self, markdown: &str) -> Vec<String> {
        html::render(markdown, MAX_MESSAGE_LENGTH)
    }

    async fn send(
        &self,
        to: &Target,
        part: &MessagePart<'_>,
        _nonce: &str,
    ) -> Result<String, PlatformError> {
        Ok(self.send_to(to, part).await?["message_id"].to_string())
    }

    async fn edit(&self, to: &Target, message: &str, text: &str) -> Result<(), PlatformError> {
        let mut body = json!({"chat_id": number_or_text(&to.chat)});
        add_text(&mut body, text);
        self.change("editMessageText", message, body).await
    }

    async fn remove_buttons(&self, to: &Target, message: &str) -> Result<(), PlatformError> {
        let body =
            json!({"chat_id": number_or_text(&to.chat), "reply_markup": {"inline_keyboard": []}});
        self.change("editMessageReplyMarkup", message, body).await
    }

    async fn typing(&self, to: &Target) -> Result<(), PlatformError> {
        if self.limiter.is_busy() {
            return Ok(());
        }
        self.limiter.acquire().await;
        let mut body = address(to);
        body["action"] = "typing".into();
        self.call("sendChatAction", &body).await.map(drop)
    }

    async fn download(&self, file: &Attachment) -> Result<reqwest::Response, PlatformError> {
        let found = self.call("getFile", &json!({"file_id": file.source})).await?;
        let url = format!("{}/{}", self.files, found["file_path"].as_str().unwrap_or_default());
        self.http.send(self.http.client().get(url).timeout(http::FILE_TIMEOUT)).await
    }
}

fn address(to: &Target) -> Value {
    let mut body = json!({"chat_id": number_or_text(&to.chat)});
    // The General topic has this id, and is reached by naming none.
    if let Some(thread) = to.thread.as_deref().filter(|thread| *thread != "1") {
        body["message_thread_id"] = number_or_text(thread);
    }
    body
}

fn add_text(body: &mut Value, html: &str) {
    body["text"] = html.into();
    body["parse_mode"] = "HTML".into();
    // Link previews are off, since Telegram would fetch a URL into which a model could put any data.
    body["link_preview_options"] = json!({"is_disabled": true});
}

fn number_or_text(id: &str) -> Value {
    id.parse::<i64>().map_or_else(|_| id.into(), Value::from)
}
