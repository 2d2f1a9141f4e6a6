//! Starting a process directly in a control group.
//!
//! Moving a process into a group waits for every processor, which takes several times as long as a
//! short command. `posix_spawn` can start one there only since glibc 2.39.

use std::ffi::{CStr, c_char};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

const CLONE_CLEAR_SIGHAND: u64 = 1 << 32;
const CLONE_INTO_CGROUP: u64 = 1 << 33;
const LAST_SIGNAL: i32 = 64;

/// A program with all that it starts with, in the form that the system calls take.
pub(super) struct Launch<'a> {
    /// Both arrays end in a null pointer.
    pub argv: &'a [*mut c_char],
    pub env: &'a [*mut c_char],
    pub cwd: &'a CStr,
    pub terminal: Option<&'a CStr>,
    /// Each descriptor, and the number that it gets in the child.
    pub copies: &'a [(RawFd, RawFd)],
}

/// Returns the pid, or `None` if the kernel is older than 5.7 or forbids this way of starting. It
/// copies this process as `fork` does, so it suits only a small one.
pub(super) fn start_in(group: BorrowedFd<'_>, launch: &Launch<'_>) -> io::Result<Option<i32>> {
    let (mut failure, low) = io::pipe()?;
    let above = launch.copies.iter().map(|copy| copy.1).max().unwrap_or(0).max(2) + 1;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let report = unsafe { OwnedFd::from_raw_fd(fcntl(&low, FcntlArg::F_DUPFD_CLOEXEC(above))?) };
    drop(low);
    // These are the fields of `struct clone_args`, of which the fifth is the signal at the exit.
    let mut arguments = [0_u64; 11];
    arguments[0] = CLONE_INTO_CGROUP | CLONE_CLEAR_SIGHAND;
    (arguments[4], arguments[10]) = (libc::SIGCHLD as u64, group.as_raw_fd() as u64);
    // SAFETY: the kernel reads only the array. The child makes nothing but system calls.
    let pid =
        unsafe { libc::syscall(libc::SYS_clone3, &raw const arguments, size_of::<[u64; 11]>()) };
    match Errno::result(pid) {
        Err(Errno::EAGAIN) => return Err(Errno::EAGAIN.into()),
        Err(_) => return Ok(None),
        // SAFETY: this is the child, with its own copy of all that `launch` points to.
        Ok(0) => unsafe {
            let code = (become_program(launch).err().unwrap_or(Errno::EINVAL) as i32).to_ne_bytes();
            libc::write(report.as_raw_fd(), code.as_ptr().cast(), code.len());
            libc::_exit(127)
        },
        Ok(_) => drop(report),
    }
    let mut code = [0; 4];
    if failure.read_exact(&mut code).is_err() {
        return Ok(Some(pid as i32));
    }
    super::spawn::reap(pid as i32, 0);
    Err(io::Error::from_raw_os_error(i32::from_ne_bytes(code)))
}

/// Returns only on failure.
///
/// # Safety
/// It replaces descriptors that others own, so only a new child may call it.
unsafe fn become_program(launch: &Launch<'_>) -> nix::Result<()> {
    // SAFETY: every string ends in a NUL, and both arrays in a null pointer.
    unsafe {
        for signal in 1..=LAST_SIGNAL {
            libc::signal(signal, libc::SIG_DFL);
        }
        Errno::result(libc::setsid())?;
        Errno::result(libc::chdir(launch.cwd.as_ptr()))?;
        if let Some(terminal) = launch.terminal {
            let opened =
                Errno::result(libc::open(terminal.as_ptr(), libc::O_RDWR | libc::O_CLOEXEC))?;
            for target in 0..=2 {
                Errno::result(libc::dup2(opened, target))?;
            }
        }
        for &(source, target) in launch.copies {
            Errno::result(libc::dup2(source, target))?;
        }
        let (argv, env) = (launch.argv.as_ptr(), launch.env.as_ptr());
        Errno::result(libc::execve(*argv, argv.cast(), env.cast())).map(drop)
    }
}
