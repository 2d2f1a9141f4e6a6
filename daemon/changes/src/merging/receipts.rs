//! Putting a merge's commits on a new branch, whole across a crash, and remembering the answer.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use hermes_proto::ids::{AgentId, ChangeId, SessionId};
use hermes_proto::methods::Merged;
use hermes_sys::sync::lock;
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::layout::Layout;
use crate::repository::Repository;
use crate::worktrees::Worktrees;

const PENDING: &str = "branching";
const KEPT: &str = "receipts";

pub struct Receipts {
    layout: Layout,
    worktrees: Arc<Worktrees>,
    /// Two at once could both find a name free, and would share a temporary file.
    branching: Mutex<()>,
}

/// Stands in for the change that a merge to the files logs. A stored format: a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub id: ChangeId,
    pub session: SessionId,
    pub repository: Repository,
    pub request_id: Option<String>,
    /// Format 1 has none, and meant the present run of each subagent.
    #[serde(default)]
    pub runs: Vec<(AgentId, usize)>,
    pub merged: Merged,
}

impl Receipts {
    pub fn new(layout: Layout, worktrees: Arc<Worktrees>) -> Self {
        Self { layout, worktrees, branching: Mutex::default() }
    }

    /// The receipt is written first, so that the next start finds a branch that was cut off.
    pub fn add_branch(
        &self,
        mut receipt: Receipt,
        add: impl FnOnce() -> Result<()>,
    ) -> Result<Merged> {
        let _alone = lock(&self.branching);
        let pending = self.layout.join(PENDING).join(format!("{}.json", receipt.id));
        disk::save(&pending, &receipt)?;
        let added = add();
        added.and(self.settle(&pending, &mut receipt)).map(|()| receipt.merged)
    }

    pub fn finish_pending(&self) {
        for (pending, mut receipt) in all_in(&self.layout.join(PENDING)) {
            if let Err(error) = self.settle(&pending, &mut receipt) {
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
        self.layout.join(KEPT).join(session.as_str())
    }

    /// It is tried once: by a later start, the branch may be gone or its name another's.
    fn settle(&self, pending: &Path, receipt: &mut Receipt) -> Result<()> {
        let finished = self.finish_if_made(receipt);
        disk::remove(pending)?;
        disk::Folder::open(&self.layout.join(PENDING))?.sync()?;
        finished
    }

    fn finish_if_made(&self, receipt: &mut Receipt) -> Result<()> {
        let Receipt { session, repository, merged, runs, .. } = receipt;
        let branch = format!("refs/heads/{}", merged.branch.as_deref().unwrap_or_default());
        if repository.resolve(&branch)? != merged.commit {
            return Ok(());
        }
        if runs.is_empty() {
            for id in &merged.subagent_ids {
                runs.extend(self.worktrees.get(session, id)?.map(|it| (it.id, it.earlier.len())));
            }
        }
        merged.notes.extend(self.worktrees.put_away(session, runs)?);
        disk::save(&self.folder(&receipt.session).join(format!("{}.json", receipt.id)), receipt)
    }
}

fn all_in(folder: &Path) -> Vec<(PathBuf, Receipt)> {
    let load = |file: PathBuf| disk::load(&file).ok()?.map(|receipt| (file, receipt));
    let names = disk::names(folder).into_iter().filter(|name| name.ends_with(".json"));
    names.map(|name| folder.join(name)).filter_map(load).collect()
}
