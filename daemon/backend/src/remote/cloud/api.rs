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
use reqwest::{Client, Method, Response, Url};
use serde_json::Value;
use tokio::time::timeout;

const QUICK: Duration = Duration::from_secs(10);
const SLOW: Duration = Duration::from_secs(120);
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const LONGEST_BODY: usize = 192 << 20;

pub struct Service {
    pub name: &'static str,
    pub url: &'static str,
    pub url_variable: &'static str,
    pub key_variable: &'static str,
}

#[derive(Clone)]
pub struct Api {
    service: &'static Service,
    base: Url,
    key: Option<String>,
    /// For its proxy and certificates.
    env: Arc<Env>,
    client: Arc<OnceLock<Client>>,
}

pub struct Request<'a> {
    api: &'a Api,
    method: Method,
    url: Url,
    headers: Vec<(&'static str, String)>,
    body: Bytes,
    repeatable: bool,
    limit: Duration,
}

/// An answer other than success.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
struct Refusal {
    status: u16,
    text: String,
}

pub fn status_of<T>(result: &Result<T>) -> Option<u16> {
    Some(result.as_ref().err()?.downcast_ref::<Refusal>()?.status)
}

/// `None` if the service says that there is no such thing, or no longer.
pub fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    if matches!(status_of(&result), Some(404 | 410)) { Ok(None) } else { result.map(Some) }
}

pub fn unset(variable: &str) -> String {
    format!("{variable} is not set; run `{HERMES} config set {variable} VALUE`")
}

impl Api {
    pub fn new(service: &'static Service, env: &Env) -> Result<Self> {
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
    pub fn branch(&self, url: &str, key: &str) -> Result<Self> {
        let base = safe_url(url).with_context(|| format!("{} gave it", self.service.name))?;
        Ok(Self { base, key: Some(key.into()), client: Arc::default(), ..self.clone() })
    }

    pub fn get(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::GET, path).repeatable()
    }

    pub fn post(&self, path: &[&str], body: &Value) -> Request<'_> {
        self.request(Method::POST, path).json(body)
    }

    pub fn request(&self, method: Method, path: &[&str]) -> Request<'_> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let (headers, body) = Default::default();
        Request { api: self, method, url, headers, body, repeatable: false, limit: QUICK }
    }

    /// The service's own words, made fit for an error.
    pub fn quote(&self, words: &str) -> String {
        let words = self.key.as_ref().map_or(words.into(), |key| words.replace(key, "***"));
        text::one_line(&words, 500)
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
        let Service { name, url_variable, .. } = self.service;
        let origin = self.base.origin().ascii_serialization();
        anyhow!("cannot reach {name} at {origin} ({cause}); check the network and {url_variable}")
    }

    async fn refusal(&self, response: Response) -> anyhow::Error {
        let status = response.status().as_u16();
        let body = timeout(QUICK, whole(response)).await.ok().and_then(Result::ok);
        let body = String::from_utf8_lossy(&body.unwrap_or_default()).into_owned();
        let json: Value = serde_json::from_str(&body).unwrap_or_default();
        let places = [&json["error"]["message"], &json["message"], &json["error"]];
        let words = self.quote(places.into_iter().find_map(Value::as_str).unwrap_or(&body));
        let mut text = format!("{} answered {status}: {words}", self.service.name);
        if matches!(status, 401 | 403) {
            text += &format!("; check {}", self.service.key_variable);
        }
        Refusal { status, text }.into()
    }
}

impl Request<'_> {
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
        Self { body: body.into(), ..self }.header("content-type", kind)
    }

    /// Doing it twice does no harm. Without this, only what surely had no effect is sent again.
    pub fn repeatable(self) -> Self {
        Self { repeatable: true, ..self }
    }

    pub fn slow(self) -> Self {
        Self { limit: SLOW, ..self }
    }

    /// The answer's JSON, or null if it has no body.
    pub async fn value(self) -> Result<Value> {
        let api = self.api;
        let body = timeout(SLOW, whole(self.send().await?)).await;
        let body = body.map_err(|_| api.unreachable("its answer stalled"))??;
        if body.is_empty() {
            return Ok(Value::Null);
        }
        let Service { name, url_variable, .. } = api.service;
        let value = serde_json::from_slice(&body).ok();
        value.with_context(|| format!("the answer of {name} is not JSON; check {url_variable}"))
    }

    pub async fn lines(self) -> Result<Lines> {
        Ok(Lines { response: self.send().await?, unread: Vec::new() })
    }

    async fn send(self) -> Result<Response> {
        let (api, mut pauses) = (self.api, PAUSES.into_iter());
        loop {
            let request = api.client()?.request(self.method.clone(), self.url.clone());
            let mut request = request.bearer_auth(api.key()?).body(self.body.clone());
            for (name, value) in &self.headers {
                request = request.header(*name, value);
            }
            let sent = timeout(self.limit, request.send()).await;
            let (again, error) = match sent.map_err(|_| api.unreachable("it does not answer"))? {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => {
                    let status = response.status().as_u16();
                    let passing = self.repeatable && matches!(status, 500 | 502..=504);
                    (status == 429 || passing, api.refusal(response).await)
                }
                Err(error) => {
                    (self.repeatable || error.is_connect(), api.unreachable(&cause(error)))
                }
            };
            tokio::time::sleep(pauses.next().filter(|_| again).ok_or(error)?).await;
        }
    }
}

/// An answer that is read as it comes.
pub struct Lines {
    response: Response,
    unread: Vec<u8>,
}

impl Lines {
    /// `None` when the answer has ended or broken off; what it holds tells which.
    pub async fn next(&mut self) -> Option<String> {
        let mut searched = 0;
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread[searched..]) {
                let line: Vec<u8> = self.unread.drain(..=searched + end).collect();
                return Some(String::from_utf8_lossy(line.trim_ascii_end()).into_owned());
            }
            searched = Some(self.unread.len()).filter(|&length| length < LONGEST_BODY)?;
            self.unread.extend_from_slice(&self.response.chunk().await.ok()??);
        }
    }
}

async fn whole(mut response: Response) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    let broke = |error| anyhow!("the answer broke off ({})", cause(error));
    while let Some(chunk) = response.chunk().await.map_err(broke)? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= LONGEST_BODY, "the answer is too long");
    }
    Ok(body)
}

fn cause(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}

/// A key crosses no network in the clear.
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
