//! A merge: choosing the worktrees, combining their work, and checking it before it lands.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use hermes_proto::error::Error;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{Merge, MergeStatus, Merged};
use hermes_proto::subagent::Task;

use super::disk::Name;
use super::land::{Landing, message};
use super::reconcile::{reconciler, setups};
use super::store::{Snapshot, Store};
use super::worktrees::{Worktree, combine_all};
use super::{Bench, Changes, Family, conflicts, room, shown};
use crate::journal::records::Spec;

pub struct Merging {
    pub merged: Merged,
    /// The absolute paths of the files that it changed.
    pub paths: Vec<String>,
    /// A subagent that the caller is to spawn. Once it has succeeded, the same merge takes its work.
    pub reconciler: Option<Task>,
}

/// The work of some worktrees, put onto their parent's files or onto the last commit.
pub struct Combination {
    pub session: SessionId,
    pub store: Arc<Store>,
    /// None for the user's own tree.
    pub parent: Option<Worktree>,
    /// Those whose work is in `files`, and those that they reconcile.
    pub worktrees: Vec<Worktree>,
    pub replaced: Vec<Worktree>,
    pub onto: Snapshot,
    pub files: Snapshot,
    conflicts: Vec<Name>,
}

impl Combination {
    /// The top of the tree that it lands in.
    pub fn top(&self) -> &Path {
        self.parent.as_ref().map_or(&self.store.repository.top, |parent| &parent.fence.own)
    }
}

impl Changes {
    /// The ids of `params` are whole.
    pub async fn merge(
        self: &Arc<Self>,
        family: &Family,
        params: &Merge,
        bench: &Bench<'_>,
    ) -> Result<Merging> {
        let (session, room) = (family.session.id().clone(), room(&bench.settings.config));
        let done = |merged| Ok(Merging { merged, paths: Vec::new(), reconciler: None });
        if let Some(request) = params.request_id.clone() {
            let session = session.clone();
            let first = self.work(move |changes| changes.first_result(&session, &request));
            if let Some(merged) = first.await? {
                return done(merged);
            }
        }

        let mut outcome = Merged::default();
        let chosen = self.choose(family, &params.ids, &mut outcome)?;
        if outcome.reconciler_id.is_some() {
            return done(Merged { status: MergeStatus::Reconciling, ..outcome });
        }
        let replaced =
            chosen.iter().flat_map(|id| family.spec(id)).flat_map(|spec| &spec.reconciles);
        let all = Vec::from_iter(chosen.iter().chain(replaced).cloned());
        all.iter().try_for_each(|id| family.check_ended(id))?;
        // The snapshots must outlast the check.
        let (_claim, _in_use) = (self.claim(&all)?, self.in_use.read().await);
        let branch = params.branch.clone();
        let combined = self.work(move |changes| changes.combine(session, &chosen, branch, room));
        let Some(combination) = combined.await?.map(Arc::new) else { return done(outcome) };
        outcome.subagent_ids = combination.worktrees.iter().map(|w| w.id.clone()).collect();
        outcome.conflicts =
            combination.conflicts.iter().map(|name| shown(name, Path::new(""))).collect();

        let check = params.check.as_deref().filter(|check| !check.trim().is_empty());
        if !outcome.conflicts.is_empty() {
            outcome.status = MergeStatus::Conflict;
            outcome.notes.extend(params.branch.as_ref().map(|_| {
                "A branch starts from the last commit; work that builds on uncommitted edits needs \
                 those committed first."
                    .into()
            }));
            let specs = outcome.subagent_ids.iter().flat_map(|id| family.spec(id));
            let after = specs.map(|spec| (spec.id.clone(), spec.after.clone())).collect();
            let combination = combination.clone();
            outcome =
                self.work(move |_| conflicts::attribute(&combination, &after, outcome)).await?;
        } else if let Some(check) = check {
            let mut commands = setups(family, &outcome.subagent_ids);
            commands.push(check);
            let workspace = family.session.cwd();
            outcome.check_output = self.try_out(&combination, workspace, &commands, bench).await?;
            if outcome.check_output.is_some() {
                outcome.status = MergeStatus::CheckFailed;
            }
        }
        if outcome.status != MergeStatus::Nothing {
            let reconcile = params.reconcile == Some(true);
            let reconciler = reconcile.then(|| reconciler(family, &outcome, check)).transpose()?;
            return Ok(Merging { merged: outcome, paths: Vec::new(), reconciler });
        }

        let goals = outcome.subagent_ids.iter().flat_map(|id| family.spec(id));
        let goals = goals.flat_map(|spec| match spec.reconciles.is_empty() {
            true => vec![spec],
            false => spec.reconciles.iter().flat_map(|id| family.spec(id)).collect(),
        });
        let landing = Landing {
            branch: params.branch.clone(),
            request_id: params.request_id.clone(),
            notes: outcome.notes,
            message: message(&Vec::from_iter(goals.map(|spec| &*spec.goal))),
            user_home: bench.env.value("HOME").map(Into::into),
            was_checked: check.is_some(),
            room,
        };
        let top = combination.top().to_owned();
        let merged = self.work(move |changes| changes.land(&combination, landing)).await?;
        self.tidy_later(room);
        let files = merged.files.iter().filter(|_| merged.branch.is_none());
        let paths = files.flat_map(|file| file.from.iter().chain([&file.path]));
        let paths = paths.map(|path| top.join(path).display().to_string()).collect();
        Ok(Merging { merged, paths, reconciler: None })
    }

    /// A subagent that is named is taken however it ended; of a delegation, only what succeeded.
    fn choose(
        &self,
        family: &Family,
        ids: &[String],
        outcome: &mut Merged,
    ) -> Result<Vec<AgentId>> {
        let (session, mut chosen) = (family.session.id(), Vec::new());
        let is_open = |id: &AgentId| self.is_unmerged(session, id);
        for id in ids {
            family.worktrees(std::slice::from_ref(id))?;
            let members = self.members(family, id)?;
            for Spec { id, .. } in family.nested().filter(|_| id == session.as_str()) {
                if is_open(id)? && !members.iter().any(|member| member.id == *id) {
                    outcome.notes.push(format!(
                        "{id} was left out, as its worktree lies within another; name it to merge it."
                    ));
                }
            }
            for spec in members.into_iter().filter(|spec| spec.worktree) {
                let (named, reconciles) = (spec.id.as_str() == id, !spec.reconciles.is_empty());
                if reconciles && id == session.as_str() {
                    continue;
                }
                family.check_ended(&spec.id)?;
                if family.has_succeeded(&spec.id) || (named && !reconciles) {
                    chosen.push(spec.id.clone());
                } else if is_open(&spec.id)? {
                    let (id, status) = (&spec.id, family.state(&spec.id)?.status);
                    let advice =
                        if reconciles { "resume or discard it" } else { "name it to merge it" };
                    outcome.notes.push(format!(
                        "{id} was left out, as it did not succeed ({status}); {advice}."
                    ));
                }
            }
        }
        let settled = self.settle(family, &chosen, true)?;
        let is_live = |id: &&AgentId| family.state(id).is_ok_and(|state| state.is_live());
        let mut reconcilers = family.reconcilers().map(|spec| &spec.id);
        outcome.reconciler_id =
            reconcilers.rfind(|id| is_live(id) && settled.contains(id)).cloned();
        Ok(settled)
    }

    /// The unmerged ones of `chosen` and of their predecessors, with each reconciler that has
    /// succeeded, or `also_live` is at work, in the place of those that it reconciles.
    pub(super) fn settle(
        &self,
        family: &Family,
        chosen: &[AgentId],
        also_live: bool,
    ) -> Result<Vec<AgentId>> {
        let is_open = |id: &AgentId| self.is_unmerged(family.session.id(), id);
        let mut settled = Vec::new();
        for id in family.with_predecessors(chosen) {
            settled.extend(is_open(&id)?.then_some(id));
        }
        // The latest first, and again, since one may reconcile the work of another.
        while let Some(spec) = family.reconcilers().rev().find(|spec| {
            let live = also_live && family.state(&spec.id).is_ok_and(|state| state.is_live());
            spec.reconciles.iter().all(|id| settled.contains(id))
                && (live || (family.has_succeeded(&spec.id) && is_open(&spec.id).unwrap_or(false)))
        }) {
            settled.retain(|id| !spec.reconciles.contains(id) && *id != spec.id);
            settled.insert(0, spec.id.clone());
        }
        Ok(settled)
    }

    pub(super) fn is_unmerged(&self, session: &SessionId, id: &AgentId) -> Result<bool> {
        Ok(self.worktree(session, id)?.is_some_and(|worktree| !worktree.merged))
    }

    fn combine(
        &self,
        session: SessionId,
        ids: &[AgentId],
        branch: Option<String>,
        room: u64,
    ) -> Result<Option<Combination>> {
        let worktrees = self.unmerged(&session, ids, room)?;
        worktrees.iter().try_for_each(Worktree::check_whole)?;
        let Some(first) = worktrees.first() else { return Ok(None) };
        let (store, parent) =
            (self.store(&first.repository)?, self.parent(&session, &first.within)?);
        for other in &worktrees {
            let same = self.parent(&session, &other.within)?.map(|w| w.id)
                == parent.as_ref().map(|w| w.id.clone());
            ensure!(
                same,
                "{} and {} land in different trees; merge them one by one",
                first.id,
                other.id
            );
        }
        let mut onto = match (&branch, &parent) {
            (Some(name), _) => {
                store
                    .repository
                    .check_new_branch(name)
                    .map_err(|error| Error::invalid(format!("{error:#}")))?;
                let tree = match store.repository.head()? {
                    Some(head) => store.tree_of(&head)?,
                    None => store.git()?.args(["mktree"]).line()?,
                };
                Snapshot { tree, ..Snapshot::default() }
            }
            (None, Some(parent)) => store.snapshot(&parent.site(), room)?,
            (None, None) => store.snapshot(&store.project(), room)?,
        };
        // A file in the way of one of these is refused by name when the plan is made.
        onto.left_out.clear();
        let (files, conflicts) = combine_all(&store, &onto, &worktrees)?;
        let (mut replaced, mut open) =
            (Vec::new(), Vec::from_iter(worktrees.iter().flat_map(|w| w.replaces.clone())));
        while let Some((id, then)) = open.pop() {
            // One that has gone on since has work that nobody reconciled, and stays.
            for worktree in
                self.unmerged(&session, &[id], room)?.into_iter().filter(|w| w.result == then)
            {
                worktree.check_whole()?;
                open.extend(worktree.replaces.clone());
                replaced.push(worktree);
            }
        }
        Ok(Some(Combination {
            session,
            store,
            parent,
            worktrees,
            replaced,
            onto,
            files,
            conflicts,
        }))
    }
}
