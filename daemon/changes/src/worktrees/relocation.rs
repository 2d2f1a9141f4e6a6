//! Following a home that has been renamed, moved or imported, since its worktrees name its old
//! place.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_home::worktree::{BOUNDS_FILE, WorktreeBounds};
use hermes_proto::ids::AgentId;

use super::Worktrees;
use crate::{disk, git};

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
    /// Returns the folders that have moved, if the home has. A project that moved together with it
    /// is followed too.
    pub fn find_relocation(&self) -> Relocation {
        let (mut found, here) = (Relocation::default(), self.layout.worktrees());
        for (_, bounds) in self.saved_bounds() {
            let Some(there) = bounds.folder().parent().filter(|there| *there != here) else {
                continue;
            };
            found.0.insert((there.into(), here.clone()));
            let mut above = there.ancestors().zip(here.ancestors());
            let (old, new) = above
                .find(|(old, new)| old.file_name() != new.file_name())
                .unwrap_or((there, &here));
            let moved = bounds.project.strip_prefix(old).map(|inner| new.join(inner));
            if let Some(project) =
                moved.ok().filter(|project| project.is_dir() && !bounds.project.exists())
            {
                found.0.insert((bounds.project, project));
            }
        }
        found
    }

    /// The bounds files change last, since a start finds by them that this is still to do.
    pub fn relocate(&self, moved: &Relocation) -> Result<()> {
        let update = |bounds: &mut WorktreeBounds| {
            let paths = [&mut bounds.project, &mut bounds.workspace, &mut bounds.objects];
            paths.into_iter().chain(&mut bounds.borrowed).for_each(|path| moved.update(path));
        };
        for mut worktree in self.all()? {
            let old_store = self.store_folder(&worktree.repository);
            let repository = &mut worktree.repository;
            [&mut repository.top, &mut repository.git_dir, &mut repository.common_dir]
                .into_iter()
                .for_each(|path| moved.update(path));
            update(&mut worktree.bounds);
            // Another worktree of the project may have moved it already.
            let _ = std::fs::rename(old_store, self.store_folder(&worktree.repository));
            for inner in worktree.base.submodules.iter().map(|name| &*name.0).chain([Path::new("")])
            {
                let alternates =
                    worktree.bounds.own.join(inner).join(".git/objects/info/alternates");
                let old = disk::read(&alternates).ok().flatten();
                if let Some(new) =
                    old.and_then(|old| moved.apply(git::path(old.bytes.trim_ascii_end())))
                {
                    super::write_new(&alternates, format!("{}\n", new.display()).as_bytes())?;
                }
            }
            self.save(&worktree)?;
        }
        for (id, mut bounds) in self.saved_bounds() {
            let (old, folder) = (bounds.own.clone(), self.layout.worktree(&id));
            if bounds.folder() != folder {
                update(&mut bounds);
                bounds.move_to(&folder);
                bounds.former.retain(|former| *former != bounds.own);
                bounds.former.push(old);
                bounds.has_moved = true;
                disk::save(&folder.join(BOUNDS_FILE), &bounds)?;
            }
        }
        Ok(())
    }

    fn saved_bounds(&self) -> Vec<(AgentId, WorktreeBounds)> {
        let ids = disk::names(&self.layout.worktrees())
            .into_iter()
            .filter(|name| !name.starts_with('.'))
            .map(AgentId::from);
        ids.filter_map(|id| {
            Some((id.clone(), disk::load(&self.layout.worktree(&id).join(BOUNDS_FILE)).ok()??))
        })
        .collect()
    }
}
