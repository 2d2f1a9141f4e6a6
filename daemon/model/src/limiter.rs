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
use super::failure::{Failure, Kind};

/// Where the server advises none; it doubles with each refusal in a row.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// A longer wait is the agent's to take: it tells the person, and may fall back or pause.
const LONGEST_SILENT_WAIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT_FOR_A_PERSON: Duration = Duration::from_secs(30 * 60);
/// A learned limit is kept for this many times the wait that it cost, within the bounds below.
const CALM_FACTOR: u32 = 30;
const SHORTEST_CALM: Duration = Duration::from_secs(5);
const LONGEST_CALM: Duration = Duration::from_secs(120);
/// After that it doubles at this pace, until it is none.
const DOUBLING: Duration = Duration::from_secs(1);
const DOUBLINGS: u32 = 12;

/// What the config allows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    pub at_once: Option<usize>,
    /// Between the starts of two requests.
    pub interval: Option<Duration>,
}

#[derive(Default)]
pub struct Limiter(Mutex<HashMap<[u8; 32], Arc<Lane>>>);

#[derive(Default)]
struct Lane {
    state: watch::Sender<State>,
    /// The queues of subagents and of people's own conversations. Only the first of each looks at
    /// the state.
    queues: [tokio::sync::Mutex<()>; 2],
}

#[derive(Default)]
struct State {
    admitted: usize,
    /// Those of them that are with the server.
    sent: usize,
    /// How many replies have come in all.
    served: usize,
    urgent_waiting: usize,
    next_start: Option<Instant>,
    /// Rises with each refusal of a request that was sent in the knowledge of all earlier ones.
    round: u64,
    /// Rounds since the last reply.
    strikes: u32,
    refusal: Option<Refusal>,
}

struct Refusal {
    kind: Kind,
    hold_until: Instant,
    calm: Duration,
    /// The requests that the server had at the time, less those that it then refused too.
    accepted: usize,
    /// The count of replies when the last of the refused was sent. Earlier ones were in nobody's way.
    served_before: usize,
}

/// Leave to send one request. Dropping it passes the place on.
pub struct Permit {
    lane: Arc<Lane>,
    allowance: Allowance,
    urgent: bool,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Outside,
    Admitted { round: u64 },
    Sent { round: u64, served_before: usize },
}

enum Verdict {
    Go,
    /// Until this time, or until the state changes.
    Wait(Option<Instant>),
    TurnAway(Kind, Duration),
}

impl Limiter {
    pub async fn admit(&self, endpoint: &Endpoint, urgent: bool) -> Permit {
        // Providers count each model apart, and a fallback is of use only if it is not held too.
        let model = if endpoint.is_fallback() { endpoint.model() } else { "" };
        let name = format!("{} {model} {}", endpoint.url, endpoint.key_identity());
        let lane = lock(&self.0).entry(Sha256::digest(name).into()).or_default().clone();
        let mut permit =
            Permit { lane, allowance: endpoint.allowance, urgent, stage: Stage::Outside };
        // One that is turned away is told so when it is used.
        let _ = permit.queue().await;
        permit
    }

    /// A person may have raised their quota, so one request may try a wait that would last for hours.
    pub fn doubt(&self) {
        let now = Instant::now();
        for lane in lock(&self.0).values() {
            lane.state.send_modify(|state| {
                let is_long =
                    |last: &&mut Refusal| last.hold_until > now + LONGEST_WAIT_FOR_A_PERSON;
                if let Some(last) = state.refusal.as_mut().filter(is_long) {
                    (last.hold_until, last.accepted) = (now, 0);
                }
            });
        }
    }

    /// The server's clock ran on while ours stood still.
    pub fn slept(&self, time: Duration) {
        for lane in lock(&self.0).values() {
            lane.state.send_modify(|state| {
                if let Some(Refusal { hold_until, .. }) = &mut state.refusal {
                    *hold_until = hold_until.checked_sub(time).unwrap_or_else(Instant::now);
                }
            });
        }
    }
}

impl Permit {
    /// A refusal has come since it was admitted.
    pub fn is_stale(&self) -> bool {
        matches!(self.stage, Stage::Admitted { round } if round != self.lane.state.borrow().round)
    }

    /// Just before sending. A refusal may have come since it was admitted, and then it queues again.
    pub(super) async fn begin(&mut self) -> Result<(), Failure> {
        loop {
            self.lane.state.send_if_modified(|state| {
                if matches!(self.stage, Stage::Admitted { round } if round == state.round) {
                    state.sent += 1;
                    self.stage = Stage::Sent { round: state.round, served_before: state.served };
                }
                false
            });
            if matches!(self.stage, Stage::Sent { .. }) {
                return Ok(());
            }
            self.leave(|_| ());
            self.queue().await?;
        }
    }

    /// Learns from how the request ended.
    pub(super) fn end(mut self, failure: Option<&Failure>) {
        let Stage::Sent { round, served_before } = self.stage else { return };
        self.leave(|state| match failure {
            None => {
                (state.served, state.strikes) = (state.served + 1, 0);
                // It went through a wait that turns out to be over.
                state
                    .refusal
                    .take_if(|last| round == state.round && last.hold_until > Instant::now());
            }
            Some(Failure { kind: Kind::RateLimited, retry_after, .. }) => {
                state.refused(Kind::RateLimited, *retry_after, round, served_before);
            }
            Some(Failure { kind: Kind::Outage, retry_after: wait @ Some(_), .. }) => {
                state.refused(Kind::Outage, *wait, round, served_before);
            }
            Some(_) => {}
        });
    }

    async fn queue(&mut self) -> Result<(), Failure> {
        let lane = self.lane.clone();
        let _ahead = self.urgent.then(|| Precedence::take(&lane));
        let _first = lane.queues[usize::from(self.urgent)].lock().await;
        let mut changes = lane.state.subscribe();
        loop {
            let (now, mut verdict) = (Instant::now(), Verdict::Go);
            lane.state.send_if_modified(|state| {
                verdict = state.judge(self.allowance, self.urgent, now);
                if matches!(verdict, Verdict::Go) {
                    state.admitted += 1;
                    state.next_start = self.allowance.interval.map(|interval| now + interval);
                    self.stage = Stage::Admitted { round: state.round };
                }
                false
            });
            match verdict {
                Verdict::Go => return Ok(()),
                Verdict::TurnAway(kind, wait) => return Err(Failure::held_back(kind, wait)),
                Verdict::Wait(until) => tokio::select! {
                    _ = changes.changed() => {}
                    Some(()) = OptionFuture::from(until.map(sleep_until)) => {}
                },
            }
        }
    }

    /// Gives up its place in one step with `learn`, so that nobody takes it in between.
    fn leave(&mut self, learn: impl FnOnce(&mut State)) {
        let stage = std::mem::replace(&mut self.stage, Stage::Outside);
        if !matches!(stage, Stage::Outside) {
            self.lane.state.send_modify(|state| {
                state.admitted -= 1;
                state.sent -= usize::from(matches!(stage, Stage::Sent { .. }));
                learn(state);
            });
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.leave(|_| ());
    }
}

impl State {
    fn judge(&self, allowance: Allowance, urgent: bool, now: Instant) -> Verdict {
        let (mut limit, mut rises_at) = (usize::MAX, None);
        if let Some(refusal) = &self.refusal {
            match refusal.hold_until.saturating_duration_since(now) {
                Duration::ZERO => (limit, rises_at) = refusal.limit(now),
                // A person may have raised their quota since, and must not be shut out for hours.
                wait if urgent && wait > LONGEST_WAIT_FOR_A_PERSON => {}
                wait if wait > LONGEST_SILENT_WAIT => return Verdict::TurnAway(refusal.kind, wait),
                _ => return Verdict::Wait(Some(refusal.hold_until)),
            }
        }
        let is_full = self.admitted >= limit.min(allowance.at_once.unwrap_or(usize::MAX));
        if is_full || (!urgent && self.urgent_waiting > 0) {
            return Verdict::Wait(rises_at);
        }
        self.next_start
            .filter(|start| *start > now)
            .map_or(Verdict::Go, |start| Verdict::Wait(Some(start)))
    }

    fn refused(&mut self, kind: Kind, advised: Option<Duration>, round: u64, served_before: usize) {
        let (now, is_news) = (Instant::now(), round == self.round);
        self.strikes += u32::from(is_news);
        let wait = advised.unwrap_or(FIRST_WAIT * (1 << self.strikes.saturating_sub(1).min(5)));
        let calm = wait.saturating_mul(CALM_FACTOR).clamp(SHORTEST_CALM, LONGEST_CALM);
        let last = self.refusal.as_mut();
        if let Some(last) = last.filter(|_| !is_news) {
            if round + 1 == self.round {
                let gone = served_before.saturating_sub(last.served_before);
                last.accepted = last.accepted.saturating_sub(1 + gone);
                last.served_before += gone;
            }
            last.hold_until = last.hold_until.max(now + wait);
            return;
        }
        // Those that ended while this one was on its way may have been what was in its way.
        let beside = self.sent + (self.served - served_before);
        let limit = self.refusal.as_ref().map_or(usize::MAX, |last| last.limit(now).0);
        // The others on their way come off this as they are refused.
        let accepted = beside.min(limit - 1);
        self.refusal =
            Some(Refusal { kind, hold_until: now + wait, calm, accepted, served_before });
        self.round += 1;
    }
}

impl Refusal {
    /// How many may be under way at once after the hold, and when that next rises.
    fn limit(&self, now: Instant) -> (usize, Option<Instant>) {
        // If it served none, it was not their number that it minded.
        let calm =
            if self.accepted == 0 || self.kind == Kind::Outage { DOUBLING } else { self.calm };
        let (least, calm_until) = (self.accepted.max(1), self.hold_until + calm);
        let past = now.checked_duration_since(calm_until);
        match past.map_or(0, |past| past.div_duration_f64(DOUBLING).min(1e6) as u32 + 1) {
            DOUBLINGS.. => (usize::MAX, None),
            doublings => (least << doublings, Some(calm_until + DOUBLING * doublings)),
        }
    }
}

/// While it is held, no subagent is admitted.
struct Precedence<'a>(&'a Lane);

impl<'a> Precedence<'a> {
    fn take(lane: &'a Lane) -> Self {
        lane.state.send_modify(|state| state.urgent_waiting += 1);
        Self(lane)
    }
}

impl Drop for Precedence<'_> {
    fn drop(&mut self) {
        self.0.state.send_modify(|state| state.urgent_waiting -= 1);
    }
}
