//! What a sandbox cannot change within its writable folders: the files by which a program outside
//! would run its code, and git's records of the person's other worktrees.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermes_sys::confine::mounts;
use serde::{Deserialize, Serialize};

use super::view::is_worktree_config_on;
use super::worktree_records::WorktreeRecords;

/// A lease file starts with the identity of the sandbox, and has its latest protection from here on.
const LEASE_OFFSET: u64 = 1024;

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

/// The protected paths at the start of one command. The sandbox's watcher keeps them mounted
/// until the next command starts.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Protection {
    /// Whether each path is read-only, or is a folder on the way that only must stay in its place.
    /// The order puts a folder before what is in it.
    pub pinned: BTreeMap<PathBuf, bool>,
    /// The read-only paths that do not exist, and that no program would run anything from unasked.
    pub missing: Vec<PathBuf>,
    /// Git's paths that do not exist. They are made, so that something can be mounted there.
    pub placeholders: BTreeMap<PathBuf, Placeholder>,
    pub worktree_records: Option<WorktreeRecords>,
}

/// What is made, empty, at a protected path.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Placeholder {
    Folder,
    /// For one in a working tree, `ignored_by` has git's file of local ignore rules, and the path
    /// from the top. Otherwise `git add -A` would commit it.
    File {
        ignored_by: Option<(PathBuf, PathBuf)>,
    },
}

impl Placeholder {
    fn make(&self, path: &Path) -> io::Result<()> {
        let Self::File { ignored_by } = self else { return fs::create_dir_all(path) };
        path.parent().map(fs::create_dir_all).transpose()?;
        File::create_new(path)?;
        // Opening a pipe that a command has put there would block.
        let usable = ignored_by.as_ref().filter(|(rules, _)| rules.is_file() || !exists(rules));
        let Some((rules, name)) = usable else { return Ok(()) };
        let mut rule = String::from("\n/");
        for next in name.to_string_lossy().chars() {
            rule.extend("\\*?[ ".contains(next).then_some('\\').into_iter().chain([next]));
        }
        rules.parent().map(fs::create_dir_all).transpose()?;
        writeln!(File::options().append(true).create(true).open(rules)?, "{rule}")
    }
}

impl Protection {
    pub fn covers(&self, path: &Path) -> bool {
        let read_only = self.pinned.iter().filter(|(_, read_only)| **read_only);
        read_only.map(|(path, _)| path).chain(&self.missing).any(|it| path.starts_with(it))
    }

    /// Runs in the helper, before the command. Returns the paths that are still missing.
    pub fn apply(&self) -> Result<Vec<&Path>> {
        for (path, placeholder) in &self.placeholders {
            // Where this fails, the command cannot make it either.
            let _ = placeholder.make(path);
        }
        for (path, read_only) in &self.pinned {
            mounts::pin(path, *read_only).with_context(|| {
                format!("cannot protect {}, which needs Linux 5.12", path.display())
            })?;
        }
        let missing = self.missing.iter().map(PathBuf::as_path);
        Ok(missing.filter(|path| path.symlink_metadata().is_err()).collect())
    }

    /// Hands this to the sandbox's watcher, which is not woken if it has the same already.
    pub fn publish(&self, lease: &File) -> io::Result<()> {
        let text = serde_json::to_vec(self)?;
        let mut known = vec![0; text.len()];
        if lease.read_exact_at(&mut known, LEASE_OFFSET).is_ok() && known == text {
            return Ok(());
        }
        lease.write_all_at(&text, LEASE_OFFSET)
    }

    /// Reads what was published last, and ignores the rest of a longer text from before.
    pub fn published(mut lease: &File) -> Option<Self> {
        lease.seek(SeekFrom::Start(LEASE_OFFSET)).ok()?;
        Self::deserialize(&mut serde_json::Deserializer::from_reader(BufReader::new(lease))).ok()
    }

    /// Runs in the helper, after the command, and says what has appeared at a missing path. That
    /// stays, since the person or git may have written it. Returns whether the command must fail.
    pub fn report_new(missing: &[&Path]) -> bool {
        let mut has_overstepped = false;
        for path in missing.iter().filter(|path| exists(path)) {
            let is_unread = path.ends_with("config.worktree") && !is_worktree_config_on(path);
            if is_unread || path.ends_with("commondir") {
                set_aside(path);
                has_overstepped = true;
            } else {
                eprintln!(
                    "Note: {} appeared while this command ran. It holds settings that programs \
                     outside the sandbox read, so it is read-only here from now on.",
                    path.display()
                );
            }
        }
        has_overstepped
    }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Neither git nor a person adds `commondir` to a git folder, or a `config.worktree` that is turned
/// off. Either could have the person's git take its config and hooks from the sandbox.
fn set_aside(path: &Path) {
    let mut names = (1_u32..).map(|number| path.with_added_extension(format!("blocked-{number}")));
    let aside = names.find(|name| !exists(name)).unwrap_or_default();
    let outcome = match fs::rename(path, &aside) {
        Ok(()) => format!("what the command put there is now {}", aside.display()),
        Err(error) => format!("the command made it, and it cannot be moved: {error}"),
    };
    eprintln!("{} is read-only in the sandbox; {outcome}", path.display());
}
