//! Starting a worktree from the work of another session, which may be another profile's. That
//! profile's files are only read.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::{StartingWork, WorkUsage};

use super::{Converters, FileTree, TreeStore, Worktree, Worktrees};
use crate::layout::StorageLayout;
use crate::{git, list_paths};

/// The worktrees that a new one starts from, whose trees are now in its store.
#[derive(Default)]
pub struct StartingTrees {
    /// Each comes with whether it may be left out if it conflicts.
    built_on: Vec<(Worktree, bool)>,
    copied: Option<Worktree>,
    pub continued: Option<Worktree>,
}

impl Worktrees {
    pub fn starting_work(&self, store: &TreeStore, all: &[StartingWork]) -> Result<StartingTrees> {
        let mut found = StartingTrees::default();
        for StartingWork { worker, usage } in all {
            let ids = [worker.session_id.as_str(), worker.subagent_id.as_str()];
            ensure!(ids.iter().all(|id| !id.contains(['/', '.'])), "`starts_from` has a bad id");
            let Ok(home) = self.layout.home.existing_profile(&worker.profile) else { continue };
            let other = Worktrees::new(&StorageLayout::of(&home)?);
            let Some(source) = other.get(&worker.session_id, &worker.subagent_id)? else {
                continue;
            };
            let is_wanted = match (usage, &source.branch_commit) {
                (WorkUsage::BuildOn, _) if source.repository.top != store.repository.top => false,
                (WorkUsage::BuildOn, Some(commit)) if source.merged => !store.head_has(commit)?,
                _ => !source.merged,
            };
            if !is_wanted {
                continue;
            }
            store.restore_pruned(&source)?;
            let trees = source.open_runs().flat_map(|(_, base, result)| [base, result]);
            let trees = String::from_iter(trees.map(|files| format!("{}\n", files.tree)));
            store.take_objects(&other.store_folder(&source.repository), &trees)?;
            match usage {
                WorkUsage::BuildOn => {
                    let is_optional = source.merged;
                    found.built_on.push((source, is_optional));
                }
                WorkUsage::Continue => found.continued = Some(source),
                WorkUsage::Copy => found.copied = Some(source),
            }
        }
        Ok(found)
    }
}

impl StartingTrees {
    /// The folder of the worktree that is copied.
    pub fn original(&self) -> Option<PathBuf> {
        self.copied.as_ref().map(|source| source.bounds.own.clone())
    }

    /// Returns the files to start from, and whose work is in them with the files that each changed.
    pub fn base(
        &self,
        store: &TreeStore,
        converters: &Converters<'_>,
        mut base: FileTree,
    ) -> Result<(FileTree, Vec<(AgentId, String)>)> {
        let top = Path::new("");
        let described = |source: &Worktree| {
            let edits = store.compare(&source.base, &source.result, top)?;
            anyhow::Ok((source.id.clone(), list_paths(edits.iter().map(|edit| &edit.path), top)))
        };
        if let Some(source) = &self.copied {
            let files = FileTree { left_out: base.left_out, ..source.result.clone() };
            return Ok((files, vec![described(source)?]));
        }
        let mut inherited = Vec::new();
        for (source, is_optional) in &self.built_on {
            let (combined, conflicts) =
                converters.combine_all(&base, std::slice::from_ref(source))?;
            if conflicts.is_empty() {
                base = combined;
                inherited.push(described(source)?);
                continue;
            }
            ensure!(
                *is_optional,
                "the work of {}, which it builds on, conflicts in {}; land or discard that first",
                source.id,
                list_paths(&conflicts, top)
            );
        }
        Ok((base, inherited))
    }
}

impl TreeStore {
    /// Copies from another store the objects of these trees that the repository does not have.
    fn take_objects(&self, other: &Path, trees: &str) -> Result<()> {
        if other == self.folder {
            return Ok(());
        }
        let pack = tempfile::NamedTempFile::new_in(&self.folder)?;
        let git = self.history_git()?.env("GIT_OBJECT_DIRECTORY", other.join("objects"));
        git.with_objects(&self.repository.objects())
            .args([
                "pack-objects",
                "--quiet",
                "--revs",
                "--missing=allow-any",
                "--local",
                "--stdout",
            ])
            .printing_to(pack.reopen()?)
            .run_with_input(trees.as_bytes())?;
        self.git()?.slow().reading(pack.reopen()?).args(["unpack-objects", "-q"]).run().map(drop)
    }

    fn head_has(&self, commit: &str) -> Result<bool> {
        let Some(head) = self.repository.head()?.filter(|_| git::is_id(commit)) else {
            return Ok(false);
        };
        let git = self.history_git()?.args(["merge-base", "--is-ancestor", commit, &head]);
        Ok(git.output(&[])?.status.success())
    }
}
