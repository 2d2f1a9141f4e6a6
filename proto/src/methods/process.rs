//! `process.*`: the background processes of agents.

use super::{params, results};
use crate::ids::{AgentId, SessionId};

/// What the id of every background process starts with.
pub const PROCESS_PREFIX: &str = "proc_";

params! {
    /// The background processes that are running, oldest first.
    pub struct ListProcesses {
        pub session_id: Option<SessionId>,
    }

    /// Up to a mebibyte of what a background process has printed, with secrets masked.
    pub struct GetProcessLog {
        pub process_id: String,
        /// The `next_offset` of the last page. Without it, the page starts at the oldest byte kept.
        pub offset: Option<u64>,
    }

    /// Ends a background process with all that it started. Its agent is told, but not woken.
    pub struct StopProcess {
        pub process_id: String,
        /// Refuses a process of any other session.
        pub session_id: Option<SessionId>,
    }
}

results! {
    /// The background processes that are running.
    pub struct Processes {
        pub processes: Vec<RunningProcess>,
    }

    /// A command that an agent started in the background.
    pub struct RunningProcess {
        pub id: String,
        /// Its shell on this machine; none on a remote backend.
        pub pid: Option<i32>,
        pub session_id: SessionId,
        pub agent_id: AgentId,
        /// The command with secrets masked, on one line and cut short.
        pub command: String,
        pub started_at: f64,
        /// The TCP ports on which it and its children listen, if they are on this machine.
        pub ports: Vec<u16>,
    }

    /// A page of a background process's output.
    pub struct ProcessLog {
        pub id: String,
        pub text: String,
        /// How many bytes before `text` are no longer kept, counted from the offset that was asked for.
        pub skipped: u64,
        pub next_offset: u64,
        /// Whether the next page has text already.
        pub more: bool,
        /// Absent while it runs, and -1 if its end is unknown.
        pub exit_code: Option<i32>,
    }

    /// The background process that was ended.
    pub struct StoppedProcess {
        pub id: String,
    }
}
