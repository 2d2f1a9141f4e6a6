//! Whose work is behind the conflicts of a merge, and whose can land all the same.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::Merged;

use super::merge::Combination;
use super::shown;
use super::worktrees::{Worktree, combine_all};

/// Combines the work once more, passing over each that does not fit and those that come `after` it.
pub fn attribute(
    Combination { store, onto, worktrees, .. }: &Combination,
    after: &HashMap<AgentId, Vec<AgentId>>,
    mut outcome: Merged,
) -> Result<Merged> {
    let (mut files, top) = (onto.clone(), Path::new(""));
    let (mut fitting, mut passed) = (Vec::<(&Worktree, BTreeSet<_>)>::new(), Vec::new());
    for worktree in worktrees {
        let (id, alone) = (&worktree.id, std::slice::from_ref(worktree));
        if after.get(id).into_iter().flatten().any(|earlier| passed.contains(earlier)) {
            passed.push(id.clone());
            continue;
        }
        let (next, conflicts) = combine_all(store, &files, alone)?;
        if conflicts.is_empty() {
            let edits = store.compare(&files, &next, top)?;
            fitting.push((worktree, edits.into_iter().map(|edit| edit.path).collect()));
            files = next;
            continue;
        }
        let mut blame = |name, id: &AgentId| {
            let ids = outcome.conflicting.entry(shown(name, top)).or_default();
            if !ids.contains(id) {
                ids.push(id.clone());
            }
        };
        for (other, changed) in &fitting {
            if conflicts.iter().any(|name| changed.contains(name)) {
                let between = combine_all(store, onto, &[(*other).clone(), worktree.clone()])?.1;
                let both = conflicts.iter().filter(|n| changed.contains(n) && between.contains(n));
                both.for_each(|name| blame(name, &other.id));
            }
        }
        conflicts.iter().for_each(|name| blame(name, id));
        passed.push(id.clone());
    }
    outcome.mergeable = fitting.iter().map(|(worktree, _)| worktree.id.clone()).collect();
    Ok(outcome)
}
