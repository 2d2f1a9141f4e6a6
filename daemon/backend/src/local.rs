//! The `local` backend: this machine, with all the rights of the user.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use async_trait::async_trait;
use hermes_home::create_private_dir;
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_home::worktree::WorktreeBounds;
use hermes_proto::env::Env;
use hermes_sys::confine::{self, Restriction};

use super::files::{Files, LocalFiles, WorktreeFiles};
use super::jobs::BackgroundProcesses;
use super::namespaces::entry::ShellWrapper;
use super::namespaces::worktree::{MountedWorktree, WorktreeMounts};
use super::runner::{ShellProcess, ShellSpec};
use super::shell::ShellStart;
use super::supervisor::Limits;
use super::{Backend, BackendContext, Command, DirectoryGone, Process, Shared, grace};

/// The backend that runs commands and reaches files directly on this machine.
pub struct Local {
    shared: Arc<Shared>,
    grace: Duration,
    limits: Limits,
    /// The program and arguments that hide the project from a check in a worktree that has no
    /// namespace. Otherwise it is empty.
    prefix: Vec<OsString>,
    worktree: Option<Arc<WorktreeMounts>>,
    files: Box<dyn Files>,
    /// `HOME`, if it is not the user's.
    own_home: Option<PathBuf>,
}

impl Local {
    pub fn new(shared: &Arc<Shared>, context: &BackendContext<'_>) -> Result<Self> {
        let terminal = &context.settings.config.terminal;
        let own_home = Some(shared.home.join("home")).filter(|home| match &*terminal.home_mode {
            "auto" => confine::in_container() && home.is_dir(),
            mode => mode == "profile",
        });
        let bounds = WorktreeBounds::containing(&shared.home, context.workspace)?;
        let worktree = bounds.as_ref().and_then(|it| WorktreeMounts::of(shared, context, it));
        let hidden = bounds.as_ref().filter(|bounds| context.isolated && !bounds.mounted);
        let prefix = hidden.map(super::isolation::command_prefix).unwrap_or_default();
        let host = LocalFiles::new(&shared.home);
        let files: Box<dyn Files> = match &worktree {
            Some(mounts) => Box::new(WorktreeFiles::new(host, mounts.clone())),
            None => Box::new(host),
        };
        let (shared, grace, limits) = (shared.clone(), grace(terminal), Limits::of(terminal));
        Ok(Self { shared, grace, limits, prefix, worktree, files, own_home })
    }

    async fn open_worktree(&self) -> Result<Option<Arc<MountedWorktree>>> {
        let Some(mounts) = self.worktree.clone() else { return Ok(None) };
        hermes_sys::tasks::spawn_blocking(move || mounts.open()).await?.map(Some)
    }

    fn launch(
        &self,
        command: &Command<'_>,
        base: Env,
        restriction: Restriction,
        worktree: Option<&MountedWorktree>,
    ) -> Result<ShellProcess> {
        let start = ShellStart {
            base,
            workspace: command.workspace.to_owned(),
            shell: command.shell.clone(),
            has_workdir: command.workdir.is_some(),
        };
        let cwd = start.directory(command.workdir);
        // A directory in a layer can be found only from within the namespace.
        if worktree.is_none() && !cwd.is_dir() {
            ensure!(!start.has_workdir, "workdir {} is not a directory", cwd.display());
            let now = nearest_existing_folder(command.workspace);
            return Err(DirectoryGone { gone: cwd, now }.into());
        }
        let (prefix, grace) = (&self.prefix, self.grace);
        let wrapper = worktree.map(|mounted| ShellWrapper {
            namespaces: &mounted.namespaces,
            sandbox: None,
            removable: match (&self.worktree, &restriction) {
                (Some(mounts), Restriction::None) => mounts.layers(),
                _ => Vec::new(),
            },
            start_failure: "the command could not enter its worktree's namespace",
        });
        let spec =
            ShellSpec { command, start, wrapper, prefix, grace, restriction, limits: self.limits };
        ShellProcess::prepare(&self.shared, spec)
    }

    fn base_env(&self, command: &Command<'_>) -> Result<Env> {
        let mut env = command.env.clone();
        env.retain(|name, value| sensitivity(name, value) != Sensitivity::Credential);
        env.insert("HERMES_HOME".into(), self.shared.home.path().to_string_lossy().into());
        if let Some(home) = &self.own_home {
            create_private_dir(home)?;
            if let Some(real) = env.insert("HOME".into(), home.to_string_lossy().into()) {
                env.entry("HERMES_REAL_HOME".into()).or_insert(real);
            }
        }
        super::non_interactive::apply(&mut env);
        Ok(env)
    }
}

#[async_trait]
impl Backend for Local {
    fn files(&self) -> &dyn Files {
        &*self.files
    }

    fn jobs(&self) -> &BackgroundProcesses {
        &self.shared.jobs
    }

    fn is_host(&self) -> bool {
        true
    }

    fn home(&self) -> Option<PathBuf> {
        self.own_home.clone()
    }

    fn take_notes(&self) -> Vec<String> {
        self.worktree.iter().flat_map(|mounts| mounts.take_notes()).collect()
    }

    async fn prepare(&self, command: Command<'_>) -> Result<Box<dyn Process>> {
        let worktree = self.open_worktree().await?;
        Ok(Box::new(self.launch(
            &command,
            self.base_env(&command)?,
            Restriction::None,
            worktree.as_deref(),
        )?))
    }

    async fn prepare_read_only(
        &self,
        command: Command<'_>,
        scratch: &Path,
    ) -> Result<Box<dyn Process>> {
        let mut base = self.base_env(&command)?;
        create_private_dir(scratch)?;
        base.insert("TMPDIR".into(), scratch.to_string_lossy().into());
        crate::build_folders::redirect(&mut base, scratch);
        let restriction = Restriction::read_only(scratch)
            .map_err(|error| anyhow!("{error}; the `sandbox` backend does without it"))?;
        let worktree = self.open_worktree().await?;
        Ok(Box::new(self.launch(&command, base, restriction, worktree.as_deref())?))
    }
}

/// Where a shell goes when its directory has been removed.
fn nearest_existing_folder(workspace: &Path) -> PathBuf {
    workspace.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("/")).to_owned()
}
