//! Keeping a file tool's write of several files all or none across a crash. The old files are saved
//! for the length of the write, and a start that finds it half done puts them back.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hermes_backend::files::{FileChange, is_temporary_name};
use hermes_core::file_view::ContentHash;
use hermes_home::create_private_dir;
use serde::{Deserialize, Serialize};

use crate::Changes;
use crate::disk::{self, FileContent, StoredPath};

const PENDING: &str = "writes";
const PLAN: &str = "plan.json";

/// A write that has begun. Dropping it says that the write is over.
pub struct PendingWrite {
    _folder: tempfile::TempDir,
}

/// One file of a write, whose old bytes lie beside the plan under its number. It is stored, so a
/// new field needs a default.
#[derive(Serialize, Deserialize)]
struct PlannedFile {
    path: StoredPath,
    /// The mode and the hash of the old file, if there was one.
    old: Option<(u32, ContentHash)>,
    new: Option<ContentHash>,
}

impl Changes {
    /// Saves the files of this machine that `changes` are about to replace. This blocks.
    pub fn begin_write(&self, changes: &[FileChange]) -> Result<PendingWrite> {
        create_private_dir(&self.layout.join(PENDING))?;
        let (folder, mut plan) = (tempfile::tempdir_in(self.layout.join(PENDING))?, Vec::new());
        for change in changes {
            // What cannot be read cannot be put back, which is no reason to refuse its edit.
            let Ok(old) = disk::read(change.path()) else { continue };
            if let Some(old) = &old {
                fs::write(folder.path().join(plan.len().to_string()), &old.bytes)?;
            }
            plan.push(PlannedFile {
                path: StoredPath(change.path().into()),
                old: old.map(|old| (old.mode, ContentHash::of(&old.bytes))),
                new: match change {
                    FileChange::Write { content, .. } => Some(ContentHash::of(content)),
                    FileChange::Remove { .. } => None,
                },
            });
        }
        disk::save(&folder.path().join(PLAN), &plan)?;
        Ok(PendingWrite { _folder: folder })
    }

    /// Takes back the writes that the last daemon left half done. Each is tried only once, since by
    /// a later start somebody may have built on its files.
    pub(crate) fn roll_back_writes(&self) {
        for name in disk::names(&self.layout.join(PENDING)) {
            let folder = self.layout.join(PENDING).join(name);
            if let Err(error) = roll_back(&folder).and(disk::remove_tree(&folder)) {
                tracing::warn!("cannot take back a write that was cut off: {error:#}");
            }
        }
    }
}

/// A file that is neither old nor new has been edited since, and stays.
fn roll_back(folder: &Path) -> Result<()> {
    let plan: Vec<PlannedFile> = disk::load(&folder.join(PLAN))?.unwrap_or_default();
    let (mut written, mut is_whole) = (Vec::new(), true);
    for (number, file) in plan.iter().enumerate() {
        let Ok(now) = disk::read(&file.path.0) else { continue };
        let hash = now.as_ref().map(|now| ContentHash::of(&now.bytes));
        if hash == file.new {
            written.push((number, file, now));
        } else if hash.as_ref() == file.old.as_ref().map(|(_, hash)| hash) {
            is_whole = false;
        }
    }
    for (number, file, now) in written.into_iter().filter(|_| !is_whole) {
        let old = file.old.as_ref().map(|(mode, hash)| {
            let bytes = fs::read(folder.join(number.to_string()))?;
            ensure!(ContentHash::of(&bytes) == *hash, "the saved copy of a file is damaged");
            Ok(FileContent { mode: *mode, bytes })
        });
        let old = old.transpose()?;
        if old != now {
            disk::swap(&file.path.0, &now, &old, ".hermes-rollback")?;
            tracing::warn!("restored {}, since its patch was cut off", file.path.0.display());
        }
    }
    let folders = BTreeSet::from_iter(plan.iter().filter_map(|file| file.path.0.parent()));
    folders.into_iter().flat_map(temporary_files).try_for_each(|file| disk::remove(&file))
}

fn temporary_files(folder: &Path) -> Vec<PathBuf> {
    let names = disk::names(folder).into_iter().filter(|name| is_temporary_name(name));
    names.map(|name| folder.join(name)).collect()
}
