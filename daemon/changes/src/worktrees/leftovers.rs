//! What a worktree holds that no merge takes: ignored files, stashes, side branches and tags.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::ignored::{is_installed, written_files};
use super::state::{Fingerprint, Worktree};
use super::store::TreeStore;
use crate::disk::{self, OpenFolder, StoredPath};
use crate::snapshots::is_cache;
use crate::{git, list_paths};

/// This file beside a checkout lists the references that it was made with.
pub const REFERENCES: &str = ".references";

/// Tools write these among the dependencies as they run.
const TOOL_CACHES: [&str; 6] = [".cache", ".tmp", ".vite", ".vite-temp", ".vitest", "__pycache__"];

/// What a worktree holds that no merge takes.
#[derive(Default)]
pub struct Leftovers {
    /// Each kind of leftover is described here for a message.
    pub kinds: Vec<String>,
    /// The ignored files and folders among them.
    pub ignored: Vec<PathBuf>,
    /// A tool can make these ignored folders again, so no message mentions them.
    pub caches: Vec<StoredPath>,
    /// The project's folders of dependencies that it has changed. The merged work may rely on that,
    /// but it is no reason to keep a worktree.
    pub dependencies: Vec<PathBuf>,
    /// It has made a commit, or gone to another.
    pub head_moved: bool,
    /// Git has stored something, such as a staged file or a commit on no branch.
    pub has_objects: bool,
}

impl Leftovers {
    /// Describes all that the person should know of.
    pub fn described(&self) -> Vec<String> {
        let folders = list_paths(&self.dependencies, Path::new(""));
        let changed = format!("changes to the dependencies in {folders}");
        self.kinds
            .iter()
            .cloned()
            .chain((!self.dependencies.is_empty()).then_some(changed))
            .collect()
    }

    pub fn holds_work(&self) -> bool {
        !self.kinds.is_empty() || self.head_moved
    }
}

impl TreeStore {
    /// `parent` is the top of the tree that the worktree lands in.
    pub fn leftovers(&self, worktree: &Worktree, parent: &Path) -> Result<Leftovers> {
        let (own, mut found) = (&worktree.bounds.own, Leftovers::default());
        self.find_ignored(worktree, parent, &mut found)?;
        let mut add = |kind: &str, paths: Vec<&Path>| {
            found.kinds.extend(
                (!paths.is_empty()).then(|| format!("{kind} {}", list_paths(paths, Path::new("")))),
            );
        };
        add("the ignored", found.ignored.iter().map(PathBuf::as_path).collect());
        add(
            "the discarding of what was uncommitted in",
            worktree.put_back.iter().map(|name| &*name.0).collect(),
        );
        let deleted = worktree
            .large_files
            .keys()
            .filter(|name| Fingerprint::of(&own.join(&name.0)).is_none());
        add("the deletion of the large", deleted.map(|name| &*name.0).collect());
        let (base, result) = (&worktree.base.submodules, &worktree.result.submodules);
        add(
            "the checkout of the submodule",
            result.difference(base).map(|name| &*name.0).collect(),
        );
        let has_commits = |name: &&StoredPath| has_own_objects(&own.join(&name.0).join(".git"));
        add(
            "commits in the submodule",
            base.iter().filter(has_commits).map(|name| &*name.0).collect(),
        );

        let (git_dir, head) = (own.join(".git"), head_of(&own.join(".git")));
        let started_with = packed(&text(&own.with_file_name(REFERENCES)));
        let mut new = references(&git_dir);
        new.retain(|name, id| started_with.get(name) != Some(id));
        let under = |prefix: &'static str| {
            new.iter()
                .filter_map(move |(name, id)| Some((Path::new(name.strip_prefix(prefix)?), id)))
        };
        let known = BTreeSet::from_iter(started_with.values().chain(&head));
        let aside = under("refs/heads/").filter(|(_, tip)| {
            !known.contains(tip) && !self.is_held(worktree, tip, head.as_deref())
        });
        add("the branch", aside.map(|(name, _)| name).collect());
        add("the tag", under("refs/tags/").map(|(name, _)| name).collect());
        found.kinds.extend(new.contains_key("refs/stash").then(|| "a stash".into()));
        found.has_objects =
            Worktree::has_history(worktree.bounds.folder()) && has_own_objects(&git_dir);
        found.head_moved = found.has_objects && head != worktree.bounds.start.commit;
        Ok(found)
    }

    /// Whether `HEAD` contains a commit, or its files are the worktree's, as after an amend or a
    /// squash.
    fn is_held(&self, worktree: &Worktree, tip: &str, head: Option<&str>) -> bool {
        let objects = worktree.bounds.own.join(".git/objects");
        let ask =
            |arguments: &[&str]| self.history_git()?.with_objects(&objects).args(arguments).line();
        let known = |tree: String| tree == worktree.base.tree || tree == worktree.result.tree;
        head.is_some_and(|head| ask(&["merge-base", "--is-ancestor", tip, head]).is_ok())
            || ask(&["rev-parse", &format!("{tip}^{{tree}}")]).is_ok_and(known)
    }

    /// Returns the files and folders of a checkout that its git neither tracks nor would add.
    pub fn ignored(&self, top: &Path, excludes: &[u8]) -> Result<Vec<PathBuf>> {
        let options =
            ["--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory"];
        let output = self.ls_files(top, &top.join(".git"), excludes, &options)?;
        Ok(git::split_nul(&output).map(|name| git::path(name).components().collect()).collect())
    }

    /// Finds the ignored files that neither its result nor the tree that it lands in has.
    fn find_ignored(&self, worktree: &Worktree, parent: &Path, into: &mut Leftovers) -> Result<()> {
        let (working, mut names) = (worktree.working_tree(), BTreeSet::new());
        for inner in worktree.base.submodules.iter().map(|name| &*name.0).chain([Path::new("")]) {
            let top = working.top.join(inner);
            if OpenFolder::open(&top).is_ok() {
                names.extend(
                    self.ignored(&top, &working.excludes)?.iter().map(|name| inner.join(name)),
                );
            }
        }
        names.extend(worktree.included.iter().map(|name| name.0.clone()));
        let is_listed = |name: &Path| name.ancestors().any(|above| names.contains(above));
        let copied = worktree.copied.keys().filter(|name| !is_listed(&name.0));
        let copied = Vec::from_iter(copied.map(|name| name.0.clone()));
        names.extend(copied);
        let is_untouched = |path: &Path| {
            let name = StoredPath(path.strip_prefix(&working.top).unwrap_or(path).into());
            worktree.copied.get(&name).is_some_and(|then| Fingerprint::of(path) == Some(*then))
        };
        for ((layer, written), overlay) in worktree.bounds.live_layers().zip(&working.overlays) {
            let has_unmerged = |skips: &dyn Fn(&Path) -> bool| {
                let files = written_files(&written, skips).into_iter();
                let files = files.map(|name| layer.folder.join(name)).collect();
                anyhow::Ok(
                    self.entries(&worktree.result.tree, files)?.values().any(Option::is_none),
                )
            };
            if !layer.is_cache {
                into.ignored.extend(has_unmerged(&is_cache)?.then(|| layer.folder.clone()));
                continue;
            }
            let is_tool_cache = |path: &Path| TOOL_CACHES.iter().any(|name| path.ends_with(name));
            let is_changed =
                overlay.lower.iter().chain([&overlay.target]).any(|it| is_installed(it))
                    && has_unmerged(&is_tool_cache)?;
            into.dependencies.extend(is_changed.then(|| layer.folder.clone()));
            if is_changed || !written_files(&written, &is_cache).is_empty() {
                into.caches.push(StoredPath(layer.folder.clone()));
            }
        }
        // Git also names a folder that merely holds nothing else.
        let mut names = Vec::from_iter(names.into_iter().rev());
        names.dedup_by(|folder, inner| inner.starts_with(folder));
        for (name, entry) in self.entries(&worktree.result.tree, names.into_iter().collect())? {
            let path = working.top.join(&name);
            if is_cache(&path) {
                into.caches.push(StoredPath(name));
            } else if entry.is_none() && is_only_here(&path, &parent.join(&name), &is_untouched) {
                into.ignored.push(name);
            }
        }
        Ok(())
    }
}

/// Whether a file, or one in a folder, differs from its counterpart, and is not an untouched copy.
fn is_only_here(here: &Path, there: &Path, is_untouched: &dyn Fn(&Path) -> bool) -> bool {
    if let Ok(folder) = OpenFolder::open(here) {
        let mut names = fs::read_dir(folder.join("."))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name());
        return !is_cache(here)
            && names.any(|name| is_only_here(&here.join(&name), &there.join(&name), is_untouched));
    }
    let bytes = |path| disk::read(path).map(|file| file.map(|file| file.bytes));
    !is_untouched(here)
        && Fingerprint::of(here).is_some_and(|own| Some(own) != Fingerprint::of(there))
        && !matches!((bytes(here), bytes(there)), (Ok(here), Ok(there)) if here == there)
}

fn has_own_objects(git_dir: &Path) -> bool {
    let objects = git_dir.join("objects");
    disk::names(&objects).iter().any(|name| name.len() == 2)
        || !disk::names(&objects.join("pack")).is_empty()
}

/// Returns the commit that a worktree is at. An agent can write its git folder, so that is read
/// without git.
pub fn head_of(git_dir: &Path) -> Option<String> {
    let head = text(&git_dir.join("HEAD"));
    match head.strip_prefix("ref: ") {
        Some(branch) => references(git_dir).remove(branch),
        None => Some(head).filter(|id| git::is_id(id)),
    }
}

fn references(git_dir: &Path) -> BTreeMap<String, String> {
    let mut found = packed(&text(&git_dir.join("packed-refs")));
    let mut open = Vec::from(["refs/heads", "refs/tags", "refs/stash"].map(PathBuf::from));
    while let Some(name) = open.pop() {
        let path = git_dir.join(&name);
        if let Ok(folder) = OpenFolder::open(&path) {
            let entries = fs::read_dir(folder.join(".")).into_iter().flatten().flatten();
            open.extend(entries.map(|entry| name.join(entry.file_name())));
        } else if let Some(id) = Some(text(&path)).filter(|id| git::is_id(id)) {
            found.insert(name.to_string_lossy().into(), id);
        }
    }
    found
}

fn packed(text: &str) -> BTreeMap<String, String> {
    let lines =
        text.lines().filter_map(|line| line.split_once(' ')).filter(|(id, _)| git::is_id(id));
    lines.map(|(id, name)| (name.to_owned(), id.to_owned())).collect()
}

/// Returns a file's text, which is empty if it cannot be read.
fn text(path: &Path) -> String {
    let bytes = disk::read(path).ok().flatten().map(|file| file.bytes).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_end().into()
}
