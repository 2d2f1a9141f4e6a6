//! One merge from start to end: combining the work, checking it, and writing it to its place.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hermes_proto::ids::AgentId;
use hermes_proto::methods::{ChangeKind, MergeStatus, Merged};

use super::reconcile::{reconciler, setups};
use super::temporary::TemporaryWorktree;
use super::{MergeJob, MergeOutcome, MergeTarget, conflicts};
use crate::disk::{self, StoredPath};
use crate::edit::{BlobFolder, Blobs, FileEdit, FileVersion};
use crate::undo::{Change, ChangeDetails, UndoLog};
use crate::worktrees::{
    CombinedTree, Converters, FileTree, GitUser, TemporaryRepository, Worktree,
};
use crate::{display_path, list_paths, patch, refusal, size_limit};

/// The worktrees of a merge, as they are now.
pub(super) struct MergeInputs {
    pub target: MergeTarget,
    pub taken: Vec<Worktree>,
    /// These are reconciled by a taken worktree, and count as merged with it.
    replaced: Vec<Worktree>,
}

impl MergeJob {
    /// Carries out the merge. It blocks for as long as the check runs.
    pub fn run(mut self) -> Result<MergeOutcome> {
        let mut outcome =
            MergeOutcome { merged: Merged::default(), paths: BTreeSet::new(), reconciler: None };
        if let Some(first) = self.first_result()? {
            return Ok(MergeOutcome { merged: first, ..outcome });
        }
        outcome.merged = std::mem::take(&mut self.outcome);
        if outcome.merged.reconciler_id.is_some() {
            outcome.merged.status = MergeStatus::Reconciling;
        } else if let Some(work) = self.gather()? {
            outcome.merged.subagent_ids =
                work.taken.iter().map(|worktree| worktree.id.clone()).collect();
            let open = || {
                anyhow::Ok(Box::new(TemporaryWorktree::new(
                    &self.context,
                    &work.target,
                    &work.target.files,
                )?) as Box<dyn TemporaryRepository>)
            };
            let MergeTarget { store, settings, .. } = &work.target;
            let converters =
                Converters::new(store, settings, self.params.branch.is_some(), Some(&open));
            match &self.params.branch {
                Some(name) => self.to_branch(&work, &converters, name, &mut outcome)?,
                None => self.to_files(&work, &converters, &mut outcome)?,
            }
        }
        Ok(outcome)
    }

    fn gather(&self) -> Result<Option<MergeInputs>> {
        let (worktrees, session) = (&self.merges.worktrees, &self.context.session);
        let taken = worktrees.unmerged(session, &self.chosen)?;
        if taken.is_empty() {
            return Ok(None);
        }
        if let Some(version) = &self.params.version
            && let Some(Worktree { id, .. }) = taken.iter().find(|it| it.version() != *version)
        {
            return Err(refusal(format!("the files of {id} have changed meanwhile; try again")));
        }
        let (mut replaced, mut open) =
            (Vec::new(), Vec::from_iter(taken.iter().flat_map(|w| w.replaces.clone())));
        while let Some((id, then)) = open.pop() {
            // One that has gone on since has work that nobody reconciled, and stays.
            for worktree in worktrees
                .unmerged(session, &[id])?
                .into_iter()
                .filter(|w| w.result.has_same_files(&then))
            {
                open.extend(worktree.replaces.clone());
                replaced.push(worktree);
            }
        }
        taken.iter().chain(&replaced).try_for_each(Worktree::check_mergeable)?;
        let config = &self.context.settings.config;
        let target = MergeTarget::of(
            worktrees,
            &taken,
            Some(GitUser::of(&self.context.env, config)),
            size_limit(config) / 2,
        )?;
        Ok(Some(MergeInputs { target, taken, replaced }))
    }

    fn to_files(
        &self,
        work: &MergeInputs,
        converters: &Converters<'_>,
        outcome: &mut MergeOutcome,
    ) -> Result<()> {
        let MergeTarget { store, working, workspace, files: onto, .. } = &work.target;
        let combine = |onto: &FileTree, some: &[Worktree]| converters.combine_all(onto, some);
        let Some(files) = self.combined(work, onto, &work.taken, &combine, outcome)? else {
            return Ok(());
        };
        // A file in the way of one that is left out is refused by name when the plan is made.
        let [before, after] =
            [onto, &files].map(|side| FileTree { left_out: BTreeSet::new(), ..side.clone() });
        let (edits, top) = (store.compare(&before, &after, &working.top)?, &working.top);
        let profiles_root = &self.merges.layout.profiles_root;
        let in_home = Vec::from_iter(
            edits.iter().map(|edit| &edit.path).filter(|path| path.starts_with(profiles_root)),
        );
        ensure!(
            in_home.is_empty() || top.starts_with(profiles_root),
            "nothing was merged, since these would land in the Hermes home: {}; delete them in the \
             worktree first",
            list_paths(in_home, top)
        );
        if let Some(commands) = self.check_commands(work) {
            let mut temporary = TemporaryWorktree::new(&self.context, &work.target, &files)?;
            if !self.passes(&mut temporary, work, &commands, outcome)? {
                return Ok(());
            }
            let altered = list_paths(temporary.altered(&work.target, &files)?, Path::new(""));
            outcome.merged.notes.extend((!altered.is_empty()).then(|| {
                format!("The check or a setup changed these, and they land as they were before that: {altered}.")
            }));
            drop(temporary);
            let since = store.compare(
                onto,
                &store.capture(working, size_limit(&self.context.settings.config) / 2)?,
                top,
            )?;
            outcome.merged.notes.extend((!since.is_empty()).then(|| {
                format!(
                    "These changed in your tree during the check, which did not test them so: {}.",
                    list_paths(since.iter().map(|edit| &edit.path), top)
                )
            }));
        }
        let (mut edits, blobs) = self.fetch(work, edits)?;
        // A task may have begun to track an ignored file that is here already.
        edits.retain(|edit| {
            !matches!(edit.old, FileVersion::Absent)
                || !disk::read(&edit.path).is_ok_and(|now| {
                    now.is_some() && blobs.content(&edit.new).is_ok_and(|new| new == now)
                })
        });
        let details = ChangeDetails {
            kind: ChangeKind::Merge,
            top: StoredPath(top.clone()),
            workspace: StoredPath(workspace.clone()),
            notes: std::mem::take(&mut outcome.merged.notes),
            request_id: self.params.request_id.clone(),
            lands: work.all().map(|worktree| worktree.id.clone()).collect(),
            files_of: self.files_of_each(work)?,
            runs: self.save_results(work)?,
            ..ChangeDetails::default()
        };
        let change = self.merges.undo.apply(
            &self.context.session,
            details,
            (&edits, &blobs),
            self.author.as_ref(),
        )?;
        outcome.merged = self.landed(&change)?;
        outcome.paths = edits.into_iter().map(|edit| edit.path).collect();
        Ok(())
    }

    /// Returns the combined files, or `None` after a conflict, which `outcome` then describes.
    pub(super) fn combined(
        &self,
        work: &MergeInputs,
        onto: &FileTree,
        worktrees: &[Worktree],
        combine: &dyn Fn(&FileTree, &[Worktree]) -> Result<CombinedTree>,
        outcome: &mut MergeOutcome,
    ) -> Result<Option<FileTree>> {
        let (files, conflicts) = combine(onto, worktrees)?;
        if conflicts.is_empty() {
            return Ok(Some(files));
        }
        outcome.merged.status = MergeStatus::Conflict;
        outcome.merged.conflicts =
            conflicts.iter().map(|path| display_path(path, Path::new(""))).collect();
        conflicts::attribute(
            &work.target.store,
            &self.family,
            (onto, worktrees),
            combine,
            &mut outcome.merged,
        )?;
        self.ask_for_reconciler(outcome).map(|()| None)
    }

    fn check(&self) -> Option<&str> {
        self.params.check.as_deref().filter(|check| !check.trim().is_empty())
    }

    pub(super) fn check_commands(&self, work: &MergeInputs) -> Option<Vec<&str>> {
        let ids = Vec::from_iter(work.taken.iter().map(|worktree| worktree.id.clone()));
        self.check().map(|check| [setups(&self.family, &ids), vec![check]].concat())
    }

    pub(super) fn passes(
        &self,
        temporary: &mut TemporaryWorktree<'_>,
        work: &MergeInputs,
        commands: &[&str],
        outcome: &mut MergeOutcome,
    ) -> Result<bool> {
        if let Some(failure) = temporary.check(&work.target, commands)? {
            (outcome.merged.status, outcome.merged.check_output) =
                (MergeStatus::CheckFailed, Some(failure.output));
            return if failure.cannot_run {
                Ok(false)
            } else {
                self.ask_for_reconciler(outcome).map(|()| false)
            };
        }
        for worktree in work.all() {
            if !self
                .merges
                .worktrees
                .refresh(worktree.clone())?
                .result
                .has_same_files(&worktree.result)
            {
                return Err(refusal(format!(
                    "the files of {} changed during the check; merge again",
                    worktree.id
                )));
            }
        }
        Ok(true)
    }

    fn ask_for_reconciler(&self, outcome: &mut MergeOutcome) -> Result<()> {
        if self.params.reconcile == Some(true) {
            outcome.reconciler = Some(reconciler(&self.family, &outcome.merged, self.check())?);
        }
        Ok(())
    }

    fn fetch(
        &self,
        work: &MergeInputs,
        edits: Vec<FileEdit>,
    ) -> Result<(Vec<FileEdit>, BlobFolder)> {
        let blobs = BlobFolder(self.merges.layout.temporary_folder()?);
        let (edits, lost): (_, Vec<PathBuf>) = work.target.store.fetch(edits, &blobs)?;
        let lost = list_paths(lost, &work.target.working.top);
        ensure!(lost.is_empty(), "nothing was merged, since these are over 64 MiB or lost: {lost}");
        Ok((edits, blobs))
    }

    /// Returns the files of each subagent, or nothing unless the merge has parts that can be undone
    /// one by one.
    fn files_of_each(&self, work: &MergeInputs) -> Result<BTreeMap<AgentId, BTreeSet<StoredPath>>> {
        let has_parts = work.taken.len() > 1 && work.replaced.is_empty();
        let files = |worktree: &Worktree| {
            let paths = self.merges.worktrees.changed_paths(worktree)?;
            let inner = paths.iter().flat_map(|path| path.strip_prefix(&worktree.bounds.own));
            Ok((worktree.id.clone(), inner.map(|path| StoredPath(path.into())).collect()))
        };
        work.taken.iter().filter(|_| has_parts).map(files).collect()
    }

    /// This is the last moment at which a stop counts. It saves the results that land, and returns
    /// their runs.
    pub(super) fn save_results(&self, work: &MergeInputs) -> Result<Vec<(AgentId, usize)>> {
        self.context.check_not_stopped()?;
        work.all().try_for_each(|worktree| self.merges.worktrees.save(worktree))?;
        Ok(work.all().flat_map(|w| w.open_runs().map(|(run, ..)| (w.id.clone(), run))).collect())
    }

    /// Returns what this request answered when it first landed.
    fn first_result(&self) -> Result<Option<Merged>> {
        let Some(request) = self.params.request_id.as_deref() else { return Ok(None) };
        let history = self.merges.undo.history(&self.context.session)?;
        match history.iter().find(|(change, _)| change.answers(ChangeKind::Merge, Some(request))) {
            Some((change, _)) => self.landed(change).map(Some),
            None => Ok(self.merges.receipts.answer(&self.context.session, request)),
        }
    }

    fn landed(&self, change: &Change) -> Result<Merged> {
        let undo = &self.merges.undo;
        Ok(Merged {
            status: MergeStatus::Merged,
            change_id: Some(change.id.clone()),
            subagent_ids: change.details.lands.clone(),
            files: patch::files(
                &*undo.snapshots,
                &UndoLog::net_edits(&undo.members(change)?, &change.details.top.0).0,
                &change.details.top.0,
            )?,
            notes: change.details.notes.clone(),
            ..Merged::default()
        })
    }
}

impl MergeInputs {
    pub(super) fn all(&self) -> impl Iterator<Item = &Worktree> {
        self.taken.iter().chain(&self.replaced)
    }
}
