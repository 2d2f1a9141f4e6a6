//! The seccomp filter of read-only commands, which refuses the changes that Landlock does not
//! cover.
//!
//! It is written by hand because the `seccompiler` crate lets x32 system calls through.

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

/// A compiled BPF program.
pub struct Filter(Vec<sock_filter>);

impl Filter {
    /// Returns `None` on an architecture whose system calls are not listed here.
    pub fn read_only() -> Option<Self> {
        ARCHITECTURE.map(|architecture| Self(compile(architecture)))
    }

    /// Restricts the calling thread, which must have set `no_new_privs`.
    pub fn install(mut self) -> nix::Result<()> {
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_mut_ptr() };
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        // SAFETY: the kernel copies the program, whose length is that of the vector.
        let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
        Errno::result(result).map(drop)
    }
}

fn compile(architecture: u32) -> Vec<sock_filter> {
    // These are offsets in `seccomp_data` on a little-endian machine.
    const NUMBER: u32 = 0;
    const ARCH: u32 = 4;
    const ARGUMENTS: u32 = 16;
    const FIRST_X32_CALL: u32 = 0x4000_0000;
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |place| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, place, 0, 0);
    // `then` and `otherwise` say how many steps to skip if the value is equal, and if it is not.
    let equals =
        |value, then, otherwise| step(libc::BPF_JMP | libc::BPF_JEQ, value, then, otherwise);
    let allow = step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
    let refuse = step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0, 0);

    let mut steps = vec![load(ARCH), equals(architecture, 1, 0), refuse, load(NUMBER)];
    steps.extend([step(libc::BPF_JMP | libc::BPF_JGE, FIRST_X32_CALL, 0, 1), refuse]);
    for &call in REFUSED_CALLS.iter().chain(OLDER_CALLS) {
        steps.extend([equals(call as u32, 0, 1), refuse]);
    }
    steps.extend([equals(libc::SYS_socket as u32, 0, 4), load(ARGUMENTS)]);
    steps.extend([equals(libc::AF_UNIX as u32, 0, 1), refuse, allow]);
    // Without a path, `utimensat` is `touch` on a file that the command could open for writing.
    steps.extend([equals(libc::SYS_utimensat as u32, 0, 5), load(ARGUMENTS + 8), equals(0, 0, 2)]);
    steps.extend([load(ARGUMENTS + 12), equals(0, 1, 0), refuse, allow]);
    steps
}
