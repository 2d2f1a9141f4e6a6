//! Making those who change one worktree take turns.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use hermes_proto::hint::HERMES;
use hermes_proto::ids::AgentId;
use hermes_sys::sync::lock;
use tokio::sync::Notify;

use crate::refusal;

/// Well within the time that a client waits for an answer.
const BRIEF_WAIT: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct WorktreeLocks {
    held: Mutex<BTreeSet<AgentId>>,
    released: Notify,
}

/// The right to make, merge or remove some worktrees.
pub struct WorktreeLock {
    locks: Arc<WorktreeLocks>,
    pub ids: BTreeSet<AgentId>,
}

impl WorktreeLocks {
    /// Takes all at once, which rules out a deadlock.
    pub async fn acquire(self: &Arc<Self>, ids: impl IntoIterator<Item = AgentId>) -> WorktreeLock {
        let ids = BTreeSet::from_iter(ids);
        loop {
            let released = self.released.notified();
            {
                let mut held = lock(&self.held);
                if held.is_disjoint(&ids) {
                    held.extend(ids.iter().cloned());
                    return WorktreeLock { locks: self.clone(), ids };
                }
            }
            released.await;
        }
    }

    /// For a caller that a client waits for: a merge with a long check is a refusal.
    pub async fn acquire_briefly(self: &Arc<Self>, ids: Vec<AgentId>) -> Result<WorktreeLock> {
        tokio::time::timeout(BRIEF_WAIT, self.acquire(ids.clone())).await.map_err(|_| {
            let held = lock(&self.held);
            let id = ids.iter().find(|id| held.contains(id)).cloned().unwrap_or_default();
            refusal(format!(
                "{id} is being merged; wait for that, or end it with `{HERMES} stop {id}`"
            ))
        })
    }

    /// The same, on a thread that may block.
    pub fn wait_briefly(
        self: &Arc<Self>,
        ids: impl IntoIterator<Item = AgentId>,
    ) -> Result<WorktreeLock> {
        tokio::runtime::Handle::current().block_on(self.acquire_briefly(Vec::from_iter(ids)))
    }
}

impl Drop for WorktreeLock {
    fn drop(&mut self) {
        lock(&self.locks.held).retain(|id| !self.ids.contains(id));
        self.locks.released.notify_waiters();
    }
}
