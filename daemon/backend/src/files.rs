//! Files as tools see them, wherever the backend keeps them.

mod local;
pub(super) mod protected_files;
pub(super) mod search;
pub(super) mod walk;
mod worktree;

use std::fs::Metadata;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hermes_core::file_view::ContentHash;
use tokio_util::sync::CancellationToken;

pub(super) use self::local::open_unfollowed;
pub use self::local::{LocalFiles, is_temporary_name};
pub(super) use self::worktree::WorktreeFiles;

/// The file operations of one backend.
pub trait Files: Send + Sync {
    /// Where a path leads and what is there. A missing file is no error.
    fn inspect(&self, path: &Path) -> io::Result<FileEntry>;

    /// Opens a regular file, and nothing that could block or that tools may not see.
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>>;

    /// Makes all of the changes or none. A reader sees each file old or new, never in part.
    fn apply(&self, changes: &[FileChange]) -> io::Result<()>;

    /// Reports what it finds in the order of paths, until `found` breaks or `cancel` fires.
    fn search(
        &self,
        search: &Search,
        cancel: &CancellationToken,
        found: &mut dyn FnMut(SearchHit<'_>) -> ControlFlow<()>,
    ) -> anyhow::Result<SearchCoverage>;
}

/// What is at a path.
#[derive(Clone, Debug)]
pub struct FileEntry {
    /// The path with every symbolic link followed, even a dangling one.
    pub path: PathBuf,
    pub kind: FileKind,
    pub size: u64,
    /// How many hard links a file has.
    pub links: u64,
    /// When a file's content last changed, in seconds on the daemon's clock.
    pub modified: Option<f64>,
}

impl FileEntry {
    pub fn new(path: PathBuf, metadata: Option<&Metadata>) -> Self {
        let kind = match metadata {
            None => FileKind::Missing,
            Some(file) if file.is_file() => FileKind::File,
            Some(file) if file.is_dir() => FileKind::Directory,
            Some(_) => FileKind::Special,
        };
        let file = metadata.filter(|file| file.is_file());
        Self {
            path,
            kind,
            size: file.map_or(0, Metadata::len),
            links: file.map_or(0, Metadata::nlink),
            modified: file.map(|file| file.mtime() as f64 + file.mtime_nsec() as f64 / 1e9),
        }
    }
}

/// The type of what is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Missing,
    File,
    Directory,
    /// A pipe, socket or device.
    Special,
}

/// One write or removal of a file.
#[derive(Clone, Debug)]
pub enum FileChange {
    /// Makes missing folders. The file keeps its mode, owner and extended attributes, or takes
    /// those of `like`.
    Write { path: PathBuf, content: Vec<u8>, like: Option<PathBuf>, expected: Expected },
    /// Removes a file, or a link itself.
    Remove { path: PathBuf, expected: Expected },
}

/// What must be at a path at the moment of its change, so that an edit made meanwhile is not lost.
#[derive(Clone, Debug, PartialEq)]
pub enum Expected {
    Anything,
    Nothing,
    Content(ContentHash),
}

/// The reason given when a file is not as [`Expected`].
pub const CHANGED_MEANWHILE: &str = "someone else changed it just now; read it again";

impl FileChange {
    /// Makes a write that replaces whatever is there.
    pub fn overwrite(path: PathBuf, content: Vec<u8>) -> Self {
        Self::Write { path, content, like: None, expected: Expected::Anything }
    }

    /// Returns the same change with other names for its files.
    pub(super) fn with_paths(
        &self,
        name: &dyn Fn(&Path) -> io::Result<PathBuf>,
    ) -> io::Result<Self> {
        let mut change = self.clone();
        let (Self::Write { path, .. } | Self::Remove { path, .. }) = &mut change;
        *path = name(path)?;
        if let Self::Write { like: Some(like), .. } = &mut change {
            *like = name(like)?;
        }
        Ok(change)
    }

    pub fn expected(&self) -> &Expected {
        let (Self::Write { expected, .. } | Self::Remove { expected, .. }) = self;
        expected
    }

    pub fn path(&self) -> &Path {
        let (Self::Write { path, .. } | Self::Remove { path, .. }) = self;
        path
    }
}

/// A search for files by name, or for lines within them.
#[derive(Clone)]
pub struct Search {
    /// A folder, or one file.
    pub root: PathBuf,
    /// Selects files, in the syntax of `.gitignore`.
    pub glob: Option<String>,
    /// Whether to enter all hidden files and folders other than `.git`, tracked or not.
    pub hidden: bool,
    /// What git tracks is searched, even if it is hidden or ignored.
    pub tracked: Option<Arc<TrackedLookup>>,
    /// Report each entry of the root, of any kind and even if it is ignored, and nothing below it.
    pub entries_only: bool,
    /// A regular expression for lines. Without one, the files themselves are reported.
    pub pattern: Option<String>,
    /// The encoding of files without a byte order mark, if it is not UTF-8.
    pub encoding: Option<&'static encoding_rs::Encoding>,
    /// How many lines around each match to report.
    pub context: usize,
    pub first_match_only: bool,
    pub deadline: std::time::Instant,
}

impl Search {
    /// A search that lists the files below a folder.
    pub fn of(root: &Path, deadline: std::time::Instant) -> Self {
        Self {
            root: root.to_owned(),
            glob: None,
            hidden: false,
            tracked: None,
            entries_only: false,
            pattern: None,
            encoding: None,
            context: 0,
            first_match_only: false,
            deadline,
        }
    }
}

/// The top of a repository, and the paths below it that git tracks, in byte order.
pub type TrackedFiles = (PathBuf, Arc<[Vec<u8>]>);

/// Finds the tracked files for a folder of this machine. It is called only if they are needed.
pub type TrackedLookup = dyn Fn(&Path) -> Option<TrackedFiles> + Send + Sync;

/// One result of a search: a file, or a line in it.
pub struct SearchHit<'a> {
    pub path: &'a Path,
    pub line: Option<MatchedLine<'a>>,
}

/// A line that matches a search, or one next to it.
pub struct MatchedLine<'a> {
    pub number: u64,
    pub text: &'a [u8],
    /// Where in `text` the match starts; none for a line of context.
    pub match_at: Option<usize>,
}

/// What a search left out.
#[derive(Clone, Debug, Default)]
pub struct SearchCoverage {
    /// Files and folders that could not be read to the end.
    pub unreadable: usize,
    pub out_of_time: bool,
    pub left_out: LeftOut,
}

/// What a search passed over on purpose.
#[derive(Clone, Debug, Default)]
pub struct LeftOut {
    /// A few of the ignored and hidden paths, from the root. That of a folder ends in a slash.
    pub first: Vec<String>,
    /// How many such paths there are.
    pub count: usize,
    /// The links to folders, from the root.
    pub links: Vec<PathBuf>,
    pub binary: usize,
}

impl LeftOut {
    pub(crate) fn add(&mut self, path: String) {
        const MAX_NAMED: usize = 4;
        const MAX_NAME_BYTES: usize = 100;
        // Nobody misses these, and they would crowd out the others.
        if path.ends_with("__pycache__/") || path.ends_with(".DS_Store") {
            return;
        }
        self.count += 1;
        self.first.extend(Some(path).filter(|path| path.len() <= MAX_NAME_BYTES));
        self.first.sort_by_key(|path| path.trim_end_matches('/').matches('/').count());
        self.first.truncate(MAX_NAMED);
    }
}
