//! Closing the gap that a shared network leaves: abstract Unix sockets, on which X11 and some
//! session buses listen, have no path that could be hidden.

use nix::libc::{self, c_long};

/// The first version of Landlock that can do this, in Linux 6.12.
const SCOPES_SINCE: c_long = 6;
const SCOPE_ABSTRACT_UNIX_SOCKET: u64 = 1;
const ASK_VERSION: u32 = 1;

#[repr(C)]
struct Ruleset {
    handled_files: u64,
    handled_network: u64,
    scoped: u64,
}

/// Negative without Landlock.
pub fn version() -> c_long {
    let no_ruleset = std::ptr::null::<Ruleset>();
    // SAFETY: with this flag, the call reads nothing.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, no_ruleset, 0_usize, ASK_VERSION) }
}

/// Runs `spawn` so that what it starts cannot reach an abstract socket from outside.
pub fn without_abstract_sockets<T: Send>(
    spawn: impl FnOnce() -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    if version() < SCOPES_SINCE {
        return spawn();
    }
    on_own_thread(|| {
        restrict_this_thread()?;
        spawn()
    })
}

/// A restriction is for good, so it is put on a thread that does nothing else.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let runtime = tokio::runtime::Handle::current();
    let entered = || {
        let _entered = runtime.enter();
        work()
    };
    let joined = std::thread::scope(|scope| scope.spawn(entered).join());
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn restrict_this_thread() -> nix::Result<()> {
    use nix::errno::Errno;
    nix::sys::prctl::set_no_new_privs()?;
    let ruleset =
        Ruleset { handled_files: 0, handled_network: 0, scoped: SCOPE_ABSTRACT_UNIX_SOCKET };
    // SAFETY: the first call reads one `Ruleset`, and gives a descriptor that nothing else owns.
    unsafe {
        let size = size_of::<Ruleset>();
        let fd = Errno::result(libc::syscall(
            libc::SYS_landlock_create_ruleset,
            &raw const ruleset,
            size,
            0,
        ))?;
        let restricted = Errno::result(libc::syscall(libc::SYS_landlock_restrict_self, fd, 0));
        libc::close(fd as libc::c_int);
        restricted.map(drop)
    }
}
