//! What a sandbox cannot change within its writable folders: the files by which a program outside
//! would run its code, and git's records of the person's other worktrees.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hermes_sys::confine::mounts;
use serde::{Deserialize, Serialize};

/// Hermes and other agents take hooks, servers and rights from these.
pub const AGENT_SETTINGS: [&str; 8] = [
    ".agents",
    ".claude",
    ".codex",
    ".hermes",
    ".mcp.json",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
];

/// What appears while a background process runs for longer is more likely the person's.
const MAX_BACKGROUND_BLAME: Duration = Duration::from_secs(60);

/// The protected paths at the start of one command. They are mounted anew for each, since a file
/// that the person replaces loses its mount.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Protection {
    /// Whether each path is read-only, or is a folder on the way that only must stay in its place.
    /// The order puts a folder before what is in it.
    pub pinned: BTreeMap<PathBuf, bool>,
    /// The read-only paths that do not exist. Nothing can be mounted there without leaving a
    /// placeholder among the person's files.
    pub missing: Vec<PathBuf>,
    pub is_background: bool,
}

impl Protection {
    pub fn covers(&self, path: &Path) -> bool {
        let read_only = self.pinned.iter().filter(|(_, read_only)| **read_only);
        read_only.map(|(path, _)| path).chain(&self.missing).any(|it| path.starts_with(it))
    }

    /// Runs in the helper, before the command. Returns the paths that are still missing.
    pub fn apply(&self) -> Result<Vec<&Path>> {
        for (path, read_only) in &self.pinned {
            mounts::pin(path, *read_only).with_context(|| {
                format!("cannot protect {}, which needs Linux 5.12", path.display())
            })?;
        }
        let missing = self.missing.iter().map(PathBuf::as_path);
        Ok(missing.filter(|path| path.symlink_metadata().is_err()).collect())
    }

    /// Runs in the helper, after the command. Renames what it made at a missing path, so that no
    /// program reads it and nothing is lost, and returns whether there was any.
    pub fn set_aside(&self, missing: &[&Path], ran_for: Duration) -> bool {
        let exists = |path: &Path| path.symlink_metadata().is_ok();
        let is_blamed = !self.is_background || ran_for < MAX_BACKGROUND_BLAME;
        let made = Vec::from_iter(missing.iter().filter(|path| is_blamed && exists(path)));
        for path in &made {
            let numbers = [String::new()].into_iter().chain((2..).map(|it| format!("-{it}")));
            let mut names = numbers.map(|it| path.with_added_extension(format!("blocked{it}")));
            let aside = names.find(|name| !exists(name)).unwrap_or_default();
            let outcome = match fs::rename(path, &aside) {
                Ok(()) => format!("what the command put there is now {}", aside.display()),
                Err(error) => format!("the command made it, and it cannot be moved: {error}"),
            };
            eprintln!("{} is read-only in the sandbox; {outcome}", path.display());
        }
        !made.is_empty()
    }
}
