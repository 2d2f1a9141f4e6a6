//! One file before and after a change, and where the contents of such versions are read.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::disk::FileContent;

/// What one path held at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileVersion {
    Absent,
    /// There may be a file, but no copy of it was kept.
    Unknown,
    /// `blob` is derived from the bytes, so equal ids mean equal contents.
    File {
        mode: u32,
        blob: String,
    },
}

/// The change of one file. Its path is absolute.
#[derive(Clone, Debug)]
pub struct FileEdit {
    pub path: PathBuf,
    pub old: FileVersion,
    pub new: FileVersion,
}

/// A place that holds the bytes of versions.
pub trait Blobs {
    fn read(&self, blob: &str) -> Result<Vec<u8>>;

    /// Returns `None` for a file that is absent.
    fn content(&self, version: &FileVersion) -> Result<Option<FileContent>> {
        match version {
            FileVersion::Absent => Ok(None),
            FileVersion::Unknown => bail!("no copy of the file was kept"),
            FileVersion::File { mode, blob } => {
                Ok(Some(FileContent { mode: *mode, bytes: self.read(blob)? }))
            }
        }
    }
}

/// Blobs that are stored as the files of a temporary folder.
pub struct BlobFolder(pub tempfile::TempDir);

impl FileVersion {
    pub fn blob(&self) -> Option<&str> {
        if let Self::File { blob, .. } = self { Some(blob) } else { None }
    }

    /// Unlike `==`, this is false for two unknown versions, which may differ.
    pub fn is_same(&self, other: &Self) -> bool {
        self == other && *self != Self::Unknown
    }
}

impl FileEdit {
    pub fn blobs(&self) -> impl Iterator<Item = &str> {
        self.old.blob().into_iter().chain(self.new.blob())
    }
}

impl BlobFolder {
    pub fn put(&self, blob: &str, bytes: &mut impl Read) -> Result<()> {
        std::io::copy(bytes, &mut File::create(self.0.path().join(blob))?)?;
        Ok(())
    }
}

impl Blobs for BlobFolder {
    fn read(&self, blob: &str) -> Result<Vec<u8>> {
        self.0.path().read(blob)
    }
}

impl Blobs for Path {
    fn read(&self, blob: &str) -> Result<Vec<u8>> {
        fs::read(self.join(blob)).context("the saved copy of a file is gone")
    }
}
