//! Reaching a file in a sandbox's writable folders without starting one.
//!
//! A path with no link on its way means the same inside as in the folder that is mounted there.
//! The kernel refuses links as it opens the path, and all else goes through that descriptor, so a
//! command that swaps in a link gains nothing.

use std::cell::Cell;
use std::fs::ReadDir;
use std::io::{ErrorKind, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use hermes_sys::confine::Unprivileged;
use hermes_sys::fs::PathHandle;
use tokio_util::sync::CancellationToken;

use super::Bubblewrap;
use crate::files::walk::{FileSource, Walk};
use crate::files::{FileChange, FileEntry, Files, LeftOut, LocalFiles, Search};
use crate::script::DirectAccess;

impl DirectAccess for Bubblewrap {
    fn inspect(&self, path: &Path) -> Option<FileEntry> {
        let _unprivileged = Unprivileged::enter()?;
        let metadata = match PathHandle::open_without_links(&self.view.on_host(path)?) {
            Ok(handle) => Some(handle.metadata().ok()?),
            Err(error)
                if error.kind() == ErrorKind::NotFound && !self.view.leads_to_mount(path) =>
            {
                None
            }
            Err(_) => return None,
        };
        Some(FileEntry::new(path.components().collect(), metadata.as_ref()))
    }

    fn open(&self, path: &Path) -> Option<Box<dyn Read + Send>> {
        let _unprivileged = Unprivileged::enter()?;
        let file = PathHandle::open_without_links(&self.view.on_host(path)?).ok()?;
        LocalFiles::new(&self.shared.home).open(&file.path()).ok()
    }

    fn list(&self, search: &Search, cancel: &CancellationToken) -> Option<(Vec<PathBuf>, LeftOut)> {
        let _unprivileged = Unprivileged::enter()?;
        let (source, mut names) =
            (LinklessSource { bubblewrap: self, failed: Cell::new(false) }, Vec::new());
        let interrupted =
            || source.failed.get() || cancel.is_cancelled() || Instant::now() > search.deadline;
        let mut visit = |path: &Path| {
            names.extend(path.strip_prefix(&search.root).map(Path::to_owned));
            ControlFlow::Continue(())
        };
        let coverage = Walk::run(&source, search, &interrupted, &mut visit).ok()?;
        (!source.failed.get()).then_some((names, coverage.left_out))
    }

    /// This handles only a single write, because to undo one of several changes, `LocalFiles` may
    /// copy through a link.
    fn apply(&self, changes: &[FileChange]) -> Option<()> {
        let [FileChange::Write { path, content, like: None, expected }] = changes else {
            return None;
        };
        let on_host = self.view.on_host(path).filter(|_| !self.view.leads_to_mount(path))?;
        let _unprivileged = Unprivileged::enter()?;
        let (folder, name) =
            (PathHandle::open_without_links(on_host.parent()?).ok()?, on_host.file_name()?);
        if folder.check_writable(name).is_err_and(|error| error.kind() != ErrorKind::NotFound) {
            return None;
        }
        let path = folder.path().join(name);
        let (content, expected) = (content.clone(), expected.clone());
        let change = FileChange::Write { path, content, like: None, expected };
        LocalFiles::new(&self.shared.home).apply(&[change]).ok()
    }
}

/// A source of files that follows no link. It fails the whole walk where only a script inside the
/// sandbox could say what is there.
struct LinklessSource<'a> {
    bubblewrap: &'a Bubblewrap,
    failed: Cell<bool>,
}

impl FileSource for LinklessSource<'_> {
    fn list(&self, folder: &Path) -> Option<ReadDir> {
        let folder = self
            .bubblewrap
            .view
            .on_host(folder)
            .and_then(|path| PathHandle::open_without_links(&path).ok());
        let listing = folder.and_then(|folder| std::fs::read_dir(folder.path()).ok());
        self.failed.set(self.failed.get() || listing.is_none());
        listing
    }

    fn open(&self, file: &Path) -> Option<Box<dyn Read + Send>> {
        self.bubblewrap.open(file)
    }

    fn follow(&self, _: &Path) -> Option<std::fs::FileType> {
        self.failed.set(true);
        None
    }
}
