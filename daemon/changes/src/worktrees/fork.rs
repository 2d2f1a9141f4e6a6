//! Giving the fork of a session that works in a worktree a copy of that worktree.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_home::worktree::BOUNDS_FILE;
use hermes_proto::ids::SessionId;

use super::{CheckoutSpec, FileTree, GitSettings, Worktree, Worktrees};
use crate::disk;

impl Worktrees {
    /// Returns the tops of the source's worktree and of the copy. The copy has the same base, so a
    /// merge of it brings the work of both. It may be called again after a crash.
    pub fn copy_to_fork(&self, source: &SessionId, fork: &SessionId) -> Result<(PathBuf, PathBuf)> {
        let (id, _locked) = (fork.root(), self.locks.acquire_blocking([source.root()])?);
        let found = self.get(source, &source.root())?.filter(Worktree::is_present);
        let old = self.refresh(found.context("its worktree has just been merged or discarded")?)?;
        old.check_mergeable()?;
        self.forget(fork)?;
        if self.layout.worktree(&id).exists() {
            disk::remove_tree(&self.layout.worktree(&id))?;
        }
        let (store, parent) = (self.store(&old.repository)?, old.working_tree());
        let files =
            FileTree { left_out: old.large_files.keys().cloned().collect(), ..old.result.clone() };
        let mut start = old.bounds.start.clone();
        if let Some(commit) = &start.commit
            && !old.repository.has_commit(commit)?
        {
            start.commit = old.repository.head()?;
        }
        let mut checkout = store.check_out(CheckoutSpec {
            id: &id,
            user: &old.user,
            settings: &GitSettings::read(&old.repository, &old.user)?,
            workspace: &old.bounds.workspace,
            parent: &parent,
            files: &files,
            start,
        })?;
        checkout.move_into_place()?;
        // The conversation that it continues names the source's folder.
        checkout.bounds.former =
            [&old.bounds.former[..], std::slice::from_ref(&old.bounds.own)].concat();
        let copied = match old.bounds.mounted {
            true => store.share_ignored(&parent, &files, &mut checkout.bounds, old.user.trust)?,
            false => Default::default(),
        };
        disk::save(&checkout.bounds.folder().join(BOUNDS_FILE), &checkout.bounds)?;
        let tops = (old.bounds.own.clone(), checkout.bounds.own.clone());
        self.save(&Worktree {
            id,
            session: fork.clone(),
            bounds: checkout.bounds,
            included: checkout.included,
            large_files: checkout.large_files,
            copied,
            earlier: old.earlier.iter().filter(|run| !run.merged).cloned().collect(),
            trashed_as: None,
            branch_commit: None,
            ..old
        })?;
        Ok(tops)
    }
}
