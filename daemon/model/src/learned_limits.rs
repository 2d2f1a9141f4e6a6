//! What this daemon has learnt of a model's limits from the requests that it took and refused.

use std::collections::HashMap;
use std::sync::Mutex;

use hermes_sys::sync::lock;

use super::endpoint::{CAP_FIELDS, Endpoint};
use super::failure::{Failure, FailureKind};

/// A reply capped below this would be of little use.
const MIN_CAP: u64 = 512;

/// The limits learned so far, by server and model.
#[derive(Default)]
pub struct LearnedLimits(Mutex<HashMap<String, ModelLimits>>);

/// What has been learned of one model.
#[derive(Clone, Copy, Default)]
pub struct ModelLimits {
    /// The largest request that the model has accepted, in estimated tokens.
    pub largest_request: u64,
    /// An output cap that was accepted after a higher one was refused.
    pub output_cap: Option<u64>,
}

impl LearnedLimits {
    pub fn of(&self, endpoint: &Endpoint) -> ModelLimits {
        lock(&self.0).get(&endpoint.origin(&endpoint.model)).copied().unwrap_or_default()
    }

    pub fn accepted(&self, endpoint: &Endpoint, request: u64, output_cap: Option<u64>) {
        let mut known = lock(&self.0);
        let limits = known.entry(endpoint.origin(&endpoint.model)).or_default();
        limits.largest_request = limits.largest_request.max(request);
        limits.output_cap = output_cap.or(limits.output_cap);
    }
}

/// An output cap with which to retry a refused request.
pub struct LowerCap {
    pub tokens: u64,
    /// The cap comes from the model's own limit, and not from a balance or the size of this
    /// request.
    pub is_permanent: bool,
}

/// The output cap to try next, if a lower one may cure the refusal of a request of `input` tokens.
pub fn lower_cap(failure: &Failure, sent: Option<u64>, input: u64) -> Option<LowerCap> {
    let message = failure.server_message().to_lowercase();
    let below = |cap: &u64| *cap >= MIN_CAP && sent.is_none_or(|sent| *cap < sent);
    let (tokens, is_permanent) = match failure.kind {
        FailureKind::OutOfCredit => {
            (numbers(message.split_once("can only afford")?.1).next()?, false)
        }
        // Making room cannot help much where the cap takes more of the window than the request.
        FailureKind::ContextOverflow => {
            let cap = sent.filter(|cap| *cap > input && numbers(&message).any(|n| n == *cap))?;
            (cap / 2, false)
        }
        FailureKind::Final if failure.is_about_request => {
            let names_cap = CAP_FIELDS.iter().any(|field| message.contains(&field.to_lowercase()));
            let stated = numbers(&message).filter(below).max().filter(|_| names_cap)?;
            (sent.and(Some(stated - u64::from(message.contains("exclusive"))))?, true)
        }
        _ => return None,
    };
    below(&tokens).then_some(LowerCap { tokens, is_permanent })
}

/// The numbers that stand alone in the text, and not within a name such as `gpt-4-0613`.
fn numbers(text: &str) -> impl Iterator<Item = u64> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c));
    words.filter_map(|word| word.parse().ok())
}
