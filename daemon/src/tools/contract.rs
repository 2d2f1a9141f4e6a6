//! What the agent loop gives a tool, and what it gets back.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use hermes_proto::config::Config;
use hermes_proto::env::Env;
use hermes_proto::event::FileEdit;
use hermes_proto::home::Home;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::image::Image;
use hermes_proto::session::ApprovalKind;
use tokio_util::sync::CancellationToken;

use super::delegate_task::Delegate;
use super::{Review, Rights};
use crate::backend::Backend;
use crate::changes::{Changes, Scope};
use crate::file_view::FileAccess;
use crate::journal::Journal;
use crate::mcp::Servers;
use crate::secrets::Masker;
use crate::shell_state::{ProcessIdentity, ShellState};
use crate::todo::Todo;
use crate::worktree::Fence;

/// One call of one tool.
pub struct Context<'a> {
    pub home: &'a Home,
    pub journal: &'a Journal,
    pub session: &'a SessionId,
    pub agent: &'a AgentId,
    pub rights: &'a Rights,
    pub config: &'a Config,
    /// The agent may change no file.
    pub read_only: bool,
    pub mcp: &'a Servers,
    pub todos: &'a [Todo],
    pub backend: &'a Arc<dyn Backend>,
    /// The session's directory, or its counterpart in the agent's worktree.
    pub workspace: &'a Path,
    pub fence: Option<&'a Fence>,
    pub changes: &'a Arc<Changes>,
    /// The session's environment, without provider keys and bot tokens.
    pub env: &'a Env,
    pub shell: &'a ShellState,
    pub masker: &'a Masker,
    /// Fires when the agent is stopped: end the work and return what there is.
    pub cancel: &'a CancellationToken,
    pub host: &'a Arc<dyn Host>,
    /// A person has allowed this very call, which asked before.
    pub approved: bool,
    /// For a call of an `execute_code` script: what its earlier calls have read and written.
    pub script_accesses: Option<&'a [FileAccess]>,
}

impl Context<'_> {
    /// Where relative paths start.
    pub fn cwd(&self) -> PathBuf {
        let cwd = self.shell.cwd.clone().or_else(|| self.backend.start_dir());
        cwd.unwrap_or_else(|| self.workspace.to_owned())
    }
}

/// A tool's line to its agent.
#[async_trait]
pub trait Host: Send + Sync {
    /// Commits that the call has started, after which no recovery runs it again. A tool calls this
    /// before its first side effect and before each process, and does nothing if it fails.
    /// Gives the scopes that its changes to files belong to.
    async fn begin(&self, process: Option<ProcessIdentity>) -> anyhow::Result<Vec<Scope>>;

    async fn review(&self, review: Review, cancel: &CancellationToken) -> anyhow::Result<Outcome>;

    /// Waits for a person's leave within a call that has begun, and so cannot be run again with it.
    /// Gives the result of a refusal, or none. `unguarded`: the config has approvals turned off.
    async fn ask(&self, question: Question, unguarded: bool) -> Option<String>;

    /// Tells the person. It does not wait for the commit.
    fn warn(&self, text: String);

    /// Sends the agent a message that wakes it. This may be called after the call has ended.
    fn notify(&self, text: String);
}

pub enum Outcome {
    Done(Output),
    /// The session carries this out, and commits it together with the call's result.
    Delegate(Delegate),
    /// The call waits for a person. If they allow it, it is run again with `approved`.
    Ask(Question),
}

#[derive(Clone, Debug, Default)]
pub struct Output {
    /// What the model reads: JSON text, with `error` on failure.
    pub text: String,
    pub failed: bool,
    /// Of a command that ran in the foreground.
    pub exit_code: Option<i32>,
    /// Absolute paths.
    pub files_changed: Vec<String>,
    /// What the caller now knows of the files that it read or changed.
    pub accesses: Vec<FileAccess>,
    /// What changed in files, for programs that show it.
    pub edits: Vec<FileEdit>,
    /// For a check: what its worktree may lack, should it fail.
    pub advice: Option<String>,
    /// The shell's new state, if the call changed it.
    pub shell: Option<ShellState>,
    /// The agent's new list, if the call set one.
    pub todos: Option<Vec<Todo>>,
    /// Shown to the model beside the text.
    pub images: Vec<Image>,
}

impl Output {
    pub fn json(result: &impl serde::Serialize) -> Self {
        match serde_json::to_string(result) {
            Ok(text) => Self { text, ..Self::default() },
            Err(error) => Self::error(error),
        }
    }

    /// The result of a call that was not let through.
    pub fn blocked(cause: &str) -> Self {
        Self::blocked_by(&[], cause)
    }

    /// It has the fields that a caller reads from the result of the tool that trips `rules`.
    pub fn blocked_by(rules: &[String], cause: &str) -> Self {
        let mut result = match rules.iter().any(|rule| super::cronjob::has_rule(rule)) {
            true => serde_json::json!({"success": false, "job_id": null}),
            false => serde_json::json!({"output": "", "exit_code": -1}),
        };
        result["error"] =
            format!("BLOCKED: {cause}. Do not try to get the same effect in another way.").into();
        result["status"] = "blocked".into();
        Self { failed: true, ..Self::json(&result) }
    }

    pub fn error(cause: impl std::fmt::Display) -> Self {
        let text = serde_json::json!({ "error": format!("{cause:#}") }).to_string();
        Self { text, failed: true, ..Self::default() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Question {
    pub kind: ApprovalKind,
    pub command: String,
    pub reason: String,
    /// Names of the rules that the call trips. It runs unasked once all of them are allowed.
    pub rules: Vec<String>,
    pub choices: Vec<String>,
}
