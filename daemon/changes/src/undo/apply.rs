//! Changing the user's files, all or none. The change is made durable first, as a plan; a start
//! that finds a plan finishes it, or else takes it back.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hermes_proto::hint::HERMES;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::ChangeKind;
use hermes_sys::sync::lock;

use super::log::{self, Change, ChangeDetails, ChangeStage, LogWriter};
use super::{EditAuthor, UndoLog};
use crate::disk::{self, AnchoredPath, OpenFolder};
use crate::edit::{Blobs, FileEdit, FileVersion};
use crate::list_paths;
use crate::snapshots::{Durability, NewBlobs, version_of};

type Side = fn(&FileEdit) -> &FileVersion;
const OLD: Side = |edit| &edit.old;
const NEW: Side = |edit| &edit.new;

impl UndoLog {
    /// Carries out a merge or an undo, whose versions are in `source`. If a model asked for it, its
    /// edits belong to that `author`'s turn too.
    pub fn apply(
        &self,
        session: &SessionId,
        details: ChangeDetails,
        (edits, source): (&[FileEdit], &dyn Blobs),
        author: Option<&EditAuthor>,
    ) -> Result<Change> {
        let _guard = lock(&self.applying);
        let _claim = self.recorder.claim(edits.iter().map(|edit| edit.path.clone()).collect());
        let is_as_expected = |edit: &&FileEdit| matches!((disk::read(&edit.path), source.content(&edit.old)), (Ok(a), Ok(b)) if a == b);
        let unexpected = Vec::from_iter(
            edits.iter().filter(|edit| !is_as_expected(edit)).map(|edit| &edit.path),
        );
        ensure!(
            unexpected.is_empty(),
            "nothing was changed, since these have just been edited, or are ignored by git: {}; \
             try again, after moving an ignored one away",
            list_paths(unexpected, &details.top.0)
        );
        let mut plan = Change::new(session, ChangeStage::Planned, details);
        let saved = self.snapshots.commit(Durability::Disk, |database| {
            plan.insert(database)?;
            let (mut log, mut blobs) = (LogWriter::new(database), NewBlobs::default());
            for FileEdit { path, old, new } in edits {
                let (old, new) = (blobs.add(source.content(old)?), blobs.add(source.content(new)?));
                blobs.save(&self.snapshots, database)?;
                let seq = log.add_edit(
                    &FileEdit { path: path.clone(), old, new },
                    super::log::Attribution::Named,
                )?;
                log.add_member(plan.seq, seq, true)?;
                author.iter().try_for_each(|author| {
                    author.add_to_scopes(&mut log, seq, &plan.details.top, |_| true)
                })?;
            }
            Ok(())
        });
        saved.context("nothing was changed")?;
        self.execute_plan(plan)
    }

    pub fn finish_plans(&self) -> Result<()> {
        for plan in
            self.read(|database| log::changes(database, "stage != 'done' ORDER BY seq", []))?
        {
            let id = plan.id.clone();
            let _claim = self
                .recorder
                .claim(self.members(&plan)?.into_iter().map(|member| member.edit.path).collect());
            match self.execute_plan(plan) {
                Ok(_) => tracing::info!("finished {id}, which was cut off"),
                Err(error) => tracing::warn!("cannot finish the change {id}: {error:#}"),
            }
        }
        Ok(())
    }

    fn execute_plan(&self, mut plan: Change) -> Result<Change> {
        if plan.stage == ChangeStage::Planned {
            let members = self.members(&plan)?;
            let edits = Vec::from_iter(members.iter().map(|member| &member.edit));
            let written = self.write_versions(&plan, &edits, (OLD, NEW), true);
            if let Err(error) = written.and_then(|()| self.note_written(&mut plan)) {
                let taken_back =
                    self.write_versions(&plan, &edits, (NEW, OLD), false).and_then(|()| {
                        self.snapshots.commit(Durability::Disk, |database| {
                            members
                                .iter()
                                .try_for_each(|member| log::delete_edit(database, member.seq))?;
                            Ok(database.execute("DELETE FROM changes WHERE seq = ?", [plan.seq])?)
                        })
                    });
                return Err(match taken_back {
                    Ok(_) => error.context("nothing was changed"),
                    Err(second) => error.context(format!(
                        "only a part is done, and it cannot be taken back ({second:#}); fix that \
                         and run `{HERMES} daemon restart`"
                    )),
                });
            }
        }
        match plan.details.kind {
            ChangeKind::Merge => {
                let ChangeDetails { runs, notes, .. } = &mut plan.details;
                notes.extend(self.worktrees.retire_merged(&plan.session, runs, None)?);
            }
            _ => self.mark_merges(&plan.details)?,
        }
        plan.stage = ChangeStage::Done;
        self.snapshots.commit(Durability::Disk, |database| plan.update(database))?;
        Ok(plan)
    }

    fn note_written(&self, plan: &mut Change) -> Result<()> {
        plan.stage = ChangeStage::Written;
        self.snapshots.commit(Durability::Disk, |database| {
            log::set_undone(database, &plan.details.reverts, true)?;
            log::set_undone(database, &plan.details.restores, false)?;
            plan.update(database)
        })
    }

    /// Returns the merges whose edits an undo takes back or puts in force again.
    pub(super) fn merges_touched_by(&self, undo: &ChangeDetails) -> Result<Vec<Change>> {
        let edits = [&undo.reverts[..], &undo.restores].concat();
        self.read(|database| log::merges_with(database, &edits))
    }

    fn mark_merges(&self, undo: &ChangeDetails) -> Result<()> {
        for merge in self.merges_touched_by(undo)? {
            let undone = self.members(&merge)?.into_iter().filter(|member| member.undone);
            let open =
                BTreeSet::from_iter(undone.flat_map(|it| merge.details.owners(&it.edit.path)));
            let ChangeDetails { lands, runs, .. } = &merge.details;
            for id in lands {
                self.worktrees.mark(&merge.session, id, runs, !open.contains(id))?;
            }
        }
        Ok(())
    }

    /// Brings each file from one side to the other. One that is at neither was edited by somebody
    /// else and stays so; if `strict`, that is a failure.
    fn write_versions(
        &self,
        plan: &Change,
        edits: &[&FileEdit],
        (from, to): (Side, Side),
        strict: bool,
    ) -> Result<()> {
        let (temp_name, mut edits) = (format!(".hermes-{}", plan.id), edits.to_vec());
        let (top, mut touched) = (&plan.details.top.0, BTreeSet::new());
        // Removals go first, since a file may take the place of a folder.
        edits.sort_by_key(|edit| *to(edit) != FileVersion::Absent);
        for edit in edits {
            let path = &edit.path;
            // A crash may have left the temporary file. A failure is ignored, since the folder may
            // be read-only.
            let _ = disk::remove(&path.with_file_name(&temp_name));
            let is_present = match disk::read(path).map(|now| (version_of(&now), now)) {
                Ok((version, now)) if version == *from(edit) => {
                    disk::swap(path, &now, &self.snapshots.content(to(edit))?, &temp_name)?
                }
                now => now.is_ok_and(|(version, _)| version == *to(edit)),
            };
            if strict && !is_present {
                bail!("{} was edited meanwhile", path.display());
            }
            if *to(edit) == FileVersion::Absent {
                remove_empty_folders(path, top, &plan.details.workspace.0);
            }
            touched.extend(path.ancestors().skip(1).take_while(|up| up.starts_with(top)));
            touched.extend(path.parent());
        }
        touched.into_iter().flat_map(OpenFolder::open).for_each(|folder| drop(folder.sync()));
        Ok(())
    }
}

fn remove_empty_folders(file: &Path, top: &Path, workspace: &Path) {
    let inner = |up: &&Path| up.starts_with(top) && *up != top && *up != workspace;
    for folder in file.ancestors().skip(1).take_while(inner) {
        if AnchoredPath::find(folder).and_then(|place| fs::remove_dir(&place.path)).is_err() {
            return;
        }
    }
}
