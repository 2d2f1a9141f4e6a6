//! Showing, merging and discarding the work of subagents, for a person or for a parent agent.

use hermes_changes::{CheckEnv, DiffOptions, EditAuthor, MergeOutcome, SessionAgents, refusal};
use hermes_core::actor::Actor;
use hermes_core::file_list::{MAX_FILES, shortened};
use hermes_core::tool::{Delegate, Output};
use hermes_proto::error::Error;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{Diff, Discarded, Merge, MergeStatus};
use hermes_tools::{ReviewAction, ToolOutcome};
use tokio_util::sync::CancellationToken;

use super::check_not_draining;
use crate::agent::{Services, SessionContext};

/// The commands on the changes of subagents that need no session owner. They take whole ids.
pub struct ChangeReview<'a>(pub &'a Services);

impl ChangeReview<'_> {
    pub async fn diff(
        &self,
        session: &SessionId,
        id: &str,
        options: DiffOptions,
    ) -> Result<Diff, Error> {
        let (family, id) = (SessionAgents::of(&self.0.journal, session).await?, id.to_owned());
        Ok(self.0.changes.run(move |changes| changes.diff(&family, &id, options)).await?)
    }

    pub async fn merge(
        &self,
        session: &SessionId,
        params: Merge,
        (workspace, context): (&std::path::Path, &SessionContext),
        cancel: &CancellationToken,
        author: Option<EditAuthor>,
    ) -> anyhow::Result<MergeOutcome> {
        let check_env = CheckEnv {
            session: session.clone(),
            workspace: workspace.into(),
            backends: self.0.backends.clone(),
            settings: context.routing.clone(),
            env: context.tool_env.clone(),
            masker: context.masker.clone(),
            cancel: cancel.clone(),
        };
        let changes = &self.0.changes;
        let job = changes.merges.begin(&self.0.journal, params, check_env, author).await?;
        changes.run(|_| job.run()).await.inspect(|_| changes.enforce_limits_later())
    }

    /// Deletes worktrees with all that is in them.
    pub async fn discard(
        &self,
        session: &SessionId,
        ids: &[String],
        by: &Actor,
    ) -> Result<Discarded, Error> {
        check_not_draining(self.0)?;
        hermes_home::disk_reserve::make_room(&self.0.home);
        let (changes, chosen) =
            (&self.0.changes, SessionAgents::of(&self.0.journal, session).await?.worktrees(ids)?);
        let locked = changes.worktrees.locks.acquire_with_timeout(chosen.clone()).await?;
        // The state is read only now, since a subagent may have been resumed meanwhile.
        let family = SessionAgents::of(&self.0.journal, session).await?;
        for id in &chosen {
            family.check_ended(id)?;
            if by.agent().is_some() && family.spec(id)?.spawned_by_person {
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

    /// Carries out a model's `diff`, `merge` or `discard`, on a descendant of its own.
    pub async fn review(
        &self,
        (session, agent): (&SessionId, &AgentId),
        review: ReviewAction,
        context: &SessionContext,
        cancel: &CancellationToken,
    ) -> anyhow::Result<ToolOutcome> {
        let family = SessionAgents::of(&self.0.journal, session).await?;
        let own = |ids: &str| {
            let each = ids.split([' ', ',']).filter(|id| !id.is_empty());
            each.map(|id| family.resolve_descendant(agent, id)).collect::<anyhow::Result<Vec<_>>>()
        };
        let output = match review {
            ReviewAction::Diff { id } => {
                let mut all = Diff::default();
                for id in own(&id)? {
                    let diff = self.diff(session, &id, DiffOptions::default()).await?;
                    all.parts.extend(diff.parts);
                    all.notes.extend(diff.notes);
                    all.truncated |= diff.truncated;
                }
                Output::json(&all)
            }
            ReviewAction::Discard { id } => Output::json(
                &self.discard(session, &own(&id)?, &Actor::Agent(agent.clone())).await?,
            ),
            ReviewAction::Merge { id, options, background, author } => {
                let params = Merge { ids: own(&id)?, ..*options };
                match self
                    .merge(
                        session,
                        params,
                        (family.session.cwd(), context),
                        cancel,
                        author.map(|it| *it),
                    )
                    .await?
                {
                    MergeOutcome { reconciler: Some(task), .. } => {
                        return Ok(ToolOutcome::Delegate(Delegate::Spawn {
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
                                "nothing was merged; `reconcile` has a subagent fix that".into();
                        }
                        Output {
                            files_changed: shortened(paths, MAX_FILES),
                            ..Output::with_verdict(&result, failed)
                        }
                    }
                }
            }
        };
        Ok(output.into())
    }
}
