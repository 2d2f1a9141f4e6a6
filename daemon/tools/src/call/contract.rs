//! What the agent loop gives a tool, and what it gets back.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use hermes_backend::{Backend, Backends};
use hermes_changes::Changes;
use hermes_core::file_view::FileAccess;
use hermes_core::hooks::{HookFacts, HookUpdate};
use hermes_core::scope::Scope;
use hermes_core::shell_state::{ProcessIdentity, ShellState};
use hermes_core::todo::Todo;
use hermes_core::tool::{Answer, Delegate, Output, Question};
use hermes_core::toolsets::Rights;
use hermes_home::Home;
use hermes_home::config::Config;
use hermes_home::secrets::Masker;
use hermes_home::worktree::WorktreeBounds;
use hermes_journal::Journal;
use hermes_proto::env::Env;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::tool_rule::ToolRule;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::hooks::HookContext;
use crate::mcp::client::McpServers;
use crate::{Arguments, ReviewAction};

/// A built-in tool: what a model is told of it, and how a call of it runs.
#[async_trait]
pub trait Tool: Sync {
    fn name(&self) -> &'static str;

    fn description(&self) -> &'static str;

    /// A JSON Schema. Arguments are checked against its `type`, `required`, `enum` and `minimum`,
    /// and converted to fit, before `run` sees them.
    /// A property marked `unlisted` is accepted, but left out of what a model is told.
    fn parameters(&self) -> Value;

    /// The schema that a model is given in place of `parameters`, if the config changes it.
    fn parameters_for(&self, _config: &Config) -> Option<Value> {
        None
    }

    /// The arguments that tell a person what a call does, such as its command or path.
    fn preview(&self, arguments: &Arguments) -> String;

    /// Whether a call changes nothing, and so may run beside others of its kind.
    fn read_only(&self) -> bool {
        false
    }

    /// Whether a read-only agent gets this tool. A tool that can change files must then check
    /// `Context::read_only`.
    fn allowed_when_read_only(&self) -> bool {
        self.read_only()
    }

    /// Whether the config leaves this tool on.
    fn enabled(&self, _config: &Config) -> bool {
        true
    }

    /// An error becomes a failed result, which the model reads.
    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome>;
}

/// All that one call of one tool may use.
pub struct Context<'a> {
    pub home: &'a Home,
    pub journal: &'a Journal,
    pub session: &'a SessionId,
    pub agent: &'a AgentId,
    pub rights: &'a Rights,
    /// The lists of rules that bind this agent, besides those of the config.
    pub tool_rules: &'a [&'a [ToolRule]],
    pub config: &'a Config,
    /// The agent may change no file.
    pub read_only: bool,
    pub mcp: &'a McpServers,
    pub todos: &'a [Todo],
    pub backend: &'a Arc<dyn Backend>,
    /// The session's directory, or its counterpart in the agent's worktree.
    pub workspace: &'a Path,
    pub bounds: Option<&'a WorktreeBounds>,
    pub changes: &'a Arc<Changes>,
    /// The session's environment, without provider keys and bot tokens.
    pub env: &'a Env,
    pub shell: &'a ShellState,
    pub masker: &'a Masker,
    /// Fires when the agent is stopped: end the work and return what there is.
    pub cancel: &'a CancellationToken,
    pub host: &'a Arc<dyn ToolHost>,
    /// None if no hook can have a say in the call.
    pub hooks: Option<&'a HookContext<'a>>,
    /// A person has allowed this very call, which asked before.
    pub approved: bool,
    /// The command that an earlier daemon started for this very call, and where to take it over.
    pub running: Option<(&'a Backends, &'a ProcessIdentity)>,
    /// If an `execute_code` script makes the call, what its earlier calls have read and written.
    pub script_accesses: Option<&'a [FileAccess]>,
}

impl Context<'_> {
    /// Where relative paths start.
    pub fn cwd(&self) -> PathBuf {
        let cwd = self.shell.cwd.clone().or_else(|| self.backend.start_dir());
        cwd.unwrap_or_else(|| self.workspace.to_owned())
    }
}

/// What a running tool can ask of its agent and its session.
#[async_trait]
pub trait ToolHost: Send + Sync {
    /// Commits that the call has started, after which no recovery runs it again. A tool calls this
    /// before its first side effect and before each process, and does nothing if it fails.
    /// Gives the scopes that its changes to files belong to.
    async fn begin(&self, process: Option<ProcessIdentity>) -> Result<Vec<Scope>>;

    /// Like `begin`, for a command that changes nothing. It does not wait for the disk.
    async fn begin_harmless(&self, process: Option<ProcessIdentity>) -> Result<()>;

    /// Gives the scopes as `begin` does, for a call that a recovery may run again.
    async fn scopes(&self) -> Vec<Scope>;

    async fn review(&self, review: ReviewAction, cancel: &CancellationToken)
    -> Result<ToolOutcome>;

    /// Waits for a person's approval or answer inside a call that has begun, and so cannot be run
    /// again. `unguarded` says that approvals are turned off.
    async fn ask(&self, question: Question, unguarded: bool) -> Answer;

    /// Takes back what `ask` has asked, if it still waits.
    async fn withdraw_question(&self);

    /// Where the last lines of the call's running command are shown.
    fn output_watcher(&self) -> Box<dyn hermes_backend::live_tail::TailWatcher>;

    /// Commits how far hooks have come. Gives `None` if none may run, as the agent was stopped.
    async fn update_hooks(&self, update: HookUpdate) -> Option<HookFacts>;

    /// Tells the person. It does not wait for the commit.
    fn warn(&self, text: String);
}

/// How a call ends: with a result, or with something that the session must do first.
#[expect(clippy::large_enum_variant, reason = "nearly every outcome is the large one")]
pub enum ToolOutcome {
    Done(Output),
    /// The session carries this out, and commits it together with the call's result.
    Delegate(Delegate),
    /// The call waits for a person. If they allow it, it is run again with `approved`.
    Ask(Question),
    /// The call has had no effect. Its agent pauses, and then makes it again.
    Paused(hermes_proto::subagent::Pause),
}

impl From<Output> for ToolOutcome {
    fn from(output: Output) -> Self {
        Self::Done(output)
    }
}
