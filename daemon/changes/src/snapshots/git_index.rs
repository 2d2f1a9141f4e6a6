//! What a folder's own repository knows: the files that it tracks, and those whose bytes it has.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result};
use hermes_sys::sync::lock;

use super::bytes;
use super::listing::FileStamp;
use crate::edit::BlobFolder;
use crate::git::{self, Git};
use crate::layout::StorageLayout;
use crate::repository::Repository;

/// A read-only view of the index and objects of a folder's repository.
pub struct GitIndex {
    layout: StorageLayout,
    repository: Repository,
    /// A git folder of ours that borrows the objects, so that the repository's config plays no
    /// part.
    git_dir: OnceLock<Option<tempfile::TempDir>>,
    /// The tracked paths are in byte order, and come with the stamp that the index had then.
    tracked: Mutex<Option<(FileStamp, Paths)>>,
}

type Paths = Arc<[Vec<u8>]>;

impl GitIndex {
    pub fn new(layout: StorageLayout, repository: Repository) -> Self {
        Self { layout, repository, git_dir: OnceLock::new(), tracked: Mutex::default() }
    }

    pub fn excludes(&self) -> PathBuf {
        self.repository.common_dir.join("info/exclude")
    }

    pub fn tracks(&self, file: &Path) -> bool {
        self.tracked().binary_search_by(|name| name[..].cmp(bytes(file))).is_ok()
    }

    pub fn tracked_within(&self, folders: &[PathBuf]) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for folder in folders {
            let (tracked, prefix) = (self.tracked(), folder.join(""));
            let first = tracked.partition_point(|name| &name[..] < bytes(&prefix));
            let within =
                tracked[first..].iter().take_while(|name| name.starts_with(bytes(&prefix)));
            found.extend(within.map(|name| git::path(name).to_owned()));
        }
        // An index that an agent wrote may name any path.
        found.retain(|path| path.components().all(|part| matches!(part, Component::Normal(_))));
        found
    }

    /// Returns the id and size of each file's object, where the index says that the file is
    /// unchanged and no filter lies between the two. Line ends that differ show in the size.
    pub fn unchanged(&self) -> Result<HashMap<Vec<u8>, (String, i64)>> {
        self.copy_index()?;
        let run =
            |arguments: &[&str]| self.git()?.within(&self.repository.top).args(arguments).run();
        let stale = run(&["diff-files", "-z", "--name-only", "--ignore-submodules=all"])?;
        let stale = HashSet::<&[u8]>::from_iter(git::split_nul(&stale));
        let unfiltered = ":(attr:!filter !working-tree-encoding !ident)";
        let output = run(&["ls-files", "-z", "--stage", "-v", unfiltered])?;
        let entries = git::split_nul(&output).map(git::split_item).filter_map(|(words, name)| {
            let ["H", _, id, "0"] = words[..] else { return None };
            (!stale.contains(name)).then_some((name, id))
        });
        let entries = Vec::from_iter(entries);
        let sizes = git::object_sizes(self.git()?, entries.iter().map(|(_, id)| *id))?;
        let sized = entries.iter().zip(sizes);
        Ok(sized
            .filter_map(|((name, id), size)| Some((name.to_vec(), ((*id).into(), size?))))
            .collect())
    }

    /// Copies out those of the objects that the repository still has.
    pub fn fetch<'a>(&self, ids: impl IntoIterator<Item = &'a str>) -> Result<BlobFolder> {
        let folder = BlobFolder(self.layout.temporary_folder()?);
        git::fetch_blobs(self.git()?, ids, &folder)?;
        Ok(folder)
    }

    /// Returns the tracked paths, or none if the index cannot be read.
    pub fn tracked(&self) -> Arc<[Vec<u8>]> {
        let index = self.repository.git_dir.join("index").symlink_metadata();
        let stamp = index.map(|metadata| FileStamp::of(&metadata)).unwrap_or_default();
        let mut tracked = lock(&self.tracked);
        tracked.take_if(|(listed_at, _)| *listed_at != stamp);
        let list = || {
            let output =
                self.copy_index().and_then(|()| self.git()?.args(["ls-files", "-z"]).run());
            (stamp, git::split_nul(&output.unwrap_or_default()).map(Vec::from).collect())
        };
        tracked.get_or_insert_with(list).1.clone()
    }

    fn copy_index(&self) -> Result<()> {
        let git_dir = self.git_dir()?;
        git::copy_index(&self.repository.git_dir, &git_dir.join("index"), git_dir)
    }

    fn git(&self) -> Result<Git> {
        Git::new(self.git_dir()?)
    }

    fn git_dir(&self) -> Result<&Path> {
        let make = || {
            let folder = self.layout.temporary_folder()?;
            git::init_git_dir(folder.path(), &self.repository.format()?, "unused", "")?;
            git::set_alternates(folder.path(), &[&self.repository.objects()])?;
            self.repository.copy_info("attributes", folder.path());
            anyhow::Ok(folder)
        };
        let made = self.git_dir.get_or_init(|| make().ok()).as_ref();
        Ok(made.context("git cannot read the repository")?.path())
    }
}
