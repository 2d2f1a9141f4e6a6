//! The process that keeps a sandbox's [`Protection`] in force for as long as the sandbox runs.
//!
//! Linux drops a mount when another namespace replaces or removes its mount point, and can mount
//! nothing at a missing path. So each protected path is mounted again as soon as it is back. No
//! command can see this process, and it serves those that outlive their shell or the daemon too.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use anyhow::Result;
use hermes_sys::confine::namespaces::Namespaces;
use hermes_sys::confine::{mounts, pid_namespace};
use hermes_sys::entry_watch::EntryWatcher;
use hermes_sys::process::set_own_name;

use super::Protection;
use crate::namespaces::helper::say_ready;

/// Runs in the helper, and returns once `init`, the sandbox's first process, has exited.
pub fn run(namespaces: Namespaces, init: i32, lease_file: &Path) -> Result<()> {
    let _ = set_own_name("hermes-watch");
    // A command that is told to end may go on for its period of grace.
    pid_namespace::ignore_termination()?;
    let (lease, mut watcher) = (File::open(lease_file)?, EntryWatcher::until_exit_of(init)?);
    watcher.follow_writes(lease_file);
    namespaces.enter()?;
    drop(namespaces);
    say_ready()?;
    let (mut protection, mut removable) = (Protection::default(), BTreeSet::new());
    while watcher.wait() {
        // A text that is half written is followed by another event.
        protection = Protection::published(&lease).unwrap_or(protection);
        for (path, read_only) in &protection.pinned {
            // The watch comes first, so that no change falls between the two.
            watcher.watch_name(path);
            let _ = mounts::pin(path, *read_only);
        }
        if let Some(records) = &protection.worktree_records {
            removable = records.pin_new(&mut watcher, &removable);
        }
    }
    // Closing the watches is slow, and the next sandbox may be about to mount the same caches.
    std::mem::forget(watcher);
    Ok(())
}
