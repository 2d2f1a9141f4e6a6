//! The last step of a merge: writing the combined work to the parent's files, or to a new branch.

use anyhow::{Context, Result, bail, ensure};
use hermes_proto::ids::{ChangeId, SessionId};
use hermes_proto::methods::{ChangeKind, MergeStatus, Merged};
use hermes_proto::text::one_line;

use super::branching::Receipt;
use super::disk::Name;
use super::merge::Combination;
use super::record::{Kept, Record};
use super::worktrees::Worktree;
use super::{Changes, listed, patch, refusal};

impl Changes {
    pub(super) fn land(&self, combination: &Combination, landing: Landing) -> Result<Merged> {
        let Combination { session, store, parent, onto, files, .. } = combination;
        let all = || combination.worktrees.iter().chain(&combination.replaced);
        for worktree in all() {
            let now = landing.was_checked.then(|| self.refresh(worktree.clone(), landing.room));
            let differs = |now: Worktree| now.result != worktree.result || !now.stranded.is_empty();
            if now.transpose()?.is_some_and(differs) {
                return Err(refusal(format!(
                    "the files of {} changed during the check; merge again",
                    worktree.id
                )));
            }
            self.save(worktree)?;
        }
        let fence = &all().next().context("a merge has a worktree")?.fence;
        let (top, workspace) = match parent {
            Some(Worktree { fence, .. }) => (fence.own.clone(), fence.own_workspace()),
            None => (fence.project.clone(), fence.workspace.clone()),
        };
        let (edits, hermes) = (store.compare(onto, files, &top)?, self.home.own_root());
        let paths = edits.iter().map(|edit| edit.path.clone());
        let in_home = Vec::from_iter(paths.filter(|path| path.0.starts_with(hermes.path())));
        if !in_home.is_empty() && !top.starts_with(hermes.path()) {
            bail!(
                "nothing was merged, since these would land in the Hermes home: {}; delete them in \
                 the worktree first",
                listed(&in_home, &top)
            );
        }
        let mut draft = self.draft()?;
        let lost = store.fetch(edits, &mut draft)?;
        if !lost.is_empty() {
            bail!(
                "nothing was merged, since these are over 64 MiB or lost: {}",
                listed(&lost, &top)
            );
        }
        let record = Record {
            id: ChangeId::random(),
            kind: ChangeKind::Merge,
            session: session.clone(),
            began: hermes_proto::now(),
            top: Name(top),
            workspace: Name(workspace),
            lands: all().map(|worktree| worktree.id.clone()).collect(),
            runs: all().flat_map(|w| w.open_runs().map(|(run, ..)| (w.id.clone(), run))).collect(),
            request_id: landing.request_id,
            merge_notes: landing.notes,
            ..Record::default()
        };
        let Some(name) = &landing.branch else {
            // The worktree that they land in may ignore them.
            if let Some(written) = parent.as_ref().map(|parent| self.written(&parent.fence)) {
                let mut added = draft.edits.iter().filter(|edit| edit.old.is_none());
                added.try_for_each(|edit| written.note(&edit.path.0))?;
            }
            return landed(&self.apply(draft, record)?);
        };

        let mut commit = store.git()?.args(["commit-tree", &files.tree]);
        if let Some([name, email]) = store.repository.identity(landing.user_home.as_deref()) {
            commit = commit.env("GIT_AUTHOR_NAME", &name).env("GIT_AUTHOR_EMAIL", &email);
            commit = commit.env("GIT_COMMITTER_NAME", name).env("GIT_COMMITTER_EMAIL", email);
        }
        let head = store.repository.head()?;
        let last = head.as_deref().map(|head| store.tree_of(head));
        ensure!(
            last.transpose()?.is_none_or(|tree| tree == onto.tree),
            "a commit was made meanwhile; merge again"
        );
        let commit = commit.args(head.into_iter().flat_map(|head| ["-p".into(), head]));
        let commit = String::from_utf8(commit.feed(landing.message.as_bytes())?)?.trim().to_owned();
        let packs = self.draft()?;
        store.pack(&[&commit], packs.folder())?;
        let merged = Merged {
            status: MergeStatus::Merged,
            files: patch::files(draft.folder(), &draft.edits, &record.top.0)?,
            subagent_ids: record.lands.clone(),
            branch: Some(name.clone()),
            commit: Some(commit.clone()),
            notes: record.merge_notes.clone(),
            ..Merged::default()
        };
        let (Record { id, session, request_id, .. }, repository) =
            (record, store.repository.clone());
        let receipt = Receipt { id, session, repository, request_id, merged };
        self.branch(&receipt, || store.repository.add_branch(name, &commit, packs.folder()))?;
        Ok(receipt.merged)
    }

    /// What a merge answered when this request first landed.
    pub(super) fn first_result(
        &self,
        session: &SessionId,
        request: &str,
    ) -> Result<Option<Merged>> {
        let same = |kept: &Kept| kept.record.answers(ChangeKind::Merge, Some(request));
        match self.records(session).into_iter().find(same) {
            Some(kept) => landed(&kept).map(Some),
            None => Ok(self.branched(session, request)),
        }
    }
}

pub struct Landing {
    pub branch: Option<String>,
    pub request_id: Option<String>,
    pub notes: Vec<String>,
    pub message: String,
    pub user_home: Option<String>,
    pub was_checked: bool,
    pub room: u64,
}

fn landed(Kept { folder, record }: &Kept) -> Result<Merged> {
    Ok(Merged {
        status: MergeStatus::Merged,
        change_id: Some(record.id.clone()),
        subagent_ids: record.lands.clone(),
        files: patch::files(folder, &record.edits, &record.top.0)?,
        notes: record.merge_notes.clone(),
        ..Merged::default()
    })
}

pub fn message(goals: &[&str]) -> String {
    let subject = one_line(goals.first().unwrap_or(&"Merge"), 72);
    let list = goals.iter().map(|goal| format!("- {}\n", one_line(goal, 500)));
    let text = match goals {
        [goal] if subject == one_line(goal, usize::MAX) => format!("{subject}\n"),
        _ => format!("{subject}\n\n{}", String::from_iter(list)),
    };
    text.replace('\0', "")
}
