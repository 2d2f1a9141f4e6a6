//! What is known of one subagent's worktree.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use hermes_home::worktree::WorktreeBounds;
use hermes_proto::ids::{AgentId, SessionId};
use serde::{Deserialize, Serialize};

use super::git_settings::GitUser;
use super::store::{FileTree, WorkingTree};
use crate::disk::Name;
use crate::listed;
use crate::repository::Repository;

/// Beside a checkout: the ignore rules that it was made with.
pub const EXCLUDES: &str = ".excludes";

/// A stored format: a new field needs a default.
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
    /// Its files when they were last looked at.
    pub result: FileTree,
    /// The files in which `result` has uncommitted changes from the start that its folder has lost.
    #[serde(default)]
    pub put_back: Vec<Name>,
    /// What `.worktreeinclude` brought, which is never merged.
    pub included: Vec<Name>,
    /// The files that were too large for `base`, and were copied as they were.
    #[serde(default)]
    pub large_files: BTreeMap<Name, Fingerprint>,
    /// The work that it reconciles, with the result that each had then.
    pub replaces: Vec<(AgentId, FileTree)>,
    /// Its folder is there.
    pub checked_out: bool,
    pub merged: bool,
    /// What it did in the worktrees that it had before this one, the earliest first.
    #[serde(default)]
    pub earlier: Vec<Run>,
    /// The name under which its folder went to the trash.
    #[serde(default)]
    pub trashed_as: Option<String>,
}

/// The work of a subagent between two merges.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub base: FileTree,
    pub result: FileTree,
    pub merged: bool,
}

/// A file's size and time, which a move of the home keeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(u64, std::time::SystemTime);

impl Fingerprint {
    pub fn of(path: &Path) -> Option<Self> {
        let about = path.symlink_metadata().ok()?;
        Some(Self(about.len(), about.modified().ok()?))
    }
}

impl Worktree {
    /// Whether the checkout in this folder started at a commit of the project, unlike one of format 1.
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
            foreign: self.included.iter().chain(self.large_files.keys()).cloned().collect(),
            base: Some(self.base.clone()),
            top,
        }
    }

    /// The number, base and result of each run that a merge of it takes, the present one last.
    pub fn open_runs(&self) -> impl Iterator<Item = (usize, &FileTree, &FileTree)> {
        let open = self.earlier.iter().enumerate().filter(|(_, run)| !run.merged);
        let open = open.map(|(number, run)| (number, &run.base, &run.result));
        open.chain([(self.earlier.len(), &self.base, &self.result)])
    }

    /// For its next worktree, which starts with the work of all of them.
    pub fn into_runs(self) -> Vec<Run> {
        let latest = Run { base: self.base, result: self.result, merged: true };
        self.earlier.into_iter().map(|run| Run { merged: true, ..run }).chain([latest]).collect()
    }

    /// Counts what it has done so far as a merged run, and goes on from there.
    pub fn close_run(&mut self) {
        let base = std::mem::replace(&mut self.base, self.result.clone());
        self.earlier.push(Run { base, result: self.result.clone(), merged: true });
    }

    pub fn is_there(&self) -> bool {
        self.checked_out && self.bounds.own.is_dir()
    }

    pub fn has_changes(&self) -> bool {
        self.open_runs().any(|(_, base, result)| !base.has_same_files(result))
            || self.check_whole().is_err()
    }

    /// Fails if it has changed files that no merge can take.
    pub fn check_whole(&self) -> Result<()> {
        let own = &self.bounds.own;
        let is_changed = |(name, then): &(&Name, &Fingerprint)| {
            Fingerprint::of(&own.join(&name.0)).is_some_and(|now| now != **then)
        };
        let changed = self.large_files.iter().filter(is_changed).map(|(name, _)| name);
        let lost = Vec::from_iter(self.result.left_out.iter().chain(changed).map(|name| &name.0));
        if self.is_there() && !lost.is_empty() {
            bail!(
                "{} has files that are too large, unreadable or in a repository of their own: {}; \
                 move them out of {} first",
                self.id,
                listed(lost, Path::new("")),
                own.display()
            );
        }
        Ok(())
    }
}
