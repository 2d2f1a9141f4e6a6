//! Noticing that the machine has slept, or that its wall clock has been set.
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

/// A shorter gap is only the delay between reading two clocks.
const SHORTEST_SLEEP: Duration = Duration::from_secs(1);

static WAKES: LazyLock<watch::Sender<u64>> = LazyLock::new(Default::default);

static JUMPS: LazyLock<watch::Sender<()>> = LazyLock::new(Default::default);

/// Less than this is not taken for a step of the wall clock.
const SMALLEST_STEP: f64 = 0.5;

/// Tells by how much the wall clock has been set. A sleep is no step.
pub struct StepDetector {
    offset: f64,
}

impl Default for StepDetector {
    fn default() -> Self {
        Self { offset: wall_clock_offset() }
    }
}

impl StepDetector {
    /// Returns by how many seconds the clock was set since the last step that this reported.
    pub fn step(&mut self) -> Option<f64> {
        let step = wall_clock_offset() - self.offset;
        (step.abs() >= SMALLEST_STEP).then(|| {
            self.offset += step;
            step
        })
    }
}

/// Returns the time of the boot on the wall clock.
fn wall_clock_offset() -> f64 {
    let read = |clock| clock_gettime(clock).map_or(0.0, |time| Duration::from(time).as_secs_f64());
    loop {
        let before = read(ClockId::CLOCK_BOOTTIME);
        let wall = read(ClockId::CLOCK_REALTIME);
        // A delay between the readings must not pass for a step.
        if read(ClockId::CLOCK_BOOTTIME) - before < SMALLEST_STEP / 10.0 {
            return wall - before;
        }
    }
}

/// Changes whenever the wall clock jumps, by a sleep or a step.
pub fn jumps() -> watch::Receiver<()> {
    JUMPS.subscribe()
}

/// How often the machine has woken. A connection from before the last time is not to be trusted.
pub fn count() -> u64 {
    *WAKES.borrow()
}

/// Abandons the work and returns `None` if the machine sleeps before it is done.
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
        let jump = crate::fd::watch(timer.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        // This is read after the timer is set, so that no sleep falls between two timers.
        let slept = time_asleep()?.saturating_sub(known);
        if slept >= SHORTEST_SLEEP {
            known += slept;
            on_wake(slept);
            WAKES.send_modify(|wakes| *wakes += 1);
        }
        let _ = jump.readable().await?;
        JUMPS.send_replace(());
    }
}

/// Returns the time spent asleep since the boot. Setting the wall clock does not change it.
fn time_asleep() -> io::Result<Duration> {
    let read = |clock| clock_gettime(clock).map(Duration::from);
    // A delay between the two readings must not pass for a sleep, so it counts against one.
    let with_sleep = read(ClockId::CLOCK_BOOTTIME)?;
    Ok(with_sleep.saturating_sub(read(ClockId::CLOCK_MONOTONIC)?))
}
