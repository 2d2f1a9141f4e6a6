//! What is known of each subagent's worktree: its state on disk, its result, and its removal.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use hermes_proto::ids::{AgentId, SessionId};
use serde::{Deserialize, Serialize};

use super::disk::{self, Name};
use super::repository::Repository;
use super::store::{Site, Snapshot, Store};
use super::{Changes, Family, STATES, listed};
use crate::journal::records::Spec;
use crate::worktree::{Fence, WORKTREES};

/// A stored format: a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Worktree {
    pub id: AgentId,
    pub session: SessionId,
    pub repository: Repository,
    pub fence: Fence,
    /// The worktrees that it was made within, the nearest first.
    pub within: Vec<AgentId>,
    pub base: Snapshot,
    /// Its files when they were last looked at.
    pub result: Snapshot,
    /// What `.worktreeinclude` brought, which is never merged.
    pub included: Vec<Name>,
    /// The work that it reconciles, with the result that each had then.
    pub replaces: Vec<(AgentId, Snapshot)>,
    /// Its folder is there.
    pub checked_out: bool,
    pub merged: bool,
    /// What it did in the worktrees that it had before this one, the earliest first.
    #[serde(default)]
    pub earlier: Vec<Run>,
    /// What a merge would lose, when it was last looked at.
    #[serde(skip)]
    pub stranded: Vec<String>,
}

/// The work of a subagent between two merges.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub base: Snapshot,
    pub result: Snapshot,
    pub merged: bool,
}

impl Changes {
    pub(super) fn place(&self, id: &AgentId) -> PathBuf {
        self.home.join(WORKTREES).join(id.as_str())
    }

    pub(super) fn worktree(&self, session: &SessionId, id: &AgentId) -> Result<Option<Worktree>> {
        disk::load(&self.state_file(session, id))
    }

    pub(super) fn worktrees(&self, session: &SessionId) -> Result<Vec<Worktree>> {
        let names = disk::names(&self.folder(STATES).join(session.as_str()));
        let ids = names.iter().filter_map(|name| name.strip_suffix(".json"));
        ids.filter_map(|id| self.worktree(session, &id.into()).transpose()).collect()
    }

    /// The nearest that is still there. None stands for the user's own tree.
    pub(super) fn parent(
        &self,
        session: &SessionId,
        within: &[AgentId],
    ) -> Result<Option<Worktree>> {
        let found = within.iter().filter_map(|id| self.worktree(session, id).transpose());
        Ok(found.collect::<Result<Vec<_>>>()?.into_iter().find(Worktree::is_there))
    }

    /// As `Family::members`. A session also stands for unmerged work whose enclosing worktree is gone.
    pub(super) fn members<'a>(&self, family: &'a Family, id: &str) -> Result<Vec<&'a Spec>> {
        let (session, mut members) = (family.session.id(), family.members(id));
        for spec in family.nested().filter(|_| id == session.as_str()) {
            if let Some(worktree) = self.worktree(session, &spec.id)?.filter(|w| !w.merged)
                && self.parent(session, &worktree.within)?.is_none()
            {
                members.push(spec);
            }
        }
        Ok(members)
    }

    /// Those of `ids` that have a worktree to merge, each with its present result.
    pub(super) fn unmerged(
        &self,
        session: &SessionId,
        ids: &[AgentId],
        room: u64,
    ) -> Result<Vec<Worktree>> {
        let found = ids.iter().filter_map(|id| self.worktree(session, id).transpose());
        let mut found = found.collect::<Result<Vec<_>>>()?;
        found.retain(|worktree| !worktree.merged);
        found.into_iter().map(|worktree| self.refresh(worktree, room)).collect()
    }

    pub(super) fn refresh(&self, worktree: Worktree, room: u64) -> Result<Worktree> {
        if !worktree.is_there() {
            return Ok(worktree);
        }
        let store = self.store(&worktree.repository)?;
        let worktree = Worktree { result: store.snapshot(&worktree.site(), room)?, ..worktree };
        Ok(Worktree { stranded: self.stranded(&store, &worktree)?, ..worktree })
    }

    pub(super) fn save(&self, worktree: &Worktree) -> Result<()> {
        disk::save(&self.state_file(&worktree.session, &worktree.id), worktree)
    }

    /// For an undo. The work in a folder that is there is unmerged, whatever happens to the rest.
    pub(super) fn mark(
        &self,
        session: &SessionId,
        id: &AgentId,
        runs: &[(AgentId, usize)],
        merged: bool,
    ) -> Result<()> {
        let Some(mut worktree) = self.worktree(session, id)? else { return Ok(()) };
        let is_there = worktree.is_there();
        for (_, number) in runs.iter().filter(|(owner, _)| owner == id) {
            match worktree.earlier.get_mut(*number) {
                Some(run) => run.merged = merged,
                None if is_there => {}
                None => worktree.merged = merged,
            }
        }
        // It has work to merge again, of which its latest run is no part.
        if worktree.merged && worktree.earlier.iter().any(|run| !run.merged) {
            let base = std::mem::replace(&mut worktree.base, worktree.result.clone());
            worktree.earlier.push(Run { base, result: worktree.result.clone(), merged: true });
            worktree.merged = false;
        }
        self.save(&worktree)
    }

    /// Merged work needs its folder no more. Its result stays in the store, for an undo.
    pub(super) fn put_away(&self, session: &SessionId, id: &AgentId) -> Result<()> {
        let Some(mut worktree) = self.worktree(session, id)? else { return Ok(()) };
        worktree.earlier.iter_mut().for_each(|run| run.merged = true);
        self.save(&Worktree { checked_out: false, merged: true, ..worktree.clone() })?;
        if let Err(error) = self.remove_folder(&worktree) {
            tracing::warn!("{error:#}");
        }
        Ok(())
    }

    pub(super) fn remove(&self, worktree: &Worktree) -> Result<()> {
        fs::remove_file(self.state_file(&worktree.session, &worktree.id))?;
        self.remove_folder(worktree)
    }

    fn remove_folder(&self, worktree: &Worktree) -> Result<()> {
        let indexes = self.store_folder(&worktree.repository).join("indexes");
        for name in [worktree.id.to_string(), format!("{}.made", worktree.id)] {
            let _ = fs::remove_file(indexes.join(name));
        }
        disk::remove_tree(&self.place(&worktree.id))?;
        self.written(&worktree.fence).forget()
    }

    fn state_file(&self, session: &SessionId, id: &AgentId) -> PathBuf {
        self.folder(STATES).join(session.as_str()).join(format!("{id}.json"))
    }
}

impl Worktree {
    pub fn site(&self) -> Site<'_> {
        let top = &self.fence.own;
        Site {
            top,
            index: top.join(".git/index"),
            name: self.id.as_str(),
            foreign: &self.included,
            base: Some(&self.base.tree),
        }
    }

    /// The number, base and result of each run that a merge of it takes, the present one last.
    pub fn open_runs(&self) -> impl Iterator<Item = (usize, &Snapshot, &Snapshot)> {
        let open = self.earlier.iter().enumerate().filter(|(_, run)| !run.merged);
        let open = open.map(|(number, run)| (number, &run.base, &run.result));
        open.chain([(self.earlier.len(), &self.base, &self.result)])
    }

    /// For its next worktree, which starts with the work of all of them.
    pub fn into_runs(self) -> Vec<Run> {
        let latest = Run { base: self.base, result: self.result, merged: true };
        self.earlier.into_iter().map(|run| Run { merged: true, ..run }).chain([latest]).collect()
    }

    pub fn is_there(&self) -> bool {
        self.checked_out && self.fence.own.is_dir()
    }

    pub fn has_changes(&self) -> bool {
        let mut runs = self.open_runs();
        runs.any(|(_, base, result)| base.tree != result.tree || base.modes != result.modes)
            || self.check_whole().is_err()
    }

    /// Fails if it holds work that a merge would lose.
    pub fn check_whole(&self) -> Result<()> {
        let lost = Vec::from_iter(self.result.left_out.iter().cloned());
        if self.is_there() && !lost.is_empty() {
            bail!(
                "{} has files that are over 64 MiB, unreadable or in a repository of their own: {}; \
                 move them out of {} first",
                self.id,
                listed(&lost, Path::new("")),
                self.fence.own.display()
            );
        }
        ensure!(
            self.stranded.is_empty(),
            "{} has {}",
            self.id,
            self.stranded.join(". It also has ")
        );
        Ok(())
    }
}

/// `onto` with the work of each, and the files that have conflicts.
pub fn combine_all(
    store: &Store,
    onto: &Snapshot,
    all: &[Worktree],
) -> Result<(Snapshot, Vec<Name>)> {
    let (mut combined, mut conflicts) = (onto.clone(), Vec::new());
    for worktree in all {
        for (_, base, result) in worktree.open_runs() {
            let (next, more) = store.combine(base, &combined, result, worktree.id.as_str())?;
            combined = next;
            conflicts.extend(more);
        }
    }
    conflicts.sort();
    conflicts.dedup();
    Ok((combined, conflicts))
}
