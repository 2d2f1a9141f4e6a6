//! Serves the script on loopback as a Chat Completions API, so the daemon takes it for any model.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_sys::tasks;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Response, StatusCode};
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::script::{self, ChatMessage, SyncPoint};
use crate::http_server::{self, Handler};

/// Lets someone who is watching see the steps come one by one.
const THINKING_MILLIS: std::ops::Range<u64> = 300..550;

/// An HTTP server that answers as the demo's model.
pub struct ScriptedModel {
    address: SocketAddr,
    sync_points: Arc<SyncState>,
}

struct SyncState {
    interactive: bool,
    reached: watch::Sender<BTreeSet<SyncPoint>>,
    released: watch::Sender<BTreeSet<SyncPoint>>,
}

#[derive(Deserialize)]
struct Request {
    messages: Vec<ChatMessage>,
}

impl ScriptedModel {
    pub async fn start(interactive: bool) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let listener = listener.context("cannot listen on 127.0.0.1 for the scripted model")?;
        let (reached, released) = Default::default();
        let sync_points = Arc::new(SyncState { interactive, reached, released });
        let address = listener.local_addr()?;
        let shared = sync_points.clone();
        let handler: Handler = Arc::new(move |request| Box::pin(route(shared.clone(), request)));
        tasks::spawn(http_server::serve(listener, handler, Default::default()));
        Ok(Self { address, sync_points })
    }

    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub async fn wait_until_reached(&self, sync_point: SyncPoint) {
        wait_for_point(&self.sync_points.reached, sync_point).await;
    }

    pub fn release(&self, sync_point: SyncPoint) {
        self.sync_points.released.send_modify(|sync_points| _ = sync_points.insert(sync_point));
    }
}

async fn route(sync_points: Arc<SyncState>, request: hyper::Request<Incoming>) -> Response<String> {
    let refusal = |status| http_server::response(status, "text/plain", String::new());
    if request.uri().path() != "/v1/chat/completions" {
        return refusal(StatusCode::NOT_FOUND);
    }
    let body = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let Ok(request) = serde_json::from_str(&String::from_utf8_lossy(&body)) else {
        return refusal(StatusCode::BAD_REQUEST);
    };
    http_server::response(StatusCode::OK, "text/event-stream", answer(&sync_points, request).await)
}

async fn answer(sync_points: &SyncState, request: Request) -> String {
    let reply = script::next_reply(&request.messages);
    match reply.sync_point {
        Some(sync_point) => {
            sync_points.reached.send_modify(|sync_points| _ = sync_points.insert(sync_point));
            wait_for_point(&sync_points.released, sync_point).await;
        }
        None if sync_points.interactive => {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(THINKING_MILLIS))).await;
        }
        None => {}
    }
    let mut delta = json!({"role": "assistant", "content": reply.text});
    if let Some((name, arguments)) = &reply.call {
        delta["tool_calls"] = json!([{
            "index": 0,
            "id": format!("call_{}", request.messages.len()),
            "type": "function",
            "function": {"name": name, "arguments": arguments.to_string()},
        }]);
    }
    let finish_reason = if reply.call.is_some() { "tool_calls" } else { "stop" };
    let chunk = json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]});
    format!("data: {chunk}\n\ndata: [DONE]\n\n")
}

async fn wait_for_point(sync_points: &watch::Sender<BTreeSet<SyncPoint>>, sync_point: SyncPoint) {
    _ = sync_points.subscribe().wait_for(|sync_points| sync_points.contains(&sync_point)).await;
}
