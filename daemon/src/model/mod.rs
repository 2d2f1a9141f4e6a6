//! Talking to models: where a request goes, one attempt at it, and whether to try again.
//!
//! A dialect (`chat/`) is pure: it renders a request and assembles the bytes of a reply.

mod backoff;
mod calls;
mod chat;
mod clients;
mod endpoint;
mod failure;
mod json;
mod probe;
mod providers;
mod refusal;
mod routing;
mod sse;

use std::time::Duration;

use hermes_proto::history::{AssistantMessage, Message};
use hermes_proto::subagent::Tokens;
use reqwest::Response;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use tokio::time::{Instant, timeout, timeout_at};

pub use self::backoff::Backoff;
use self::chat::Assembler;
use self::clients::Clients;
pub use self::endpoint::Endpoint;
pub use self::failure::Failure;
use self::failure::Kind;
pub use self::probe::providers;
pub use self::routing::Choice;
use crate::epoch::Epoch;

const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// How long to wait for what is only nice to have: usage, an error's text, a reusable connection.
const TAIL_WAIT: Duration = Duration::from_secs(2);
const BYTES_PER_TOKEN: usize = 4;

pub struct Models {
    clients: Clients,
}

#[derive(Debug, PartialEq)]
pub struct Reply {
    /// Always safe to store and to send back.
    pub message: AssistantMessage,
    pub tokens: Tokens,
}

impl Models {
    pub fn new() -> Self {
        Self { clients: Clients::default() }
    }

    /// Makes one attempt. Dropping the future cancels it.
    pub async fn complete(
        &self,
        endpoint: &Endpoint,
        epoch: &Epoch,
        history: &[Message],
        on_text: &(dyn Fn(&str) + Send + Sync),
    ) -> Result<Reply, Failure> {
        let attempt = async {
            let body = chat::render(endpoint, epoch, history)?;
            let assembler = Assembler::new(endpoint.origin(&epoch.model), body.len());
            let response = self.send(endpoint, body).await?;
            receive(response, assembler, endpoint.idle_timeout, on_text).await?.finish(history)
        };
        attempt.await.map_err(|failure| failure.explained(endpoint, &epoch.model))
    }

    async fn send(&self, endpoint: &Endpoint, body: Vec<u8>) -> Result<Response, Failure> {
        let mut request = self
            .clients
            .get(endpoint)?
            .post(endpoint.url.join(chat::PATH))
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "text/event-stream, application/json")
            .body(body);
        if let Some(key) = endpoint.key() {
            request = request.bearer_auth(key);
        }
        let mut response = timeout(endpoint.idle_timeout, request.send())
            .await
            .map_err(|_| Failure::silence(endpoint.idle_timeout))?
            .map_err(Failure::unreachable)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let body = read_tail(&mut response).await;
        Err(refusal::of_response(response.status(), response.headers(), &body))
    }
}

async fn receive(
    mut response: Response,
    mut assembler: Assembler,
    idle_timeout: Duration,
    on_text: &(dyn Fn(&str) + Send + Sync),
) -> Result<Assembler, Failure> {
    let mut deadline = Instant::now() + idle_timeout;
    let mut progress = 0;
    while !assembler.is_done() {
        match timeout_at(deadline, response.chunk()).await {
            Ok(Ok(Some(bytes))) => assembler.feed(&bytes, on_text)?,
            Ok(Ok(None)) => {
                assembler.end_of_stream(on_text)?;
                return Ok(assembler);
            }
            _ if assembler.is_whole() => return Ok(assembler),
            Ok(Err(error)) => {
                let cause = failure::root_cause(error);
                return Err(Failure::new(Kind::Broken, format!("the reply broke off: {cause}")));
            }
            Err(_) => return Err(Failure::silence(idle_timeout)),
        }
        // Keep-alives do not count, or a gateway with a dead model behind it would hold us for ever.
        if assembler.progress() > progress {
            progress = assembler.progress();
            deadline = Instant::now() + idle_timeout;
        }
        if assembler.is_whole() {
            deadline = deadline.min(Instant::now() + TAIL_WAIT);
        }
    }
    // A connection is used again only if its body was read to the end.
    tokio::spawn(async move { read_tail(&mut response).await });
    Ok(assembler)
}

async fn read_tail(response: &mut Response) -> Vec<u8> {
    let deadline = Instant::now() + TAIL_WAIT;
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BYTES
        && let Ok(Ok(Some(bytes))) = timeout_at(deadline, response.chunk()).await
    {
        body.extend_from_slice(&bytes);
    }
    body
}
