//! The uncommitted changes that a worktree starts with. They are somebody else's, so a subagent
//! that has git discard or stash them has not thereby asked for their removal.

use std::collections::BTreeSet;

use anyhow::Result;

use super::state::Worktree;
use super::store::{FileTree, TreeStore};
use super::trees::TreeEntries;
use super::{Converters, GitSettings};
use crate::disk::StoredPath;

/// Puts discarded changes back into the worktree's result, and notes the files in which that made a
/// difference.
pub fn put_back(store: &TreeStore, worktree: Worktree) -> Result<Worktree> {
    let Worktree { bounds, base, result, .. } = &worktree;
    if !bounds.has_discarded() || !Worktree::has_history(bounds.folder()) {
        return Ok(worktree);
    }
    let changed = store.differences(&base.tree, &result.tree)?;
    let start = store.tree_of(bounds.start.commit.as_deref())?;
    let mut committed = store.entries(&start, changed.keys().cloned().collect())?;
    committed.retain(|path, entry| *entry != changed[path][0]);
    let mut restored = TreeEntries::new();
    if !committed.is_empty() {
        let side = |side: usize| {
            let entries = committed.keys().map(|path| (path.clone(), changed[path][side].clone()));
            store.with_entries(None, &entries.collect())
        };
        let trees = [store.with_entries(None, &committed)?, side(0)?, side(1)?];
        let settings = GitSettings::read(&worktree.repository, &worktree.user)?;
        let converters = Converters::new(store, &settings, false, None);
        let merged = converters.on_host()?.merge(trees.each_ref().map(|tree| &**tree), "work")?;
        let conflicts = BTreeSet::from_iter(merged.conflicts);
        restored = store.entries(&merged.tree, committed.into_keys().collect())?;
        // Where it has rewritten the same lines, its version is its work.
        restored.retain(|path, entry| !conflicts.contains(path) && *entry != changed[path][1]);
    }
    let put_back = Vec::from_iter(restored.keys().cloned().map(StoredPath));
    let mut modes = result.modes.clone();
    modes.extend(put_back.iter().filter_map(|name| Some((name.clone(), *base.modes.get(name)?))));
    let tree = store.with_entries(Some(&result.tree), &restored)?;
    let result = FileTree { tree, modes, ..result.clone() };
    Ok(Worktree { result, put_back, ..worktree })
}
