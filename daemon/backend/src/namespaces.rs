//! The namespaces that an agent's commands share: a sandbox, or the mounts of a worktree.
//!
//! A namespace lasts while an agent at work has a lease on it or a process runs in it. So it costs
//! an idle agent nothing, does not end with the daemon, and is found again by the next one.

pub mod entry;
pub mod helper;
pub mod worktree;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hermes_proto::ids::AgentId;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::worktree::MountedWorktree;
use crate::lock;
use crate::sandbox::RunningSandbox;

/// After a longer wait for the model, starting anew costs nothing that counts.
const MAX_UNUSED: Duration = Duration::from_secs(60);

/// The leases of all agents of one daemon.
#[derive(Default)]
pub struct NamespaceLeases {
    pub sandboxes: Leases<RunningSandbox>,
    pub worktrees: Leases<Arc<MountedWorktree>>,
}

impl NamespaceLeases {
    pub fn release(&self, agent: &AgentId) {
        self.sandboxes.retain(&|holder| holder != agent);
        self.worktrees.retain(&|holder| holder != agent);
    }

    pub fn release_all(&self) {
        self.sandboxes.retain(&|_| false);
        self.worktrees.retain(&|_| false);
    }
}

/// What a key names. Whoever finds it empty fills it, and others wait for that.
type Slot<T> = Mutex<Option<T>>;

/// Values that are kept for as long as some agent uses them.
pub struct Leases<T> {
    slots: Mutex<HashMap<u64, Weak<Slot<T>>>>,
    /// Each task holds a slot until its lease ends.
    holders: Mutex<HashMap<(AgentId, u64), AbortOnDropHandle<()>>>,
}

impl<T> Default for Leases<T> {
    fn default() -> Self {
        Self { slots: Mutex::default(), holders: Mutex::default() }
    }
}

impl<T: Send + 'static> Leases<T> {
    /// Takes or renews a lease, which ends at the latest when `idle` fires.
    pub fn take(&self, key: u64, agent: &AgentId, idle: &CancellationToken) -> Arc<Slot<T>> {
        let mut slots = lock(&self.slots);
        let slot = slots.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slot = Arc::default();
            slots.retain(|_, slot| slot.strong_count() > 0);
            slots.insert(key, Arc::downgrade(&slot));
            self.retain(&|_| true);
            slot
        });
        let (held, idle) = (slot.clone(), idle.clone());
        let task = hermes_sys::tasks::spawn(async move {
            let _ = tokio::time::timeout(MAX_UNUSED, idle.cancelled()).await;
            drop(held);
        });
        lock(&self.holders).insert((agent.clone(), key), AbortOnDropHandle::new(task));
        slot
    }

    fn retain(&self, keeps: &dyn Fn(&AgentId) -> bool) {
        lock(&self.holders).retain(|(agent, _), task| keeps(agent) && !task.is_finished());
    }
}

/// Returns the key of all that decides how a namespace is set up.
pub fn key_of(settings: &impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(settings)
}
