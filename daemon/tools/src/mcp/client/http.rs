//! A server behind streamable HTTP. rmcp runs the protocol; the requests are made here, since its own
//! client loses an answer with half an emoji, and an error that lacks its request's id.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use hermes_auth::Logins;
use hermes_home::config::McpServer;
use hermes_proto::env::Env;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::service::RoleClient;
use rmcp::transport::Transport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    AuthRequiredError, InsufficientScopeError, SseError, StreamableHttpClient,
    StreamableHttpClientTransport, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse,
};
use sse_stream::{Sse, SseStream};

use super::credentials::Authorized;
use super::incoming::Incoming;
use super::{MAX_MESSAGE_BYTES, repair};

const SESSION_HEADER: &str = "mcp-session-id";
/// With pauses that double from a second, a broken stream is tried for about a minute.
const MAX_RECONNECTS: usize = 6;
/// Each agent has one call at most, and a slow one must not hold up the others.
const MAX_CONCURRENT_REQUESTS: usize = 256;

type Error = StreamableHttpError<reqwest::Error>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Headers = HashMap<HeaderName, HeaderValue>;

pub fn transport(
    name: &str,
    url: &str,
    settings: &McpServer,
    logins: &Logins,
    env: &Env,
    incoming: &Arc<Incoming>,
) -> Result<impl Transport<RoleClient> + use<>> {
    ensure!(
        settings.transport.as_deref() != Some("sse"),
        "the old SSE transport is not supported; remove `transport`, and give the URL for \
         streamable HTTP, which often ends in /mcp"
    );
    let url = hermes_http::parse_url(url).context("its `url` is wrong")?;
    let header = |(name, value): (&String, &String)| {
        let parsed = name.parse().ok().zip(value.parse().ok());
        parsed.with_context(|| format!("its header `{name}` holds a character that no header may"))
    };
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(settings.headers.iter().map(header).collect::<Result<_>>()?)
        .max_concurrent_requests(MAX_CONCURRENT_REQUESTS)
        // rmcp would send a call again after a 404, which a proxy may give for one that has run.
        .reinit_on_expired_session(false);
    let mut backoff = ExponentialBackoff::default();
    backoff.max_times = Some(MAX_RECONNECTS);
    config.retry_config = Arc::new(backoff);
    let client = hermes_http::client(&url, env)?.build()?;
    let client = HttpClient { client, incoming: incoming.clone() };
    let client = Authorized::new(client, name, &url, settings, logins, env);
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

#[derive(Clone)]
struct HttpClient {
    client: reqwest::Client,
    incoming: Arc<Incoming>,
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Error> {
        let mut post = (self.client.post(&*uri))
            .header(ACCEPT, "application/json, text/event-stream")
            .header(CONTENT_TYPE, "application/json")
            .headers(headers.into_iter().collect());
        if let Some(token) = token {
            post = post.bearer_auth(token);
        }
        if let Some(session) = &session {
            post = post.header(SESSION_HEADER, &**session);
        }
        let response = post.body(serde_json::to_vec(&message)?).send().await?;
        let (status, new_session) = (response.status(), header(&response, SESSION_HEADER));
        if let Some(challenge) = challenge(&response) {
            return Err(challenge);
        }
        if status == StatusCode::UNAUTHORIZED {
            response.error_for_status_ref().map_err(reqwest::Error::without_url)?;
        }
        let request = match message {
            _ if status == StatusCode::NOT_FOUND && session.is_some() => {
                return Err(Error::SessionExpired);
            }
            JsonRpcMessage::Request(request) if status != StatusCode::ACCEPTED => request,
            _ if status.is_success() => return Ok(StreamableHttpPostResponse::Accepted),
            _ => return Err(unexpected(status, &body(response).await?)),
        };
        if matches!(request.request, ClientRequest::InitializeRequest(_)) && new_session.is_some() {
            self.incoming.begin_session();
        }
        let media_type = header(&response, CONTENT_TYPE.as_str()).unwrap_or_default();
        if status.is_success() && media_type.to_lowercase().starts_with("text/event-stream") {
            return Ok(StreamableHttpPostResponse::Sse(events(response), new_session));
        }
        let body = body(response).await?;
        let is_refused = status == StatusCode::FORBIDDEN;
        let answer = match repair::message(&body).and_then(|it| serde_json::from_str(&it).ok()) {
            Some(ServerJsonRpcMessage::Error(error)) if !is_refused => {
                ServerJsonRpcMessage::error(error.error, Some(request.id))
            }
            Some(answer @ ServerJsonRpcMessage::Response(_)) if status.is_success() => answer,
            _ => return Err(unexpected(status, &body)),
        };
        Ok(StreamableHttpPostResponse::Json(answer, new_session))
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let most = MAX_MESSAGE_BYTES;
        let opening = (self.client)
            .get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, most);
        // This error ends the attempts, and has a call that waits on the stream fail at once.
        match opening.await {
            Ok(events) => Ok(events.map_ok(repaired).boxed()),
            Err(Error::SessionExpired) => Err(Error::ServerDoesNotSupportSse),
            Err(Error::Client(error)) if error.is_status() => Err(Error::ServerDoesNotSupportSse),
            Err(error) => Err(error),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        // An error would be logged with the URL, which may hold a key.
        let _ = self.client.delete_session(uri, session, token, headers).await;
        Ok(())
    }
}

fn header(response: &Response, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

/// The error for a response that asks for a login, or for more rights.
fn challenge(response: &Response) -> Option<Error> {
    let challenge = header(response, WWW_AUTHENTICATE.as_str())?;
    match response.status() {
        StatusCode::UNAUTHORIZED => Some(Error::AuthRequired(AuthRequiredError::new(challenge))),
        StatusCode::FORBIDDEN => {
            let scope = challenge.split_once("scope=").and_then(|(_, rest)| {
                let quoted = rest.strip_prefix('"').and_then(|rest| rest.split('"').next());
                Some(quoted.or(rest.split([',', ' ']).next())?.to_owned())
            });
            Some(Error::InsufficientScope(InsufficientScopeError::new(challenge, scope)))
        }
        _ => None,
    }
}

fn unexpected(status: StatusCode, body: &[u8]) -> Error {
    let start = String::from_utf8_lossy(&body[..body.len().min(2000)]);
    Error::UnexpectedServerResponse(format!("HTTP {status}: {start}").into())
}

async fn body(mut response: Response) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_MESSAGE_BYTES {
            return Err(Error::ResponseBodyTooLarge { max_size: MAX_MESSAGE_BYTES });
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn events(response: Response) -> Events {
    let since_event = Arc::new(AtomicUsize::new(0));
    let counted = since_event.clone();
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| io::Error::other(error.without_url()))?;
        match counted.fetch_add(chunk.len(), Ordering::Relaxed) {
            ..=MAX_MESSAGE_BYTES => Ok(chunk),
            _ => Err(io::Error::other("a message is larger than 16 MiB")),
        }
    });
    let events = SseStream::from_bytes_stream(chunks).map_ok(repaired);
    events.inspect(move |_| since_event.store(0, Ordering::Relaxed)).boxed()
}

fn repaired(mut event: Sse) -> Sse {
    event.data = event.data.and_then(|data| repair::message(data.as_bytes()));
    event
}
