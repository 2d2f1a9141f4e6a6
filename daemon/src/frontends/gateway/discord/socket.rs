//! Discord's gateway socket: identify or resume, beat, and notice a link that has gone silent.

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
use crate::frontends::gateway::bot::Fault;
use crate::frontends::gateway::desk::{Desk, insist};
use crate::frontends::gateway::http::{self, CALL_TIMEOUT};
use crate::frontends::gateway::pace::Backoff;

/// Guilds, their messages, direct messages, and the content of messages.
const INTENTS: u32 = 1 | 1 << 9 | 1 << 12 | 1 << 15;
/// Discord resets the token of a bot that uses up its day's identifies.
const SPARE_IDENTIFIES: u64 = 20;
/// A connection that has lasted this long was a good one.
const STEADY: Duration = Duration::from_secs(30);

type Socket = WebSocketStream<Upgraded>;

/// All that is needed to resume, also in the next daemon.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Place {
    session_id: String,
    url: String,
    seq: u64,
    pub bot_id: String,
    bot_name: String,
}

pub struct Dispatch {
    pub name: String,
    pub data: Value,
    /// Just after this event.
    pub place: Place,
}

#[derive(Deserialize)]
struct Frame<'a> {
    op: u8,
    s: Option<u64>,
    t: Option<String>,
    /// Most events are of no concern, and some are large.
    #[serde(borrow)]
    d: Option<&'a RawValue>,
}

struct Link<'a> {
    discord: &'a Discord,
    desk: &'a Desk,
    dispatches: UnboundedSender<Dispatch>,
    place: Option<Place>,
    /// Connections in a row that never got as far as events.
    failures: u32,
}

/// Returns why it has given up.
pub async fn keep_open(
    discord: &Discord,
    desk: &Desk,
    dispatches: UnboundedSender<Dispatch>,
) -> String {
    let note = insist(|| desk.api.chats().stream_position(discord.note_key())).await;
    let place = note.and_then(|note| serde_json::from_value(note).ok());
    let mut link = Link { discord, desk, dispatches, place, failures: 0 };
    let mut backoff = Backoff::default();
    loop {
        let began = Instant::now();
        link.failures += 1;
        let Err(fault) = link.converse().await;
        if let Fault::Fatal(cause) = fault {
            return cause;
        }
        desk.report(PLATFORM, Some(LinkState::Retrying), &fault.to_string());
        if link.failures == 0 && began.elapsed() > STEADY {
            backoff = Backoff::default();
        }
        // The host to resume at may be gone for good. The session is kept: it may be we who are offline.
        if link.failures >= 3
            && link.place.is_some()
            && let Ok(url) = link.first_url().await
            && let Some(place) = &mut link.place
        {
            place.url = url;
        }
        backoff.after(&fault).await;
    }
}

impl Link<'_> {
    /// The socket is dropped without a closing frame, which leaves the session open to resume.
    async fn converse(&mut self) -> Result<std::convert::Infallible, Fault> {
        let url = match &self.place {
            Some(place) => place.url.clone(),
            None => self.first_url().await?,
        };
        let socket = timeout(CALL_TIMEOUT, self.connect(&url)).await;
        let mut socket = socket.map_err(|_| passing("Discord's socket did not open in time"))??;
        let (mut interval, mut answered) = (None, true);
        let mut next_beat = Instant::now() + CALL_TIMEOUT;
        loop {
            let message = tokio::select! {
                biased;
                message = socket.next() => message,
                () = tokio::time::sleep_until(next_beat) => {
                    let interval = interval.filter(|_| answered);
                    let silent = || passing("Discord stopped answering heartbeats");
                    (next_beat, answered) = (Instant::now() + interval.ok_or_else(silent)?, false);
                    self.beat(&mut socket).await?;
                    continue;
                }
            };
            let text = match message {
                Some(Ok(Message::Text(text))) => text,
                Some(Ok(Message::Close(frame))) => {
                    return Err(self.closed(frame.map_or(1005, |frame| frame.code.into())));
                }
                Some(Ok(_)) => continue,
                Some(Err(_)) | None => return Err(passing("the connection to Discord was lost")),
            };
            let Ok(frame) = serde_json::from_str::<Frame>(&text) else {
                tracing::warn!("discord: skipping a frame that cannot be read");
                continue;
            };
            let data = || frame.d.map_or(Value::Null, |raw| http::parse(raw.get().as_bytes()));
            match frame.op {
                0 => self.dispatch(frame.t.as_deref().unwrap_or_default(), frame.s, data, &url),
                1 => self.beat(&mut socket).await?,
                7 => return Err(passing("Discord asked for a new connection")),
                9 => {
                    self.place.take_if(|_| data() != true);
                    return Err(passing("Discord ended the session"));
                }
                10 => {
                    let millis = data()["heartbeat_interval"].as_u64().unwrap_or(41_250);
                    let every = *interval.insert(Duration::from_millis(millis.clamp(100, 600_000)));
                    next_beat = Instant::now() + every.mul_f64(fastrand::f64());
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
            self.place = Some(Place {
                session_id: text(&ready["session_id"]),
                url: ready["resume_gateway_url"].as_str().unwrap_or(url).into(),
                seq: 0,
                bot_id: text(&ready["user"]["id"]),
                bot_name: text(&ready["user"]["username"]),
            });
        }
        let Some(place) = &mut self.place else { return };
        place.seq = seq.unwrap_or(place.seq);
        if matches!(name, "READY" | "RESUMED") {
            self.failures = 0;
            self.desk.connected(PLATFORM, &place.bot_name);
        }
        if matches!(name, "READY" | "MESSAGE_CREATE" | "INTERACTION_CREATE") {
            let _ = self.dispatches.send(Dispatch {
                name: name.into(),
                data: data(),
                place: place.clone(),
            });
        }
    }

    fn greeting(&self) -> Value {
        let token = &self.discord.token;
        match &self.place {
            Some(Place { session_id, seq, .. }) => {
                json!({"op": 6, "d": {"token": token, "session_id": session_id, "seq": seq}})
            }
            None => {
                let properties = json!({"os": "linux", "browser": "hermes", "device": "hermes"});
                json!({"op": 2, "d": {"token": token, "intents": INTENTS, "properties": properties}})
            }
        }
    }

    async fn beat(&self, socket: &mut Socket) -> Result<(), Fault> {
        send(socket, json!({"op": 1, "d": self.place.as_ref().map(|place| place.seq)})).await
    }

    fn closed(&mut self, code: u16) -> Fault {
        self.place.take_if(|_| matches!(code, 1000 | 1001 | 4003 | 4007 | 4009));
        match code {
            4004 => Fault::token_refused(PLATFORM),
            4014 => Fault::Fatal(format!(
                "the bot lacks the Message Content intent; turn it on under Bot in Discord's \
                 developer portal, and run `{HERMES} gateway restart`"
            )),
            4010..=4013 => Fault::Fatal(format!(
                "Discord refused the connection for good (code {code}: sharding, version or intents)"
            )),
            _ => Fault::Passing(format!("Discord closed the connection (code {code})")),
        }
    }

    async fn first_url(&self) -> Result<String, Fault> {
        let offer = self.discord.rest.call(Method::GET, "/gateway/bot", None).await?;
        let limit = &offer["session_start_limit"];
        if limit["remaining"].as_u64().is_some_and(|left| left < SPARE_IDENTIFIES) {
            return Err(Fault::limited(
                limit["reset_after"].as_f64().map(|millis| millis / 1000.0),
            ));
        }
        let url = self.discord.gateway_url.as_deref().or(offer["url"].as_str());
        url.map(str::to_owned).ok_or_else(|| passing("Discord named no socket to connect to"))
    }

    /// The HTTP client opens it, so that it has the same proxy and the same trust in certificates.
    async fn connect(&self, url: &str) -> Result<Socket, Fault> {
        let wrong = |_| passing("the URL of Discord's socket is not a ws:// or wss:// URL");
        let mut url = reqwest::Url::parse(&url.replacen("ws", "http", 1)).map_err(wrong)?;
        url.set_query(Some("v=10&encoding=json"));
        let http = &self.discord.rest.http;
        let request = http.client().get(url).header("connection", "Upgrade");
        let request = request.header("upgrade", "websocket").header("sec-websocket-version", "13");
        let response = http.send(request.header("sec-websocket-key", generate_key())).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(Fault::Passing(format!("Discord's socket answered {}", response.status())));
        }
        let stream =
            response.upgrade().await.map_err(|_| passing("Discord's socket did not open"))?;
        let config = WebSocketConfig::default().read_buffer_size(16 << 10);
        Ok(WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await)
    }
}

async fn send(socket: &mut Socket, frame: Value) -> Result<(), Fault> {
    match timeout(CALL_TIMEOUT, socket.send(Message::text(frame.to_string()))).await {
        Ok(Ok(())) => Ok(()),
        _ => Err(passing("the connection to Discord was lost")),
    }
}

fn passing(cause: &str) -> Fault {
    Fault::Passing(cause.into())
}
