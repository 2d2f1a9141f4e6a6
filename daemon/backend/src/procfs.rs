//! What `/proc` says about processes.

use std::fs::{self, File};
use std::io::Read;
use std::sync::LazyLock;
use std::time::Duration;

use hermes_core::shell_state::ProcessIdentity;
use hermes_proto::env::AGENT_MARKER;

pub static BOOT_ID: LazyLock<String> = LazyLock::new(|| {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
});

#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub start_time: u64,
    state: u8,
    has_memory: bool,
}

impl Stat {
    pub fn of(pid: i32) -> Option<Self> {
        let mut line = [0; 1024];
        let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut line).ok()?;
        // The program's name comes first, in brackets, and may hold anything.
        let name_end = memchr::memrchr(b')', &line[..length])?;
        let mut fields = str::from_utf8(&line[name_end + 1..length]).ok()?.split_ascii_whitespace();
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

    pub fn key(&self) -> Key {
        (self.pid, self.start_time)
    }

    pub fn identity(&self) -> ProcessIdentity {
        ProcessIdentity { pid: self.pid, start_time: self.start_time, boot_id: BOOT_ID.clone() }
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }

    /// The marker in the environment that the process was started with.
    pub fn marker(&self) -> Option<String> {
        const TRIES: usize = 20;
        let mut stat = *self;
        for attempt in 0..TRIES {
            if !stat.has_memory {
                break;
            }
            let environment = fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
            if !environment.is_empty() {
                return find_marker(&environment);
            }
            // In the middle of an `exec`, the environment reads as empty.
            stat = Self::of(self.pid)?;
            match stat.state {
                b'R' | b'D' => std::thread::sleep(Duration::from_micros(200)),
                _ if attempt > 0 => break,
                _ => {}
            }
        }
        None
    }
}

/// A pid and a start time: one process, within one boot.
pub type Key = (i32, u64);

pub fn all() -> impl Iterator<Item = Stat> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Stat::of(entry.file_name().to_str()?.parse().ok()?))
}

fn find_marker(environment: &[u8]) -> Option<String> {
    let mut starts = memchr::memmem::find_iter(environment, AGENT_MARKER);
    starts.find_map(|start| {
        let value = environment[start + AGENT_MARKER.len()..].strip_prefix(b"=")?;
        let value = value.split(|&byte| byte == 0).next()?;
        (start == 0 || environment[start - 1] == 0).then(|| String::from_utf8_lossy(value).into())
    })
}
