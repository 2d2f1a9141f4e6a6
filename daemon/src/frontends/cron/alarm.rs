//! Waking at a time, also after the machine has slept, or when a file changes or the wall clock jumps.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_home::Home;
use hermes_sys::fd;
use hermes_tools::schedule::{JOBS_FILE, Schedule};
use jiff::Timestamp;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The files are polled only where the system has no inotify instance to spare.
const POLL_SECONDS: i64 = 30;
const SHORTEST_WAIT: jiff::SignedDuration = jiff::SignedDuration::from_micros(1);

/// Wakes the scheduler at a given time, or when a file that it reads changes.
pub struct Alarm {
    timer: TimerFd,
    expired: AsyncFd<OwnedFd>,
    files: Option<(Inotify, AsyncFd<OwnedFd>)>,
    folders: [PathBuf; 3],
}

impl Alarm {
    pub fn new(home: &Home) -> Result<Self> {
        let readable =
            |source: &dyn AsFd| fd::watch(source.as_fd().try_clone_to_owned()?, Interest::READABLE);
        let timer = TimerFd::new(
            ClockId::CLOCK_BOOTTIME,
            TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC,
        );
        let timer = timer.context("cannot make a timer")?;
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
        Ok(Self {
            expired: readable(&timer)?,
            timer,
            files: inotify
                .and_then(|inotify| readable(&inotify).ok().map(|changed| (inotify, changed))),
            folders: [home.path().to_owned(), home.run(), Schedule::folder(home)],
        })
    }

    /// Call this before reading the files, so that no change falls between the two.
    pub fn watch(&self) {
        let flags =
            AddWatchFlags::IN_CLOSE_WRITE | AddWatchFlags::IN_MOVED_TO | AddWatchFlags::IN_CREATE;
        if let Some((inotify, _)) = &self.files {
            // `cron` may not exist yet; the watch on the home tells when it does.
            self.folders.iter().for_each(|folder| _ = inotify.add_watch(folder, flags));
        }
    }

    pub async fn wait(&mut self, until: Option<Timestamp>) {
        let poll = self
            .files
            .is_none()
            .then(|| Timestamp::now() + jiff::SignedDuration::from_secs(POLL_SECONDS));
        let _ = match until.into_iter().chain(poll).min() {
            Some(time) => {
                // A wait of zero would turn the timer off.
                let wait = Timestamp::now().duration_until(time).max(SHORTEST_WAIT).unsigned_abs();
                self.timer
                    .set(Expiration::OneShot(TimeSpec::from(wait)), TimerSetTimeFlags::empty())
            }
            None => self.timer.unset(),
        };
        tokio::select! {
            _ = self.expired.async_io(Interest::READABLE, |timer| Ok(nix::unistd::read(timer, &mut [0; 8])?)) => {}
            () = self.changed() => {}
        }
    }

    async fn changed(&self) {
        let Some((inotify, changed)) = &self.files else { return std::future::pending().await };
        let matters = |name: &OsStr| {
            [JOBS_FILE, "cron", "config.yaml", ".env", "gateway.json"]
                .iter()
                .any(|file| name == *file)
        };
        while let Ok(events) =
            changed.async_io(Interest::READABLE, |_| Ok(inotify.read_events()?)).await
        {
            // An event without a name says that others were dropped.
            if events.iter().any(|event| event.name.as_deref().is_none_or(matters)) {
                return;
            }
        }
        std::future::pending().await
    }
}
