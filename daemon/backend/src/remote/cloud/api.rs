//! Requests to a service's HTTP API: where the key may go, what is tried again, and errors that
//! name the fix and never hold the key.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use hermes_http as http;
use hermes_proto::env::Env;
use hermes_proto::hint::HERMES;
use hermes_proto::text;
use reqwest::multipart::{Form, Part};
use reqwest::{Client, Method, Response, Url};
use serde_json::Value;
use tokio::time::timeout;

const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
const LONG_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
/// A service that asks for a longer wait is not tried again.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(20);
const MAX_BODY_BYTES: usize = 192 << 20;

/// A cloud service, with the variables that hold its URL and its key.
pub struct CloudService {
    pub name: &'static str,
    pub url: &'static str,
    pub url_variable: &'static str,
    pub key_variable: &'static str,
}

/// A client of one service's HTTP API.
#[derive(Clone)]
pub struct CloudApi {
    service: &'static CloudService,
    base: Url,
    key: Option<String>,
    /// These variables choose the proxy and the certificates.
    env: Arc<Env>,
    client: Arc<OnceLock<Client>>,
}

/// A request that is being built.
pub struct ApiRequest<'a> {
    api: &'a CloudApi,
    method: Method,
    url: Url,
    headers: Vec<(&'static str, String)>,
    body: RequestBody,
    repeatable: bool,
    limit: Duration,
}

/// What a request sends, kept in a form from which each attempt can build its own body.
enum RequestBody {
    Plain(Bytes),
    FormFile { field: &'static str, file_name: &'static str, content: Bytes },
}

/// An answer other than success.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
struct StatusError {
    status: u16,
    /// The service's own name for the error.
    code: Option<String>,
    text: String,
}

pub fn status_of<T>(result: &Result<T>) -> Option<u16> {
    Some(result.as_ref().err()?.downcast_ref::<StatusError>()?.status)
}

pub fn code_of<T>(result: &Result<T>) -> Option<&str> {
    result.as_ref().err()?.downcast_ref::<StatusError>()?.code.as_deref()
}

/// Gives `None` if the service says that there is no such thing, or no longer.
pub fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    if matches!(status_of(&result), Some(404 | 410)) { Ok(None) } else { result.map(Some) }
}

pub fn unset(variable: &str) -> String {
    format!("{variable} is not set; run `{HERMES} config set {variable} VALUE`")
}

impl CloudApi {
    pub fn new(service: &'static CloudService, env: &Env) -> Result<Self> {
        let url = env.value(service.url_variable).unwrap_or(service.url);
        Ok(Self {
            service,
            base: safe_url(url).with_context(|| format!("check {}", service.url_variable))?,
            key: env.value(service.key_variable).map(Into::into),
            env: Arc::new(env.clone()),
            client: Arc::default(),
        })
    }

    /// Another server of the same service, which takes a key of its own.
    pub fn with_server(&self, url: &str, key: &str) -> Result<Self> {
        let base = safe_url(url).with_context(|| format!("{} gave it", self.service.name))?;
        Ok(Self { base, key: Some(key.into()), client: Arc::default(), ..self.clone() })
    }

    pub fn get(&self, path: &[&str]) -> ApiRequest<'_> {
        self.request(Method::GET, path).repeatable()
    }

    pub fn post(&self, path: &[&str], body: &Value) -> ApiRequest<'_> {
        self.request(Method::POST, path).json(body)
    }

    pub fn request(&self, method: Method, path: &[&str]) -> ApiRequest<'_> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let (headers, body) = (Vec::new(), RequestBody::Plain(Bytes::new()));
        ApiRequest {
            api: self,
            method,
            url,
            headers,
            body,
            repeatable: false,
            limit: SHORT_TIMEOUT,
        }
    }

    /// Makes the service's text fit for an error: one short line, without the key.
    pub fn quote(&self, message: &str) -> String {
        let message = self.key.as_ref().map_or(message.into(), |key| message.replace(key, "***"));
        text::one_line(&message, 500)
    }

    fn key(&self) -> Result<&str> {
        let variable = self.service.key_variable;
        let key = self.key.as_deref().with_context(|| unset(variable))?;
        ensure!(
            key.bytes().all(|byte| byte.is_ascii_graphic()),
            "{variable} has a space, a control or a non-ASCII character; copy the key again"
        );
        Ok(key)
    }

    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let builder = http::client(&self.base, &self.env)?.tcp_keepalive(Duration::from_secs(20));
        let client = builder.build().context("cannot set up HTTP")?;
        Ok(self.client.get_or_init(|| client))
    }

    fn unreachable(&self, cause: &str) -> anyhow::Error {
        let CloudService { name, url_variable, .. } = self.service;
        let origin = self.base.origin().ascii_serialization();
        anyhow!("cannot reach {name} at {origin} ({cause}); check the network and {url_variable}")
    }

    async fn status_error(&self, response: Response) -> anyhow::Error {
        let status = response.status().as_u16();
        let body = timeout(SHORT_TIMEOUT, read_body(response)).await.ok().and_then(Result::ok);
        let body = String::from_utf8_lossy(&body.unwrap_or_default()).into_owned();
        let json: Value = serde_json::from_str(&body).unwrap_or_default();
        let places = [&json["error"]["message"], &json["message"], &json["error"]];
        let message = self.quote(places.into_iter().find_map(Value::as_str).unwrap_or(&body));
        let mut text = format!("{} answered {status}: {message}", self.service.name);
        if matches!(status, 401 | 403) {
            text += &format!("; check {}", self.service.key_variable);
        }
        let code = json["error"]["code"].as_str().or(json["code"].as_str()).map(String::from);
        StatusError { status, code, text }.into()
    }
}

impl ApiRequest<'_> {
    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.url.query_pairs_mut().append_pair(name, value);
        self
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    pub fn body(self, kind: &str, body: impl Into<Bytes>) -> Self {
        Self { body: RequestBody::Plain(body.into()), ..self }.header("content-type", kind)
    }

    /// Sends a multipart form whose only field is a file.
    pub fn form_file(self, field: &'static str, file_name: &'static str, content: Bytes) -> Self {
        Self { body: RequestBody::FormFile { field, file_name, content }, ..self }
    }

    /// Marks the request as harmless to repeat. Any other is sent again only if it surely had no
    /// effect.
    pub fn repeatable(self) -> Self {
        Self { repeatable: true, ..self }
    }

    pub fn slow(self) -> Self {
        Self { limit: LONG_TIMEOUT, ..self }
    }

    /// The answer's JSON, or null if it has no body.
    pub async fn value(self) -> Result<Value> {
        let api = self.api;
        let body = timeout(LONG_TIMEOUT, read_body(self.send().await?)).await;
        let body = body.map_err(|_| api.unreachable("its answer stalled"))??;
        if body.is_empty() {
            return Ok(Value::Null);
        }
        let CloudService { name, url_variable, .. } = api.service;
        let value = serde_json::from_slice(&body).ok();
        value.with_context(|| format!("the answer of {name} is not JSON; check {url_variable}"))
    }

    pub async fn lines(self) -> Result<ResponseLines> {
        Ok(ResponseLines { response: self.send().await?, unread: Vec::new() })
    }

    async fn send(self) -> Result<Response> {
        let (api, mut pauses) = (self.api, RETRY_DELAYS.into_iter());
        loop {
            let request = api.client()?.request(self.method.clone(), self.url.clone());
            let request = request.bearer_auth(api.key()?);
            let mut request = match &self.body {
                RequestBody::Plain(body) => request.body(body.clone()),
                RequestBody::FormFile { field, file_name, content } => {
                    let part = Part::stream_with_length(content.clone(), content.len() as u64);
                    let part = part.file_name(*file_name).mime_str("application/octet-stream")?;
                    request.multipart(Form::new().part(*field, part))
                }
            };
            for (name, value) in &self.headers {
                request = request.header(*name, value);
            }
            let sent = timeout(self.limit, request.send()).await;
            let mut asked = Duration::ZERO;
            let (again, error) = match sent.map_err(|_| api.unreachable("it does not answer"))? {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => {
                    let status = response.status().as_u16();
                    let transient = self.repeatable && matches!(status, 500 | 502..=504);
                    asked = retry_after(&response).unwrap_or_default();
                    (
                        (status == 429 || transient) && asked <= MAX_RETRY_AFTER,
                        api.status_error(response).await,
                    )
                }
                Err(error) => {
                    (self.repeatable || error.is_connect(), api.unreachable(&cause(error)))
                }
            };
            tokio::time::sleep(pauses.next().filter(|_| again).ok_or(error)?.max(asked)).await;
        }
    }
}

/// An answer that is read as it comes.
pub struct ResponseLines {
    response: Response,
    unread: Vec<u8>,
}

impl ResponseLines {
    /// Returns `None` when the answer has ended or broken off; what it holds tells which.
    pub async fn next(&mut self) -> Option<String> {
        let mut searched = 0;
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread[searched..]) {
                let line: Vec<u8> = self.unread.drain(..=searched + end).collect();
                return Some(String::from_utf8_lossy(line.trim_ascii_end()).into_owned());
            }
            searched = Some(self.unread.len()).filter(|&length| length < MAX_BODY_BYTES)?;
            self.unread.extend_from_slice(&self.response.chunk().await.ok()??);
        }
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let seconds = response.headers().get("retry-after")?.to_str().ok()?.parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}

async fn read_body(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    let broke = |error| anyhow!("the answer broke off ({})", cause(error));
    while let Some(chunk) = response.chunk().await.map_err(broke)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_BODY_BYTES, "the answer is too long");
    }
    Ok(body)
}

fn cause(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}

/// Refuses a URL by which the key would cross a network unencrypted.
fn safe_url(text: &str) -> Result<Url> {
    let is_safe = |url: &Url| {
        let here = url.host_str() == Some("localhost")
            || http::literal_address(url).is_some_and(|address| address.is_loopback());
        url.scheme() == "https" || (url.scheme() == "http" && here)
    };
    Url::parse(text).ok().filter(is_safe).context("the URL must be https, or http on this machine")
}

#[cfg(test)]
mod tests {
    use super::safe_url;

    #[test]
    fn plain_http_is_for_this_machine_alone() {
        for url in ["https://api.example/v1", "http://localhost:1", "http://[::1]:1"] {
            assert!(safe_url(url).is_ok(), "{url}");
        }
        for url in ["http://api.example", "http://localhost.example", "api.example", "file:///x"] {
            assert!(safe_url(url).is_err(), "{url}");
        }
    }
}
