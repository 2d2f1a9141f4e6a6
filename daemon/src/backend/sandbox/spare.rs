//! Starting the sandbox for an agent's next command while its model thinks.
//!
//! A spare is an ordinary shell that waits at its gate, and takes its command from its input. It
//! serves one command, and only if a sandbox started at that moment would be the same.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use hermes_proto::env::Env;
use hermes_proto::ids::AgentId;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Bubblewrap, direct};
use crate::backend::procfs::Stat;
use crate::backend::{Command, Exit, Input, Process, Shared, Sink, lock};
use crate::shell_state::{ProcessIdentity, ShellState};

const TAKE_COMMAND: &str = "IFS= read -r -d '' __hermes_next || exit 125; exec </dev/null; SECONDS=0; eval -- \"$__hermes_next\"";

/// With its NUL, it fits any pipe; the shell reads none of it until the gate opens.
const LONGEST_COMMAND: usize = 4095;

/// Beside a longer wait for the model, the time that a spare saves is worth no process.
const KEPT: Duration = Duration::from_secs(30);

static SPARES: LazyLock<Mutex<HashMap<AgentId, Spare>>> = LazyLock::new(Mutex::default);

struct Spare {
    plan: Plan,
    process: Box<dyn Process>,
    shared: Arc<Shared>,
    _expiry: AbortOnDropHandle<()>,
}

/// All that decides how a sandbox starts.
#[derive(PartialEq)]
struct Plan {
    program: PathBuf,
    options: Vec<OsString>,
    base: Env,
    shell: ShellState,
    grace: Duration,
    mounts: Vec<Option<(u64, u64)>>,
    directory: (u64, u64),
}

/// A command after which a spare is started.
struct Followed {
    process: Box<dyn Process>,
    bubblewrap: Arc<Bubblewrap>,
    base: Env,
    shell: ShellState,
    read_only: bool,
}

/// Whether it is a plain command of the agent that the backend was opened for.
pub fn suits(bubblewrap: &Bubblewrap, command: &Command<'_>) -> bool {
    *command.agent == bubblewrap.agent && !command.input && !command.pty
}

pub async fn prepare(
    bubblewrap: &Arc<Bubblewrap>,
    command: &Command<'_>,
    base: Env,
    read_only: bool,
) -> Result<Box<dyn Process>> {
    let options = bubblewrap.options(read_only)?;
    let spare = lock(&SPARES).remove(command.agent);
    let mut ready = None;
    if let Some(mut spare) = spare {
        let plan = Plan::of(bubblewrap, options.clone(), base.clone(), command.shell.clone());
        if plan.as_ref() == Some(&spare.plan) && spare.accept(command).await.is_some() {
            ready = Some(spare.process);
        } else {
            spare.discard(command.agent).await;
        }
    }
    let process = ready.map_or_else(|| bubblewrap.launch(command, base.clone(), options), Ok)?;
    let (bubblewrap, shell) = (bubblewrap.clone(), command.shell.clone());
    Ok(Box::new(Followed { process, bubblewrap, base, shell, read_only }))
}

impl Plan {
    /// None if it could not be told later whether the shell's directory is still the same.
    fn of(wrap: &Bubblewrap, options: Vec<OsString>, base: Env, shell: ShellState) -> Option<Self> {
        let directory = wrap.view.on_host(shell.cwd.as_ref().unwrap_or(&wrap.view.start_dir))?;
        let directory = direct::handle(&directory).ok()?.metadata().ok()?;
        Some(Self {
            program: wrap.program.clone(),
            options,
            base,
            shell,
            grace: wrap.grace,
            mounts: wrap.view.identities(),
            directory: (directory.dev(), directory.ino()),
        })
    }
}

impl Spare {
    fn start(bubblewrap: &Bubblewrap, plan: Plan) -> Result<Self> {
        let command = Command {
            agent: &bubblewrap.agent,
            text: TAKE_COMMAND,
            workspace: &bubblewrap.view.start_dir,
            env: &plan.base,
            shell: &plan.shell,
            workdir: None,
            input: true,
            pty: false,
        };
        let process = bubblewrap.launch(&command, plan.base.clone(), plan.options.clone())?;
        let (agent, resting) = (bubblewrap.agent.clone(), bubblewrap.resting.clone());
        let expiry = tokio::spawn(async move {
            let _ = tokio::time::timeout(KEPT, resting.cancelled()).await;
            let spare = lock(&SPARES).remove(&agent);
            if let Some(spare) = spare {
                spare.discard(&agent).await;
            }
        });
        let shared = bubblewrap.shared.clone();
        Ok(Self { plan, process, shared, _expiry: AbortOnDropHandle::new(expiry) })
    }

    async fn accept(&mut self, command: &Command<'_>) -> Option<()> {
        let fits = command.workdir.is_none() && command.text.len() <= LONGEST_COMMAND;
        Stat::of(self.process.identity()?.pid).filter(|stat| fits && !stat.is_dead())?;
        let text = [command.text.as_bytes(), b"\0"].concat();
        self.process.take_input()?.write(&text).await.ok()
    }

    async fn discard(self, agent: &AgentId) {
        if let Some(shell) = self.process.identity() {
            self.shared.tracker.finished(agent, (shell.pid, shell.start_time), true).await;
        }
    }
}

#[async_trait]
impl Process for Followed {
    fn identity(&self) -> Option<ProcessIdentity> {
        self.process.identity()
    }

    fn take_input(&mut self) -> Option<Box<dyn Input>> {
        None
    }

    async fn run(self: Box<Self>, output: Sink<'_>, stop: &CancellationToken) -> Result<Exit> {
        let Self { process, bubblewrap, base, shell, read_only } = *self;
        let exit = process.run(output, stop).await?;
        let shell = exit.shell.clone().unwrap_or(shell);
        // Whatever fails here fails again for the next command, which reports it.
        let options = bubblewrap.options(read_only).ok().filter(|_| !stop.is_cancelled());
        let plan = options.and_then(|options| Plan::of(&bubblewrap, options, base, shell));
        if let Some(spare) = plan.and_then(|plan| Spare::start(&bubblewrap, plan).ok()) {
            lock(&SPARES).insert(bubblewrap.agent.clone(), spare);
            // Its expiry may have come before it was there to be found.
            if bubblewrap.resting.is_cancelled() {
                lock(&SPARES).remove(&bubblewrap.agent);
            }
        }
        Ok(exit)
    }
}
