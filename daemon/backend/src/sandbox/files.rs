//! The file tools' operations in a sandbox, which keep to what a command can do there.

use std::io::{self, ErrorKind, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Bubblewrap;
use crate::files::{FileChange, FileEntry, Files, Search, SearchCoverage, SearchHit};
use crate::script::ScriptFiles;

/// Gives a file in a worktree one name, and says why a write is refused.
pub struct SandboxFiles(pub(super) ScriptFiles<Arc<Bubblewrap>>);

impl SandboxFiles {
    fn name(&self, path: &Path) -> PathBuf {
        let worktree = self.0.scripts.worktree.as_ref();
        worktree.map_or_else(|| path.to_owned(), |mounts| mounts.bounds.as_mounted(path))
    }
}

impl Files for SandboxFiles {
    fn inspect(&self, path: &Path) -> io::Result<FileEntry> {
        let entry = self.0.inspect(&self.name(path))?;
        Ok(FileEntry { path: self.name(&entry.path), ..entry })
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        self.0.open(&self.name(path))
    }

    fn apply(&self, changes: &[FileChange]) -> io::Result<()> {
        let view = &self.0.scripts.view;
        let protection = view.protection();
        let changes = changes.iter().map(|change| change.with_paths(&|path| Ok(self.name(path))));
        let changes = changes.collect::<io::Result<Vec<_>>>()?;
        let is_refused = |path: &&Path| protection.covers(path) || !view.has_writable_mount(path);
        if let Some(path) = changes.iter().map(FileChange::path).find(is_refused) {
            let cause = format!("cannot change {}: it is read-only in the sandbox", path.display());
            return Err(io::Error::new(ErrorKind::ReadOnlyFilesystem, cause));
        }
        self.0.apply(&changes)
    }

    fn search(
        &self,
        search: &Search,
        cancel: &CancellationToken,
        found: &mut dyn FnMut(SearchHit<'_>) -> ControlFlow<()>,
    ) -> anyhow::Result<SearchCoverage> {
        self.0.search(search, cancel, found)
    }
}
