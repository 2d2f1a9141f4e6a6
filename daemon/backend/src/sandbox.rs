//! The `sandbox` backend: this machine's programs, behind bubblewrap, with nothing of the user's
//! but the workspace. Each command has a sandbox of its own, and so has each file operation that
//! `direct` leaves to a script.

mod direct;
mod prestart;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use async_trait::async_trait;
use hermes_home::Home;
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_proto::env::{AGENT_MARKER, Env};
use hermes_sys::confine::Restriction;

pub use self::prestart::PrestartedShells;
use self::prestart::Prestarter;
use self::view::SandboxView;
use super::files::Files;
use super::jobs::BackgroundProcesses;
use super::program::Program;
use super::provisions::passthrough_env;
use super::runner::{ShellProcess, ShellSpec, ShellWrapper, find_program};
use super::script::{DirectAccess, FramedScript, ScriptCall, ScriptFiles, ScriptRunner};
use super::shell::ShellStart;
use super::supervisor::Limits;
use super::{Backend, BackendContext, Command, Process, Shared, grace};

const ISOLATION_OPTIONS: &[&str] =
    &["--unshare-user-try", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--cap-drop", "ALL"];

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

/// A session's `/tmp` that has not been used for so long is removed.
const MAX_TMP_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

/// The backend that runs each command in a bubblewrap sandbox of its own.
pub struct Sandbox {
    files: ScriptFiles<Arc<Bubblewrap>>,
    prestarter: Prestarter,
    passthrough: Vec<String>,
}

/// The bubblewrap program, with the settings of every sandbox that it starts.
struct Bubblewrap {
    shared: Arc<Shared>,
    program: PathBuf,
    view: SandboxView,
    network: bool,
    grace: Duration,
    limits: Limits,
}

impl Sandbox {
    pub fn new(shared: &Arc<Shared>, context: &BackendContext<'_>) -> Result<Self> {
        let terminal = &context.settings.config.terminal;
        let view = SandboxView::new(&shared.home, context)?;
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
            view,
            network: terminal.sandbox_network,
            grace: grace(terminal),
            limits: Limits::of(terminal),
        });
        Ok(Self {
            prestarter: Prestarter {
                bubblewrap: bubblewrap.clone(),
                agent: context.agent.clone(),
                cancel: context.cancel.clone(),
            },
            files: ScriptFiles::new(bubblewrap, shared, context),
            passthrough: terminal.env_passthrough.clone(),
        })
    }

    fn base_env(&self, command: &Command<'_>) -> Env {
        let Bubblewrap { shared, view, .. } = &*self.files.scripts;
        let mut env = command.env.clone();
        env.retain(|name, value| {
            sensitivity(name, value) == Sensitivity::Plain
                && !HOST_ONLY_VARIABLES.contains(&name.as_str())
        });
        env.extend(passthrough_env(command.env, &self.passthrough).0);
        let paths = [("HOME", &*view.home), ("HERMES_HOME", shared.home.path())];
        env.extend(paths.map(|(name, path)| (name.into(), path.to_string_lossy().into())));
        super::non_interactive::apply(&mut env);
        env
    }
}

impl Bubblewrap {
    fn start_shell(
        &self,
        command: &Command<'_>,
        base: Env,
        read_only: bool,
    ) -> Result<ShellProcess> {
        let Bubblewrap { shared, program, view, network, grace, limits } = self;
        let start = ShellStart {
            base,
            workspace: view.start_dir.clone(),
            shell: command.shell.clone(),
            has_workdir: command.workdir.is_some(),
        };
        let options = view.options(*network, read_only)?;
        let wrapper = ShellWrapper { program, options, start_failure: START_FAILURE };
        let restriction = if *network { Restriction::NoAbstractSockets } else { Restriction::None };
        let (wrapper, grace, limits) = (Some(wrapper), *grace, *limits);
        let spec = ShellSpec { command, start, wrapper, prefix: &[], grace, restriction, limits };
        ShellProcess::prepare(shared, spec)
    }
}

#[async_trait]
impl Backend for Sandbox {
    fn files(&self) -> &dyn Files {
        &self.files
    }

    fn jobs(&self) -> &BackgroundProcesses {
        &self.files.scripts.shared.jobs
    }

    async fn prepare(&self, command: Command<'_>) -> Result<Box<dyn Process>> {
        self.prestarter.prepare(&command, self.base_env(&command), false)
    }

    async fn prepare_read_only(&self, command: Command<'_>, _: &Path) -> Result<Box<dyn Process>> {
        self.prestarter.prepare(&command, self.base_env(&command), true)
    }

    fn start_dir(&self) -> Option<PathBuf> {
        Some(self.files.scripts.view.start_dir.clone())
    }

    fn take_notes(&self) -> Vec<String> {
        self.files.scripts.view.take_missing_files_note().into_iter().collect()
    }

    async fn check(&self) -> Result<()> {
        self.files.scripts.call("true").await?.answer().await.map(drop)
    }
}

#[async_trait]
impl ScriptRunner for Arc<Bubblewrap> {
    async fn call(&self, script: &str) -> Result<ScriptCall> {
        let env = [
            ("PATH", "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"),
            ("HOME", &self.view.home.to_string_lossy()),
            (AGENT_MARKER, &self.shared.tracker.helper_marker()),
        ];
        let program = Program::new(self.program.clone(), env.into_iter().collect(), "/".into());
        let program = program.with(self.view.options(false, false)?);
        let framed = FramedScript::new(script);
        let mut call = framed.read_from(program.stream(&["--chdir", "/", "sh"], &framed.script)?);
        call.wait_for_start().await.context(START_FAILURE)?;
        Ok(call)
    }

    fn direct_access(&self) -> Option<&dyn DirectAccess> {
        Some(&**self)
    }
}

/// Removes the `/tmp` of sessions that have long been unused. This blocks.
pub fn remove_stale(home: &Home) {
    let folders = std::fs::read_dir(view::sessions_folder(home)).into_iter().flatten().flatten();
    let age = |folder: &Path| {
        SystemTime::now().duration_since(folder.metadata().ok()?.modified().ok()?).ok()
    };
    for folder in folders.map(|entry| entry.path()).filter(|folder| age(folder) > Some(MAX_TMP_AGE))
    {
        let _ = std::fs::remove_dir_all(folder);
    }
}
