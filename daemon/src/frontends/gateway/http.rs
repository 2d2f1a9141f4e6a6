//! What both platforms need of HTTP: a client, errors without the token, and uploads.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_proto::gateway::Platform;
use hermes_proto::text::one_line;
use hermes_sys::sync::lock;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, Response, Url};
use serde_json::Value;

use super::bot::{Account, PlatformError};

pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);
pub const FILE_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_REPLY_BYTES: usize = 16 << 20;

/// The HTTP client of one bot, which keeps the bot's token out of its errors.
pub struct Http {
    /// The client, with the number of times that the machine had woken when it was made.
    client: Mutex<(u64, Client)>,
    account: Account,
}

impl Http {
    /// `base` is where the platform's API is.
    pub fn new(account: &Account, base: &str) -> Result<Self> {
        let platform = account.platform;
        let url = Url::parse(base).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.with_context(|| format!("platforms.{platform}.extra.base_url is not an http(s) URL"))?;
        let client = Mutex::new((hermes_sys::wake::count(), Self::connect(account)?));
        Ok(Self { client, account: account.clone() })
    }

    /// Makes a new client after each sleep, since pooled connections do not survive one.
    pub fn client(&self) -> Client {
        let (mut current, wakes) = (lock(&self.client), hermes_sys::wake::count());
        if current.0 != wakes
            && let Ok(client) = Self::connect(&self.account)
        {
            *current = (wakes, client);
        }
        current.1.clone()
    }

    fn connect(account: &Account) -> Result<Client> {
        // Discord's socket is an upgraded HTTP/1.1 request.
        let mut builder = account.transport.http1_builder()?.pool_max_idle_per_host(4);
        if account.platform == Platform::Discord {
            builder = builder.user_agent(format!("DiscordBot (hermes, {})", hermes_proto::VERSION));
        }
        Ok(builder.build()?)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response, PlatformError> {
        request.send().await.map_err(|error| PlatformError::Transient(self.explain(error)))
    }

    /// Null if the body is not JSON.
    pub async fn json(&self, mut response: Response) -> Result<Value, PlatformError> {
        let mut body = Vec::new();
        while let Some(chunk) =
            response.chunk().await.map_err(|e| PlatformError::Transient(self.explain(e)))?
        {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(PlatformError::Transient("the platform's reply is over 16 MiB".into()));
            }
        }
        Ok(parse(&body))
    }

    /// What a platform says, fit for a log.
    pub fn quote(&self, text: &str) -> String {
        one_line(&text.replace(&self.account.token, "[redacted:bot-token]"), 300)
    }

    fn explain(&self, error: reqwest::Error) -> String {
        let host = error.url().and_then(Url::host_str).unwrap_or("the platform").to_owned();
        if error.is_timeout() {
            return format!("{host} did not answer in time");
        }
        let cause = hermes_http::root_cause(error);
        self.quote(&format!("cannot reach {host}: {cause}"))
    }
}

/// Null if it is not JSON. Half a surrogate pair, which a message can hold and Rust's text cannot,
/// would otherwise spoil all the updates that came with it.
pub fn parse(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_else(|_| {
        serde_json::from_str(&hermes_model::replace_lone_surrogates(&String::from_utf8_lossy(body)))
            .unwrap_or_default()
    })
}

pub fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.timeout(CALL_TIMEOUT).header(CONTENT_TYPE, "application/json").body(body.to_string())
}

/// A `multipart/form-data` body with some text fields and one file.
pub async fn with_file(
    request: RequestBuilder,
    fields: &[(&str, String)],
    (field, path): (&str, &Path),
) -> Result<RequestBuilder, PlatformError> {
    let content = tokio::fs::read(path).await;
    let content =
        content.map_err(|error| PlatformError::Refused(format!("its file is gone: {error}")))?;
    let boundary = format!("hermes-{:032x}", fastrand::u128(..));
    let open = format!("--{boundary}\r\nContent-Disposition: form-data; name=");
    let mut head =
        String::from_iter(fields.iter().map(|(n, v)| format!("{open}\"{n}\"\r\n\r\n{v}\r\n")));
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.replace(|c: char| c.is_control() || c == '"' || c == '\\', "_");
    head += &format!("{open}\"{field}\"; filename=\"{name}\"\r\n");
    head += "Content-Type: application/octet-stream\r\n\r\n";
    let body = [head.as_bytes(), &content, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
    let kind = format!("multipart/form-data; boundary={boundary}");
    Ok(request.timeout(FILE_TIMEOUT).header(CONTENT_TYPE, kind).body(body))
}

#[cfg(test)]
mod tests {
    #[test]
    fn half_a_surrogate_pair_spoils_only_itself() {
        let parsed = super::parse(br#"["\ud83d \ud83d\ude42 \\ud83d \ude42"]"#);
        assert_eq!(parsed[0], "\u{fffd} 🙂 \\ud83d \u{fffd}");
    }
}
