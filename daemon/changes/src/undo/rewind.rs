//! A session's changes as a whole: those since a turn began, which a rewind takes back in one undo,
//! and the copy of their records that a fork gets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{ChangeKind, LeftBecause, LeftFile, RestoredFiles, RewindSession};

use super::UndoLog;
use super::log::{self, Change, ChangeDetails, ChangeStage, LogWriter, LoggedEdit};
use super::plan::UndoPlan;
use crate::disk::StoredPath;
use crate::edit::BlobFolder;
use crate::snapshots::Durability;
use crate::{display_path, list_paths, patch, refusal};

const UNNAMED: &str =
    "changed while a command ran that does not name them, so the edits may be yours";

/// Places a session's changes among its events.
#[derive(Clone)]
pub struct Timeline {
    pub session: SessionId,
    /// The `seq` at which each subagent and delegation began, by its id.
    pub spawned: HashMap<String, u64>,
}

impl Timeline {
    /// A subagent's work belongs to the turn that started it, whenever it was done or merged.
    fn seq_of(&self, change: &Change) -> u64 {
        let ids = change.details.lands.iter().map(|id| id.as_str()).chain([&*change.subject]);
        let spawned = ids.filter_map(|id| self.spawned.get(id).copied());
        spawned.chain([change.run]).max().unwrap_or(0)
    }
}

impl UndoLog {
    /// Returns the files with edits still in force from each of these `start_seq`s to the next.
    pub fn files_by_turn(&self, timeline: &Timeline, starts: &[u64]) -> Result<Vec<Vec<String>>> {
        let mut files = vec![BTreeSet::new(); starts.len()];
        for (change, _) in self.work_of(&timeline.session)? {
            let seq = timeline.seq_of(&change);
            let Some(turn) = starts.iter().rposition(|&start| start <= seq) else { continue };
            let edits = self.edits_in_force(std::slice::from_ref(&change))?;
            let own = edits.iter().filter(|member| member.certain && !member.incidental);
            files[turn].extend(own.map(|it| display_path(&it.edit.path, &change.details.top.0)));
        }
        Ok(files.into_iter().map(Vec::from_iter).collect())
    }

    /// Takes back all that was changed from `start_seq` on. `reported` has the files that those
    /// turns are known to have changed, so that one without a record is named.
    pub fn rewind(
        &self,
        timeline: &Timeline,
        (start_seq, reported): (u64, &[PathBuf]),
        params: &RewindSession,
    ) -> Result<RestoredFiles> {
        self.recorder.log_pending_edits();
        if let Some(done) = self.rewound_by(&timeline.session, params.request_id.as_deref())? {
            return Ok(done);
        }
        let all = Vec::from_iter(self.work_of(&timeline.session)?.into_iter().map(|it| it.0));
        let unrecorded = self.unrecorded(&all, reported)?;
        let (later, earlier): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|it| timeline.seq_of(it) >= start_seq);
        let ChangeDetails { top, workspace, .. } =
            later.first().map(|change| change.details.clone()).unwrap_or_default();
        let left = |(path, cause): &(PathBuf, LeftBecause)| LeftFile {
            path: display_path(path, &top.0),
            cause: *cause,
        };
        let mut restored =
            RestoredFiles { left: unrecorded.iter().map(left).collect(), ..Default::default() };
        if later.is_empty() {
            return Ok(restored);
        }
        let (members, force) = (self.edits_in_force(&later)?, params.force == Some(true));
        let mut plan = self.plan_rewind(&members, force)?;
        let changed_since = list_paths(&plan.refused, &top.0);
        let unnamed = if force { BTreeSet::new() } else { plan.take_unnamed(&members) };
        plan.refused.extend(unnamed.iter().cloned());
        let unnamed = list_paths(&unnamed, &top.0);
        let recorded = later.iter().filter(|change| !change.subject.is_empty());
        let notes = BTreeSet::from_iter(recorded.flat_map(|change| change.details.notes.clone()));
        restored.notes.extend(notes);
        restored.notes.extend(self.note_on_merged(&earlier, &members, &top.0)?);
        restored.files = patch::files(&plan.blobs, &plan.edits, &top.0)?;
        restored.refused = plan.refused.iter().map(|path| display_path(path, &top.0)).collect();
        restored.left.extend(plan.left.iter().map(left));
        if params.dry_run == Some(true) {
            restored.notes.extend(
                (!unnamed.is_empty()).then(|| format!("These files {UNNAMED}: {unnamed}.")),
            );
            return Ok(restored);
        }
        if !plan.refused.is_empty() && params.partial != Some(true) {
            let causes =
                [("were changed after the agent's edits", changed_since), (UNNAMED, unnamed)];
            let causes = causes.iter().filter(|(_, names)| !names.is_empty());
            let causes = causes.map(|(cause, names)| format!("these files {cause}: {names}"));
            return Err(refusal(format!(
                "nothing was rewound, since {}; --partial leaves them as they are, and --force \
                 takes them back too",
                Vec::from_iter(causes).join("; and ")
            )));
        }
        if plan.edits.is_empty() {
            return Ok(restored);
        }
        let mut kept = BTreeSet::from_iter(plan.left.iter().map(|it| &it.0).chain(&plan.refused));
        plan.edits.iter().for_each(|edit| _ = kept.remove(&edit.path));
        let reverted = members.iter().filter(|member| member.certain || force);
        let details = ChangeDetails {
            kind: ChangeKind::Undo,
            top,
            workspace,
            request_id: params.request_id.clone(),
            notes: restored.notes.clone(),
            reverts: reverted.filter(|it| !kept.contains(&it.edit.path)).map(|it| it.seq).collect(),
            rewound: Some(Box::new(restored.clone())),
            ..ChangeDetails::default()
        };
        let merged = self.merges_touched_by(&details)?.into_iter();
        let _locked =
            self.worktrees.locks.acquire_blocking(merged.flat_map(|it| it.details.lands))?;
        let undo = self.apply(&timeline.session, details, (&plan.edits, &plan.blobs), None)?;
        Ok(RestoredFiles { change_id: Some(undo.id), ..restored })
    }

    /// Names the project's files that keep `edits` of the session's own worktree at `top`. A merge
    /// of that worktree belongs to no turn, so no rewind takes it back.
    fn note_on_merged(
        &self,
        changes: &[Change],
        edits: &[LoggedEdit],
        top: &Path,
    ) -> Result<Option<String>> {
        let mut first_edits = HashMap::new();
        for edit in edits {
            first_edits.entry(display_path(&edit.edit.path, top)).or_insert(edit.seq);
        }
        let mut names = BTreeSet::new();
        for merge in changes.iter().filter(|it| it.details.lands.contains(&it.session.root())) {
            for landed in self.edits_in_force(std::slice::from_ref(merge))? {
                let name = display_path(&landed.edit.path, &merge.details.top.0);
                if first_edits.get(&name).is_some_and(|first| *first < landed.seq) {
                    names.insert(name);
                }
            }
        }
        Ok((!names.is_empty()).then(|| {
            format!(
                "Edits of those turns were merged, and stay in your own files until you merge the \
                 rewound worktree: {}.",
                list_paths(names, top)
            )
        }))
    }

    /// Force is used only on the files that need it, so a person's lines in the others stay.
    fn plan_rewind(&self, members: &[LoggedEdit], force: bool) -> Result<UndoPlan> {
        let scratch = BlobFolder(self.snapshots.layout.temporary_folder()?);
        let plan = UndoPlan::new(members, &*self.snapshots, &HashMap::new(), scratch, false)?;
        if !force {
            return Ok(plan);
        }
        let UndoPlan { edits, blobs, refused, left } = plan;
        let mut stuck = BTreeSet::from_iter(left.into_iter().map(|it| it.0).chain(refused));
        stuck.extend(members.iter().filter(|it| !it.certain).map(|it| it.edit.path.clone()));
        let rest =
            Vec::from_iter(members.iter().filter(|it| stuck.contains(&it.edit.path)).cloned());
        let mut plan = UndoPlan::new(&rest, &*self.snapshots, &HashMap::new(), blobs, true)?;
        plan.edits.extend(edits.into_iter().filter(|edit| !stuck.contains(&edit.path)));
        plan.edits.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(plan)
    }

    /// Returns what a request has already done to files, if anything.
    pub fn rewound_by(
        &self,
        session: &SessionId,
        request_id: Option<&str>,
    ) -> Result<Option<RestoredFiles>> {
        let mut history = self.history(session)?.into_iter().map(|(change, _)| change);
        let undo = history.find(|change| change.answers(ChangeKind::Undo, request_id));
        Ok(undo
            .and_then(|it| Some(RestoredFiles { change_id: Some(it.id), ..*it.details.rewound? })))
    }

    /// Gives a fork records of its own for the same edits, so that it can show and undo them even
    /// after its source is deleted. Work from `end_seq` on is copied only if it is still in force.
    /// For a fork with a copy of a worktree, `tops` has that worktree and the copy.
    pub fn copy_to_fork(
        &self,
        timeline: &Timeline,
        (fork, end_seq): (&SessionId, u64),
        seq_in_fork: &dyn Fn(u64) -> u64,
        tops: Option<&(PathBuf, PathBuf)>,
    ) -> Result<()> {
        let mut work = self.work_of(&timeline.session)?;
        work.retain(|(change, is_open)| *is_open || timeline.seq_of(change) < end_seq);
        work.retain(|(change, _)| tops.is_none_or(|(old, _)| change.details.top.0 == *old));
        let moved = |path: &Path| {
            let (old, new) = tops?;
            Some(PathBuf::from_iter(
                new.components().chain(path.strip_prefix(old).ok()?.components()),
            ))
        };
        if work.is_empty() {
            return Ok(());
        }
        self.snapshots.commit(Durability::Disk, |database| {
            // A crash may have cut off an earlier try.
            database.execute("DELETE FROM changes WHERE session = ?", [fork.as_str()])?;
            let mut edits = BTreeMap::new();
            for (old, _) in work.iter().filter(|_| tops.is_some()) {
                edits.extend(old.members(database)?.into_iter().map(|it| (it.seq, it.edit.path)));
            }
            // The copy's files go their own way, so their edits get rows of their own, in order.
            let mut copies = HashMap::new();
            for (seq, path) in edits.iter().filter_map(|(seq, path)| Some((*seq, moved(path)?))) {
                copies.insert(seq, log::copy_edit(database, seq, &path)?);
            }
            for (old, _) in work.iter().rev() {
                let ChangeDetails { kind, top, workspace, notes, .. } = old.details.clone();
                let [top, workspace] =
                    [top, workspace].map(|it| moved(&it.0).map_or(it, StoredPath));
                // The subagents and their worktrees stay with the source.
                let (kind, subject, notes) = match kind {
                    ChangeKind::Turn => (kind, fork.to_string(), notes),
                    ChangeKind::Merge => (ChangeKind::Delegation, old.id.to_string(), Vec::new()),
                    _ => (kind, old.subject.clone(), notes),
                };
                let details = ChangeDetails { kind, top, workspace, notes, ..Default::default() };
                let run = seq_in_fork(timeline.seq_of(old));
                let mut copy =
                    Change { subject, run, ..Change::new(fork, ChangeStage::Done, details) };
                copy.insert(database)?;
                for member in old.members(database)? {
                    let edit = copies.get(&member.seq).copied().unwrap_or(member.seq);
                    LogWriter::new(database).add_member(copy.seq, edit, member.certain)?;
                }
            }
            Ok(())
        })
    }

    /// Deletes the records that were copied for a fork which was never made.
    pub fn drop_copies(&self, fork: &SessionId) -> Result<()> {
        if self.history(fork)?.is_empty() { Ok(()) } else { self.snapshots.forget(fork) }
    }

    /// Returns a session's turns, delegations and merges, the latest first, each with whether it has
    /// edits left to undo.
    pub fn work_of(&self, session: &SessionId) -> Result<Vec<(Change, bool)>> {
        let mut history = self.history(session)?;
        // A subagent's edits are its delegation's too.
        history.retain(|it| !matches!(it.0.details.kind, ChangeKind::Undo | ChangeKind::Subagent));
        Ok(history)
    }

    /// Returns the edits of these changes that are not undone, each once, in their order.
    pub fn edits_in_force(&self, changes: &[Change]) -> Result<Vec<LoggedEdit>> {
        let mut edits = BTreeMap::<i64, LoggedEdit>::new();
        for change in changes {
            let members = self.members(change)?.into_iter();
            for member in members.filter(|it| !it.undone && it.edit.path != change.details.top.0) {
                let certain = member.certain;
                edits.entry(member.seq).or_insert(member).certain |= certain;
            }
        }
        Ok(edits.into_values().collect())
    }

    /// Returns the reported files that no change has, as on another machine or once old records have
    /// made room.
    fn unrecorded(
        &self,
        changes: &[Change],
        reported: &[PathBuf],
    ) -> Result<Vec<(PathBuf, LeftBecause)>> {
        let mut known = BTreeSet::new();
        for change in changes.iter().filter(|_| !reported.is_empty()) {
            known.extend(self.members(change)?.into_iter().map(|member| member.edit.path));
        }
        // A reported folder stands for the files in it.
        let has = |path: PathBuf| {
            known.range(path.clone()..).next().is_some_and(|it| it.starts_with(path))
        };
        let resolved =
            |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let worktrees = self.snapshots.layout.worktrees();
        let lacking = reported.iter().filter(|path| {
            !path.starts_with(&worktrees)
                && !has(path.to_path_buf())
                && !resolved(path).is_some_and(has)
        });
        Ok(lacking.map(|path| (path.clone(), LeftBecause::NotCovered)).collect())
    }
}
