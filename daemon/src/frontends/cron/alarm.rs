//! Waking at a time, also after the machine has slept, or when a file changes or the wall clock jumps.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_home::Home;
use hermes_sys::boot_clock::BootTimer;
use hermes_sys::folder_watch::{FolderChange, FolderWatcher};
use hermes_tools::schedule::{JOBS_FILE, Schedule};
use jiff::Timestamp;

/// The files are polled only where the system has no watcher to spare.
const POLL_SECONDS: i64 = 30;

/// Wakes the scheduler at a given time, or when a file that it reads changes.
pub struct Alarm {
    timer: BootTimer,
    watcher: Option<FolderWatcher>,
    folders: [PathBuf; 3],
}

impl Alarm {
    pub fn new(home: &Home) -> Result<Self> {
        Ok(Self {
            timer: BootTimer::new().context("cannot make a timer")?,
            watcher: FolderWatcher::new().ok(),
            folders: [home.path().to_owned(), home.run(), Schedule::folder(home)],
        })
    }

    /// Call this before reading the files, so that no change falls between the two.
    pub fn watch(&self) {
        if let Some(watcher) = &self.watcher {
            // `cron` may not exist yet; the watch on the home tells when it does.
            self.folders
                .iter()
                .for_each(|folder| _ = watcher.add(folder, FolderChange::EntryWritten));
        }
    }

    pub async fn wait(&mut self, until: Option<Timestamp>) {
        let poll = self
            .watcher
            .is_none()
            .then(|| Timestamp::now() + jiff::SignedDuration::from_secs(POLL_SECONDS));
        let _ = match until.into_iter().chain(poll).min() {
            Some(time) => {
                let wait = Timestamp::now().duration_until(time);
                self.timer.set(wait.try_into().unwrap_or_default())
            }
            None => self.timer.unset(),
        };
        tokio::select! {
            _ = self.timer.expired() => {}
            () = self.changed() => {}
        }
    }

    async fn changed(&self) {
        let Some(watcher) = &self.watcher else { return std::future::pending().await };
        let matters = |name: &OsStr| {
            [JOBS_FILE, "cron", "config.yaml", ".env", "gateway.json"]
                .iter()
                .any(|file| name == *file)
        };
        while let Ok(names) = watcher.changes().await {
            // A change without a name says that others were dropped.
            if names.iter().any(|name| name.as_deref().is_none_or(matters)) {
                return;
            }
        }
        std::future::pending().await
    }
}
