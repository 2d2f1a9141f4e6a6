//! Discord's gateway socket: hello, identify, heartbeats, and a session that can be resumed.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;

use super::discord::{Discord, DiscordShared, person};

const HEARTBEAT_MILLIS: u64 = 2000;
const MESSAGE_INTENTS: u64 = 1 << 9 | 1 << 12 | 1 << 15;

/// A gateway session, with the events that a resume replays.
pub struct SocketSession {
    id: String,
    events: Vec<Value>,
}

impl SocketSession {
    pub fn add(&mut self, name: &str, data: &Value) {
        self.events.push(json!({"op": 0, "s": self.events.len() + 1, "t": name, "d": data}));
    }
}

pub async fn accept(listener: TcpListener, shared: Arc<DiscordShared>) {
    while let Ok((stream, _)) = listener.accept().await {
        let refusals = shared.state.lock().unwrap().refusals;
        shared.change(|state| (state.silent, state.refusals) = (false, refusals.saturating_sub(1)));
        if refusals > 0 {
            shared.log.record_call("refused");
            continue;
        }
        tokio::spawn(serve_socket(stream, shared.clone()));
    }
}

async fn serve_socket(stream: TcpStream, shared: Arc<DiscordShared>) -> Option<()> {
    let mut socket = tokio_tungstenite::accept_async(stream).await.ok()?;
    let mut outgoing = vec![json!({"op": 10, "d": {"heartbeat_interval": HEARTBEAT_MILLIS}})];
    // How many of the session's events this socket has had, once it has a session.
    let mut had: Option<usize> = None;
    loop {
        let changed = shared.changed.notified();
        let close = {
            let mut state = shared.state.lock().unwrap();
            if state.silent {
                outgoing.clear();
            } else if let Some((had, session)) = had.as_mut().zip(state.session.as_ref()) {
                outgoing.extend(session.events.iter().skip(*had).cloned());
                *had = session.events.len();
            }
            state.close.take_if(|_| had.is_some())
        };
        if let Some(code) = close {
            return socket
                .close(Some(CloseFrame { code: code.into(), reason: "".into() }))
                .await
                .ok();
        }
        for frame in outgoing.drain(..) {
            socket.send(Message::text(frame.to_string())).await.ok()?;
        }
        let text = tokio::select! {
            () = changed => continue,
            message = socket.next() => match message?.ok()? {
                Message::Text(text) => text,
                Message::Close(Some(frame)) if matches!(u16::from(frame.code), 1000 | 1001) => {
                    shared.change(|state| state.session = None);
                    return None;
                }
                _ => continue,
            },
        };
        let frame: Value = serde_json::from_str(&text).unwrap_or_default();
        let (data, mut state) = (&frame["d"], shared.state.lock().unwrap());
        match frame["op"].as_u64().filter(|_| text.len() <= 4096) {
            Some(1) => outgoing.push(json!({"op": 11})),
            Some(2 | 6) if data["token"] != Discord::TOKEN => {
                (had, state.close) = (Some(0), Some(4004))
            }
            Some(2)
                if data["intents"]
                    .as_u64()
                    .is_some_and(|n| n & MESSAGE_INTENTS == MESSAGE_INTENTS) =>
            {
                shared.log.record_call("identify");
                let mut session =
                    SocketSession { id: fastrand::u64(..).to_string(), events: Vec::new() };
                session.add("READY", &json!({
                    "v": 10, "user": person(Discord::BOT), "guilds": [], "session_id": session.id,
                    "resume_gateway_url": shared.socket_url, "application": {"id": Discord::BOT, "flags": 0},
                }));
                (had, state.session) = (Some(0), Some(session));
            }
            Some(6) => {
                match state.session.as_mut().filter(|session| data["session_id"] == session.id) {
                    Some(session) => {
                        shared.log.record_call("resume");
                        session.add("RESUMED", &json!({}));
                        had = data["seq"].as_u64().map(|seq| seq as usize);
                    }
                    None => outgoing.push(json!({"op": 9, "d": false})),
                }
            }
            _ => shared.log.record_fault(&format!("a bad frame, with op {}", frame["op"])),
        }
    }
}
