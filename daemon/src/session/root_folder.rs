//! The folder that a session's root works in, as a person reaches it for references and commands.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use hermes_backend::{Backend, BackendContext, Command, Process};
use hermes_home::worktree::WorktreeBounds;
use hermes_proto::env::Env;
use hermes_proto::ids::AgentId;
use tokio_util::sync::CancellationToken;

use super::OnSaveFailure::Refuse;
use super::{PreparedWork, Sessions, worktrees};

/// The root's folder on the session's backend, so that a person sees what the agent does.
#[derive(Clone)]
pub struct RootFolder {
    pub backend: Arc<dyn Backend>,
    /// Where relative paths start.
    pub cwd: PathBuf,
    workspace: PathBuf,
    env: Env,
}

impl Sessions {
    /// Makes the root's worktree, if it is to have one and has none.
    pub async fn root_folder(self: &Arc<Self>, work: &PreparedWork) -> Result<RootFolder> {
        let (context, session, root) = (work.context(), &work.id, work.id.root());
        let (mut workspace, mut env) = (work.folder.clone(), context.tool_env.clone());
        if work.in_worktree {
            let entered = worktrees::enter(&self.services, session, &root, context).await?;
            workspace.clone_from(&entered.folder);
            let owner = root.clone();
            self.call(session, Refuse, move |tree| Ok(tree.note_worktree(&owner, &entered)))
                .await?;
            if let Some(bounds) = WorktreeBounds::containing(&self.services.home, &workspace)? {
                env = bounds.environment(&env);
            }
        }
        let cancel = CancellationToken::new();
        let backend = self.services.backends.open(&BackendContext {
            session,
            agent: &root,
            workspace: &workspace,
            settings: &context.routing,
            cancel: &cancel,
            isolated: false,
        })?;
        let cwd = backend.start_dir().unwrap_or_else(|| workspace.clone());
        Ok(RootFolder { backend, cwd, workspace, env })
    }
}

impl RootFolder {
    /// The path as a shell in the folder would take it.
    pub fn resolve(&self, path: &str) -> PathBuf {
        if !std::path::Path::new(path).starts_with("~") {
            return self.cwd.join(path).components().collect();
        }
        let home = self.backend.home().or_else(|| self.env.value("HOME").map(Into::into));
        hermes_home::expand_tilde(path, home.as_deref())
    }

    /// Sets up a command in a fresh shell. `marker` is a new id, by which the caller ends what the
    /// command leaves behind.
    pub async fn prepare(&self, marker: &AgentId, text: &str) -> Result<Box<dyn Process>> {
        self.prepare_as(marker, text, None).await
    }

    /// With a `scratch` folder the command is read-only, and may write only there.
    pub async fn prepare_as(
        &self,
        marker: &AgentId,
        text: &str,
        scratch: Option<&std::path::Path>,
    ) -> Result<Box<dyn Process>> {
        let command = Command {
            agent: marker,
            text,
            workspace: &self.workspace,
            env: &self.env,
            shell: &Default::default(),
            workdir: None,
            input: false,
            pty: false,
        };
        match scratch {
            Some(scratch) => self.backend.prepare_read_only(command, scratch).await,
            None => self.backend.prepare(command).await,
        }
    }
}
