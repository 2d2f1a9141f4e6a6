//! Threads for blocking work that are there before they are needed. At a limit on processes no new
//! one can start, and work that is queued for one would wait for ever.

use std::sync::{Arc, Barrier, OnceLock};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::tasks::{BlockingTask, spawn_blocking_on};

/// Threads never retire, so this is also the most that a burst of work leaves behind.
const MAX_THREADS: usize = 64;
const INITIAL_THREADS: usize = 2;
/// There is one reserved thread for each reader of the journal, and one for scanning processes.
const MAX_RESERVED_THREADS: usize = 4;
const KEEP_ALIVE: Duration = Duration::from_secs(u32::MAX as u64);

/// Only its pool of blocking threads is used.
static RESERVED: OnceLock<Runtime> = OnceLock::new();

/// Builds the main runtime and the reserved pool, each with some blocking threads started.
pub fn runtime(workers: usize) -> std::io::Result<Runtime> {
    let reserved = with_pool(&mut Builder::new_current_thread(), MAX_RESERVED_THREADS)?;
    RESERVED.get_or_init(|| reserved);
    with_pool(Builder::new_multi_thread().worker_threads(workers).enable_all(), MAX_THREADS)
}

/// Runs the blocking work of `list` and `stop`, which must not queue behind the file tools of
/// agents.
pub fn spawn_reserved<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> BlockingTask<T> {
    let runtime = RESERVED.get().map_or_else(Handle::current, |it| it.handle().clone());
    spawn_blocking_on(&runtime, work)
}

fn with_pool(builder: &mut Builder, limit: usize) -> std::io::Result<Runtime> {
    let runtime = builder.max_blocking_threads(limit).thread_keep_alive(KEEP_ALIVE).build()?;
    // Each waits for the others, so that none of them can take two of the tasks.
    let together = Arc::new(Barrier::new(INITIAL_THREADS));
    for together in std::iter::repeat_n(together, INITIAL_THREADS) {
        spawn_blocking_on(runtime.handle(), move || together.wait());
    }
    Ok(runtime)
}
