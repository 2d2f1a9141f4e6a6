//! The clock that counts from the boot. It runs on while the machine sleeps, and cannot be set.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::{ClockId, clock_gettime};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Returns the time since the boot, or zero if the system does not say.
pub fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
}

/// A timer that, unlike tokio's, counts the time that the machine sleeps.
pub struct BootTimer {
    timer: TimerFd,
    readable: AsyncFd<OwnedFd>,
}

impl BootTimer {
    pub fn new() -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(timerfd::ClockId::CLOCK_BOOTTIME, flags)?;
        let readable = crate::fd::watch(timer.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
        Ok(Self { timer, readable })
    }

    /// Makes the timer expire once, after `wait`, in place of any earlier setting.
    pub fn set(&self, wait: Duration) -> io::Result<()> {
        // A wait of zero would turn the timer off.
        let wait = wait.max(Duration::from_micros(1));
        Ok(self.timer.set(Expiration::OneShot(wait.into()), TimerSetTimeFlags::empty())?)
    }

    pub fn unset(&self) -> io::Result<()> {
        Ok(self.timer.unset()?)
    }

    pub async fn expired(&self) -> io::Result<()> {
        let read = |timer: &OwnedFd| Ok(nix::unistd::read(timer, &mut [0; 8])?);
        self.readable.async_io(Interest::READABLE, read).await.map(drop)
    }
}
