//! One worker for each key that has work: in order within a key, side by side across keys.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use hermes_sys::sync::lock;
use tokio::sync::Notify;

/// Tracks which keys have a worker, and holds the means to wake each.
pub struct KeyedWorkers<K>(Mutex<HashMap<K, Arc<Notify>>>);

impl<K> Default for KeyedWorkers<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> KeyedWorkers<K> {
    /// Wakes the key's worker. If there is none, the caller must start one that waits on the result.
    pub fn wake(&self, key: &K) -> Option<Arc<Notify>> {
        let mut workers = lock(&self.0);
        if let Some(wakeup) = workers.get(key) {
            wakeup.notify_one();
            return None;
        }
        Some(workers.entry(key.clone()).or_default().clone())
    }

    /// Removes a worker that has found nothing to do, unless it has been woken meanwhile.
    pub fn leave(&self, key: &K) -> bool {
        let mut workers = lock(&self.0);
        let woken =
            workers.get(key).is_some_and(|wakeup| wakeup.notified().now_or_never().is_some());
        if !woken {
            workers.remove(key);
        }
        !woken
    }
}
