//! The `sandbox` backend: this machine's programs, behind bubblewrap, with nothing of the user's
//! but the workspace. Each command has a sandbox of its own, and so has each file operation that
//! `direct` leaves to a script.

mod direct;
mod view;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use async_trait::async_trait;
use hermes_home::Home;
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_proto::env::{AGENT_MARKER, Env};
use hermes_sys::file_id::FileId;

use self::view::View;
use super::files::Files;
use super::jobs::Jobs;
use super::program::Program;
use super::provisions::passed;
use super::runner::{Launch, Shell, Wrapper, find_program};
use super::script::{Call, Framed, ScriptFiles, Scripts, Shortcut};
use super::shell::Start;
use super::spare::{Ground, Holder, Launcher};
use super::{Backend, BackendContext, Command, Process, Shared, grace};

const ISOLATION: &[&str] =
    &["--unshare-user-try", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--cap-drop", "ALL"];

/// These point at what is not there.
const OUTSIDE: &[&str] = &[
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "SSH_AUTH_SOCK",
    "TMPDIR",
    "TMUX",
    "WAYLAND_DISPLAY",
    "XDG_RUNTIME_DIR",
];

const ADVICE: &str = "the sandbox backend cannot start bubblewrap, which needs user namespaces";

/// A session's `/tmp` that has not been used for so long is removed.
const STALE: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Sandbox {
    files: ScriptFiles<Arc<Bubblewrap>>,
    holder: Holder,
    passthrough: Vec<String>,
}

struct Bubblewrap {
    shared: Arc<Shared>,
    program: PathBuf,
    view: View,
    network: bool,
    grace: Duration,
}

struct Confinement {
    bubblewrap: Arc<Bubblewrap>,
    read_only: bool,
}

impl Sandbox {
    pub fn new(shared: &Arc<Shared>, seat: &BackendContext<'_>) -> Result<Self> {
        let terminal = &seat.settings.config.terminal;
        let view = View::new(&shared.home, seat)?;
        // An agent must not get to supply the program that confines it.
        let mut env = seat.settings.env.clone();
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
        });
        Ok(Self {
            files: ScriptFiles::new(bubblewrap, shared, seat),
            holder: Holder::new(seat),
            passthrough: terminal.env_passthrough.clone(),
        })
    }

    fn shell(&self, command: &Command<'_>, read_only: bool) -> Result<Box<dyn Process>> {
        let confinement = Confinement { bubblewrap: self.files.scripts.clone(), read_only };
        self.holder.prepare(confinement, command, self.base_env(command))
    }

    fn base_env(&self, command: &Command<'_>) -> Env {
        let Bubblewrap { shared, view, .. } = &*self.files.scripts;
        let mut env = command.env.clone();
        env.retain(|name, value| {
            sensitivity(name, value) == Sensitivity::Plain && !OUTSIDE.contains(&name.as_str())
        });
        env.extend(passed(command.env, &self.passthrough).0);
        let paths = [("HOME", &*view.home), ("HERMES_HOME", shared.home.path())];
        env.extend(paths.map(|(name, path)| (name.into(), path.to_string_lossy().into())));
        env
    }
}

impl Confinement {
    fn options(&self) -> Result<Vec<OsString>> {
        self.bubblewrap.view.options(self.bubblewrap.network, self.read_only)
    }
}

impl Launcher for Confinement {
    const MOST_SPARES: usize = usize::MAX;

    fn launch(&self, command: &Command<'_>, base: Env) -> Result<Shell> {
        let Bubblewrap { shared, program, view, network, grace } = &*self.bubblewrap;
        let start = Start {
            base,
            workspace: view.start_dir.clone(),
            shell: command.shell.clone(),
            visiting: command.workdir.is_some(),
        };
        let wrapper = Wrapper { program, options: self.options()?, advice: ADVICE };
        let launch = Launch { command, start, wrapper: Some(wrapper), prefix: &[], grace: *grace };
        let spawn = || Shell::prepare(shared, launch);
        if *network { super::landlock::without_abstract_sockets(spawn) } else { spawn() }
    }

    fn ground(&self, command: &Command<'_>) -> Option<Ground> {
        let Bubblewrap { program, view, grace, .. } = &*self.bubblewrap;
        let directory = view.on_host(command.shell.cwd.as_ref().unwrap_or(&view.start_dir))?;
        let directory = direct::handle(&directory).ok()?.metadata().ok()?;
        Some(Ground {
            wrapper: [vec![program.into()], self.options().ok()?].concat(),
            grace: *grace,
            identities: [view.identities(), vec![Some(FileId::of(&directory))]].concat(),
        })
    }
}

#[async_trait]
impl Backend for Sandbox {
    fn files(&self) -> &dyn Files {
        &self.files
    }

    fn jobs(&self) -> &Jobs {
        &self.files.scripts.shared.jobs
    }

    async fn prepare(&self, command: Command<'_>) -> Result<Box<dyn Process>> {
        self.shell(&command, false)
    }

    async fn prepare_read_only(&self, command: Command<'_>, _: &Path) -> Result<Box<dyn Process>> {
        self.shell(&command, true)
    }

    fn start_dir(&self) -> Option<PathBuf> {
        Some(self.files.scripts.view.start_dir.clone())
    }

    fn take_notes(&self) -> Vec<String> {
        self.files.scripts.view.missing_news().into_iter().collect()
    }

    async fn check(&self) -> Result<()> {
        self.files.scripts.call("true").await?.answer().await.map(drop)
    }
}

#[async_trait]
impl Scripts for Arc<Bubblewrap> {
    async fn call(&self, script: &str) -> Result<Call> {
        let env = [
            ("PATH", "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"),
            ("HOME", &self.view.home.to_string_lossy()),
            (AGENT_MARKER, &self.shared.tracker.helper_marker()),
        ];
        let program = Program::new(self.program.clone(), env.into_iter().collect(), "/".into());
        let program = program.with(self.view.options(false, false)?);
        let framed = Framed::new(script);
        let mut call = framed.answered_by(program.stream(&["--chdir", "/", "sh"], &framed.script)?);
        call.started_in_time().await.context(ADVICE)?;
        Ok(call)
    }

    fn shortcut(&self) -> Option<&dyn Shortcut> {
        Some(&**self)
    }
}

/// Removes the `/tmp` of sessions that have long been unused. This blocks.
pub fn remove_stale(home: &Home) {
    let folders = std::fs::read_dir(view::temporaries(home)).into_iter().flatten().flatten();
    let age = |folder: &Path| {
        SystemTime::now().duration_since(folder.metadata().ok()?.modified().ok()?).ok()
    };
    for folder in folders.map(|entry| entry.path()).filter(|folder| age(folder) > Some(STALE)) {
        let _ = std::fs::remove_dir_all(folder);
    }
}
