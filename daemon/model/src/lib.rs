//! Talking to models: where a request goes, what it costs, one attempt at it, and whether to try again.
//! It must not know of the journal, backends, tools or sessions.
//!
//! A dialect (`chat/`, `responses/`, `messages/`, `gemini/`, `ollama/`) renders a `RequestView` of the
//! history, and reads the events of a reply.

mod assemble;
mod backoff;
mod base_url;
mod body;
mod calls;
pub mod catalog;
mod chat;
mod clients;
mod dialect;
mod endpoint;
mod error_response;
mod failure;
mod fallback;
mod family;
mod gemini;
mod json;
mod key;
mod layout;
mod learned_limits;
mod limiter;
mod listing;
mod messages;
mod ollama;
mod price;
mod probe;
mod providers;
mod responses;
mod routing;
mod sse;
mod text_call;
mod thinking;
mod usage;
mod view;

use std::borrow::Cow;
use std::time::Duration;

use hermes_core::epoch::Epoch;
use hermes_core::step::{ModelChoice, ReplyFlaw};
use hermes_home::Home;
use hermes_proto::history::{AssistantMessage, Message, ProviderData};
use hermes_proto::subagent::Tokens;
use hermes_sys::tasks;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Body, Response};
use tokio::time::{Instant, timeout, timeout_at};

use self::assemble::{Assembler, DialectReader};
pub use self::backoff::Backoff;
use self::chat::ChatReader;
use self::clients::Clients;
use self::dialect::Dialect;
pub use self::endpoint::Endpoint;
pub use self::failure::Failure;
use self::failure::FailureKind;
pub use self::fallback::Fallbacks;
pub use self::json::replace_lone_surrogates;
use self::key::KeyCache;
use self::learned_limits::LearnedLimits;
use self::limiter::Limiter;
pub use self::limiter::Permit;
use self::listing::Listings;
use self::ollama::OllamaServers;
pub use self::price::Price;
pub use self::probe::providers;
pub use self::providers::PROVIDERS;
use self::view::{DOWNGRADES_FIELD, RequestView};

const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// How long to wait for what is only nice to have: usage, an error's text, a reusable connection.
const TAIL_TIMEOUT: Duration = Duration::from_secs(2);
/// A stream that sends only keep-alives gets this many times as long as a silent one.
const KEEP_ALIVE_FACTOR: u32 = 6;
const MAX_CAP_CHANGES: u32 = 6;
const BYTES_PER_TOKEN: usize = 4;
/// What an image costs, in bytes of text.
pub const IMAGE_WEIGHT: usize = 1500 * BYTES_PER_TOKEN;

/// The daemon's client for all model servers, with the connections, rate limits and caches that
/// agents share.
pub struct Models {
    clients: Clients,
    limiter: Limiter,
    listings: Listings,
    limits: LearnedLimits,
    ollama: OllamaServers,
    keys: KeyCache,
    refresher: catalog::Refresher,
}

/// A model's answer to one request.
#[derive(Debug, PartialEq)]
pub struct Reply {
    /// The message is safe to store and to send back, unless it has a flaw and no text.
    pub message: AssistantMessage,
    /// What the provider shows of the model's reasoning.
    pub reasoning: String,
    pub tokens: Tokens,
    pub flaw: Option<ReplyFlaw>,
    /// The reply was cut at the cap that the caller set, so a higher one may let it finish.
    pub reached_cap: bool,
    /// The stream ended before its usage, so `tokens` leaves out any hidden reasoning.
    pub lost_usage: bool,
}

impl Models {
    pub fn new(home: &Home, logins: &hermes_auth::Logins) -> Self {
        catalog::open(home);
        Self {
            clients: Clients::default(),
            limiter: Limiter::default(),
            listings: Listings::new(home),
            limits: LearnedLimits::default(),
            ollama: OllamaServers::default(),
            keys: KeyCache::new(logins),
            refresher: catalog::Refresher::new(home),
        }
    }

    /// Waits until the rate limiter admits a request. It is `urgent` if a person waits for this
    /// very reply.
    pub async fn admit(&self, endpoint: &Endpoint, urgent: bool) -> Permit {
        self.limiter.admit(endpoint, urgent).await
    }

    /// Lets one request through each wait that would last for hours, as when a person resumes.
    pub fn retry_long_waits(&self) {
        self.limiter.retry_long_waits();
    }

    pub fn slept(&self, time: Duration) {
        self.limiter.slept(time);
    }

    /// Makes one attempt. If the server refuses images or old reasoning it goes on without them,
    /// if it refuses the output cap, with a lower one, and if a command's key or a login's token, with a new one.
    /// Dropping the future cancels it.
    pub async fn complete(
        &self,
        mut permit: Permit,
        endpoint: &Endpoint,
        epoch: &Epoch,
        history: &[Message],
        on_text: &(dyn Fn(&str) + Send + Sync),
    ) -> Result<Reply, Failure> {
        let explain = |failure: Failure| failure.explained(endpoint, &epoch.model);
        let with_key = self.keys.resolve(endpoint).await.map_err(explain)?;
        permit.begin().await.map_err(explain)?;
        let (known, asked_cap) = (self.limits.of(endpoint), endpoint.output_cap());
        let mut endpoint = with_key.map_or(Cow::Borrowed(endpoint), Cow::Owned);
        if let Some(cap) = known.output_cap.filter(|cap| Some(*cap) < asked_cap) {
            endpoint = Cow::Owned(endpoint.capped(cap));
        }
        let mut server = self.server_kind(&endpoint, false).await.map_err(explain)?;
        let mut may_renew_key = true;
        let (mut downgrades, mut cap_changes, mut learned_cap) = (Vec::new(), 0, None);
        let mut reply = loop {
            if server == ollama::ServerKind::Ollama {
                endpoint.to_mut().dialect = Dialect::Ollama;
            }
            let reader: Box<dyn DialectReader> = match server {
                ollama::ServerKind::Unknown => Box::new(ChatReader::stopping_at_ollama()),
                _ => endpoint.dialect.reader(),
            };
            let view = RequestView::new(&endpoint, epoch, history, &downgrades);
            let body = endpoint.dialect.render(&view)?;
            let size = estimate(&view, &body);
            let mut failure = match self.exchange(&view, body, reader, size, history, on_text).await
            {
                Ok(reply) => {
                    self.limits.accepted(&endpoint, size, learned_cap);
                    break reply;
                }
                Err(failure) => failure,
            };
            let lower = learned_limits::lower_cap(&failure, endpoint.output_cap(), size);
            if failure.kind == FailureKind::FromOllama {
                server = self.server_kind(&endpoint, true).await.map_err(explain)?;
            } else if let Some(lower) = lower.filter(|_| cap_changes < MAX_CAP_CHANGES) {
                (cap_changes, learned_cap) =
                    (cap_changes + 1, lower.is_permanent.then_some(lower.tokens));
                endpoint = Cow::Owned(endpoint.capped(lower.tokens));
            } else if let Some(downgrade) = view.downgrade(&failure, &downgrades) {
                downgrades.push(downgrade);
            } else if failure.wants_new_key(&endpoint)
                && std::mem::take(&mut may_renew_key)
                && let Some(renewed) = self.keys.resolve(&endpoint).await.map_err(explain)?
            {
                endpoint = Cow::Owned(renewed);
            } else {
                if failure.kind == FailureKind::NotFound {
                    self.ollama.forget(&endpoint);
                }
                permit.end(Some(&failure));
                failure.may_be_too_long &= size > known.largest_request;
                return Err(failure.explained(&endpoint, &epoch.model));
            }
        };
        permit.end(None);
        reply.reached_cap &= endpoint.output_cap() == asked_cap;
        if !downgrades.is_empty() {
            let empty =
                ProviderData { origin: endpoint.origin(&epoch.model), data: Default::default() };
            reply.message.provider_data.get_or_insert(empty).data[DOWNGRADES_FIELD] =
                serde_json::json!(downgrades);
        }
        Ok(reply)
    }

    async fn exchange(
        &self,
        view: &RequestView<'_>,
        body: Vec<u8>,
        reader: Box<dyn DialectReader>,
        input_estimate: u64,
        history: &[Message],
        on_text: &(dyn Fn(&str) + Send + Sync),
    ) -> Result<Reply, Failure> {
        let endpoint = view.endpoint;
        let origin = endpoint.origin(&view.epoch.model);
        let mut assembler = Assembler::new(reader, origin, input_estimate);
        assembler.output_cap = endpoint.max_tokens.filter(|_| endpoint.is_plan());
        let attempt = async {
            let response = self.send(view, body).await?;
            receive(response, &mut assembler, endpoint.idle_timeout, on_text).await
        };
        let received = hermes_sys::wake::unless_slept(attempt).await;
        let received = received.unwrap_or_else(|| {
            if assembler.is_complete() { Ok(()) } else { Err(Failure::slept()) }
        });
        let (mut tokens, begun) = (assembler.tokens(), assembler.has_begun());
        // Other providers may mean another unit by `cost`, and a configured price outranks the
        // provider's.
        let cost =
            assembler.stated_cost().filter(|_| endpoint.is_any(&["openrouter", "deepinfra"]));
        tokens.usd = tokens.usd.or(cost).filter(|_| endpoint.price.is_none());
        let reply = received.and_then(|()| assembler.finish(history, &view.epoch.tools));
        reply.map(|reply| Reply { tokens, ..reply }).map_err(|mut failure| {
            failure.spent = (begun || failure.is_unfinished()).then(|| Box::new(tokens));
            failure
        })
    }

    async fn send(&self, view: &RequestView<'_>, body: Vec<u8>) -> Result<Response, Failure> {
        // A plain body would be kept until the answer begins, which doubles the memory of an agent
        // whose model thinks. A wrapped one is freed once it is sent, but cannot follow a redirect.
        let mut response = self.post(view, Body::wrap(Body::from(body))).await?;
        if clients::keeps_body(response.status()) {
            response = self.post(view, view.endpoint.dialect.render(view)?.into()).await?;
        }
        if response.status().is_success() {
            return Ok(response);
        }
        Err(failure_of(response).await)
    }

    async fn post(&self, view: &RequestView<'_>, body: Body) -> Result<Response, Failure> {
        let endpoint = view.endpoint;
        let request = self
            .clients
            .get(endpoint)?
            .post(endpoint.completion_url(&view.model))
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "text/event-stream, application/json")
            .headers(endpoint.headers())
            .body(body);
        timeout(endpoint.idle_timeout, request.send())
            .await
            .map_err(|_| Failure::silence(endpoint.idle_timeout))?
            .map_err(Failure::unreachable)
    }
}

/// The tokens of a request, by its size.
fn estimate(view: &RequestView, body: &[u8]) -> u64 {
    let weight = view
        .images()
        .fold(body.len(), |bytes, image| bytes.saturating_sub(image.data.len()) + IMAGE_WEIGHT);
    weight.div_ceil(BYTES_PER_TOKEN) as u64
}

async fn receive(
    mut response: Response,
    assembler: &mut Assembler,
    idle_timeout: Duration,
    on_text: &(dyn Fn(&str) + Send + Sync),
) -> Result<(), Failure> {
    let mut deadline = Instant::now() + idle_timeout;
    let (mut progress, mut grew_at) = (0, Instant::now());
    while !assembler.is_done() {
        match timeout_at(deadline, response.chunk()).await {
            Ok(Ok(Some(bytes))) => assembler.feed(&bytes, on_text)?,
            Ok(Ok(None)) => return assembler.end_of_stream(on_text),
            _ if assembler.is_complete() => return Ok(()),
            Ok(Err(error)) => {
                let cause = hermes_http::root_cause(error);
                return Err(Failure::new(
                    FailureKind::Broken,
                    format!("the reply broke off: {cause}"),
                ));
            }
            Err(_) => return Err(Failure::silence(grew_at.elapsed())),
        }
        if assembler.cut_at_cap(on_text)? {
            return Ok(());
        }
        if assembler.progress() > progress {
            (progress, grew_at) = (assembler.progress(), Instant::now());
        }
        // A model that hides its thinking sends only keep-alives, but so does a gateway with a dead
        // model behind it.
        deadline = (Instant::now() + idle_timeout).min(grew_at + idle_timeout * KEEP_ALIVE_FACTOR);
        if assembler.is_complete() {
            deadline = deadline.min(Instant::now() + TAIL_TIMEOUT);
        }
    }
    // A connection is used again only if its body was read to the end.
    tasks::spawn(read_tail(response));
    Ok(())
}

async fn read_tail(response: Response) -> Vec<u8> {
    hermes_http::read(response, MAX_ERROR_BYTES, Instant::now() + TAIL_TIMEOUT).await.bytes
}

async fn failure_of(response: Response) -> Failure {
    let (status, headers) = (response.status(), response.headers().clone());
    error_response::of_response(status, &headers, &read_tail(response).await)
}

#[cfg(test)]
mod tests;
