//! Starting `hermesd` as a process free of this client's terminal, folder and environment.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hermes_home::{Home, daemon_error, lock};
use hermes_sys::tasks;
use nix::sys::signal::{SigHandler, Signal, signal};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::program;

/// How long a daemon may take to start, or to exit once it has drained.
pub const START_TIMEOUT: Duration = Duration::from_secs(60);

const INHERITED: &[&str] = &[
    "HOME",
    "USER",
    "LOGNAME",
    "PATH",
    "LANG",
    "TZ",
    "TMPDIR",
    "HERMES_LOG",
    "DBUS_SYSTEM_BUS_ADDRESS",
];
const INHERITED_PREFIXES: &[&str] = &["LC_", "XDG_", "SSL_CERT_"];

/// How long a daemon may take to drain and exit.
pub fn exit_timeout(home: &Home) -> Duration {
    START_TIMEOUT.saturating_add(lock::drain_timeout(home))
}

/// Starts the daemon that the running one waits to hand over to.
pub async fn successor(home: &Home) -> Result<()> {
    spawn(home, Some("--succeed"), exit_timeout(home)).await
}

/// Returns once the new daemon listens, or has found that another holds the lock.
pub async fn spawn(home: &Home, flag: Option<&str>, timeout: Duration) -> Result<()> {
    let program = program()?;
    crate::bundled_skills::seed(home);
    let mut command = Command::new(&program);
    command.arg("--home").arg(home.path()).arg("--detached").args(flag);
    command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| {
        let name = name.to_str().unwrap_or_default();
        INHERITED.contains(&name) || INHERITED_PREFIXES.iter().any(|start| name.starts_with(start))
    }));
    // SAFETY: `detach` makes only system calls that are safe between fork and exec.
    unsafe { command.pre_exec(detach) };
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;

    let mut stderr = child.stderr.take().context("the daemon has no stderr")?;
    let mut error_output = Vec::new();
    let read = tokio::time::timeout(timeout, stderr.read_to_end(&mut error_output)).await;
    read.with_context(|| format!("the daemon is slow to start; see {}", home.log().display()))??;
    if !error_output.is_empty() && hermes_home::socket::connect(home).is_err() {
        let status = tokio::time::timeout(Duration::from_secs(2), child.wait()).await;
        if let Ok(Ok(status)) = status
            && status.code() != Some(lock::ALREADY_RUNNING.into())
        {
            bail!("the daemon cannot start: {}", daemon_error::from_stderr(&error_output));
        }
    }
    // A long-lived client would otherwise keep a dead daemon as a zombie.
    tasks::spawn(async move { child.wait().await });
    Ok(())
}

fn detach() -> std::io::Result<()> {
    nix::unistd::setsid()?;
    // What a shell ignores for `nohup` or `&` would stay ignored in every agent's commands.
    for ignored in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM] {
        // SAFETY: the default action runs no code of ours.
        unsafe { signal(ignored, SigHandler::SigDfl) }?;
    }
    // A pipe or lock that the client inherited would be held for the daemon's whole life.
    hermes_sys::process::close_descriptors_on_exec();
    Ok(())
}
