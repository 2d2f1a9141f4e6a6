//! Making a subagent's worktree when it starts, and reading it when it ends.

use std::time::Duration;

use anyhow::ensure;
use hermes_changes::{GitUser, SessionAgents, WorktreeSpec, size_limit};
use hermes_core::file_list::{MAX_FILES, shortened};
use hermes_core::scope::EnteredWorktree;
use hermes_proto::ids::{AgentId, SessionId};

use crate::agent::{Services, SessionContext};

const FINISH_LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// The worktree that agents work in under the subagent `owner`, which is made if need be.
pub async fn enter(
    services: &Services,
    session: &SessionId,
    owner: &AgentId,
    context: &SessionContext,
) -> anyhow::Result<EnteredWorktree> {
    let (changes, config) = (&services.changes, &context.routing.config);
    let backend = &config.terminal.backend;
    ensure!(config.terminal.works_in_host_folder(), "the `{backend}` backend has no worktrees");
    let locked = changes.worktrees.locks.acquire([owner.clone()]).await;
    let (key, settings) = ((session.clone(), owner.clone()), context.routing.clone());
    if let Some(entered) = changes
        .run(move |changes| changes.worktrees.enter(&key.0, &key.1, &settings.config))
        .await?
    {
        return Ok(entered);
    }
    let family = SessionAgents::of(&services.journal, session).await?;
    let (spec, is_first_run) = (family.spec(owner)?, family.state(owner)?.run.number == 1);
    let reconciles = !spec.reconciles.is_empty();
    let spec = WorktreeSpec {
        id: owner.clone(),
        session: session.clone(),
        user: GitUser::of(&context.tool_env, config),
        workspace: family.session.cwd().clone(),
        within: family.within(spec),
        sources: if reconciles {
            spec.reconciles.clone()
        } else {
            family.with_predecessors(&spec.after)
        },
        starts_from: spec.starts_from.clone(),
        reconciles,
        // Predecessors without a worktree have changed the parent's files since the first began.
        shared: is_first_run
            .then(|| format!("{session} {:?} {:?}", spec.delegation_id, spec.after)),
        size_limit: size_limit(config) / 2,
    };
    let settings = context.routing.clone();
    let created = changes.run(move |changes| {
        let _locked = locked;
        changes.worktrees.create(spec, &settings.config)
    });
    anyhow::Context::context(created.await, "cannot make its worktree")
}

/// For a subagent that is ending: the files that differ in its worktree, if they can be read.
pub async fn finish(services: &Services, session: &SessionId, id: &AgentId) -> Option<Vec<String>> {
    let (changes, session, id) = (&services.changes, session.clone(), id.clone());
    // A subagent that was resumed and stopped again must not wait for a long check.
    let locked = changes.worktrees.locks.acquire([id.clone()]);
    let locked = tokio::time::timeout(FINISH_LOCK_TIMEOUT, locked).await.ok()?;
    let finished = changes.run(move |changes| {
        let _locked = locked;
        changes.worktrees.finish(&session, &id)
    });
    let files = finished.await.inspect_err(|error| tracing::warn!("{error:#}")).ok()?;
    Some(shortened(files, MAX_FILES))
}
