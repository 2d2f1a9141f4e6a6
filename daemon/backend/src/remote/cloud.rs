//! Sandboxes that a service rents out.
//!
//! They cost money while they run, so each is also given a time limit at the service, for the case
//! that no daemon comes back to remove it. A key is asked for only when a request needs it: after a
//! crash, a sandbox must be taken over even though its key has yet to come back with a client.

mod api;
pub mod daytona;
pub mod managed_modal;
pub mod modal;
mod saved_id;
pub mod vercel;

use std::time::Duration;

use anyhow::{Result, ensure};
use hermes_home::config::Terminal;
use tokio::time::Instant;

use super::{Machine, connection};

/// This is long enough to pull an image.
const LONG_TIMEOUT: Duration = Duration::from_secs(900);

/// How long the service lets a sandbox sit unused. Our own clean-up comes well before.
fn service_idle_timeout(terminal: &Terminal) -> Duration {
    Duration::from_secs(terminal.lifetime_seconds.saturating_add(300).min(86_400))
}

/// Keeps credential files out of a disk that the service is about to save. They are copied in
/// again with the next use.
async fn remove_hermes_home(machine: &dyn Machine) {
    let removal =
        async { connection::call(machine, r#"rm -rf "$HOME/.hermes""#).await?.answer().await };
    if !matches!(tokio::time::timeout(Duration::from_secs(10), removal).await, Ok(Ok(_))) {
        tracing::warn!("a sandbox's saved disk may hold its credential files");
    }
}

/// Spaces out the polling of a service that gives no notice of a change.
struct PollBackoff {
    pause: Duration,
    longest: Duration,
    end: Instant,
}

impl PollBackoff {
    fn new(longest: Duration, timeout: Duration) -> Self {
        Self { pause: Duration::from_millis(10), longest, end: Instant::now() + timeout }
    }

    fn slow() -> Self {
        Self::new(Duration::from_secs(2), LONG_TIMEOUT)
    }

    async fn wait_for(&mut self, what: &str) -> Result<()> {
        ensure!(Instant::now() < self.end, "gave up waiting for {what}");
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(self.longest);
        Ok(())
    }
}

/// Allows a stream of output to be opened again, unless it keeps breaking at once.
#[derive(Default)]
struct Reconnection {
    failures: u32,
    last: Option<Instant>,
}

impl Reconnection {
    fn progressed(&mut self) {
        self.failures = 0;
    }

    async fn pause(&mut self) -> Result<()> {
        // Proxies drop the connection of a command that is merely quiet.
        if self.last.is_some_and(|last| last.elapsed() > Duration::from_secs(15)) {
            self.progressed();
        }
        ensure!(self.failures < 5, "the connection keeps breaking");
        tokio::time::sleep(Duration::from_millis(250) * self.failures).await;
        (self.failures, self.last) = (self.failures + 1, Some(Instant::now()));
        Ok(())
    }
}
