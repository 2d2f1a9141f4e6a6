//! The processes of this machine: finding, starting, signalling and waiting for them.

mod clone;
mod handle;
mod oom;
mod ports;
mod spawn;

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use nix::libc;
use serde::{Deserialize, Serialize};

pub use self::handle::{ProcessHandle, Signal, group_exists, signal_group};
pub use self::oom::OomPreference;
pub use self::ports::listening_ports;
pub use self::spawn::{Child, SpawnOptions};

/// What the system says about one process at one moment.
#[derive(Clone, Copy, Debug)]
pub struct ProcessInfo {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// When it started, in clock ticks since the boot.
    pub start_time: u64,
    state: u8,
    has_memory: bool,
}

/// Identifies one process within one boot, which a pid alone does not, since pids are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessKey {
    pub pid: i32,
    pub start_time: u64,
}

impl ProcessKey {
    /// Returns what the system says of the process, unless it has exited.
    pub fn alive(self) -> Option<ProcessInfo> {
        ProcessInfo::of(self.pid).filter(|now| now.key() == self && !now.is_dead())
    }
}

impl ProcessInfo {
    /// Returns `None` if there is no such process. A zombie still counts as one.
    pub fn of(pid: i32) -> Option<Self> {
        let mut line = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut line).ok()?;
        Self::parse(pid, &line[..length])
    }

    fn parse(pid: i32, line: &[u8]) -> Option<Self> {
        // The program's name comes first, in brackets, and may hold anything.
        let name_end = memchr::memrchr(b')', line)?;
        let mut fields = str::from_utf8(&line[name_end + 1..]).ok()?.split_ascii_whitespace();
        Some(Self {
            pid,
            state: fields.next()?.as_bytes()[0],
            parent: fields.next()?.parse().ok()?,
            group: fields.next()?.parse().ok()?,
            session: fields.next()?.parse().ok()?,
            start_time: fields.nth(15)?.parse().ok()?,
            has_memory: fields.next()? != "0",
        })
    }

    /// How long ago it started.
    pub fn age(&self) -> Duration {
        // Linux shows programs this rate, whatever its own is.
        const TICKS_PER_SECOND: f64 = 100.0;
        let text = fs::read_to_string("/proc/uptime").unwrap_or_default();
        let uptime = text.split(' ').next().and_then(|seconds| seconds.parse::<f64>().ok());
        let age = uptime.unwrap_or(0.0) - self.start_time as f64 / TICKS_PER_SECOND;
        Duration::try_from_secs_f64(age).unwrap_or_default()
    }

    pub fn key(&self) -> ProcessKey {
        ProcessKey { pid: self.pid, start_time: self.start_time }
    }

    /// Whether it has exited and only waits to be reaped.
    pub fn is_dead(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }

    /// Whether a signal has suspended it.
    pub fn is_suspended(&self) -> bool {
        self.state == b'T'
    }

    /// Returns the short name that lists of processes show.
    pub fn name(&self) -> Option<String> {
        let line = fs::read(self.entry("comm")).ok()?;
        Some(String::from_utf8_lossy(line.strip_suffix(b"\n")?).into())
    }

    /// Returns the program's name and its arguments, with a NUL after each.
    pub fn command_line(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.entry("cmdline")).ok()?).into())
    }

    /// Returns the real path of the program that it runs, unless that file is gone.
    pub fn program(&self) -> Option<PathBuf> {
        self.entry("exe").canonicalize().ok()
    }

    /// Whether the file of its program has been deleted or replaced since it started.
    pub fn is_program_replaced(&self) -> bool {
        let program = self.entry("exe").read_link();
        program.is_ok_and(|program| program.to_string_lossy().ends_with(" (deleted)"))
    }

    /// Names what a descriptor is open on: by its path, or by a label that both ends of a pipe share.
    pub fn open_file(&self, fd: RawFd) -> Option<PathBuf> {
        self.entry(&format!("fd/{fd}")).read_link().ok()
    }

    /// Lists [`Self::open_file`] for each descriptor. Fails if this process may not look.
    pub fn open_files(&self) -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.entry("fd"))?.flatten();
        Ok(entries.filter_map(|entry| entry.path().read_link().ok()).collect())
    }

    /// Returns the groups in which the service manager keeps it, one on each line.
    pub fn control_groups(&self) -> Option<String> {
        fs::read_to_string(self.entry("cgroup")).ok()
    }

    fn entry(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    /// Reads a variable from the environment that the process was started with. This may block for
    /// a few milliseconds.
    pub fn variable(&self, name: &str) -> Option<String> {
        const ATTEMPTS: usize = 20;
        let mut info = *self;
        for attempt in 0..ATTEMPTS {
            if !info.has_memory {
                break;
            }
            let environment = fs::read(self.entry("environ")).ok()?;
            if !environment.is_empty() {
                return find_variable(&environment, name);
            }
            // In the middle of an `exec`, the environment reads as empty.
            info = Self::of(self.pid)?;
            match info.state {
                b'R' | b'D' => std::thread::sleep(Duration::from_micros(200)),
                _ if attempt > 0 => break,
                _ => {}
            }
        }
        None
    }
}

/// Lists every process that this one can see.
pub fn list() -> impl Iterator<Item = ProcessInfo> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| ProcessInfo::of(entry.file_name().to_str()?.parse().ok()?))
}

/// Returns a text that differs with each boot, or an empty one if the system does not say.
pub fn boot_id() -> &'static str {
    static BOOT_ID: LazyLock<String> = LazyLock::new(|| {
        fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
    });
    &BOOT_ID
}

pub fn own_pid() -> i32 {
    std::process::id().cast_signed()
}

pub fn own_group() -> i32 {
    nix::unistd::getpgrp().as_raw()
}

/// Returns a path that starts the running program, even after an upgrade has replaced its file.
pub fn own_program() -> &'static Path {
    Path::new("/proc/self/exe")
}

/// Like [`own_program`], but another process can start it, for as long as this one lives.
pub fn own_program_for_others() -> PathBuf {
    format!("/proc/{}/exe", own_pid()).into()
}

/// Sets the name that lists of processes show for this one. Call it on the main thread.
pub fn set_own_name(name: &str) -> io::Result<()> {
    Ok(nix::sys::prctl::set_name(&CString::new(name)?)?)
}

/// Has this process killed when the thread that started it ends. It is safe between fork and exec.
pub fn die_with_parent() -> io::Result<()> {
    Ok(nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?)
}

/// Frees a new process from its parent's session and descriptors. It is safe between fork and exec.
pub fn detach() -> io::Result<()> {
    nix::unistd::setsid()?;
    close_descriptors_on_exec();
    Ok(())
}

/// Has the next exec close every descriptor above stderr. It is safe between fork and exec, and
/// does nothing on kernels before 5.11.
pub fn close_descriptors_on_exec() {
    // SAFETY: it takes no pointers, and closes nothing before exec.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
}

fn find_variable(environment: &[u8], name: &str) -> Option<String> {
    let mut starts = memchr::memmem::find_iter(environment, name);
    starts.find_map(|start| {
        let value = environment[start + name.len()..].strip_prefix(b"=")?;
        let value = value.split(|&byte| byte == 0).next()?;
        (start == 0 || environment[start - 1] == 0).then(|| String::from_utf8_lossy(value).into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_name_cannot_pass_for_other_fields() {
        let line = b"7 (a) Z 9 \xff) S 1 2 3 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 456 4096 1\n";
        let info = ProcessInfo::parse(7, line).unwrap();
        assert_eq!((info.parent, info.group, info.session, info.start_time), (1, 2, 3, 456));
        assert!(!info.is_dead());
    }

    #[test]
    fn a_variable_is_found_by_its_whole_name() {
        assert_eq!(find_variable(b"XA=1\0AB=2\0B=A=3\0A=4\0", "A").as_deref(), Some("4"));
    }
}
