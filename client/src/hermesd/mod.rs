//! The `hermesd` program as a process: finding it, starting it, connecting to it and ending it.
//! This module knows nothing of systemd or of reconnecting; `service` and `daemon` build on it.

mod connection;
pub mod spawn;
pub mod task;
pub mod terminate;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_home::Home;
use hermes_proto::methods::{GetStatus, Method};

pub use self::connection::{CallError, Connection, Params};
use crate::environment::on_path;

/// How long a daemon may take over a call that it answers from memory.
pub const QUICK_CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// The `hermesd` beside this program, or else the first on `PATH`.
pub fn program() -> Result<PathBuf> {
    let beside = std::env::current_exe().ok().map(|client| client.with_file_name("hermesd"));
    let found = beside.filter(|beside| beside.is_file()).or_else(|| on_path("hermesd"));
    found.context("cannot find `hermesd` beside `hermes` or on PATH; install the two together")
}

/// Whether a daemon answers and is not shutting down.
pub async fn is_serving(home: &Home) -> bool {
    call_once(home, &GetStatus {}).await.is_ok_and(|status| !status.stopping)
}

/// Makes one quick call on a connection of its own. It starts no daemon.
pub async fn call_once<M: Method>(home: &Home, params: &M) -> Result<M::Result, CallError> {
    Connection::open(home)
        .map_err(|_| CallError::Disconnected)?
        .call_with_timeout(QUICK_CALL_TIMEOUT, params)
        .await
}
