//! Syncing the write-ahead log after commits that did not wait for the disk. This has a thread of
//! its own, so that the next commit does not wait either.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// The commits of this long share one sync.
const DELAY: Duration = Duration::from_millis(10);

/// The handle of the thread that syncs the log.
pub struct LogSync {
    is_due: Arc<AtomicBool>,
    wake: mpsc::Sender<()>,
}

impl LogSync {
    pub fn start(journal: &Path) -> io::Result<Self> {
        let mut log = journal.canonicalize()?.into_os_string();
        log.push("-wal");
        let (is_due, (wake, wakes)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let this = Self { is_due: is_due.clone(), wake };
        std::thread::Builder::new().name("journal-sync".into()).spawn(move || {
            for () in &wakes {
                std::thread::sleep(DELAY);
                wakes.try_iter().for_each(drop);
                if is_due.swap(false, Ordering::SeqCst) {
                    sync(log.as_ref());
                }
            }
        })?;
        Ok(this)
    }

    pub fn schedule(&self) {
        if !self.is_due.swap(true, Ordering::SeqCst) {
            let _ = self.wake.send(());
        }
    }

    /// Notes that SQLite has synced all of the log itself.
    pub fn cancel(&self) {
        self.is_due.store(false, Ordering::SeqCst);
    }
}

/// SQLite has no call for this. It holds no lock on the log, which closing the file would release.
fn sync(log: &Path) {
    match File::open(log).and_then(|log| log.sync_data()) {
        // A journal that has been closed has no log.
        Err(error) if error.kind() != ErrorKind::NotFound => {
            tracing::warn!("cannot sync the journal: {error}");
        }
        _ => {}
    }
}
