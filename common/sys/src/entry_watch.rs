//! Blocking until a named file changes or a process exits, for a program without a runtime.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::libc::{IN_CLOSE_WRITE, IN_CREATE, IN_DELETE, IN_MASK_ADD, IN_MOVED_TO};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// A user may have only so many watches. Beyond that, a change is assumed this often.
const FALLBACK_MILLISECONDS: u16 = 20;

/// Watches for as long as one process runs. What it is asked to watch counts for the next wait.
pub struct EntryWatcher {
    process: OwnedFd,
    inotify: Option<Inotify>,
    /// A watch without a name stands for all of its events.
    wanted: HashSet<(WatchDescriptor, Option<OsString>)>,
    was_refused: bool,
}

impl EntryWatcher {
    pub fn until_exit_of(pid: i32) -> io::Result<Self> {
        let process = pidfd_open(Pid::from_raw(pid).ok_or(Errno::ESRCH)?, PidfdFlags::empty())?;
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
        Ok(Self { process, inotify, wanted: HashSet::new(), was_refused: false })
    }

    /// Watches for something being created at this path, or renamed to it.
    pub fn watch_name(&mut self, path: &Path) {
        if let Some(folder) = path.parent() {
            self.add(folder, IN_CREATE | IN_MOVED_TO, path.file_name());
        }
    }

    /// Watches for any entry of a folder being created, written or deleted.
    pub fn watch_entries(&mut self, folder: &Path) {
        self.add(folder, IN_CREATE | IN_MOVED_TO | IN_CLOSE_WRITE | IN_DELETE, None);
    }

    /// Watches for writes to a file. This counts for every later wait.
    pub fn follow_writes(&mut self, file: &Path) {
        let add = |inotify: &Inotify| inotify.add_watch(file, AddWatchFlags::IN_MODIFY).is_ok();
        self.inotify = self.inotify.take().filter(add);
    }

    fn add(&mut self, folder: &Path, events: u32, name: Option<&OsStr>) {
        let Some(inotify) = &self.inotify else { return };
        match inotify.add_watch(folder, AddWatchFlags::from_bits_retain(events | IN_MASK_ADD)) {
            Ok(watch) => {
                self.wanted.insert((watch, name.map(OsStr::to_owned)));
            }
            Err(error) => self.was_refused |= !matches!(error, Errno::ENOENT | Errno::ENOTDIR),
        }
    }

    /// Returns true when something may have changed, and false once the process has exited.
    pub fn wait(&mut self) -> bool {
        let wanted = std::mem::take(&mut self.wanted);
        let is_complete = !std::mem::take(&mut self.was_refused) && self.inotify.is_some();
        let timeout = PollTimeout::from((!is_complete).then_some(FALLBACK_MILLISECONDS));
        let is_wanted = |event: InotifyEvent| {
            event.mask.intersects(AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_Q_OVERFLOW)
                || wanted.contains(&(event.wd, None))
                || wanted.contains(&(event.wd, event.name))
        };
        loop {
            let sources = self.inotify.iter().map(AsFd::as_fd);
            let sources = [self.process.as_fd()].into_iter().chain(sources);
            let mut sources = Vec::from_iter(sources.map(|it| PollFd::new(it, PollFlags::POLLIN)));
            if poll(&mut sources, timeout).is_ok() && sources[0].any() == Some(true) {
                return false;
            }
            let mut events = self.inotify.iter().flat_map(|it| it.read_events()).flatten();
            if events.any(is_wanted) || !is_complete {
                return true;
            }
        }
    }
}
