//! The seccomp filters: one refuses a read-only command the changes that Landlock does not cover,
//! and one reports the removal of folders.
//!
//! They are written by hand because the `seccompiler` crate lets x32 system calls through.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc::{self, c_long, sock_filter};

/// The number by which seccomp names this architecture.
const ARCHITECTURE: Option<u32> = match () {
    () if cfg!(target_arch = "x86_64") => Some(0xc000_003e),
    () if cfg!(target_arch = "aarch64") => Some(0xc000_00b7),
    () => None,
};

const REFUSED_CALLS: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    // Operations submitted through io_uring bypass seccomp.
    libc::SYS_io_uring_setup,
    // These are fchmodat2, setxattrat, removexattrat and file_setattr on every architecture.
    452,
    463,
    466,
    469,
];

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[c_long] = &[
    libc::SYS_chmod,
    libc::SYS_chown,
    libc::SYS_lchown,
    libc::SYS_utime,
    libc::SYS_utimes,
    libc::SYS_futimesat,
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[c_long] = &[];

// These are offsets in `seccomp_data` on a little-endian machine.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

const FIRST_X32_CALL: u32 = 0x4000_0000;
const ALLOW: sock_filter = step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
const REFUSE: sock_filter = step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0, 0);
const NOTIFY: sock_filter = step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0);

/// A compiled BPF program. There is none for an architecture whose calls are not listed here.
pub struct Filter(Vec<sock_filter>);

impl Filter {
    pub fn read_only() -> Option<Self> {
        let mut steps = vec![load(ARCH), equals(ARCHITECTURE?, 1, 0), REFUSE, load(NUMBER)];
        steps.extend([step(libc::BPF_JMP | libc::BPF_JGE, FIRST_X32_CALL, 0, 1), REFUSE]);
        for &call in REFUSED_CALLS.iter().chain(OLDER_CALLS) {
            steps.extend([equals(call as u32, 0, 1), REFUSE]);
        }
        steps.extend([equals(libc::SYS_socket as u32, 0, 4), load(ARGUMENTS)]);
        steps.extend([equals(libc::AF_UNIX as u32, 0, 1), REFUSE, ALLOW]);
        // Without a path, `utimensat` is `touch` on a file that the command could open for writing.
        steps.extend([equals(libc::SYS_utimensat as u32, 0, 5), load(ARGUMENTS + 8)]);
        steps.extend([equals(0, 0, 2), load(ARGUMENTS + 12), equals(0, 1, 0), REFUSE, ALLOW]);
        Some(Self(steps))
    }

    pub fn folder_removals() -> Option<Self> {
        let mut steps = vec![load(ARCH), equals(ARCHITECTURE?, 1, 0), ALLOW, load(NUMBER)];
        #[cfg(target_arch = "x86_64")]
        steps.extend([equals(libc::SYS_rmdir as u32, 0, 1), NOTIFY]);
        steps.extend([equals(libc::SYS_unlinkat as u32, 0, 2), load(ARGUMENTS + 16)]);
        steps.extend([equals(libc::AT_REMOVEDIR as u32, 1, 0), ALLOW, NOTIFY]);
        Some(Self(steps))
    }

    /// Restricts the calling thread, which must have set `no_new_privs`.
    pub fn install(self) -> nix::Result<()> {
        self.install_with(0).map(drop)
    }

    /// Returns the descriptor on which the reported calls wait for an answer.
    pub fn install_with_listener(self) -> nix::Result<OwnedFd> {
        // Without the second flag, Linux before 5.16 would slow the process down against Spectre.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: the descriptor is new, so nothing else owns it.
        self.install_with(flags).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
    }

    fn install_with(mut self, flags: libc::c_ulong) -> nix::Result<c_long> {
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_mut_ptr() };
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: the kernel copies the program, whose length is that of the vector.
        Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) })
    }
}

const fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

fn load(offset: u32) -> sock_filter {
    step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0)
}

/// `then` and `otherwise` say how many steps to skip if the value is equal, and if it is not.
fn equals(value: u32, then: u8, otherwise: u8) -> sock_filter {
    step(libc::BPF_JMP | libc::BPF_JEQ, value, then, otherwise)
}
