//! One worker for each key that has work: in order within a key, side by side across keys.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use hermes_sys::sync::lock;
use tokio::sync::Notify;

pub struct Lanes<K>(Mutex<HashMap<K, Arc<Notify>>>);

impl<K> Default for Lanes<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> Lanes<K> {
    /// Rings the lane's bell. If it has no worker, the caller is given the bell and must start one.
    pub fn ring(&self, key: &K) -> Option<Arc<Notify>> {
        let mut lanes = lock(&self.0);
        if let Some(bell) = lanes.get(key) {
            bell.notify_one();
            return None;
        }
        Some(lanes.entry(key.clone()).or_default().clone())
    }

    /// For a worker that has found nothing to do. It must stay if the bell has rung meanwhile.
    pub fn leave(&self, key: &K) -> bool {
        let mut lanes = lock(&self.0);
        let rung = lanes.get(key).is_some_and(|bell| bell.notified().now_or_never().is_some());
        if !rung {
            lanes.remove(key);
        }
        !rung
    }
}
