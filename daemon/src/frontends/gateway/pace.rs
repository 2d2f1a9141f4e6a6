//! How soon a platform is asked again: at a steady pace, and more slowly after a failure.

use std::sync::Mutex;
use std::time::Duration;

use hermes_sys::sync::lock;
use tokio::time::Instant;

use super::bot::Fault;

const FEW_RETRIES: usize = 3;

/// One turn each `interval`, and up to `burst` at once after a rest.
pub struct Pace {
    interval: Duration,
    burst: u32,
    rested_at: Mutex<Instant>,
}

impl Pace {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, rested_at: Mutex::new(Instant::now()) }
    }

    pub async fn turn(&self) {
        let wait = {
            let (mut rested_at, now) = (lock(&self.rested_at), Instant::now());
            *rested_at = now.max(*rested_at) + self.interval;
            (*rested_at - now).saturating_sub(self.interval * self.burst)
        };
        tokio::time::sleep(wait).await;
    }

    pub fn rested_at(&self) -> Instant {
        *lock(&self.rested_at)
    }

    pub fn is_busy(&self) -> bool {
        self.rested_at() > Instant::now() + self.interval * self.burst / 2
    }
}

/// Waits that double from a second to a minute.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub async fn wait(&mut self) {
        let seconds = f64::from(1 << self.0.min(6)).min(60.0) * (0.75 + fastrand::f64() / 4.0);
        self.0 += 1;
        tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
    }

    pub async fn after(&mut self, fault: &Fault) {
        match fault {
            Fault::Limited(wait) => tokio::time::sleep(*wait).await,
            _ => self.wait().await,
        }
    }
}

/// For a request that later messages wait behind, or that is not worth keeping in the outbox.
pub async fn try_a_few_times<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, Fault>
where
    F: Future<Output = Result<T, Fault>>,
{
    let mut backoff = Backoff::default();
    for _ in 0..FEW_RETRIES {
        match attempt().await {
            Err(fault @ (Fault::Passing(_) | Fault::Limited(_))) => backoff.after(&fault).await,
            done => return done,
        }
    }
    attempt().await.inspect_err(|fault| tracing::warn!("giving up on a request: {fault}"))
}
