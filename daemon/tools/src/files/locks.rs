//! Locks on paths, so that two agents of this daemon never edit one file at the same time.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};

/// Files that no other call may change meanwhile. Taking all at once rules out a deadlock.
pub struct Held(BTreeSet<PathBuf>);

static HELD: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
static RELEASED: Condvar = Condvar::new();

impl Held {
    pub fn take(paths: BTreeSet<PathBuf>) -> Self {
        let held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
        let held = RELEASED.wait_while(held, |held| !held.is_disjoint(&paths));
        held.unwrap_or_else(PoisonError::into_inner).extend(paths.iter().cloned());
        Self(paths)
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.0.contains(path)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.lock().unwrap_or_else(PoisonError::into_inner).retain(|path| !self.0.contains(path));
        RELEASED.notify_all();
    }
}
