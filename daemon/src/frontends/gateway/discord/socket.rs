//! Discord's gateway socket: identifies or resumes, sends heartbeats, and detects a dead connection.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use hermes_proto::hint::HERMES;
use hermes_proto::methods::LinkState;
use reqwest::{Method, StatusCode, Upgraded};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::{Discord, PLATFORM};
use crate::frontends::gateway::bot::PlatformError;
use crate::frontends::gateway::http::{self, CALL_TIMEOUT};
use crate::frontends::gateway::rate_limit::Backoff;
use crate::frontends::gateway::state::{GatewayState, retry_until_ok};

/// The intents ask for guilds, their messages, direct messages, and the content of messages.
const INTENTS: u32 = 1 | 1 << 9 | 1 << 12 | 1 << 15;
/// Discord resets the token of a bot that uses up its day's identifies.
const SPARE_IDENTIFIES: u64 = 20;
/// A connection that has lasted this long counts as healthy.
const STABLE_AFTER: Duration = Duration::from_secs(30);

type Socket = WebSocketStream<Upgraded>;

/// The place in Discord's event stream from which this daemon, or the next, can resume.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ResumePoint {
    session_id: String,
    url: String,
    seq: u64,
    pub bot_id: String,
    bot_name: String,
}

/// One event from Discord's socket.
pub struct Dispatch {
    pub name: String,
    pub data: Value,
    /// Where to resume once this event has been handled.
    pub resume_point: ResumePoint,
}

#[derive(Deserialize)]
struct Frame<'a> {
    op: u8,
    s: Option<u64>,
    t: Option<String>,
    /// The payload stays unparsed, since most events are irrelevant and some are large.
    #[serde(borrow)]
    d: Option<&'a RawValue>,
}

struct SocketClient<'a> {
    discord: &'a Discord,
    gateway: &'a GatewayState,
    dispatches: UnboundedSender<Dispatch>,
    resume_point: Option<ResumePoint>,
    /// The number of consecutive connections that failed before any event arrived.
    failures: u32,
}

/// Reconnects until it meets a fatal error, which it returns.
pub async fn keep_open(
    discord: &Discord,
    gateway: &GatewayState,
    dispatches: UnboundedSender<Dispatch>,
) -> String {
    let saved =
        retry_until_ok(|| gateway.api.chats().stream_position(discord.position_key())).await;
    let resume_point = saved.and_then(|saved| serde_json::from_value(saved).ok());
    let mut client = SocketClient { discord, gateway, dispatches, resume_point, failures: 0 };
    let mut backoff = Backoff::default();
    loop {
        let began = Instant::now();
        client.failures += 1;
        let Err(error) = client.run_connection().await;
        if let PlatformError::Fatal(cause) = error {
            return cause;
        }
        gateway.report(PLATFORM, Some(LinkState::Retrying), &error.to_string());
        if client.failures == 0 && began.elapsed() > STABLE_AFTER {
            backoff = Backoff::default();
        }
        // The host to resume at may be gone for good. The session is kept: it may be we who are offline.
        if client.failures >= 3
            && client.resume_point.is_some()
            && let Ok(url) = client.first_url().await
            && let Some(resume_point) = &mut client.resume_point
        {
            resume_point.url = url;
        }
        backoff.after(&error).await;
    }
}

impl SocketClient<'_> {
    /// The socket is dropped without a closing frame, which leaves the session open to resume.
    async fn run_connection(&mut self) -> Result<std::convert::Infallible, PlatformError> {
        let url = match &self.resume_point {
            Some(resume_point) => resume_point.url.clone(),
            None => self.first_url().await?,
        };
        let socket = timeout(CALL_TIMEOUT, self.connect(&url)).await;
        let mut socket =
            socket.map_err(|_| transient("Discord's socket did not open in time"))??;
        let (mut interval, mut answered) = (None, true);
        let mut next_heartbeat = Instant::now() + CALL_TIMEOUT;
        loop {
            let message = tokio::select! {
                biased;
                message = socket.next() => message,
                () = tokio::time::sleep_until(next_heartbeat) => {
                    let interval = interval.filter(|_| answered);
                    let silent = || transient("Discord stopped answering heartbeats");
                    (next_heartbeat, answered) = (Instant::now() + interval.ok_or_else(silent)?, false);
                    self.heartbeat(&mut socket).await?;
                    continue;
                }
            };
            let text = match message {
                Some(Ok(Message::Text(text))) => text,
                Some(Ok(Message::Close(frame))) => {
                    return Err(self.closed(frame.map_or(1005, |frame| frame.code.into())));
                }
                Some(Ok(_)) => continue,
                Some(Err(_)) | None => return Err(transient("the connection to Discord was lost")),
            };
            let Ok(frame) = serde_json::from_str::<Frame>(&text) else {
                tracing::warn!("discord: skipping a frame that cannot be read");
                continue;
            };
            let data = || frame.d.map_or(Value::Null, |raw| http::parse(raw.get().as_bytes()));
            match frame.op {
                0 => self.dispatch(frame.t.as_deref().unwrap_or_default(), frame.s, data, &url),
                1 => self.heartbeat(&mut socket).await?,
                7 => return Err(transient("Discord asked for a new connection")),
                9 => {
                    self.resume_point.take_if(|_| data() != true);
                    return Err(transient("Discord ended the session"));
                }
                10 => {
                    let millis = data()["heartbeat_interval"].as_u64().unwrap_or(41_250);
                    let every = *interval.insert(Duration::from_millis(millis.clamp(100, 600_000)));
                    next_heartbeat = Instant::now() + every.mul_f64(fastrand::f64());
                    send(&mut socket, self.greeting()).await?;
                }
                11 => answered = true,
                _ => {}
            }
        }
    }

    fn dispatch(&mut self, name: &str, seq: Option<u64>, data: impl Fn() -> Value, url: &str) {
        if name == "READY" {
            let ready = data();
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            self.resume_point = Some(ResumePoint {
                session_id: text(&ready["session_id"]),
                url: ready["resume_gateway_url"].as_str().unwrap_or(url).into(),
                seq: 0,
                bot_id: text(&ready["user"]["id"]),
                bot_name: text(&ready["user"]["username"]),
            });
        }
        let Some(resume_point) = &mut self.resume_point else { return };
        resume_point.seq = seq.unwrap_or(resume_point.seq);
        if matches!(name, "READY" | "RESUMED") {
            self.failures = 0;
            self.gateway.connected(PLATFORM, &resume_point.bot_name);
        }
        if matches!(
            name,
            "READY" | "RESUMED" | "GUILD_CREATE" | "MESSAGE_CREATE" | "INTERACTION_CREATE"
        ) {
            let _ = self.dispatches.send(Dispatch {
                name: name.into(),
                data: data(),
                resume_point: resume_point.clone(),
            });
        }
    }

    fn greeting(&self) -> Value {
        let token = &self.discord.token;
        match &self.resume_point {
            Some(ResumePoint { session_id, seq, .. }) => {
                json!({"op": 6, "d": {"token": token, "session_id": session_id, "seq": seq}})
            }
            None => {
                let properties = json!({"os": "linux", "browser": "hermes", "device": "hermes"});
                json!({"op": 2, "d": {"token": token, "intents": INTENTS, "properties": properties}})
            }
        }
    }

    async fn heartbeat(&self, socket: &mut Socket) -> Result<(), PlatformError> {
        send(
            socket,
            json!({"op": 1, "d": self.resume_point.as_ref().map(|resume_point| resume_point.seq)}),
        )
        .await
    }

    fn closed(&mut self, code: u16) -> PlatformError {
        self.resume_point.take_if(|_| matches!(code, 1000 | 1001 | 4003 | 4007 | 4009));
        match code {
            4004 => PlatformError::token_refused(PLATFORM),
            4014 => PlatformError::Fatal(format!(
                "the bot lacks the Message Content intent; turn it on under Bot in Discord's \
                 developer portal, and run `{HERMES} gateway restart`"
            )),
            4010..=4013 => PlatformError::Fatal(format!(
                "Discord refused the connection for good (code {code}: sharding, version or intents)"
            )),
            _ => PlatformError::Transient(format!("Discord closed the connection (code {code})")),
        }
    }

    async fn first_url(&self) -> Result<String, PlatformError> {
        let offer = self.discord.rest.call(Method::GET, "/gateway/bot", None).await?;
        let limit = &offer["session_start_limit"];
        if limit["remaining"].as_u64().is_some_and(|left| left < SPARE_IDENTIFIES) {
            return Err(PlatformError::rate_limited(
                limit["reset_after"].as_f64().map(|millis| millis / 1000.0),
            ));
        }
        let url = self.discord.gateway_url.as_deref().or(offer["url"].as_str());
        url.map(str::to_owned).ok_or_else(|| transient("Discord named no socket to connect to"))
    }

    /// The HTTP client opens it, so that it has the same proxy and the same trust in certificates.
    async fn connect(&self, url: &str) -> Result<Socket, PlatformError> {
        let wrong = |_| transient("the URL of Discord's socket is not a ws:// or wss:// URL");
        let mut url = reqwest::Url::parse(&url.replacen("ws", "http", 1)).map_err(wrong)?;
        url.set_query(Some("v=10&encoding=json"));
        let http = &self.discord.rest.http;
        let request = http.client().get(url).header("connection", "Upgrade");
        let request = request.header("upgrade", "websocket").header("sec-websocket-version", "13");
        let response = http.send(request.header("sec-websocket-key", generate_key())).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(PlatformError::Transient(format!(
                "Discord's socket answered {}",
                response.status()
            )));
        }
        let stream =
            response.upgrade().await.map_err(|_| transient("Discord's socket did not open"))?;
        let config = WebSocketConfig::default().read_buffer_size(16 << 10);
        Ok(WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await)
    }
}

async fn send(socket: &mut Socket, frame: Value) -> Result<(), PlatformError> {
    match timeout(CALL_TIMEOUT, socket.send(Message::text(frame.to_string()))).await {
        Ok(Ok(())) => Ok(()),
        _ => Err(transient("the connection to Discord was lost")),
    }
}

fn transient(cause: &str) -> PlatformError {
    PlatformError::Transient(cause.into())
}
