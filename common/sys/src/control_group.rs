//! Limits on the memory and the processes of a set of processes, by version 2 of control groups.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

const MOUNT: &str = "/sys/fs/cgroup";

/// A group that the service manager has handed to this process to divide.
pub struct DelegatedGroup(PathBuf);

/// A group with limits, in which processes can be started.
pub struct LimitedGroup {
    path: PathBuf,
    folder: File,
}

/// How often each limit of a group has struck.
#[derive(Clone, Copy, Default)]
pub struct LimitEvents {
    /// The processes that the kernel has ended for the limit on memory.
    pub memory: u64,
    /// The processes and threads that it has refused to start.
    pub processes: u64,
}

impl DelegatedGroup {
    /// Takes over this process's group, and moves the process into `own_name` below it, since a
    /// group cannot both hold processes and limit others. Fails if it can limit nothing.
    pub fn take(own_name: &str) -> io::Result<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup")?;
        let own = groups.lines().find_map(|line| line.strip_prefix("0::/"));
        let path = Path::new(MOUNT).join(own.ok_or(io::ErrorKind::Unsupported)?);
        let offered = fs::read_to_string(path.join("cgroup.controllers"))?;
        let wanted = offered.split_whitespace().filter(|name| ["memory", "pids"].contains(name));
        let enable = Vec::from_iter(wanted.map(|name| format!("+{name}")));
        if enable.is_empty() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        fs::create_dir(path.join(own_name))?;
        fs::write(path.join(own_name).join("cgroup.procs"), "0")?;
        fs::write(path.join("cgroup.subtree_control"), enable.join(" "))?;
        Ok(Self(path))
    }

    /// Opens the group of this name below it, and makes it if need be.
    pub fn subgroup(&self, name: &str) -> io::Result<LimitedGroup> {
        let path = self.0.join(name);
        fs::create_dir_all(&path)?;
        Ok(LimitedGroup { folder: File::open(&path)?, path })
    }
}

impl LimitedGroup {
    /// A limit whose controller is not delegated is left out.
    pub fn set_limits(&self, memory_bytes: Option<u64>, processes: Option<u64>) {
        // With swap to fall back on, a runaway would slow the machine down long before it ended.
        let swap = memory_bytes.map(|_| 0);
        let limits =
            [("memory.max", memory_bytes), ("memory.swap.max", swap), ("pids.max", processes)];
        for (file, limit) in limits {
            let _ = fs::write(self.path.join(file), limit.map_or("max".into(), |n| n.to_string()));
        }
    }

    pub fn events(&self) -> LimitEvents {
        let [memory, pids] = ["memory.events", "pids.events"]
            .map(|file| fs::read_to_string(self.path.join(file)).unwrap_or_default());
        // `oom_kill` also counts those that were ended because the whole machine ran short.
        let memory = if count(&memory, "oom") > 0 { count(&memory, "oom_kill") } else { 0 };
        LimitEvents { memory, processes: count(&pids, "max") }
    }

    /// Returns false if it still has processes.
    pub fn remove(&self) -> bool {
        fs::remove_dir(&self.path).is_ok()
    }
}

impl AsFd for LimitedGroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

/// Returns the bytes of memory that the machine has.
pub fn machine_memory() -> Option<u64> {
    nix::sys::sysinfo::sysinfo().ok().map(|system| system.ram_total())
}

fn count(events: &str, name: &str) -> u64 {
    let value = |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok();
    events.lines().find_map(value).unwrap_or(0)
}
