//! Commands on this machine that the kernel keeps from changing files. Landlock covers contents and
//! names; a seccomp filter covers what it leaves: modes, owners, times and attributes, and Unix
//! sockets, through which Docker or tmux would make the change instead.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc::{self, c_long, sock_filter};

use super::landlock::{self, Ruleset};

/// The first version of Landlock that knows of truncation, in Linux 6.2.
const TRUNCATE_SINCE: c_long = 3;
const WRITE_FILE: u64 = 1 << 1;
/// Writing, and all from removing a folder to truncating a file.
const EVERY_CHANGE: u64 = WRITE_FILE | 0x7ff << 4;
const MAKE_DEVICE: u64 = 1 << 6 | 1 << 11;
const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts"];

/// As seccomp names it.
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
    // Its operations pass no filter.
    libc::SYS_io_uring_setup,
    // fchmodat2, setxattrat, removexattrat and file_setattr, which are numbered alike everywhere.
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

/// Runs `spawn` so that what it starts can write in `scratch` and nowhere else.
pub fn confined<T: Send>(scratch: &Path, spawn: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    ensure!(
        landlock::version() >= TRUNCATE_SINCE,
        "this kernel lacks the Landlock of Linux 6.2; the `sandbox` backend does without it"
    );
    let architecture = ARCHITECTURE.context("only x86-64 and ARM64 are supported")?;
    let restrict = || {
        // This also sets `no_new_privs`, which seccomp needs.
        forbid_writing(scratch).context("Landlock failed")?;
        install(&mut filter(architecture)).context("seccomp failed")
    };
    landlock::on_own_thread(|| restrict().and_then(|()| spawn()))
}

fn forbid_writing(scratch: &Path) -> Result<()> {
    let open = |path: &Path| File::options().read(true).custom_flags(libc::O_PATH).open(path);
    let devices = DEVICES.iter().filter_map(|path| Some((open(path.as_ref()).ok()?, WRITE_FILE)));
    let exceptions = devices.chain([(open(scratch)?, EVERY_CHANGE & !MAKE_DEVICE)]);
    Ok(Ruleset { handled_files: EVERY_CHANGE, ..Ruleset::default() }.enforce(exceptions)?)
}

fn filter(architecture: u32) -> Vec<sock_filter> {
    // Places in `seccomp_data`, on a little-endian machine.
    const NUMBER: u32 = 0;
    const ARCH: u32 = 4;
    const ARGUMENTS: u32 = 16;
    const FIRST_X32_CALL: u32 = 0x4000_0000;
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |place| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, place, 0, 0);
    // The last two say how many steps to skip if it is so, and if not.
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
    // Without a path it is `touch` on a file that it could open for writing.
    steps.extend([equals(libc::SYS_utimensat as u32, 0, 5), load(ARGUMENTS + 8), equals(0, 0, 2)]);
    steps.extend([load(ARGUMENTS + 12), equals(0, 1, 0), refuse, allow]);
    steps
}

fn install(steps: &mut [sock_filter]) -> nix::Result<()> {
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program, whose length is that of the slice.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }).map(drop)
}
