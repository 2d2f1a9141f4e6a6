//! Hiding a folder behind an empty one, in a mount namespace of this process's own.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};

use crate::fs::PathHandle;

/// Mounts an empty, read-only folder over `hidden`, and the `kept` folders back into that.
pub fn cover(hidden: &Path, kept: &[PathBuf]) -> Result<()> {
    let (user, group, cwd) = (geteuid(), getegid(), std::env::current_dir());
    if unshare(CloneFlags::CLONE_NEWNS).is_err() {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)?;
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
