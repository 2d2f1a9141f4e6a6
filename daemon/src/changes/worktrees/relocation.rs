//! Following a home that has been renamed, moved or imported, since its worktrees name its old place.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_proto::ids::AgentId;

use super::Worktrees;
use crate::changes::{disk, git};
use crate::worktree::{FENCE, Fence};

/// Folders that have moved, each from where and to where.
#[derive(Default)]
pub struct Relocation(pub BTreeSet<(PathBuf, PathBuf)>);

impl Relocation {
    pub fn apply(&self, path: &Path) -> Option<PathBuf> {
        let moved = |(old, new): &(PathBuf, PathBuf)| {
            Some(new.components().chain(path.strip_prefix(old).ok()?.components()).collect())
        };
        self.0.iter().find_map(moved)
    }

    fn update(&self, path: &mut PathBuf) {
        *path = self.apply(path).unwrap_or_else(|| path.clone());
    }
}

impl Worktrees {
    /// Empty if the home is where it was. A project that moved together with it is followed too.
    pub fn find_relocation(&self) -> Relocation {
        let (mut found, here) = (Relocation::default(), self.layout.worktrees());
        for (_, fence) in self.fences() {
            let Some(there) = fence.folder().parent().filter(|there| *there != here) else {
                continue;
            };
            found.0.insert((there.into(), here.clone()));
            let mut above = there.ancestors().zip(here.ancestors());
            let (old, new) = above
                .find(|(old, new)| old.file_name() != new.file_name())
                .unwrap_or((there, &here));
            let moved = fence.project.strip_prefix(old).map(|inner| new.join(inner));
            if let Some(project) =
                moved.ok().filter(|project| project.is_dir() && !fence.project.exists())
            {
                found.0.insert((fence.project, project));
            }
        }
        found
    }

    /// The fences change last, since a start finds by them that this is still to do.
    pub fn relocate(&self, moved: &Relocation) -> Result<()> {
        let update = |fence: &mut Fence| {
            let paths = [&mut fence.project, &mut fence.workspace, &mut fence.objects];
            paths.into_iter().chain(&mut fence.borrowed).for_each(|path| moved.update(path));
        };
        for mut worktree in self.all()? {
            let old_store = self.store_folder(&worktree.repository);
            let repository = &mut worktree.repository;
            [&mut repository.top, &mut repository.git_dir, &mut repository.common_dir]
                .into_iter()
                .for_each(|path| moved.update(path));
            update(&mut worktree.fence);
            // Another worktree of the project may have moved it already.
            let _ = std::fs::rename(old_store, self.store_folder(&worktree.repository));
            for inner in worktree.base.submodules.iter().map(|name| &*name.0).chain([Path::new("")])
            {
                let alternates =
                    worktree.fence.own.join(inner).join(".git/objects/info/alternates");
                let old = disk::read(&alternates).ok().flatten();
                if let Some(new) =
                    old.and_then(|old| moved.apply(git::path(old.bytes.trim_ascii_end())))
                {
                    super::write_new(&alternates, format!("{}\n", new.display()).as_bytes())?;
                }
            }
            self.save(&worktree)?;
        }
        for (id, mut fence) in self.fences() {
            let (old, folder) = (fence.own.clone(), self.layout.worktree(&id));
            if fence.folder() != folder {
                update(&mut fence);
                fence.move_to(&folder);
                fence.former.retain(|former| *former != fence.own);
                fence.former.push(old);
                fence.has_moved = true;
                disk::save(&folder.join(FENCE), &fence)?;
            }
        }
        Ok(())
    }

    fn fences(&self) -> Vec<(AgentId, Fence)> {
        let ids = disk::names(&self.layout.worktrees())
            .into_iter()
            .filter(|name| !name.starts_with('.'))
            .map(AgentId::from);
        ids.filter_map(|id| {
            Some((id.clone(), disk::load(&self.layout.worktree(&id).join(FENCE)).ok()??))
        })
        .collect()
    }
}
