//! Files that git is told to leave alone, as those outside a sparse checkout are.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::state::Worktree;
use super::store::{FileTree, TreeStore};
use super::trees::TreeEntries;
use crate::git;

impl TreeStore {
    /// Returns the files that the index in `git_dir` marks as `skip-worktree` or
    /// `assume-unchanged`.
    pub fn skipped(&self, top: &Path, git_dir: &Path) -> Result<BTreeSet<PathBuf>> {
        let output = self.ls_files(top, git_dir, b"", &["-v"])?;
        let marked = git::split_nul(&output)
            .filter(|item| item.len() > 2 && (item[0] == b'S' || item[0].is_ascii_lowercase()));
        Ok(marked.map(|item| git::path(&item[2..]).to_owned()).collect())
    }
}

/// A subagent that widens or narrows its sparse checkout has thereby changed no file.
pub fn without_cone_changes(
    store: &TreeStore,
    worktree: &Worktree,
    result: FileTree,
) -> Result<FileTree> {
    let (top, git_dir) = (&worktree.bounds.own, worktree.bounds.own.join(".git"));
    if !git_dir.join("info/sparse-checkout").exists() {
        return Ok(result);
    }
    let differences = store.differences(&worktree.base.tree, &result.tree)?;
    let (skipped, start) =
        (store.skipped(top, &git_dir)?, store.tree_of(worktree.bounds.start.commit.as_deref())?);
    let committed = store.entries(&start, differences.keys().cloned().collect())?;
    let unchanged = differences.into_iter().filter(|(path, [old, new])| match (old, new) {
        (Some(_), None) => skipped.contains(path),
        (None, Some(_)) => *new == committed[path],
        _ => false,
    });
    let restored = TreeEntries::from_iter(unchanged.map(|(path, [old, _])| (path, old)));
    Ok(FileTree { tree: store.with_entries(Some(&result.tree), &restored)?, ..result })
}
