//! Running commands and reaching files: on this machine, in a sandbox or on a remote one.
//! It must not know of the journal, models, tools or sessions.

mod build_folders;
pub mod capture;
pub mod files;
mod helper;
pub mod isolation;
mod job_log;
mod job_record;
pub mod jobs;
mod kill;
mod leftovers;
pub mod live_tail;
mod local;
mod namespaces;
mod non_interactive;
mod program;
mod protected_folders;
pub mod provisions;
mod recovery;
mod remote;
mod runner;
mod sandbox;
mod sanitize;
mod script;
mod shell;
mod stream;
mod supervised;
mod supervisor;
mod tracker;
pub mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use hermes_core::shell_state::{ProcessIdentity, ShellState};
use hermes_home::Home;
use hermes_home::config::{Settings, Terminal};
use hermes_proto::env::Env;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_sys::process::listening_ports;
use hermes_sys::sync::lock;
use tokio_util::sync::CancellationToken;

use self::files::Files;
pub use self::helper::{HelperLauncher, HelperProcess};
use self::job_record::JobRecord;
use self::jobs::{BackgroundProcess, BackgroundProcesses};
pub use self::leftovers::Leftover;
use self::local::Local;
use self::namespaces::NamespaceLeases;
pub use self::namespaces::helper::serve as serve_namespace_helper;
pub use self::namespaces::worktree::{
    can_mount as can_mount_worktrees, refusal as worktree_mounts_error,
};
use self::recovery::InheritedCommands;
pub use self::recovery::end_all_commands;
use self::remote::{MachinePool, Remote};
use self::sandbox::{PrestartedShells, Sandbox};
pub use self::supervised::{OutcomeUnknown, ShellProcess};
use self::supervisor::SupervisorClient;
pub use self::supervisor::{Retention, serve as serve_as_supervisor};
use self::tracker::ProcessTracker;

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
/// The error for a command whose directory has been removed.
pub struct DirectoryGone {
    gone: PathBuf,
    pub now: PathBuf,
}

/// All backends of one daemon.
#[derive(Clone)]
pub struct Backends {
    shared: Arc<Shared>,
}

/// The state that all backends of one daemon share.
struct Shared {
    home: Home,
    tracker: ProcessTracker,
    jobs: BackgroundProcesses,
    supervisor: SupervisorClient,
    inherited: InheritedCommands,
    /// Each call that only waits for a command which outlives the daemon holds a clone of this.
    resumable_calls: Arc<()>,
    pool: MachinePool,
    namespaces: NamespaceLeases,
    prestarted: PrestartedShells,
}

impl Backends {
    pub fn new(home: &Home) -> Self {
        let supervisor = SupervisorClient::new(home);
        let shared = Shared {
            home: home.clone(),
            tracker: ProcessTracker::new(home),
            jobs: BackgroundProcesses::new(home, supervisor.detached.clone()),
            supervisor,
            inherited: InheritedCommands::default(),
            resumable_calls: Arc::default(),
            pool: MachinePool::default(),
            namespaces: NamespaceLeases::default(),
            prestarted: PrestartedShells::default(),
        };
        Self { shared: Arc::new(shared) }
    }

    /// Checks the settings and returns the backend, without connecting to anything yet.
    pub fn open(&self, context: &BackendContext<'_>) -> Result<Arc<dyn Backend>> {
        let Settings { config, env } = context.settings;
        let (name, mode) = (config.terminal.backend.as_str(), &config.terminal.home_mode);
        ensure!(
            ["auto", "real", "profile"].contains(&mode.as_str()),
            "terminal.home_mode is `{mode}`; set it to auto, real or profile"
        );
        Ok(match (name, remote::kind_of(&config.terminal, env)) {
            (_, Some(kind)) => Arc::new(Remote::new(kind, &self.shared, context)?),
            ("local", _) => Arc::new(Local::new(&self.shared, context)?),
            ("sandbox", _) => Arc::new(Sandbox::new(&self.shared, context)?),
            _ => bail!(
                "`{name}` is not a backend; set terminal.backend to one of local, sandbox, {}",
                Vec::from_iter(remote::KINDS.iter().map(|kind| kind.name)).join(", ")
            ),
        })
    }

    /// Opens a backend for no particular agent, to learn whether the settings suit a session in
    /// this directory.
    pub fn open_for_session(
        &self,
        settings: &Settings,
        workspace: &Path,
    ) -> Result<Arc<dyn Backend>> {
        let (session, cancel) = (&SessionId::from("check"), &CancellationToken::new());
        self.open(&BackendContext {
            session,
            agent: &session.root(),
            workspace,
            settings,
            cancel,
            isolated: false,
        })
    }

    /// Whether the settings are good, and the backend can be reached.
    pub async fn check(&self, settings: &Settings, workspace: &Path) -> Result<()> {
        self.open_for_session(settings, workspace)?.check().await
    }

    /// The agents that may have background or leftover processes.
    pub fn agents(&self) -> Vec<AgentId> {
        [self.shared.jobs.agents(), self.shared.tracker.agents()].concat()
    }

    /// Ends the agent's background and leftover processes, and returns when they are gone.
    pub async fn end_agent(&self, agent: &AgentId) {
        let Shared { jobs, tracker, pool, namespaces, .. } = &*self.shared;
        self.shared.prestarted.discard(agent);
        namespaces.release(agent);
        tokio::join!(jobs.end_agent(agent), tracker.end_agent(agent));
        pool.end_agent(agent).await;
    }

    pub fn jobs(&self) -> &BackgroundProcesses {
        &self.shared.jobs
    }

    /// Returns the TCP ports on which each of these listens on this machine.
    pub async fn ports_of(&self, jobs: &[Arc<BackgroundProcess>]) -> Vec<Vec<u16>> {
        if jobs.is_empty() {
            return Vec::new();
        }
        let shell = |job: &BackgroundProcess| job.shell.as_ref().and_then(tracker::key_of);
        let commands = Vec::from_iter(jobs.iter().map(|job| (job.marker.as_str(), shell(job))));
        let processes = self.shared.tracker.processes_of(&commands).await;
        let ports = move || processes.iter().map(|it| listening_ports(it)).collect();
        hermes_sys::threads::spawn_reserved(ports).await.unwrap_or_default()
    }

    /// How many calls do nothing but wait for a command that the next daemon can take over.
    pub fn resumable_calls(&self) -> usize {
        let jobs = self.shared.jobs.all();
        let awaited = jobs.iter().filter(|job| job.shell.is_some() && job.is_awaited()).count();
        awaited + Arc::strong_count(&self.shared.resumable_calls) - 1
    }

    /// Leaves the supervisor's commands and their results to the next daemon. Call this before the
    /// calls that wait for them are dropped.
    pub fn detach(&self) {
        self.shared.supervisor.detached.cancel();
    }

    /// Ends what cannot pass to the next daemon.
    pub async fn shutdown(&self) {
        let Shared { home, jobs, tracker, pool, .. } = &*self.shared;
        self.shared.namespaces.release_all();
        jobs.end_unsupervised().await;
        if pool.shutdown(home.stop_marker().exists()).await {
            tracker.end_helpers().await;
        }
    }

    /// Ends the rest too, for a daemon that has no successor.
    pub async fn end_commands(&self) {
        let Shared { home, tracker, supervisor, .. } = &*self.shared;
        let agents = tracker.agents();
        futures_util::future::join_all(agents.iter().map(|agent| tracker.end_agent(agent))).await;
        supervisor.end_with_scopes().await;
        JobRecord::mark_all_stopped(home);
    }

    /// The agent whose command started this process, however indirectly.
    pub fn agent_of(&self, pid: i32) -> Option<AgentId> {
        self.shared.tracker.agent_of(pid)
    }
}

/// What to tell a model about where its tools work, unless that is simply this machine.
pub fn describe(terminal: &Terminal, workspace: &Path) -> Option<String> {
    let folder = workspace.display();
    Some(match terminal.backend.as_str() {
        "local" => return None,
        "sandbox" => format!(
            "You start in {folder}, in a Linux sandbox. You can write there and in a private /tmp, \
             but not git's config and hooks or agent settings. The user's other files and logins \
             are hidden{}.",
            if terminal.sandbox_network { "" } else { ", and there is no network" }
        ),
        name if reaches_workspace(terminal) => format!(
            "Your commands and file tools run on the {name} backend, on Linux. The user's {folder} \
             is /workspace there, and your changes reach it."
        ),
        name => format!(
            "Your commands and file tools run on the {name} backend, a Linux machine apart from \
             the user's, whose {folder} you cannot reach."
        ),
    })
}

/// Whether an agent works on the user's files, or on a copy that is kept in step with them.
pub fn reaches_workspace(terminal: &Terminal) -> bool {
    match terminal.backend.as_str() {
        "local" | "sandbox" => true,
        "docker" => terminal.docker_mount_cwd_to_workspace,
        "kubernetes" => terminal.kubernetes_sync_workspace,
        _ => false,
    }
}

/// How long a process has between TERM and KILL.
fn grace(terminal: &Terminal) -> Duration {
    let seconds = terminal.daemon_term_grace_seconds.clamp(0.0, 600.0);
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
