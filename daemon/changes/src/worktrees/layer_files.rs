//! The files in a worktree's layers that are a part of its work: those that git tracks there, or no
//! longer ignores. Outside its namespace a layer is an empty folder, so git cannot find them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_sys::confine::overlay::{Overlay, UPPER};

use super::store::{FileTree, TreeStore, WorkingTree};
use super::trees::TreeEntries;
use crate::disk::{self, AnchoredPath, MAX_FILE_BYTES, StoredPath};
use crate::git;
use crate::snapshots::{CompiledRules, IgnoreRules};

impl TreeStore {
    /// Adds those files to `files`, which has what lies in the worktree's own folder.
    pub(super) fn with_layer_files(
        &self,
        working: &WorkingTree,
        mut files: FileTree,
    ) -> Result<FileTree> {
        if working.overlays.is_empty() {
            return Ok(files);
        }
        let (tracked, scratch) = (self.tracked(working, &files)?, self.layout.temporary_folder()?);
        let (excludes, compiled) = (scratch.path().join("excludes"), CompiledRules::default());
        fs::write(&excludes, &working.excludes)?;
        let mut entries = TreeEntries::new();
        for overlay in &working.overlays {
            let folder = overlay.target.strip_prefix(&working.top)?;
            let inside = tracked.iter().filter_map(|name| name.strip_prefix(folder).ok());
            let mut names = BTreeSet::from_iter(inside.map(Path::to_owned));
            let repositories = files.submodules.iter().map(|it| working.top.join(&it.0));
            let top = repositories.filter(|it| overlay.target.starts_with(it)).max();
            let top = top.as_ref().unwrap_or(&working.top);
            let rules = compiled.extend(&IgnoreRules::default(), top, &excludes);
            names.extend(unignored(overlay, top, rules, &compiled));
            let mut by_source = BTreeMap::<PathBuf, BTreeSet<PathBuf>>::new();
            for name in names {
                let path = StoredPath(folder.join(&name));
                // What a merge has put into the worktree's own folder has been taken already.
                let is_taken = overlay.target.join(&name).symlink_metadata().is_ok();
                let Some(source) = source_of(overlay, &name).filter(|_| !is_taken) else {
                    continue;
                };
                let Ok(place) = AnchoredPath::find(&source.join(&name)) else { continue };
                let Ok(found) = place.path.symlink_metadata() else { continue };
                if found.is_symlink() || (found.len() <= MAX_FILE_BYTES && place.open().is_ok()) {
                    let mode = disk::mode_of(&found);
                    files.modes.extend((!disk::is_ordinary(mode)).then_some((path, mode)));
                    by_source.entry(source).or_default().insert(name);
                } else if found.is_file() {
                    files.left_out.insert(path);
                }
            }
            for (source, names) in by_source {
                let read = self.read_files(names, &source)?.into_iter();
                entries.extend(read.map(|(name, entry)| (folder.join(name), entry)));
            }
        }
        files.tree = self.with_entries(Some(&files.tree), &entries)?;
        Ok(files)
    }

    /// Lists what git tracks in the layers, and what the present run started with there.
    fn tracked(&self, working: &WorkingTree, files: &FileTree) -> Result<Vec<PathBuf>> {
        let mut listed = Vec::new();
        for inner in files.submodules.iter().map(|it| &*it.0).chain([Path::new("")]) {
            let top = working.top.join(inner);
            if working.overlays.iter().any(|overlay| overlay.target.starts_with(&top)) {
                listed.push((inner, self.ls_files(&top, &top.join(".git"), &[], &["--cached"])?));
            }
        }
        if let Some(base) = &working.base {
            let list = self.git()?.args(["ls-tree", "-r", "-z", "--name-only", &base.tree]);
            listed.push((Path::new(""), list.run()?));
        }
        let mut names = Vec::new();
        for (inner, output) in &listed {
            names.extend(git::split_nul(output).map(|name| inner.join(git::path(name))));
        }
        Ok(names)
    }
}

/// Returns the part of an overlay that decides what is at `name`, which may be that it is deleted.
fn source_of(overlay: &Overlay, name: &Path) -> Option<PathBuf> {
    let mut parts = std::iter::once(overlay.state.join(UPPER)).chain(overlay.lower.iter().cloned());
    // An overlay records a deletion as a device.
    let is_deleted =
        |path: PathBuf| path.symlink_metadata().is_ok_and(|it| it.file_type().is_char_device());
    parts.find(|part| {
        part.join(name).symlink_metadata().is_ok()
            || name.ancestors().any(|above| is_deleted(part.join(above)))
    })
}

/// Lists the files that were written to a layer, and that the repository at `top` does not ignore.
fn unignored(
    overlay: &Overlay,
    top: &Path,
    mut rules: IgnoreRules,
    compiled: &CompiledRules,
) -> Vec<PathBuf> {
    // The rules that covered the layer may have gone with the person's folder.
    if !overlay.lower.iter().any(|folder| folder.is_dir()) {
        return Vec::new();
    }
    let mut folder = top.to_owned();
    for part in overlay.target.strip_prefix(top).unwrap_or(Path::new("")) {
        rules = compiled.extend(&rules, &folder, &folder.join(".gitignore"));
        folder.push(part);
        if rules.ignore(&folder, true) {
            return Vec::new();
        }
    }
    let (mut found, mut open) = (Vec::new(), vec![(PathBuf::new(), rules)]);
    while let Some((inner, mut rules)) = open.pop() {
        let own_rules = inner.join(".gitignore");
        if let Some(source) = source_of(overlay, &own_rules) {
            rules = compiled.extend(&rules, &folder.join(&inner), &source.join(&own_rules));
        }
        let written = fs::read_dir(overlay.state.join(UPPER).join(&inner));
        for entry in written.into_iter().flatten().flatten() {
            let name = inner.join(entry.file_name());
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if name.ends_with(".git") || rules.ignore(&folder.join(&name), is_folder) {
                continue;
            }
            match is_folder {
                true => open.push((name, rules.clone())),
                false => found.push(name),
            }
        }
    }
    found
}
