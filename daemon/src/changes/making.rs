//! Giving a subagent a worktree: whether it can have one, and which files it starts with.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hermes_proto::config::Config;
use hermes_proto::error::Error;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::subagent::Task;

use super::git::Git;
use super::repository::Repository;
use super::store::{Site, Snapshot, Store};
use super::worktrees::{Worktree, combine_all};
use super::{Changes, listed};
use crate::sync::lock;
use crate::worktree::Fence;

/// What a worktree is to start from.
#[derive(Clone, Default)]
pub struct Wish {
    pub id: AgentId,
    pub session: SessionId,
    /// The session's directory.
    pub workspace: PathBuf,
    pub within: Vec<AgentId>,
    /// Those whose work it starts with, the earliest first.
    pub sources: Vec<AgentId>,
    /// It takes their place, conflicts and all.
    pub reconciles: bool,
    /// Wishes with one key share one snapshot of the parent's files.
    pub shared: Option<String>,
    pub room: u64,
}

impl Changes {
    /// Fails if a task asks for a worktree that it cannot have.
    pub fn check_tasks(&self, tasks: &[Task], workspace: &Path, config: &Config) -> Result<()> {
        let Some(index) = tasks.iter().position(|task| task.worktree == Some(true)) else {
            return Ok(());
        };
        let possible = || {
            let terminal = &config.terminal;
            let backend = &terminal.backend;
            ensure!(
                terminal.works_in_host_folder(),
                "the `{backend}` backend has no worktrees; use local or sandbox"
            );
            let fence = Fence::around(&self.home, workspace)?;
            let repository =
                self.check_repository(fence.as_ref().map_or(workspace, |fence| &fence.workspace))?;
            Git::new(&repository.git_dir).map(drop)
        };
        let refuse = |cause| {
            Error::invalid(format!("nothing was spawned: task {index}: worktree: {cause:#}"))
        };
        Ok(possible().map_err(refuse)?)
    }

    pub(super) fn check_repository(&self, workspace: &Path) -> Result<Repository> {
        Repository::around(&self.home, workspace)?.with_context(|| {
            format!("{} is not in a git repository; run `git init` there", workspace.display())
        })
    }

    /// Where the subagent works, if its worktree is ready.
    pub async fn entrance(&self, session: &SessionId, id: &AgentId) -> Result<Option<PathBuf>> {
        self.until_unclaimed(id).await;
        let found = self.worktree(session, id)?.filter(Worktree::is_there);
        Ok(found.map(|worktree| worktree.fence.own_workspace()))
    }

    /// Makes a worktree, or makes it anew for a subagent that goes on after a merge.
    pub async fn make(self: &Arc<Self>, mut wish: Wish) -> Result<PathBuf> {
        let claim = self.claim(std::slice::from_ref(&wish.id))?;
        let made = self.work(move |changes| {
            let _claim = claim;
            let repository = changes.check_repository(&wish.workspace)?;
            let store = changes.store(&repository)?;
            let earlier = changes.worktree(&wish.session, &wish.id)?;
            let mut sources = changes.unmerged(&wish.session, &wish.sources, wish.room)?;
            if let Some(first) = sources.first().filter(|_| wish.reconciles) {
                wish.within.clone_from(&first.within);
            }
            let parent = changes.parent(&wish.session, &wish.within)?;
            let site = parent.as_ref().map_or_else(|| store.project(), Worktree::site);
            let present = changes.parents_files(
                &store,
                &site,
                wish.shared.filter(|_| earlier.is_none()),
                wish.room,
            )?;

            let mut base = present.clone();
            if !wish.reconciles {
                let conflicts;
                (base, conflicts) = combine_all(&store, &present, &std::mem::take(&mut sources))?;
                ensure!(
                    conflicts.is_empty(),
                    "the work that it starts from conflicts in {}; land that with `hermes merge \
                     --reconcile`, and resume this subagent",
                    listed(&conflicts, Path::new(""))
                );
            }
            let runs = earlier.clone().map(Worktree::into_runs).unwrap_or_default();
            // Its own earlier work, if the merge of that was undone.
            let own = Vec::from_iter(earlier.filter(|earlier| !earlier.merged));
            let files = combine_all(&store, &base, if own.is_empty() { &sources } else { &own })?.0;
            let (fence, included) =
                changes.check_out(&store, &wish.id, &wish.workspace, &site, &base, &files)?;
            let worktree = Worktree {
                replaces: sources.into_iter().map(|source| (source.id, source.result)).collect(),
                id: wish.id,
                session: wish.session,
                within: wish.within,
                result: files,
                checked_out: true,
                merged: false,
                earlier: runs,
                stranded: Vec::new(),
                repository,
                fence,
                base,
                included,
            };
            changes.save(&worktree)?;
            Ok(worktree.fence.own_workspace())
        });
        made.await.context("cannot make its worktree")
    }

    fn parents_files(
        &self,
        store: &Store,
        site: &Site<'_>,
        key: Option<String>,
        room: u64,
    ) -> Result<Snapshot> {
        let Some(key) = key else { return store.snapshot(site, room) };
        let cell = lock(&self.starts).entry(key).or_default().clone();
        let mut shared = lock(&cell);
        match &*shared {
            Some(snapshot) => Ok(snapshot.clone()),
            None => Ok(shared.insert(store.snapshot(site, room)?).clone()),
        }
    }
}
