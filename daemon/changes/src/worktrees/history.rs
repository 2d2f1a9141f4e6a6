//! Keeping the history that worktrees borrow, so that it outlives a `git gc` of the project.
//!
//! A copy is a folder of hard links to a repository's object files, and takes no room until git
//! deletes those. New worktrees share a copy for as long as the repository has all that is in it.
//! No file is ever taken out of one, since git does not store again an object that it finds there.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use hermes_home::create_private_dir;
use hermes_home::worktree::{BOUNDS_FILE, WorktreeBounds};
use hermes_sys::sync::lock;

use super::store::{TreeStore, digest};
use super::{Worktree, Worktrees};
use crate::disk::{self, AnchoredPath, OpenFolder};
use crate::git;
use crate::layout::{HISTORY, StorageLayout};
use crate::repository::Repository;

/// This much is copied of files that cannot be linked, as from another file system.
const MAX_COPIED_BYTES: u64 = 1 << 30;

/// Returns a folder of objects that has the repository's present ones.
pub fn keep(layout: &StorageLayout, repository: &Repository) -> Result<PathBuf> {
    // Worktrees that start together would each make a copy.
    static KEEPING: Mutex<()> = Mutex::new(());
    let _guard = lock(&KEEPING);
    let (objects, prefix) = (repository.objects(), digest(&repository.common_dir));
    let names = disk::names(&layout.history()).into_iter().filter(|name| name.starts_with(&prefix));
    let copies = Vec::from_iter(names.map(|name| layout.history().join(name).join("objects")));
    let files = object_files(&objects);
    let mut listed = copies.iter().map(|copy| (copy.clone(), object_files(copy)));
    let (copy, held) = listed.find(|(_, held)| held.is_subset(&files)).unwrap_or_else(|| {
        let name = format!("{prefix}-{:08x}", fastrand::u32(..));
        (layout.history().join(name).join("objects"), BTreeSet::new())
    });
    create_private_dir(&copy)?;
    let mut unlinked = Vec::new();
    for name in files.difference(&held) {
        // A sandbox may have put anything there.
        let Ok(source) = AnchoredPath::find(&objects.join(name)) else { continue };
        let Some(found) = source.path.symlink_metadata().ok().filter(|it| it.is_file()) else {
            continue;
        };
        let target = copy.join(name);
        fs::create_dir_all(target.parent().unwrap_or(&copy))?;
        let mut sources =
            [source.path.clone()].into_iter().chain(copies.iter().map(|it| it.join(name)));
        if !sources.any(|source| fs::hard_link(source, &target).is_ok()) {
            unlinked.push((found.len(), name));
        }
    }
    if !unlinked.is_empty() {
        copy_smallest(&objects, &copy, unlinked)
            .unwrap_or_else(|error| tracing::warn!("cannot copy the history: {error:#}"));
    }
    Ok(copy)
}

/// The smallest files hold the latest commits, which are the likeliest to be rewritten.
fn copy_smallest(from: &Path, to: &Path, mut files: Vec<(u64, &PathBuf)>) -> Result<()> {
    let (mut total, unfinished) = (disk::size(to), to.join("unfinished"));
    files.sort_unstable();
    for (size, name) in files {
        total += size;
        if total > MAX_COPIED_BYTES {
            break;
        }
        disk::remove(&unfinished)?;
        disk::copy(&from.join(name), &unfinished)?;
        // Git reads packs first, so one that a power cut has torn would hide good objects.
        if name.starts_with("pack") {
            disk::open(&unfinished)?.sync_all()?;
        }
        fs::rename(&unfinished, to.join(name))?;
    }
    Ok(())
}

/// Lists the loose objects and the packs in a folder of objects.
fn object_files(objects: &Path) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    for folder in disk::names(objects) {
        let Ok(open) = OpenFolder::open(&objects.join(&folder)) else { continue };
        let is_wanted = |name: &String| match &*folder {
            "pack" => {
                !name.starts_with('.') && [".pack", ".idx"].iter().any(|end| name.ends_with(end))
            }
            _ => git::is_id(&format!("{folder}{name}")),
        };
        let names = disk::names(&open.join(".")).into_iter().filter(is_wanted);
        files.extend(names.map(|name| Path::new(&folder).join(name)));
    }
    files
}

/// Returns the copies that a worktree borrows from, that of the project before its submodules'.
fn copies_of(bounds: &WorktreeBounds) -> impl Iterator<Item = &Path> {
    let folders = bounds.borrowed.iter().filter_map(|objects| objects.parent());
    folders.filter(|copy| copy.parent().is_some_and(|above| above.ends_with(HISTORY)))
}

impl TreeStore {
    /// Takes in what a worktree's start and trees need of the objects that the project has pruned.
    pub fn restore_pruned(&self, worktree: &Worktree) -> Result<()> {
        let Some(copy) = copies_of(&worktree.bounds).next() else { return Ok(()) };
        if object_files(&copy.join("objects")).is_subset(&object_files(&self.repository.objects()))
        {
            return Ok(());
        }
        let head = self.repository.head()?.map(|head| format!("^{head}\n")).unwrap_or_default();
        let trees = worktree.open_runs().flat_map(|(_, base, result)| [&base.tree, &result.tree]);
        for id in worktree.bounds.start.commit.iter().chain(trees).filter(|id| git::is_id(id)) {
            let revisions = format!("{id}\n{head}");
            let check = self.history_git()?.args(["rev-list", "--objects", "--quiet", "--stdin"]);
            if check.run_with_input(revisions.as_bytes()).is_err() {
                // Whatever needs an object that is still missing says so itself.
                self.import(copy, &revisions).unwrap_or_else(|error| tracing::debug!("{error:#}"));
            }
        }
        Ok(())
    }
}

impl Worktrees {
    /// Lists the copies that no worktree with unmerged work borrows from, in the trash or not.
    pub fn unused_history(&self) -> Result<Vec<PathBuf>> {
        let mut names = disk::names(&self.layout.history());
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let unmerged = self.all()?.into_iter().filter(|it| !it.merged).map(|it| it.bounds);
        let trashed = self.trash.with_leftovers();
        let trashed = trashed.filter_map(|it| disk::load(&it.join(BOUNDS_FILE)).ok().flatten());
        for bounds in unmerged.chain(trashed) {
            // Only the name is compared, since the home may have moved.
            names.retain(|name| !copies_of(&bounds).any(|copy| copy.ends_with(name)));
        }
        Ok(names.into_iter().map(|name| self.layout.history().join(name)).collect())
    }
}
