//! Putting the work of worktrees onto the files of a working tree.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use super::attributes::{Converters, MergedTree};
use super::state::Worktree;
use super::store::FileTree;
use super::trees::{TreeEntries, TreeEntry};

/// Files with conflict markers in them, and the paths that conflict.
pub type CombinedTree = (FileTree, BTreeSet<PathBuf>);

impl Converters<'_> {
    /// Returns `onto` with the work of each worktree.
    pub fn combine_all(&self, onto: &FileTree, all: &[Worktree]) -> Result<CombinedTree> {
        let (mut combined, mut conflicts) = (onto.clone(), BTreeSet::new());
        for worktree in all {
            for (_, base, result) in worktree.open_runs() {
                let merged =
                    self.combine(&base.tree, &combined.tree, &result.tree, worktree.id.as_str())?;
                combined.tree = merged.tree;
                conflicts.extend(merged.conflicts);
                for name in base.modes.keys().chain(result.modes.keys()) {
                    match result.modes.get(name) {
                        mode if mode == base.modes.get(name) => {}
                        Some(mode) => _ = combined.modes.insert(name.clone(), *mode),
                        None => _ = combined.modes.remove(name),
                    }
                }
            }
        }
        Ok((combined, conflicts))
    }

    /// Contents are merged first, by their attributes. A second merge then decides where the files
    /// go.
    fn combine(&self, base: &str, ours: &str, theirs: &str, label: &str) -> Result<MergedTree> {
        let (mut trees, mut conflicts) = ([ours.to_owned(), theirs.to_owned()], Vec::new());
        let (mut olds, mut news) = (TreeEntries::new(), TreeEntries::new());
        for (path, [old, new]) in self.store.differences(base, theirs)? {
            if is_file(&new) && (old.is_none() || is_file(&old)) {
                olds.insert(path.clone(), old);
                news.insert(path, new);
            }
        }
        let paths = BTreeSet::from_iter(news.keys().cloned());
        if !paths.is_empty() && self.apply_to(&[ours, theirs], &paths)? {
            let mut present = self.store.entries(ours, paths.clone())?;
            present.retain(|path, entry| is_file(entry) && *entry != olds[path]);
            let changed_by_both = BTreeSet::from_iter(present.keys().cloned());
            let converter = match changed_by_both.is_empty() {
                true => self.on_host()?,
                false => self.choose(&[ours], &changed_by_both)?,
            };
            let committed = self.store.tree_of(self.store.repository.head()?.as_deref())?;
            let committed = self.store.entries(&committed, paths.clone())?;
            converter.use_attributes_of(theirs, &paths)?;
            let mut stored = converter.clean(&news, &committed)?;
            if !changed_by_both.is_empty() {
                let shared = |entries: &TreeEntries| {
                    TreeEntries::from_iter(
                        changed_by_both.iter().map(|path| (path.clone(), entries[path].clone())),
                    )
                };
                let sides = [
                    converter.clean(&shared(&olds), &committed)?,
                    converter.clean(&present, &committed)?,
                    shared(&stored),
                ];
                let [base, mine, other] = sides.map(|side| self.store.with_entries(None, &side));
                converter.use_attributes_of(ours, &changed_by_both)?;
                let merged = converter.merge([&base?, &mine?, &other?], label)?;
                stored.extend(self.store.entries(&merged.tree, changed_by_both.clone())?);
                conflicts = merged.conflicts;
                converter.use_attributes_of(theirs, &paths)?;
            }
            let mut settled = converter.smudge(&stored)?;
            trees[1] = self.store.with_entries(
                Some(theirs),
                &TreeEntries::from_iter(
                    settled.clone().into_iter().filter(|(path, entry)| *entry != news[path]),
                ),
            )?;
            settled.retain(|path, _| changed_by_both.contains(path));
            trees[0] = self.store.with_entries(Some(ours), &settled)?;
        }
        let [ours, theirs] = trees;
        if base == theirs || base == ours {
            return Ok(MergedTree { tree: if base == theirs { ours } else { theirs }, conflicts });
        }
        let merged = self.on_host()?.merge([base, &ours, &theirs], label)?;
        Ok(MergedTree { conflicts: [conflicts, merged.conflicts].concat(), ..merged })
    }
}

fn is_file(entry: &Option<TreeEntry>) -> bool {
    entry.as_ref().is_some_and(TreeEntry::is_file)
}
