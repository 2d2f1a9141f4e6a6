//! What agents and merges changed in place, and taking it back.

mod apply;
mod author;
mod known_edits;
mod log;
mod plan;
mod recorder;
mod revert;
mod rewind;
mod tracked_folder;
mod upgrade;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use hermes_proto::ids::SessionId;

pub use self::author::{CommandTargets, EditAuthor, HostAccess};
pub use self::log::{Change, ChangeDetails, LoggedEdit};
pub use self::recorder::{RecordedChanges, Recorder, Recording};
pub use self::revert::ChangeSelector;
pub use self::rewind::Timeline;
use super::edit::{BlobFolder, Blobs, FileEdit};
use super::layout::StorageLayout;
use super::snapshots::{Durability, Snapshots, bytes, path_in};
use super::worktrees::Worktrees;

/// The log of changes made in place, with the means to apply and revert them.
pub struct UndoLog {
    pub snapshots: Arc<Snapshots>,
    pub recorder: Arc<Recorder>,
    /// A merge retires worktrees, and its undo makes their work unmerged again.
    worktrees: Arc<Worktrees>,
    /// This is held while a merge or an undo writes files.
    applying: Mutex<()>,
}

impl UndoLog {
    pub fn new(layout: &StorageLayout, worktrees: Arc<Worktrees>) -> Self {
        let snapshots = Arc::new(Snapshots::new(layout.clone()));
        let recorder = Arc::new(Recorder::new(layout.clone(), snapshots.clone()));
        Self { snapshots, recorder, worktrees, applying: Mutex::default() }
    }

    /// Returns the changes whose ids start with `prefix`, with their sessions.
    pub fn find_by_prefix(&self, prefix: &str) -> Result<Vec<(String, SessionId)>> {
        let condition = "substr(id, 1, length(?1)) = ?1 AND stage = 'done' LIMIT 4";
        let found = self.read(|database| log::changes(database, condition, [prefix]))?;
        Ok(found.into_iter().map(|change| (change.id.to_string(), change.session)).collect())
    }

    /// Returns a session's changes, the latest first, each with whether it has edits left to undo.
    pub fn history(&self, session: &SessionId) -> Result<Vec<(Change, bool)>> {
        self.read(|database| log::history(database, session))
    }

    /// Returns one edit for each file of `members`, from its first version to its last, and the
    /// files whose edits may be somebody else's.
    pub fn net_edits(members: &[LoggedEdit], top: &Path) -> (Vec<FileEdit>, Vec<PathBuf>) {
        let (mut edits, mut uncertain) = (BTreeMap::<PathBuf, FileEdit>::new(), Vec::new());
        for LoggedEdit { edit, certain, .. } in members.iter().cloned() {
            match edits.get_mut(&edit.path) {
                _ if !certain => uncertain.push(edit.path),
                Some(first) => first.new = edit.new,
                None => _ = edits.insert(edit.path.clone(), edit),
            }
        }
        uncertain.sort();
        uncertain.dedup();
        edits.retain(|path, edit| !edit.old.is_same(&edit.new) && path != top);
        (edits.into_values().collect(), uncertain)
    }

    /// Makes net edits start from the lines that others wrote on the way, so that those do not show
    /// as the change's. Returns a folder with all contents, unless the snapshots have them.
    pub fn without_others(
        &self,
        members: &[LoggedEdit],
        edits: &mut [FileEdit],
    ) -> Result<Option<BlobFolder>> {
        let mut by_file = BTreeMap::<&Path, Vec<&LoggedEdit>>::new();
        for member in members.iter().filter(|member| member.certain) {
            by_file.entry(&member.edit.path).or_default().push(member);
        }
        by_file.retain(|_, all| all.windows(2).any(|pair| pair[0].edit.new != pair[1].edit.old));
        if by_file.is_empty() {
            return Ok(None);
        }
        let (saved, blobs) =
            (&*self.snapshots, BlobFolder(self.snapshots.layout.temporary_folder()?));
        for edit in edits {
            let old = match by_file.get(&*edit.path) {
                Some(members) => plan::without(members, &edit.new, saved)?,
                None => saved.content(&edit.old)?,
            };
            edit.old = plan::put(&blobs, old)?;
            plan::put(&blobs, saved.content(&edit.new)?)?;
        }
        Ok(Some(blobs))
    }

    /// Rewrites the stored paths after the home has moved. `moved` gives the new place of each path
    /// that lay in it.
    pub fn relocate(&self, moved: impl Fn(&Path) -> Option<PathBuf>) -> Result<()> {
        if !self.snapshots.exist() {
            return Ok(());
        }
        self.snapshots.commit(Durability::Disk, |database| {
            let mut select = database.prepare("SELECT seq, path FROM edits")?;
            let edits =
                select.query_map([], |row| Ok((row.get::<_, i64>(0)?, path_in(row, 1)?)))?;
            for (seq, path) in edits.collect::<Result<Vec<_>, _>>()? {
                if let Some(path) = moved(&path) {
                    database
                        .execute("UPDATE edits SET path = ? WHERE seq = ?", (bytes(&path), seq))?;
                }
            }
            for mut change in log::changes(database, "true", [])? {
                for folder in [&mut change.details.top, &mut change.details.workspace] {
                    folder.0 = moved(&folder.0).unwrap_or_else(|| folder.0.clone());
                }
                change.update(database)?;
            }
            Ok(())
        })
    }

    pub fn members(&self, change: &Change) -> Result<Vec<LoggedEdit>> {
        self.read(|database| change.members(database))
    }

    /// Runs a query without creating the database if there is none.
    fn read<T>(
        &self,
        query: impl FnOnce(&rusqlite::Connection) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        if self.snapshots.exist() { self.snapshots.query(query) } else { Ok(Vec::new()) }
    }
}
