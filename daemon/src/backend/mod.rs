//! Where commands and file tools run, and the ending of all that they started.

pub mod capture;
mod child;
pub mod files;
mod job_log;
pub mod jobs;
mod local;
mod procfs;
mod runner;
mod scrub;
mod shell;
mod stream;
mod sweep;
mod tracker;
pub mod watch;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use hermes_proto::config::Config;
use hermes_proto::env::Env;
use hermes_proto::home::Home;
use hermes_proto::ids::{AgentId, SessionId};
use tokio::io::AsyncWrite;
use tokio_util::sync::CancellationToken;

use self::files::Files;
use self::jobs::Jobs;
use self::local::Local;
use self::tracker::Tracker;
use crate::shell_state::{ProcessIdentity, ShellState};

#[async_trait]
pub trait Backend: Send + Sync {
    fn files(&self) -> &dyn Files;

    fn jobs(&self) -> &Jobs;

    /// Sets a command up without letting it run.
    async fn prepare(&self, command: Command<'_>) -> Result<Box<dyn Process>>;
}

pub struct Command<'a> {
    pub agent: &'a AgentId,
    pub text: &'a str,
    /// The session's directory.
    pub workspace: &'a Path,
    /// The session's environment.
    pub env: &'a Env,
    pub shell: &'a ShellState,
    /// A directory for this command alone.
    pub workdir: Option<&'a str>,
    /// Whether it can be sent input. Otherwise its input is empty.
    pub input: bool,
    pub pty: bool,
}

/// A command that waits to be run. If it is dropped, or the daemon dies, it never is.
#[async_trait]
pub trait Process: Send {
    /// The process on this machine, if there is one.
    fn identity(&self) -> Option<ProcessIdentity>;

    /// Shutting this down and dropping it ends the command's input.
    fn take_input(&mut self) -> Option<Input>;

    /// Runs the command until it exits. Once `stop` fires, it is ended with all that it started.
    async fn run(self: Box<Self>, output: Sink<'_>, stop: &CancellationToken) -> Result<Exit>;
}

pub type Input = Box<dyn AsyncWrite + Send + Unpin>;

/// Takes standard output and standard error, mixed, as they come.
pub type Sink<'a> = &'a mut (dyn FnMut(&[u8]) + Send);

#[derive(Debug, Default)]
pub struct Exit {
    /// After a signal, 128 and its number.
    pub code: i32,
    /// `stop` ended it.
    pub stopped: bool,
    /// The shell's state afterwards, if it changed.
    pub shell: Option<ShellState>,
    /// What the model should know besides the output.
    pub notes: Vec<String>,
}

impl Exit {
    pub fn with_code(self, code: i32) -> Self {
        Self { code, ..self }
    }
}

/// A command is never run in another directory than the one that it was written for.
#[derive(Debug, thiserror::Error)]
#[error(
    "the directory {} no longer exists, so the command was not run; the shell is now in {}",
    gone.display(), now.display()
)]
pub struct DirectoryGone {
    gone: std::path::PathBuf,
    pub now: std::path::PathBuf,
}

/// All backends of one daemon.
pub struct Backends {
    shared: Arc<Shared>,
}

struct Shared {
    home: Home,
    tracker: Tracker,
    jobs: Jobs,
}

impl Backends {
    pub fn new(home: &Home) -> Self {
        let (tracker, jobs) = (Tracker::new(home), Jobs::default());
        Self { shared: Arc::new(Shared { home: home.clone(), tracker, jobs }) }
    }

    pub fn open(&self, _session: &SessionId, config: &Config) -> Result<Arc<dyn Backend>> {
        match config.terminal.backend.as_str() {
            "local" => Ok(Arc::new(Local::new(self.shared.clone(), config)?)),
            other => bail!(
                "terminal.backend is `{other}`, which is not a backend; \
                 run `hermes config set terminal.backend local`"
            ),
        }
    }

    /// Ends the agent's background processes and strays, and returns when they are gone.
    pub async fn end_agent(&self, agent: &AgentId) {
        tokio::join!(self.shared.jobs.end_agent(agent), self.shared.tracker.end_agent(agent));
    }

    /// Ends what earlier daemons of this home left running.
    pub async fn recover(&self, started: Vec<ProcessIdentity>) {
        self.shared.tracker.recover(started).await;
    }

    pub async fn shutdown(&self) {
        let agents = self.shared.tracker.agents();
        futures_util::future::join_all(agents.iter().map(|agent| self.end_agent(agent))).await;
    }

    /// The agent whose command started this process, however indirectly.
    pub fn agent_of(&self, pid: i32) -> Option<AgentId> {
        self.shared.tracker.agent_of(pid)
    }
}
