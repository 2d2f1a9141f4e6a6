//! Discord's REST API. A user's direct chat has the user's id; `Discord::CHANNEL` is in a guild.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use axum::response::Response;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::discord_socket::{self, SocketSession};
use super::{ApiCall, ChatLog, SentMessage, Server, respond, width};

/// A fake Discord. Dropping it fails the test if the bot broke a documented limit.
pub struct Discord {
    shared: Arc<DiscordShared>,
    _server: Server,
}

#[derive(Default)]
/// What the REST handler and the gateway socket share.
pub(super) struct DiscordShared {
    pub log: ChatLog,
    pub state: Mutex<DiscordState>,
    pub changed: Notify,
    pub socket_url: String,
    address: String,
}

/// The fake's mutable state, with the failures that a test has asked for.
#[derive(Default)]
pub(super) struct DiscordState {
    pub session: Option<SocketSession>,
    /// Closes the socket, or the next to identify, with this code.
    pub close: Option<u16>,
    /// The open socket sends nothing more.
    pub silent: bool,
    /// How many more sockets are dropped as soon as they open.
    pub refusals: usize,
    last_id: u64,
    commands: Value,
    history: Vec<Value>,
    threads: Vec<i64>,
    nonces: HashMap<String, Value>,
    /// Takes the next message, and answers 502 all the same.
    lose_answer: bool,
}

impl Discord {
    pub const TOKEN: &str = "FAKE.discord-token.for-tests";
    pub const BOT: &str = "999";
    pub const BOT_ROLE: &str = "55";
    pub const CHANNEL: i64 = 5000;

    pub fn start() -> Self {
        let server = Server::new();
        let ((rest, address), (sockets, socket)) = (server.listen(), server.listen());
        let shared = Arc::new(DiscordShared {
            address,
            socket_url: format!("ws://{socket}"),
            ..DiscordShared::default()
        });
        server.spawn(discord_socket::accept(sockets, shared.clone()));
        let own = shared.clone();
        server.serve(rest, move |call| std::future::ready(own.answer(&call)));
        Self { shared, _server: server }
    }

    /// The API's base URL, without the version.
    pub fn url(&self) -> String {
        format!("http://{}/api", self.shared.address)
    }

    pub fn say(&self, user: i64, text: &str) -> Value {
        self.post(user, user, json!({"content": text}))
    }

    /// Posts a user's message with these fields, and returns the whole message.
    pub fn post(&self, channel: i64, user: i64, fields: Value) -> Value {
        self.shared.create(channel, person(&user.to_string()), fields)
    }

    /// Sends the bot a file whose content is its name.
    pub fn send_file(&self, user: i64, name: &str) {
        self.post(user, user, json!({"content": "", "attachments": [self.attachment(name)]}));
    }

    #[track_caller]
    pub fn press(&self, user: i64, on: &SentMessage, label: &str) {
        let (_, data) = on.buttons.iter().find(|button| button.0 == label).expect(label);
        let id = self.shared.next_id().to_string();
        let history = self.shared.state.lock().unwrap().history.clone();
        let message =
            history.iter().find(|message| message["id"].as_str() == Some(&on.id.to_string()));
        self.dispatch("INTERACTION_CREATE", json!({
            "id": id, "application_id": Self::BOT, "type": 3, "token": format!("t{id}"), "version": 1,
            "channel_id": on.chat.to_string(), "channel": self.shared.channel(on.chat),
            "user": person(&user.to_string()), "message": message, "entitlements": [], "locale": "en-US",
            "authorizing_integration_owners": {}, "data": {"custom_id": data, "component_type": 2},
        }));
    }

    /// Picks a registered command from the menu in a direct chat, and fills in its option.
    #[track_caller]
    pub fn use_command(&self, user: i64, name: &str, value: &str) {
        let commands = || self.shared.state.lock().unwrap().commands.clone();
        crate::support::eventually("commands to be registered", || commands().is_array());
        let commands = commands();
        let command =
            commands.as_array().unwrap().iter().find(|it| it["name"] == name).expect(name);
        let option = json!({"type": 3, "name": command["options"][0]["name"].as_str().unwrap(), "value": value});
        let id = self.shared.next_id().to_string();
        self.dispatch(
            "INTERACTION_CREATE",
            json!({
                "id": id, "type": 2, "token": format!("t{id}"), "channel_id": user.to_string(),
                "user": person(&user.to_string()), "data": {"name": name, "options": [option]},
            }),
        );
    }

    /// A file whose content is its name, as a message lists it.
    pub fn attachment(&self, name: &str) -> Value {
        let url = format!("http://{}/attachments/{name}", self.shared.address);
        json!({"id": "1", "filename": name, "url": url})
    }

    pub fn dispatch(&self, name: &str, data: Value) {
        self.shared.dispatch(name, data);
    }

    pub fn close(&self, code: u16) {
        self.shared.change(|state| state.close = Some(code));
    }

    /// Closes the socket, and fails so many attempts to open another.
    pub fn go_down(&self, attempts: usize) {
        self.shared.change(|state| (state.close, state.refusals) = (Some(4000), attempts));
    }

    pub fn go_silent(&self) {
        self.shared.change(|state| state.silent = true);
    }

    /// Expires the session as a long absence does: the bot cannot resume, and nothing is replayed.
    pub fn forget_session(&self) {
        self.shared.change(|state| state.session = None);
    }

    pub fn lose_next_answer(&self) {
        self.shared.change(|state| state.lose_answer = true);
    }
}

impl Deref for Discord {
    type Target = ChatLog;

    fn deref(&self) -> &ChatLog {
        &self.shared.log
    }
}

impl Drop for Discord {
    fn drop(&mut self) {
        self.assert_no_faults();
    }
}

impl DiscordShared {
    pub fn change(&self, change: impl FnOnce(&mut DiscordState)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_waiters();
    }

    fn next_id(&self) -> u64 {
        let now = (UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 - 1_420_070_400_000) << 22;
        let mut state = self.state.lock().unwrap();
        state.last_id = now.max(state.last_id + 1);
        state.last_id
    }

    fn dispatch(&self, name: &str, data: Value) {
        self.change(|state| state.session.iter_mut().for_each(|session| session.add(name, &data)));
    }

    fn create(&self, channel: i64, author: Value, fields: Value) -> Value {
        let mentioned = fields["content"].as_str().is_some_and(|text| text.contains("<@999>"));
        let mut message = json!({
            "id": self.next_id().to_string(), "channel_id": channel.to_string(), "author": author, "type": 0,
            "timestamp": "2026-01-01T00:00:00Z", "attachments": [], "embeds": [], "mention_roles": [],
            "mentions": Vec::from_iter(mentioned.then(|| person(Discord::BOT))),
            "channel_type": self.channel(channel)["type"],
        });
        message.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.state.lock().unwrap().history.push(message.clone());
        if channel >= Discord::CHANNEL {
            message["guild_id"] = "77".into();
        }
        self.dispatch("MESSAGE_CREATE", message.clone());
        message
    }

    fn channel(&self, id: i64) -> Value {
        let mut channel = match id {
            Discord::CHANNEL => {
                json!({"type": 0, "name": "general", "guild_id": "77", "parent_id": "76"})
            }
            ..Discord::CHANNEL => json!({"type": 1, "recipients": [person(&id.to_string())]}),
            _ if !self.state.lock().unwrap().threads.contains(&id) => return Value::Null,
            _ => json!({"type": 11, "name": "thread", "guild_id": "77", "parent_id": "5000"}),
        };
        channel["id"] = id.to_string().into();
        channel
    }

    fn answer(&self, call: &ApiCall) -> Response {
        if let Some(name) = call.uri.path().strip_prefix("/attachments/") {
            if !call.header("authorization").is_empty() {
                self.log.record_fault("the token was sent along for a file");
            }
            return Response::new(name.to_owned().into());
        }
        let path = Vec::from_iter(call.uri.path().trim_start_matches("/api/v10/").split('/'));
        let is_callback = path[0] == "interactions";
        self.log.record_call(if is_callback { "callback" } else { path[path.len() - 1] });
        if !is_callback && call.header("authorization") != format!("Bot {}", Discord::TOKEN) {
            return respond(401, &json!({"message": "401: Unauthorized", "code": 0}));
        }
        let bucket = format!("{} {}", call.method, path[..path.len().min(3)].join("/"));
        let Some(left) =
            self.log.take_rate_limit("", 50).and_then(|_| self.log.take_rate_limit(&bucket, 3))
        else {
            self.log.record_call("429");
            let mut response = respond(
                429,
                &json!({"message": "You are being rate limited.", "retry_after": 1.0, "global": false}),
            );
            response.headers_mut().insert("retry-after", 1.into());
            return response;
        };
        let mut response = match self.execute(call, &path) {
            Ok(Value::Null) => respond(404, &json!({"message": "Unknown Channel", "code": 10003})),
            Ok(Value::Bool(false)) => respond(502, &json!({})),
            Ok(Value::Bool(true)) => Response::builder().status(204).body("".into()).unwrap(),
            Ok(result) => respond(200, &result),
            Err(fault) => {
                self.log.record_fault(fault);
                respond(400, &json!({"message": fault, "code": 50035}))
            }
        };
        for (name, value) in [
            ("x-ratelimit-limit", 3),
            ("x-ratelimit-remaining", left),
            ("x-ratelimit-reset-after", 1),
        ] {
            response.headers_mut().insert(name, value.into());
        }
        response
    }

    fn execute(&self, call: &ApiCall, path: &[&str]) -> Result<Value, &'static str> {
        if !call.header("user-agent").starts_with("DiscordBot (") {
            return Err("the User-Agent is not a bot's");
        }
        let number = |text: &str| text.parse::<i64>().map_err(|_| "not an id");
        Ok(match (call.method.as_str(), path) {
            ("GET", ["gateway", "bot"]) => json!({
                "url": self.socket_url, "shards": 1,
                "session_start_limit": {"total": 1000, "remaining": 999, "reset_after": 1000, "max_concurrency": 1},
            }),
            ("GET", ["applications", "@me"]) => json!({"id": Discord::BOT}),
            ("PUT", ["applications", Discord::BOT, "commands"]) => {
                check_commands(&call.body)?;
                self.state.lock().unwrap().commands = call.body.clone();
                call.body.clone()
            }
            ("GET", ["guilds", "77", "roles"]) => json!([
                {"id": "54", "name": "staff"},
                {"id": Discord::BOT_ROLE, "managed": true, "tags": {"bot_id": Discord::BOT}},
            ]),
            ("POST", ["users", "@me", "channels"]) => {
                self.channel(number(call.body["recipient_id"].as_str().unwrap_or_default())?)
            }
            ("GET", ["channels", id]) => self.channel(number(id)?),
            ("GET", ["channels", id, "messages"]) => {
                let after = call.uri.query().and_then(|query| query.split("after=").nth(1));
                let after = number(after.unwrap_or("0"))?;
                let history = self.state.lock().unwrap().history.clone().into_iter();
                let wanted = |m: &Value| {
                    m["channel_id"] == *id && number(m["id"].as_str().unwrap()) > Ok(after)
                };
                Vec::from_iter(history.filter(wanted).take(100)).into_iter().rev().collect()
            }
            ("POST", ["channels", id, "messages"]) => self.send(number(id)?, call)?,
            ("PATCH", ["channels", channel, "messages", id]) => {
                let (text, buttons) = (check(&call.body)?, buttons(&call.body)?);
                let edited = self.log.edit(number(id)? as u64, |sent| {
                    sent.text = text.map_or(sent.text.clone(), Into::into);
                    sent.buttons = buttons;
                });
                json!({"id": id, "channel_id": channel, "content": edited.ok_or("Unknown Message")?.text})
            }
            ("POST", ["channels", _, "messages", id, "threads"]) => {
                self.state.lock().unwrap().threads.push(number(id)?);
                self.channel(number(id)?)
            }
            ("POST", ["channels", _, "typing"] | ["interactions", _, _, "callback"]) => true.into(),
            _ => return Err("no such route"),
        })
    }

    fn send(&self, chat: i64, ApiCall { body, file, .. }: &ApiCall) -> Result<Value, &'static str> {
        let (text, buttons) = (check(body)?.unwrap_or_default(), buttons(body)?);
        let nonce = body["nonce"].as_str().filter(|_| body["enforce_nonce"] == true);
        if text.trim().is_empty() && file.is_none() {
            return Err("Cannot send an empty message");
        } else if nonce.is_some_and(|nonce| nonce.len() > 25) {
            return Err("the nonce is too long");
        } else if self.channel(chat).is_null() {
            return Ok(Value::Null);
        } else if let Some(earlier) =
            nonce.and_then(|n| self.state.lock().unwrap().nonces.get(n).cloned())
        {
            return Ok(earlier);
        }
        let message = self.create(chat, person(Discord::BOT), json!({"content": text}));
        let id = message["id"].as_str().unwrap().parse().unwrap();
        let (text, markup, file) = (text.into(), text.into(), file.clone());
        self.log.add(SentMessage {
            id,
            chat,
            text,
            markup,
            buttons,
            file,
            ..SentMessage::default()
        });
        let mut state = self.state.lock().unwrap();
        state.nonces.extend(nonce.map(|nonce| (nonce.to_owned(), message.clone())));
        Ok(if std::mem::take(&mut state.lose_answer) { false.into() } else { message })
    }
}

pub(super) fn person(id: &str) -> Value {
    json!({"id": id, "username": format!("user{id}"), "discriminator": "0", "bot": id == Discord::BOT})
}

fn check_commands(commands: &Value) -> Result<(), &'static str> {
    let commands = commands.as_array().filter(|list| list.len() <= 100).ok_or("a bad list")?;
    let options = commands.iter().filter_map(|command| command["options"].as_array()).flatten();
    let is_valid = |it: &Value| {
        let text =
            |key: &str, most| it[key].as_str().filter(|text| (1..=most).contains(&width(text)));
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_lowercase());
        text("name", 32).is_some_and(is_name) && text("description", 100).is_some()
    };
    commands.iter().chain(options).all(is_valid).then_some(()).ok_or("a bad command")
}

fn check(body: &Value) -> Result<Option<&str>, &'static str> {
    match body["content"].as_str() {
        Some(text) if width(text) > 2000 => Err("Must be 2000 or fewer in length."),
        _ if body["allowed_mentions"]["parse"] != json!([]) => {
            Err("this message could ping people")
        }
        text => Ok(text),
    }
}

fn buttons(body: &Value) -> Result<Vec<(String, String)>, &'static str> {
    let mut found = Vec::new();
    for row in body["components"].as_array().into_iter().flatten() {
        for button in
            row["components"].as_array().filter(|row| row.len() <= 5).ok_or("a bad row")?
        {
            let field =
                |name, most| button[name].as_str().filter(|text| (1..=most).contains(&width(text)));
            let (label, data) =
                field("label", 80).zip(field("custom_id", 100)).ok_or("a bad button")?;
            found.push((label.into(), data.into()));
        }
    }
    Ok(found)
}
