//! Protecting git's records of the worktrees that the person adds while a sandbox runs. It cannot
//! see their files, so its `git worktree prune` would take them for deleted.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use hermes_sys::confine::mounts::{self, is_on_writable_mount};
use hermes_sys::entry_watch::EntryWatcher;
use serde::{Deserialize, Serialize};

use crate::files::open_unfollowed;

const MAX_PATH_BYTES: u64 = 4096;

/// A record's folder, and the path of its worktree's `.git` file.
type Record = (PathBuf, PathBuf);

/// Where a repository records its linked worktrees.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WorktreeRecords {
    pub common_dir: PathBuf,
    /// These are the session's own worktree and record, and the paths that the config opens.
    pub kept_writable: Vec<PathBuf>,
}

impl WorktreeRecords {
    /// Runs among the sandbox's mounts. Returns the records of the worktrees that the sandbox can
    /// have made. Those stay `removable`, since git removes a worktree's files before its record.
    pub fn pin_new(
        &self,
        watcher: &mut EntryWatcher,
        removable: &BTreeSet<Record>,
    ) -> BTreeSet<Record> {
        let all = self.common_dir.join("worktrees");
        watcher.watch_name(&all);
        watcher.watch_entries(&all);
        let mut still_removable = BTreeSet::new();
        let folders = fs::read_dir(&all).into_iter().flatten().flatten().map(|it| it.path());
        for folder in folders.filter(|it| is_on_writable_mount(it) && !self.is_kept(it)) {
            watcher.watch_entries(&folder);
            // Git locks a record until the worktree is complete, and prunes none that is locked.
            let is_locked = folder.join("locked").exists();
            let Some(git_file) = git_file_of(&folder) else { continue };
            let top = git_file.parent().and_then(|it| it.canonicalize().ok());
            let top = top.filter(|it| is_on_writable_mount(it));
            let in_git_folder = top.as_ref().filter(|it| it.starts_with(&self.common_dir));
            let is_removable = top.is_some() && in_git_folder.is_none() && git_file.exists();
            let record = (folder, git_file);
            if is_removable || removable.contains(&record) {
                still_removable.insert(record);
            } else if top.is_none() || !is_locked {
                self.pin(&record.0);
                if let Some(top) = in_git_folder.filter(|it| !self.is_kept(it)) {
                    self.pin(top);
                }
            }
        }
        still_removable
    }

    fn is_kept(&self, folder: &Path) -> bool {
        self.kept_writable.iter().any(|kept| kept.starts_with(folder))
    }

    /// Makes a folder read-only, and keeps those above it in their place.
    fn pin(&self, folder: &Path) {
        let way = folder.ancestors().take_while(|it| *it != self.common_dir.as_path());
        for path in Vec::from_iter(way).into_iter().rev() {
            let _ = mounts::pin(path, path == folder);
        }
    }
}

/// Returns `None` until git has written the whole path.
fn git_file_of(record: &Path) -> Option<PathBuf> {
    let (file, mut text) = (open_unfollowed(&record.join("gitdir")).ok()?, Vec::new());
    file.take(MAX_PATH_BYTES).read_to_end(&mut text).ok()?;
    let text = String::from_utf8_lossy(&text);
    Some(record.join(text.strip_suffix('\n')?))
}
