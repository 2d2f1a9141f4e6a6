//! Giving a worktree what git ignores in its parent, so that it needs no setup.
//!
//! Dependencies and large folders become layers, which its commands see copy-on-write. A small
//! folder is copied, since a build may want to remove it, which a mount point does not allow.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use hermes_home::worktree::{BOUNDS_FILE, Layer, WorktreeBounds};
use hermes_proto::ids::{AgentId, SessionId};

use super::state::{Fingerprint, Worktree};
use super::store::{FileTree, TreeStore, WorkingTree};
use super::{Worktrees, links};
use crate::disk::{self, OpenFolder, StoredPath};
use crate::git;
use crate::repository::{Repository, RepositoryTrust};
use crate::snapshots::is_cache;

/// Tools make these again at little cost.
const LEFT_OUT: [&str; 5] = ["__pycache__", ".mypy_cache", ".next", ".pytest_cache", ".ruff_cache"];
/// An install puts such files among the sources: `_version.py`, compiled modules, yarn's `.pnp.cjs`.
const GENERATED_CODE: [&str; 5] = ["cjs", "mjs", "node", "py", "so"];
const MAX_COPIED_FILES: usize = 500;
const MAX_COPIED_BYTES: u64 = 16 << 20;
const MAX_GENERATED_BYTES: u64 = 256 << 20;
const MAX_LAYERS: usize = 500;
/// A larger folder is taken to have just changed.
const MAX_DATED_FILES: usize = 200_000;

/// The files that were copied, each as it was then.
pub type CopiedFiles = BTreeMap<StoredPath, Fingerprint>;

impl TreeStore {
    /// Gives a worktree that is in its place the ignored folders of `parent`, and saves its bounds.
    pub fn share_ignored(
        &self,
        parent: &WorkingTree,
        files: &FileTree,
        bounds: &mut WorktreeBounds,
        trust: RepositoryTrust,
    ) -> Result<CopiedFiles> {
        let enclosing = WorktreeBounds::containing(&self.layout.home, &parent.top)?;
        let stored = |path: &Path| path.strip_prefix(self.layout.worktrees()).map(Path::to_owned);
        let mut layers = Vec::new();
        for (layer, written) in enclosing.iter().flat_map(WorktreeBounds::live_layers) {
            let enclosing = [vec![stored(&written)?], layer.enclosing.clone()].concat();
            layers.push(Layer { enclosing, ..layer.clone() });
        }
        let (mut copies, mut room) = (Vec::new(), (MAX_COPIED_FILES, MAX_COPIED_BYTES));
        // A sandbox could make a link in order to be shown what it leads to.
        let linked = |name: &Path| {
            let kept_apart = [&*parent.top, &*bounds.project, &*bounds.own];
            linked_layer(&parent.top, name, &kept_apart).filter(|_| trust == RepositoryTrust::Full)
        };
        let mut room_for_code = MAX_GENERATED_BYTES;
        let (mut environments, mut left_out) = (Vec::new(), Vec::new());
        for name in self.ignored_entries(parent, files)? {
            let source = parent.top.join(&name);
            let Ok(found) = source.symlink_metadata() else { continue };
            if LEFT_OUT.iter().any(|it| name.ends_with(it))
                || layers.iter().any(|it| it.folder == name)
            {
            } else if found.is_symlink() && name.ends_with("node_modules") {
                match linked(&name) {
                    Some(layer) => layers.push(layer),
                    None => copies.push(name),
                }
            } else if found.is_symlink() && links::is_python_environment(&source) {
                environments.push(name);
            } else if found.is_symlink() {
                left_out.extend(name.to_str().map(PathBuf::from));
            } else if !found.is_dir() {
                let is_code = name
                    .extension()
                    .is_some_and(|it| GENERATED_CODE.iter().any(|code| it == *code));
                if is_code && found.is_file() && found.len() <= room_for_code {
                    room_for_code -= found.len();
                    copies.push(name);
                }
            } else if let Some(inner) = list_if_small(&source, &mut room) {
                let _ = OpenFolder::make(&bounds.own.join(&name));
                for name in inner.iter().map(|inner| name.join(inner)) {
                    match linked(&name) {
                        Some(layer) => layers.push(layer),
                        None => copies.push(name),
                    }
                }
            } else if name.to_str().is_some() {
                layers.push(Layer {
                    folder: name,
                    enclosing: enclosing.iter().flat_map(|_| stored(&source)).collect(),
                    from_project: enclosing.is_none(),
                    is_cache: is_cache(&source),
                });
            }
        }
        let own = bounds.own.clone();
        // What is there already was listed in `.worktreeinclude`, or is tracked.
        let is_free = |name: &Path| own.join(name).symlink_metadata().is_err();
        for layer in layers.into_iter().take(MAX_LAYERS) {
            if is_free(&layer.folder) && OpenFolder::make(&own.join(&layer.folder)).is_ok() {
                fs::create_dir_all(bounds.written_to_layer(bounds.layers.len()))?;
                bounds.layers.push(layer);
            }
        }
        let copy = |name: PathBuf| {
            disk::copy(&parent.top.join(&name), &own.join(&name)).ok()?;
            Fingerprint::of(&own.join(&name)).map(|copy| (StoredPath(name), copy))
        };
        let mut copied: CopiedFiles =
            copies.into_iter().filter(|name| is_free(name)).filter_map(copy).collect();
        // An environment's scripts have its real path built in, so it is not shown at another.
        let link = |name: PathBuf| {
            let real = parent.top.join(&name).canonicalize().ok()?;
            let real = real.strip_prefix(&parent.top).map_or(real.clone(), |inner| own.join(inner));
            let place = disk::AnchoredPath::make(&own.join(&name)).ok()?;
            std::os::unix::fs::symlink(real, &place.path).ok()?;
            Fingerprint::of(&own.join(&name)).map(|link| (StoredPath(name), link))
        };
        copied.extend(environments.into_iter().filter_map(link));
        bounds.links.left_out = left_out.into_iter().filter(|name| is_free(name)).collect();
        // A sandbox can write nothing outside, and must not be shown what a link leads to.
        if trust == RepositoryTrust::Full {
            links::add_targets(bounds, self.layout.home.path());
        }
        bounds.mounted = true;
        fs::write(bounds.folder().join(BOUNDS_FILE), serde_json::to_vec(bounds)?)?;
        Ok(copied)
    }

    /// Lists the ignored files and the folders that are ignored as a whole, in submodules too.
    fn ignored_entries(&self, parent: &WorkingTree, files: &FileTree) -> Result<Vec<PathBuf>> {
        let submodules = files.submodules.iter().filter_map(|StoredPath(path)| {
            let found =
                Repository::at(&self.layout, &parent.top.join(path), RepositoryTrust::Confined);
            Some((path.clone(), found.ok()?.git_dir))
        });
        let mut names = BTreeSet::new();
        for (inner, git_dir) in submodules.chain([(PathBuf::new(), parent.git_dir.clone())]) {
            let options = ["--others", "--ignored", "--exclude-standard", "--directory"];
            let output =
                self.ls_files(&parent.top.join(&inner), &git_dir, &parent.excludes, &options)?;
            let whole = |name| PathBuf::from_iter(inner.join(git::path(name)).components());
            names.extend(git::split_nul(&output).map(whole));
        }
        let (mut found, mut rest) = (Vec::<PathBuf>::new(), names.iter().peekable());
        while let Some(name) = rest.next() {
            // Git also names a folder that merely holds nothing else, where a new file must be merged.
            let is_whole = rest.peek().is_none_or(|next| !next.starts_with(name))
                || names.contains(&name.join(".gitignore"));
            if is_whole && found.last().is_none_or(|above| !name.starts_with(above)) {
                found.push(name.clone());
            }
        }
        Ok(found)
    }
}

/// Returns a layer in place of a link to a folder elsewhere, through which a command would write to
/// the person's files.
fn linked_layer(top: &Path, name: &Path, kept_apart: &[&Path]) -> Option<Layer> {
    let link = Some(top.join(name)).filter(|it| it.is_symlink() && name.to_str().is_some())?;
    let real = link.canonicalize().ok().filter(|it| it.is_dir() && it.to_str().is_some())?;
    let is_apart = kept_apart.iter().all(|it| !real.starts_with(it) && !it.starts_with(&real));
    is_apart.then(|| Layer {
        folder: name.into(),
        is_cache: is_cache(&link),
        enclosing: vec![real],
        from_project: false,
    })
}

/// Whether a folder holds installed packages, as opposed to a build.
pub fn is_installed(folder: &Path) -> bool {
    folder.ends_with("node_modules") || folder.join("pyvenv.cfg").exists()
}

/// Lists the files of a folder that is no cache, if they fit into `room`, which then shrinks.
fn list_if_small(folder: &Path, room: &mut (usize, u64)) -> Option<Vec<PathBuf>> {
    if is_cache(folder) {
        return None;
    }
    let (mut left, mut files, mut open) = (*room, Vec::new(), vec![PathBuf::new()]);
    while let Some(inner) = open.pop() {
        for entry in fs::read_dir(OpenFolder::open(&folder.join(&inner)).ok()?.join(".")).ok()? {
            let entry = entry.ok().filter(|entry| entry.file_name() != ".git")?;
            let found = entry.metadata().ok()?;
            left = (left.0.checked_sub(1)?, left.1.checked_sub(found.len())?);
            if found.is_dir() { &mut open } else { &mut files }.push(inner.join(entry.file_name()));
        }
    }
    *room = left;
    Some(files)
}

impl Worktrees {
    /// Makes a worktree's sources newer than what has been built in its parent since it was made.
    /// Otherwise cargo or make would take that for a build of these sources, and test it instead.
    pub fn outdate_foreign_builds(&self, session: &SessionId, id: &AgentId) -> Result<()> {
        let Some(worktree) = self.get(session, id)?.filter(Worktree::is_present) else {
            return Ok(());
        };
        let overlays = worktree.bounds.overlays().into_iter();
        let builds = overlays.filter(|overlay| !overlay.lower.iter().any(|it| is_installed(it)));
        let Some(built) = newest_in(builds.flat_map(|overlay| overlay.lower).collect()) else {
            return Ok(());
        };
        let WorkingTree { top, git_dir, excludes, excluded_paths, .. } = worktree.working_tree();
        let (store, now) = (self.store(&worktree.repository)?, SystemTime::now());
        let options = ["--cached", "--others", "--exclude-standard"];
        let output = store.ls_files(&top, &git_dir, &excludes, &options)?;
        let mut open =
            Vec::from_iter(git::split_nul(&output).map(|name| git::path(name).to_owned()));
        for StoredPath(inner) in &worktree.base.submodules {
            let folder = top.join(inner);
            let output = store.ls_files(&folder, &folder.join(".git"), &excludes, &options)?;
            open.extend(git::split_nul(&output).map(|name| inner.join(git::path(name))));
        }
        // The time of a large file says whether it has changed.
        for name in open.into_iter().filter(|it| !excluded_paths.iter().any(|other| other.0 == *it))
        {
            let path = top.join(name);
            if path.symlink_metadata().and_then(|it| it.modified()).is_ok_and(|at| at <= built) {
                let _ = disk::open(&path).and_then(|file| file.set_modified(now));
            }
        }
        Ok(())
    }
}

fn newest_in(mut open: Vec<PathBuf>) -> Option<SystemTime> {
    let (mut newest, mut count) = (None, 0);
    while let Some(folder) = open.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else { continue };
            (newest, count) = (newest.max(found.modified().ok()), count + 1);
            open.extend(found.is_dir().then(|| entry.path()));
        }
        if count > MAX_DATED_FILES {
            return Some(SystemTime::now());
        }
    }
    newest
}

/// Lists the files that were written to a layer, but for those in the folders that `skips` names.
/// The mark of a deletion is no file.
pub fn written_files(written: &Path, skips: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
    let (mut files, mut open) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(inner) = open.pop() {
        for entry in fs::read_dir(written.join(&inner)).into_iter().flatten().flatten() {
            let Ok(kind) = entry.file_type() else { continue };
            if kind.is_dir() && !skips(&entry.path()) {
                open.push(inner.join(entry.file_name()));
            } else if kind.is_file() || kind.is_symlink() {
                files.push(inner.join(entry.file_name()));
            }
        }
    }
    files
}

/// Puts what was written to each layer where the worktree's commands saw it, which ends the mounts.
pub fn put_layers_in_place(bounds: &WorktreeBounds) {
    for (layer, written) in bounds.live_layers() {
        if let Ok(place) = disk::AnchoredPath::find(&bounds.own.join(&layer.folder)) {
            let _ = fs::remove_dir(&place.path).and_then(|()| fs::rename(written, &place.path));
        }
    }
}
