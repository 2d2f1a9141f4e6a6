//! Discord's REST API, within its rate limits: too many refusals get an address blocked.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use hermes_sys::sync::lock;
use reqwest::header::AUTHORIZATION;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tokio::time::Instant;

use crate::frontends::gateway::bot::{Account, PlatformError};
use crate::frontends::gateway::http::{self, Http};
use crate::frontends::gateway::rate_limit::RateLimiter;

const EVERY_ROUTE: &str = "";

/// A client of Discord's REST API.
pub struct Rest {
    pub http: Http,
    pub limiter: RateLimiter,
    base: String,
    authorization: String,
    /// The routes that have no requests left, and until when.
    spent: Mutex<HashMap<String, Instant>>,
}

impl Rest {
    pub fn new(account: &Account) -> Result<Self> {
        let base = account.extra.base_url.as_deref().unwrap_or("https://discord.com/api/v10");
        Ok(Self {
            http: Http::new(account, base)?,
            limiter: RateLimiter::new(Duration::from_millis(25), 5),
            base: base.trim_end_matches('/').into(),
            authorization: format!("Bot {}", account.token),
            spent: Mutex::default(),
        })
    }

    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, PlatformError> {
        let request = self.request(method.clone(), path);
        let request = match body {
            Some(body) => http::with_json(request, body),
            None => request.timeout(http::CALL_TIMEOUT),
        };
        self.run(&method, path, request).await
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.client().request(method, format!("{}{path}", self.base));
        request.header(AUTHORIZATION, &self.authorization)
    }

    pub async fn run(
        &self,
        method: &Method,
        path: &str,
        request: RequestBuilder,
    ) -> Result<Value, PlatformError> {
        // A limit is for one kind of request in one channel, whichever message it is about.
        let route = String::from_iter(path.split(['/', '?']).take(4).flat_map(|part| [part, " "]));
        let route = format!("{method}{route}");
        while let Some(until) = self.blocked_until(&route) {
            tokio::time::sleep_until(until).await;
        }
        self.limiter.acquire().await;
        let response = self.http.send(request).await?;
        let number = |name| response.headers().get(name)?.to_str().ok()?.parse::<f64>().ok();
        let (status, retry_after) = (response.status(), number("retry-after"));
        if number("x-ratelimit-remaining") == Some(0.0) {
            self.block(&route, &PlatformError::rate_limited(number("x-ratelimit-reset-after")));
        }
        let body = self.http.json(response).await?;
        let cause = || {
            let api_message = body["message"].as_str().unwrap_or("no reason given");
            format!("Discord answered {}: {}", status.as_u16(), self.http.quote(api_message))
        };
        Err(match status.as_u16() {
            200..300 => return Ok(body),
            401 => PlatformError::token_refused(super::PLATFORM),
            429 => {
                let error =
                    PlatformError::rate_limited(body["retry_after"].as_f64().or(retry_after));
                self.block(if body["global"] == true { EVERY_ROUTE } else { &route }, &error);
                error
            }
            400..500 => PlatformError::Refused(cause()),
            _ => PlatformError::Transient(cause()),
        })
    }

    fn blocked_until(&self, route: &str) -> Option<Instant> {
        let mut spent = lock(&self.spent);
        spent.retain(|_, until| *until > Instant::now());
        [route, EVERY_ROUTE].iter().filter_map(|route| spent.get(*route).copied()).max()
    }

    fn block(&self, route: &str, error: &PlatformError) {
        if let PlatformError::RateLimited(wait) = error {
            lock(&self.spent).insert(route.into(), Instant::now() + *wait);
        }
    }
}
