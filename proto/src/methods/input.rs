//! `session.*` for what a person types: their own commands, paths to complete, and held prompts.

use std::path::PathBuf;

use super::{params, results};
use crate::env::Env;
use crate::ids::{AgentId, SessionId};

params! {
    /// Starts a person's own command in the session's folder, also during a turn. Events follow its
    /// progress, and the root reads the result with its next message.
    pub struct RunShell {
        pub session_id: SessionId,
        /// The subagent whose folder it runs in and who reads the result, in place of the root.
        pub agent_id: Option<AgentId>,
        pub command: String,
        /// The secrets in it replace those that the session holds.
        pub env: Option<Env>,
        pub request_id: Option<String>,
    }

    /// Ends the commands that `session.shell` has started in a session.
    pub struct StopShell {
        pub session_id: SessionId,
    }

    /// Finds the files and folders of the session's folder whose paths have the letters of `query`
    /// in order. Ignored ones are left out.
    pub struct CompletePath {
        pub session_id: SessionId,
        /// The subagent whose folder is meant.
        pub agent_id: Option<AgentId>,
        pub query: String,
        /// At most 200; 20 if absent.
        pub limit: Option<usize>,
    }

    /// Drops prompts that are held for a later turn.
    pub struct Unqueue {
        pub session_id: SessionId,
        /// Its place in the session's `queued`, from 1; all if absent.
        pub position: Option<usize>,
        pub request_id: Option<String>,
    }

    /// Only the `tool_output` events of a session, from now on. Unlike `session.subscribe`, it does
    /// not count as a client that attends to the session, so owners are still notified in their chats.
    pub struct SubscribeOutput {
        pub session_id: SessionId,
    }

    /// Reads up to 1 MiB of the saved output of a command that printed more than its result holds.
    pub struct GetOutput {
        pub session_id: SessionId,
        /// The `full_output_path` of the result.
        pub path: PathBuf,
        pub offset: Option<u64>,
    }
}

results! {
    /// The command that was started.
    pub struct ShellRun {
        pub command_id: String,
    }

    /// The paths that fit a query, the best first. That of a folder ends in `/`.
    pub struct PathMatches {
        pub paths: Vec<String>,
        /// The folder is still being read, so asking again may find more.
        pub partial: bool,
    }

    /// The prompts that were dropped.
    pub struct Unqueued {
        pub texts: Vec<String>,
    }

    /// One part of a command's saved output.
    pub struct OutputPage {
        pub text: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub next_offset: Option<u64>,
    }
}
