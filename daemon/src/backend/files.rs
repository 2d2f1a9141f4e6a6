//! Files as tools see them, wherever the backend keeps them.

mod local;
pub(super) mod off_limits;
pub(super) mod search;
pub(super) mod walk;

use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

pub use self::local::LocalFiles;

/// Every method blocks, so that a tool does all of its work in one trip to the blocking pool.
/// Paths are absolute.
pub trait Files: Send + Sync {
    /// Where a path leads and what is there. A missing file is no error.
    fn inspect(&self, path: &Path) -> io::Result<Entry>;

    /// Opens a regular file, and nothing that could block or that tools may not see.
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>>;

    /// Makes all of the changes or none. A reader sees each file old or new, never in part.
    fn apply(&self, changes: &[Change]) -> io::Result<()>;

    /// Reports what it finds in the order of paths, until `found` breaks or `cancel` fires.
    fn search(
        &self,
        search: &Search,
        cancel: &CancellationToken,
        found: &mut dyn FnMut(Found<'_>) -> ControlFlow<()>,
    ) -> anyhow::Result<Coverage>;
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// With every symbolic link followed, a dangling one too.
    pub path: PathBuf,
    pub kind: Kind,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Missing,
    File,
    Directory,
    /// A pipe, socket or device.
    Special,
}

#[derive(Clone, Debug)]
pub enum Change {
    /// Makes missing folders. The file keeps its mode and owner, or takes those of `like`.
    Write { path: PathBuf, content: Vec<u8>, like: Option<PathBuf> },
    /// Removes a file, or a link itself.
    Remove { path: PathBuf },
}

impl Change {
    pub fn path(&self) -> &Path {
        let (Self::Write { path, .. } | Self::Remove { path }) = self;
        path
    }
}

#[derive(Clone, Debug)]
pub struct Search {
    /// A folder, or one file.
    pub root: PathBuf,
    /// Which files, in the syntax of `.gitignore`.
    pub glob: Option<String>,
    /// Whether to enter hidden files and folders, other than `.git`.
    pub hidden: bool,
    /// A regular expression for lines. Without one, the files themselves are reported.
    pub pattern: Option<String>,
    /// How many lines around each match to report.
    pub context: usize,
    pub first_match_only: bool,
    pub deadline: std::time::Instant,
}

pub struct Found<'a> {
    pub path: &'a Path,
    pub line: Option<Line<'a>>,
}

pub struct Line<'a> {
    pub number: u64,
    pub text: &'a [u8],
    /// Where in `text` the match starts; none for a line of context.
    pub match_at: Option<usize>,
}

/// What a search left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    /// Files and folders that could not be read to the end.
    pub unreadable: usize,
    pub out_of_time: bool,
}
