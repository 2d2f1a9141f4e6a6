//! Moving the records of format 1, a folder for each change, into the database.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermes_journal::Journal;
use hermes_proto::ids::{AgentId, ChangeId, SessionId};
use hermes_proto::methods::ChangeKind;
use serde::Deserialize;

use super::UndoLog;
use super::log::{self, Attribution, Change, ChangeDetails, ChangeStage, LogWriter};
use super::revert::undo_of;
use crate::disk::{self, FileContent, StoredPath};
use crate::edit::{BlobFolder, Blobs, FileEdit, FileVersion};
use crate::layout::StorageLayout;
use crate::repository::Repository;
use crate::snapshots::{Durability, NewBlobs};
use crate::worktrees::FileTree;

#[derive(Default, Deserialize)]
#[serde(default)]
struct LegacyRecord {
    id: ChangeId,
    kind: ChangeKind,
    session: SessionId,
    subject: String,
    /// Only an open turn has one, so that the rest of the turn joins the same change.
    #[serde(skip)]
    run: u64,
    top: StoredPath,
    workspace: StoredPath,
    edits: Vec<RecordedEdit>,
    undoes: Option<ChangeId>,
    lands: Vec<AgentId>,
    runs: Vec<(AgentId, usize)>,
    request_id: Option<String>,
    merge_notes: Vec<String>,
}

#[derive(Deserialize)]
struct RecordedEdit {
    path: StoredPath,
    old: Option<RecordedVersion>,
    new: Option<RecordedVersion>,
}

#[derive(Deserialize)]
struct RecordedVersion {
    mode: u32,
    blob: String,
}

/// A turn or a delegation that had not ended.
#[derive(Deserialize)]
struct OpenSpan {
    session: SessionId,
    workspace: StoredPath,
    began: f64,
    before: Option<(Repository, FileTree)>,
}

/// The first line of a file that holds the version which a file tool replaced.
#[derive(Deserialize)]
struct Heading {
    path: StoredPath,
    mode: Option<u32>,
}

/// A file's old and new contents.
type Contents = (PathBuf, Option<FileContent>, Option<FileContent>);

impl UndoLog {
    /// Returns the `start_seq` of each turn that has an open span, by the id of its session.
    pub async fn open_turns(layout: &StorageLayout, journal: &Journal) -> HashMap<String, u64> {
        let mut turns = HashMap::new();
        for name in disk::names(&layout.join("open")) {
            // The span of a delegation has no session of its name.
            if let Ok(Some(session)) = journal.snapshot(name.clone().into()).await
                && let Some((_, root)) = session.agents.first()
            {
                turns.insert(name, root.run.start_seq);
            }
        }
        turns
    }

    /// Each folder goes once its change is committed, so a crash repeats nothing.
    pub fn upgrade(&self, layout: &StorageLayout, open_turns: &HashMap<String, u64>) -> Result<()> {
        for subfolder in ["records", "plans", "open"] {
            let mut names = disk::names(&layout.join(subfolder));
            names.sort();
            for name in names {
                let folder = layout.join(subfolder).join(&name);
                let moved = match subfolder {
                    "records" => self.move_record(&folder, ChangeStage::Done),
                    "plans" if folder.join("written.json").exists() => {
                        self.move_record(&folder, ChangeStage::Written)
                    }
                    "plans" => self.move_record(&folder, ChangeStage::Planned),
                    _ => self.move_span(
                        layout,
                        &folder,
                        &name,
                        open_turns.get(&name).copied().unwrap_or(0),
                    ),
                };
                match moved {
                    Ok(()) => disk::remove_tree(&folder)?,
                    Err(error) => tracing::warn!("cannot upgrade {}: {error:#}", folder.display()),
                }
            }
            let _ = std::fs::remove_dir(layout.join(subfolder));
        }
        disk::remove_tree(&layout.join("written"))
    }

    fn move_record(&self, folder: &Path, stage: ChangeStage) -> Result<()> {
        let record: LegacyRecord =
            disk::load(&folder.join("record.json"))?.context("it has no record")?;
        let version = |side: &Option<RecordedVersion>| match side {
            Some(RecordedVersion { mode, blob }) => {
                FileVersion::File { mode: *mode, blob: blob.clone() }
            }
            None => FileVersion::Absent,
        };
        let contents = record.edits.iter().map(|RecordedEdit { path, old, new }| {
            Ok((path.0.clone(), folder.content(&version(old))?, folder.content(&version(new))?))
        });
        self.insert(&record, stage, contents)
    }

    /// An open span is recorded up to now, as a turn or delegation of format 1 was when it ended.
    fn move_span(
        &self,
        layout: &StorageLayout,
        folder: &Path,
        subject: &str,
        run: u64,
    ) -> Result<()> {
        let Some(span) = disk::load::<OpenSpan>(&folder.join("span.json"))? else { return Ok(()) };
        let (mut olds, mut top) = (BTreeMap::new(), span.workspace.clone());
        for name in disk::names(folder).iter().filter(|name| !name.contains('.')) {
            let note = std::fs::read(folder.join(name))?;
            let end = memchr::memchr(b'\n', &note).context("a note is cut short")?;
            let Heading { path, mode } = serde_json::from_slice(&note[..end])?;
            olds.insert(
                path.0,
                mode.map(|mode| FileContent { mode, bytes: note[end + 1..].into() }),
            );
        }
        if let Some((repository, before)) = &span.before {
            let blobs = BlobFolder(layout.temporary_folder()?);
            for FileEdit { path, old, .. } in
                self.worktrees.project_since(repository, before, &blobs)?
            {
                let created_at = path.symlink_metadata().and_then(|metadata| metadata.created());
                let created_at = created_at
                    .ok()
                    .and_then(|created_at| created_at.duration_since(std::time::UNIX_EPOCH).ok());
                // A file that only came into sight must not count as made.
                if old != FileVersion::Absent
                    || created_at
                        .is_some_and(|created_at| created_at.as_secs_f64() >= span.began - 0.011)
                {
                    olds.insert(path, blobs.content(&old)?);
                }
            }
            top = StoredPath(repository.top.clone());
        }
        let is_turn = subject == span.session.as_str();
        let record = LegacyRecord {
            id: ChangeId::random(),
            kind: if is_turn { ChangeKind::Turn } else { ChangeKind::Delegation },
            session: span.session,
            subject: subject.into(),
            run,
            top,
            workspace: span.workspace,
            ..LegacyRecord::default()
        };
        let changed = olds.into_iter().filter_map(|(path, old)| {
            let new = disk::read(&path).ok().filter(|new| *new != old)?;
            Some(Ok((path, old, new)))
        });
        self.insert(&record, ChangeStage::Done, changed)
    }

    fn insert(
        &self,
        record: &LegacyRecord,
        stage: ChangeStage,
        contents: impl Iterator<Item = Result<Contents>>,
    ) -> Result<()> {
        self.snapshots.commit(Durability::Disk, |database| {
            let by_id = |id: &ChangeId| log::changes(database, "id = ?", [id.as_str()]);
            if !by_id(&record.id)?.is_empty() {
                return Ok(());
            }
            let mut details = ChangeDetails {
                kind: record.kind,
                top: record.top.clone(),
                workspace: record.workspace.clone(),
                ..ChangeDetails::default()
            };
            if let Some(target) =
                record.undoes.as_ref().map(by_id).transpose()?.and_then(|mut found| found.pop())
            {
                details = undo_of(&target, target.members(database)?.iter());
            } else if record.kind == ChangeKind::Merge {
                (details.lands, details.runs) = (record.lands.clone(), record.runs.clone());
                details.notes.clone_from(&record.merge_notes);
            }
            details.request_id.clone_from(&record.request_id);
            if stage != ChangeStage::Planned {
                log::set_undone(database, &details.reverts, true)?;
                log::set_undone(database, &details.restores, false)?;
            }
            // A turn's record repeated the edits of the delegations and merges within it.
            let mut earlier = HashMap::new();
            let history = log::history(database, &record.session)?;
            let within = history
                .iter()
                .map(|(change, _)| change)
                .take_while(|change| change.details.kind != ChangeKind::Turn);
            for change in within.filter(|_| record.kind == ChangeKind::Turn) {
                for member in change.members(database)?.into_iter().filter(|member| !member.undone)
                {
                    earlier.entry(member.edit.path.clone()).or_insert(member);
                }
            }
            let change = Change::new(&record.session, stage, details);
            let mut change = Change {
                id: record.id.clone(),
                subject: record.subject.clone(),
                run: record.run,
                ..change
            };
            change.insert(database)?;
            let attribution = match record.kind {
                ChangeKind::Merge | ChangeKind::Undo => Attribution::Named,
                _ => Attribution::Unnamed,
            };
            let (log, mut blobs) = (LogWriter::new(database), NewBlobs::default());
            for contents in contents {
                let (path, old, new) = contents?;
                let edit = FileEdit { path, old: blobs.add(old), new: blobs.add(new) };
                blobs.save(&self.snapshots, database)?;
                let same = earlier
                    .get(&edit.path)
                    .filter(|it| it.edit.old == edit.old && it.edit.new == edit.new);
                let seq =
                    same.map_or_else(|| log.add_edit(&edit, attribution), |member| Ok(member.seq))?;
                log.add_member(change.seq, seq, true)?;
            }
            Ok(())
        })
    }
}
