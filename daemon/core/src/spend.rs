//! Money and tokens: what a request may cost before it is sent, and what it is charged after.

use std::ops::{Add, AddAssign, Sub, SubAssign};

use hermes_proto::budget::{Budget, dollars};
use hermes_proto::hint::HERMES;
use hermes_proto::subagent::Tokens;
use serde::{Deserialize, Serialize};

const NANOS_PER_USD: f64 = 1e9;
/// A reply capped below this would be cut off, and paid for in vain.
const LEAST_OUTPUT: u64 = 256;

/// Tokens and billionths of a dollar. They are integers, so that a release cancels its reservation
/// exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Amount {
    pub tokens: u64,
    pub nanos: u64,
}

impl Amount {
    pub fn of(tokens: Tokens) -> Self {
        Self { tokens: tokens.total(), nanos: nanos(tokens.usd.unwrap_or_default()) }
    }

    pub fn usd(self) -> f64 {
        self.nanos as f64 / NANOS_PER_USD
    }

    /// What is left of `budget` after this much.
    pub fn left_of(self, budget: &Budget) -> Self {
        let tokens = budget.tokens.unwrap_or(u64::MAX);
        Self { tokens, nanos: budget.usd.map_or(u64::MAX, nanos) } - self
    }

    pub fn covers(self, other: Self) -> bool {
        self.tokens >= other.tokens && self.nanos >= other.nanos
    }

    /// Such as `$4.90 of $5.00`, in the units that `budget` limits.
    pub fn against(self, budget: &Budget) -> String {
        let parts = [
            budget.usd.map(|usd| format!("{} of {}", dollars(self.usd()), dollars(usd))),
            budget.tokens.map(|tokens| format!("{} of {tokens} tokens", self.tokens)),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(" and ")
    }
}

pub fn nanos(usd: f64) -> u64 {
    (usd * NANOS_PER_USD).round() as u64
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_add(other.tokens),
            nanos: self.nanos.saturating_add(other.nanos),
        }
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_sub(other.tokens),
            nanos: self.nanos.saturating_sub(other.nanos),
        }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// The most that one request can cost. Once it is granted, it is that request's reservation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CostEstimate {
    pub day: String,
    pub model: String,
    pub input: u64,
    pub output: u64,
    /// The reasoning tokens to allow for, if the provider's output cap does not count them.
    #[serde(skip_serializing_if = "hermes_proto::is_default")]
    pub reasoning: u64,
    /// None if no price is known.
    pub rates: Option<Rates>,
}

/// Billionths of a dollar for one token, rounded up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub input: u64,
    pub output: u64,
}

impl CostEstimate {
    pub fn amount(&self) -> Amount {
        let Rates { input, output } = self.rates.unwrap_or_default();
        let nanos = self.input.saturating_mul(input);
        let written = self.output.saturating_add(self.reasoning);
        Amount {
            tokens: self.input.saturating_add(written),
            nanos: nanos.saturating_add(written.saturating_mul(output)),
        }
    }

    /// The least that a budget must have left to grant it.
    pub fn least(&self) -> Amount {
        Self { output: LEAST_OUTPUT.min(self.output), ..self.clone() }.amount()
    }

    /// Caps the output to what `left` pays for. Returns `None` if that is too little for a reply.
    pub fn within(&self, left: Amount) -> Option<Self> {
        let input = Self { output: 0, ..self.clone() }.amount();
        let (rest, rate) = (left - input, self.rates.unwrap_or_default().output);
        let affordable = rest.tokens.min(rest.nanos.checked_div(rate).unwrap_or(u64::MAX));
        let enough = left.covers(input) && affordable >= LEAST_OUTPUT.min(self.output);
        enough.then(|| Self { output: self.output.min(affordable), ..self.clone() })
    }

    /// Why it cannot be checked against `budget`: an unknown price is never taken for zero.
    pub fn price_error(&self, budget: &Budget) -> Option<String> {
        (budget.usd.is_some() && self.rates.is_none()).then(|| no_price(&self.model))
    }

    /// Charges the whole estimate, for a request whose real usage will never be known.
    pub fn in_full(&self) -> Charge {
        let tokens = Tokens {
            input: self.input,
            output: self.output.saturating_add(self.reasoning),
            usd: self.rates.map(|_| self.amount().usd()),
            estimated: true,
            ..Tokens::default()
        };
        Charge { day: self.day.clone(), model: self.model.clone(), tokens }
    }
}

pub fn no_price(model: &str) -> String {
    format!(
        "a budget in dollars needs the price of {model}, and none is known. `{HERMES} update` fetches \
         the latest prices. If they lack it, limit tokens instead, or copy your provider's dollars \
         for a million tokens to `pricing.\"{model}\".input` and `.output` with `{HERMES} config set`"
    )
}

/// What one attempt at a request cost, which is nothing if the server refused it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Charge {
    pub day: String,
    pub model: String,
    pub tokens: Tokens,
}
