//! Serves the script on loopback as a Chat Completions API, so the daemon takes it for any model.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::script::{self, Cue, Message};

/// Lets someone who is watching see the steps come one by one.
const THINKING_MILLIS: std::ops::Range<u64> = 300..550;

pub struct Model {
    address: SocketAddr,
    cues: Arc<Cues>,
}

struct Cues {
    watched: bool,
    reached: watch::Sender<BTreeSet<Cue>>,
    released: watch::Sender<BTreeSet<Cue>>,
}

#[derive(Deserialize)]
struct Request {
    messages: Vec<Message>,
}

impl Model {
    pub async fn start(watched: bool) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let listener = listener.context("cannot listen on 127.0.0.1 for the scripted model")?;
        let (reached, released) = Default::default();
        let cues = Arc::new(Cues { watched, reached, released });
        let address = listener.local_addr()?;
        let routes = Router::new().route("/v1/chat/completions", post(answer));
        tokio::spawn(axum::serve(listener, routes.with_state(cues.clone())).into_future());
        Ok(Self { address, cues })
    }

    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub async fn reaches(&self, cue: Cue) {
        until_it_has(&self.cues.reached, cue).await;
    }

    pub fn release(&self, cue: Cue) {
        self.cues.released.send_modify(|cues| _ = cues.insert(cue));
    }
}

async fn answer(State(cues): State<Arc<Cues>>, Json(request): Json<Request>) -> impl IntoResponse {
    let line = script::next_line(&request.messages);
    match line.cue {
        Some(cue) => {
            cues.reached.send_modify(|cues| _ = cues.insert(cue));
            until_it_has(&cues.released, cue).await;
        }
        None if cues.watched => {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(THINKING_MILLIS))).await;
        }
        None => {}
    }
    let mut delta = json!({"role": "assistant", "content": line.text});
    if let Some((name, arguments)) = &line.call {
        delta["tool_calls"] = json!([{
            "index": 0,
            "id": format!("call_{}", request.messages.len()),
            "type": "function",
            "function": {"name": name, "arguments": arguments.to_string()},
        }]);
    }
    let finish_reason = if line.call.is_some() { "tool_calls" } else { "stop" };
    let chunk = json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]});
    ([(CONTENT_TYPE, "text/event-stream")], format!("data: {chunk}\n\ndata: [DONE]\n\n"))
}

async fn until_it_has(cues: &watch::Sender<BTreeSet<Cue>>, cue: Cue) {
    _ = cues.subscribe().wait_for(|cues| cues.contains(&cue)).await;
}
