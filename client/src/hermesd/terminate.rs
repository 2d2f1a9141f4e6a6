//! Ending a daemon's process. It relies on the lock file, so it works whatever state or version the
//! daemon is in.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hermes_home::Home;
use hermes_home::lock::{self, DaemonLockHolder};
use hermes_proto::error::Kind;
use hermes_proto::methods::{GetStatus, Shutdown};
use hermes_sys::process::ProcessInfo;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{CallError, QUICK_CALL_TIMEOUT, call_once, spawn};

pub const WAITING_NOTICE: &str = "Waiting for running commands to finish.";

/// Asks the daemon to exit, then signals it, then kills it. Returns once it is gone, with how many
/// sessions had work.
pub async fn terminate(home: &Home, holder: DaemonLockHolder, shutdown: Shutdown) -> Result<usize> {
    let status = call_once(home, &GetStatus {}).await;
    // A daemon that has only just started may not have written its pid when the lock was first
    // read.
    let holder = lock::holder(home).unwrap_or(holder);
    let unfinished = status.as_ref().map_or(0, |status| status.active_sessions);
    let asked = match status {
        Err(CallError::TimedOut) => Err(CallError::TimedOut),
        _ => call_once(home, &shutdown).await,
    };
    let timeout = if let Err(CallError::TimedOut) = asked {
        QUICK_CALL_TIMEOUT
    } else {
        spawn::exit_timeout(home)
    };
    match asked {
        Ok(_) => {}
        Err(CallError::Refused(error)) if error.kind == Kind::Forbidden => bail!(error),
        // A daemon that is already exiting looks the same, until its successor writes its pid in
        // the lock.
        Err(_) if !is_daemon(home, holder.pid) => {
            if !wait_for_exit(home, &holder, QUICK_CALL_TIMEOUT * 3).await {
                let (run, pid) = (home.run(), holder.pid);
                bail!(
                    "the lock in {} names pid {pid}, which is not the daemon here; stop it where it runs",
                    run.display()
                );
            }
        }
        Err(_) => {
            if shutdown.successor.is_none() && shutdown.await_successor.is_none() {
                // The write may fail on a full disk, which must not prevent the stop.
                _ = fs::write(home.stop_marker(), "");
            }
            signal(home, &holder, Signal::SIGTERM)?;
            signal(home, &holder, Signal::SIGCONT)?;
        }
    }
    if !wait_for_exit(home, &holder, timeout).await {
        note!("The daemon (pid {}) does not exit; killing it.", holder.pid);
        signal(home, &holder, Signal::SIGKILL)?;
        if !wait_for_exit(home, &holder, spawn::START_TIMEOUT).await {
            bail!("the daemon (pid {}) outlives SIGKILL; is its disk hung?", holder.pid);
        }
    }
    Ok(unfinished)
}

async fn wait_for_exit(home: &Home, holder: &DaemonLockHolder, timeout: Duration) -> bool {
    let (began, mut told) = (Instant::now(), false);
    while began.elapsed() < timeout {
        let gone = match lock::holder(home) {
            Some(now) => (now.pid, now.started_at) != (holder.pid, holder.started_at),
            // The lock is released a moment before the process exits.
            None => !is_alive(holder.pid) || began.elapsed() > QUICK_CALL_TIMEOUT,
        };
        if gone {
            return true;
        }
        if !told && began.elapsed() > Duration::from_secs(1) && timeout > QUICK_CALL_TIMEOUT {
            note!("{WAITING_NOTICE}");
            told = true;
        }
        tokio::time::sleep((began.elapsed() / 8).min(Duration::from_millis(100))).await;
    }
    false
}

fn is_alive(pid: u32) -> bool {
    ProcessInfo::of(pid.cast_signed()).is_some_and(|process| !process.is_dead())
}

/// Whether `pid` is this home's daemon. The pid in the lock may be from another PID namespace, and
/// name an unrelated process here.
fn is_daemon(home: &Home, pid: u32) -> bool {
    let Ok(run) = home.run().canonicalize() else { return false };
    let Some(process) = ProcessInfo::of(pid.cast_signed()) else { return false };
    match process.open_files() {
        Ok(files) => files.iter().any(|file| file.starts_with(&run)),
        Err(_) => process.name().is_some_and(|name| name == "hermesd"),
    }
}

fn signal(
    home: &Home,
    &DaemonLockHolder { pid, .. }: &DaemonLockHolder,
    signal: Signal,
) -> Result<()> {
    if lock::holder(home).is_none_or(|now| now.pid != pid) || !is_daemon(home, pid) {
        return Ok(());
    }
    match kill(Pid::from_raw(pid.try_into()?), signal) {
        Err(nix::errno::Errno::ESRCH) => Ok(()),
        sent => sent.with_context(|| format!("cannot signal the daemon (pid {pid})")),
    }
}
