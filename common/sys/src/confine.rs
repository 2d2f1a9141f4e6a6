//! Taking rights away from a thread or a process, and from all that it starts.
//!
//! The daemon itself never forks. A restriction is put either on a thread of its own,
//! which then starts the child, or on a new process with one thread, which then executes another program.

mod landlock;
pub mod mounts;
pub mod namespaces;
pub mod overlay;
pub mod pid_namespace;
pub mod rmdir_hook;
mod seccomp;
mod shared_domain;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use serde::{Deserialize, Serialize};

/// Runs `spawn` so that what it starts can change files in `scratch` and nowhere else. Returns
/// [`Unsupported`] as its error if the kernel cannot enforce that.
///
/// Landlock covers contents and names. A seccomp filter covers what it leaves: modes, owners, times
/// and attributes, and Unix sockets, through which Docker or tmux would make the change instead.
pub fn read_only<T: Send>(scratch: &Path, spawn: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let ruleset = landlock::write_ruleset()?;
    let filter = seccomp::Filter::read_only().context("only x86-64 and ARM64 are supported")?;
    on_own_thread(|| {
        // This also sets `no_new_privs`, which seccomp needs.
        landlock::forbid_writing(ruleset, scratch).context("Landlock failed")?;
        filter.install().context("seccomp failed")?;
        spawn()
    })
}

/// Runs `spawn` so that what it starts cannot reach an abstract socket from outside. X11 and some
/// session buses listen on those, and they have no path that could be hidden. Before Linux 6.12
/// there is no way to forbid that, and `spawn` runs unrestricted.
pub fn without_abstract_sockets<T: Send>(spawn: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let Some(ruleset) = landlock::abstract_socket_ruleset() else { return spawn() };
    on_own_thread(|| {
        landlock::enforce(ruleset, [])?;
        spawn()
    })
}

/// One of the two restrictions above, as data for the process that does the spawning.
#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Restriction {
    #[default]
    None,
    /// See [`read_only`]. It holds the path of the scratch folder.
    ReadOnly(std::ffi::OsString),
    /// See [`without_abstract_sockets`]. All that one process starts in this way can reach each other.
    NoAbstractSockets,
}

impl Restriction {
    /// Fails if this kernel cannot enforce [`Self::ReadOnly`].
    pub fn read_only(scratch: &Path) -> Result<Self, Unsupported> {
        landlock::write_ruleset().map(|_| Self::ReadOnly(scratch.into()))
    }

    pub fn apply_to<T: Send>(&self, spawn: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        match self {
            Self::None => spawn(),
            Self::ReadOnly(scratch) => read_only(scratch.as_ref(), spawn),
            Self::NoAbstractSockets => shared_domain::run(spawn),
        }
    }
}

/// The error for a kernel that is too old for a restriction. It names what is missing.
#[derive(Debug)]
pub struct Unsupported(&'static str);

impl std::fmt::Display for Unsupported {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "this kernel lacks {}", self.0)
    }
}

impl std::error::Error for Unsupported {}

/// A way to keep a process from reading one folder. Only trying it shows whether it is permitted.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum HidingMethod {
    /// An empty folder is mounted over it, in a new mount namespace.
    Mounts,
    /// Everything else that exists at the start may be read. So a file that is made later in a
    /// folder above the hidden one cannot be.
    Landlock,
}

impl HidingMethod {
    /// Lists the methods from the best to the worst.
    pub const ALL: [Self; 2] = [Self::Mounts, Self::Landlock];

    /// Names a folder that every machine has, on which a method can be tried.
    pub const PROBE_FOLDER: &str = "/sys";

    /// Hides a folder from this process for good, except for the `kept` folders within it. The
    /// process must have only one thread.
    pub fn hide(self, hidden: &Path, kept: &[PathBuf]) -> Result<()> {
        match self {
            Self::Mounts => mounts::cover(hidden, kept),
            Self::Landlock => landlock::forbid_reading(hidden, kept),
        }
    }

    /// Returns another folder for temporary files, if hiding this one makes the usual one unusable.
    pub fn replacement_temp_dir(self, hidden: &Path) -> Option<&'static Path> {
        let unusable = matches!(self, Self::Landlock) && hidden.starts_with(std::env::temp_dir());
        unusable.then(|| Path::new("/dev/shm"))
    }
}

/// A guard under which this thread obeys file permissions even as root.
pub struct Unprivileged(CapabilitySets);

impl Unprivileged {
    /// The guard must be dropped on the same thread.
    pub fn enter() -> Option<Self> {
        let held = capabilities(None).ok()?;
        set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..held })
            .ok()?;
        Some(Self(held))
    }
}

impl Drop for Unprivileged {
    fn drop(&mut self) {
        let _ = set_capabilities(None, self.0);
    }
}

/// Whether this process runs in a container of Docker or Podman.
pub fn in_container() -> bool {
    static IN_CONTAINER: LazyLock<bool> = LazyLock::new(|| {
        ["/.dockerenv", "/run/.containerenv"].iter().any(|file| Path::new(file).exists())
    });
    *IN_CONTAINER
}

/// A restriction cannot be lifted, so it is put on a thread that does nothing else.
fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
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
