//! `hooks.*` and `trust.*`: running hooks on request, and trusting what a project would run.

use std::path::PathBuf;

use super::{params, results};
use crate::env::Env;
use crate::ids::SessionId;

params! {
    /// Runs the hooks of an event with a made-up input, as a session in `cwd` would.
    pub struct TestHooks {
        pub event: String,
        pub cwd: PathBuf,
        /// For an event about a call: the tool, by its name here or in Claude Code.
        pub tool: Option<String>,
        /// Fields that replace those of the made-up input.
        pub payload: Option<serde_json::Map<String, serde_json::Value>>,
        pub env: Option<Env>,
    }

    /// Runs the hooks for the end of a session that a person has left, unless it is still at work.
    pub struct EndSessionHooks {
        pub session_id: SessionId,
    }

    /// Trusts the parts of the project at `cwd` that have these digests, as `hermes trust --json`
    /// shows them. It fails if one of them has changed since.
    pub struct GrantTrust {
        pub cwd: PathBuf,
        pub digests: Vec<String>,
    }

    /// Withdraws all trust from the project at `cwd`.
    pub struct RevokeTrust {
        pub cwd: PathBuf,
    }
}

results! {
    /// The hooks that a test ran.
    pub struct HooksTested {
        pub runs: Vec<TestedHook>,
        /// What a session here would be warned of, such as hooks that are not trusted.
        pub warnings: Vec<String>,
    }

    /// One run of a hook, and what a session would make of it.
    pub struct TestedHook {
        pub command: String,
        pub file: PathBuf,
        /// None if it did not run to its end.
        pub exit_code: Option<i32>,
        pub stdout: String,
        pub stderr: String,
        /// One of `proceed`, `allow`, `ask`, `block`, `stop` and `failed`.
        pub verdict: String,
        pub reason: Option<String>,
        /// What the model would be told.
        pub context: Option<String>,
    }
}
