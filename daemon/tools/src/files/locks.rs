//! Locks on paths, so that two agents of this daemon never edit one file at the same time.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};

/// Files that no other call may change meanwhile. Taking all at once rules out a deadlock.
pub struct PathLocks(BTreeSet<PathBuf>);

static LOCKED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
static RELEASED: Condvar = Condvar::new();

impl PathLocks {
    pub fn acquire(paths: BTreeSet<PathBuf>) -> Self {
        let locked = LOCKED.lock().unwrap_or_else(PoisonError::into_inner);
        let locked = RELEASED.wait_while(locked, |locked| !locked.is_disjoint(&paths));
        locked.unwrap_or_else(PoisonError::into_inner).extend(paths.iter().cloned());
        Self(paths)
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.0.contains(path)
    }
}

impl Drop for PathLocks {
    fn drop(&mut self) {
        LOCKED.lock().unwrap_or_else(PoisonError::into_inner).retain(|path| !self.0.contains(path));
        RELEASED.notify_all();
    }
}
