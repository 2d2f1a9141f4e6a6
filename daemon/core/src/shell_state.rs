//! What outlives a command. The backend produces these and the journal keeps them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hermes_proto::env::Env;
use serde::{Deserialize, Serialize};

/// How an agent's shell differs from its session's directory and environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShellState {
    pub cwd: Option<PathBuf>,
    pub exported: Env,
    pub unset: BTreeSet<String>,
}

/// Tells a process from a later one that was given the same pid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessIdentity {
    pub pid: i32,
    /// In clock ticks since boot.
    pub start_time: u64,
    pub boot_id: String,
}
