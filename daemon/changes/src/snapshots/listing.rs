//! The files of a folder as they were last seen, in memory and in the database.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::{Connection, params};

use super::{bytes, path_in};
use crate::git;

/// The metadata that shows that a file may have changed. The times are in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FileStamp {
    pub size: i64,
    pub modified: i64,
    pub changed: i64,
    pub inode: i64,
}

/// A file as it was last seen.
#[derive(Clone, Debug)]
pub struct ListedFile {
    pub stamp: FileStamp,
    pub mode: u32,
    pub ignored: bool,
    pub copy: Backup,
}

/// Where the contents of a listed file can be had.
#[derive(Clone, Debug, PartialEq)]
pub enum Backup {
    None,
    Blob(String),
    GitObject(String),
}

/// The files of each directory, by its path from the top.
pub type FolderListing = HashMap<PathBuf, HashMap<OsString, ListedFile>>;

impl FileStamp {
    pub fn of(metadata: &Metadata) -> Self {
        let time = |seconds: i64, nanos| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos);
        Self {
            size: metadata.len().cast_signed(),
            modified: time(metadata.mtime(), metadata.mtime_nsec()),
            changed: time(metadata.ctime(), metadata.ctime_nsec()),
            inode: metadata.ino().cast_signed(),
        }
    }
}

pub fn read(database: &Connection, folder: i64) -> Result<FolderListing> {
    let sql = "SELECT directory, name, size, modified, changed, inode, mode, ignored, in_git, blob
               FROM files WHERE folder = ? ORDER BY directory";
    let mut select = database.prepare_cached(sql)?;
    let (mut rows, mut directories) = (select.query([folder])?, Vec::<(PathBuf, Vec<_>)>::new());
    while let Some(row) = rows.next()? {
        let stamp = FileStamp {
            size: row.get(2)?,
            modified: row.get(3)?,
            changed: row.get(4)?,
            inode: row.get(5)?,
        };
        let copy = match (row.get(8)?, row.get(9)?) {
            (_, None) => Backup::None,
            (true, Some(id)) => Backup::GitObject(id),
            (false, Some(id)) => Backup::Blob(id),
        };
        let file = ListedFile { stamp, mode: row.get(6)?, ignored: row.get(7)?, copy };
        let (directory, entry) =
            (row.get_ref(0)?.as_blob()?, (path_in(row, 1)?.into_os_string(), file));
        match directories.last_mut().filter(|(last, _)| bytes(last) == directory) {
            Some((_, files)) => files.push(entry),
            None => directories.push((git::path(directory).into(), vec![entry])),
        }
    }
    Ok(directories.into_iter().map(|(path, files)| (path, files.into_iter().collect())).collect())
}

/// Writes the row of a file, or deletes it if `file` is `None`.
pub fn write(
    database: &Connection,
    folder: i64,
    path: &Path,
    file: Option<&ListedFile>,
) -> Result<()> {
    let directory = bytes(path.parent().unwrap_or(path));
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let Some(ListedFile { stamp, mode, ignored, copy }) = file else {
        let sql = "DELETE FROM files WHERE folder = ? AND directory = ? AND name = ?";
        return Ok(database
            .prepare_cached(sql)?
            .execute(params![folder, directory, name])
            .map(drop)?);
    };
    let (in_git, blob) = match copy {
        Backup::None => (false, None),
        Backup::Blob(id) => (false, Some(id)),
        Backup::GitObject(id) => (true, Some(id)),
    };
    let FileStamp { size, modified, changed, inode } = stamp;
    let mut insert =
        database.prepare_cached("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    insert.execute(params![
        folder, directory, name, size, modified, changed, inode, mode, ignored, in_git, blob
    ])?;
    Ok(())
}
