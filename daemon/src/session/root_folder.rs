//! The folder that an agent works in, as a person reaches it for references and commands.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use hermes_backend::{Backend, BackendContext, Command, Process};
use hermes_changes::SessionAgents;
use hermes_home::worktree::WorktreeBounds;
use hermes_proto::env::Env;
use hermes_proto::ids::AgentId;
use tokio_util::sync::CancellationToken;

use super::OnSaveFailure::Refuse;
use super::{PreparedWork, Sessions, worktrees};

/// An agent's folder on the session's backend, so that a person sees what the agent does.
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
        let (session, root) = (&work.id, work.id.root());
        if !work.in_worktree {
            return self.open_folder(work, &root, work.folder.clone());
        }
        let entered = worktrees::enter(&self.services, session, &root, work.context()).await?;
        let (owner, workspace) = (root.clone(), entered.folder.clone());
        self.call(session, Refuse, move |tree| Ok(tree.note_worktree(&owner, &entered))).await?;
        self.open_folder(work, &root, workspace)
    }

    /// Returns `None` for a subagent whose worktree has gone or is yet to be made.
    pub async fn folder_of(
        self: &Arc<Self>,
        work: &PreparedWork,
        agent: &AgentId,
    ) -> Result<Option<RootFolder>> {
        if *agent == work.id.root() {
            return self.root_folder(work).await.map(Some);
        }
        let family = SessionAgents::of(&self.services.journal, &work.id).await?;
        let spec = family.spec(agent)?;
        let owner =
            spec.worktree.then(|| agent.clone()).or_else(|| family.within(spec).into_iter().next());
        let Some(owner) = owner else {
            return self.open_folder(work, agent, work.folder.clone()).map(Some);
        };
        let session = work.id.clone();
        let found = self.services.changes.run(move |it| it.worktrees.get(&session, &owner)).await?;
        let workspace = found.filter(|it| it.is_present()).map(|it| it.bounds.own_workspace());
        workspace.map(|folder| self.open_folder(work, agent, folder)).transpose()
    }

    /// The folder whose files an agent has, or would start with.
    pub async fn folder_to_read(
        self: &Arc<Self>,
        work: &PreparedWork,
        agent: &AgentId,
    ) -> Result<RootFolder> {
        match self.folder_of(work, agent).await? {
            Some(folder) => Ok(folder),
            None => self.root_folder(work).await,
        }
    }

    fn open_folder(
        &self,
        work: &PreparedWork,
        agent: &AgentId,
        workspace: PathBuf,
    ) -> Result<RootFolder> {
        let (context, session) = (work.context(), &work.id);
        let env = match WorktreeBounds::containing(&self.services.home, &workspace)? {
            Some(bounds) => bounds.environment(&context.tool_env),
            None => context.tool_env.clone(),
        };
        let cancel = CancellationToken::new();
        let backend = self.services.backends.open(&BackendContext {
            session,
            agent,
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
