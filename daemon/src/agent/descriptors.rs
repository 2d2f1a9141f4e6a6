//! The daemon's file descriptors: as many as the system allows, and a queue for work past that.

use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

const WANTED: u64 = 65_536;
/// These are set aside for the journal, the log and the like.
const FIXED: usize = 64;
/// A command takes one here and five in the supervisor, which has the same limit.
const EACH_TOOL_CALL: usize = 4;

/// The pools are separate, so that long commands delay no model call. What they leave over is for
/// clients, background processes, and commands that are starting.
struct DescriptorPools {
    model_calls: Semaphore,
    tool_calls: Semaphore,
}

static POOLS: LazyLock<DescriptorPools> = LazyLock::new(|| {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(WANTED, |(soft, _)| soft);
    let free = (limit.min(u32::MAX.into()) as usize).saturating_sub(FIXED);
    let share = |permits: usize| Semaphore::new(permits.clamp(1, Semaphore::MAX_PERMITS));
    DescriptorPools {
        model_calls: share(free / 5 * 3),
        tool_calls: share(free / 4 / EACH_TOOL_CALL),
    }
});

/// A permit to use descriptors. Permits are granted in the order in which they were requested.
pub type DescriptorPermit = Option<SemaphorePermit<'static>>;

pub fn raise_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(WANTED)), hard);
    }
}

pub async fn for_model_call() -> DescriptorPermit {
    POOLS.model_calls.acquire().await.ok()
}

pub async fn for_tool_call() -> DescriptorPermit {
    POOLS.tool_calls.acquire().await.ok()
}
