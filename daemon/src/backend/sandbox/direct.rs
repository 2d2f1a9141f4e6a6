//! Reaching a file in a sandbox's writable folders without starting one.
//!
//! A path with no link on its way means the same inside as in the folder that is mounted there.
//! The kernel refuses links as it opens the path, and all else goes through that descriptor, so a
//! command that swaps in a link gains nothing.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2};
use nix::libc;
use nix::unistd::{AccessFlags, faccessat};

use super::Bubblewrap;
use crate::backend::files::{Change, Entry, Files, Kind, LocalFiles};
use crate::backend::script::Shortcut;

impl Shortcut for Bubblewrap {
    fn inspect(&self, path: &Path) -> Option<Entry> {
        let _confined = NoCapabilities::enter()?;
        let (kind, size) = match handle(&self.view.on_host(path)?) {
            Ok(handle) => match handle.metadata().ok()? {
                file if file.is_file() => (Kind::File, file.len()),
                file if file.is_dir() => (Kind::Directory, 0),
                _ => (Kind::Special, 0),
            },
            Err(Errno::ENOENT) if !self.view.leads_to_mount(path) => (Kind::Missing, 0),
            Err(_) => return None,
        };
        Some(Entry { path: path.components().collect(), kind, size })
    }

    fn open(&self, path: &Path) -> Option<Box<dyn Read + Send>> {
        let _confined = NoCapabilities::enter()?;
        let file = handle(&self.view.on_host(path)?).ok()?;
        LocalFiles::new(&self.shared.home).open(&name_of(&file)).ok()
    }

    /// Only for one file: to undo one of several changes, `LocalFiles` may copy through a link.
    fn apply(&self, changes: &[Change]) -> Option<()> {
        let [Change::Write { path, content, like: None }] = changes else { return None };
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
        let change = Change::Write { path, content: content.clone(), like: None };
        LocalFiles::new(&self.shared.home).apply(&[change]).ok()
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
