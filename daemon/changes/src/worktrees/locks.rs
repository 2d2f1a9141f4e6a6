//! Locks that let only one operation at a time change a worktree.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use hermes_proto::ids::AgentId;
use hermes_sys::sync::lock;
use tokio::sync::Notify;

use crate::wrong_state;

/// This is well within the time that a client waits for an answer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(45);

/// The set of worktrees that are locked now.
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

    /// Gives up after a timeout, since a client waits for the answer and a merge's check may run
    /// long.
    pub async fn acquire_with_timeout(self: &Arc<Self>, ids: Vec<AgentId>) -> Result<WorktreeLock> {
        tokio::time::timeout(LOCK_TIMEOUT, self.acquire(ids.clone())).await.map_err(|_| {
            let held = lock(&self.held);
            let id = ids.iter().find(|id| held.contains(id)).cloned().unwrap_or_default();
            wrong_state(format!("{id} is being merged, so wait for that"))
                .with_hint(format!("stop {id}"), "ends the merge")
                .into()
        })
    }

    /// Does what `acquire_with_timeout` does, on a thread that may block.
    pub fn acquire_blocking(
        self: &Arc<Self>,
        ids: impl IntoIterator<Item = AgentId>,
    ) -> Result<WorktreeLock> {
        tokio::runtime::Handle::current().block_on(self.acquire_with_timeout(Vec::from_iter(ids)))
    }
}

impl Drop for WorktreeLock {
    fn drop(&mut self) {
        lock(&self.locks.held).retain(|id| !self.ids.contains(id));
        self.locks.released.notify_waiters();
    }
}
