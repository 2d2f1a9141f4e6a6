//! What `hermes` and `hermesd` agree on. The stable interface is the JSON on the socket: these Rust
//! items are shared between the two programs only, and may change with any release.
#![doc(hidden)]

pub mod budget;
pub mod config;
pub mod document;
pub mod env;
pub mod error;
pub mod event;
pub mod fd;
pub mod file_id;
pub mod flock;
pub mod gateway;
pub mod git;
pub mod history;
pub mod home;
pub mod ids;
pub mod image;
pub mod input_history;
pub mod lock;
pub mod methods;
pub mod openrpc;
pub mod report;
pub mod restarts;
pub mod secrets;
pub mod session;
pub mod skills;
pub mod socket;
pub mod subagent;
pub mod text;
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
