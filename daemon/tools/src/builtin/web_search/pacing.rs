//! Waits out a search service's limit by the second. A limit by the day or month stays an error.

use std::time::Duration;

use anyhow::{Context, Result};
use hermes_http as http;
use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, Response, StatusCode};
use tokio::sync::Mutex;

const MAX_WAIT_SECONDS: f64 = 10.0;
const MAX_RETRIES: usize = 5;

/// Refused searches take turns, since all but one would be refused again if they woke together.
static TURN: Mutex<()> = Mutex::const_new(());

pub async fn send(request: RequestBuilder) -> Result<Response> {
    let attempt = || async {
        let copy = request.try_clone().context("its key or address in the config is wrong")?;
        copy.send().await.map_err(http::unreachable)
    };
    let (mut response, mut turn) = (attempt().await?, None);
    for _ in 0..MAX_RETRIES {
        let is_limited = response.status() == StatusCode::TOO_MANY_REQUESTS;
        let Some(wait) = short_wait(response.headers()).filter(|_| is_limited) else { break };
        if turn.is_none() {
            turn = Some(TURN.lock().await);
        }
        tokio::time::sleep(wait).await;
        response = attempt().await?;
    }
    Ok(response)
}

/// Brave gives one number for each of its limits. A limit of 0 there means none.
fn short_wait(headers: &HeaderMap) -> Option<Duration> {
    let numbers = |name: &str| -> Vec<f64> {
        let text = headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        text.split(',').filter_map(|number| number.trim().parse().ok()).collect()
    };
    let (limits, remaining) = (numbers("x-ratelimit-limit"), numbers("x-ratelimit-remaining"));
    let is_spent = |at: usize| remaining.get(at) == Some(&0.0) && limits.get(at) != Some(&0.0);
    let resets = numbers("x-ratelimit-reset").into_iter().enumerate();
    let resets = resets.filter(|(at, _)| is_spent(*at)).map(|(_, seconds)| seconds);
    let seconds = resets.chain(numbers("retry-after")).reduce(f64::max)?;
    (seconds <= MAX_WAIT_SECONDS).then(|| Duration::from_secs_f64(seconds.max(1.0)))
}
