//! A merge whose outcome is a new branch, and which leaves the user's files alone.

use anyhow::{Result, ensure};
use hermes_proto::error::Error;
use hermes_proto::ids::ChangeId;
use hermes_proto::methods::{MergeStatus, Merged};

use super::commits::{self, CleanedWork};
use super::land::MergeInputs;
use super::receipts::BranchReceipt;
use super::temporary::TemporaryWorktree;
use super::{MergeJob, MergeOutcome};
use crate::edit::BlobFolder;
use crate::worktrees::{Converters, FileTree, TemporaryRepository, Worktree};
use crate::{disk, patch};

impl MergeJob {
    pub(super) fn to_branch(
        &self,
        work: &MergeInputs,
        converters: &Converters<'_>,
        name: &str,
        outcome: &mut MergeOutcome,
    ) -> Result<()> {
        let (store, worktrees) = (&work.target.store, &self.merges.worktrees);
        let extends = self.params.extend_branch == Some(true);
        let tip = store.repository.branch_tip(name, extends);
        let tip = tip.map_err(|error| Error::invalid(format!("{error:#}")))?;
        let head = tip.clone().or(store.repository.head()?);
        let onto = FileTree { tree: store.tree_of(head.as_deref())?, ..FileTree::default() };
        let cleaned = work.taken.iter().map(|worktree| {
            CleanedWork::of(converters, worktree, worktrees.git_dir_of(worktree), &onto.tree)
        });
        let cleaned = cleaned.collect::<Result<Vec<_>>>()?;
        let views = Vec::from_iter(cleaned.iter().map(|work| work.worktree.clone()));
        let combine = |onto: &FileTree, some: &[Worktree]| commits::combine(converters, onto, some);
        if self.combined(work, &onto, &views, &combine, outcome)?.is_none() {
            let note = "A branch starts from the last commit; work that builds on uncommitted edits needs those committed first.";
            outcome.merged.notes.push(note.into());
            return Ok(());
        }
        for Worktree { id, bounds, .. } in work.taken.iter().filter(|_| tip.is_none()) {
            let inherited = bounds.start.inherited.iter().map(|(earlier, _)| earlier);
            for earlier in inherited.filter(|earlier| !work.all().any(|it| it.id == **earlier)) {
                outcome.merged.notes.push(format!(
                    "{id} started from the work of {earlier}, which this branch has only if your last commit does."
                ));
            }
        }
        let commit = commits::build(
            converters,
            head.as_deref(),
            &cleaned,
            (&self.family, self.params.message.as_deref()),
            &mut outcome.merged.notes,
        )?;
        let lfs_sources = work.taken.iter().filter_map(|worktree| worktrees.git_dir_of(worktree));
        let lfs_sources = Vec::from_iter(lfs_sources.chain(converters.backend_git_dir()));
        if let Some(commands) = self.check_commands(work) {
            let mut temporary =
                TemporaryWorktree::new(&self.context, &work.target, &work.target.files)?;
            for source in &lfs_sources {
                // Most repositories have no LFS objects.
                let _ = disk::copy(
                    &source.join("lfs/objects"),
                    &temporary.top().join(".git/lfs/objects"),
                );
            }
            for arguments in
                [&["checkout", "-q", "--force", "--detach", &commit][..], &["clean", "-qfd"]]
            {
                let output = temporary.git(arguments, &[])?;
                ensure!(
                    output.code == 0,
                    "cannot check out the branch for its check: {}",
                    output.stderr_summary
                );
            }
            if !self.passes(&mut temporary, work, &commands, outcome)? {
                return Ok(());
            }
        }
        let (top, files) = (
            &store.repository.top,
            FileTree { tree: store.tree_of(Some(&commit))?, ..FileTree::default() },
        );
        let blobs = BlobFolder(self.merges.layout.temporary_folder()?);
        let edits = store.fetch(store.compare(&onto, &files, top)?, &blobs)?.0;
        let packs = self.merges.layout.temporary_folder()?;
        store.pack(
            &String::from_iter(
                [format!("{commit}\n")].into_iter().chain(head.map(|head| format!("^{head}\n"))),
            ),
            packs.path(),
        )?;
        let merged = Merged {
            status: MergeStatus::Merged,
            files: patch::files(&blobs, &edits, top)?,
            subagent_ids: work.all().map(|worktree| worktree.id.clone()).collect(),
            branch: Some(name.into()),
            commit: Some(commit.clone()),
            notes: std::mem::take(&mut outcome.merged.notes),
            ..Merged::default()
        };
        let receipt = BranchReceipt {
            id: ChangeId::random(),
            session: self.context.session.clone(),
            repository: store.repository.clone(),
            request_id: self.params.request_id.clone(),
            runs: self.save_results(work)?,
            merged,
        };
        outcome.merged = self.merges.receipts.add_branch(receipt, || {
            lfs_sources.iter().try_for_each(|source| store.repository.add_lfs_objects(source))?;
            store.repository.add_branch(name, (tip.as_deref(), &commit), packs.path())
        })?;
        Ok(())
    }
}
