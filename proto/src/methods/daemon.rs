//! `daemon.*`: the process itself, and what concerns all its sessions.

use std::path::PathBuf;

use super::{params, results};
use crate::env::Env;
use crate::ids::SessionId;

params! {
    /// This API as an OpenRPC document.
    pub struct Discover {}

    /// An optional handshake. It fails with `version_mismatch` when the two sides cannot work
    /// together.
    pub struct Hello {
        pub protocol: u32,
        pub version: Option<String>,
    }

    /// The daemon's version and process, and how much work it has.
    pub struct GetStatus {}

    /// Returns at once; the daemon then lets running commands finish, and exits.
    pub struct Shutdown {
        /// A `hermesd` to take over, with the secrets that this one holds in memory.
        pub successor: Option<PathBuf>,
        /// Waits for a `hermesd` that something else starts, such as systemd, and hands over to it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub await_successor: Option<bool>,
    }

    /// Finds the session, subagent or delegation that a prefix stands for.
    pub struct Resolve {
        pub id: String,
    }

    /// Hands back secrets that a crash took from memory. A provider key is taken only by sessions
    /// that had that very key; other secrets by those sessions, and by the one named.
    pub struct Supply {
        pub env: Env,
        pub session_id: Option<SessionId>,
    }

    /// Resumes the work that `daemon stop` left paused.
    pub struct Release {}

    /// Stops every session that has work, or may have processes left running between turns.
    pub struct StopAll {}

    /// The journaled events of every session, from now on.
    pub struct SubscribeAll {}
}

results! {
    /// The daemon's version, and what a client that connects should know.
    pub struct Greeting {
        pub version: String,
        pub protocol: u32,
        /// Agents that are paused because the daemon was stopped.
        pub held: usize,
        /// Whether an unfinished session lacks a key that `daemon.supply` could bring.
        pub wants_keys: bool,
        /// As in `daemon.status`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub disk_full: Option<String>,
    }

    /// The daemon's process, and how much work it has.
    #[serde(default)]
    pub struct DaemonStatus {
        pub running: bool,
        pub pid: u32,
        pub version: String,
        pub protocol: u32,
        pub home: PathBuf,
        pub socket: PathBuf,
        pub started_at: f64,
        pub stopping: bool,
        pub active_sessions: usize,
        pub live_subagents: usize,
        pub paused: usize,
        /// Present while the home's disk is full: words for a person, with what frees room.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub disk_full: Option<String>,
    }

    /// The whole id that a prefix stands for.
    pub struct Resolved {
        pub kind: IdKind,
        pub id: String,
        pub session_id: SessionId,
    }

    /// What an id names.
    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum IdKind {
        #[default]
        Session,
        Subagent,
        Delegation,
    }
}
