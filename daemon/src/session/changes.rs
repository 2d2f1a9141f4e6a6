//! The commands on what agents changed, for a person and for a parent model. Their ids are whole.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use futures_util::FutureExt;
use hermes_changes::{
    Author, CheckEnv, Family, GitUser, MergeOutcome, WorktreeSpec, refusal, room,
};
use hermes_core::file_list::{MOST_FILES, shortened};
use hermes_core::scope::EnteredWorktree;
use hermes_core::tool::{Delegate, Output};
use hermes_proto::error::Error;
use hermes_proto::ids::{AgentId, ChangeId, SessionId};
use hermes_proto::methods::*;
use hermes_sys::sync::lock;
use hermes_tools::{Outcome, Review};
use tokio_util::sync::CancellationToken;

use super::Sessions;
use super::owner::Unsaved::Refuse;
use crate::agent::SessionContext;

/// Well within the time that a client waits for an answer.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const LOCK_AT_ENDING: Duration = Duration::from_secs(2);

impl Sessions {
    pub async fn diff(&self, session: &SessionId, id: &str, as_file: bool) -> Result<Diff, Error> {
        let (family, id) = (Family::of(self.journal(), session).await?, id.to_owned());
        Ok(self.services.changes.run(move |changes| changes.diff(&family, &id, as_file)).await?)
    }

    pub async fn merge(
        self: &Arc<Self>,
        session: &SessionId,
        params: Merge,
    ) -> Result<Merged, Error> {
        let Some(request) = params.request_id.clone() else {
            return self.clone().merge_for_person(session.clone(), params).await;
        };
        let start = || {
            let task = tokio::spawn(self.clone().merge_for_person(session.clone(), params));
            task.map(|merged| merged.map_err(Error::internal)?).boxed().shared()
        };
        let merge = lock(&self.services.changes.merges.requests)
            .entry(request.clone())
            .or_insert_with(start)
            .clone();
        let Ok(merged) = tokio::time::timeout(ANSWER_WITHIN, merge).await else {
            return Ok(Merged { status: MergeStatus::Running, ..Merged::default() });
        };
        lock(&self.services.changes.merges.requests).remove(&request);
        merged
    }

    async fn merge_for_person(
        self: Arc<Self>,
        session: SessionId,
        params: Merge,
    ) -> Result<Merged, Error> {
        let work = self.prepare(&session, params.env.clone(), None).await?;
        work.refuse_secret_in("check", params.check.as_deref().unwrap_or_default())?;
        let around = (&*work.folder, work.context());
        let merging =
            self.run_merge(&session, params.clone(), around, &self.services.draining, None).await;
        // The client asks the next daemon.
        let MergeOutcome { mut merged, reconciler, .. } = merging
            .map_err(|error| self.check_not_draining().err().unwrap_or_else(|| error.into()))?;
        if let Some(task) = reconciler {
            let Merge { env, request_id, .. } = params;
            let spawned =
                self.spawn(Spawn { session_id: session, tasks: vec![task], env, request_id });
            merged.reconciler_id = spawned.await?.subagent_ids.pop();
            merged.status = MergeStatus::Reconciling;
        } else if let Some(change) = &merged.change_id {
            self.tell_root(&session, change, "merged the work of subagents", &merged.files).await;
        }
        Ok(merged)
    }

    async fn run_merge(
        &self,
        session: &SessionId,
        params: Merge,
        (workspace, around): (&std::path::Path, &SessionContext),
        cancel: &CancellationToken,
        author: Option<Author>,
    ) -> anyhow::Result<MergeOutcome> {
        let context = CheckEnv {
            session: session.clone(),
            workspace: workspace.into(),
            backends: self.services.backends.clone(),
            settings: around.routing.clone(),
            env: around.tool_env.clone(),
            masker: around.masker.clone(),
            cancel: cancel.clone(),
        };
        let changes = &self.services.changes;
        let job = changes.merges.begin(self.journal(), params, context, author).await?;
        changes.run(|_| job.run()).await.inspect(|_| changes.tidy_later())
    }

    /// Deletes worktrees with all that is in them. `by` is the agent that asks, or none for a person.
    pub async fn discard(
        &self,
        session: &SessionId,
        ids: &[String],
        by: Option<&AgentId>,
    ) -> Result<Discarded, Error> {
        self.check_not_draining()?;
        hermes_home::disk_reserve::make_room(&self.services.home);
        let (changes, chosen) =
            (&self.services.changes, Family::of(self.journal(), session).await?.worktrees(ids)?);
        let locked = changes.worktrees.locks.acquire_briefly(chosen.clone()).await?;
        // Read only now, since one of them may have been resumed meanwhile.
        let family = Family::of(self.journal(), session).await?;
        for id in &chosen {
            family.check_ended(id)?;
            if by.is_some() && family.spec(id)?.spawned_by_person {
                return Err(
                    refusal(format!("a person started {id}, so only they may discard it")).into()
                );
            }
        }
        let session = session.clone();
        let discarded = changes.run(move |changes| {
            let _locked = locked;
            changes.worktrees.discard(&session, chosen)
        });
        Ok(Discarded { discarded: discarded.await? })
    }

    pub async fn undo(
        self: &Arc<Self>,
        session: &SessionId,
        params: Undo,
    ) -> Result<Undone, Error> {
        self.check_not_draining()?;
        let family = Family::of(self.journal(), session).await?;
        let undone =
            self.services.changes.run(move |changes| changes.undo(&family, &params)).await?;
        self.services.changes.tidy_later();
        if let Some(change) = &undone.change_id {
            self.tell_root(session, change, "undone earlier changes", &undone.files).await;
        }
        Ok(undone)
    }

    /// Its model would otherwise go on from files that are no longer so.
    async fn tell_root(
        self: &Arc<Self>,
        session: &SessionId,
        change: &ChangeId,
        deed: &str,
        files: &[FileChange],
    ) {
        let paths = Vec::from_iter(files.iter().map(|file| &*file.path));
        let paths = hermes_proto::text::one_line(&serde_json::json!(paths).to_string(), 2000);
        let text = format!(
            "[Hermes] The user has {deed}. Read these files again before you rely on them: {paths}"
        );
        let change = change.clone();
        let told = self.call(session, Refuse, move |tree| {
            tree.once("tell", Some(change.as_str()), |tree| {
                tree.tell_root(text.clone());
                Ok(())
            })
        });
        let _ = told.await;
    }

    /// Carries out a model's `diff`, `merge` or `discard`, on a descendant of its own.
    pub(super) async fn review(
        &self,
        (session, agent): (&SessionId, &AgentId),
        review: Review,
        around: &SessionContext,
        cancel: &CancellationToken,
    ) -> anyhow::Result<Outcome> {
        let family = Family::of(self.journal(), session).await?;
        let own = |ids: &str| {
            let each = ids.split([' ', ',']).filter(|id| !id.is_empty());
            each.map(|id| family.below(agent, id)).collect::<anyhow::Result<Vec<_>>>()
        };
        let output = match review {
            Review::Diff { id } => {
                let mut all = Diff::default();
                for id in own(&id)? {
                    let diff = self.diff(session, &id, false).await?;
                    all.parts.extend(diff.parts);
                    all.notes.extend(diff.notes);
                    all.truncated |= diff.truncated;
                }
                Output::json(&all)
            }
            Review::Discard { id } => {
                Output::json(&self.discard(session, &own(&id)?, Some(agent)).await?)
            }
            Review::Merge { id, options, background, author } => {
                let params = Merge { ids: own(&id)?, ..options };
                match self
                    .run_merge(
                        session,
                        params,
                        (family.session.cwd(), around),
                        cancel,
                        author.map(|it| *it),
                    )
                    .await?
                {
                    MergeOutcome { reconciler: Some(task), .. } => {
                        return Ok(Outcome::Delegate(Delegate::Spawn {
                            tasks: vec![task],
                            background,
                        }));
                    }
                    MergeOutcome { merged, paths, .. } => {
                        let failed = matches!(
                            merged.status,
                            MergeStatus::Conflict | MergeStatus::CheckFailed
                        );
                        let mut result = serde_json::to_value(merged)?;
                        if failed {
                            result["error"] =
                                "nothing was merged; `reconcile` has a subagent mend that".into();
                        }
                        Output {
                            files_changed: shortened(paths, MOST_FILES),
                            ..Output::with_verdict(&result, failed)
                        }
                    }
                }
            }
        };
        Ok(output.into())
    }

    /// The worktree that agents work in under the subagent `owner`, which is made if need be.
    pub(super) async fn enter(
        &self,
        session: &SessionId,
        owner: &AgentId,
        around: &SessionContext,
    ) -> anyhow::Result<EnteredWorktree> {
        let (changes, config) = (&self.services.changes, &around.routing.config);
        let backend = &config.terminal.backend;
        ensure!(config.terminal.works_in_host_folder(), "the `{backend}` backend has no worktrees");
        let locked = changes.worktrees.locks.acquire([owner.clone()]).await;
        let key = (session.clone(), owner.clone());
        if let Some(entered) =
            changes.run(move |changes| changes.worktrees.enter(&key.0, &key.1)).await?
        {
            return Ok(entered);
        }
        let family = Family::of(self.journal(), session).await?;
        let (spec, is_first_run) = (family.spec(owner)?, family.state(owner)?.run.number == 1);
        let reconciles = !spec.reconciles.is_empty();
        let spec = WorktreeSpec {
            id: owner.clone(),
            session: session.clone(),
            user: GitUser::of(&around.tool_env, config),
            workspace: family.session.cwd().clone(),
            within: family.within(spec),
            sources: if reconciles {
                spec.reconciles.clone()
            } else {
                family.with_predecessors(&spec.after)
            },
            reconciles,
            // Predecessors without a worktree have changed the parent's files since the first began.
            shared: is_first_run
                .then(|| format!("{session} {:?} {:?}", spec.delegation_id, spec.after)),
            room: room(config) / 2,
        };
        let created = changes.run(move |changes| {
            let _locked = locked;
            changes.worktrees.create(spec)
        });
        anyhow::Context::context(created.await, "cannot make its worktree")
    }

    /// For a subagent that is ending: the files that differ in its worktree, if they can be read.
    pub(super) async fn finish_worktree(
        &self,
        session: &SessionId,
        id: &AgentId,
    ) -> Option<Vec<String>> {
        let (changes, session, id) = (&self.services.changes, session.clone(), id.clone());
        // One that was resumed and stopped again must not wait for a long check.
        let locked = changes.worktrees.locks.acquire([id.clone()]);
        let locked = tokio::time::timeout(LOCK_AT_ENDING, locked).await.ok()?;
        let finished = changes.run(move |changes| {
            let _locked = locked;
            changes.worktrees.finish(&session, &id)
        });
        let files = finished.await.inspect_err(|error| tracing::warn!("{error:#}")).ok()?;
        Some(shortened(files, MOST_FILES))
    }
}
