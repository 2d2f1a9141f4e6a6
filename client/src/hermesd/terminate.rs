//! Ending a daemon. It rests on the lock, so it works whatever state or version the daemon is in.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hermes_home::Home;
use hermes_home::lock::{self, Holder};
use hermes_proto::error::Kind;
use hermes_proto::methods::{GetStatus, Shutdown};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Failure, QUICK_CALL_TIMEOUT, call_once, spawn};

pub const WAITING_NOTICE: &str = "Waiting for running commands to finish.";

/// Asks, then signals, then kills. Returns once the daemon is gone, with how many sessions had work.
pub async fn terminate(home: &Home, holder: Holder, shutdown: Shutdown) -> Result<usize> {
    let status = call_once(home, &GetStatus {}).await;
    // A daemon that has only just started may not have signed the lock when it was first read.
    let holder = lock::holder(home).unwrap_or(holder);
    let unfinished = status.as_ref().map_or(0, |status| status.active_sessions);
    let asked = match status {
        Err(Failure::Silent) => Err(Failure::Silent),
        _ => call_once(home, &shutdown).await,
    };
    let timeout = if let Err(Failure::Silent) = asked {
        QUICK_CALL_TIMEOUT
    } else {
        spawn::exit_timeout(home)
    };
    match asked {
        Ok(_) => {}
        Err(Failure::Refused(error)) if error.kind == Kind::Forbidden => bail!(error),
        // A daemon that is already on its way out looks the same, until its successor signs the lock.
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
                // On a full disk, stopping matters more than remembering that it was meant.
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

async fn wait_for_exit(home: &Home, holder: &Holder, timeout: Duration) -> bool {
    let (began, mut told) = (Instant::now(), false);
    while began.elapsed() < timeout {
        let gone = match lock::holder(home) {
            Some(now) => (now.pid, now.started_at) != (holder.pid, holder.started_at),
            // The lock goes a moment before the process does.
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
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| !fields.starts_with(['Z', 'X']))
}

/// The number in the lock may be from another PID namespace, where it names a stranger here.
fn is_daemon(home: &Home, pid: u32) -> bool {
    let Ok(run) = home.run().canonicalize() else { return false };
    let in_run =
        |file: fs::DirEntry| fs::read_link(file.path()).is_ok_and(|to| to.starts_with(&run));
    match fs::read_dir(format!("/proc/{pid}/fd")) {
        Ok(files) => files.flatten().any(in_run),
        Err(_) => fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"hermesd\n"),
    }
}

fn signal(home: &Home, &Holder { pid, .. }: &Holder, signal: Signal) -> Result<()> {
    if lock::holder(home).is_none_or(|now| now.pid != pid) || !is_daemon(home, pid) {
        return Ok(());
    }
    match kill(Pid::from_raw(pid.try_into()?), signal) {
        Err(nix::errno::Errno::ESRCH) => Ok(()),
        sent => sent.with_context(|| format!("cannot signal the daemon (pid {pid})")),
    }
}
