//! The files of a home that tools must not open, by whatever name they are reached.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use hermes_home::Home;
use hermes_proto::hint::HERMES;
use hermes_sys::file_id::FileId;

/// SQLite holds POSIX locks on these, and a process loses its locks on a file when it closes any
/// descriptor of it. Another reader would then take the live WAL for abandoned, and delete it.
const JOURNAL_SUFFIXES: [&str; 4] = ["", "-wal", "-shm", "-journal"];
const KEY_FILES: [&str; 3] = [".env", "auth.json", hermes_home::LOGINS_FILE];

/// The identities of the protected files at one moment, which are good for one operation.
pub struct ProtectedFiles {
    journal: Vec<FileId>,
    keys: Vec<FileId>,
    home: Home,
}

impl ProtectedFiles {
    pub fn of(home: &Home) -> Self {
        Self {
            journal: journal_files(&home.journal()).filter_map(FileId::at).collect(),
            keys: KEY_FILES.iter().filter_map(|name| FileId::at(home.join(name))).collect(),
            home: home.clone(),
        }
    }

    pub fn check_read(&self, path: &Path, file: &Metadata) -> io::Result<()> {
        if self.journal.contains(&FileId::of(file)) {
            return Err(journal_refusal());
        }
        if self.keys.contains(&FileId::of(file)) || self.holds_keys_of_a_profile(path) {
            let cause = "it holds Hermes's own keys, which tools may not read";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        }
        Ok(())
    }

    /// `path` has no links in its folders.
    pub fn check_write(&self, path: &Path, file: Option<&Metadata>) -> io::Result<()> {
        let journal = super::local::resolve(&self.home.journal())?;
        let named = journal_files(&journal).any(|name| name == path);
        if named || file.is_some_and(|file| self.journal.contains(&FileId::of(file))) {
            return Err(journal_refusal());
        }
        Ok(())
    }

    fn holds_keys_of_a_profile(&self, path: &Path) -> bool {
        let named = path.file_name().is_some_and(|name| KEY_FILES.iter().any(|key| name == *key));
        let Some(folder) = path.parent().filter(|_| named) else { return false };
        let root = fs::canonicalize(self.home.own_root().path());
        root.is_ok_and(|root| Home::at(folder).own_root().path() == root)
    }
}

fn journal_files(journal: &Path) -> impl Iterator<Item = PathBuf> {
    JOURNAL_SUFFIXES.iter().map(move |suffix| {
        let mut name = journal.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
}

fn journal_refusal() -> io::Error {
    let cause = format!("it is part of Hermes's live journal; `{HERMES} sessions show` reads that");
    io::Error::new(io::ErrorKind::PermissionDenied, cause)
}
