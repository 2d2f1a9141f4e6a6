//! Following a home that has been renamed, moved or imported, or a project that has been moved,
//! since worktrees name the old place.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hermes_home::worktree::{BOUNDS_FILE, WorktreeBounds};
use hermes_proto::ids::{AgentId, SessionId};

use super::{Worktree, Worktrees};
use crate::disk;
use crate::layout::HISTORY;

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

    fn update_bounds(&self, bounds: &mut WorktreeBounds) {
        let paths = [&mut bounds.project, &mut bounds.workspace, &mut bounds.objects];
        paths.into_iter().chain(&mut bounds.borrowed).for_each(|path| self.update(path));
    }

    /// `top` is where the worktree is now, in its place or in the trash.
    fn update_alternates(&self, worktree: &Worktree, top: &Path) -> Result<()> {
        for inner in worktree.base.submodules.iter().map(|name| &*name.0).chain([Path::new("")]) {
            let alternates = top.join(inner).join(".git/objects/info/alternates");
            let Ok(Some(old)) = disk::read(&alternates) else { continue };
            let moved = |line: &str| self.apply(Path::new(line)).unwrap_or_else(|| line.into());
            let text = String::from_utf8_lossy(&old.bytes);
            let new =
                String::from_iter(text.lines().map(|it| format!("{}\n", moved(it).display())));
            if new != text {
                disk::write_new(&alternates, new.as_bytes())?;
            }
        }
        Ok(())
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
            found.0.insert((there.with_file_name(HISTORY), self.layout.history()));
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
        for mut worktree in self.all()? {
            let old_store = self.store_folder(&worktree.repository);
            let repository = &mut worktree.repository;
            [&mut repository.top, &mut repository.git_dir, &mut repository.common_dir]
                .into_iter()
                .for_each(|path| moved.update(path));
            moved.update_bounds(&mut worktree.bounds);
            // Another worktree of the project may have moved it already.
            let _ = std::fs::rename(old_store, self.store_folder(&worktree.repository));
            if let Some(top) = self.git_dir_of(&worktree).as_deref().and_then(Path::parent) {
                moved.update_alternates(&worktree, top)?;
            }
            self.save(&worktree)?;
        }
        for (id, mut bounds) in self.saved_bounds() {
            let (old, folder) = (bounds.own.clone(), self.layout.worktree(&id));
            if bounds.folder() != folder {
                moved.update_bounds(&mut bounds);
                bounds.move_to(&folder);
                bounds.former.retain(|former| *former != bounds.own);
                bounds.former.push(old);
                bounds.has_moved = true;
                disk::save(&folder.join(BOUNDS_FILE), &bounds)?;
            }
        }
        Ok(())
    }

    /// Has a session's worktrees follow their project to the repository that `folder` is in. It can
    /// be repeated. The caller holds their locks.
    pub fn follow_project(&self, session: &SessionId, folder: &Path) -> Result<()> {
        for mut worktree in self.of_session(session)? {
            let repository = self.repository(folder, worktree.user.trust)?;
            if repository == worktree.repository {
                continue;
            }
            if let Some(commit) = &worktree.bounds.start.commit {
                ensure!(
                    repository.has_commit(commit)?,
                    "{} is another repository: it lacks the commit {commit:.12} that {} began from",
                    repository.top.display(),
                    worktree.id
                );
            }
            // The old store stays whole, for other sessions that have not followed.
            let (old, new) = (self.store_folder(&worktree.repository), self.store(&repository)?);
            link_objects(&old.join("objects"), &new.folder.join("objects"))?;
            let old = std::mem::replace(&mut worktree.repository, repository.clone());
            let moved = Relocation([(old.top, repository.top)].into());
            moved.update_alternates(&worktree, &worktree.bounds.own)?;
            moved.update_bounds(&mut worktree.bounds);
            let file = worktree.bounds.folder().join(BOUNDS_FILE);
            let saved: Option<WorktreeBounds> = disk::load(&file)?;
            if let Some(mut bounds) = saved {
                moved.update_bounds(&mut bounds);
                disk::save(&file, &bounds)?;
            }
            self.save(&worktree)?;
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

/// Gives a store the loose objects and the packs of another.
fn link_objects(from: &Path, to: &Path) -> Result<()> {
    for folder in disk::names(from).into_iter().filter(|name| name != "info") {
        for name in disk::names(&from.join(&folder)) {
            let [old, new] = [from, to].map(|top| top.join(&folder).join(&name));
            if !new.exists() {
                std::fs::create_dir_all(to.join(&folder))?;
                std::fs::hard_link(&old, &new).or_else(|_| std::fs::copy(&old, &new).map(drop))?;
            }
        }
    }
    Ok(())
}
