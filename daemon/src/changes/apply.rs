//! Changing the user's files, all or none. The record is made durable first, as the plan; a start
//! that finds a plan finishes it, or else takes it back.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use hermes_proto::methods::ChangeKind;

use super::disk::{self, Folder, Name, Place};
use super::record::{Draft, Edit, Kept, Record, Version, content};
use super::{Changes, PLANS, RECORDS, listed};
use crate::sync::lock;

/// In a plan whose files are all written. Its worktrees may be gone, so it is never taken back.
const POINT_OF_NO_RETURN: &str = "written.json";

type Side = fn(&Edit) -> &Option<Version>;
const OLD: Side = |edit| &edit.old;
const NEW: Side = |edit| &edit.new;

impl Changes {
    pub(super) fn apply(&self, draft: Draft, record: Record) -> Result<Kept> {
        let _alone = lock(&self.applying);
        let unexpected = draft.edits.iter().filter(|edit| !is_at(draft.folder(), edit, OLD));
        let unexpected = Vec::from_iter(unexpected.map(|edit| edit.path.clone()));
        if !unexpected.is_empty() {
            bail!(
                "nothing was changed, since this would overwrite what is ignored by git or has just \
                 been edited: {}",
                listed(&unexpected, &record.top.0)
            );
        }
        let plan = draft.keep(record, &self.folder(PLANS)).context("nothing was changed")?;
        self.carry_out(plan)
    }

    pub(super) fn finish_plans(&self) {
        let shelf = self.folder(PLANS);
        for name in disk::names(&shelf) {
            match Kept::load(shelf.join(&name)).and_then(|plan| self.carry_out(plan)) {
                Ok(kept) => tracing::info!("finished {}, which was cut off", kept.record.id),
                Err(error) => tracing::warn!("cannot finish the change {name}: {error:#}"),
            }
        }
    }

    fn carry_out(&self, plan: Kept) -> Result<Kept> {
        let mark = plan.folder.join(POINT_OF_NO_RETURN);
        if !mark.exists()
            && let Err(error) = shift(&plan, OLD, NEW, true).and_then(|()| disk::save(&mark, &true))
        {
            let undone =
                shift(&plan, NEW, OLD, false).and_then(|()| disk::remove_tree(&plan.folder));
            return Err(match undone {
                Ok(()) => error.context("nothing was changed"),
                Err(second) => error.context(format!(
                    "only a part is done, and it cannot be taken back ({second:#}); mend that and \
                     run `hermes daemon restart`"
                )),
            });
        }
        let Record { kind, session, lands, takes_back, runs, .. } = &plan.record;
        lands.iter().try_for_each(|id| match kind {
            ChangeKind::Merge => self.put_away(session, id),
            _ => self.mark(session, id, runs, true),
        })?;
        takes_back.iter().try_for_each(|id| self.mark(session, id, runs, false))?;
        let kept = self.folder(RECORDS).join(plan.folder.file_name().unwrap_or_default());
        plan.move_to(&kept)
    }
}

fn is_at(folder: &Path, edit: &Edit, side: Side) -> bool {
    matches!((disk::read(&edit.path.0), content(folder, side(edit))), (Ok(a), Ok(b)) if a == b)
}

/// Brings each file from one side to the other. One that is at neither was edited by somebody else
/// and stays so; if `strict`, that is a failure.
fn shift(plan: &Kept, from: Side, to: Side, strict: bool) -> Result<()> {
    let Kept { folder, record } = plan;
    let spare = format!(".hermes-{}", record.id);
    let mut edits = Vec::from_iter(&record.edits);
    // Removals go first, since a file may take the place of a folder.
    edits.sort_by_key(|edit| to(edit).is_some());
    let mut touched = BTreeSet::new();
    for edit in edits {
        let path = &edit.path.0;
        // A crash may have left it. Without one, the folder may well be read-only.
        let _ = disk::remove(&path.with_file_name(&spare));
        if is_at(folder, edit, from) {
            match content(folder, to(edit))? {
                Some(content) => disk::write(path, &content, &spare)?,
                None => disk::remove(path)?,
            }
        } else if strict && !is_at(folder, edit, to) {
            bail!("{} was edited meanwhile", path.display());
        }
        if to(edit).is_none() {
            remove_empty_folders(path, &record.top, &record.workspace);
        }
        touched.extend(path.ancestors().skip(1).take_while(|up| up.starts_with(&record.top.0)));
        touched.extend(path.parent());
    }
    touched.into_iter().flat_map(Folder::open).for_each(|folder| drop(folder.sync()));
    Ok(())
}

fn remove_empty_folders(file: &Path, top: &Name, workspace: &Name) {
    let inner = |up: &&Path| up.starts_with(&top.0) && *up != top.0 && *up != workspace.0;
    for folder in file.ancestors().skip(1).take_while(inner) {
        if Place::find(folder).and_then(|place| fs::remove_dir(&place.path)).is_err() {
            return;
        }
    }
}
