//! Landing the work of worktrees, in the files of their parent or on a new branch.

mod branch;
mod commits;
mod conflicts;
mod land;
mod receipts;
mod reconcile;
mod selection;
mod temporary;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use futures_util::future::{BoxFuture, Shared};
use hermes_journal::Journal;
use hermes_proto::error::Error;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{Merge, Merged};
use hermes_proto::subagent::Task;
use hermes_sys::sync::lock;
use tokio_util::sync::CancellationToken;

use self::receipts::BranchReceipts;
pub use self::selection::resolve_reconcilers;
pub use self::temporary::CheckEnv;
use super::layout::StorageLayout;
use super::undo::UndoLog;
use super::worktrees::{
    FileTree, GitSettings, GitUser, TreeStore, WorkingTree, Worktree, WorktreeLock, Worktrees,
};
use super::{EditAuthor, SessionAgents};

type PendingMerge = Shared<BoxFuture<'static, Result<Merged, Error>>>;

/// The merges that are running, and what they share.
pub struct Merges {
    layout: StorageLayout,
    worktrees: Arc<Worktrees>,
    undo: Arc<UndoLog>,
    pub receipts: BranchReceipts,
    /// The merges that people wait for, by their `request_id`.
    pub requests: Mutex<HashMap<String, PendingMerge>>,
    running: Mutex<Vec<Arc<RunningMerge>>>,
}

/// What a stop needs to know of a merge.
struct RunningMerge {
    session: SessionId,
    subagents: Vec<AgentId>,
    cancel: CancellationToken,
    ended: CancellationToken,
}

/// A merge that is ready to run. Until it is dropped, its worktrees are locked and a stop reaches
/// it.
pub struct MergeJob {
    merges: Arc<Merges>,
    running: Arc<RunningMerge>,
    family: SessionAgents,
    params: Merge,
    context: CheckEnv,
    /// The agent that asks for it, if its edits are recorded.
    author: Option<EditAuthor>,
    chosen: Vec<AgentId>,
    outcome: Merged,
    lock: Option<WorktreeLock>,
}

/// The result of a merge, and what its caller has to do next.
pub struct MergeOutcome {
    pub merged: Merged,
    /// The absolute paths of the files that it changed.
    pub paths: BTreeSet<PathBuf>,
    /// A subagent that the caller is to spawn. Once it has succeeded, the same merge takes its
    /// work.
    pub reconciler: Option<Task>,
}

/// The working tree that some worktrees land in.
pub struct MergeTarget {
    pub store: Arc<TreeStore>,
    pub user: GitUser,
    pub settings: GitSettings,
    pub working: WorkingTree,
    /// The session's directory in it.
    pub workspace: PathBuf,
    /// These were its files when the merge began.
    pub files: FileTree,
}

impl Merges {
    pub fn new(layout: &StorageLayout, worktrees: Arc<Worktrees>, undo: Arc<UndoLog>) -> Self {
        let receipts = BranchReceipts::new(layout.clone(), worktrees.clone());
        Self {
            layout: layout.clone(),
            worktrees,
            undo,
            receipts,
            requests: Mutex::default(),
            running: Mutex::default(),
        }
    }

    /// Waits until no other merge, discard or resume has the worktrees. The ids in `params` are
    /// full ids.
    pub async fn begin(
        self: &Arc<Self>,
        journal: &Journal,
        params: Merge,
        mut context: CheckEnv,
        author: Option<EditAuthor>,
    ) -> Result<MergeJob> {
        context.cancel = context.cancel.child_token();
        let family = SessionAgents::of(journal, &context.session).await?;
        let running = Arc::new(RunningMerge {
            session: context.session.clone(),
            subagents: family.with_predecessors(&family.worktrees(&params.ids)?),
            cancel: context.cancel.clone(),
            ended: CancellationToken::new(),
        });
        lock(&self.running).push(running.clone());
        let (chosen, outcome) = Default::default();
        let mut job = MergeJob {
            merges: self.clone(),
            running,
            family,
            params,
            context,
            author,
            chosen,
            outcome,
            lock: None,
        };
        loop {
            job.outcome = Merged::default();
            let needed;
            (job.chosen, needed) =
                selection::choose(&self.worktrees, &job.family, &job.params.ids, &mut job.outcome)?;
            if needed.is_empty()
                || job.lock.as_ref().is_some_and(|lock| needed.is_subset(&lock.ids))
            {
                return Ok(job);
            }
            job.lock = None;
            job.lock =
                job.context.cancel.run_until_cancelled(self.worktrees.locks.acquire(needed)).await;
            job.context.check_not_stopped()?;
            // One of them may have been resumed, merged or discarded meanwhile.
            job.family = SessionAgents::of(journal, &job.context.session).await?;
        }
    }

    /// Ends the merges that `wanted` picks by their session and a subagent, and waits until they
    /// are over. Returns the subagents that they were merging.
    pub async fn stop(&self, wanted: impl Fn(&SessionId, &AgentId) -> bool) -> Vec<AgentId> {
        let mut stopped = lock(&self.running).clone();
        stopped.retain(|merge| merge.subagents.iter().any(|id| wanted(&merge.session, id)));
        stopped.iter().for_each(|merge| merge.cancel.cancel());
        for merge in &stopped {
            merge.ended.cancelled().await;
        }
        stopped.iter().flat_map(|merge| merge.subagents.clone()).collect()
    }
}

impl MergeTarget {
    /// `user` is the one who merges, if that is known.
    pub fn of(
        worktrees: &Worktrees,
        all: &[Worktree],
        user: Option<GitUser>,
        size_limit: u64,
    ) -> Result<Self> {
        let first = &all[0];
        let parent = worktrees.parent(&first.session, &first.within)?;
        for other in all {
            let others = worktrees.parent(&other.session, &other.within)?;
            let is_same = others.map(|w| w.id) == parent.as_ref().map(|w| w.id.clone());
            ensure!(
                is_same,
                "{} and {} land in different trees; merge them one by one",
                first.id,
                other.id
            );
        }
        let (store, user) =
            (worktrees.store(&first.repository)?, user.unwrap_or_else(|| first.user.clone()));
        let settings = GitSettings::read(&first.repository, &user)?;
        let (working, workspace) = match &parent {
            Some(parent) => (parent.working_tree(), parent.bounds.own_workspace()),
            None => (store.project(settings.excludes.clone()), first.bounds.workspace.clone()),
        };
        let mut files = store.capture(&working, size_limit)?;
        // A file that is left out only for lack of room may be one that the work changes.
        if all
            .iter()
            .any(|worktree| files.left_out.difference(&worktree.base.left_out).next().is_some())
        {
            files = store.capture(&working, u64::MAX)?;
        }
        Ok(Self { store, user, settings, working, workspace, files })
    }
}

impl Drop for MergeJob {
    fn drop(&mut self) {
        self.lock = None;
        lock(&self.merges.running).retain(|other| !Arc::ptr_eq(other, &self.running));
        self.running.ended.cancel();
    }
}
