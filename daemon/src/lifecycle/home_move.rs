//! Noticing that the home has been renamed or moved under the daemon, all of whose paths are then wrong.

use std::os::fd::AsFd;

use hermes_home::Home;
use hermes_sys::file_id::FileId;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::Interest;

/// Never returns where the system has no inotify instance to spare.
pub async fn moved(home: &Home) {
    let watch = async {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        let (real, before) = (home.path().canonicalize()?, FileId::at(home.path()));
        // A folder above may not be readable, and then cannot be watched.
        real.ancestors()
            .for_each(|folder| _ = inotify.add_watch(folder, AddWatchFlags::IN_MOVE_SELF));
        let events =
            hermes_sys::fd::watch(inotify.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        loop {
            events.async_io(Interest::READABLE, |_| Ok(inotify.read_events()?)).await?;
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
