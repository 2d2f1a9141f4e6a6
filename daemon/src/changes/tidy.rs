//! Keeping what is stored within its size, and dropping what nobody can ask for any more.

use std::fs;
use std::sync::Arc;

use anyhow::Result;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::Discarded;

use super::worktrees::Worktree;
use super::{Changes, Family, SCRATCH, STATES, STORES, check, disk, refusal};
use crate::sync::lock;
use crate::worktree::WORKTREES;

impl Changes {
    /// Removes worktrees with all that is in them. `by` is the agent that asks, or none for a person.
    pub async fn discard(
        self: &Arc<Self>,
        family: &Family,
        ids: &[String],
        by: Option<&AgentId>,
    ) -> Result<Discarded> {
        let chosen = family.worktrees(ids)?;
        for id in &chosen {
            family.check_ended(id)?;
            if by.is_some() && family.spec(id)?.spawned_by_person {
                return Err(refusal(format!("a person started {id}, so only they may discard it")));
            }
        }
        let (session, claim) = (family.session.id().clone(), self.claim(&chosen)?);
        self.work(move |changes| {
            let (_claim, mut discarded) = (claim, Vec::new());
            for id in chosen {
                if let Some(worktree) = changes.worktree(&session, &id)?.filter(|w| !w.merged) {
                    changes.remove(&worktree)?;
                    discarded.push(id);
                }
            }
            Ok(Discarded { discarded })
        })
        .await
    }

    /// Whose worktrees are not merged, whether or not there is work in them.
    pub async fn open_worktrees(self: &Arc<Self>, session: &SessionId) -> Result<Vec<AgentId>> {
        let session = session.clone();
        self.work(move |changes| {
            let open = changes.worktrees(&session)?.into_iter().filter(|worktree| !worktree.merged);
            Ok(open.map(|worktree| worktree.id).collect())
        })
        .await
    }

    /// Fails if deleting the session would lose work.
    pub async fn check_all_merged(self: &Arc<Self>, session: &SessionId) -> Result<()> {
        let session = session.clone();
        self.work(move |changes| {
            for worktree in changes.worktrees(&session)?.into_iter().filter(|w| !w.merged) {
                let id = worktree.id.clone();
                if !changes.refresh(worktree, u64::MAX).is_ok_and(|now| !now.has_changes()) {
                    return Err(refusal(format!(
                        "session {session} has unmerged work, in the worktree of {id}; `hermes \
                         merge {session}` lands it, and `hermes discard {session}` drops it"
                    )));
                }
            }
            Ok(())
        })
        .await
    }

    /// For a session that has been deleted.
    pub async fn forget(self: &Arc<Self>, session: &SessionId) {
        let session = session.clone();
        let forgotten = self.work(move |changes| {
            changes
                .worktrees(&session)?
                .iter()
                .try_for_each(|worktree| changes.remove(worktree))?;
            let _ = fs::remove_dir(changes.folder(STATES).join(session.as_str()));
            disk::remove_tree(&changes.receipts(&session))?;
            let mut own = changes.labels().into_iter().filter(|label| label.session == session);
            own.try_for_each(|label| disk::remove_tree(&label.folder))
        });
        if let Err(error) = forgotten.await {
            tracing::warn!("{error:#}");
        }
    }

    /// For a session that has no work now.
    pub fn rest(&self, session: &SessionId) {
        self.siblings.forget(session);
        lock(&self.starts).retain(|key, _| !key.starts_with(session.as_str()));
    }

    pub(super) fn remove_leftovers(&self) {
        let _ = disk::remove_tree(&self.folder(SCRATCH));
        let trials = disk::names(&self.home.join(WORKTREES));
        for name in trials.iter().filter(|name| name.starts_with(check::TRIAL)) {
            let _ = disk::remove_tree(&self.home.join(WORKTREES).join(name));
        }
    }

    /// Records get half of `room`, and the stores the other half.
    pub(super) fn tidy_later(self: &Arc<Self>, room: u64) {
        let changes = self.clone();
        tokio::task::spawn_blocking(move || {
            let tidied = changes.drop_old_records(room / 2).and_then(|()| changes.shrink(room / 2));
            tidied.unwrap_or_else(|error| tracing::warn!("cannot tidy up: {error:#}"));
        });
    }

    /// The newest stays, whatever its size.
    fn drop_old_records(&self, room: u64) -> Result<()> {
        let (_alone, mut used) = (lock(&self.applying), 0);
        for (index, label) in self.labels().into_iter().enumerate() {
            used += label.size;
            if used > room && index > 0 {
                let record =
                    super::record::Kept::load(label.folder.clone()).map(|kept| kept.record);
                disk::remove_tree(&label.folder)?;
                // Their merge can no longer be undone.
                let record = record.unwrap_or_default();
                for id in record.lands {
                    let is_latest =
                        |w: &Worktree| record.runs.contains(&(id.clone(), w.earlier.len()));
                    let landed =
                        self.worktree(&label.session, &id)?.filter(|w| w.merged && is_latest(w));
                    landed.iter().try_for_each(|worktree| self.remove(worktree))?;
                }
            }
        }
        Ok(())
    }

    /// A store is only a cache, but for the trees that worktrees and open spans need.
    fn shrink(&self, room: u64) -> Result<()> {
        if disk::size(&self.folder(STORES)) <= room {
            return Ok(());
        }
        let Ok(_unused) = self.in_use.try_write() else { return Ok(()) };
        lock(&self.starts).clear();
        let mut needed =
            Vec::from_iter(self.saved_spans().into_iter().filter_map(|span| span.before));
        for session in disk::names(&self.folder(STATES)) {
            for Worktree { repository, base, result, replaces, earlier, .. } in
                self.worktrees(&session.into())?
            {
                let snapshots =
                    replaces.into_iter().map(|(_, result)| result).chain([base, result]);
                let snapshots =
                    snapshots.chain(earlier.into_iter().flat_map(|run| [run.base, run.result]));
                needed.extend(snapshots.map(|snapshot| (repository.clone(), snapshot)));
            }
        }
        for name in disk::names(&self.folder(STORES)) {
            let folder = self.folder(STORES).join(name);
            let here =
                needed.iter().filter(|(repository, _)| self.store_folder(repository) == folder);
            let trees = Vec::from_iter(here.map(|(_, snapshot)| &snapshot.tree));
            if trees.is_empty() {
                disk::remove_tree(&folder)?;
            } else {
                disk::remove_tree(&folder.join("indexes"))?;
                super::git::Git::new(&folder)?.args(["prune", "--expire=now"]).args(trees).run()?;
            }
        }
        Ok(())
    }
}
