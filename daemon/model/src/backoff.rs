//! Whether to send a failed request again, and after how long.

use std::time::Duration;

use hermes_home::config::Settings;
use hermes_proto::subagent::PauseCause;

use super::failure::{Failure, FailureKind};

const FIRST_WAIT: Duration = Duration::from_millis(250);
const MAX_WAIT: Duration = Duration::from_secs(8);
const MAX_JITTER: Duration = Duration::from_secs(5);

const BROKEN_REPLY_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const SERVER_ERROR_TIMEOUT: Duration = Duration::from_secs(90);

/// The retry state of one request.
pub struct Backoff {
    /// Until it has answered once, a server that cannot be reached is most likely a wrong URL.
    server_has_answered: bool,
    counted_retries_left: u32,
    outage_timeout: Duration,
    retries: u32,
    waited: Duration,
}

impl Backoff {
    pub fn new(settings: &Settings, session_has_had_a_reply: bool) -> Self {
        Self {
            server_has_answered: session_has_had_a_reply,
            counted_retries_left: settings.config.agent.api_max_retries,
            outage_timeout: Duration::from_secs_f64(settings.config.agent.outage_patience_seconds),
            retries: 0,
            waited: Duration::ZERO,
        }
    }

    /// The wait before the next attempt, or `None` to give up.
    pub fn next(&mut self, failure: &Failure) -> Option<Duration> {
        let wait = self.wait(failure.retry_after);
        let timeout = match failure.kind {
            FailureKind::RateLimited => self.outage_timeout * 3,
            FailureKind::Outage => self.outage_timeout,
            FailureKind::Slept => Duration::MAX,
            FailureKind::ServerError => SERVER_ERROR_TIMEOUT,
            FailureKind::Unreachable | FailureKind::ConnectTimeout if self.server_has_answered => {
                self.outage_timeout
            }
            // Each attempt at a broken reply may be paid for, so these are counted, not timed.
            FailureKind::Unreachable | FailureKind::Broken | FailureKind::Silent => {
                self.counted_retries_left = self.counted_retries_left.checked_sub(1)?;
                BROKEN_REPLY_TIMEOUT
            }
            FailureKind::ConnectTimeout
            | FailureKind::KeyRefused
            | FailureKind::KeyCommand
            | FailureKind::Login
            | FailureKind::NotFound
            | FailureKind::Redirected
            | FailureKind::OutOfCredit
            | FailureKind::ContextOverflow
            | FailureKind::Refused
            | FailureKind::FromOllama
            | FailureKind::Final => return None,
        };
        // After a sleep the network takes a while to come back.
        self.server_has_answered |= matches!(
            failure.kind,
            FailureKind::RateLimited | FailureKind::Outage | FailureKind::Slept
        );
        self.retries += 1;
        self.waited += wait;
        (self.waited <= timeout).then_some(wait)
    }

    /// If the failure is the provider's and may pass, gives the reason to pause the agent instead
    /// of failing it, and the wait that the server advised.
    pub fn stall(&self, failure: &Failure) -> Option<(PauseCause, Option<Duration>)> {
        let cause = match failure.kind {
            FailureKind::OutOfCredit => PauseCause::OutOfCredit,
            // Work that never had a login fails, as it does without a key.
            FailureKind::Login
                if self.server_has_answered || failure.required_login()?.has_expired =>
            {
                PauseCause::Login
            }
            FailureKind::RateLimited | FailureKind::Outage => PauseCause::Outage,
            // A person can renew an expired login, and the next probe then succeeds.
            FailureKind::Unreachable | FailureKind::ConnectTimeout | FailureKind::KeyCommand
                if self.server_has_answered =>
            {
                PauseCause::Outage
            }
            _ => return None,
        };
        Some((cause, failure.retry_after))
    }

    /// Jitter keeps agents that failed together from coming back together. It only ever adds to a
    /// wait that the server advised.
    fn wait(&self, advised: Option<Duration>) -> Duration {
        match advised {
            Some(advised) => {
                let spread = advised / 5 + Duration::from_millis(20) * (self.retries + 1);
                advised + spread.min(MAX_JITTER).mul_f64(fastrand::f64())
            }
            None => {
                let wait = (FIRST_WAIT * (1 << self.retries.min(8))).min(MAX_WAIT);
                wait.mul_f64(0.5 + fastrand::f64() / 2.0)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits(kind: FailureKind, advised: Option<u64>, had_a_reply: bool) -> Vec<Duration> {
        let mut failure = Failure::new(kind, "");
        failure.retry_after = advised.map(Duration::from_secs);
        let mut backoff = Backoff::new(&Settings::default(), had_a_reply);
        std::iter::from_fn(|| backoff.next(&failure)).collect()
    }

    fn seconds(waits: Vec<Duration>) -> u64 {
        waits.iter().sum::<Duration>().as_secs()
    }

    #[test]
    fn outages_are_ridden_out_but_a_wrong_url_fails_quickly() {
        assert!(seconds(waits(FailureKind::Outage, None, false)) > 500);
        assert!(seconds(waits(FailureKind::ServerError, None, false)) > 60);
        assert!(seconds(waits(FailureKind::Unreachable, None, true)) > 500);
        assert!(seconds(waits(FailureKind::Unreachable, None, false)) < 2);
        assert_eq!(waits(FailureKind::Broken, None, true).len(), 3);
        assert_eq!(waits(FailureKind::OutOfCredit, Some(1), true), []);
    }

    #[test]
    fn an_advised_wait_is_never_cut_short_and_never_in_step() {
        let advised = waits(FailureKind::RateLimited, Some(120), false);
        assert!(advised.len() >= 10 && advised.iter().all(|wait| wait.as_secs() >= 120));
        assert_ne!(advised[0], advised[1]);
        assert!(waits(FailureKind::RateLimited, Some(0), false).len() < 1000);
        assert_eq!(waits(FailureKind::RateLimited, Some(86_400), false), []);
    }
}
