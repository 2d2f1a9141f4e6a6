//! One thread without abstract sockets that starts the commands of all sandboxes.
//!
//! Landlock keeps a process from looking at those that were restricted apart from it. With a thread
//! for each command, `lsof` and `fuser` would not find the server that an earlier one has started.

use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};

use anyhow::{Context, Result};

use super::landlock;
use crate::sync::lock;

type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

static JOBS: Mutex<Option<Sender<Job<'static>>>> = Mutex::new(None);

/// Runs `work` on that thread, and waits for it. Before Linux 6.12 it runs here, unrestricted.
pub fn run<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let Some(jobs) = sender()? else { return work() };
    let (runtime, (reply, result)) = (tokio::runtime::Handle::current(), channel());
    let job: Job<'_> = Box::new(move || {
        let _entered = runtime.enter();
        let _ = reply.send(std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)));
    });
    // SAFETY: `recv` returns only once `work` has run or been dropped, so its borrows outlast it.
    let _ = jobs.send(unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) });
    let done = result.recv().context("the thread that starts commands has ended")?;
    done.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn sender() -> Result<Option<Sender<Job<'static>>>> {
    let mut known = lock(&JOBS);
    if known.is_none()
        && let Some(ruleset) = landlock::abstract_socket_ruleset()
    {
        let ((jobs, waiting), (reply, enforced)) = (channel::<Job<'static>>(), channel());
        // If the restriction fails, no job is ever sent.
        let serve = move || {
            let _ = reply.send(landlock::enforce(ruleset, []));
            waiting.into_iter().for_each(|job| job());
        };
        std::thread::Builder::new().spawn(serve).context("cannot start a thread for commands")?;
        enforced.recv()??;
        *known = Some(jobs);
    }
    Ok(known.clone())
}
