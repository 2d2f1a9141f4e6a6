//! Getting a daemon to run: through its systemd service if it has one, and directly otherwise.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hermes_home::restarts::DaemonCrash;
use hermes_home::{Home, lock};
use hermes_sys::folder_watch::{FolderChange, FolderWatcher};

use crate::files::remove_if_present;
use crate::hermesd::Connection;
use crate::hermesd::spawn::{START_TIMEOUT, spawn};
use crate::hint::hint;
use crate::service::Service;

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
            Some(holder) if began.elapsed() > START_TIMEOUT => bail!(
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
    const POLL_INTERVAL: Duration = Duration::from_millis(50);
    let death = DaemonCrash::of_last_daemon(home).filter(|death| !death.delay().is_zero());
    let Some(death) = death.filter(|_| Service::installed(home).is_none()) else { return };
    let until = Instant::now() + death.delay();
    // A daemon that is dying may hold its lock a moment longer than its connections.
    tokio::time::sleep(POLL_INTERVAL).await;
    if lock::holder(home).is_none() {
        let (times, seconds) = (death.in_a_row, death.delay().as_secs_f64());
        notify(format!(
            "The daemon has died {times} times in a row; starting it again in {seconds} s. {} says why.",
            home.log().display()
        ));
    }
    while lock::holder(home).is_none() && Instant::now() < until {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Returns once the new daemon listens, or has found that another holds the lock.
pub async fn start(home: &Home, hold: bool) -> Result<()> {
    let Some(service) = Service::installed(home) else {
        return spawn(home, hold.then_some("--hold"), START_TIMEOUT).await;
    };
    if !hold {
        remove_if_present(&home.stop_marker())?;
    }
    service.start().await
}

/// Waits until someone else has started a daemon: a client that only watches must not undo a
/// `daemon stop`.
pub async fn wait_for_external_start(home: Home) {
    let is_back = || !home.stop_marker().exists() && lock::holder(&home).is_some();
    let watch = async || -> Result<()> {
        let watcher = FolderWatcher::new()?;
        watcher.add(&home.run(), FolderChange::EntryCreatedOrDeleted)?;
        while !is_back() {
            watcher.changes().await?;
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
