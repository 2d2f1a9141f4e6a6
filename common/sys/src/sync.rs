//! Locking that outlives a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// One agent's panic must not take down the others, and our locks guard only whole insertions and
/// removals, so a poisoned one is still sound.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
