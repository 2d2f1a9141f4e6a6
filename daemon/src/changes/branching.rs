//! Putting a merge's commit on a new branch, whole across a crash, and remembering the answer.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hermes_proto::home::create_private_dir;
use hermes_proto::ids::{ChangeId, SessionId};
use hermes_proto::methods::Merged;
use serde::{Deserialize, Serialize};

use super::repository::Repository;
use super::{BRANCHING, Changes, RECEIPTS, disk};
use crate::sync::lock;

/// Stands in for the record that a merge to the files has. A stored format: a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub id: ChangeId,
    pub session: SessionId,
    pub repository: Repository,
    pub request_id: Option<String>,
    pub merged: Merged,
}

impl Changes {
    /// The receipt is written first, so that the next start finds a branch that was cut off.
    pub(super) fn branch(&self, receipt: &Receipt, add: impl FnOnce() -> Result<()>) -> Result<()> {
        // Two at once could both find a name free, and would share a temporary file.
        let _alone = lock(&self.applying);
        let pending = self.folder(BRANCHING).join(format!("{}.json", receipt.id));
        disk::save(&pending, receipt)?;
        let added = add();
        added.and(self.settle_branch(&pending, receipt))
    }

    pub(super) fn finish_branches(&self) {
        let shelf = self.folder(BRANCHING);
        for (pending, receipt) in all_in(&shelf) {
            if let Err(error) = self.settle_branch(&pending, &receipt) {
                tracing::warn!("cannot finish the merge {}: {error:#}", receipt.id);
            }
        }
    }

    pub(super) fn branched(&self, session: &SessionId, request: &str) -> Option<Merged> {
        let mut receipts = all_in(&self.receipts(session)).into_iter().map(|(_, receipt)| receipt);
        receipts.find(|it| it.request_id.as_deref() == Some(request)).map(|it| it.merged)
    }

    pub(super) fn receipts(&self, session: &SessionId) -> PathBuf {
        self.folder(RECEIPTS).join(session.as_str())
    }

    /// It is tried once: by a later start, a resumed subagent may have new work in its worktree.
    fn settle_branch(&self, pending: &Path, receipt: &Receipt) -> Result<()> {
        let finished = self.finish_if_made(pending, receipt);
        disk::remove(pending)?;
        disk::Folder::open(&self.folder(BRANCHING))?.sync()?;
        finished
    }

    fn finish_if_made(&self, pending: &Path, receipt: &Receipt) -> Result<()> {
        let Receipt { id, session, repository, merged, .. } = receipt;
        let branch = format!("refs/heads/{}", merged.branch.as_deref().unwrap_or_default());
        if repository.resolve(&branch)? != merged.commit {
            return Ok(());
        }
        let put_away = merged.subagent_ids.iter().try_for_each(|id| self.put_away(session, id));
        create_private_dir(&self.receipts(session))?;
        fs::rename(pending, self.receipts(session).join(format!("{id}.json")))?;
        disk::Folder::open(&self.receipts(session))?.sync()?;
        put_away
    }
}

fn all_in(folder: &Path) -> Vec<(PathBuf, Receipt)> {
    let load = |file: PathBuf| disk::load(&file).ok()?.map(|receipt| (file, receipt));
    let names = disk::names(folder).into_iter().filter(|name| name.ends_with(".json"));
    names.map(|name| folder.join(name)).filter_map(load).collect()
}
