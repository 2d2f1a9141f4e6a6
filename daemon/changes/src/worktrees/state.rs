//! What is known of one subagent's worktree.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use hermes_home::worktree::WorktreeBounds;
use hermes_proto::ids::{AgentId, SessionId};
use serde::{Deserialize, Serialize};

use super::git_settings::GitUser;
use super::ignored::CopiedFiles;
use super::store::{FileTree, WorkingTree};
use crate::disk::StoredPath;
use crate::list_paths;
use crate::repository::Repository;

/// This file beside a checkout holds the ignore rules that it was made with.
pub const EXCLUDES: &str = ".excludes";

/// The saved state of one subagent's worktree. It is stored, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Worktree {
    pub id: AgentId,
    pub session: SessionId,
    pub repository: Repository,
    #[serde(default)]
    pub user: GitUser,
    pub bounds: WorktreeBounds,
    /// The worktrees that it was made within, the nearest first.
    pub within: Vec<AgentId>,
    pub base: FileTree,
    /// These were its files when they were last looked at.
    pub result: FileTree,
    /// The files in which `result` has uncommitted changes from the start that its folder has lost.
    #[serde(default)]
    pub put_back: Vec<StoredPath>,
    /// What `.worktreeinclude` brought, which is never merged.
    pub included: Vec<StoredPath>,
    /// The ignored files of its parent that it got copies of, which are never merged.
    #[serde(default)]
    pub copied: CopiedFiles,
    /// The files that were too large for `base`, and were copied as they were.
    #[serde(default)]
    pub large_files: BTreeMap<StoredPath, Fingerprint>,
    /// The work that it reconciles, with the result that each had then.
    pub replaces: Vec<(AgentId, FileTree)>,
    /// Its folder has been made and not yet removed.
    pub checked_out: bool,
    pub merged: bool,
    /// What it did in the worktrees that it had before this one, the earliest first.
    #[serde(default)]
    pub earlier: Vec<WorktreeRun>,
    /// The name under which its folder went to the trash.
    #[serde(default)]
    pub trashed_as: Option<String>,
    /// The commit that has its work, if it was merged onto a branch and not into the files.
    #[serde(default)]
    pub branch_commit: Option<String>,
}

/// The work of a subagent between two merges.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorktreeRun {
    pub base: FileTree,
    pub result: FileTree,
    pub merged: bool,
}

/// A file's size and time, which a move of the home keeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(u64, std::time::SystemTime);

impl Fingerprint {
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        Some(Self(metadata.len(), metadata.modified().ok()?))
    }
}

impl Worktree {
    /// Whether the checkout in this folder started at a commit of the project, unlike one of format
    /// 1.
    pub fn has_history(folder: &Path) -> bool {
        folder.join(super::leftovers::REFERENCES).exists()
    }

    pub fn working_tree(&self) -> WorkingTree {
        let top = self.bounds.own.clone();
        // A worktree of format 1 has them only in its git folder.
        let rules = [top.with_file_name(EXCLUDES), top.join(".git/info/exclude")];
        let rules = rules.iter().find_map(|path| crate::disk::read(path).ok().flatten());
        WorkingTree {
            git_dir: top.join(".git"),
            name: self.id.to_string(),
            excludes: rules.map(|rules| rules.bytes).unwrap_or_default(),
            excluded_paths: self
                .included
                .iter()
                .chain(self.large_files.keys())
                .chain(self.copied.keys())
                .cloned()
                .collect(),
            base: Some(self.base.clone()),
            overlays: self.bounds.overlays(),
            top,
        }
    }

    /// Returns the number, base and result of each run that a merge of it takes, the present one
    /// last.
    pub fn open_runs(&self) -> impl Iterator<Item = (usize, &FileTree, &FileTree)> {
        let open = self.earlier.iter().enumerate().filter(|(_, run)| !run.merged);
        let open = open.map(|(number, run)| (number, &run.base, &run.result));
        open.chain([(self.earlier.len(), &self.base, &self.result)])
    }

    /// Closes all runs, for the subagent's next worktree, which starts with the work of all of
    /// them.
    pub fn into_runs(self) -> Vec<WorktreeRun> {
        let latest = WorktreeRun { base: self.base, result: self.result, merged: true };
        self.earlier
            .into_iter()
            .map(|run| WorktreeRun { merged: true, ..run })
            .chain([latest])
            .collect()
    }

    /// Counts what it has done so far as a merged run, and goes on from there.
    pub fn close_run(&mut self) {
        let base = std::mem::replace(&mut self.base, self.result.clone());
        self.earlier.push(WorktreeRun { base, result: self.result.clone(), merged: true });
    }

    /// Names the files of its result.
    pub fn version(&self) -> String {
        let modes = self.result.modes.iter().map(|(name, mode)| (name.0.to_string_lossy(), mode));
        let modes = String::from_iter(modes.map(|(name, mode)| format!("\0{mode:o} {name}")));
        format!("{}-{}", self.result.tree, super::store::digest(Path::new(&modes)))
    }

    pub fn is_present(&self) -> bool {
        self.checked_out && self.bounds.own.is_dir()
    }

    pub fn has_changes(&self) -> bool {
        self.open_runs().any(|(_, base, result)| !base.has_same_files(result))
            || self.check_mergeable().is_err()
    }

    /// Fails if it has changed files that no merge can take.
    pub fn check_mergeable(&self) -> Result<()> {
        let own = &self.bounds.own;
        let is_changed = |(name, then): &(&StoredPath, &Fingerprint)| {
            Fingerprint::of(&own.join(&name.0)).is_some_and(|now| now != **then)
        };
        let changed = self.large_files.iter().filter(is_changed).map(|(name, _)| name);
        let lost = Vec::from_iter(self.result.left_out.iter().chain(changed).map(|name| &name.0));
        if self.is_present() && !lost.is_empty() {
            bail!(
                "{} has files that are too large, unreadable or in a repository of their own: {}; \
                 move them out of {} first",
                self.id,
                list_paths(lost, Path::new("")),
                own.display()
            );
        }
        Ok(())
    }
}
