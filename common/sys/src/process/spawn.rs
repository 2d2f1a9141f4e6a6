//! Starting a process in a session of its own, and waiting for it without a thread.
//!
//! `std::process` can begin a session or pass a descriptor only through `pre_exec`, which makes it
//! copy the whole daemon with `fork`. `posix_spawn` does both without.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, c_char};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::{FcntlArg, OFlag, fcntl, openat};
use nix::libc;
use nix::sys::signal::SigSet;
use nix::sys::stat::Mode;

use super::clone::{self, Launch};
use super::{ProcessHandle, ProcessInfo, Signal, signal_group};

/// What to start, where, and with which descriptors.
pub struct SpawnOptions<'a> {
    /// The first argument is the program's absolute path.
    pub argv: &'a [&'a OsStr],
    pub env: &'a BTreeMap<String, String>,
    pub cwd: &'a Path,
    /// A terminal to open as the controlling one, and as descriptors 0 to 2.
    pub terminal: Option<&'a Path>,
    /// The child's descriptors, and what each is a copy of.
    pub descriptors: &'a [(RawFd, BorrowedFd<'a>)],
}

/// A process that leads a session of its own. Dropping it before it is reaped kills its group.
pub struct Child {
    pub info: ProcessInfo,
    handle: Option<ProcessHandle>,
}

impl Child {
    pub fn spawn(spawn: &SpawnOptions<'_>) -> io::Result<Self> {
        Self::spawn_in(None, spawn)
    }

    /// Like `spawn`, in the control group whose folder is open as `group`.
    pub fn spawn_in(group: Option<BorrowedFd<'_>>, spawn: &SpawnOptions<'_>) -> io::Result<Self> {
        let pid = start(group, spawn)?;
        let watched = ProcessHandle::open(pid).and_then(|handle| {
            let info = ProcessInfo::of(pid).ok_or_else(|| io::Error::other("cannot read /proc"))?;
            Ok(Self { info, handle: Some(handle) })
        });
        watched.inspect_err(|_| {
            signal_group(pid, Signal::Kill);
            reap(pid, 0);
        })
    }

    /// Waits for the exit but leaves the process a zombie, so that its pid stays ours.
    pub async fn exited(&self) {
        if let Some(handle) = &self.handle {
            handle.exited().await;
        }
    }

    /// Returns the exit code as a shell reports it, or `None` if the process still runs.
    pub fn reap(&mut self) -> Option<i32> {
        self.handle.as_ref()?;
        reap(self.info.pid, libc::WNOHANG).inspect(|_| self.handle = None)
    }

    /// Lets it run on by itself, even after this process has ended.
    pub fn detach(mut self) {
        self.reap_later();
    }

    fn reap_later(&mut self) {
        let pid = self.info.pid;
        if let (Some(handle), Ok(runtime)) =
            (self.handle.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move {
                handle.exited().await;
                reap(pid, libc::WNOHANG);
            });
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.handle.is_some() {
            signal_group(self.info.pid, Signal::Kill);
            self.reap_later();
        }
    }
}

/// Calls libc itself, because nix's `waitpid` fails on a death by a real-time signal.
pub(super) fn reap(pid: i32, flags: i32) -> Option<i32> {
    let mut status = 0;
    // SAFETY: `status` is a valid place to write to.
    let reaped = unsafe { libc::waitpid(pid, &raw mut status, flags) };
    (reaped == pid).then(|| match libc::WIFSIGNALED(status) {
        true => 128 + libc::WTERMSIG(status),
        false => libc::WEXITSTATUS(status),
    })
}

fn start(group: Option<BorrowedFd<'_>>, spawn: &SpawnOptions<'_>) -> io::Result<i32> {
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
    let pointers = |strings: &[CString]| -> Vec<*mut c_char> {
        strings.iter().map(|s| s.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
    };
    let (argv, env) = (&pointers(&argv), &pointers(&env));
    let launch = Launch { argv, env, cwd: &cwd, terminal: terminal.as_deref(), copies: &copies };
    let Some(group) = group else { return posix_spawn(&launch) };
    if let Some(pid) = clone::start_in(group, &launch)? {
        return Ok(pid);
    }
    let pid = posix_spawn(&launch)?;
    let members = openat(group, "cgroup.procs", OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty());
    let _ = members.and_then(|members| nix::unistd::write(members, pid.to_string().as_bytes()));
    Ok(pid)
}

fn posix_spawn(&Launch { argv, env, cwd, terminal, copies }: &Launch<'_>) -> io::Result<i32> {
    let check = |code| if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) };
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
        // `sigfillset` leaves out two signals of glibc's own, which the child would then ignore.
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
