//! Whose work is behind the conflicts of a merge, and whose can land all the same.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::Merged;

use crate::worktrees::{CombinedTree, FileTree, TreeStore, Worktree};
use crate::{SessionAgents, display_path};

/// Combines the work once more, passing over each that does not fit and those that come `after` it.
pub fn attribute(
    store: &TreeStore,
    family: &SessionAgents,
    (onto, worktrees): (&FileTree, &[Worktree]),
    combine: &dyn Fn(&FileTree, &[Worktree]) -> Result<CombinedTree>,
    outcome: &mut Merged,
) -> Result<()> {
    let mut files = onto.clone();
    let (mut fitting, mut passed) = (Vec::<(&Worktree, BTreeSet<PathBuf>)>::new(), Vec::new());
    for worktree in worktrees {
        let id = &worktree.id;
        if family.spec(id)?.after.iter().any(|earlier| passed.contains(earlier)) {
            passed.push(id.clone());
            continue;
        }
        let (next, conflicts) = combine(&files, std::slice::from_ref(worktree))?;
        if conflicts.is_empty() {
            fitting.push((
                worktree,
                store.differences(&files.tree, &next.tree)?.into_keys().collect(),
            ));
            files = next;
            continue;
        }
        let mut blame = |path: &PathBuf, id: &AgentId| {
            let ids = outcome.conflicting.entry(display_path(path, Path::new(""))).or_default();
            if !ids.contains(id) {
                ids.push(id.clone());
            }
        };
        for (other, changed) in
            fitting.iter().filter(|(_, changed)| !changed.is_disjoint(&conflicts))
        {
            let between = combine(onto, &[(*other).clone(), worktree.clone()])?.1;
            let both =
                conflicts.iter().filter(|path| changed.contains(*path) && between.contains(*path));
            both.for_each(|path| blame(path, &other.id));
        }
        conflicts.iter().for_each(|path| blame(path, id));
        passed.push(id.clone());
    }
    outcome.mergeable = fitting.iter().map(|(worktree, _)| worktree.id.clone()).collect();
    Ok(())
}
