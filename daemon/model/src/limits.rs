//! What this daemon has learnt of a model's limits from the requests that it took and refused.

use std::collections::HashMap;
use std::sync::Mutex;

use hermes_sys::sync::lock;

use super::endpoint::{CAP_FIELDS, Endpoint};
use super::failure::{Failure, Kind};

/// A reply capped below this would be of little use.
const LEAST_CAP: u64 = 512;

/// By server and model.
#[derive(Default)]
pub struct KnownLimits(Mutex<HashMap<String, Limits>>);

#[derive(Clone, Copy, Default)]
pub struct Limits {
    /// In estimated tokens.
    pub largest_request: u64,
    /// One that passed after a higher one was refused.
    pub output_cap: Option<u64>,
}

impl KnownLimits {
    pub fn of(&self, endpoint: &Endpoint) -> Limits {
        lock(&self.0).get(&endpoint.origin(&endpoint.model)).copied().unwrap_or_default()
    }

    pub fn accepted(&self, endpoint: &Endpoint, request: u64, output_cap: Option<u64>) {
        let mut known = lock(&self.0);
        let limits = known.entry(endpoint.origin(&endpoint.model)).or_default();
        limits.largest_request = limits.largest_request.max(request);
        limits.output_cap = output_cap.or(limits.output_cap);
    }
}

pub struct LowerCap {
    pub tokens: u64,
    /// The model's own limit calls for it, and not a balance or the size of this request.
    pub lasts: bool,
}

/// The output cap to try next, if a lower one may cure the refusal of a request of `input` tokens.
pub fn lower_cap(failure: &Failure, sent: Option<u64>, input: u64) -> Option<LowerCap> {
    let said = failure.server_message().to_lowercase();
    let below = |cap: &u64| *cap >= LEAST_CAP && sent.is_none_or(|sent| *cap < sent);
    let (tokens, lasts) = match failure.kind {
        Kind::OutOfCredit => (numbers(said.split_once("can only afford")?.1).next()?, false),
        // Making room cannot help much where the cap takes more of the window than the request.
        Kind::ContextOverflow => {
            let cap = sent.filter(|cap| *cap > input && numbers(&said).any(|n| n == *cap))?;
            (cap / 2, false)
        }
        Kind::Final if failure.is_about_request => {
            let names_cap = CAP_FIELDS.iter().any(|field| said.contains(&field.to_lowercase()));
            let stated = numbers(&said).filter(below).max().filter(|_| names_cap)?;
            (sent.and(Some(stated - u64::from(said.contains("exclusive"))))?, true)
        }
        _ => return None,
    };
    below(&tokens).then_some(LowerCap { tokens, lasts })
}

/// Those that stand alone, and not within a name such as `gpt-4-0613`.
fn numbers(text: &str) -> impl Iterator<Item = u64> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c));
    words.filter_map(|word| word.parse().ok())
}
