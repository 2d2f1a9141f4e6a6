//! What a model's tokens cost.

use std::sync::Arc;

use hermes_core::spend;
use hermes_home::config::{Config, Settings};
use hermes_proto::subagent::Tokens;
use serde::{Deserialize, Serialize};

use super::{Endpoint, Models};

/// Dollars for a million tokens: input, output, read from a cache, written to one.
pub type Rates = [f64; 4];

/// A model's rates, in dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
    /// Above this many tokens of input, other rates hold for the whole request.
    long: Option<(u64, Rates)>,
}

impl Price {
    pub(super) fn new(rates: Rates, long: Option<(u64, Rates)>) -> Self {
        let [input, output, cache_read, cache_write] = rates;
        Self { input, output, cache_read, cache_write, long }
    }

    /// Claude bills a write that is kept for an hour at twice the rate of input.
    fn with_hour_cache(self) -> Self {
        let with_hour_rate =
            |[input, output, read, write]: Rates| [input, output, read, write.max(2.0 * input)];
        let rates = [self.input, self.output, self.cache_read, self.cache_write];
        Self::new(
            with_hour_rate(rates),
            self.long.map(|(above, rates)| (above, with_hour_rate(rates))),
        )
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

    /// The highest rates that may apply. A reservation uses them, since it cannot know what the
    /// cache will do.
    pub fn at_most(self, input: u64) -> spend::Rates {
        let price = self.for_input(input);
        let nanos = |rate: f64| (rate * 1000.0 - 1e-6).ceil() as u64;
        let input = price.input.max(price.cache_write).max(price.cache_read);
        spend::Rates { input: nanos(input), output: nanos(price.output) }
    }

    /// How often a cache of `input` tokens can be renewed for what it would cost to write it anew.
    pub fn refreshes_worth_a_miss(self, input: u64, output: u64) -> u32 {
        const MOST: u32 = 24;
        let (price, input) = (self.for_input(input), input as f64);
        let refresh = input * price.cache_read + output as f64 * price.output;
        ((input * (price.cache_write - price.cache_read) / refresh) as u32).min(MOST)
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
    /// The price from the config, the server's list of models, or the catalogue. It waits for a
    /// fresh list only if the price is `needed`, as by a budget in dollars.
    pub async fn price(&self, endpoint: &Endpoint, needed: bool) -> Option<Price> {
        if endpoint.price.is_some() {
            return endpoint.price;
        }
        if needed {
            self.listings.refresh(endpoint, self.list(endpoint)).await;
        }
        let price = self.listings.facts(endpoint).price.or_else(|| endpoint.facts.price())?;
        Some(if endpoint.caches_for_an_hour { price.with_hour_cache() } else { price })
    }

    /// Starts a refresh of the catalogue if the endpoint's price depends on it. It never waits.
    pub fn keep_prices_fresh(&self, endpoint: &Endpoint, settings: &Arc<Settings>) {
        if endpoint.price.is_none() && self.listings.facts(endpoint).price.is_none() {
            self.refresher.start_if_due(settings);
        }
    }
}
