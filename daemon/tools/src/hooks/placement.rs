//! Where a hook runs. A project's hook runs only where its scripts are still the trusted ones.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use hermes_backend::{Backend, BackendContext};
use hermes_home::config::Settings;
use hermes_home::hooks::Hook;
use hermes_home::trust::{TrustItem, scripts};
use hermes_proto::env::Env;
use hermes_proto::hint::HERMES;
use hermes_proto::ids::AgentId;

use super::HookContext;

/// The backend and folder of one run of a hook.
pub struct Placement {
    pub backend: Arc<dyn Backend>,
    /// Whose process it is: the agent's, or one made up for this run.
    pub owner: AgentId,
    pub workspace: PathBuf,
    /// As the backend names it.
    pub folder: PathBuf,
    pub env: Env,
}

pub async fn place(cx: &HookContext<'_>, hook: &Hook) -> Result<Placement> {
    let is_detached = cx.is_detached || hook.is_async;
    let (Some(item), Some(folder)) = (&hook.item, &hook.folder) else {
        // The person's own hooks are programs of this machine, out of a sandbox's reach.
        let mut settings = cx.routing.clone();
        settings.config.terminal.backend = "local".into();
        let is_detached = is_detached || cx.routing.config.terminal.backend != "local";
        return open(cx, &settings, cx.workspace, is_detached, 0);
    };
    let depth = |top: &Path| cx.set.cwd.strip_prefix(top).map_or(0, |rest| rest.iter().count());
    let (root, changed) = (&cx.set.root, format!("`{HERMES} trust` shows what it would run now"));
    if !cx.routing.config.terminal.works_in_host_folder() {
        let placement = open(cx, cx.routing, cx.workspace, is_detached, depth(folder))?;
        let top = above(&placement.folder, depth(root).saturating_sub(depth(folder)));
        if let Some(script) = first_difference(&placement.backend, top, item).await? {
            bail!("the backend has no {script}, or not the one that was trusted");
        }
        return Ok(placement);
    }
    let Some(bounds) = cx.bounds else {
        if !is_unchanged(item, root, folder).await? {
            bail!("its scripts have changed since it was trusted; {changed}");
        }
        return open(cx, cx.routing, cx.workspace, is_detached, depth(folder));
    };
    if is_unchanged(item, &bounds.counterpart(root), &bounds.counterpart(folder)).await? {
        return open(cx, cx.routing, cx.workspace, is_detached, depth(folder));
    }
    // A guard only judges its input. Any other hook would format or test the wrong files there.
    if hook.event.is_guard() && is_unchanged(item, root, folder).await? {
        return open(cx, cx.routing, &cx.set.cwd, true, depth(folder));
    }
    bail!("the worktree lacks its scripts, or has others than those that were trusted")
}

/// The hook's folder is `levels` above the workspace.
fn open(
    cx: &HookContext<'_>,
    settings: &Settings,
    workspace: &Path,
    is_detached: bool,
    levels: usize,
) -> Result<Placement> {
    let owner = if is_detached { AgentId::random() } else { cx.agent.clone() };
    let backend = cx.backends.open(&BackendContext {
        session: cx.session,
        agent: &owner,
        workspace,
        settings,
        cancel: cx.cancel,
        isolated: false,
    })?;
    let start = backend.start_dir().or_else(|| workspace.canonicalize().ok());
    let folder = above(start.as_deref().unwrap_or(workspace), levels);
    let bounds = cx.bounds.filter(|_| workspace == cx.workspace);
    let env = bounds.map_or_else(|| cx.env.clone(), |bounds| bounds.environment(cx.env));
    Ok(Placement { backend, owner, workspace: workspace.to_owned(), folder, env })
}

fn above(folder: &Path, levels: usize) -> PathBuf {
    folder.ancestors().nth(levels).unwrap_or(folder).to_owned()
}

async fn is_unchanged(item: &TrustItem, root: &Path, folder: &Path) -> Result<bool> {
    let (item, root, folder) = (item.clone(), root.to_owned(), folder.to_owned());
    let compare = move || scripts::run_by(&item.text, &root, &folder) == item.scripts;
    hermes_sys::tasks::spawn_blocking(compare).await.context("cannot read its scripts")
}

/// The first script that another machine lacks or has in another version.
async fn first_difference(
    backend: &Arc<dyn Backend>,
    top: PathBuf,
    item: &TrustItem,
) -> Result<Option<String>> {
    let (backend, trusted) = (backend.clone(), item.scripts.clone());
    let compare = move || {
        let differs = |script: &scripts::Script| {
            let path = top.join(&script.path);
            let found = backend.files().open(&path).ok();
            found.and_then(|mut it| scripts::digest(&path, &mut it)).as_ref()
                != Some(&script.digest)
        };
        trusted.into_iter().find(differs).map(|script| script.path)
    };
    hermes_sys::tasks::spawn_blocking(compare).await.context("cannot read its scripts")
}
