//! Waiting for something to happen, with a deadline that only a failing test reaches.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The timeout of every wait: 90 seconds, unless `HERMES_TEST_DEADLINE` gives another number.
pub fn deadline() -> Duration {
    Duration::from_secs(super::setting("HERMES_TEST_DEADLINE", 90))
}

/// Polls for a condition that has no event, such as a file that appears.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let end = Instant::now() + deadline();
    let mut pause = Duration::from_millis(1);
    while !happened() {
        assert!(Instant::now() < end, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(25));
    }
}

/// A value that some threads change and others wait on.
#[derive(Default)]
pub(super) struct Watched<T>(Arc<(Mutex<T>, Condvar)>);

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Watched<T> {
    pub fn get(&self) -> MutexGuard<'_, T> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn change(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.get());
        self.0.1.notify_all();
    }

    pub fn wait_at_most<R>(
        &self,
        limit: Duration,
        mut find: impl FnMut(&T) -> Option<R>,
    ) -> Option<R> {
        let end = Instant::now() + limit;
        let mut value = self.get();
        loop {
            if let Some(found) = find(&value) {
                return Some(found);
            }
            let left = end.checked_duration_since(Instant::now())?;
            value = self.0.1.wait_timeout(value, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    #[track_caller]
    pub fn wait<R>(&self, what: &str, find: impl FnMut(&T) -> Option<R>) -> R {
        let Some(found) = self.wait_at_most(deadline(), find) else {
            panic!("gave up waiting for {what}")
        };
        found
    }
}
