//! The files of this machine.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};

use hermes_core::file_view::ContentHash;
use hermes_home::Home;
use hermes_sys::fs::{PathHandle, copy_extended_attributes, exchange};
use nix::errno::Errno;
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nix::unistd::{AccessFlags, access};
use sha2::{Digest, Sha256};
use tempfile::TempPath;
use tokio_util::sync::CancellationToken;

use super::protected_files::ProtectedFiles;
use super::{
    CHANGED_MEANWHILE, Expected, FileChange, FileEntry, Files, Search, SearchCoverage, SearchHit,
};

const MAX_SYMLINKS: usize = 40;
const TEMPORARY_PREFIX: &str = ".hermes-";
const TEMPORARY_SUFFIX: &str = ".tmp";

/// The file operations of this machine, which refuse the journal and the key files.
pub struct LocalFiles {
    home: Home,
}

impl LocalFiles {
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone() }
    }
}

impl Files for LocalFiles {
    fn inspect(&self, path: &Path) -> io::Result<FileEntry> {
        let path = resolve(path)?;
        let metadata = existing(&path)?;
        Ok(FileEntry::new(path, metadata.as_ref()))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(open(path, &ProtectedFiles::of(&self.home))?))
    }

    fn apply(&self, changes: &[FileChange]) -> io::Result<()> {
        let protected_files = ProtectedFiles::of(&self.home);
        let mut folders = Vec::new();
        let staged = changes.iter().map(|change| {
            stage(change, &protected_files, &mut folders)
                .map_err(|error| with_path(change.path(), &error))
        });
        let result = staged.collect::<io::Result<Vec<_>>>().and_then(commit);
        if result.is_err() {
            for folder in folders.iter().rev() {
                let _ = fs::remove_dir(folder);
            }
        }
        result
    }

    fn search(
        &self,
        search: &Search,
        cancel: &CancellationToken,
        found: &mut dyn FnMut(SearchHit<'_>) -> ControlFlow<()>,
    ) -> anyhow::Result<SearchCoverage> {
        super::search::run(search, &ProtectedFiles::of(&self.home), cancel, found)
    }
}

/// Checks a file before it is opened for reading, and then opens the very file that was checked.
pub(super) fn open(path: &Path, protected_files: &ProtectedFiles) -> io::Result<File> {
    let handle = PathHandle::open(path)?;
    let file = handle.metadata()?;
    protected_files.check_read(path, &file)?;
    if !file.is_file() {
        return Err(not_a_file());
    }
    handle.open_for_reading()
}

/// Like `canonicalize`, for a path whose end need not exist.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    resolve_with(path, &|path| fs::read_link(path).ok())
}

/// Returns the target of a symbolic link, and `None` for anything else.
type ReadLink<'a> = &'a dyn Fn(&Path) -> Option<PathBuf>;

pub(super) fn resolve_with(path: &Path, read_link: ReadLink<'_>) -> io::Result<PathBuf> {
    let mut real = PathBuf::from("/");
    follow(path, read_link, &mut real, &mut 0)?;
    Ok(real)
}

fn follow(
    path: &Path,
    read_link: ReadLink<'_>,
    real: &mut PathBuf,
    links: &mut usize,
) -> io::Result<()> {
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            Component::RootDir | Component::Prefix(_) => real.push(part),
            Component::Normal(name) => {
                real.push(name);
                if let Some(target) = read_link(real) {
                    *links += 1;
                    if *links > MAX_SYMLINKS {
                        return Err(Errno::ELOOP.into());
                    }
                    real.pop();
                    follow(&target, read_link, real, links)?;
                }
            }
        }
    }
    Ok(())
}

/// A change that is fully prepared, so that only a rename remains.
struct StagedChange<'a> {
    path: &'a Path,
    existed: bool,
    expected: &'a Expected,
    /// The new file, or `None` if the file is to be removed.
    replacement: Option<TempPath>,
}

fn stage<'a>(
    change: &'a FileChange,
    protected_files: &ProtectedFiles,
    folders: &mut Vec<PathBuf>,
) -> io::Result<StagedChange<'a>> {
    let path = change.path();
    let old = existing(path)?;
    protected_files.check_write(path, old.as_ref())?;
    if old.as_ref().is_some_and(|old| !old.is_file() && !old.is_symlink()) {
        return Err(not_a_file());
    }
    let (existed, expected) = (old.is_some(), change.expected());
    // As a rule this finds an edit before any file is touched; `swap` looks again.
    verify(path, expected)?;
    let FileChange::Write { content, like, .. } = change else {
        return Ok(StagedChange { path, existed, expected, replacement: None });
    };
    // A rename would get past the file's own permissions.
    if existed {
        access(path, AccessFlags::W_OK)?;
    }
    let missing: Vec<_> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
    folders.extend(missing.iter().rev().map(|folder| folder.to_path_buf()));
    if let Some(innermost) = missing.first() {
        fs::create_dir_all(innermost)?;
    }
    let template = like.as_ref().map(fs::metadata).transpose()?.or(old.filter(Metadata::is_file));
    let mode = Permissions::from_mode(if template.is_some() { 0o600 } else { 0o666 });
    let mut new = temporary().permissions(mode).tempfile_in(folder_of(path))?;
    new.write_all(content)?;
    if let Some(template) = template {
        // Only root may give a file away; anyone may keep a group that they are in.
        let _ = fchown(&new, Some(template.uid()), Some(template.gid()))
            .or_else(|_| fchown(&new, None, Some(template.gid())));
        copy_extended_attributes(like.as_deref().unwrap_or(path), new.as_file())?;
        new.as_file().set_permissions(template.permissions())?;
    }
    new.as_file().sync_all()?;
    Ok(StagedChange { path, existed, expected, replacement: Some(new.into_temp_path()) })
}

fn commit(changes: Vec<StagedChange<'_>>) -> io::Result<()> {
    let mut done = Vec::new();
    for change in changes {
        let path = change.path;
        match swap(change) {
            Ok(backup) => done.push((path, backup)),
            Err(error) => {
                for (path, backup) in done.into_iter().rev() {
                    let _ = match backup {
                        Some(backup) => fs::rename(&backup, path),
                        None => fs::remove_file(path),
                    };
                }
                return Err(with_path(path, &error));
            }
        }
    }
    Ok(())
}

/// Returns the old file under another name, in case a later change fails. The old file is compared
/// after it has left its place, so that nobody can save to it between the check and the change.
fn swap(change: StagedChange<'_>) -> io::Result<Option<TempPath>> {
    let StagedChange { path, existed, expected, replacement } = change;
    let old = match replacement {
        Some(new) if *expected == Expected::Nothing => {
            return match new.persist_noclobber(path) {
                Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Err(changed()),
                done => Ok(done.map(|()| None)?),
            };
        }
        Some(new) if !existed => return Ok(new.persist(path).map(|()| None)?),
        Some(new) => match exchange(&new, path) {
            Ok(()) => new,
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let old = second_name(path)?;
                new.persist(path)?;
                old
            }
            Err(error) => return Err(error),
        },
        None => {
            let old = temporary().tempfile_in(folder_of(path))?.into_temp_path();
            fs::rename(path, &old)?;
            old
        }
    };
    if let Err(error) = verify(&old, expected) {
        old.persist(path)?;
        return Err(error);
    }
    Ok(Some(old))
}

fn second_name(path: &Path) -> io::Result<TempPath> {
    // Not every file system has hard links.
    let keep = |name: &Path| fs::hard_link(path, name).or_else(|_| fs::copy(path, name).map(drop));
    Ok(temporary().make_in(folder_of(path), keep)?.into_temp_path())
}

fn verify(path: &Path, expected: &Expected) -> io::Result<()> {
    let Expected::Content(hash) = expected else { return Ok(()) };
    let mut hasher = Sha256::new();
    match existing(path)? {
        Some(file) if file.is_file() => io::copy(&mut open_unfollowed(path)?, &mut hasher)?,
        _ => return Err(changed()),
    };
    if ContentHash::finish(hasher) == *hash { Ok(()) } else { Err(changed()) }
}

pub(crate) fn open_unfollowed(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)
}

fn changed() -> io::Error {
    io::Error::other(CHANGED_MEANWHILE)
}

fn temporary() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY_PREFIX).suffix(TEMPORARY_SUFFIX).rand_bytes(12);
    builder
}

/// Whether a write that was cut off may have left a file of this name.
pub fn is_temporary_name(name: &str) -> bool {
    name.starts_with(TEMPORARY_PREFIX) && name.ends_with(TEMPORARY_SUFFIX)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub(super) fn existing(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn not_a_file() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "it is not a regular file")
}

fn with_path(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot change {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_saved_between_the_check_and_the_change_stays() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        let seen = Expected::Content(ContentHash::of(b"old"));
        for (expected, removes) in [(&seen, false), (&seen, true), (&Expected::Nothing, false)] {
            let new = temporary().tempfile_in(&folder).unwrap().into_temp_path();
            let replacement = (!removes).then_some(new);
            fs::write(&path, "by hand").unwrap();
            let staged =
                StagedChange { path: &path, existed: *expected == seen, expected, replacement };
            assert!(commit(vec![staged]).unwrap_err().to_string().contains(CHANGED_MEANWHILE));
            assert_eq!(fs::read(&path).unwrap(), b"by hand");
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        }
    }
}
