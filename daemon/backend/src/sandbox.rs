//! The `sandbox` backend: this machine's programs, behind bubblewrap, with nothing of the user's
//! but the workspace, their caches and their settings. An agent's commands share one sandbox, and so
//! do the file operations that `direct` leaves to a script.

mod caches;
mod direct;
mod files;
mod git_config;
pub mod init;
mod logins;
mod prestart;
mod protection;
mod start;
mod view;
pub mod watcher;
mod worktree_records;

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::StreamExt;
use hermes_home::Home;
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_home::worktree::WorktreeBounds;
use hermes_proto::env::{AGENT_MARKER, Env};
use hermes_proto::ids::AgentId;
use hermes_sys::confine::{self, Restriction};
use hermes_sys::fs::memory_file;
use hermes_sys::tasks::spawn_blocking;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio_util::sync::CancellationToken;

use self::files::SandboxFiles;
pub use self::prestart::PrestartedShells;
use self::prestart::PrestartingProcess;
pub use self::protection::Protection;
use self::start::OpenSandbox;
pub use self::start::RunningSandbox;
use self::view::SandboxView;
use super::files::Files;
use super::jobs::BackgroundProcesses;
use super::local::Local;
use super::namespaces::entry::{HelperLaunch, ShellWrapper, spawn_here};
use super::namespaces::worktree::WorktreeMounts;
use super::provisions::passthrough_env;
use super::runner::{ShellProcess, ShellSpec, find_program};
use super::script::{DirectAccess, FramedScript, ScriptCall, ScriptFiles, ScriptRunner};
use super::shell::ShellStart;
use super::supervisor::Limits;
use super::{Backend, BackendContext, Command, Process, Shared, grace};

/// These variables name sockets and folders that do not exist inside a sandbox.
const HOST_ONLY_VARIABLES: &[&str] = &[
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "SSH_AUTH_SOCK",
    "TMPDIR",
    "TMUX",
    "WAYLAND_DISPLAY",
    "XDG_RUNTIME_DIR",
];

const START_FAILURE: &str =
    "the sandbox backend cannot start bubblewrap, which needs user namespaces";

const ENTRY_FAILURE: &str = "the command could not enter its sandbox";

/// A session's `/tmp` and its changes to the caches are removed if unused for so long.
const MAX_UNUSED: Duration = Duration::from_secs(7 * 24 * 3600);

/// The backend that runs an agent's commands in a bubblewrap sandbox.
pub struct Sandbox {
    files: SandboxFiles,
    passthrough: Vec<String>,
    outside: Arc<dyn Backend>,
}

/// The bubblewrap program, with the settings of every sandbox that it starts.
struct Bubblewrap {
    shared: Arc<Shared>,
    program: PathBuf,
    /// The session's variables, with no folder on `PATH` that a sandbox can write.
    env: Env,
    view: SandboxView,
    worktree: Option<Arc<WorktreeMounts>>,
    network: bool,
    grace: Duration,
    limits: Limits,
    agent: AgentId,
    /// This is cancelled when the agent is parked or stopped.
    idle: CancellationToken,
}

impl Sandbox {
    pub fn new(shared: &Arc<Shared>, context: &BackendContext<'_>) -> Result<Self> {
        let terminal = &context.settings.config.terminal;
        let bounds = WorktreeBounds::containing(&shared.home, context.workspace)?;
        let view = SandboxView::new(&shared.home, context, bounds.as_ref())?;
        // An agent must not get to supply the program that confines it.
        let mut env = context.settings.env.clone();
        let folders = std::env::split_paths(env.value("PATH").unwrap_or("/usr/bin"));
        let folders = std::env::join_paths(folders.filter(|folder| !view.is_writable(folder)))?;
        env.insert("PATH".into(), folders.to_string_lossy().into());
        let program = find_program("bwrap", &env).context(
            "the sandbox backend needs `bwrap`; install your system's bubblewrap package",
        )?;
        let bubblewrap = Arc::new(Bubblewrap {
            shared: shared.clone(),
            program,
            env,
            view,
            worktree: bounds.and_then(|bounds| WorktreeMounts::of(shared, context, &bounds)),
            network: terminal.sandbox_network,
            grace: grace(terminal),
            limits: Limits::of(terminal),
            agent: context.agent.clone(),
            idle: context.cancel.clone(),
        });
        Ok(Self {
            files: SandboxFiles(ScriptFiles::new(bubblewrap, shared, context)),
            passthrough: terminal.env_passthrough.clone(),
            outside: Arc::new(Local::new(shared, &BackendContext { isolated: false, ..*context })?),
        })
    }

    fn bubblewrap(&self) -> &Arc<Bubblewrap> {
        &self.files.0.scripts
    }

    fn base_env(&self, command: &Command<'_>) -> Env {
        let Bubblewrap { shared, view, .. } = &**self.bubblewrap();
        let mut env = command.env.clone();
        env.retain(|name, value| {
            if let Some(clean) = logins::registry_variable(name, value) {
                *value = clean;
            }
            sensitivity(name, value) == Sensitivity::Plain
                && !HOST_ONLY_VARIABLES.contains(&name.as_str())
        });
        env.extend(passthrough_env(command.env, &self.passthrough).0);
        let paths = [("HOME", &*view.home), ("HERMES_HOME", shared.home.path())];
        env.extend(paths.map(|(name, path)| (name.into(), path.to_string_lossy().into())));
        super::non_interactive::apply(&mut env);
        env
    }

    async fn launch(&self, command: Command<'_>, read_only: bool) -> Result<Box<dyn Process>> {
        let (bubblewrap, mut base) = (self.bubblewrap(), self.base_env(&command));
        if read_only {
            crate::build_folders::redirect(&mut base, Path::new("/tmp"));
        }
        let sandbox = bubblewrap.open(command.agent, read_only).await?;
        Ok(match *command.agent != bubblewrap.agent || command.input || command.pty {
            true => Box::new(bubblewrap.start_shell(&sandbox, &command, base)?),
            false => Box::new(PrestartingProcess::prepare(bubblewrap, sandbox, &command, base)?),
        })
    }
}

impl OpenSandbox {
    fn wrapper(&self, protection: Protection) -> ShellWrapper<'_> {
        let sandbox = Some((&self.lease, protection));
        let (namespaces, removable) = (&self.namespaces, Vec::new());
        ShellWrapper { namespaces, sandbox, removable, start_failure: ENTRY_FAILURE }
    }
}

impl Bubblewrap {
    async fn open(self: &Arc<Self>, agent: &AgentId, read_only: bool) -> Result<OpenSandbox> {
        let (this, agent) = (self.clone(), agent.clone());
        spawn_blocking(move || this.open_sandbox(&agent, read_only)).await?
    }

    fn start_shell(
        &self,
        sandbox: &OpenSandbox,
        command: &Command<'_>,
        base: Env,
    ) -> Result<ShellProcess> {
        let Self { shared, view, network, grace, limits, .. } = self;
        let mut protection = view.protection();
        // What appears while a read-only command runs is somebody else's.
        protection.missing.retain(|_| !sandbox.read_only);
        let start = ShellStart {
            base,
            workspace: view.start_dir.clone(),
            shell: command.shell.clone(),
            has_workdir: command.workdir.is_some(),
        };
        let restriction = if *network { Restriction::NoAbstractSockets } else { Restriction::None };
        let worktree = self.worktree.iter().filter(|_| !sandbox.read_only);
        let removable = worktree.flat_map(|mounts| mounts.layers()).collect();
        let wrapper = Some(ShellWrapper { removable, ..sandbox.wrapper(protection) });
        let (grace, limits) = (*grace, *limits);
        let spec = ShellSpec { command, start, wrapper, prefix: &[], grace, restriction, limits };
        ShellProcess::prepare(shared, spec)
    }

    async fn run_script(&self, wrapper: ShellWrapper<'_>, script: &str) -> Result<ScriptCall> {
        let env = Env::from_iter([
            ("PATH", "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"),
            ("HOME", &self.view.home.to_string_lossy()),
            (AGENT_MARKER, &self.shared.tracker.helper_marker()),
        ]);
        let (framed, input) = (FramedScript::new(script), memory_file(c"hermes-script")?);
        input.write_all_at(framed.script.as_bytes(), 0)?;
        let (output, child_output) = std::io::pipe()?;
        let own = wrapper.descriptors(Env::default(), Path::new("/"))?;
        let launch = HelperLaunch { own, more: Vec::new(), program: vec!["sh".into()], env };
        let spawn = || launch.spawn(input.as_fd(), child_output.as_fd(), &spawn_here);
        let child = confine::without_abstract_sockets(spawn)?;
        drop(child_output);
        let state = (Receiver::from_owned_fd(output.into())?, child);
        let chunks = futures_util::stream::try_unfold(state, |mut state| async move {
            let mut chunk = Vec::with_capacity(32 * 1024);
            Ok((state.0.read_buf(&mut chunk).await? > 0).then_some((chunk, state)))
        });
        let mut call = framed.read_from(chunks.boxed());
        call.wait_for_start().await.context(ENTRY_FAILURE)?;
        Ok(call)
    }
}

#[async_trait]
impl Backend for Sandbox {
    fn files(&self) -> &dyn Files {
        &self.files
    }

    fn jobs(&self) -> &BackgroundProcesses {
        &self.bubblewrap().shared.jobs
    }

    async fn prepare(&self, command: Command<'_>) -> Result<Box<dyn Process>> {
        self.launch(command, false).await
    }

    async fn prepare_read_only(&self, command: Command<'_>, _: &Path) -> Result<Box<dyn Process>> {
        self.launch(command, true).await
    }

    fn outside(&self) -> Option<&Arc<dyn Backend>> {
        Some(&self.outside)
    }

    fn start_dir(&self) -> Option<PathBuf> {
        Some(self.bubblewrap().view.start_dir.clone())
    }

    fn take_notes(&self) -> Vec<String> {
        let Bubblewrap { view, worktree, .. } = &**self.bubblewrap();
        let of_layers = worktree.iter().flat_map(|mounts| mounts.take_notes());
        view.take_missing_files_note().into_iter().chain(of_layers).collect()
    }

    async fn check(&self) -> Result<()> {
        let bubblewrap = self.bubblewrap().clone();
        let sandbox = spawn_blocking(move || bubblewrap.open_trial_sandbox()).await??;
        let call = self.bubblewrap().run_script(sandbox.wrapper(Protection::default()), "true");
        call.await?.answer().await.map(drop)
    }
}

#[async_trait]
impl ScriptRunner for Arc<Bubblewrap> {
    async fn call(&self, script: &str) -> Result<ScriptCall> {
        let sandbox = self.open(&self.agent, false).await?;
        let wrapper = sandbox.wrapper(Protection { missing: Vec::new(), ..self.view.protection() });
        self.run_script(wrapper, script).await
    }

    fn direct_access(&self) -> Option<&dyn DirectAccess> {
        Some(&**self)
    }
}

/// Removes the `/tmp` and the caches of sessions that have long been unused. This blocks.
pub fn remove_stale(home: &Home) {
    let folders = fs::read_dir(view::sessions_folder(home)).into_iter().flatten().flatten();
    let age = |folder: &Path| {
        SystemTime::now().duration_since(folder.metadata().ok()?.modified().ok()?).ok()
    };
    for folder in folders.map(|entry| entry.path()).filter(|folder| age(folder) > Some(MAX_UNUSED))
    {
        remove_folder(&folder);
    }
}

/// Removes a folder that no process uses, with the write-protected ones that some caches have.
fn remove_folder(folder: &Path) {
    let mut open = vec![folder.to_owned()];
    while let Some(next) = open.pop() {
        let _ = fs::set_permissions(&next, PermissionsExt::from_mode(0o700));
        let entries = fs::read_dir(next).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        open.extend(folders.map(|entry| entry.path()));
    }
    let _ = fs::remove_dir_all(folder);
}
