//! Waiting for changes to folders without polling.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// What a folder is watched for.
#[derive(Clone, Copy)]
pub enum FolderChange {
    /// An entry is created or deleted.
    EntryCreatedOrDeleted,
    /// An entry is created, moved in, or closed after writing.
    EntryWritten,
    /// The folder itself is renamed or moved.
    Moved,
}

/// Reports changes to any number of folders, but not to their subfolders.
pub struct FolderWatcher {
    inotify: Inotify,
    readable: AsyncFd<OwnedFd>,
}

impl FolderWatcher {
    /// Fails if the user has as many watchers as the system allows.
    pub fn new() -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        let readable = crate::fd::watch(inotify.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        Ok(Self { inotify, readable })
    }

    /// Watches `folder` for `change`, in place of what it was watched for before.
    pub fn add(&self, folder: &Path, change: FolderChange) -> io::Result<()> {
        use AddWatchFlags as Flags;
        let flags = match change {
            FolderChange::EntryCreatedOrDeleted => Flags::IN_CREATE | Flags::IN_DELETE,
            FolderChange::EntryWritten => {
                Flags::IN_CLOSE_WRITE | Flags::IN_MOVED_TO | Flags::IN_CREATE
            }
            FolderChange::Moved => Flags::IN_MOVE_SELF,
        };
        self.inotify.add_watch(folder, flags)?;
        Ok(())
    }

    /// Waits for changes, and returns the name of the entry that each concerns. A change has no
    /// name if it concerns a folder itself, or stands for others that the system dropped.
    pub async fn changes(&self) -> io::Result<Vec<Option<OsString>>> {
        let read = |_: &OwnedFd| Ok(self.inotify.read_events()?);
        let events = self.readable.async_io(Interest::READABLE, read).await?;
        Ok(events.into_iter().map(|event| event.name).collect())
    }
}
