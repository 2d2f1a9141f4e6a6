//! Starting `hermesd` on demand, free of this client's terminal, folder and environment.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hermes_home::restarts::Death;
use hermes_home::{Home, lock};
use nix::libc;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::sys::signal::{SigHandler, Signal, signal};
use tokio::io::{AsyncReadExt, Interest};
use tokio::process::Command;

use super::Connection;
use crate::app::hint;
use crate::environment::on_path;
use crate::service::Service;

/// How long a daemon may take to start, or to exit once it has drained.
pub const PATIENCE: Duration = Duration::from_secs(60);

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
pub fn patience(home: &Home) -> Duration {
    PATIENCE.saturating_add(lock::drain_timeout(home))
}

/// Connects, starting the daemon if none runs. Work that `daemon stop` left stays paused.
pub async fn connect(home: &Home) -> Result<Connection> {
    // systemd's socket would take the connection even if the daemon cannot start.
    if lock::holder(home).is_none()
        && let Some(service) = Service::installed(home)
    {
        service.start().await?;
    }
    let began = Instant::now();
    let mut delay = Duration::from_millis(1);
    let mut starts = 0;
    loop {
        match Connection::open(home) {
            Ok(connection) => return Ok(connection),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {}
            Err(error) => {
                let socket = hermes_home::socket::file(home);
                bail!("cannot connect to {}: {error}", socket.display());
            }
        }
        match lock::holder(home) {
            None if starts == 5 => bail!("the daemon exits at once; see {}", home.log().display()),
            None => {
                starts += 1;
                start(home, home.stop_marker().exists()).await?;
            }
            Some(holder) if began.elapsed() > PATIENCE => bail!(
                "the daemon (pid {}) runs but does not listen; `{}` replaces it",
                holder.pid,
                hint(home, "daemon restart")
            ),
            // Another client's daemon is starting, or an old one is on its way out.
            Some(_) => {
                tokio::time::sleep(delay).await;
                delay = (delay * 2).min(Duration::from_millis(50));
            }
        }
    }
}

/// Waits before restarting a daemon that keeps dying, unless someone else starts it first. A service
/// does that waiting itself.
pub async fn back_off(home: &Home, notify: impl Fn(String)) {
    const LOOK_EVERY: Duration = Duration::from_millis(50);
    let death = Death::of_last_daemon(home).filter(|death| !death.delay().is_zero());
    let Some(death) = death.filter(|_| Service::installed(home).is_none()) else { return };
    let until = Instant::now() + death.delay();
    // A daemon that is dying may hold its lock a moment longer than its connections.
    tokio::time::sleep(LOOK_EVERY).await;
    if lock::holder(home).is_none() {
        let (times, seconds) = (death.in_a_row, death.delay().as_secs_f64());
        notify(format!(
            "The daemon has died {times} times in a row; starting it again in {seconds} s. {} says why.",
            home.log().display()
        ));
    }
    while lock::holder(home).is_none() && Instant::now() < until {
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// Returns once the new daemon listens, or has found that another holds the lock.
pub async fn start(home: &Home, hold: bool) -> Result<()> {
    let Some(service) = Service::installed(home) else {
        return spawn(home, hold.then_some("--hold"), PATIENCE).await;
    };
    if !hold {
        crate::profiles::remove_if_present(&home.stop_marker())?;
    }
    service.start().await
}

/// Starts the daemon that the running one waits to hand over to.
pub async fn succeed(home: &Home) -> Result<()> {
    spawn(home, Some("--succeed"), patience(home)).await
}

/// Waits until someone else has started a daemon: a client that only watches must not undo a
/// `daemon stop`.
pub async fn by_another(home: Home) {
    let is_back = || !home.stop_marker().exists() && lock::holder(&home).is_some();
    let watch = async || -> Result<()> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        inotify.add_watch(&home.run(), AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE)?;
        let changes =
            hermes_sys::fd::watch(inotify.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        while !is_back() {
            changes.async_io(Interest::READABLE, |_| Ok(inotify.read_events()?)).await?;
        }
        Ok(())
    };
    loop {
        // A daemon that runs but refuses us is not asked again at once.
        tokio::time::sleep(Duration::from_secs(1)).await;
        if watch().await.is_ok() || is_back() {
            return;
        }
    }
}

async fn spawn(home: &Home, flag: Option<&str>, patience: Duration) -> Result<()> {
    let program = program()?;
    crate::skills::seed(home);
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
    let mut complaint = Vec::new();
    let read = tokio::time::timeout(patience, stderr.read_to_end(&mut complaint)).await;
    read.with_context(|| format!("the daemon is slow to start; see {}", home.log().display()))??;
    if !complaint.is_empty() && hermes_home::socket::connect(home).is_err() {
        let status = tokio::time::timeout(Duration::from_secs(2), child.wait()).await;
        if let Ok(Ok(status)) = status
            && status.code() != Some(lock::ALREADY_RUNNING.into())
        {
            let complaint = String::from_utf8_lossy(&complaint);
            bail!("the daemon cannot start: {}", complaint.trim().trim_start_matches("error: "));
        }
    }
    // A long-lived client would otherwise keep a dead daemon as a zombie.
    tokio::spawn(async move { child.wait().await });
    Ok(())
}

/// The `hermesd` beside this program, or else the first on `PATH`.
pub fn program() -> Result<PathBuf> {
    let beside = std::env::current_exe().ok().map(|client| client.with_file_name("hermesd"));
    let found = beside.filter(|beside| beside.is_file()).or_else(|| on_path("hermesd"));
    found.context("cannot find `hermesd` beside `hermes` or on PATH; install the two together")
}

fn detach() -> std::io::Result<()> {
    nix::unistd::setsid()?;
    // What a shell ignores for `nohup` or `&` would stay ignored in every agent's commands.
    for ignored in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM] {
        // SAFETY: the default action runs no code of ours.
        unsafe { signal(ignored, SigHandler::SigDfl) }?;
    }
    // A pipe or lock that the client inherited would be held for the daemon's whole life. Kernels
    // before 5.11 refuse this call, and the daemon starts all the same.
    // SAFETY: it takes no pointers, and closes nothing before exec.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Ok(())
}

/// For an option with which `hermesd` does one thing and exits. Gives what it printed.
pub fn run_once(
    home: &Home,
    arguments: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>,
) -> Result<String> {
    let mut command = std::process::Command::new(program()?);
    command.arg("--home").arg(home.path()).args(arguments);
    let done = command.stdin(Stdio::null()).output().context("cannot run hermesd")?;
    let complaint = String::from_utf8_lossy(&done.stderr);
    anyhow::ensure!(done.status.success(), "{}", complaint.trim().trim_start_matches("error: "));
    Ok(String::from_utf8_lossy(&done.stdout).into())
}
