//! Starting the shell for an agent's next command while its model thinks.
//!
//! A spare is an ordinary shell that waits at its gate, and is given its command there. It serves
//! one command, and only if a shell started at that moment would be the same.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use hermes_core::shell_state::{ProcessIdentity, ShellState};
use hermes_proto::env::Env;
use hermes_proto::ids::AgentId;
use hermes_sys::file_id::FileId;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::runner::Shell;
use super::{BackendContext, Command, Exit, Input, Process, Sink, lock};

/// Beside a longer wait for the model, the time that a spare saves is worth no process.
const KEPT: Duration = Duration::from_secs(30);

static SPARES: LazyLock<Mutex<HashMap<AgentId, Order>>> = LazyLock::new(Mutex::default);

/// A way to start shells.
pub trait Launcher: Send + Sync + 'static {
    /// No spare is started while the daemon has so many.
    const MOST_SPARES: usize;

    fn launch(&self, command: &Command<'_>, base: Env) -> Result<Shell>;

    /// None if it could not be told later whether that is still the same.
    fn ground(&self, command: &Command<'_>) -> Option<Ground>;
}

/// What decides how a shell starts, besides its variables.
#[derive(PartialEq)]
pub struct Ground {
    /// The program that it runs behind, with its options.
    pub wrapper: Vec<OsString>,
    pub grace: Duration,
    /// Of its directory and of what is mounted for it, each of which may be replaced under its name.
    pub identities: Vec<Option<FileId>>,
}

/// The agent that a backend was opened for.
#[derive(Clone)]
pub struct Holder {
    agent: AgentId,
    /// Fires when it has no more steps to do.
    resting: CancellationToken,
}

/// All that a command is but its text.
#[derive(PartialEq)]
struct Plan {
    workspace: PathBuf,
    base: Env,
    shell: ShellState,
}

/// A spare, and the task that starts it and lets it expire.
struct Order {
    /// Locked while the shell starts, so that none appears after the order was taken.
    stage: Arc<Mutex<Stage>>,
    _task: AbortOnDropHandle<()>,
}

enum Stage {
    Wanted,
    Ready(Box<Spare>),
    Over,
}

struct Spare {
    plan: Plan,
    ground: Ground,
    shell: Shell,
}

/// A command after which a spare is started.
struct Followed<L> {
    shell: Shell,
    launcher: L,
    holder: Holder,
    plan: Plan,
}

impl Holder {
    pub fn new(seat: &BackendContext<'_>) -> Self {
        Self { agent: seat.agent.clone(), resting: seat.cancel.clone() }
    }

    pub fn prepare(
        &self,
        launcher: impl Launcher,
        command: &Command<'_>,
        base: Env,
    ) -> Result<Box<dyn Process>> {
        if *command.agent != self.agent || command.input || command.pty {
            return Ok(Box::new(launcher.launch(command, base)?));
        }
        let plan = Plan { workspace: command.workspace.into(), base, shell: command.shell.clone() };
        let fits = |spare: &Spare| {
            command.workdir.is_none()
                && spare.plan == plan
                && launcher.ground(command).as_ref() == Some(&spare.ground)
        };
        let ready = take(&self.agent).and_then(|mut spare| {
            if fits(&spare) && spare.shell.assign(command.text) {
                return Some(spare.shell);
            }
            spare.shell.discard();
            None
        });
        let shell = ready.map_or_else(|| launcher.launch(command, plan.base.clone()), Ok)?;
        Ok(Box::new(Followed { shell, launcher, holder: self.clone(), plan }))
    }

    /// The shell starts in a task, so that the commit of the last result need not wait for it.
    fn order_spare<L: Launcher>(self, launcher: L, plan: Plan) {
        discard(&self.agent);
        // Held from here, so that the expiry cannot come before the order is there to be found.
        let mut orders = lock(&SPARES);
        if orders.len() >= L::MOST_SPARES {
            return;
        }
        let stage = Arc::new(Mutex::new(Stage::Wanted));
        let (agent, shared) = (self.agent.clone(), stage.clone());
        let task = tokio::spawn(async move {
            let started = match &mut *lock(&shared) {
                stage @ Stage::Wanted => {
                    *stage = self.start_spare(&launcher, plan).map_or(Stage::Over, Stage::Ready);
                    matches!(stage, Stage::Ready(_))
                }
                Stage::Ready(_) | Stage::Over => return,
            };
            if started {
                let _ = tokio::time::timeout(KEPT, self.resting.cancelled()).await;
            }
            discard(&self.agent);
        });
        orders.insert(agent, Order { stage, _task: AbortOnDropHandle::new(task) });
    }

    /// Whatever fails here fails again for the next command, which reports it.
    fn start_spare(&self, launcher: &impl Launcher, plan: Plan) -> Option<Box<Spare>> {
        let command = Command {
            agent: &self.agent,
            text: "",
            workspace: &plan.workspace,
            env: &plan.base,
            shell: &plan.shell,
            workdir: None,
            input: false,
            pty: false,
        };
        let ground = launcher.ground(&command)?;
        let shell = launcher.launch(&command, plan.base.clone()).ok()?;
        Some(Box::new(Spare { plan, ground, shell }))
    }
}

/// Ends the agent's spare, if it has one.
pub fn discard(agent: &AgentId) {
    take(agent).into_iter().for_each(|spare| spare.shell.discard());
}

fn take(agent: &AgentId) -> Option<Box<Spare>> {
    let order = lock(&SPARES).remove(agent)?;
    match std::mem::replace(&mut *lock(&order.stage), Stage::Over) {
        Stage::Ready(spare) => Some(spare),
        Stage::Wanted | Stage::Over => None,
    }
}

#[async_trait]
impl<L: Launcher> Process for Followed<L> {
    fn identity(&self) -> Option<ProcessIdentity> {
        self.shell.identity()
    }

    fn take_input(&mut self) -> Option<Box<dyn Input>> {
        None
    }

    async fn run(self: Box<Self>, output: Sink<'_>, stop: &CancellationToken) -> Result<Exit> {
        let Self { shell, launcher, holder, plan } = *self;
        let exit = Box::new(shell).run(output, stop).await?;
        if !stop.is_cancelled() {
            let shell = exit.shell.clone().unwrap_or(plan.shell);
            holder.order_spare(launcher, Plan { shell, ..plan });
        }
        Ok(exit)
    }
}
