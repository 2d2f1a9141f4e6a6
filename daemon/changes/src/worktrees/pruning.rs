//! Keeping the object stores of worktrees within their size limit.

use std::collections::BTreeSet;

use anyhow::Result;
use hermes_sys::sync::lock;

use super::store::{PROJECT, forget_index};
use super::{STORES, Worktree, Worktrees};
use crate::disk;
use crate::git::Git;

impl Worktrees {
    pub fn size_of_stores(&self) -> u64 {
        disk::size(&self.layout.join(STORES))
    }

    /// A store is only a cache, but for the trees of worktrees. If these take more than
    /// `size_limit`, those of merged work go too, which an undo then no longer makes unmerged. No
    /// store may be in use.
    pub fn shrink_stores(&self, size_limit: u64) -> Result<()> {
        lock(&self.start_trees).clear();
        self.prune_stores()?;
        if self.size_of_stores() > size_limit {
            self.all()?
                .iter()
                .filter(|worktree| worktree.merged)
                .try_for_each(|worktree| self.remove(worktree))?;
            self.prune_stores()?;
        }
        Ok(())
    }

    fn prune_stores(&self) -> Result<()> {
        let all = self.all()?;
        for name in disk::names(&self.layout.join(STORES)) {
            let folder = self.layout.join(STORES).join(name);
            let here =
                all.iter().filter(|worktree| self.store_folder(&worktree.repository) == folder);
            let trees = BTreeSet::from_iter(here.clone().flat_map(
                |Worktree { base, result, replaces, earlier, .. }| {
                    let runs = earlier.iter().flat_map(|run| [&run.base, &run.result]);
                    replaces
                        .iter()
                        .map(|(_, result)| result)
                        .chain([base, result])
                        .chain(runs)
                        .map(|files| &files.tree)
                },
            ));
            if trees.is_empty() {
                disk::remove_tree(&folder)?;
                continue;
            }
            // These may name objects that are about to go.
            here.map(|worktree| worktree.id.as_str())
                .chain([PROJECT])
                .for_each(|name| forget_index(&folder, name));
            let pruned =
                Git::new(&folder)?.slow().args(["prune", "--expire=now"]).args(trees).run();
            pruned.map(drop).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
        Ok(())
    }
}
