//! What a model's tokens cost.

use hermes_proto::config::Config;
use hermes_proto::subagent::Tokens;
use serde::{Deserialize, Serialize};

use super::{Endpoint, Models, price_table};
use crate::spend::Rates;

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
    /// Above this many tokens of input, other rates hold for the whole request.
    long: Option<(u64, price_table::Rates)>,
}

impl Price {
    pub(super) fn new(rates: price_table::Rates, long: Option<(u64, price_table::Rates)>) -> Self {
        let [input, output, cache_read, cache_write] = rates;
        Self { input, output, cache_read, cache_write, long }
    }

    fn for_input(self, tokens: u64) -> Self {
        let long = self.long.filter(|(above, _)| tokens > *above);
        long.map_or(self, |(_, rates)| Self::new(rates, None))
    }

    pub(super) fn configured(config: &Config, model: &str) -> Option<Self> {
        let entry = config.pricing.get(model)?;
        let (input, output) = entry.input.zip(entry.output)?;
        let [cache_read, cache_write] =
            [entry.cache_read, entry.cache_write].map(|rate| rate.unwrap_or(input));
        Some(Self::new([input, output, cache_read, cache_write], None))
    }

    /// For a reservation, which cannot know what the cache will do.
    pub fn at_most(self, input: u64) -> Rates {
        let price = self.for_input(input);
        let nanos = |rate: f64| (rate * 1000.0 - 1e-6).ceil() as u64;
        let input = price.input.max(price.cache_write).max(price.cache_read);
        Rates { input: nanos(input), output: nanos(price.output) }
    }

    /// Adds the cost, unless the provider has stated it.
    pub fn apply(price: Option<Self>, tokens: Tokens) -> Tokens {
        Tokens {
            usd: tokens.usd.or(price.map(|price| price.for_input(tokens.input).of(tokens))),
            ..tokens
        }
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
    /// From the config, the server's list of models, or the table. Only if a budget in dollars
    /// depends on it is it `needed` enough to wait for a fresh list.
    pub async fn price(&self, endpoint: &Endpoint, needed: bool) -> Option<Price> {
        if endpoint.price.is_some() {
            return endpoint.price;
        }
        if needed {
            self.listings.refresh(endpoint, self.list(endpoint)).await;
        }
        let shipped =
            || price_table::find(endpoint).map(|&(_, _, rates, long)| Price::new(rates, long));
        self.listings.facts(endpoint).price.or_else(shipped)
    }

    /// Gives it the window that its server has listed, unless one is configured.
    pub fn inform(&self, endpoint: Endpoint) -> Endpoint {
        let listed = || self.listings.facts(&endpoint).window;
        Endpoint { context_length: endpoint.context_length.or_else(listed), ..endpoint }
    }
}
