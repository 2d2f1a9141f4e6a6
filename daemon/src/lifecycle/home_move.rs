//! Noticing that the home has been renamed or moved under the daemon, all of whose paths are then wrong.

use hermes_home::Home;
use hermes_sys::file_id::FileId;
use hermes_sys::folder_watch::{FolderChange, FolderWatcher};

/// Never returns where the system has no watcher to spare.
pub async fn moved(home: &Home) {
    let watch = async {
        let watcher = FolderWatcher::new()?;
        let (real, before) = (home.path().canonicalize()?, FileId::at(home.path()));
        // A folder above may not be readable, and then cannot be watched.
        real.ancestors().for_each(|folder| _ = watcher.add(folder, FolderChange::Moved));
        loop {
            watcher.changes().await?;
            if FileId::at(home.path()) != before {
                return std::io::Result::Ok(());
            }
        }
    };
    match watch.await {
        Ok(()) => tracing::info!(
            "the home has moved; the next command there starts a daemon that follows it"
        ),
        Err(_) => std::future::pending().await,
    }
}
