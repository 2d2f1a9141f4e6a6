//! Our own git folder for one of the user's repositories, and taking a working tree's files into
//! it.
//!
//! It borrows the repository's objects and starts from a copy of its index, so it reads and stores
//! only the files that git does not have byte for byte.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hermes_sys::confine::overlay::Overlay;
use hermes_sys::sync::lock;
use serde::{Deserialize, Serialize};

use crate::disk::{self, MAX_FILE_BYTES, StoredPath};
use crate::git::{self, Git};
use crate::layout::StorageLayout;
use crate::repository::{Repository, RepositoryTrust};

const CONFIG: &str = "[core]\n\tlooseCompression = 1\n\tfsync = loose-object\n\tfsyncMethod = batch\n\
    \tsplitIndex = false\n[checkout]\n\tworkers = 0\n[merge]\n\tdirectoryRenames = false\n[gc]\n\tauto = 0\n";

/// An index is made anew well before `git gc` may drop objects that it names.
const MAX_INDEX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
/// The name of the index of the user's own working tree.
pub const PROJECT: &str = "project";

/// A private git folder that stores the file trees of one repository's worktrees.
pub struct TreeStore {
    pub folder: PathBuf,
    pub repository: Repository,
    pub format: String,
    pub layout: StorageLayout,
    /// The names of the indexes that are in use.
    busy: Mutex<BTreeMap<String, std::sync::Arc<Mutex<()>>>>,
}

/// A folder whose files can be taken into the store: the user's own, or a worktree.
pub struct WorkingTree {
    pub top: PathBuf,
    /// Its index is only read. It says which ignored files are tracked all the same.
    pub git_dir: PathBuf,
    /// This names the store's own index of the folder.
    pub name: String,
    /// Ignore rules besides those of its `.gitignore` files.
    pub excludes: Vec<u8>,
    /// Relative paths that are passed over.
    pub excluded_paths: Vec<StoredPath>,
    /// What a worktree started from. These files count for as long as they are there, tracked or
    /// not, and only these submodules are looked into.
    pub base: Option<FileTree>,
    /// A worktree's layers.
    pub overlays: Vec<Overlay>,
}

/// The files of a working tree at one moment, byte for byte. It is stored, so a new field needs a
/// default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileTree {
    pub tree: String,
    /// The permissions that a tree cannot hold, such as 600.
    pub modes: BTreeMap<StoredPath, u32>,
    /// Files that are too large or unreadable, and other repositories.
    pub left_out: BTreeSet<StoredPath>,
    /// These submodules are checked out. Their files are in `tree` like any others.
    #[serde(default)]
    pub submodules: BTreeSet<StoredPath>,
}

/// The files of a working tree, in the byte order of their names.
type PresentFiles = Vec<(Vec<u8>, Metadata)>;

impl TreeStore {
    pub fn open(folder: PathBuf, repository: Repository, layout: StorageLayout) -> Result<Self> {
        let format = repository.format()?;
        git::init_git_dir(&folder, &format, "unused", CONFIG)?;
        fs::write(folder.join("info/attributes"), git::VERBATIM)?;
        fs::write(folder.join("info/exclude"), "")?;
        git::set_alternates(&folder, &[&repository.objects()])?;
        Ok(Self { folder, repository, format, layout, busy: Mutex::default() })
    }

    pub fn git(&self) -> Result<Git> {
        Git::new(&self.folder)
    }

    pub fn project(&self, excludes: Vec<u8>) -> WorkingTree {
        let Repository { top, git_dir, .. } = self.repository.clone();
        WorkingTree {
            top,
            git_dir,
            name: PROJECT.into(),
            excludes,
            excluded_paths: Vec::new(),
            base: None,
            overlays: Vec::new(),
        }
    }

    /// Returns an unused path for the index of this name, which counts as up to date from now on.
    pub fn new_index(&self, name: &str) -> Result<PathBuf> {
        fs::create_dir_all(self.folder.join("indexes"))?;
        forget_index(&self.folder, name);
        fs::write(self.index(&format!("{name}.made")), "")?;
        Ok(self.index(name))
    }

    pub fn forget_index(&self, name: &str) {
        forget_index(&self.folder, name);
    }

    fn index(&self, name: &str) -> PathBuf {
        self.folder.join("indexes").join(name)
    }

    /// Stores the files of a working tree. If more than `size_limit` bytes would have to be stored,
    /// the largest files are left out.
    pub fn capture(&self, working: &WorkingTree, size_limit: u64) -> Result<FileTree> {
        let turn = lock(&self.busy).entry(working.name.clone()).or_default().clone();
        let _turn = lock(&turn);
        let (index, stamp) =
            (self.index(&working.name), self.index(&format!("{}.made", working.name)));
        let made = stamp.metadata().and_then(|stamp| stamp.modified()).ok();
        let age = made.and_then(|made| made.elapsed().ok());
        // A daemon that was killed may have left the index locked.
        let _ = fs::remove_file(self.index(&format!("{}.lock", working.name)));
        if index.exists()
            && age.is_some_and(|age| age < MAX_INDEX_AGE)
            && let Ok(files) = self.take(working, size_limit, false)
        {
            return Ok(files);
        }
        fs::create_dir_all(self.folder.join("indexes"))?;
        let _ = fs::remove_file(&stamp);
        let taken = self.take(working, size_limit, true);
        let taken =
            taken.with_context(|| format!("cannot read the files of {}", working.top.display()))?;
        fs::write(stamp, "")?;
        Ok(taken)
    }

    fn take(&self, working: &WorkingTree, size_limit: u64, from_scratch: bool) -> Result<FileTree> {
        let index = self.index(&working.name);
        let git =
            || anyhow::Ok(self.git()?.slow().within(&working.top).env("GIT_INDEX_FILE", &index));
        if from_scratch {
            git::copy_index(&working.git_dir, &index, &self.folder)?;
        }
        let mut files = FileTree::default();
        let (present, indexed) = std::thread::scope(|scope| {
            let indexed = std::thread::Builder::new()
                .spawn_scoped(scope, || self.indexed(&git, from_scratch))?;
            anyhow::Ok((self.list(working, &mut files)?, indexed.join()))
        })?;
        let indexed: IndexState =
            indexed.map_err(|_| anyhow!("reading the index broke down"))??;
        let unreliable = indexed.unreliable(&present);
        update(&git, &["--force-remove"], &unreliable)?;

        let stale = BTreeSet::from_iter(git::split_nul(&indexed.stale).chain(unreliable));
        let (mut gone, mut new) = (Vec::new(), Vec::new());
        let mut held = git::split_nul(&indexed.names).peekable();
        for (name, metadata) in &present {
            let name = &name[..];
            gone.extend(std::iter::from_fn(|| held.next_if(|other| *other < name)));
            if held.next_if_eq(&name).is_some() && !stale.contains(name) {
                continue;
            }
            match disk::AnchoredPath::find(&working.top.join(git::path(name))) {
                Ok(place)
                    if metadata.is_symlink()
                        || (metadata.len() <= MAX_FILE_BYTES && place.open().is_ok()) =>
                {
                    new.push((metadata.len(), name));
                }
                found => {
                    // If it was not found, a link stands where its folder was.
                    files.left_out.extend(found.ok().map(|_| StoredPath(git::path(name).into())));
                    gone.push(name);
                }
            }
        }
        gone.extend(held);
        new.sort_unstable();
        let mut excess = new.iter().map(|(size, _)| size).sum::<u64>().saturating_sub(size_limit);
        while excess > 0
            && let Some((size, name)) = new.pop()
        {
            excess = excess.saturating_sub(size);
            files.left_out.insert(StoredPath(git::path(name).into()));
            gone.push(name);
        }
        let mut new = Vec::from_iter(new.into_iter().map(|(_, name)| name));
        new.sort_unstable();
        update(&git, &["--force-remove"], &gone)?;
        update(&git, &["--add", "--remove", "--replace"], &new)?;
        files.tree = git()?.args(["write-tree"]).line()?;
        self.with_layer_files(working, files)
    }

    /// Runs `git ls-files -z` on a folder, with a copy of the index in `git_dir`.
    pub fn ls_files(
        &self,
        top: &Path,
        git_dir: &Path,
        excludes: &[u8],
        options: &[&str],
    ) -> Result<Vec<u8>> {
        let scratch = self.layout.temporary_folder()?;
        let (index, rules) = (scratch.path().join("index"), scratch.path().join("excludes"));
        git::copy_index(git_dir, &index, &self.folder)?;
        fs::File::create(&rules)?.write_all(excludes)?;
        let git = self.git()?.within(top).env("GIT_INDEX_FILE", index);
        let git =
            git.args(["-c", &format!("core.excludesFile={}", rules.display()), "ls-files", "-z"]);
        git.args(options).run()
    }

    /// Lists what git tracks there and what it would offer to add, in submodules too.
    fn list(&self, working: &WorkingTree, into: &mut FileTree) -> Result<PresentFiles> {
        let profiles_root = self.layout.profiles_root.strip_prefix(&working.top).ok();
        let excluded_paths = BTreeSet::from_iter(
            working.excluded_paths.iter().map(|name| &*name.0).chain(profiles_root),
        );
        let (mut present, mut open) = (Vec::new(), vec![(PathBuf::new(), working.git_dir.clone())]);
        while let Some((inner, git_dir)) = open.pop() {
            let (top, is_top) = (working.top.join(&inner), inner.as_os_str().is_empty());
            let options = ["--cached", "--others", "--exclude-standard"];
            let mut output = self.ls_files(&top, &git_dir, &working.excludes, &options)?;
            if let Some(base) = working.base.as_ref().filter(|_| is_top) {
                output.extend(
                    self.git()?.args(["ls-tree", "-r", "-z", "--name-only", &base.tree]).run()?,
                );
            }
            let mut names = Vec::from_iter(git::split_nul(&output));
            // The names come in a few sorted runs, which a stable sort merges quickly.
            names.sort();
            names.dedup();
            for name in names.into_iter().filter(|name| stays_inside(name)) {
                let path = inner.join(git::path(name));
                if !excluded_paths.is_empty()
                    && path.ancestors().any(|above| excluded_paths.contains(above))
                {
                    continue;
                }
                let whole = working.top.join(&path);
                let Ok(metadata) = whole.symlink_metadata() else { continue };
                if metadata.is_file() || metadata.is_symlink() {
                    let mode = disk::mode_of(&metadata);
                    if !disk::is_ordinary(mode) {
                        into.modes.insert(StoredPath(path.clone()), mode);
                    }
                    present.push((path.into_os_string().into_encoded_bytes(), metadata));
                } else if whole.join(".git").exists() {
                    // Git lists a repository that it does not track with a slash.
                    let (is_tracked, path) =
                        (!name.ends_with(b"/"), StoredPath(path.components().collect()));
                    let is_wanted = working
                        .base
                        .as_ref()
                        .map_or(is_tracked, |base| base.submodules.contains(&path));
                    let found = Repository::at(
                        &self.layout,
                        &working.top.join(&path.0),
                        RepositoryTrust::Confined,
                    );
                    open.extend(
                        found
                            .ok()
                            .filter(|_| is_wanted)
                            .map(|found| (path.0.clone(), found.git_dir)),
                    );
                    if is_tracked || is_wanted { &mut into.submodules } else { &mut into.left_out }
                        .insert(path);
                }
            }
        }
        present.sort_by(|a, b| a.0.cmp(&b.0));
        present.dedup_by(|a, b| a.0 == b.0);
        Ok(present)
    }

    fn indexed(&self, git: &dyn Fn() -> Result<Git>, is_copy: bool) -> Result<IndexState> {
        let stale = git()?.args(["diff-files", "-z", "--name-only", "--ignore-submodules=all"]);
        let (stale, names) = (stale.run()?, git()?.args(["ls-files", "-z"]).run()?);
        let mut indexed = IndexState { names, stale, ..IndexState::default() };
        if is_copy {
            indexed.entries = git()?.args(["ls-files", "-z", "--stage", "-v"]).run()?;
            let ids = git::split_nul(&indexed.entries)
                .map(|entry| git::split_item(entry).0.get(2).copied().unwrap_or_default());
            indexed.sizes = git::object_sizes(self.git()?, ids)?;
            // The store's own attributes would hide those of the repository.
            let plain = self.layout.temporary_folder()?;
            git::init_git_dir(plain.path(), &self.format, "unused", "")?;
            git::set_alternates(plain.path(), &[&self.repository.objects()])?;
            self.repository.copy_info("attributes", plain.path());
            for name in
                disk::names(&self.folder).iter().filter(|name| name.starts_with("sharedindex."))
            {
                disk::copy(&self.folder.join(name), &plain.path().join(name))?;
            }
            let filtered =
                ["ls-files", "-z", ":(exclude,attr:!filter !working-tree-encoding !ident)"];
            indexed.filtered = git()?.env("GIT_DIR", plain.path()).args(filtered).run()?;
        }
        Ok(indexed)
    }
}

/// What our index says, as git prints it.
#[derive(Default)]
struct IndexState {
    names: Vec<u8>,
    /// The names whose file may have changed.
    stale: Vec<u8>,
    /// Only a fresh copy of the working tree's index fills these: its entries, the size of each
    /// one's object, and the names whose object went through a filter.
    entries: Vec<u8>,
    sizes: Vec<Option<i64>>,
    filtered: Vec<u8>,
}

impl IndexState {
    /// Returns the entries that say nothing of a file's bytes: those that git was told not to look
    /// at, and those whose object went through a filter or a change of line ends.
    fn unreliable(&self, present: &PresentFiles) -> Vec<&[u8]> {
        let (mut files, mut unreliable) =
            (present.iter().peekable(), Vec::from_iter(git::split_nul(&self.filtered)));
        let entries = git::split_nul(&self.entries).zip(&self.sizes);
        for (name, (entry, size)) in git::split_nul(&self.names).zip(entries) {
            while files.next_if(|(other, _)| &other[..] < name).is_some() {}
            let file = files.peek().filter(|(other, _)| other == name);
            let same =
                file.is_some_and(|(_, metadata)| *size == Some(metadata.len().cast_signed()));
            if !same || !entry.starts_with(b"H") {
                unreliable.push(name);
            }
        }
        unreliable
    }
}

pub fn forget_index(store: &Path, name: &str) {
    for end in ["", ".made", ".lock"] {
        let _ = fs::remove_file(store.join("indexes").join(format!("{name}{end}")));
    }
}

/// An index that an agent wrote may name any path.
fn stays_inside(name: &[u8]) -> bool {
    !name.starts_with(b"/") && !name.split(|&byte| byte == b'/').any(|part| part == b"..")
}

fn update(git: &dyn Fn() -> Result<Git>, options: &[&str], names: &[&[u8]]) -> Result<()> {
    if !names.is_empty() {
        let git = git()?.args(["update-index", "-z"]).args(options).args(["--stdin"]);
        git.run_with_input(&git::join_nul(names.iter().copied()))?;
    }
    Ok(())
}

/// Returns a short name for a path, to file things under.
pub fn digest(path: &Path) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, path.as_os_str().as_bytes());
    hex::encode(&hash.as_ref()[..12])
}
