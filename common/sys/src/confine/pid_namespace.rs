//! The processes that serve a sandbox: its first one, and the one that waits outside for a command.

use std::io;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, Signal, signal};
use rustix::fd::AsFd;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use crate::process::{self, ProcessInfo};

static CHILD: AtomicI32 = AtomicI32::new(0);

/// While a process is private, no other one in its sandbox can reach its program, memory or
/// descriptors. That ends when it executes another program.
pub fn set_private(private: bool) -> io::Result<()> {
    Ok(prctl::set_dumpable(!private)?)
}

/// Gives up all capabilities for good, also those that root would get back with the next program.
pub fn drop_privileges() -> io::Result<()> {
    let none = CapabilitySet::empty();
    // The first number that the kernel does not know ends the loop.
    // SAFETY: the call takes no pointers.
    (0..64).all(|number: libc::c_ulong| unsafe { libc::prctl(libc::PR_CAPBSET_DROP, number) } == 0);
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    Ok(prctl::set_no_new_privs()?)
}

/// Forks a process that has only one thread, and returns the child's id to the parent. Where that
/// number is free, the child has its parent's id in the namespace that was entered, so that one id
/// names the command both inside and outside.
pub fn fork_with_same_id() -> io::Result<Option<i32>> {
    let wanted = process::own_pid();
    // This is `struct clone_args`, of which `exit_signal`, `set_tid` and its length are set.
    let mut arguments = [0_u64; 10];
    (arguments[4], arguments[8], arguments[9]) =
        (libc::SIGCHLD as u64, (&raw const wanted) as u64, 1);
    // SAFETY: both pointers outlive the call, and no other thread can hold a lock in the child.
    let pid = unsafe {
        match libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) {
            -1 => libc::fork(),
            pid => pid as i32,
        }
    };
    Ok(Some(Errno::result(pid)?).filter(|pid| *pid != 0))
}

/// Waits for a child in this process's group, and returns its exit code as a shell reports it. A
/// signal to end this process goes to the child; those of a terminal reach it by themselves.
pub fn wait_in_place_of(child: i32) -> io::Result<i32> {
    extern "C" fn forward(signal: libc::c_int) {
        // SAFETY: `kill` may be called in a signal handler.
        unsafe { libc::kill(CHILD.load(Ordering::Relaxed), signal) };
    }
    CHILD.store(child, Ordering::Relaxed);
    let mut status = 0;
    // SAFETY: the handler only sends a signal, and `status` is a valid place to write to.
    unsafe {
        signal(Signal::SIGTERM, SigHandler::Handler(forward))?;
        signal(Signal::SIGHUP, SigHandler::Handler(forward))?;
        signal(Signal::SIGINT, SigHandler::SigIgn)?;
        signal(Signal::SIGQUIT, SigHandler::SigIgn)?;
        while Errno::result(libc::waitpid(child, &raw mut status, 0)) == Err(Errno::EINTR) {}
        // The child's id may pass to another process now.
        signal(Signal::SIGTERM, SigHandler::SigIgn)?;
        signal(Signal::SIGHUP, SigHandler::SigIgn)?;
    }
    Ok(match libc::WIFSIGNALED(status) {
        true => 128 + libc::WTERMSIG(status),
        false => libc::WEXITSTATUS(status),
    })
}

/// Has the kernel reap the children of this process, and the orphans that pass to it.
pub fn reap_automatically() -> io::Result<()> {
    // SAFETY: no handler is installed.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
    Ok(())
}

/// Has this process outlast a request to end, as the first one of a namespace does.
pub fn ignore_termination() -> io::Result<()> {
    // SAFETY: no handler is installed.
    unsafe { signal(Signal::SIGTERM, SigHandler::SigIgn) }?;
    Ok(())
}

/// Returns some other process that this one can see and that still runs.
pub fn any_other_process() -> Option<ProcessInfo> {
    process::list().find(|info| info.pid != process::own_pid() && !info.is_dead())
}

/// Blocks until a process has exited, which need not be a child.
pub fn wait_for_exit(pid: i32) {
    if let Some(Ok(handle)) = Pid::from_raw(pid).map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
        let _ = poll(&mut [PollFd::new(handle.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
    }
}
