//! Telegram's Bot API. A direct chat has its user's id, and a group a negative one.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::response::Response;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{ApiCall, ChatLog, SentMessage, Server, respond, width};

type Refusal = (u16, String);

/// A fake Telegram. Dropping it fails the test if the bot broke a documented limit.
pub struct Telegram {
    shared: Arc<TelegramShared>,
    address: String,
    _server: Server,
}

#[derive(Default)]
struct TelegramShared {
    log: ChatLog,
    state: Mutex<TelegramState>,
    changed: Notify,
}

#[derive(Default)]
struct TelegramState {
    last_id: u64,
    unconfirmed: Vec<Value>,
    polls: u64,
    /// Each names the method that is to fail. Status 0 means no answer at all.
    injected_failures: Vec<(String, Refusal)>,
    files: HashMap<String, String>,
}

impl Telegram {
    pub const TOKEN: &str = "123456:FAKE-token-for-tests";

    pub fn start() -> Self {
        let (server, shared) = (Server::new(), Arc::<TelegramShared>::default());
        let ((listener, address), own) = (server.listen(), shared.clone());
        server.serve(listener, move |call| own.clone().answer(call));
        Self { shared, address, _server: server }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn say(&self, user: i64, text: &str) -> Value {
        self.post(user, user, json!({"text": text}))
    }

    /// Posts a user's message with these fields. Returns the update.
    pub fn post(&self, chat: i64, user: i64, mut message: Value) -> Value {
        let id = self.shared.next_id();
        (message["message_id"], message["date"]) = (id.into(), 1.into());
        (message["chat"], message["from"]) = (chat_of(chat), person(user));
        self.deliver(json!({"update_id": id, "message": message}))
    }

    /// A file that can be downloaded, as a message describes it.
    pub fn file(&self, name: &str, content: &str) -> Value {
        let id = format!("file{}", self.shared.next_id());
        self.shared.state.lock().unwrap().files.insert(id.clone(), content.into());
        json!({"file_id": id, "file_unique_id": id, "file_name": name})
    }

    pub fn send_file(&self, user: i64, name: &str, content: &str) {
        let document = self.file(name, content);
        self.post(user, user, json!({"document": document, "caption": "read this"}));
    }

    #[track_caller]
    pub fn press(&self, user: i64, on: &SentMessage, label: &str) {
        let (_, data) = on.buttons.iter().find(|button| button.0 == label).expect(label);
        let (id, message) = (self.shared.next_id(), message_of(on));
        let query = json!({"id": id.to_string(), "from": person(user), "message": message, "chat_instance": "1", "data": data});
        self.deliver(json!({"update_id": id, "callback_query": query}));
    }

    /// Delivers any update, even a repeated one. An update without an id gets the next id.
    pub fn deliver(&self, mut update: Value) -> Value {
        if update["update_id"].is_null() {
            update["update_id"] = self.shared.next_id().into();
        }
        self.shared.state.lock().unwrap().unconfirmed.push(update.clone());
        self.shared.changed.notify_waiters();
        update
    }

    pub fn unconfirmed(&self) -> usize {
        self.shared.state.lock().unwrap().unconfirmed.len()
    }

    /// Refuses one call of the method, after those that are to be refused already. With status 0 it
    /// is never answered.
    pub fn fail(&self, method: &str, status: u16, description: &str) {
        self.shared
            .state
            .lock()
            .unwrap()
            .injected_failures
            .push((method.into(), (status, description.into())));
        self.shared.changed.notify_waiters();
    }
}

impl Deref for Telegram {
    type Target = ChatLog;

    fn deref(&self) -> &ChatLog {
        &self.shared.log
    }
}

impl Drop for Telegram {
    fn drop(&mut self) {
        self.assert_no_faults();
    }
}

impl TelegramShared {
    fn next_id(&self) -> u64 {
        let mut state = self.state.lock().unwrap();
        state.last_id += 1;
        state.last_id
    }

    async fn answer(self: Arc<Self>, call: ApiCall) -> Response {
        let (path, token) = (call.uri.path(), Telegram::TOKEN);
        if let Some(id) = path.strip_prefix(&format!("/file/bot{token}/documents/")) {
            return Response::new(self.state.lock().unwrap().files[id].clone().into());
        }
        let method = path.rsplit('/').next().unwrap_or_default();
        self.log.record_call(method);
        let result = match path == format!("/bot{token}/{method}") {
            true => self.execute(method, &call).await,
            false => Err((401, "Unauthorized".into())),
        };
        match result {
            Ok(result) => respond(200, &json!({"ok": true, "result": result})),
            Err((0, _)) => std::future::pending().await,
            Err((code, description)) => {
                let parameters = if code == 429 { json!({"retry_after": 1}) } else { json!({}) };
                let body = json!({"ok": false, "error_code": code, "description": description, "parameters": parameters});
                respond(code, &body)
            }
        }
    }

    fn injected_failure(&self, method: &str) -> Result<(), Refusal> {
        let injected_failures = &mut self.state.lock().unwrap().injected_failures;
        let found =
            injected_failures.iter().position(|injected_failure| injected_failure.0 == method);
        found.map_or(Ok(()), |at| Err(injected_failures.remove(at).1))
    }

    async fn execute(&self, method: &str, call: &ApiCall) -> Result<Value, Refusal> {
        self.injected_failure(method)?;
        let body = &call.body;
        if method.starts_with("send") || method.starts_with("edit") {
            let fits = self
                .log
                .take_rate_limit("", 30)
                .and(self.log.take_rate_limit(&body["chat_id"].to_string(), 5));
            fits.ok_or((429, "Too Many Requests: retry after 1".to_owned()))?;
        }
        let result = match method {
            "getUpdates" => return self.updates(body).await,
            "getMe" => Ok(
                json!({"id": 123456, "is_bot": true, "first_name": "Hermes", "username": "hermes_bot"}),
            ),
            "getFile" => {
                let id = body["file_id"].as_str().unwrap_or_default();
                Ok(
                    json!({"file_id": id, "file_unique_id": id, "file_path": format!("documents/{id}")}),
                )
            }
            "sendMessage" | "sendDocument" => self.send(call),
            "editMessageText" | "editMessageReplyMarkup" => self.edit(body),
            "sendChatAction" | "answerCallbackQuery" | "setMyCommands" | "deleteWebhook" => {
                Ok(true.into())
            }
            _ => Err(format!("no method {method}")),
        };
        result
            .inspect_err(|fault| self.log.record_fault(fault))
            .map_err(|fault| (400, format!("Bad Request: {fault}")))
    }

    async fn updates(&self, body: &Value) -> Result<Value, Refusal> {
        let poll = {
            let (mut state, offset) =
                (self.state.lock().unwrap(), body["offset"].as_i64().unwrap_or(0));
            state
                .unconfirmed
                .retain(|update| offset >= 0 && update["update_id"].as_i64() >= Some(offset));
            state.polls += 1;
            state.polls
        };
        self.changed.notify_waiters();
        let wait = Duration::from_secs(body["timeout"].as_u64().unwrap_or(0).min(50));
        let end = tokio::time::Instant::now() + wait;
        loop {
            let changed = self.changed.notified();
            let (latest, batch) = {
                let state = self.state.lock().unwrap();
                (state.polls, Vec::from_iter(state.unconfirmed.iter().take(100).cloned()))
            };
            if latest != poll {
                return Err((409, "Conflict: terminated by other getUpdates request".into()));
            }
            self.injected_failure("getUpdates")?;
            if !batch.is_empty() || tokio::time::timeout_at(end, changed).await.is_err() {
                return Ok(batch.into());
            }
        }
    }

    fn send(&self, ApiCall { body, file, .. }: &ApiCall) -> Result<Value, String> {
        let sent = SentMessage {
            id: self.next_id(),
            chat: body["chat_id"].as_i64().ok_or("chat not found")?,
            thread: body["message_thread_id"].as_i64(),
            text: if file.is_some() { String::new() } else { shown(body)? },
            markup: body["text"].as_str().unwrap_or_default().into(),
            buttons: buttons(body)?,
            file: file.clone(),
            edits: 0,
        };
        self.log.add(sent.clone());
        Ok(message_of(&sent))
    }

    fn edit(&self, body: &Value) -> Result<Value, String> {
        let (text, buttons) = (body.get("text").map(|_| shown(body)).transpose()?, buttons(body)?);
        let edited = self.log.edit(body["message_id"].as_u64().unwrap_or(0), |sent| {
            sent.text = text.unwrap_or(sent.text.clone());
            sent.buttons = buttons;
        });
        Ok(message_of(&edited.ok_or("message to edit not found")?))
    }
}

fn person(id: i64) -> Value {
    json!({"id": id, "is_bot": false, "first_name": format!("user{id}")})
}

fn chat_of(id: i64) -> Value {
    json!({"id": id, "type": if id > 0 { "private" } else { "supergroup" }})
}

fn message_of(sent: &SentMessage) -> Value {
    json!({"message_id": sent.id, "date": 1, "chat": chat_of(sent.chat), "text": sent.text})
}

fn buttons(body: &Value) -> Result<Vec<(String, String)>, String> {
    let rows = body["reply_markup"]["inline_keyboard"].as_array().into_iter().flatten();
    let read = |button: &Value| {
        let data = button["callback_data"].as_str().filter(|data| (1..=64).contains(&data.len()));
        let found = button["text"].as_str().zip(data).ok_or("BUTTON_DATA_INVALID")?;
        Ok((found.0.into(), found.1.into()))
    };
    rows.filter_map(Value::as_array).flatten().map(read).collect()
}

fn shown(body: &Value) -> Result<String, String> {
    let raw = body["text"].as_str().unwrap_or_default();
    let text = match body["parse_mode"].as_str() {
        None => raw.to_owned(),
        Some("HTML") => read_html(raw).ok_or(format!("can't parse entities in {raw:.200}"))?,
        Some(other) => return Err(format!("this fake cannot check {other}")),
    };
    match text.trim() {
        "" => Err("message text is empty".into()),
        _ if width(&text) > 4096 || raw.len() > 32_768 => Err("message is too long".into()),
        _ => Ok(text),
    }
}

fn read_html(mut rest: &str) -> Option<String> {
    const TAGS: &str = "b i u s a code pre blockquote tg-spoiler";
    let (mut text, mut open) = (String::new(), Vec::new());
    while let Some(at) = rest.find(['<', '>', '&']) {
        text += &rest[..at];
        let (token, after) =
            rest[at..].split_once(if rest[at..].starts_with('&') { ';' } else { '>' })?;
        match token {
            "&lt" => text.push('<'),
            "&gt" => text.push('>'),
            "&amp" => text.push('&'),
            "&quot" => text.push('"'),
            _ if token.starts_with("</") => {
                open.pop().filter(|name| *name == &token[2..]).map(drop)?
            }
            _ => {
                let name = token.strip_prefix('<')?.split(' ').next()?;
                let nests = name != "blockquote" || !open.contains(&name);
                open.push(TAGS.split(' ').find(|known| *known == name && nests)?);
            }
        }
        rest = after;
    }
    open.is_empty().then(|| text + rest)
}
