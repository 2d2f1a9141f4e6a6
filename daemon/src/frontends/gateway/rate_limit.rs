//! Rate limiting and retry backoff for requests to a chat platform.

use std::sync::Mutex;
use std::time::Duration;

use hermes_sys::sync::lock;
use tokio::time::Instant;

use super::bot::PlatformError;

const MAX_RETRIES: usize = 3;

/// Allows one request each `interval`, and up to `burst` at once after a pause.
pub struct RateLimiter {
    interval: Duration,
    burst: u32,
    refilled_at: Mutex<Instant>,
}

impl RateLimiter {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, refilled_at: Mutex::new(Instant::now()) }
    }

    pub async fn acquire(&self) {
        let wait = {
            let (mut refilled_at, now) = (lock(&self.refilled_at), Instant::now());
            *refilled_at = now.max(*refilled_at) + self.interval;
            (*refilled_at - now).saturating_sub(self.interval * self.burst)
        };
        tokio::time::sleep(wait).await;
    }

    pub fn refilled_at(&self) -> Instant {
        *lock(&self.refilled_at)
    }

    pub fn is_busy(&self) -> bool {
        self.refilled_at() > Instant::now() + self.interval * self.burst / 2
    }
}

/// An exponential backoff from one second to one minute.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub async fn wait(&mut self) {
        let seconds = f64::from(1 << self.0.min(6)).min(60.0) * (0.75 + fastrand::f64() / 4.0);
        self.0 += 1;
        tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
    }

    pub async fn after(&mut self, error: &PlatformError) {
        match error {
            PlatformError::RateLimited(wait) => tokio::time::sleep(*wait).await,
            _ => self.wait().await,
        }
    }
}

/// Retries a few times only, for a request that later messages wait behind or that is not worth
/// keeping in the outbox.
pub async fn with_retries<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, PlatformError>
where
    F: Future<Output = Result<T, PlatformError>>,
{
    let mut backoff = Backoff::default();
    for _ in 0..MAX_RETRIES {
        match attempt().await {
            Err(error @ (PlatformError::Transient(_) | PlatformError::RateLimited(_))) => {
                backoff.after(&error).await
            }
            done => return done,
        }
    }
    attempt().await.inspect_err(|error| tracing::warn!("giving up on a request: {error}"))
}
