//! What every backend offers: its files, and commands that are prepared and then run.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use hermes_core::shell_state::{ProcessIdentity, ShellState};
use hermes_home::config::Settings;
use hermes_proto::env::Env;
use hermes_proto::ids::{AgentId, SessionId};
use tokio_util::sync::CancellationToken;

use crate::files::Files;
use crate::jobs::BackgroundProcesses;
use crate::{LeftoverWatch, ShellProcess};

/// One agent's backend, for the length of one tool call.
#[async_trait]
pub trait Backend: Send + Sync {
    fn files(&self) -> &dyn Files;

    fn jobs(&self) -> &BackgroundProcesses;

    /// Sets a command up without letting it run.
    async fn prepare(&self, command: Command<'_>) -> Result<Box<dyn Process>>;

    /// Like `prepare`, for a command that the kernel keeps from changing any but temporary files.
    /// `scratch` is a place for those on this machine.
    async fn prepare_read_only(&self, _: Command<'_>, _scratch: &Path) -> Result<Box<dyn Process>> {
        bail!("only `local` and `sandbox` can; the file tools still read and search")
    }

    /// The backend for a command that a person lets leave the sandbox, if this is one.
    fn outside(&self) -> Option<&Arc<dyn Backend>> {
        None
    }

    /// Whether paths are those of this machine, with nothing hidden.
    fn is_host(&self) -> bool {
        false
    }

    /// Where a shell starts, if not in the session's directory. This and the next two may begin
    /// with `~`, which the backend's files and commands understand.
    fn start_dir(&self) -> Option<PathBuf> {
        None
    }

    /// `HOME`, if it is not the session's.
    fn home(&self) -> Option<PathBuf> {
        None
    }

    /// Where skills and credential files are, if not at the path of the profile's home.
    fn hermes_home(&self) -> Option<PathBuf> {
        None
    }

    /// What the model should hear of the backend itself, such as that its machine was replaced.
    fn take_notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether it can be reached, as far as that shows without making a machine.
    async fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// Who a backend is opened for.
pub struct BackendContext<'a> {
    pub session: &'a SessionId,
    pub agent: &'a AgentId,
    /// The session's directory.
    pub workspace: &'a Path,
    /// The settings include the keys, which a backend may need itself and never hands to a command.
    pub settings: &'a Settings,
    pub cancel: &'a CancellationToken,
    /// This is set for a check, whose commands in a worktree cannot even read the user's own tree.
    pub isolated: bool,
}

/// A shell command, with the directory and environment that it runs in.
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

/// A command that waits to be run. If it is dropped, it never is.
#[async_trait]
pub trait Process: Send {
    /// The process on this machine, if there is one. It is known after [`ShellProcess::claim`].
    fn identity(&self) -> Option<ProcessIdentity>;

    fn take_input(&mut self) -> Option<Box<dyn Input>>;

    /// The command as the supervisor holds it, unless it runs on another machine.
    fn supervised(&mut self) -> Option<&mut ShellProcess>;

    /// Runs the command until it exits. Once `stop` fires, it is ended with all that it started.
    async fn run(self: Box<Self>, output: Sink<'_>, stop: &CancellationToken) -> Result<Exit>;
}

impl dyn Process {
    /// Like `run`, but it is also stopped after so many seconds.
    pub async fn run_within(
        mut self: Box<Self>,
        seconds: u64,
        output: Sink<'_>,
        cancel: &CancellationToken,
    ) -> Result<Exit> {
        if let Some(supervised) = self.supervised() {
            supervised.timeout = Some(Duration::from_secs(seconds));
            return self.run(output, cancel).await;
        }
        let stop = cancel.child_token();
        let mut running = self.run(output, &stop);
        if let Ok(exit) = tokio::time::timeout(Duration::from_secs(seconds), &mut running).await {
            return exit;
        }
        stop.cancel();
        running.await
    }
}

/// The standard input of a running command.
#[async_trait]
pub trait Input: Send {
    async fn write(&mut self, data: &[u8]) -> Result<()>;

    /// The input has ended once this has been called and it is dropped.
    async fn close(&mut self) -> Result<()>;
}

/// Takes standard output and standard error, mixed, as they come.
pub type Sink<'a> = &'a mut (dyn FnMut(&[u8]) + Send);

/// How a command ended.
#[derive(Debug, Default)]
pub struct Exit {
    /// After a signal, this is 128 plus the signal's number.
    pub code: i32,
    /// Whether `stop` ended the command.
    pub stopped: bool,
    /// The shell's state afterwards, if it changed.
    pub shell: Option<ShellState>,
    /// What the model should know besides the output.
    pub notes: Vec<String>,
    /// Whether a limit on memory or processes struck. The notes say which.
    pub hit_limit: bool,
    /// What it left running on this machine, as with `server &`.
    pub leftovers: Option<LeftoverWatch>,
}

impl Exit {
    pub fn with_code(self, code: i32) -> Self {
        Self { code, ..self }
    }
}

/// The error for a command whose directory has been removed. It is never run in another one.
#[derive(Debug, thiserror::Error)]
#[error(
    "the directory {} no longer exists, so the command was not run; the shell is now in {}",
    gone.display(), now.display()
)]
pub struct DirectoryGone {
    pub(crate) gone: PathBuf,
    pub now: PathBuf,
}
