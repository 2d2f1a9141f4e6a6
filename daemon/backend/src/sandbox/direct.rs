//! Reaching a file in a sandbox's writable folders without starting one.
//!
//! A path with no link on its way means the same inside as in the folder that is mounted there.
//! The kernel refuses links as it opens the path, and all else goes through that descriptor, so a
//! command that swaps in a link gains nothing.

use std::cell::Cell;
use std::fs::{File, ReadDir};
use std::io::Read;
use std::ops::ControlFlow;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2};
use nix::libc;
use nix::unistd::{AccessFlags, faccessat};
use tokio_util::sync::CancellationToken;

use super::Bubblewrap;
use crate::files::walk::{Reach, Walk};
use crate::files::{Change, Entry, Files, LocalFiles, Search};
use crate::script::Shortcut;

impl Shortcut for Bubblewrap {
    fn inspect(&self, path: &Path) -> Option<Entry> {
        let _confined = NoCapabilities::enter()?;
        let metadata = match handle(&self.view.on_host(path)?) {
            Ok(handle) => Some(handle.metadata().ok()?),
            Err(Errno::ENOENT) if !self.view.leads_to_mount(path) => None,
            Err(_) => return None,
        };
        Some(Entry::new(path.components().collect(), metadata.as_ref()))
    }

    fn open(&self, path: &Path) -> Option<Box<dyn Read + Send>> {
        let _confined = NoCapabilities::enter()?;
        let file = handle(&self.view.on_host(path)?).ok()?;
        LocalFiles::new(&self.shared.home).open(&name_of(&file)).ok()
    }

    fn list(&self, search: &Search, cancel: &CancellationToken) -> Option<Vec<PathBuf>> {
        let _confined = NoCapabilities::enter()?;
        let (reach, mut names) =
            (Linkless { bubblewrap: self, failed: Cell::new(false) }, Vec::new());
        let interrupted =
            || reach.failed.get() || cancel.is_cancelled() || Instant::now() > search.deadline;
        let mut visit = |path: &Path| {
            names.extend(path.strip_prefix(&search.root).map(Path::to_owned));
            ControlFlow::Continue(())
        };
        let (hidden, visit) = (search.hidden, &mut visit);
        Walk { reach: &reach, hidden, interrupted: &interrupted, visit, unreadable: 0 }
            .run(&search.root);
        (!reach.failed.get()).then_some(names)
    }

    /// Only for one file: to undo one of several changes, `LocalFiles` may copy through a link.
    fn apply(&self, changes: &[Change]) -> Option<()> {
        let [Change::Write { path, content, like: None, expected }] = changes else { return None };
        let on_host = self.view.on_host(path).filter(|_| !self.view.leads_to_mount(path))?;
        let _confined = NoCapabilities::enter()?;
        let (folder, name) = (handle(on_host.parent()?).ok()?, on_host.file_name()?);
        // Without `AT_EACCESS`, root's capabilities would count.
        let flags = AtFlags::AT_EACCESS | AtFlags::AT_SYMLINK_NOFOLLOW;
        if !matches!(
            faccessat(&folder, name, AccessFlags::W_OK, flags),
            Ok(()) | Err(Errno::ENOENT)
        ) {
            return None;
        }
        let path = name_of(&folder).join(name);
        let (content, expected) = (content.clone(), expected.clone());
        let change = Change::Write { path, content, like: None, expected };
        LocalFiles::new(&self.shared.home).apply(&[change]).ok()
    }
}

/// A walk that fails as a whole where only a sandbox could say what is there.
struct Linkless<'a> {
    bubblewrap: &'a Bubblewrap,
    failed: Cell<bool>,
}

impl Reach for Linkless<'_> {
    fn list(&self, folder: &Path) -> Option<ReadDir> {
        let folder = self.bubblewrap.view.on_host(folder).and_then(|path| handle(&path).ok());
        let listing = folder.and_then(|folder| std::fs::read_dir(name_of(&folder)).ok());
        self.failed.set(self.failed.get() || listing.is_none());
        listing
    }

    fn open(&self, file: &Path) -> Option<Box<dyn Read + Send>> {
        self.bubblewrap.open(file)
    }

    fn leads_to_file(&self, _: &Path) -> bool {
        self.failed.set(true);
        false
    }
}

/// A descriptor that only names the file. Fails if any part of the path is a link.
pub fn handle(path: &Path) -> nix::Result<File> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
    openat2(AT_FDCWD, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS)).map(File::from)
}

fn name_of(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

/// While it lives, this thread heeds permissions even as root, as a sandbox does.
struct NoCapabilities([Capabilities; 2]);

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Capabilities {
    effective: u32,
    permitted: u32,
    inheritable: u32,
}

impl NoCapabilities {
    fn enter() -> Option<Self> {
        let mut held = [Capabilities::default(); 2];
        exchange(libc::SYS_capget, &mut held).ok()?;
        exchange(libc::SYS_capset, &mut held.map(|set| Capabilities { effective: 0, ..set }))
            .ok()?;
        Some(Self(held))
    }
}

impl Drop for NoCapabilities {
    fn drop(&mut self) {
        let _ = exchange(libc::SYS_capset, &mut self.0);
    }
}

fn exchange(call: libc::c_long, sets: &mut [Capabilities; 2]) -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    const THIS_THREAD: u32 = 0;
    let mut header = [VERSION_3, THIS_THREAD];
    // SAFETY: in this version, both calls take a header of two words and two `Capabilities`.
    Errno::result(unsafe { libc::syscall(call, header.as_mut_ptr(), sets.as_mut_ptr()) }).map(drop)
}
