//! Starting a process in a session of its own, and waiting for it without a thread.
//!
//! `std::process` can begin a session or pass a descriptor only through `pre_exec`, which makes it
//! copy the whole daemon with `fork`. `posix_spawn` does both without.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use hermes_proto::env::Env;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::procfs::Stat;

pub struct Spawn<'a> {
    /// The first is the program's absolute path.
    pub argv: &'a [&'a OsStr],
    pub env: &'a Env,
    pub cwd: &'a Path,
    /// Opened as the controlling terminal, and as descriptors 0 to 2.
    pub terminal: Option<&'a Path>,
    /// The child's descriptors, and what each is a copy of.
    pub descriptors: &'a [(RawFd, BorrowedFd<'a>)],
}

/// Dropping one that has not been waited for kills its process group.
pub struct Child {
    pub stat: Stat,
    handle: Option<PidFd>,
}

impl Child {
    pub fn spawn(spawn: &Spawn<'_>) -> io::Result<Self> {
        let pid = posix_spawn(spawn)?;
        let watched = PidFd::open(pid).and_then(|handle| {
            let stat = Stat::of(pid).ok_or_else(|| io::Error::other("cannot read /proc"))?;
            Ok(Self { stat, handle: Some(handle) })
        });
        watched.inspect_err(|_| {
            let _ = killpg(Pid::from_raw(pid), Signal::SIGKILL);
            reap(pid, 0);
        })
    }

    /// Leaves it a zombie, so that its pid stays ours.
    pub async fn exited(&self) {
        if let Some(handle) = &self.handle {
            handle.exited().await;
        }
    }

    /// The exit code as a shell reports it, unless it still runs.
    pub fn reap(&mut self) -> Option<i32> {
        self.handle.as_ref()?;
        reap(self.stat.pid, libc::WNOHANG).inspect(|_| self.handle = None)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let Some(handle) = self.handle.take() else { return };
        let pid = self.stat.pid;
        let _ = killpg(Pid::from_raw(pid), Signal::SIGKILL);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                handle.exited().await;
                reap(pid, libc::WNOHANG);
            });
        }
    }
}

/// Refers to one process, even after its pid has passed to another.
pub struct PidFd(AsyncFd<OwnedFd>);

impl PidFd {
    pub fn open(pid: i32) -> io::Result<Self> {
        // SAFETY: the call takes two integers.
        let fd = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        let fd = unsafe { OwnedFd::from_raw_fd(fd as RawFd) };
        hermes_sys::fd::watch(fd, Interest::READABLE).map(Self)
    }

    pub fn signal(&self, signal: Signal) {
        let (fd, no_info) = (self.0.as_raw_fd(), std::ptr::null::<libc::siginfo_t>());
        // SAFETY: the descriptor is open, and the pointer is allowed to be null.
        unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, signal as i32, no_info, 0) };
    }

    pub async fn exited(&self) {
        let _ = self.0.readable().await;
    }
}

/// Not nix's `waitpid`, which fails on a death by a real-time signal.
fn reap(pid: i32, flags: i32) -> Option<i32> {
    let mut status = 0;
    // SAFETY: `status` is a valid place to write to.
    let reaped = unsafe { libc::waitpid(pid, &raw mut status, flags) };
    (reaped == pid).then(|| match libc::WIFSIGNALED(status) {
        true => 128 + libc::WTERMSIG(status),
        false => libc::WEXITSTATUS(status),
    })
}

fn posix_spawn(spawn: &Spawn<'_>) -> io::Result<i32> {
    let c_path = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let argv = spawn.argv.iter().map(|word| CString::new(word.as_bytes()));
    let argv = argv.collect::<Result<Vec<_>, _>>()?;
    let env = spawn.env.iter().map(|(name, value)| CString::new([name, "=", value].concat()));
    let env: Vec<CString> = env.flatten().collect();
    let (cwd, terminal) = (c_path(spawn.cwd)?, spawn.terminal.map(c_path).transpose()?);

    // A descriptor that is itself a target would be overwritten before it is copied.
    let mut moved = Vec::new();
    let mut copies = Vec::new();
    let targets = || spawn.descriptors.iter().map(|(target, _)| *target);
    for &(target, source) in spawn.descriptors {
        let mut raw = source.as_raw_fd();
        if targets().any(|target| target == raw) {
            raw = fcntl(source, FcntlArg::F_DUPFD_CLOEXEC(targets().max().unwrap_or(0) + 1))?;
            // SAFETY: the descriptor is new, so nothing else owns it.
            moved.push(unsafe { OwnedFd::from_raw_fd(raw) });
        }
        copies.push((raw, target));
    }
    launch(&argv, &env, &cwd, terminal.as_deref(), &copies)
}

fn launch(
    argv: &[CString],
    env: &[CString],
    cwd: &CStr,
    terminal: Option<&CStr>,
    copies: &[(RawFd, RawFd)],
) -> io::Result<i32> {
    let pointers = |strings: &[CString]| -> Vec<*mut c_char> {
        strings.iter().map(|s| s.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
    };
    let check = |code| if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) };
    let (argv, env) = (pointers(argv), pointers(env));
    let flags = libc::POSIX_SPAWN_SETSID as libc::c_int
        | libc::POSIX_SPAWN_SETSIGDEF as libc::c_int
        | libc::POSIX_SPAWN_SETSIGMASK as libc::c_int;
    let (mut actions, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (actions, attributes) = (actions.as_mut_ptr(), attributes.as_mut_ptr());
    let mut every_signal = MaybeUninit::<libc::sigset_t>::uninit();
    let mut pid = 0;
    // SAFETY: both structures are initialised first (which cannot fail on Linux) and destroyed
    // last. Every string outlives the calls, and both arrays end in a null pointer.
    unsafe {
        libc::posix_spawn_file_actions_init(actions);
        libc::posix_spawnattr_init(attributes);
        // Not `sigfillset`, which leaves out the two that glibc would then set to be ignored.
        every_signal.as_mut_ptr().write_bytes(0xff, 1);
        let spawned = (|| {
            check(libc::posix_spawnattr_setflags(attributes, flags as libc::c_short))?;
            check(libc::posix_spawnattr_setsigdefault(attributes, every_signal.as_ptr()))?;
            check(libc::posix_spawnattr_setsigmask(attributes, SigSet::empty().as_ref()))?;
            check(libc::posix_spawn_file_actions_addchdir_np(actions, cwd.as_ptr()))?;
            if let Some(terminal) = terminal {
                let path = terminal.as_ptr();
                check(libc::posix_spawn_file_actions_addopen(actions, 0, path, libc::O_RDWR, 0))?;
                check(libc::posix_spawn_file_actions_adddup2(actions, 0, 1))?;
                check(libc::posix_spawn_file_actions_adddup2(actions, 0, 2))?;
            }
            for &(source, target) in copies {
                check(libc::posix_spawn_file_actions_adddup2(actions, source, target))?;
            }
            let (argv, env) = (argv.as_ptr(), env.as_ptr());
            check(libc::posix_spawn(&raw mut pid, *argv, actions, attributes, argv, env))
        })();
        libc::posix_spawnattr_destroy(attributes);
        libc::posix_spawn_file_actions_destroy(actions);
        spawned.map(|()| pid)
    }
}
