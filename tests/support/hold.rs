//! Holding a model's reply, or a tool's command, until the test lets it go.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;

use super::wait::{Watched, eventually};

/// Holds replies: see [`Reply::after`](super::Reply::after). Once open it stays open.
/// Clones are the same gate, so give the script one.
#[derive(Clone, Default)]
pub struct Gate(Watched<GateState>);

#[derive(Default)]
struct GateState {
    open: bool,
    arrived: usize,
    abandoned: usize,
}

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.0.change(|state| state.open = true);
    }

    /// Waits until `count` replies in all have come to the gate.
    #[track_caller]
    pub fn wait_reached(&self, count: usize) {
        let what = format!("{count} replies to reach a gate");
        self.0.wait(&what, |state| (state.arrived >= count).then_some(()));
    }

    /// Waits until the daemon has hung up on `count` held replies.
    #[track_caller]
    pub fn wait_abandoned(&self, count: usize) {
        let what = format!("{count} held requests to be cancelled");
        self.0.wait(&what, |state| (state.abandoned >= count).then_some(()));
    }

    /// Blocks until the gate is open. Returns false if the client hung up first.
    pub(super) fn pass(&self, hung_up: impl Fn() -> bool) -> bool {
        self.0.change(|state| state.arrived += 1);
        let open = |state: &GateState| state.open.then_some(());
        while self.0.wait_at_most(Duration::from_millis(25), open).is_none() {
            if hung_up() {
                self.0.change(|state| state.abandoned += 1);
                return false;
            }
        }
        true
    }
}

/// Holds shell commands: put [`Latch::command`] in one. Once open it stays open.
pub struct Latch {
    folder: TempDir,
    lock: File,
}

impl Default for Latch {
    fn default() -> Self {
        let folder = TempDir::with_prefix("hermes-latch-").unwrap();
        let lock = File::create(folder.path().join("lock")).unwrap();
        lock.lock().unwrap();
        Self { folder, lock }
    }
}

impl Latch {
    pub fn new() -> Self {
        Self::default()
    }

    /// Shell text that blocks until the latch is opened or dropped.
    pub fn command(&self) -> String {
        let (pids, lock) = (self.pids(), self.folder.path().join("lock"));
        format!("echo $BASHPID >> {}; flock -s {} true", pids.display(), lock.display())
    }

    pub fn open(&self) {
        self.lock.unlock().unwrap();
    }

    /// The pids of the shells that have come to the latch, in order.
    pub fn arrivals(&self) -> Vec<u32> {
        let text = fs::read_to_string(self.pids()).unwrap_or_default();
        text.lines().map(|line| line.parse().unwrap()).collect()
    }

    /// Waits until `count` commands in all have come to the latch, and returns their pids.
    #[track_caller]
    pub fn wait_reached(&self, count: usize) -> Vec<u32> {
        let what = format!("{count} commands to reach a latch");
        eventually(&what, || self.arrivals().len() >= count);
        self.arrivals()
    }

    fn pids(&self) -> PathBuf {
        self.folder.path().join("pids")
    }
}
