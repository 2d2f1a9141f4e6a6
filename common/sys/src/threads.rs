//! Threads for blocking work that are there before they are needed. At a limit on processes no new
//! one can start, and work that is queued for one would wait for ever.

use std::sync::{Arc, Barrier, OnceLock};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

/// Threads never retire, so this is also the most that a burst of work leaves behind.
const MOST: usize = 64;
const AT_START: usize = 2;
/// One for each reader of the journal, and one for scanning processes.
const MOST_RESERVED: usize = 4;
const FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);

/// Only its pool of blocking threads is used.
static RESERVED: OnceLock<Runtime> = OnceLock::new();

pub fn runtime(workers: usize) -> std::io::Result<Runtime> {
    let reserved = with_pool(&mut Builder::new_current_thread(), MOST_RESERVED)?;
    RESERVED.get_or_init(|| reserved);
    with_pool(Builder::new_multi_thread().worker_threads(workers).enable_all(), MOST)
}

/// For what `list` and `stop` need, which must not queue behind the file tools of agents.
pub fn spawn_reserved<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    match RESERVED.get() {
        Some(reserved) => reserved.spawn_blocking(work),
        None => tokio::task::spawn_blocking(work),
    }
}

fn with_pool(builder: &mut Builder, most: usize) -> std::io::Result<Runtime> {
    let runtime = builder.max_blocking_threads(most).thread_keep_alive(FOR_EVER).build()?;
    // Each waits for the others, so that none of them can take two of the tasks.
    let together = Arc::new(Barrier::new(AT_START));
    for together in std::iter::repeat_n(together, AT_START) {
        runtime.spawn_blocking(move || together.wait());
    }
    Ok(runtime)
}
