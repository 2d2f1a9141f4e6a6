//! Descriptors: waiting on one without a thread, and taking one that was inherited.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Registers a descriptor with the tokio runtime.
pub fn watch(fd: impl Into<OwnedFd>, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(fd.into(), interest) }?)
}

/// Takes a descriptor that this process was started with, and keeps it from the next program. Call
/// it once for a number.
pub fn inherited(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: `fcntl` fails unless the descriptor is open, and nothing else in this process owns it.
    unsafe {
        Errno::result(libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(fd))
    }
}

/// Returns how many bytes can be read without waiting.
pub fn unread_bytes(source: impl std::os::fd::AsFd) -> std::io::Result<u64> {
    Ok(rustix::io::ioctl_fionread(source)?)
}
