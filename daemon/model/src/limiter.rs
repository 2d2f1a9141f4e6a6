//! One limiter for each provider and key, shared by all agents of the profile.
//!
//! It holds nothing back until the config or a 429 says otherwise. After a 429 nobody sends for as
//! long as the server asks, and then only as many at once as it went on serving. Since trying more
//! may cost everyone another such wait, that is left until the wait is small beside the work done.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::OptionFuture;
use hermes_sys::sync::lock;
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::Endpoint;
use super::failure::{Failure, FailureKind};

/// The wait after a 429 that advises none. It doubles with each one in a row.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// A longer wait is left to the agent, which tells the person and may fall back or pause.
const MAX_SILENT_WAIT: Duration = Duration::from_secs(10);
const MAX_URGENT_WAIT: Duration = Duration::from_secs(30 * 60);
/// A learned limit is kept for this many times the wait that it cost, within the bounds below.
const COOLDOWN_FACTOR: u32 = 30;
const MIN_COOLDOWN: Duration = Duration::from_secs(5);
const MAX_COOLDOWN: Duration = Duration::from_secs(120);
/// After the cooldown a learned limit doubles at this interval, until it is lifted.
const DOUBLING_INTERVAL: Duration = Duration::from_secs(1);
const DOUBLINGS: u32 = 12;

/// The rate limits that the config sets for a provider.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimits {
    pub max_concurrent: Option<usize>,
    /// The least time between the starts of two requests.
    pub interval: Option<Duration>,
}

/// The request queues of all providers, by a hash of the server and the key.
#[derive(Default)]
pub struct Limiter(Mutex<HashMap<[u8; 32], Arc<ProviderQueue>>>);

#[derive(Default)]
struct ProviderQueue {
    state: watch::Sender<QueueState>,
    /// One queue is for subagents, and one for urgent requests. Only the first request in each
    /// looks at the state.
    queues: [tokio::sync::Mutex<()>; 2],
}

#[derive(Default)]
struct QueueState {
    admitted: usize,
    /// How many of the admitted requests have been sent.
    sent: usize,
    /// How many replies have come in all.
    served: usize,
    urgent_waiting: usize,
    next_start: Option<Instant>,
    /// Counts the throttling responses to requests that were admitted after the previous one.
    round: u64,
    /// The number of rounds since the last successful reply.
    consecutive_rounds: u32,
    throttle: Option<Throttle>,
}

struct Throttle {
    kind: FailureKind,
    hold_until: Instant,
    cooldown: Duration,
    /// How many requests the server was serving at the time, less those that it then throttled too.
    accepted: usize,
    /// The count of replies when the last throttled request was sent. Earlier replies did not
    /// compete with it.
    served_before: usize,
}

/// Permission to send one request. Dropping it frees its slot.
pub struct Permit {
    provider: Arc<ProviderQueue>,
    rate_limits: RateLimits,
    urgent: bool,
    stage: PermitState,
}

#[derive(Clone, Copy)]
enum PermitState {
    NotAdmitted,
    Admitted { round: u64 },
    Sent { round: u64, served_before: usize },
}

enum Admission {
    Admit,
    /// Wait until this time, or until the state changes.
    Wait(Option<Instant>),
    Reject(FailureKind, Duration),
}

impl Limiter {
    pub async fn admit(&self, endpoint: &Endpoint, urgent: bool) -> Permit {
        // Providers count each model apart, and a fallback is of use only if it is not held too.
        let model = if endpoint.is_fallback() { endpoint.model() } else { "" };
        let name = format!("{} {model} {}", endpoint.url, endpoint.key_identity());
        let provider = lock(&self.0).entry(Sha256::digest(name).into()).or_default().clone();
        let mut permit = Permit {
            provider,
            rate_limits: endpoint.rate_limits,
            urgent,
            stage: PermitState::NotAdmitted,
        };
        // A rejected request gets its failure from `begin`, which queues again.
        let _ = permit.queue().await;
        permit
    }

    /// Lets one request through each wait that would last for hours, since a person may have raised
    /// their quota.
    pub fn retry_long_waits(&self) {
        let now = Instant::now();
        for provider in lock(&self.0).values() {
            provider.state.send_modify(|state| {
                let is_long = |last: &&mut Throttle| last.hold_until > now + MAX_URGENT_WAIT;
                if let Some(last) = state.throttle.as_mut().filter(is_long) {
                    (last.hold_until, last.accepted) = (now, 0);
                }
            });
        }
    }

    /// Shortens every wait by the time that the machine slept, during which our clock stood still.
    pub fn slept(&self, time: Duration) {
        for provider in lock(&self.0).values() {
            provider.state.send_modify(|state| {
                if let Some(Throttle { hold_until, .. }) = &mut state.throttle {
                    *hold_until = hold_until.checked_sub(time).unwrap_or_else(Instant::now);
                }
            });
        }
    }
}

impl Permit {
    /// Whether the server has throttled a request since this one was admitted.
    pub fn is_stale(&self) -> bool {
        matches!(self.stage, PermitState::Admitted { round } if round != self.provider.state.borrow().round)
    }

    /// Marks the request as sent. If the server has throttled one since it was admitted, it queues
    /// again first.
    pub(super) async fn begin(&mut self) -> Result<(), Failure> {
        loop {
            self.provider.state.send_if_modified(|state| {
                if matches!(self.stage, PermitState::Admitted { round } if round == state.round) {
                    state.sent += 1;
                    self.stage =
                        PermitState::Sent { round: state.round, served_before: state.served };
                }
                false
            });
            if matches!(self.stage, PermitState::Sent { .. }) {
                return Ok(());
            }
            self.release(|_| ());
            self.queue().await?;
        }
    }

    /// Learns from how the request ended.
    pub(super) fn end(mut self, failure: Option<&Failure>) {
        let PermitState::Sent { round, served_before } = self.stage else { return };
        self.release(|state| match failure {
            None => {
                (state.served, state.consecutive_rounds) = (state.served + 1, 0);
                // A request that succeeded during a wait shows that the wait is over.
                state
                    .throttle
                    .take_if(|last| round == state.round && last.hold_until > Instant::now());
            }
            Some(Failure { kind: FailureKind::RateLimited, retry_after, .. }) => {
                state.refused(FailureKind::RateLimited, *retry_after, round, served_before);
            }
            Some(Failure { kind: FailureKind::Outage, retry_after: wait @ Some(_), .. }) => {
                state.refused(FailureKind::Outage, *wait, round, served_before);
            }
            Some(_) => {}
        });
    }

    async fn queue(&mut self) -> Result<(), Failure> {
        let provider = self.provider.clone();
        let _ahead = self.urgent.then(|| PriorityGuard::take(&provider));
        let _first = provider.queues[usize::from(self.urgent)].lock().await;
        let mut changes = provider.state.subscribe();
        loop {
            let (now, mut admission) = (Instant::now(), Admission::Admit);
            provider.state.send_if_modified(|state| {
                admission = state.admission(self.rate_limits, self.urgent, now);
                if matches!(admission, Admission::Admit) {
                    state.admitted += 1;
                    state.next_start = self.rate_limits.interval.map(|interval| now + interval);
                    self.stage = PermitState::Admitted { round: state.round };
                }
                false
            });
            match admission {
                Admission::Admit => return Ok(()),
                Admission::Reject(kind, wait) => return Err(Failure::throttled(kind, wait)),
                Admission::Wait(until) => tokio::select! {
                    _ = changes.changed() => {}
                    Some(()) = OptionFuture::from(until.map(sleep_until)) => {}
                },
            }
        }
    }

    /// Frees the slot and applies `learn` in one step, so that no other request takes the slot in
    /// between.
    fn release(&mut self, learn: impl FnOnce(&mut QueueState)) {
        let stage = std::mem::replace(&mut self.stage, PermitState::NotAdmitted);
        if !matches!(stage, PermitState::NotAdmitted) {
            self.provider.state.send_modify(|state| {
                state.admitted -= 1;
                state.sent -= usize::from(matches!(stage, PermitState::Sent { .. }));
                learn(state);
            });
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.release(|_| ());
    }
}

impl QueueState {
    fn admission(&self, rate_limits: RateLimits, urgent: bool, now: Instant) -> Admission {
        let (mut limit, mut rises_at) = (usize::MAX, None);
        if let Some(throttle) = &self.throttle {
            match throttle.hold_until.saturating_duration_since(now) {
                Duration::ZERO => (limit, rises_at) = throttle.limit(now),
                // A person may have raised their quota since, and must not be shut out for hours.
                wait if urgent && wait > MAX_URGENT_WAIT => {}
                wait if wait > MAX_SILENT_WAIT => return Admission::Reject(throttle.kind, wait),
                _ => return Admission::Wait(Some(throttle.hold_until)),
            }
        }
        let is_full = self.admitted >= limit.min(rate_limits.max_concurrent.unwrap_or(usize::MAX));
        if is_full || (!urgent && self.urgent_waiting > 0) {
            return Admission::Wait(rises_at);
        }
        self.next_start
            .filter(|start| *start > now)
            .map_or(Admission::Admit, |start| Admission::Wait(Some(start)))
    }

    fn refused(
        &mut self,
        kind: FailureKind,
        advised: Option<Duration>,
        round: u64,
        served_before: usize,
    ) {
        let (now, is_new_round) = (Instant::now(), round == self.round);
        self.consecutive_rounds += u32::from(is_new_round);
        let wait =
            advised.unwrap_or(FIRST_WAIT * (1 << self.consecutive_rounds.saturating_sub(1).min(5)));
        let cooldown = wait.saturating_mul(COOLDOWN_FACTOR).clamp(MIN_COOLDOWN, MAX_COOLDOWN);
        let last = self.throttle.as_mut();
        if let Some(last) = last.filter(|_| !is_new_round) {
            if round + 1 == self.round {
                let gone = served_before.saturating_sub(last.served_before);
                last.accepted = last.accepted.saturating_sub(1 + gone);
                last.served_before += gone;
            }
            last.hold_until = last.hold_until.max(now + wait);
            return;
        }
        // Requests that ended while this one was in flight may have caused its throttling, so they
        // count.
        let concurrent = self.sent + (self.served - served_before);
        let limit = self.throttle.as_ref().map_or(usize::MAX, |last| last.limit(now).0);
        // Other requests in flight are subtracted from this as they are throttled too.
        let accepted = concurrent.min(limit - 1);
        self.throttle =
            Some(Throttle { kind, hold_until: now + wait, cooldown, accepted, served_before });
        self.round += 1;
    }
}

impl Throttle {
    /// How many may be under way at once after the hold, and when that next rises.
    fn limit(&self, now: Instant) -> (usize, Option<Instant>) {
        // If the server accepted no request, concurrency was not the cause, so the limit rises
        // soon.
        let cooldown = if self.accepted == 0 || self.kind == FailureKind::Outage {
            DOUBLING_INTERVAL
        } else {
            self.cooldown
        };
        let (least, cooldown_until) = (self.accepted.max(1), self.hold_until + cooldown);
        let past = now.checked_duration_since(cooldown_until);
        match past.map_or(0, |past| past.div_duration_f64(DOUBLING_INTERVAL).min(1e6) as u32 + 1) {
            DOUBLINGS.. => (usize::MAX, None),
            doublings => (least << doublings, Some(cooldown_until + DOUBLING_INTERVAL * doublings)),
        }
    }
}

/// Keeps subagents from being admitted while an urgent request waits.
struct PriorityGuard<'a>(&'a ProviderQueue);

impl<'a> PriorityGuard<'a> {
    fn take(provider: &'a ProviderQueue) -> Self {
        provider.state.send_modify(|state| state.urgent_waiting += 1);
        Self(provider)
    }
}

impl Drop for PriorityGuard<'_> {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| state.urgent_waiting -= 1);
    }
}
