//! The `local` backend: this machine, with all the rights of the user.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use hermes_home::create_private_dir;
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_proto::env::Env;
use hermes_sys::file_id::FileId;

use super::files::{Files, LocalFiles};
use super::jobs::Jobs;
use super::runner::{Launch, Shell};
use super::shell::Start;
use super::spare::{Ground, Holder, Launcher};
use super::{Backend, BackendContext, Command, DirectoryGone, Process, Shared, grace};

static IN_CONTAINER: LazyLock<bool> = LazyLock::new(|| {
    ["/.dockerenv", "/run/.containerenv"].iter().any(|file| Path::new(file).exists())
});

pub struct Local {
    bash: Bash,
    holder: Holder,
    files: LocalFiles,
    /// `HOME`, if it is not the user's.
    own_home: Option<PathBuf>,
}

#[derive(Clone)]
struct Bash {
    shared: Arc<Shared>,
    grace: Duration,
    prefix: Vec<std::ffi::OsString>,
}

impl Launcher for Bash {
    /// With more agents at work than this, the cores are busy and a head start gains nothing.
    const MOST_SPARES: usize = 4;

    fn launch(&self, command: &Command<'_>, base: Env) -> Result<Shell> {
        let start = Start {
            base,
            workspace: command.workspace.to_owned(),
            shell: command.shell.clone(),
            visiting: command.workdir.is_some(),
        };
        let cwd = start.directory(command.workdir);
        if !cwd.is_dir() {
            ensure!(!start.visiting, "workdir {} is not a directory", cwd.display());
            return Err(DirectoryGone { gone: cwd, now: refuge(command.workspace) }.into());
        }
        let (prefix, grace) = (&self.prefix, self.grace);
        Shell::prepare(&self.shared, Launch { command, start, wrapper: None, prefix, grace })
    }

    fn ground(&self, command: &Command<'_>) -> Option<Ground> {
        let directory = FileId::at(command.shell.cwd.as_deref().unwrap_or(command.workspace))?;
        Some(Ground {
            wrapper: self.prefix.clone(),
            grace: self.grace,
            identities: vec![Some(directory)],
        })
    }
}

impl Local {
    pub fn new(shared: &Arc<Shared>, seat: &BackendContext<'_>) -> Result<Self> {
        let terminal = &seat.settings.config.terminal;
        let own_home = Some(shared.home.join("home")).filter(|home| match &*terminal.home_mode {
            "auto" => *IN_CONTAINER && home.is_dir(),
            mode => mode == "profile",
        });
        let bounds = if seat.isolated {
            hermes_home::worktree::WorktreeBounds::around(&shared.home, seat.workspace)?
        } else {
            None
        };
        let prefix = bounds.as_ref().map(super::isolation::command_prefix).unwrap_or_default();
        let bash = Bash { shared: shared.clone(), grace: grace(terminal), prefix };
        Ok(Self { bash, holder: Holder::new(seat), files: LocalFiles::new(&shared.home), own_home })
    }

    fn base_env(&self, command: &Command<'_>) -> Result<Env> {
        let mut env = command.env.clone();
        env.retain(|name, value| sensitivity(name, value) != Sensitivity::Credential);
        env.insert("HERMES_HOME".into(), self.bash.shared.home.path().to_string_lossy().into());
        if let Some(home) = &self.own_home {
            create_private_dir(home)?;
            if let Some(real) = env.insert("HOME".into(), home.to_string_lossy().into()) {
                env.entry("HERMES_REAL_HOME".into()).or_insert(real);
            }
        }
        if command.pty {
            // A pager would wait for a key.
            env.extend(["PAGER", "GIT_PAGER"].map(|name| (name.into(), "cat".into())));
        }
        Ok(env)
    }
}

#[async_trait]
impl Backend for Local {
    fn files(&self) -> &dyn Files {
        &self.files
    }

    fn jobs(&self) -> &Jobs {
        &self.bash.shared.jobs
    }

    fn is_host(&self) -> bool {
        true
    }

    fn home(&self) -> Option<PathBuf> {
        self.own_home.clone()
    }

    async fn prepare(&self, command: Command<'_>) -> Result<Box<dyn Process>> {
        self.holder.prepare(self.bash.clone(), &command, self.base_env(&command)?)
    }

    async fn prepare_read_only(
        &self,
        command: Command<'_>,
        scratch: &Path,
    ) -> Result<Box<dyn Process>> {
        let mut base = self.base_env(&command)?;
        create_private_dir(scratch)?;
        base.insert("TMPDIR".into(), scratch.to_string_lossy().into());
        Ok(Box::new(super::read_only::confined(scratch, || self.bash.launch(&command, base))?))
    }
}

/// Where a shell goes when its directory has been removed.
fn refuge(workspace: &Path) -> PathBuf {
    workspace.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("/")).to_owned()
}
