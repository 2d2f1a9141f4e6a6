//! The files of this machine as a worktree's commands see them on the `local` backend.

use std::fs;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::local::{existing, resolve_with};
use super::{FileChange, FileEntry, Files, LocalFiles, Search, SearchCoverage, SearchHit};
use crate::namespaces::worktree::{MountedWorktree, WorktreeMounts};

/// File operations that reach a worktree's layers, and to which the project's path is like a link
/// to the worktree. It serves one tool call.
pub struct WorktreeFiles {
    host: LocalFiles,
    mounts: Arc<WorktreeMounts>,
    /// The namespace is opened only for a path that needs it.
    mounted: OnceLock<Arc<MountedWorktree>>,
}

impl WorktreeFiles {
    pub fn new(host: LocalFiles, mounts: Arc<WorktreeMounts>) -> Self {
        Self { host, mounts, mounted: OnceLock::new() }
    }

    fn overlays(&self) -> impl Iterator<Item = PathBuf> {
        let WorktreeMounts { bounds, environments, .. } = &*self.mounts;
        let layers = bounds.layers.iter().map(|layer| bounds.own.join(&layer.folder));
        layers.chain(environments.iter().cloned())
    }

    fn mounted(&self) -> io::Result<&MountedWorktree> {
        if let Some(mounted) = self.mounted.get() {
            return Ok(mounted);
        }
        let mounted = self.mounts.open().map_err(|error| io::Error::other(format!("{error:#}")))?;
        Ok(self.mounted.get_or_init(|| mounted))
    }

    /// The path by which the daemon reaches one that has no link in its folders.
    fn reach(&self, path: &Path) -> io::Result<PathBuf> {
        let path = self.mounts.bounds.as_mounted(path);
        match self.overlays().any(|folder| path.starts_with(folder)) {
            true => Ok(self.mounted()?.path(&path)),
            false => Ok(path),
        }
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let read_link = |path: &Path| fs::read_link(self.reach(path).ok()?).ok();
        Ok(self.mounts.bounds.as_mounted(&resolve_with(path, &read_link)?))
    }

    /// Takes the daemon's own way to the namespace out of the paths in an error.
    fn reword(&self, message: String) -> String {
        let root = self.mounted.get().map(|mounted| format!("{}/", mounted.root().display()));
        root.map(|root| message.replace(&root, "/")).unwrap_or(message)
    }
}

impl Files for WorktreeFiles {
    fn inspect(&self, path: &Path) -> io::Result<FileEntry> {
        let path = self.resolve(path)?;
        let metadata = existing(&self.reach(&path)?)?;
        Ok(FileEntry::new(path, metadata.as_ref()))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        self.host.open(&self.reach(&self.resolve(path)?)?)
    }

    fn apply(&self, changes: &[FileChange]) -> io::Result<()> {
        let read_only = &self.mounts.bounds.links.read_only;
        let is_refused = |path: &&Path| read_only.iter().any(|it| path.starts_with(it));
        if let Some(path) = changes.iter().map(FileChange::path).find(is_refused) {
            let cause = format!(
                "cannot change {}: it is the user's file, outside your worktree; put a copy in \
                 place of the link that leads there",
                path.display()
            );
            return Err(io::Error::new(io::ErrorKind::ReadOnlyFilesystem, cause));
        }
        let changes = changes.iter().map(|change| change.with_paths(&|path| self.reach(path)));
        let applied = self.host.apply(&changes.collect::<io::Result<Vec<_>>>()?);
        applied.map_err(|error| io::Error::new(error.kind(), self.reword(error.to_string())))
    }

    fn search(
        &self,
        search: &Search,
        cancel: &CancellationToken,
        found: &mut dyn FnMut(SearchHit<'_>) -> ControlFlow<()>,
    ) -> anyhow::Result<SearchCoverage> {
        let root = self.resolve(&search.root)?;
        // A folder above a layer is searched here, since layers are ignored.
        let reached = Search { root: self.reach(&root)?, ..search.clone() };
        let found = &mut |hit: SearchHit<'_>| {
            let inner = hit.path.strip_prefix(&reached.root).unwrap_or(hit.path);
            let path = PathBuf::from_iter(search.root.components().chain(inner.components()));
            found(SearchHit { path: &path, ..hit })
        };
        let searched = self.host.search(&reached, cancel, found);
        searched.map_err(|error| anyhow::anyhow!(self.reword(format!("{error:#}"))))
    }
}
