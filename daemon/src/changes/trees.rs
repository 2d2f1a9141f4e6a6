//! Comparing and combining the snapshots of a store.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::{Component, Path};

use anyhow::{Context, Result, bail};

use super::disk::{LARGEST_FILE, LINK, Name};
use super::git;
use super::record::{Draft, Edit, Version};
use super::store::{Snapshot, Store};
use crate::sync::lock;

/// How conflict markers name the side that is not a subagent's.
pub const PRESENT: &str = "present";

impl Store {
    /// Each file that differs, by its path under `top`. The versions name objects of the store.
    pub fn compare(&self, old: &Snapshot, new: &Snapshot, top: &Path) -> Result<Vec<Edit>> {
        let mut found = BTreeMap::new();
        if old.tree != new.tree {
            let listed = self.git()?.args(["diff-tree", "-r", "-z", &old.tree, &new.tree]).run()?;
            for [about, name] in Vec::from_iter(git::items(&listed)).as_chunks().0 {
                let [old_mode, new_mode, old_id, new_id, _] = git::described(&about[1..]).0[..]
                else {
                    bail!("cannot understand git diff-tree");
                };
                let name = Name(git::path(name).into());
                let sides =
                    (old.version(&name, old_mode, old_id), new.version(&name, new_mode, new_id));
                found.insert(name, sides);
            }
        }
        let mut other_modes = BTreeSet::from_iter(old.modes.keys().chain(new.modes.keys()));
        other_modes
            .retain(|name| old.modes.get(name) != new.modes.get(name) && !found.contains_key(name));
        if !other_modes.is_empty() {
            for (name, mode, id) in self.files(new, |name| other_modes.contains(name))? {
                let sides = (old.version(&name, &mode, &id), new.version(&name, &mode, &id));
                found.insert(name, sides);
            }
        }
        // An agent may have written the index that a tree comes from, or the tree.
        let plain = |part: Component<'_>| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
        let odd = found.keys().find(|name| !name.0.components().all(plain)).cloned();
        if let Some(Name(odd)) = odd {
            bail!("{} is no path within a repository", odd.display());
        }
        found.retain(|name, _| !old.left_out.contains(name) && !new.left_out.contains(name));
        let edit = |(name, (old, new)): (Name, _)| Edit { path: Name(top.join(name.0)), old, new };
        Ok(found.into_iter().map(edit).collect())
    }

    pub fn tree_of(&self, commit: &str) -> Result<String> {
        self.git()?.args(["rev-parse", &format!("{commit}^{{tree}}")]).line()
    }

    /// The name, git's mode and the id of each wanted file.
    pub fn files(
        &self,
        snapshot: &Snapshot,
        wanted: impl Fn(&Name) -> bool,
    ) -> Result<Vec<(Name, String, String)>> {
        let listed = self.git()?.args(["ls-tree", "-r", "-z", &snapshot.tree]).run()?;
        let file = |(words, name): (Vec<&str>, _)| {
            let name = Name(git::path(name).into());
            let [mode, _, id] = words[..] else { return None };
            wanted(&name).then(|| (name, mode.to_owned(), id.to_owned()))
        };
        Ok(git::items(&listed).map(git::described).filter_map(file).collect())
    }

    /// Puts the edits into a draft with their contents. Gives those whose contents cannot be had.
    pub fn fetch(&self, edits: Vec<Edit>, draft: &mut Draft) -> Result<Vec<Name>> {
        let ids =
            BTreeSet::from_iter(edits.iter().flat_map(Edit::versions).map(|v| v.blob.clone()));
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let mut file = tempfile::tempfile_in(&self.folder)?;
        let git =
            self.git()?.args(["cat-file", "--batch", "--buffer"]).printing_to(file.try_clone()?);
        git.feed(String::from_iter(ids.iter().flat_map(|id| [id, "\n"])).as_bytes())?;
        file.rewind()?;
        let (mut objects, mut lacking) = (BufReader::new(file), BTreeSet::new());
        for id in ids {
            let mut header = String::new();
            objects.read_line(&mut header)?;
            let size = header.split_whitespace().nth(2).and_then(|size| size.parse::<u64>().ok());
            match size {
                Some(size) if size <= LARGEST_FILE => {
                    draft.put(&id, &mut (&mut objects).take(size))?;
                    objects.seek_relative(1)?;
                }
                _ => {
                    objects.seek_relative(size.map_or(0, |size| size.cast_signed() + 1))?;
                    lacking.insert(id);
                }
            }
        }
        let whole = |edit: &Edit| edit.versions().all(|version| !lacking.contains(&version.blob));
        let (kept, lost): (Vec<_>, Vec<_>) = edits.into_iter().partition(whole);
        draft.edits.extend(kept);
        Ok(lost.into_iter().map(|edit| edit.path).collect())
    }

    /// `ours` with what `theirs` changed since `base`, and the files in which the two conflict.
    /// Those hold markers, which call their side `label`.
    pub fn combine(
        &self,
        base: &Snapshot,
        ours: &Snapshot,
        theirs: &Snapshot,
        label: &str,
    ) -> Result<(Snapshot, Vec<Name>)> {
        let mut combined = ours.clone();
        for name in base.modes.keys().chain(theirs.modes.keys()) {
            match theirs.modes.get(name) {
                mode if mode == base.modes.get(name) => {}
                Some(mode) => _ = combined.modes.insert(name.clone(), *mode),
                None => _ = combined.modes.remove(name),
            }
        }
        if base.tree == theirs.tree {
            return Ok((combined, Vec::new()));
        } else if base.tree == ours.tree {
            return Ok((Snapshot { tree: theirs.tree.clone(), ..combined }, Vec::new()));
        }
        let _turn = lock(&self.turn);
        let commit = |tree: &str, parent: &[&str]| {
            self.git()?.args(["commit-tree", "-m", "snapshot", tree]).args(parent).line()
        };
        let root = commit(&base.tree, &[])?;
        let sides = [(PRESENT, ours), (label, theirs)]
            .map(|(name, side)| (self.folder.join("refs/heads").join(name), side));
        for (branch, side) in &sides {
            std::fs::write(branch, commit(&side.tree, &["-p", &root])?)?;
        }
        let options = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages"];
        let output = self.git()?.args(options).args([PRESENT, label]).output(&[]);
        sides.iter().for_each(|(branch, _)| drop(std::fs::remove_file(branch)));
        let output = output?;
        let mut items = git::items(&output.stdout);
        let tree = items.next().filter(|_| matches!(output.status.code(), Some(0 | 1)));
        let tree = tree.with_context(|| {
            format!("cannot combine changes, which takes git 2.38: {}", git::complaint(&output))
        })?;
        combined.tree = String::from_utf8_lossy(tree).into();
        let mut conflicts = Vec::from_iter(items.map(|name| Name(git::path(name).into())));
        if !output.status.success() && conflicts.is_empty() {
            conflicts.push(Name(".".into()));
        }
        Ok((combined, conflicts))
    }

    /// Writes into `folder` a pack of the objects that only the store has, of those that `tips` need.
    pub fn pack(&self, tips: &[&str], folder: &Path) -> Result<()> {
        let objects = self.git()?.args(["rev-list", "--objects", "--no-walk", "--no-object-names"]);
        let pack = self.git()?.args(["pack-objects", "--quiet", "--local", "--non-empty"]);
        // Git writes a pack among its own objects first, so `folder` must be on their file system.
        pack.args([folder.join("pack")]).feed(&objects.args(tips).run()?).map(drop)
    }
}

impl Snapshot {
    /// None for what is no file, such as a submodule.
    fn version(&self, name: &Name, git_mode: &str, id: &str) -> Option<Version> {
        let usual = match git_mode {
            "100644" => 0o644,
            "100755" => 0o755,
            "120000" => return Some(Version { mode: LINK, blob: id.into() }),
            _ => return None,
        };
        Some(Version { mode: self.modes.get(name).copied().unwrap_or(usual), blob: id.into() })
    }
}
