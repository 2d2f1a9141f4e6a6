//! Changing what this process sees at a path, in a mount namespace that is not the machine's.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};
use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags, statvfs, statx};

use crate::fs::PathHandle;

/// Moves this process, which must have only one thread, into a mount namespace of its own. Returns
/// true if that took a user namespace, in which the files of all other users seem to be nobody's.
pub fn unshare_mounts() -> Result<bool> {
    let (user, group) = (geteuid(), getegid());
    let is_unprivileged = unshare(CloneFlags::CLONE_NEWNS).is_err();
    if is_unprivileged {
        let unshared = || {
            unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
            fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
        };
        unshared().context("cannot make a user namespace")?;
    }
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)
        .context("cannot mount in a namespace")?;
    Ok(is_unprivileged)
}

/// Mounts an empty, read-only folder over `hidden`, and the `kept` folders back into that.
pub fn cover(hidden: &Path, kept: &[PathBuf]) -> Result<()> {
    let (cwd, none) = (std::env::current_dir(), None::<&str>);
    unshare_mounts()?;
    let kept = kept.iter().map(|folder| Ok((folder, PathHandle::open(folder)?)));
    let kept = kept.collect::<Result<Vec<_>>>()?;
    mount(Some("tmpfs"), hidden, Some("tmpfs"), MsFlags::empty(), Some("mode=755"))?;
    for (folder, handle) in kept {
        fs::create_dir_all(folder)?;
        mount(Some(&handle.path()), folder, none, MsFlags::MS_BIND | MsFlags::MS_REC, none)?;
    }
    // A write to the empty folder would be lost with the namespace, so it must fail.
    mount(none, hidden, none, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, none)?;
    // From the old directory, `..` would still lead into what is covered.
    let _ = cwd.and_then(std::env::set_current_dir);
    Ok(())
}

/// Shows `source`, with all that is mounted in it, at `target`. It needs Linux 5.12, which can do
/// so without a moment in which a read-only mount is writable.
pub fn bind(source: BorrowedFd<'_>, target: BorrowedFd<'_>, read_only: bool) -> io::Result<()> {
    let (empty, whole) = (c"".as_ptr(), (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE) as u32);
    let attr_set = if read_only { libc::MOUNT_ATTR_RDONLY } else { 0 };
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let cloned = whole | libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC;
    let by_descriptors = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    let (source, target, size) = (source.as_raw_fd(), target.as_raw_fd(), size_of_val(&change));
    // SAFETY: every pointer outlives its call, and nothing else owns the new descriptor.
    unsafe {
        let tree = Errno::result(libc::syscall(libc::SYS_open_tree, source, empty, cloned))?;
        let owned = OwnedFd::from_raw_fd(tree as RawFd);
        let (tree, change) = (owned.as_raw_fd(), &raw const change);
        Errno::result(libc::syscall(libc::SYS_mount_setattr, tree, empty, whole, change, size))?;
        let moved = libc::syscall(libc::SYS_move_mount, tree, empty, target, empty, by_descriptors);
        Errno::result(moved)?;
    }
    Ok(())
}

/// Mounts a file, a folder or a link on itself, so that it cannot be renamed, replaced or removed.
/// Does nothing if it is missing, or a mount point already.
pub fn pin(path: &Path, read_only: bool) -> io::Result<()> {
    pin_with_retries(path, read_only, 3)
}

fn pin_with_retries(path: &Path, read_only: bool, retries: u8) -> io::Result<()> {
    let Ok(found) = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty()) else {
        return Ok(());
    };
    if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Ok(());
    }
    let file = File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path);
    match file.and_then(|file| bind(file.as_fd(), file.as_fd(), read_only)) {
        // It was replaced or removed just now, so the path is looked at again.
        Err(error) if error.kind() == io::ErrorKind::NotFound && retries > 0 => {
            pin_with_retries(path, read_only, retries - 1)
        }
        outcome => outcome,
    }
}

/// Takes a mount, and all that is mounted in it, out of sight.
pub fn detach(path: &Path) -> io::Result<()> {
    Ok(umount2(path, MntFlags::MNT_DETACH)?)
}

/// Whether a path exists, on a mount that is not read-only.
pub fn is_on_writable_mount(path: &Path) -> bool {
    statvfs(path).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::RDONLY))
}
