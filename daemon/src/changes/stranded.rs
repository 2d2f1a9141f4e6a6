//! Work in a worktree that is in no snapshot of it, and so would go with its folder: stashes, other
//! branches, and ignored files that the file tools wrote.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::disk::{self, Folder, Name};
use super::git::{self, Git};
use super::store::{Store, digest};
use super::worktrees::Worktree;
use super::{Changes, WRITTEN, listed};
use crate::worktree::Fence;

/// Where the files that are written in one worktree are noted.
pub struct Written {
    own: PathBuf,
    notes: PathBuf,
}

impl Written {
    pub fn note(&self, path: &Path) -> Result<()> {
        let Ok(inner) = path.strip_prefix(&self.own) else { return Ok(()) };
        let note = self.notes.join(digest(inner));
        if inner.starts_with(".git") || note.exists() {
            return Ok(());
        }
        disk::save(&note, &Name(inner.into()))
    }

    pub fn forget(&self) -> Result<()> {
        disk::remove_tree(&self.notes)
    }
}

impl Changes {
    pub(super) fn written(&self, fence: &Fence) -> Written {
        Written { own: fence.own.clone(), notes: self.folder(WRITTEN).join(digest(&fence.own)) }
    }

    /// Each kind that it has, and how to get it merged.
    pub(super) fn stranded(&self, store: &Store, worktree: &Worktree) -> Result<Vec<String>> {
        let (own, mut found) = (&worktree.fence.own, Vec::new());
        let (git_dir, folder) = (own.join(".git"), own.display());
        let references = references(&git_dir);
        if references.contains_key("refs/stash") {
            found.push(format!("a stash, which no merge takes; pop or drop it in {folder}"));
        }
        let branches = self.other_branches(store, worktree, &references)?;
        if !branches.is_empty() {
            found.push(format!(
                "branches that its HEAD does not contain: {}; merge or delete them in {folder}",
                listed(&branches, Path::new("refs/heads"))
            ));
        }
        let ignored = self.ignored_work(store, worktree)?;
        if !ignored.is_empty() {
            found.push(format!(
                "written files that git ignores: {}; copy them from {folder} to your tree, delete \
                 them there, or `git add -f` those that .worktreeinclude does not list",
                listed(&ignored, Path::new(""))
            ));
        }
        Ok(found)
    }

    fn other_branches(
        &self,
        store: &Store,
        worktree: &Worktree,
        references: &BTreeMap<String, String>,
    ) -> Result<Vec<Name>> {
        let git_dir = worktree.fence.own.join(".git");
        let head = text(&git_dir.join("HEAD"));
        let head = match head.strip_prefix("ref: ") {
            Some(branch) => references.get(branch),
            None => Some(&head).filter(|id| is_id(id)),
        };
        let mut others = Vec::from_iter(references);
        others.retain(|(name, tip)| name.starts_with("refs/heads/") && Some(*tip) != head);
        if others.is_empty() {
            return Ok(Vec::new());
        }
        // A git folder of ours that borrows its objects, so that its config and hooks play no part.
        let scratch = self.draft()?;
        let ours = scratch.folder();
        git::lay_out(ours, &store.format, "unused", "")?;
        git::borrow(ours, &[&git_dir.join("objects"), &worktree.fence.objects])?;
        let _ = disk::copy(&git_dir.join("shallow"), &ours.join("shallow"));
        let ask = |arguments: &[&str]| Git::new(ours)?.args(arguments).line();
        let is_held = |tip: &str| {
            let contains = |head: &String| ask(&["merge-base", "--is-ancestor", tip, head]).is_ok();
            // As after an amend or a squash.
            let known = |tree: String| tree == worktree.base.tree || tree == worktree.result.tree;
            head.is_some_and(contains)
                || ask(&["rev-parse", &format!("{tip}^{{tree}}")]).is_ok_and(known)
        };
        others.retain(|(_, tip)| !is_held(tip));
        Ok(others.into_iter().map(|(name, _)| Name(name.into())).collect())
    }

    /// Those that neither its result nor the tree that it lands in has.
    fn ignored_work(&self, store: &Store, worktree: &Worktree) -> Result<Vec<Name>> {
        let Written { own, notes } = self.written(&worktree.fence);
        let load = |note: String| disk::load::<Name>(&notes.join(note)).ok()?;
        let mut names = Vec::from_iter(disk::names(&notes).into_iter().filter_map(load));
        if names.is_empty() {
            return Ok(names);
        }
        names.sort();
        names.dedup();
        let held = store.files(&worktree.result, |name| names.binary_search(name).is_ok())?;
        let held = std::collections::BTreeSet::from_iter(held.into_iter().map(|(name, ..)| name));
        let parent = self.parent(&worktree.session, &worktree.within)?;
        let theirs = parent.as_ref().map_or(&worktree.fence.project, |parent| &parent.fence.own);
        let bytes = |path: PathBuf| disk::read(&path).map(|file| file.map(|file| file.bytes));
        let is_only_here = |Name(name): &Name| match bytes(own.join(name)) {
            Ok(None) => false,
            Ok(here) => !bytes(theirs.join(name)).is_ok_and(|there| there == here),
            Err(_) => true,
        };
        names.retain(|name| !held.contains(name) && is_only_here(name));
        Ok(names)
    }
}

/// The branches and the stash of a git folder that an agent can write, so read without git.
fn references(git_dir: &Path) -> BTreeMap<String, String> {
    let packed = text(&git_dir.join("packed-refs"));
    let packed = packed.lines().filter_map(|line| line.split_once(' '));
    let mut found = BTreeMap::from_iter(packed.map(|(id, name)| (name.to_owned(), id.to_owned())));
    let mut open = vec![PathBuf::from("refs/heads"), PathBuf::from("refs/stash")];
    while let Some(name) = open.pop() {
        let path = git_dir.join(&name);
        if let Ok(folder) = Folder::open(&path) {
            let entries = fs::read_dir(folder.join(".")).into_iter().flatten().flatten();
            open.extend(entries.map(|entry| name.join(entry.file_name())));
        } else if let Some(id) = Some(text(&path)).filter(|id| is_id(id)) {
            found.insert(name.to_string_lossy().into(), id);
        }
    }
    found.retain(|_, id| is_id(id));
    found
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Empty if it cannot be read.
fn text(path: &Path) -> String {
    let bytes = disk::read(path).ok().flatten().map(|file| file.bytes).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_end().into()
}
