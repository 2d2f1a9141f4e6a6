//! Noticing that the machine has slept, for all that holds a connection.
//!
//! Timeouts need nothing from here: they run on the monotonic clock, which stands still in sleep.

use std::io;
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::{ClockId, clock_gettime};
use tokio::io::Interest;
use tokio::sync::watch;

/// Less than this is the time between reading two clocks.
const SHORTEST_SLEEP: Duration = Duration::from_secs(1);

static WAKES: LazyLock<watch::Sender<u64>> = LazyLock::new(Default::default);

/// How often the machine has woken. A connection from before the last time is not to be trusted.
pub fn count() -> u64 {
    *WAKES.borrow()
}

/// Gives up the work, with none, if the machine sleeps before it is done.
pub async fn unless_slept<T>(work: impl Future<Output = T>) -> Option<T> {
    let mut wakes = WAKES.subscribe();
    tokio::select! {
        biased;
        done = work => Some(done),
        _ = wakes.changed() => None,
    }
}

/// Calls `on_wake` with the length of each sleep, before anything else is told of it.
pub async fn watch(on_wake: impl Fn(Duration)) -> io::Result<()> {
    let mut known = time_asleep()?;
    loop {
        // The kernel cancels such a timer when the wall clock jumps, as it does on waking.
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(timerfd::ClockId::CLOCK_REALTIME, flags)?;
        let next_year = clock_gettime(ClockId::CLOCK_REALTIME)? + TimeSpec::new(365 * 86_400, 0);
        let flags =
            TimerSetTimeFlags::TFD_TIMER_ABSTIME | TimerSetTimeFlags::TFD_TIMER_CANCEL_ON_SET;
        timer.set(Expiration::OneShot(next_year), flags)?;
        let jump =
            hermes_proto::fd::watch(timer.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        // Only now, so that no sleep falls between two timers.
        let slept = time_asleep()?.saturating_sub(known);
        if slept >= SHORTEST_SLEEP {
            known += slept;
            on_wake(slept);
            WAKES.send_modify(|wakes| *wakes += 1);
        }
        let _ = jump.readable().await?;
    }
}

/// Since the boot. Setting the wall clock does not change it.
fn time_asleep() -> io::Result<Duration> {
    let read = |clock| clock_gettime(clock).map(Duration::from);
    // A delay between the two readings must not pass for a sleep, so it counts against one.
    let with_sleep = read(ClockId::CLOCK_BOOTTIME)?;
    Ok(with_sleep.saturating_sub(read(ClockId::CLOCK_MONOTONIC)?))
}
