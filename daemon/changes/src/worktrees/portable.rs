//! Unmerged worktrees in the export of a profile. An export holds a subagent's work and its
//! commits, and not the project's other files: those come from the project again when it is first
//! used.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_home::worktree::{BOUNDS_FILE, WorktreeBounds};
use hermes_sys::sync::lock;
use serde::{Deserialize, Serialize};

use super::leftovers::REFERENCES;
use super::state::Fingerprint;
use super::trees::{TreeEntries, TreeEntry};
use super::{
    CheckoutSpec, Converters, FileTree, GitSettings, TreeStore, WorkingTree, Worktree, Worktrees,
};
use crate::disk::{self, LINK, StoredPath};
use crate::edit::{BlobFolder, Blobs, FileEdit, FileVersion};
use crate::git::{self, Git};

pub(super) const MANIFEST: &str = ".export.json";
/// This folder beside the checkout holds the changed files as they were at the start.
const ORIGINALS: &str = ".originals";
/// These parts of a git folder are exported. Its config may hold passwords, and is made anew.
const HISTORY: [&str; 6] = ["HEAD", "packed-refs", "refs", "logs", "objects", "lfs/objects"];

/// The description of one exported worktree. It is stored, so a new field needs a default.
#[derive(Serialize, Deserialize)]
struct ExportManifest {
    worktree: Worktree,
    /// Each changed file with its old and new mode, or none where it is absent. A link is saved as
    /// a file that holds its target.
    files: Vec<(StoredPath, Option<u32>, Option<u32>)>,
}

impl Worktrees {
    /// Writes a folder for each unmerged worktree into `target`. A daemon may be at work in the
    /// home meanwhile.
    pub fn export(&self, target: &Path) -> Result<()> {
        for worktree in self.all()?.into_iter().filter(|worktree| !worktree.merged) {
            let (id, folder) = (worktree.id.clone(), worktree.bounds.folder().to_owned());
            let exported = match folder.join(MANIFEST).exists() {
                true => copy_all(&folder, &target.join(id.as_str()), &|_| true),
                false => self.export_one(worktree, &target.join(id.as_str())),
            };
            exported.with_context(|| format!("cannot export the worktree of {id}"))?;
        }
        Ok(())
    }

    fn export_one(&self, mut worktree: Worktree, target: &Path) -> Result<()> {
        let (store, top) = (
            self.store(&worktree.repository)?,
            target.join(worktree.bounds.own.file_name().unwrap_or_default()),
        );
        if worktree.is_present() {
            let name = format!("export-{}", std::process::id());
            let refreshed = self.refresh_as(
                WorkingTree { name: name.clone(), ..worktree.working_tree() },
                worktree,
            );
            store.forget_index(&name);
            worktree = refreshed?;
        }
        let settings = GitSettings::read(&worktree.repository, &worktree.user)?;
        let base = worktree.open_runs().next().map(|(_, base, _)| base.clone()).unwrap_or_default();
        let result = Converters::new(&store, &settings, false, None)
            .combine_all(&base, std::slice::from_ref(&worktree))?
            .0;
        let blobs = BlobFolder(self.layout.temporary_folder()?);
        let (edits, _) = store.fetch(store.compare(&base, &result, Path::new(""))?, &blobs)?;
        disk::OpenFolder::make(&top)?;
        let mut files = Vec::new();
        for FileEdit { path, old, new } in &edits {
            let put = |version: &FileVersion, folder: &Path| {
                let content = blobs.content(version)?;
                content
                    .map(|file| {
                        disk::write_new(&folder.join(path), &file.bytes).map(|()| file.mode)
                    })
                    .transpose()
            };
            files.push((
                StoredPath(path.clone()),
                put(old, &target.join(ORIGINALS))?,
                put(new, &top)?,
            ));
        }
        if worktree.is_present() {
            let included =
                |name: &PathBuf| worktree.included.iter().any(|own| name.starts_with(&own.0));
            let ignored =
                self.leftovers(&worktree)?.ignored.into_iter().filter(|name| !included(name));
            for name in ignored.chain(worktree.result.left_out.iter().map(|name| name.0.clone())) {
                let is_own = |path: &Path| {
                    let name = path.strip_prefix(&worktree.bounds.own).unwrap_or(path);
                    let then = worktree.copied.get(&StoredPath(name.into()));
                    then.is_none_or(|then| Fingerprint::of(path) != Some(*then))
                };
                copy_all(&worktree.bounds.own.join(&name), &top.join(&name), &is_own)?;
                for (_, written) in worktree.bounds.live_layers().filter(|it| it.0.folder == name) {
                    copy_all(&written, &top.join(&name), &|_| true)?;
                }
            }
            let _ =
                disk::copy(&worktree.bounds.folder().join(REFERENCES), &target.join(REFERENCES));
        }
        if let Some(git_dir) = self.git_dir_of(&worktree) {
            // A `git add -A` has stored the user's own uncommitted files too.
            let output =
                store.git()?.args(["ls-tree", "-r", "-z", "--object-only", &base.tree]).run()?;
            let object = |id: &[u8]| {
                git_dir.join("objects").join(git::path(&id[..2])).join(git::path(&id[2..]))
            };
            let private = HashSet::<PathBuf>::from_iter(
                git::split_nul(&output).map(object).chain([git_dir.join("objects/info")]),
            );
            for name in HISTORY {
                copy_all(&git_dir.join(name), &top.join(".git").join(name), &|path| {
                    !private.contains(path)
                })?;
            }
        }
        disk::save(&target.join(BOUNDS_FILE), &worktree.bounds)?;
        let (base, result) = (FileTree::default(), FileTree::default());
        let worktree = Worktree {
            base,
            result,
            checked_out: true,
            earlier: Vec::new(),
            replaces: Vec::new(),
            trashed_as: None,
            branch_commit: None,
            ..worktree
        };
        disk::save(&target.join(MANIFEST), &ExportManifest { worktree, files })
    }

    /// Registers the worktrees that an import has brought.
    pub fn adopt_imported(&self) -> Result<()> {
        for name in disk::names(&self.layout.worktrees()) {
            let Some(ExportManifest { worktree, .. }) =
                disk::load(&self.layout.worktrees().join(&name).join(MANIFEST))?
            else {
                continue;
            };
            let is_plain = Path::new(worktree.session.as_str()).file_name()
                == Some(worktree.session.as_str().as_ref());
            if is_plain
                && worktree.id.as_str() == name
                && self.get(&worktree.session, &worktree.id)?.is_none()
            {
                self.save(&worktree)?;
            }
        }
        Ok(())
    }

    /// Fills an imported worktree up with its parent's present files. Any other is given back as it
    /// is.
    pub(super) fn unpacked(&self, worktree: Worktree) -> Result<Worktree> {
        let folder = worktree.bounds.folder().to_owned();
        if !folder.join(MANIFEST).exists() && !worktree.base.tree.is_empty() {
            return Ok(worktree);
        }
        let parent = self.parent(&worktree.session, &worktree.within)?;
        let _guard = lock(&self.unpacking);
        let Some(ExportManifest { files, .. }) = disk::load(&folder.join(MANIFEST))? else {
            return self
                .get(&worktree.session, &worktree.id)?
                .context("the worktree has just been removed");
        };
        let (store, settings) = (
            self.store(&worktree.repository)?,
            GitSettings::read(&worktree.repository, &worktree.user)?,
        );
        let parent = parent
            .as_ref()
            .map_or_else(|| store.project(settings.excludes.clone()), Worktree::working_tree);
        let present = store.capture(&parent, u64::MAX)?;
        let (originals, packed) = (folder.join(ORIGINALS), &worktree.bounds.own);
        // An export leaves out files that hold keys.
        let is_present = |folder: &Path, name: &StoredPath, mode: &Option<u32>| {
            mode.is_none() || folder.join(&name.0).is_file()
        };
        let files = Vec::from_iter(files.iter().filter(|(name, old, new)| {
            is_present(&originals, name, old) && is_present(packed, name, new)
        }));
        let base =
            overlay(&store, &present, &originals, files.iter().map(|(name, old, _)| (name, *old)))?;
        let result =
            overlay(&store, &present, packed, files.iter().map(|(name, _, new)| (name, *new)))?;
        let checkout = store.check_out(CheckoutSpec {
            id: &worktree.id,
            user: &worktree.user,
            settings: &settings,
            workspace: &worktree.bounds.workspace,
            parent: &parent,
            files: &result,
            start: hermes_home::worktree::WorktreeOrigin {
                commit: worktree.repository.head()?,
                ..worktree.bounds.start.clone()
            },
        })?;
        disk::copy(packed, &checkout.top())?;
        let mut bounds = WorktreeBounds {
            borrowed: checkout.bounds.borrowed.clone(),
            mounted: false,
            layers: Vec::new(),
            ..disk::load(&folder.join(BOUNDS_FILE))?.unwrap_or(worktree.bounds.clone())
        };
        let has_start = bounds.start.commit.as_ref().map(|it| worktree.repository.has_commit(it));
        if has_start.transpose()? == Some(false) || !packed.join(".git/HEAD").exists() {
            bounds.start = checkout.bounds.start.clone();
        } else {
            restore_history(&store, &base, &packed.join(".git"), &checkout.top())?;
            // A worktree of format 1 has none, and is known by that.
            disk::remove(&checkout.folder.path().join(REFERENCES))?;
            let _ = disk::copy(&folder.join(REFERENCES), &checkout.folder.path().join(REFERENCES));
        }
        disk::save(&checkout.folder.path().join(BOUNDS_FILE), &bounds)?;
        let (included, large_files) = (checkout.included.clone(), checkout.large_files.clone());
        let result = FileTree { left_out: BTreeSet::new(), ..result };
        let worktree = Worktree {
            base,
            result,
            included,
            large_files,
            bounds,
            copied: Default::default(),
            ..worktree
        };
        self.save(&worktree)?;
        hermes_sys::fs::exchange(checkout.folder.path(), &folder)?;
        Ok(worktree)
    }
}

/// Returns `onto` with these files of `folder`, each with its mode.
fn overlay<'a>(
    store: &TreeStore,
    onto: &FileTree,
    folder: &Path,
    files: impl Iterator<Item = (&'a StoredPath, Option<u32>)> + Clone,
) -> Result<FileTree> {
    let is_inside =
        |name: &StoredPath| name.0.components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(
        files.clone().all(|(name, _)| is_inside(name)),
        "the export names a file outside the worktree"
    );
    let present = BTreeSet::from_iter(
        files.clone().filter(|(_, mode)| mode.is_some()).map(|(name, _)| name.0.clone()),
    );
    let stored =
        if present.is_empty() { TreeEntries::new() } else { store.read_files(present, folder)? };
    let (mut entries, mut combined) = (TreeEntries::new(), onto.clone());
    for (name, mode) in files {
        let entry = mode.zip(stored.get(&name.0).cloned().flatten()).map(|(mode, entry)| {
            let mode = if mode == LINK {
                "120000"
            } else if mode & 0o100 == 0 {
                "100644"
            } else {
                "100755"
            };
            TreeEntry { mode: mode.into(), ..entry }
        });
        entries.insert(name.0.clone(), entry);
        combined.modes.remove(name);
        combined
            .modes
            .extend(mode.filter(|mode| !disk::is_ordinary(*mode)).map(|mode| (name.clone(), mode)));
    }
    Ok(FileTree { tree: store.with_entries(Some(&onto.tree), &entries)?, ..combined })
}

/// Puts the subagent's own commits and references into a checkout that has just been made.
fn restore_history(store: &TreeStore, base: &FileTree, from: &Path, top: &Path) -> Result<()> {
    let git_dir = top.join(".git");
    disk::remove_tree(&git_dir.join("refs/heads"))?;
    fs::create_dir(git_dir.join("refs/heads"))?;
    for name in HISTORY.into_iter().filter(|name| from.join(name).exists()) {
        disk::remove(&git_dir.join(name))?;
        disk::copy(&from.join(name), &git_dir.join(name))?;
    }
    let Some(head) = super::head_of(&git_dir) else { return Ok(()) };
    // Its commits may hold files of the user's that the export left out.
    store.pack(&format!("{}\n", base.tree), &git_dir.join("objects/pack"))?;
    let git = Git::new(&store.folder)?.with_objects(&git_dir.join("objects"));
    git.env("GIT_INDEX_FILE", git_dir.join("index"))
        .within(top)
        .args(["read-tree", "-i", "--reset", &head])
        .run()
        .map(drop)
}

/// Copies a file or a folder, if it is there, with what is `wanted` of all that is in it.
fn copy_all(from: &Path, to: &Path, wanted: &dyn Fn(&Path) -> bool) -> Result<()> {
    match disk::OpenFolder::open(from) {
        _ if !wanted(from) || from.symlink_metadata().is_err() => Ok(()),
        Err(_) => disk::copy(from, to),
        Ok(folder) => {
            disk::OpenFolder::make(to)?;
            let mut names =
                fs::read_dir(folder.join("."))?.flatten().map(|entry| entry.file_name());
            names.try_for_each(|name| copy_all(&from.join(&name), &to.join(&name), wanted))
        }
    }
}
