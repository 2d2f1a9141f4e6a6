//! Comparing, reading and editing the trees of a store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};

use super::store::{FileTree, TreeStore};
use crate::disk::{LINK, StoredPath};
use crate::edit::{BlobFolder, FileEdit, FileVersion};
use crate::git::{self, Git};
use crate::snapshots::bytes;

pub const SUBMODULE: &str = "160000";
/// More paths than these are picked from a listing of the whole tree.
const MAX_ARGUMENTS: usize = 300;

/// A file, a link or a submodule in a tree.
#[derive(Clone, Debug, PartialEq)]
pub struct TreeEntry {
    pub mode: String,
    pub id: String,
}

/// Tree entries by their paths from the top. None stands for a path that is absent.
pub type TreeEntries = BTreeMap<PathBuf, Option<TreeEntry>>;

impl TreeEntry {
    pub fn is_file(&self) -> bool {
        self.mode.starts_with("100")
    }
}

impl TreeStore {
    /// Returns the old and the new entry of each path that differs.
    pub fn differences(
        &self,
        old: &str,
        new: &str,
    ) -> Result<BTreeMap<PathBuf, [Option<TreeEntry>; 2]>> {
        let mut found = BTreeMap::new();
        if old == new {
            return Ok(found);
        }
        let output = self.git()?.args(["diff-tree", "-r", "-z", old, new]).run()?;
        for [header, name] in Vec::from_iter(git::split_nul(&output)).as_chunks().0 {
            let [old_mode, new_mode, old_id, new_id, _] = git::split_item(&header[1..]).0[..]
            else {
                bail!("cannot understand git diff-tree");
            };
            // An agent may have written the index that a tree comes from, or the tree.
            let plain = |part: Component<'_>| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
            let path = git::path(name);
            if !path.components().all(plain) {
                bail!("{} is no path within a repository", path.display());
            }
            let entry = |mode: &str, id: &str| {
                (mode != "000000").then(|| TreeEntry { mode: mode.into(), id: id.into() })
            };
            found.insert(path.to_owned(), [entry(old_mode, old_id), entry(new_mode, new_id)]);
        }
        Ok(found)
    }

    /// Returns each file that differs, by its path under `top`. The versions name objects of the
    /// store.
    pub fn compare(&self, old: &FileTree, new: &FileTree, top: &Path) -> Result<Vec<FileEdit>> {
        let mut found = self.differences(&old.tree, &new.tree)?;
        let other_modes = old.modes.keys().chain(new.modes.keys());
        let other_modes = other_modes.filter(|name| old.modes.get(name) != new.modes.get(name));
        let other_modes =
            other_modes.map(|name| name.0.clone()).filter(|path| !found.contains_key(path));
        for (path, entry) in self.entries(&new.tree, other_modes.collect())? {
            found.extend(entry.map(|entry| (path, [Some(entry.clone()), Some(entry)])));
        }
        let edit = |(path, [before, after]): (PathBuf, [Option<TreeEntry>; 2])| {
            let name = StoredPath(path);
            let is_left_out = old.left_out.contains(&name) || new.left_out.contains(&name);
            let (old, new) = (old.version(&name, before), new.version(&name, after));
            (!is_left_out).then(|| FileEdit { path: top.join(name.0), old, new })
        };
        Ok(found.into_iter().filter_map(edit).collect())
    }

    pub fn tree_of(&self, commit: Option<&str>) -> Result<String> {
        match commit {
            Some(commit) => self.git()?.args(["rev-parse", &format!("{commit}^{{tree}}")]).line(),
            None => self.git()?.args(["mktree"]).line(),
        }
    }

    /// Returns what a tree has at each of the paths. A folder counts as absent.
    pub fn entries(&self, tree: &str, paths: BTreeSet<PathBuf>) -> Result<TreeEntries> {
        let mut found = TreeEntries::from_iter(paths.into_iter().map(|path| (path, None)));
        if found.is_empty() {
            return Ok(found);
        }
        let git =
            self.git()?.env("GIT_LITERAL_PATHSPECS", "1").args(["ls-tree", "-r", "-z", tree, "--"]);
        let output = git.args(found.keys().filter(|_| found.len() <= MAX_ARGUMENTS)).run()?;
        for (words, name) in git::split_nul(&output).map(git::split_item) {
            if let (Some(entry), [mode, _, id]) = (found.get_mut(git::path(name)), &words[..]) {
                *entry = Some(TreeEntry { mode: (*mode).into(), id: (*id).into() });
            }
        }
        Ok(found)
    }

    /// Returns the tree `onto`, or an empty one, with these entries set.
    pub fn with_entries(&self, onto: Option<&str>, entries: &TreeEntries) -> Result<String> {
        if let Some(onto) = onto.filter(|_| entries.is_empty()) {
            return Ok(onto.into());
        }
        self.with_index(onto, entries, |git| git.args(["write-tree", "--missing-ok"]).line())
    }

    /// Writes the entries into a folder, byte for byte, and removes the files of absent ones.
    pub fn write_files(&self, entries: &TreeEntries, top: &Path) -> Result<()> {
        entries.keys().try_for_each(|path| crate::disk::remove(&top.join(path)))?;
        self.with_index(None, entries, |git| {
            git.within(top).args(["checkout-index", "--all", "--force"]).run()
        })
        .map(drop)
    }

    /// Takes files of a folder into the store, byte for byte.
    pub fn read_files(&self, paths: BTreeSet<PathBuf>, top: &Path) -> Result<TreeEntries> {
        let scratch = self.layout.temporary_folder()?;
        let git = || {
            anyhow::Ok(
                self.git()?.slow().within(top).env("GIT_INDEX_FILE", scratch.path().join("index")),
            )
        };
        let names = git::join_nul(paths.iter().map(|path| bytes(path)));
        git()?
            .args(["update-index", "-z", "--add", "--remove", "--stdin"])
            .run_with_input(&names)?;
        Ok(staged(paths, &git()?.args(["ls-files", "-z", "--stage"]).run()?))
    }

    /// Puts the edits' contents into `blobs`. Returns the edits that are whole, and the paths of
    /// the rest.
    pub fn fetch(
        &self,
        edits: Vec<FileEdit>,
        blobs: &BlobFolder,
    ) -> Result<(Vec<FileEdit>, Vec<PathBuf>)> {
        let lacking = git::fetch_blobs(self.git()?, edits.iter().flat_map(FileEdit::blobs), blobs)?;
        let lacking = BTreeSet::from_iter(lacking.into_iter().map(String::from));
        let is_whole = |edit: &FileEdit| edit.blobs().all(|blob| !lacking.contains(blob));
        let (whole, lost): (Vec<_>, Vec<_>) = edits.into_iter().partition(is_whole);
        Ok((whole, lost.into_iter().map(|edit| edit.path).collect()))
    }

    /// Copies into the store what `revisions` lists of the objects in another git folder. Their ids
    /// are worked out anew, so that a damaged one cannot pose as another.
    pub fn import(&self, git_dir: &Path, revisions: &str) -> Result<()> {
        let pack = tempfile::NamedTempFile::new_in(&self.folder)?;
        let git = self.history_git()?.with_objects(&git_dir.join("objects"));
        let git =
            git.args(["pack-objects", "--quiet", "--revs", "--missing=allow-any", "--stdout"]);
        git.printing_to(pack.reopen()?).run_with_input(revisions.as_bytes())?;
        self.git()?.slow().reading(pack.reopen()?).args(["unpack-objects", "-q"]).run().map(drop)
    }

    /// Writes into `folder` a pack of the objects that `revisions` lists and that only the store
    /// has. Git writes a pack among its own objects first, so `folder` must be on their file
    /// system.
    pub fn pack(&self, revisions: &str, folder: &Path) -> Result<()> {
        let options =
            ["pack-objects", "--quiet", "--revs", "--missing=allow-any", "--local", "--non-empty"];
        self.history_git()?
            .args(options)
            .args([folder.join("pack")])
            .run_with_input(revisions.as_bytes())
            .map(drop)
    }

    /// Runs git for walking commits, which in a shallow clone end early.
    pub fn history_git(&self) -> Result<Git> {
        Ok(self.git()?.slow().env("GIT_SHALLOW_FILE", self.repository.common_dir.join("shallow")))
    }

    fn with_index<T>(
        &self,
        tree: Option<&str>,
        entries: &TreeEntries,
        then: impl FnOnce(Git) -> Result<T>,
    ) -> Result<T> {
        let scratch = self.layout.temporary_folder()?;
        let git =
            || anyhow::Ok(self.git()?.slow().env("GIT_INDEX_FILE", scratch.path().join("index")));
        tree.map(|tree| git()?.args(["read-tree", tree]).run()).transpose()?;
        git()?
            .args(["update-index", "-z", "--index-info"])
            .run_with_input(&self.index_info(entries))?;
        then(git()?)
    }

    /// Builds the input of `git update-index -z --index-info`. Removals come first, since a file
    /// may take the place of a folder.
    pub fn index_info(&self, entries: &TreeEntries) -> Vec<u8> {
        let no_id = "0".repeat(if self.format == "sha256" { 64 } else { 40 });
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|(_, entry)| entry.is_some());
        let line = |(path, entry): (&PathBuf, &Option<TreeEntry>)| {
            let (mode, id) = entry.as_ref().map_or(("0", &no_id), |entry| (&entry.mode, &entry.id));
            [format!("{mode} {id}\t").as_bytes(), bytes(path), b"\0"].concat()
        };
        entries.into_iter().flat_map(line).collect()
    }
}

/// Returns what the output of `git ls-files -z --stage` has at each of the paths.
pub fn staged(paths: BTreeSet<PathBuf>, output: &[u8]) -> TreeEntries {
    let mut found = TreeEntries::from_iter(paths.into_iter().map(|path| (path, None)));
    for (words, name) in git::split_nul(output).map(git::split_item) {
        if let (Some(entry), [mode, id, _]) = (found.get_mut(git::path(name)), &words[..]) {
            *entry = Some(TreeEntry { mode: (*mode).into(), id: (*id).into() });
        }
    }
    found
}

impl FileTree {
    pub fn has_same_files(&self, other: &Self) -> bool {
        self.tree == other.tree && self.modes == other.modes
    }

    fn version(&self, name: &StoredPath, entry: Option<TreeEntry>) -> FileVersion {
        let Some(TreeEntry { mode, id }) = entry else { return FileVersion::Absent };
        let usual = match &*mode {
            "100644" => 0o644,
            "100755" => 0o755,
            "120000" => return FileVersion::File { mode: LINK, blob: id },
            _ => return FileVersion::Absent,
        };
        FileVersion::File { mode: self.modes.get(name).copied().unwrap_or(usual), blob: id }
    }
}
