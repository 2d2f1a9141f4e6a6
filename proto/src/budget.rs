//! Limits on spending, and the words that people write them in.

pub(crate) mod limit;

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use self::limit::{Limit, NONE, in_force};

/// Far past any real budget, and small enough to be counted exactly.
const LARGEST: f64 = 4e9;
const LIMITS: [&str; 3] = ["tokens", "usd", "seconds"];
const EXAMPLES: &str = "write it like usd=5, tokens=200k, seconds=90 or 2h, with commas between";

/// Limits on spending. Work stops at the first that it would pass, and an absent one does not
/// apply. A request may give `"none"` to lift a limit that would otherwise stay or come from the
/// config.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// Input plus output.
    #[serde(skip_serializing_if = "Option::is_none", with = "limit")]
    #[cfg_attr(test, schemars(with = "Option<crate::openrpc::BudgetLimit<u64>>"))]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none", with = "limit")]
    #[cfg_attr(test, schemars(with = "Option<crate::openrpc::BudgetLimit<f64>>"))]
    pub usd: Option<f64>,
    /// Seconds of work. Time spent queued, paused, asleep or waiting for a person is left out.
    #[serde(skip_serializing_if = "Option::is_none", with = "limit")]
    #[cfg_attr(test, schemars(with = "Option<crate::openrpc::BudgetLimit<f64>>"))]
    pub seconds: Option<f64>,
}

impl Budget {
    /// These limits, with `other`'s where it has none.
    pub fn or(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.or(other.tokens),
            usd: self.usd.or(other.usd),
            seconds: self.seconds.or(other.seconds),
        }
    }

    /// These limits, less those of a kind that `other` has.
    pub fn without(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.filter(|_| other.tokens.is_none()),
            usd: self.usd.filter(|_| other.usd.is_none()),
            seconds: self.seconds.filter(|_| other.seconds.is_none()),
        }
    }

    /// Without the limits that are lifted, once there is nothing left for them to replace.
    pub fn in_force(self) -> Self {
        let Self { tokens, usd, seconds } = self;
        Self { tokens: in_force(tokens), usd: in_force(usd), seconds: in_force(seconds) }
    }

    /// None if it names no limit.
    pub fn if_any(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }

    /// Whether a request needs a reservation against it.
    pub fn limits_requests(&self) -> bool {
        self.tokens.is_some() || self.usd.is_some()
    }

    pub fn needs_price(&self) -> bool {
        in_force(self.usd).is_some()
    }

    pub fn check(&self) -> Result<()> {
        for (name, value) in [("usd", self.usd), ("seconds", self.seconds)] {
            let value = in_force(value).unwrap_or_default();
            ensure!(
                (0.0..=LARGEST).contains(&value),
                "`budget.{name}` must be a number from 0 to {LARGEST}, not {value}"
            );
        }
        Ok(())
    }

    /// Sets one limit from text such as `200k`, `$5`, `1.5h` or `none`.
    pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
        let text = text.trim();
        let amount = |text: &str, units: &[(&str, f64)]| {
            let (number, unit) = split_unit(text);
            let scale = units.iter().find(|known| known.0 == unit).map(|known| known.1);
            let number = number.replace('_', "").parse::<f64>().ok();
            let amount = number.zip(scale).map(|(number, scale)| number * scale);
            amount.filter(|amount| (0.0..=LARGEST).contains(amount)).with_context(|| {
                format!("`budget.{name}` must be a number from 0 to {LARGEST}, not `{text}`")
            })
        };
        let lifts = text.eq_ignore_ascii_case(NONE);
        match name {
            "tokens" if lifts => self.tokens = Some(Limit::LIFTED),
            "usd" if lifts => self.usd = Some(Limit::LIFTED),
            "seconds" if lifts => self.seconds = Some(Limit::LIFTED),
            "tokens" => {
                self.tokens =
                    Some(amount(text, &[("", 1.0), ("k", 1e3), ("m", 1e6)])?.round() as u64);
            }
            "usd" => self.usd = Some(amount(text.trim_start_matches('$'), &[("", 1.0)])?),
            "seconds" => {
                let units = [("", 1.0), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)];
                self.seconds = Some(amount(text, &units)?);
            }
            _ => bail!("unknown field `budget.{name}`: there are tokens, usd and seconds"),
        }
        Ok(())
    }
}

/// Reads a budget in a result, where a later daemon may name limits that this client does not know.
pub(crate) fn reported<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Budget>, D::Error> {
    let Some(mut limits) = Option::<Map<String, Value>>::deserialize(from)? else {
        return Ok(None);
    };
    limits.retain(|name, _| LIMITS.contains(&name.as_str()));
    Budget::deserialize(Value::Object(limits)).map(Some).map_err(serde::de::Error::custom)
}

/// The number, and the letters after it in lower case.
fn split_unit(text: &str) -> (&str, String) {
    let number = text.trim_end_matches(char::is_alphabetic);
    (number.trim(), text[number.len()..].to_lowercase())
}

/// A bare number is refused: taken for the wrong unit, it could be a fortune.
impl FromStr for Budget {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut budget = Self::default();
        let parts = text.trim().trim_matches(['{', '}']).replace('"', "").to_lowercase();
        for part in parts.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let named = |name| Some((name, part.strip_suffix(name)?));
            let (name, amount) = match part.split_once(['=', ':']) {
                Some(pair) => pair,
                None if part.starts_with('$') => ("usd", part),
                None if let Some(pair) = LIMITS.into_iter().find_map(named) => pair,
                None if matches!(&*split_unit(part).1, "s" | "min" | "h") => ("seconds", part),
                None if part == NONE => bail!("say which limit to lift, such as usd={NONE}"),
                None => bail!("`{part}` has no unit; {EXAMPLES}"),
            };
            budget.set(name.trim(), amount)?;
        }
        budget.if_any().with_context(|| format!("the budget is empty; {EXAMPLES}"))
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn part<T: Limit>(limit: Option<T>, of: &str, show: fn(T) -> String) -> Option<String> {
            limit.map(
                |limit| if limit == T::LIFTED { format!("unlimited {of}") } else { show(limit) },
            )
        }
        let parts = [
            part(self.usd, "dollars", dollars),
            part(self.tokens, "tokens", |tokens| format!("{tokens} tokens")),
            part(self.seconds, "time", |seconds| format!("{seconds} s")),
        ];
        f.pad(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}

/// Formats dollars to the cent, with two more places for a small amount.
pub fn dollars(usd: f64) -> String {
    let exact = format!("${usd:.4}");
    if usd >= 1.0 || exact.ends_with("00") { format!("${usd:.2}") } else { exact }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_unknown_limit_is_refused_in_a_request_and_passed_over_in_a_result() {
        let later = json!({"usd": 5, "requests": 100});
        assert!(Budget::deserialize(&later).unwrap_err().to_string().contains("requests"));
        assert_eq!(reported(later).unwrap(), Some("usd=5".parse().unwrap()));
        assert_eq!(reported(Value::Null).unwrap(), None);
    }
}
