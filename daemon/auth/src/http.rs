//! Requests to authorization servers, with the session's proxy and certificates and no redirects.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use hermes_proto::env::Env;
use oauth2::http::header::{CONTENT_TYPE, HeaderValue};
use oauth2::{AsyncHttpClient, HttpRequest, HttpResponse};
use reqwest::Url;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 256 << 10;
/// With these codes a server says that the same request may pass later.
const TRANSIENT_CODES: [&str; 3] = ["server_error", "slow_down", "temporarily_unavailable"];

/// Why a token endpoint gave no token. The texts are the server's, and may quote a secret.
#[derive(Debug, thiserror::Error)]
pub enum GrantError {
    /// Asking again will not help.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

/// Checks an address that `server` has named for signing in. Codes and tokens travel only over
/// HTTPS, or within this machine for a server that is on it too.
pub fn ensure_private(address: &str, server: &Url) -> Result<Url> {
    let url = hermes_http::parse_url(address)?;
    let is_private = match hermes_http::is_loopback(&url) {
        true => hermes_http::is_loopback(server),
        false => url.scheme() == "https",
    };
    let origin = url.origin().ascii_serialization();
    ensure!(is_private, "the server wants the login sent to {origin}, which is no HTTPS service");
    Ok(url)
}

pub async fn send(request: HttpRequest, env: &Env) -> Result<HttpResponse> {
    let (head, body) = request.into_parts();
    let url = hermes_http::parse_url(&head.uri.to_string())?;
    let deadline = tokio::time::Instant::now() + TIMEOUT;
    let client = hermes_http::client(&url, env)?.timeout(TIMEOUT).build()?;
    let request = client.request(head.method, url).headers(head.headers).body(body);
    let response = request.send().await.map_err(hermes_http::unreachable)?;
    let mut answer = HttpResponse::default();
    (*answer.status_mut(), *answer.headers_mut()) = (response.status(), response.headers().clone());
    // An MCP server may answer a look at its address with a stream that never ends.
    let kind = answer.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    if !kind.is_some_and(|kind| kind.starts_with(b"text/event-stream")) {
        let body = hermes_http::read(response, MAX_BYTES, deadline).await;
        ensure!(!body.cut, "the server's answer broke off, or is over {} KiB", MAX_BYTES >> 10);
        *answer.body_mut() = body.bytes;
    }
    Ok(answer)
}

/// The HTTP client for a token endpoint. It reads errors itself, since the library drops their status.
pub struct TokenEndpoint(pub Env);

impl<'c> AsyncHttpClient<'c> for TokenEndpoint {
    type Error = GrantError;
    type Future = Pin<Box<dyn Future<Output = Result<HttpResponse, GrantError>> + Send + 'c>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let response = send(request, &self.0).await;
            standardised(&response.map_err(|error| GrantError::Failed(format!("{error:#}")))?)
        })
    }
}

/// Gives a token response the form of RFC 6749, from which real services stray.
fn standardised(response: &HttpResponse) -> Result<HttpResponse, GrantError> {
    let mut body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let status = response.status().as_u16();
    if !response.status().is_success() || !body["access_token"].is_string() {
        // OpenAI nests its errors, and GitHub sends its own with the status 200.
        let error = &body["error"];
        let Some(code) = error.as_str().or(error["code"].as_str()) else {
            return Err(GrantError::Failed(format!("HTTP {status}, with no token")));
        };
        let text = match body["error_description"].as_str().or(error["message"].as_str()) {
            Some(detail) => format!("{code}: {detail}"),
            None => code.to_owned(),
        };
        let is_final = matches!(status, 200 | 400 | 401 | 403) && !TRANSIENT_CODES.contains(&code);
        return Err(if is_final { GrantError::Refused(text) } else { GrantError::Failed(text) });
    }
    let lifetime = &body["expires_in"];
    let seconds = lifetime.as_f64().or_else(|| lifetime.as_str()?.parse().ok());
    body["expires_in"] = seconds.filter(|it| *it > 0.0).map(|it| it.ceil() as u64).into();
    body["token_type"] = "bearer".into();
    if let Some(scopes) = body["scope"].as_array() {
        body["scope"] = Vec::from_iter(scopes.iter().filter_map(Value::as_str)).join(" ").into();
    }
    Ok(HttpResponse::new(body.to_string().into_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stated_refusal_ends_a_login() {
        for (status, body, ends) in [
            (400, r#"{"error": "invalid_grant"}"#, true),
            (401, r#"{"error": {"code": "refresh_token_reused"}}"#, true),
            (200, r#"{"error": "bad_refresh_token"}"#, true),
            (400, r#"{"error": "temporarily_unavailable"}"#, false),
            (429, r#"{"error": "too_many_requests"}"#, false),
            (403, "<html>Blocked</html>", false),
            (200, "<html>Sign in to the Wi-Fi</html>", false),
        ] {
            let mut response = HttpResponse::new(body.into());
            *response.status_mut() = oauth2::http::StatusCode::from_u16(status).unwrap();
            let error = standardised(&response).unwrap_err();
            assert_eq!(matches!(error, GrantError::Refused(_)), ends, "{body}");
        }
    }

    #[test]
    fn a_login_goes_only_over_https_or_between_local_programs() {
        for (address, server, allowed) in [
            ("https://login.example/token", "https://mcp.example", true),
            ("http://login.example/token", "https://mcp.example", false),
            ("http://localhost:1/token", "https://mcp.example", false),
            ("http://localhost:1/token", "http://127.0.0.1:2", true),
            ("file:///etc/hostname", "http://127.0.0.1:2", false),
        ] {
            assert_eq!(ensure_private(address, &server.parse().unwrap()).is_ok(), allowed);
        }
    }
}
