//! The commands on what agents changed, for a person and for a parent model. Their ids are whole.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use futures_util::FutureExt;
use hermes_proto::config::{Config, Settings};
use hermes_proto::error::Error;
use hermes_proto::ids::{AgentId, ChangeId, SessionId};
use hermes_proto::methods::*;
use tokio_util::sync::CancellationToken;

use super::Sessions;
use super::owner::Unsaved::Refuse;
use crate::agent::Surroundings;
use crate::changes::{Bench, Family, Merging, Wish, room};
use crate::sync::lock;
use crate::tools::{Delegate, Outcome, Output, Review};

/// Well within the time that a client waits for an answer.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);

impl Sessions {
    pub async fn diff(&self, session: &SessionId, id: &str) -> Result<Diff, Error> {
        let family = Family::of(self.journal(), session).await?;
        Ok(self.services.changes.diff(&family, id, u64::MAX).await?)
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
        let merge = lock(&self.services.changes.merges)
            .entry(request.clone())
            .or_insert_with(start)
            .clone();
        let Ok(merged) = tokio::time::timeout(ANSWER_WITHIN, merge).await else {
            return Ok(Merged { status: MergeStatus::Running, ..Merged::default() });
        };
        lock(&self.services.changes.merges).remove(&request);
        merged
    }

    async fn merge_for_person(
        self: Arc<Self>,
        session: SessionId,
        params: Merge,
    ) -> Result<Merged, Error> {
        let work = self.prepare(&session, params.env.clone(), None).await?;
        let family = Family::of(self.journal(), &session).await?;
        let cancel = self.services.draining.child_token();
        let bench = self.bench(work.surroundings(), &cancel);
        let merging = self.services.changes.merge(&family, &params, &bench).await;
        // The client asks the next daemon.
        let Merging { mut merged, reconciler, .. } = merging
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

    pub async fn discard(
        &self,
        session: &SessionId,
        ids: &[String],
        by: Option<&AgentId>,
    ) -> Result<Discarded, Error> {
        self.check_not_draining()?;
        let family = Family::of(self.journal(), session).await?;
        Ok(self.services.changes.discard(&family, ids, by).await?)
    }

    pub async fn undo(
        self: &Arc<Self>,
        session: &SessionId,
        params: Undo,
    ) -> Result<Undone, Error> {
        self.check_not_draining()?;
        let family = Family::of(self.journal(), session).await?;
        // A broken config must not stand between a person and their files.
        let settings = Settings::load(&self.services.home, &Default::default());
        let room = settings.map_or(u64::MAX, |settings| room(&settings.config));
        let undone = self.services.changes.undo(&family, params, room).await?;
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
        around: &Surroundings,
        cancel: &CancellationToken,
    ) -> anyhow::Result<Outcome> {
        let (family, changes) =
            (Family::of(self.journal(), session).await?, &self.services.changes);
        let own = |ids: &str| {
            let each = ids.split([' ', ',']).filter(|id| !id.is_empty());
            each.map(|id| family.below(agent, id)).collect::<anyhow::Result<Vec<_>>>()
        };
        let output = match review {
            Review::Diff { id } => {
                let mut all = Diff::default();
                for id in own(&id)? {
                    let diff = changes.diff(&family, &id, u64::MAX).await?;
                    all.parts.extend(diff.parts);
                    all.notes.extend(diff.notes);
                    all.truncated |= diff.truncated;
                }
                Output::json(&all)
            }
            Review::Discard { id } => {
                Output::json(&self.discard(session, &own(&id)?, Some(agent)).await?)
            }
            Review::Merge { id, options, background } => {
                let params = Merge { ids: own(&id)?, ..options };
                match changes.merge(&family, &params, &self.bench(around, cancel)).await? {
                    Merging { reconciler: Some(task), .. } => {
                        return Ok(Outcome::Delegate(Delegate::Spawn {
                            tasks: vec![task],
                            background,
                        }));
                    }
                    Merging { merged, paths, .. } => {
                        let failed = matches!(
                            merged.status,
                            MergeStatus::Conflict | MergeStatus::CheckFailed
                        );
                        let mut result = serde_json::to_value(merged)?;
                        if failed {
                            result["error"] =
                                "nothing was merged; `reconcile` has a subagent mend that".into();
                        }
                        Output { failed, files_changed: paths, ..Output::json(&result) }
                    }
                }
            }
        };
        Ok(output.into())
    }

    fn bench<'a>(&'a self, around: &'a Surroundings, cancel: &'a CancellationToken) -> Bench<'a> {
        let (backends, settings) = (&self.services.backends, &*around.routing);
        Bench { backends, settings, env: &around.tool_env, masker: &around.masker, cancel }
    }

    /// The folder that agents work in under the subagent `owner`, whose worktree is made if need be.
    pub(super) async fn enter(
        &self,
        session: &SessionId,
        owner: &AgentId,
        config: &Config,
    ) -> anyhow::Result<PathBuf> {
        let (changes, backend) = (&self.services.changes, &config.terminal.backend);
        ensure!(config.terminal.works_in_host_folder(), "the `{backend}` backend has no worktrees");
        if let Some(folder) = changes.entrance(session, owner).await? {
            return Ok(folder);
        }
        let family = Family::of(self.journal(), session).await?;
        let (spec, is_first_run) = (family.spec(owner)?, family.state(owner)?.run.number == 1);
        let reconciles = !spec.reconciles.is_empty();
        let wish = Wish {
            id: owner.clone(),
            session: session.clone(),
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
            room: room(config),
        };
        changes.make(wish).await
    }
}
