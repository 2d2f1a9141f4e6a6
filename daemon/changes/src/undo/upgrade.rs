//! Moving the records of format 1, a folder for each change, into the database.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hermes_proto::ids::{AgentId, ChangeId, SessionId};
use hermes_proto::methods::ChangeKind;
use serde::Deserialize;

use super::UndoLog;
use super::log::{self, Change, Details, LogWriter, Stage};
use super::revert::undo_of;
use crate::disk::{self, Content, Name};
use crate::edit::{BlobFolder, Blobs, Edit, Version};
use crate::layout::Layout;
use crate::repository::Repository;
use crate::snapshots::{Durability, NewBlobs};
use crate::worktrees::FileTree;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    id: ChangeId,
    kind: ChangeKind,
    session: SessionId,
    subject: String,
    top: Name,
    workspace: Name,
    edits: Vec<RecordedEdit>,
    undoes: Option<ChangeId>,
    lands: Vec<AgentId>,
    runs: Vec<(AgentId, usize)>,
    request_id: Option<String>,
    merge_notes: Vec<String>,
}

#[derive(Deserialize)]
struct RecordedEdit {
    path: Name,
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
    workspace: Name,
    began: f64,
    before: Option<(Repository, FileTree)>,
}

/// The first line of a file that holds the version which a file tool replaced.
#[derive(Deserialize)]
struct Heading {
    path: Name,
    mode: Option<u32>,
}

/// A file's old and new contents.
type Contents = (PathBuf, Option<Content>, Option<Content>);

impl UndoLog {
    /// Each folder goes once its change is committed, so a crash repeats nothing.
    pub fn upgrade(&self, layout: &Layout) -> Result<()> {
        for shelf in ["records", "plans", "open"] {
            let mut names = disk::names(&layout.join(shelf));
            names.sort();
            for name in names {
                let folder = layout.join(shelf).join(&name);
                let moved = match shelf {
                    "records" => self.move_record(&folder, Stage::Done),
                    "plans" if folder.join("written.json").exists() => {
                        self.move_record(&folder, Stage::Written)
                    }
                    "plans" => self.move_record(&folder, Stage::Planned),
                    _ => self.move_span(layout, &folder, &name),
                };
                match moved {
                    Ok(()) => disk::remove_tree(&folder)?,
                    Err(error) => tracing::warn!("cannot upgrade {}: {error:#}", folder.display()),
                }
            }
            let _ = std::fs::remove_dir(layout.join(shelf));
        }
        disk::remove_tree(&layout.join("written"))
    }

    fn move_record(&self, folder: &Path, stage: Stage) -> Result<()> {
        let record: Record =
            disk::load(&folder.join("record.json"))?.context("it has no record")?;
        let version = |side: &Option<RecordedVersion>| match side {
            Some(RecordedVersion { mode, blob }) => {
                Version::File { mode: *mode, blob: blob.clone() }
            }
            None => Version::Absent,
        };
        let contents = record.edits.iter().map(|RecordedEdit { path, old, new }| {
            Ok((path.0.clone(), folder.content(&version(old))?, folder.content(&version(new))?))
        });
        self.insert(&record, stage, contents)
    }

    /// It is recorded up to now, as a turn or delegation of format 1 was when it ended.
    fn move_span(&self, layout: &Layout, folder: &Path, subject: &str) -> Result<()> {
        let Some(span) = disk::load::<OpenSpan>(&folder.join("span.json"))? else { return Ok(()) };
        let (mut olds, mut top) = (BTreeMap::new(), span.workspace.clone());
        for name in disk::names(folder).iter().filter(|name| !name.contains('.')) {
            let note = std::fs::read(folder.join(name))?;
            let end = memchr::memchr(b'\n', &note).context("a note is cut short")?;
            let Heading { path, mode } = serde_json::from_slice(&note[..end])?;
            olds.insert(path.0, mode.map(|mode| Content { mode, bytes: note[end + 1..].into() }));
        }
        if let Some((repository, before)) = &span.before {
            let blobs = BlobFolder(layout.temporary_folder()?);
            for Edit { path, old, .. } in
                self.worktrees.project_since(repository, before, &blobs)?
            {
                let born = path.symlink_metadata().and_then(|about| about.created());
                let born =
                    born.ok().and_then(|born| born.duration_since(std::time::UNIX_EPOCH).ok());
                // A file that only came into sight must not count as made.
                if old != Version::Absent
                    || born.is_some_and(|born| born.as_secs_f64() >= span.began - 0.011)
                {
                    olds.insert(path, blobs.content(&old)?);
                }
            }
            top = Name(repository.top.clone());
        }
        let is_turn = subject == span.session.as_str();
        let record = Record {
            id: ChangeId::random(),
            kind: if is_turn { ChangeKind::Turn } else { ChangeKind::Delegation },
            session: span.session,
            subject: subject.into(),
            top,
            workspace: span.workspace,
            ..Record::default()
        };
        let changed = olds.into_iter().filter_map(|(path, old)| {
            let new = disk::read(&path).ok().filter(|new| *new != old)?;
            Some(Ok((path, old, new)))
        });
        self.insert(&record, Stage::Done, changed)
    }

    fn insert(
        &self,
        record: &Record,
        stage: Stage,
        contents: impl Iterator<Item = Result<Contents>>,
    ) -> Result<()> {
        self.snapshots.commit(Durability::Disk, |database| {
            let by_id = |id: &ChangeId| log::changes(database, "id = ?", [id.as_str()]);
            if !by_id(&record.id)?.is_empty() {
                return Ok(());
            }
            let mut details = Details {
                kind: record.kind,
                top: record.top.clone(),
                workspace: record.workspace.clone(),
                ..Details::default()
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
            if stage != Stage::Planned {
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
            let mut change =
                Change { id: record.id.clone(), subject: record.subject.clone(), ..change };
            change.insert(database)?;
            let (log, mut blobs) = (LogWriter::new(database), NewBlobs::default());
            for contents in contents {
                let (path, old, new) = contents?;
                let edit = Edit { path, old: blobs.add(old), new: blobs.add(new) };
                blobs.save(&self.snapshots, database)?;
                let same = earlier
                    .get(&edit.path)
                    .filter(|it| it.edit.old == edit.old && it.edit.new == edit.new);
                let seq =
                    same.map_or_else(|| log.add_edit(&edit, false), |member| Ok(member.seq))?;
                log.add_member(change.seq, seq, true)?;
            }
            Ok(())
        })
    }
}
