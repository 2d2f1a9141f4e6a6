//! The wire between `hermes` and `hermesd`: methods, events, errors, ids and the line transport. A
//! test makes the OpenRPC document from them. The crate must not know of files, processes or models.
//!
//! The stable interface is the JSON on the socket. These Rust items may change with any release.
#![doc(hidden)]

pub mod budget;
pub mod env;
pub mod error;
pub mod event;
pub mod gateway;
pub mod hint;
pub mod history;
pub mod hooks;
pub mod ids;
pub mod image;
pub mod input;
pub mod kanban;
pub mod methods;
#[cfg(test)]
mod openrpc;
pub mod report;
pub mod session;
pub mod subagent;
pub mod text;
pub mod tool_rule;
#[cfg(feature = "transport")]
pub mod transport;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Rises only when a client and a daemon can no longer work together.
pub const PROTOCOL: u32 = 1;

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Seconds since the Unix epoch, to the millisecond: the form of every time on the wire.
pub fn now() -> f64 {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_millis() as f64 / 1000.0
}
