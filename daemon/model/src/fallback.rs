//! Which other endpoint to try when a request keeps failing.

use std::collections::VecDeque;
use std::time::Duration;

use hermes_home::config::Settings;

use super::failure::FailureKind;
use super::{Endpoint, Failure, Models};

/// An endpoint gets at most this many retries while there is another to try.
const RETRIES_EACH: u32 = 2;
const MAX_WAIT: Duration = Duration::from_secs(10);

/// The endpoints that one request may use. Each gets a few retries; then the first that may still
/// recover gets the full backoff.
pub struct Fallbacks {
    untried: VecDeque<Endpoint>,
    recovering: Option<Endpoint>,
}

impl Endpoint {
    /// Why some fallbacks would be skipped.
    pub fn fallback_problems(settings: &Settings) -> Vec<String> {
        Self::fallbacks(settings).filter_map(|found| Some(format!("{:#}", found.err()?))).collect()
    }
}

impl Fallbacks {
    pub fn new(settings: &Settings, first: Endpoint, failing: &Endpoint, is_child: bool) -> Self {
        // Work that was routed to a server of its own may be meant for no other.
        let delegation = &settings.config.delegation;
        let is_pinned =
            is_child && (delegation.base_url.is_some() || delegation.provider.is_some());
        let others = Endpoint::fallbacks(settings).flatten().filter(|_| !is_pinned);
        let mut untried = VecDeque::new();
        for endpoint in [first].into_iter().chain(others) {
            if !untried.iter().chain([failing]).any(|known| endpoint.is_same(known)) {
                untried.push_back(endpoint);
            }
        }
        Self { untried, recovering: None }
    }

    /// Drops the endpoints without a known price, which a budget in dollars would refuse.
    pub async fn drop_unpriced(&mut self, models: &Models) {
        for endpoint in std::mem::take(&mut self.untried) {
            let price = models.price(&endpoint, true).await;
            self.untried.extend(price.map(|_| endpoint));
        }
    }

    /// The endpoint to switch to, or `None` to stay with `failing`. `wait` is what its backoff
    /// advises, after `retries` so far.
    pub fn next(
        &mut self,
        failing: &Endpoint,
        failure: &Failure,
        wait: Option<Duration>,
        retries: u32,
    ) -> Option<Endpoint> {
        if failure.is_about_conversation() || failure.kind == FailureKind::Slept {
            return None;
        }
        if wait.is_some_and(|wait| wait <= MAX_WAIT && retries < RETRIES_EACH) {
            return None;
        }
        let Some(next) = self.untried.pop_front() else { return self.recovering.take() };
        if wait.is_some() {
            self.recovering.get_or_insert_with(|| failing.clone());
        }
        Some(next)
    }
}
