//! Signalling processes and process groups, and waiting for an exit without a thread.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{
    Pid, PidfdFlags, kill_process_group, pidfd_open, pidfd_send_signal, test_kill_process_group,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A signal by which processes are ended.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Terminate,
    Continue,
    Kill,
}

impl Signal {
    fn native(self) -> rustix::process::Signal {
        match self {
            Self::Terminate => rustix::process::Signal::TERM,
            Self::Continue => rustix::process::Signal::CONT,
            Self::Kill => rustix::process::Signal::KILL,
        }
    }
}

/// Refers to one process, even after its pid has passed to another. On Linux it is a pidfd.
pub struct ProcessHandle(AsyncFd<OwnedFd>);

impl ProcessHandle {
    /// Must be called within a tokio runtime.
    pub fn open(pid: i32) -> io::Result<Self> {
        let pid = positive(pid).ok_or(io::ErrorKind::InvalidInput)?;
        crate::fd::watch(pidfd_open(pid, PidfdFlags::empty())?, Interest::READABLE).map(Self)
    }

    /// Does nothing if the process has gone or is not ours to signal.
    pub fn signal(&self, signal: Signal) {
        let _ = pidfd_send_signal(self.0.get_ref(), signal.native());
    }

    pub async fn exited(&self) {
        let _ = self.0.readable().await;
    }
}

/// Does nothing if the group has gone or is not ours to signal.
pub fn signal_group(group: i32, signal: Signal) {
    if let Some(group) = positive(group) {
        let _ = kill_process_group(group, signal.native());
    }
}

/// Whether the group has a member that this process may signal.
pub fn group_exists(group: i32) -> bool {
    positive(group).is_some_and(|group| test_kill_process_group(group).is_ok())
}

/// To the kernel, zero and negative numbers stand for other sets of processes.
fn positive(pid: i32) -> Option<Pid> {
    Pid::from_raw(pid.max(0))
}
