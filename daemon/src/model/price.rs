//! What a model's tokens cost.

use hermes_proto::config::Config;
use hermes_proto::subagent::Tokens;

use super::{Endpoint, Models};
use crate::spend::Rates;

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
}

impl Price {
    pub(super) fn configured(config: &Config, model: &str) -> Option<Self> {
        let entry = config.pricing.get(model)?;
        let (input, output) = entry.input.zip(entry.output)?;
        let [cache_read, cache_write] =
            [entry.cache_read, entry.cache_write].map(|rate| rate.unwrap_or(input));
        Some(Self { input, output, cache_read, cache_write })
    }

    /// For a reservation, which cannot know what the cache will do.
    pub fn at_most(self, _input: u64) -> Rates {
        let nanos = |rate: f64| (rate * 1000.0 - 1e-6).ceil() as u64;
        let input = self.input.max(self.cache_write).max(self.cache_read);
        Rates { input: nanos(input), output: nanos(self.output) }
    }

    /// Adds the cost, unless the provider has stated it.
    pub fn apply(price: Option<Self>, tokens: Tokens) -> Tokens {
        Tokens { usd: tokens.usd.or(price.map(|price| price.of(tokens))), ..tokens }
    }

    fn of(self, tokens: Tokens) -> f64 {
        let plain = tokens.input.saturating_sub(tokens.cached.saturating_add(tokens.cache_written));
        let millionths = plain as f64 * self.input
            + tokens.cached as f64 * self.cache_read
            + tokens.cache_written as f64 * self.cache_write
            + tokens.output as f64 * self.output;
        (millionths * 1e3).round() / 1e9
    }
}

impl Models {
    /// `needed`: a budget in dollars depends on it.
    pub async fn price(&self, endpoint: &Endpoint, _needed: bool) -> Option<Price> {
        endpoint.price
    }
}
