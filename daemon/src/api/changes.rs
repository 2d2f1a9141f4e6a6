//! A person's commands on what agents have changed: diff, merge, discard and undo.

use std::time::Duration;

use futures_util::FutureExt;
use hermes_changes::{DiffOptions, MergeOutcome, SessionAgents};
use hermes_proto::error::Error;
use hermes_proto::history::NOTICE_TAG;
use hermes_proto::ids::{ChangeId, SessionId};
use hermes_proto::methods::*;
use hermes_sys::sync::lock;
use hermes_sys::tasks;

use super::Caller;
use super::board::Bypass;
use crate::session::OnSaveFailure::Refuse;
use crate::session::{ChangeReview, check_directory};

/// A merge that takes longer answers `running`, well within the time that a client waits.
const MERGE_ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

impl Caller {
    pub(super) async fn diff(&self, GetDiff { id, as_file, all }: GetDiff) -> Result<Diff, Error> {
        let (id, session) = self.change_or_work(id).await?;
        let (as_file, all) = (as_file == Some(true), all == Some(true));
        let options = DiffOptions { as_file, all, ..DiffOptions::default() };
        let mut diff = ChangeReview(self.services()).diff(&session, &id, options).await?;
        let patches = diff.parts.iter_mut().map(|part| &mut part.patch);
        self.mask_for_board(&session, patches.chain(&mut diff.notes).collect()).await?;
        Ok(diff)
    }

    pub(super) async fn merge(&self, params: Merge) -> Result<Merged, Error> {
        let (ids, session) = self.of_one_session(&params.ids).await?;
        if params.card.is_none() {
            self.refuse_for_card(&session, Bypass::Merge).await?;
        }
        let params = Merge { ids, ..params };
        let Some(request) = params.request_id.clone() else {
            return self.clone().merge_for_person(session, params).await;
        };
        let start = || {
            let task = tasks::spawn(self.clone().merge_for_person(session, params));
            task.map(|merged| merged.map_err(Error::internal)?).boxed().shared()
        };
        let merge = lock(&self.services().changes.merges.requests)
            .entry(request.clone())
            .or_insert_with(start)
            .clone();
        let Ok(merged) = tokio::time::timeout(MERGE_ANSWER_TIMEOUT, merge).await else {
            return Ok(Merged { status: MergeStatus::Running, ..Merged::default() });
        };
        lock(&self.services().changes.merges.requests).remove(&request);
        merged
    }

    async fn merge_for_person(self, session: SessionId, params: Merge) -> Result<Merged, Error> {
        let work = self.sessions().prepare(&session, params.env.clone(), None).await?;
        work.refuse_secret_in("check", params.check.as_deref().unwrap_or_default())?;
        let target = (&*work.folder, work.context());
        let merging = ChangeReview(self.services())
            .merge(&session, params.clone(), target, self.api.draining(), None)
            .await;
        // After `shutting_down`, the client sends the request again to the next daemon.
        let MergeOutcome { mut merged, reconciler, .. } = merging
            .map_err(|error| self.api.check_not_draining().err().unwrap_or_else(|| error.into()))?;
        if let Some(task) = reconciler {
            let Merge { env, request_id, .. } = params;
            let spawned = self.spawn(Spawn {
                session_id: session.clone(),
                tasks: vec![task],
                env,
                request_id,
            });
            merged.reconciler_id = spawned.await?.subagent_ids.pop();
            merged.status = MergeStatus::Reconciling;
        } else if let Some(change) = &merged.change_id {
            self.tell_root(&session, change, "merged the work of subagents", &merged.files).await;
        }
        let texts = merged.check_output.iter_mut().chain(&mut merged.notes);
        self.mask_for_board(&session, texts.collect()).await?;
        Ok(merged)
    }

    pub(super) async fn discard(&self, Discard { ids, card }: Discard) -> Result<Discarded, Error> {
        let (ids, session) = self.of_one_session(&ids).await?;
        if card.is_none() {
            self.refuse_for_card(&session, Bypass::Discard).await?;
        }
        let discarded = ChangeReview(self.services()).discard(&session, &ids, &self.actor).await;
        discarded.inspect(|_| self.services().changes.enforce_limits_later())
    }

    pub(super) async fn capture_work(&self, params: CaptureWork) -> Result<CapturedWork, Error> {
        let (id, session) = self.subagent(&params.subagent_id, None).await?;
        let changes = &self.services().changes;
        let locked = changes.worktrees.locks.acquire([id.clone()]).await;
        let captured = changes.run(move |changes| {
            let _locked = locked;
            changes.worktrees.capture(&session, &id)
        });
        Ok(CapturedWork { version: captured.await? })
    }

    pub(super) async fn relocate_session(&self, params: RelocateSession) -> Result<Empty, Error> {
        let (session, folder) = (self.session(&params.session_id).await?, params.folder);
        self.api.check_not_draining()?;
        check_directory(&folder)?;
        let family = SessionAgents::of(self.journal(), &session).await?;
        if *family.session.cwd() != folder && family.session.cwd().exists() {
            let old = family.session.cwd().display();
            return Err(Error::invalid(format!("{session} has not moved: {old} is still there")));
        }
        let (changes, ids) = (&self.services().changes, family.worktrees(&[session.to_string()])?);
        ids.iter().try_for_each(|id| family.check_ended(id))?;
        let locked = changes.worktrees.locks.acquire_with_timeout(ids).await?;
        let (id, new) = (session.clone(), folder.clone());
        let followed = changes.run(move |changes| {
            let _locked = locked;
            changes.worktrees.follow_project(&id, &new)
        });
        followed.await?;
        let moved = self.sessions().call(&session, Refuse, move |tree| {
            tree.move_to(folder.clone());
            Ok(Empty {})
        });
        moved.await
    }

    pub(super) async fn undo(&self, params: Undo) -> Result<Undone, Error> {
        let (id, session) = self.change_or_work(params.id.clone()).await?;
        let (session, params) = (&session, Undo { id, ..params });
        self.api.check_not_draining()?;
        let family = SessionAgents::of(self.journal(), session).await?;
        let undone =
            self.services().changes.run(move |changes| changes.undo(&family, &params)).await?;
        self.services().changes.enforce_limits_later();
        if let Some(change) = &undone.change_id {
            self.tell_root(session, change, "undone earlier changes", &undone.files).await;
        }
        Ok(undone)
    }

    /// Tells the root which files have changed, so that it does not rely on what it read earlier.
    pub(super) async fn tell_root(
        &self,
        session: &SessionId,
        change: &ChangeId,
        action: &str,
        files: &[FileChange],
    ) {
        let paths = Vec::from_iter(files.iter().map(|file| &*file.path));
        let paths = hermes_proto::text::one_line(&serde_json::json!(paths).to_string(), 2000);
        let text = format!(
            "{NOTICE_TAG} The user has {action}. Read these files again before you rely on them: {paths}"
        );
        let change = change.clone();
        let told = self.sessions().call(session, Refuse, move |tree| {
            tree.once("tell", Some(change.as_str()), |tree| {
                tree.tell_root(text.clone());
                Ok(())
            })
        });
        let _ = told.await;
    }
}
