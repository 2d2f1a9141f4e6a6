//! The supervisor as a process, seen from the daemon: starting it, finding it, and killing it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_core::shell_state::ProcessIdentity;
use hermes_home::{Home, socket};
use hermes_proto::env::Env;
use hermes_sys::process::{
    self, Child, ProcessHandle, ProcessInfo, ProcessKey, Signal, SpawnOptions,
};
use hermes_sys::service_manager;

use super::{DELEGATED_FLAG, FLAG, SOCKET_FILE};
use crate::runner::find_program;
use crate::tracker::{identity_of, key_of};

const KILL_TIMEOUT: Duration = Duration::from_secs(3);

/// A scope keeps the commands from being killed with the daemon's service, and has groups to limit
/// them by. One command that runs out of processes must not use up those of the others.
const SCOPE_OPTIONS: &[&str] = &[
    "--user",
    "--scope",
    "--quiet",
    "--collect",
    "--description=Commands of Hermes agents",
    "--property=Delegate=yes",
    "--property=TasksMax=infinity",
    "--property=TimeoutStopSec=5",
];

/// One supervisor process, which may have ended.
pub struct Instance {
    /// This is `None` for one of an earlier boot.
    key: Option<ProcessKey>,
    /// It was started through systemd, which may have refused, and has not answered yet.
    pub is_unproven: AtomicBool,
    /// A command has lost its connection to it.
    pub is_lost: AtomicBool,
}

impl Instance {
    /// The supervisor that was started last, unless it has exited by itself.
    pub fn recorded(home: &Home) -> Option<Self> {
        let record = fs::read(home.supervisor_record()).ok()?;
        let identity = serde_json::from_slice::<ProcessIdentity>(&record).ok();
        Some(Self {
            key: identity.as_ref().and_then(key_of),
            is_unproven: false.into(),
            is_lost: false.into(),
        })
    }

    /// The socket listens before the process starts, so nobody has to wait for it.
    pub fn start(home: &Home, may_use_systemd: bool) -> Result<Self> {
        Self::remove_files(home);
        let listener = socket::with_address(home, SOCKET_FILE, |path| UnixListener::bind(path))
            .with_context(|| format!("cannot listen in {}", home.run().display()))?;
        let mut env = Env::default();
        let mut argv = if may_use_systemd { scope_prefix(home, &mut env) } else { Vec::new() };
        let is_scoped = !argv.is_empty();
        // After an upgrade the path has another release, which may speak another protocol.
        let program = ProcessInfo::of(process::own_pid()).and_then(|own| own.program());
        argv.push(program.unwrap_or_else(process::own_program_for_others).into());
        argv.extend([FLAG.into(), home.path().into()]);
        argv.extend(is_scoped.then(|| DELEGATED_FLAG.into()));

        let null = File::options().write(true).open("/dev/null")?;
        let child = Child::spawn(&SpawnOptions {
            argv: &Vec::from_iter(argv.iter().map(OsString::as_os_str)),
            env: &env,
            cwd: Path::new("/"),
            terminal: None,
            descriptors: &[(0, listener.as_fd()), (1, null.as_fd()), (2, null.as_fd())],
        })?;
        let key = child.info.key();
        child.detach();
        let record = serde_json::to_vec(&identity_of(key))?;
        if let Err(error) = fs::write(home.supervisor_record(), record) {
            tracing::warn!("commands will not outlive this daemon: {error}");
        }
        Ok(Self { key: Some(key), is_unproven: is_scoped.into(), is_lost: false.into() })
    }

    pub fn info(&self) -> Option<ProcessInfo> {
        self.key?.alive()
    }

    /// Returns once it is gone. Its commands run on.
    pub async fn kill(&self) {
        let handle = self.key.and_then(|key| ProcessHandle::open(key.pid).ok());
        if let Some(handle) = handle.filter(|_| self.info().is_some()) {
            handle.signal(Signal::Kill);
            let _ = tokio::time::timeout(KILL_TIMEOUT, handle.exited()).await;
        }
    }

    /// Ends what is left in the scopes of a home's supervisors. That finds even a process that has left its
    /// session and cleared its environment.
    pub async fn end_scopes(home: &Home) {
        let mut env = Env::default();
        let Some(program) = systemd_program("systemctl", &mut env) else { return };
        let mut stop = tokio::process::Command::new(program);
        stop.args(["--user", "stop", "--no-block", &format!("{}*.scope", scope_stem(home))]);
        let _ = tokio::time::timeout(
            KILL_TIMEOUT,
            stop.env_clear().envs(env.iter()).kill_on_drop(true).output(),
        )
        .await;
    }

    /// The socket goes last, since a daemon that misses it starts the next supervisor.
    pub fn remove_files(home: &Home) {
        for file in [home.supervisor_record(), home.run().join(SOCKET_FILE)] {
            let _ = fs::remove_file(file);
        }
    }
}

/// Returns the words that start a program in a scope of its own, or none without a user manager.
fn scope_prefix(home: &Home, env: &mut Env) -> Vec<OsString> {
    let Some(program) = systemd_program("systemd-run", env) else { return Vec::new() };
    let mut options = vec![format!("--unit={}{:08x}", scope_stem(home), fastrand::u32(..))];
    // At a logout the daemon stops first, and so lets its commands finish.
    options.extend(service_manager::own_service().map(|unit| format!("--property=Before={unit}")));
    let options =
        SCOPE_OPTIONS.iter().map(OsString::from).chain(options.into_iter().map(Into::into));
    [program.into()].into_iter().chain(options).collect()
}

fn scope_stem(home: &Home) -> String {
    format!("hermes-commands-{}-", crate::tracker::home_id(home))
}

/// Finds one of systemd's programs if the user has a manager, and adds to `env` what leads there.
fn systemd_program(name: &str, env: &mut Env) -> Option<PathBuf> {
    let folder = service_manager::user_manager_folder()?;
    let usual = find_program(name, &Env::default());
    let program = usual.or_else(|| find_program(name, &Env::of_this_process()))?;
    env.insert("XDG_RUNTIME_DIR".into(), folder);
    Some(program)
}
