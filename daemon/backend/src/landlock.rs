//! Landlock, by which a thread gives up rights for itself and for all that it starts.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use anyhow::Context;
use nix::errno::Errno;
use nix::libc::{self, c_long};

/// The first version of Landlock that has scopes, in Linux 6.12.
const SCOPES_SINCE: c_long = 6;
const SCOPE_ABSTRACT_UNIX_SOCKET: u64 = 1;
const ASK_VERSION: u32 = 1;
const RULE_PATH_BENEATH: u32 = 1;

/// What is forbidden. A kernel that lacks a field takes it all the same if it is zero.
#[repr(C)]
#[derive(Default)]
pub struct Ruleset {
    pub handled_files: u64,
    pub handled_network: u64,
    pub scoped: u64,
}

#[repr(C, packed)]
struct Beneath {
    allowed: u64,
    parent: RawFd,
}

/// Negative without Landlock.
pub fn version() -> c_long {
    let no_ruleset = std::ptr::null::<Ruleset>();
    // SAFETY: with this flag, the call reads nothing.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, no_ruleset, 0_usize, ASK_VERSION) }
}

/// Runs `spawn` so that what it starts cannot reach an abstract socket from outside. X11 and some
/// session buses listen on those, and they have no path that could be hidden.
pub fn without_abstract_sockets<T: Send>(
    spawn: impl FnOnce() -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    if version() < SCOPES_SINCE {
        return spawn();
    }
    on_own_thread(|| {
        Ruleset { scoped: SCOPE_ABSTRACT_UNIX_SOCKET, ..Ruleset::default() }.enforce([])?;
        spawn()
    })
}

/// A restriction is for good, so it is put on a thread that does nothing else.
pub fn on_own_thread<T: Send>(
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Handle::current();
    let entered = || {
        let _entered = runtime.enter();
        work()
    };
    let joined = std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, entered).map(|thread| thread.join())
    });
    let joined = joined.context("cannot start a thread for the command")?;
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Ruleset {
    /// Puts it on this thread, but for these rights, each to a file or to all below a folder.
    pub fn enforce(&self, exceptions: impl IntoIterator<Item = (File, u64)>) -> nix::Result<()> {
        nix::sys::prctl::set_no_new_privs()?;
        // SAFETY: the call reads one `Ruleset`, and gives a descriptor that nothing else owns.
        let ruleset = unsafe {
            let size = size_of::<Self>();
            let fd = libc::syscall(libc::SYS_landlock_create_ruleset, &raw const *self, size, 0);
            OwnedFd::from_raw_fd(Errno::result(fd)? as RawFd)
        };
        let fd = ruleset.as_raw_fd();
        for (file, allowed) in exceptions {
            let rule = Beneath { allowed, parent: file.as_raw_fd() };
            // SAFETY: the call reads one `Beneath`, and both descriptors are open.
            Errno::result(unsafe {
                libc::syscall(
                    libc::SYS_landlock_add_rule,
                    fd,
                    RULE_PATH_BENEATH,
                    &raw const rule,
                    0,
                )
            })?;
        }
        // SAFETY: the call takes two integers.
        Errno::result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, fd, 0) }).map(drop)
    }
}
