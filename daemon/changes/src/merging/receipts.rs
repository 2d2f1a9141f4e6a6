//! Putting a merge's commits on a new branch, atomically across a crash, and remembering the
//! answer.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use hermes_proto::ids::{AgentId, ChangeId, SessionId};
use hermes_proto::methods::Merged;
use hermes_sys::sync::lock;
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::layout::StorageLayout;
use crate::repository::Repository;
use crate::worktrees::Worktrees;

const PENDING: &str = "branching";
const FINISHED: &str = "receipts";

/// The saved records of merges to a branch.
pub struct BranchReceipts {
    layout: StorageLayout,
    worktrees: Arc<Worktrees>,
    /// Branches are made one at a time, since two at once could both find a name free, and would
    /// share a temporary file.
    branching: Mutex<()>,
}

/// The record of a merge to a branch, which has no entry in the undo log. A stored format: a new
/// field needs a default.
#[derive(Serialize, Deserialize)]
pub struct BranchReceipt {
    pub id: ChangeId,
    pub session: SessionId,
    pub repository: Repository,
    pub request_id: Option<String>,
    /// Format 1 has none, and meant the present run of each subagent.
    #[serde(default)]
    pub runs: Vec<(AgentId, usize)>,
    pub merged: Merged,
}

impl BranchReceipts {
    pub fn new(layout: StorageLayout, worktrees: Arc<Worktrees>) -> Self {
        Self { layout, worktrees, branching: Mutex::default() }
    }

    /// The receipt is written first, so that the next start finds a branch that was cut off.
    pub fn add_branch(
        &self,
        mut receipt: BranchReceipt,
        add: impl FnOnce() -> Result<()>,
    ) -> Result<Merged> {
        let _guard = lock(&self.branching);
        let pending = self.layout.join(PENDING).join(format!("{}.json", receipt.id));
        disk::save(&pending, &receipt)?;
        let added = add();
        added.and(self.finalize(&pending, &mut receipt)).map(|()| receipt.merged)
    }

    pub fn finish_pending(&self) {
        for (pending, mut receipt) in all_in(&self.layout.join(PENDING)) {
            if let Err(error) = self.finalize(&pending, &mut receipt) {
                tracing::warn!("cannot finish the merge {}: {error:#}", receipt.id);
            }
        }
    }

    pub fn answer(&self, session: &SessionId, request: &str) -> Option<Merged> {
        let mut receipts = all_in(&self.folder(session)).into_iter().map(|(_, receipt)| receipt);
        receipts.find(|it| it.request_id.as_deref() == Some(request)).map(|it| it.merged)
    }

    pub fn forget(&self, session: &SessionId) -> Result<()> {
        disk::remove_tree(&self.folder(session))
    }

    fn folder(&self, session: &SessionId) -> PathBuf {
        self.layout.join(FINISHED).join(session.as_str())
    }

    /// A receipt is tried only once: by a later start, the branch may be gone or its name
    /// another's.
    fn finalize(&self, pending: &Path, receipt: &mut BranchReceipt) -> Result<()> {
        let finished = self.finish_if_made(receipt);
        disk::remove(pending)?;
        disk::OpenFolder::open(&self.layout.join(PENDING))?.sync()?;
        finished
    }

    fn finish_if_made(&self, receipt: &mut BranchReceipt) -> Result<()> {
        let BranchReceipt { session, repository, merged, runs, .. } = receipt;
        let branch = format!("refs/heads/{}", merged.branch.as_deref().unwrap_or_default());
        if repository.resolve(&branch)? != merged.commit {
            return Ok(());
        }
        if runs.is_empty() {
            for id in &merged.subagent_ids {
                runs.extend(self.worktrees.get(session, id)?.map(|it| (it.id, it.earlier.len())));
            }
        }
        let notes = self.worktrees.retire_merged(session, runs, merged.commit.as_deref())?;
        merged.notes.extend(notes);
        disk::save(&self.folder(&receipt.session).join(format!("{}.json", receipt.id)), receipt)
    }
}

fn all_in(folder: &Path) -> Vec<(PathBuf, BranchReceipt)> {
    let load = |file: PathBuf| disk::load(&file).ok()?.map(|receipt| (file, receipt));
    let names = disk::names(folder).into_iter().filter(|name| name.ends_with(".json"));
    names.map(|name| folder.join(name)).filter_map(load).collect()
}
