//! One limit of a budget in JSON: a number, or `"none"` for one that is lifted.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

pub const NONE: &str = "none";

/// A number that can be a limit of a budget.
pub trait Limit: Copy + PartialEq + Serialize + DeserializeOwned {
    /// The value of a lifted limit. It is never reached, and unlike an absent limit it overrides
    /// another.
    const LIFTED: Self;
}

impl Limit for u64 {
    const LIFTED: Self = Self::MAX;
}

impl Limit for f64 {
    const LIFTED: Self = Self::INFINITY;
}

pub fn in_force<T: Limit>(limit: Option<T>) -> Option<T> {
    limit.filter(|&limit| limit != T::LIFTED)
}

pub fn serialize<T: Limit, S: Serializer>(limit: &Option<T>, to: S) -> Result<S::Ok, S::Error> {
    if *limit == Some(T::LIFTED) { to.serialize_str(NONE) } else { limit.serialize(to) }
}

pub fn deserialize<'de, T: Limit, D: Deserializer<'de>>(from: D) -> Result<Option<T>, D::Error> {
    match Value::deserialize(from)? {
        word if word == NONE => Ok(Some(T::LIFTED)),
        number => serde_json::from_value(number).map_err(Error::custom),
    }
}
