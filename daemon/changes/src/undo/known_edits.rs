//! Logging the edits of files that are known beforehand, without a scan.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::author::{CommandTargets, EditAuthor};
use super::log::{self, Attribution, LogWriter};
use super::recorder::{PathClaim, Recorder};
use crate::disk::{self, StoredPath};
use crate::edit::{FileEdit, FileVersion};
use crate::snapshots::{Durability, NewBlobs, Snapshots};

const BATCH_BYTES: u64 = 8 << 20;

/// Edits that are logged with their old versions, and whose new ones are not known yet.
pub struct KnownEdits {
    snapshots: Arc<Snapshots>,
    edits: Vec<(i64, FileEdit)>,
    size_limit: u64,
    _claim: PathClaim,
}

impl KnownEdits {
    /// The old versions are on the disk when this returns.
    pub fn begin(
        recorder: &Arc<Recorder>,
        author: &EditAuthor,
        top: &StoredPath,
        paths: BTreeSet<PathBuf>,
    ) -> Result<Self> {
        let (snapshots, _claim) = (recorder.snapshots.clone(), recorder.claim(paths.clone()));
        let mut known = Self { snapshots, edits: Vec::new(), size_limit: author.room, _claim };
        let mut edits = Vec::new();
        known.read_in_batches(paths, |database, batch| {
            let mut log = LogWriter::new(database);
            for (path, old) in batch {
                let edit = FileEdit { path, old, new: FileVersion::Unknown };
                let seq = log.add_edit(&edit, Attribution::Named)?;
                author.add_to_scopes(&mut log, seq, top, |_| true)?;
                edits.push((seq, edit));
            }
            Ok(())
        })?;
        known.edits = edits;
        Ok(known)
    }

    /// Logs the new versions, and returns the files that did change. `targets` are given if a
    /// command made the edits.
    pub fn finish(self, targets: Option<&CommandTargets>) -> Vec<PathBuf> {
        let (mut edits, mut changed) = (self.edits.iter(), Vec::new());
        let paths = self.edits.iter().map(|(_, edit)| edit.path.clone());
        let logged = self.read_in_batches(paths, |database, batch| {
            for ((path, new), (seq, edit)) in batch.into_iter().zip(edits.by_ref()) {
                if new.is_same(&edit.old) {
                    log::delete_edit(database, *seq)?;
                } else {
                    log::set_outcome(database, *seq, &new)?;
                    if targets.is_some_and(|targets| !targets.explains(&path, &new)) {
                        log::set_unnamed(database, *seq)?;
                    }
                    changed.push(path);
                }
            }
            Ok(())
        });
        logged.unwrap_or_else(|error| tracing::warn!("cannot record an edit: {error:#}"));
        changed
    }

    /// Saves the files' present contents, and calls `log` in the same transactions.
    fn read_in_batches(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        mut log: impl FnMut(&rusqlite::Connection, Vec<(PathBuf, FileVersion)>) -> Result<()>,
    ) -> Result<()> {
        let (mut reader, mut paths) = (disk::FileReader::default(), paths.into_iter().peekable());
        while paths.peek().is_some() {
            let (mut blobs, mut batch) = (NewBlobs::default(), Vec::new());
            while blobs.size() < BATCH_BYTES
                && let Some(path) = paths.next()
            {
                // What cannot be read cannot be restored, which is no reason to refuse its edit.
                let version =
                    reader.read(&path).map_or(FileVersion::Unknown, |file| blobs.add(file));
                batch.push((path, version));
            }
            self.snapshots.free_space(self.size_limit, blobs.size())?;
            self.snapshots.commit(Durability::Disk, |transaction| {
                blobs.save(&self.snapshots, transaction)?;
                log(transaction, batch)
            })?;
        }
        Ok(())
    }
}
