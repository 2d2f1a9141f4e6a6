//! Acting just before a process, or any that it starts, removes a folder.
//!
//! A seccomp filter holds each such call until a listening process has seen it. The call then goes
//! on unchanged, so the kernel still decides whether it is allowed.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork, setsid};

use super::seccomp::Filter;
use crate::process::set_own_name;
use crate::socket;

/// The connection to a listening process that has no filter to serve yet.
pub struct RmdirHook(UnixStream);

impl RmdirHook {
    /// Forks the listener from this process, which must have only one thread. It stays in the
    /// present namespaces, and calls `before` with a path to the folder as its remover sees it.
    ///
    /// Without the listener no folder could be removed, so it must not be ended with the processes
    /// that it serves. It shares no parent, session or variable with them, and exits after the last.
    pub fn start(name: &str, before: &dyn Fn(&Path)) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: no other thread can hold a lock in the child.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return match waitpid(child, None)? {
                WaitStatus::Exited(_, 0) => Ok(Self(ours)),
                _ => Err(io::Error::other("cannot start the listening process")),
            };
        }
        let served = catch_unwind(AssertUnwindSafe(|| {
            let _ = set_own_name(name);
            // SAFETY: this process exits below, and so never uses what it had before the fork.
            let connection = unsafe { disown(theirs.as_fd()) }?;
            // SAFETY: there is still only one thread.
            if unsafe { fork() }?.is_child() {
                listen(connection, before)?;
            }
            io::Result::Ok(())
        }));
        // SAFETY: it takes no pointers, and runs none of the parent's destructors.
        unsafe { libc::_exit(i32::from(!matches!(served, Ok(Ok(()))))) }
    }

    /// Applies the hook to this process, which must have the right to mount. Where the kernel
    /// refuses, as under another program's listener, folders are removed without it.
    pub fn install(self) -> io::Result<()> {
        if let Some(Ok(calls)) = Filter::folder_removals().map(Filter::install_with_listener) {
            socket::send(self.0.as_fd(), &[0], &[calls.as_fd()])?;
        }
        Ok(())
    }
}

/// Leaves the session, wipes the environment that `/proc` shows, and closes all descriptors but a
/// copy of `kept`, which it returns.
///
/// # Safety
/// Nothing may use the environment or another descriptor afterwards.
unsafe fn disown(kept: BorrowedFd<'_>) -> io::Result<BorrowedFd<'static>> {
    unsafe extern "C" {
        static environ: *const *mut libc::c_char;
    }
    setsid()?;
    // SAFETY: `environ` is a list of writable C strings that ends with a null pointer, and nothing
    // closes descriptor 0.
    unsafe {
        for variable in (0..).map(|at| *environ.add(at)).take_while(|it| !it.is_null()) {
            variable.write_bytes(0, libc::strlen(variable));
        }
        Errno::result(libc::dup2(kept.as_raw_fd(), 0))?;
        Errno::result(libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0))?;
        Ok(BorrowedFd::borrow_raw(0))
    }
}

fn listen(connection: BorrowedFd<'_>, before: &dyn Fn(&Path)) -> io::Result<()> {
    let mut passed: Vec<OwnedFd> = Vec::new();
    wait_for_input(connection);
    socket::receive(connection, &mut [0], &mut passed)?;
    let Some(calls) = passed.pop() else { return Ok(()) };
    while wait_for_input(calls.as_fd()) {
        // SAFETY: the struct holds only numbers, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one such struct. It fails if the caller was interrupted.
        if unsafe { libc::ioctl(calls.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) }
            != 0
        {
            continue;
        }
        if let Some(folder) = folder_of(&call) {
            before(&folder);
        }
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
        // SAFETY: the request reads one such struct.
        unsafe {
            libc::ioctl(calls.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer)
        };
    }
    Ok(())
}

/// Returns false once the other end is gone.
fn wait_for_input(source: BorrowedFd<'_>) -> bool {
    loop {
        let mut watched = [PollFd::new(source, PollFlags::POLLIN)];
        if poll(&mut watched, PollTimeout::NONE).is_ok() {
            return !watched[0].revents().is_some_and(|it| it.contains(PollFlags::POLLHUP));
        }
    }
}

fn folder_of(call: &libc::seccomp_notif) -> Option<PathBuf> {
    let (base, address) = match libc::c_long::from(call.data.nr) {
        libc::SYS_unlinkat => (call.data.args[0] as i32, call.data.args[1]),
        _ => (libc::AT_FDCWD, call.data.args[0]),
    };
    let caller = PathBuf::from(format!("/proc/{}", call.pid));
    let mut bytes = [0; libc::PATH_MAX as usize];
    let length = File::open(caller.join("mem")).ok()?.read_at(&mut bytes, address).ok()?;
    let path = CStr::from_bytes_until_nul(&bytes[..length]).ok()?;
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    Some(match path.strip_prefix("/") {
        Ok(inner) => caller.join("root").join(inner),
        Err(_) if base == libc::AT_FDCWD => caller.join("cwd").join(path),
        Err(_) => caller.join(format!("fd/{base}")).join(path),
    })
}
