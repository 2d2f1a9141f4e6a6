//! Starting the sandbox for an agent's next command while its model answers, which hides the
//! several milliseconds that bubblewrap takes.
//!
//! A prestarted shell waits for its start signal like any other, and is given its command while it
//! waits. It serves one command, and only if a shell started at that moment would be the same.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use hermes_core::shell_state::{ProcessIdentity, ShellState};
use hermes_proto::env::Env;
use hermes_proto::ids::AgentId;
use hermes_sys::file_id::FileId;
use hermes_sys::fs::PathHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Bubblewrap;
use crate::runner::ShellProcess;
use crate::{Command, Exit, Input, Process, Sink, lock};

/// After a longer wait for the model, the time saved is not worth an idle process.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// The prestarted shells of a daemon, at most one for each agent.
#[derive(Default)]
pub struct PrestartedShells(Mutex<HashMap<AgentId, Slot>>);

/// One agent's prestarted shell, with the task that starts it and lets it expire.
struct Slot {
    /// This is locked while the shell starts, so that none appears after the slot was emptied.
    state: Arc<Mutex<SlotState>>,
    _task: AbortOnDropHandle<()>,
}

enum SlotState {
    Pending,
    Ready(Box<PrestartedShell>),
    Closed,
}

struct PrestartedShell {
    inputs: ShellInputs,
    fingerprint: SandboxFingerprint,
    shell: ShellProcess,
}

/// The directory and the variables that a shell starts with.
#[derive(PartialEq)]
struct ShellInputs {
    workspace: PathBuf,
    base: Env,
    state: ShellState,
}

/// What decides how a sandbox starts, besides its [`ShellInputs`].
#[derive(PartialEq)]
struct SandboxFingerprint {
    program: PathBuf,
    options: Vec<OsString>,
    grace: Duration,
    /// The directory and the mounts are compared by identity, since each can be replaced under its
    /// name.
    directory: FileId,
    mounts: Vec<Option<FileId>>,
}

/// Starts one agent's shells, ahead of their commands where it can.
#[derive(Clone)]
pub(super) struct Prestarter {
    pub bubblewrap: Arc<Bubblewrap>,
    pub agent: AgentId,
    /// This is cancelled when the agent is parked or stopped.
    pub cancel: CancellationToken,
}

/// A command after which the next shell is prestarted.
struct PrestartingProcess {
    shell: ShellProcess,
    prestarter: Prestarter,
    inputs: ShellInputs,
    read_only: bool,
}

impl PrestartedShells {
    /// Ends the agent's prestarted shell, if it has one.
    pub fn discard(&self, agent: &AgentId) {
        if let Some(prestarted) = self.take(agent) {
            prestarted.shell.discard();
        }
    }

    fn take(&self, agent: &AgentId) -> Option<Box<PrestartedShell>> {
        let slot = lock(&self.0).remove(agent)?;
        match std::mem::replace(&mut *lock(&slot.state), SlotState::Closed) {
            SlotState::Ready(prestarted) => Some(prestarted),
            SlotState::Pending | SlotState::Closed => None,
        }
    }
}

impl Prestarter {
    /// Gives the command to the prestarted shell if that still fits, and otherwise to a new one.
    pub fn prepare(
        &self,
        command: &Command<'_>,
        base: Env,
        read_only: bool,
    ) -> Result<Box<dyn Process>> {
        if *command.agent != self.agent || command.input || command.pty {
            return Ok(Box::new(self.bubblewrap.start_shell(command, base, read_only)?));
        }
        let inputs =
            ShellInputs { workspace: command.workspace.into(), base, state: command.shell.clone() };
        let prestarted = self.shells().take(&self.agent).and_then(|mut found| {
            let fits = command.workdir.is_none()
                && found.inputs == inputs
                && self.fingerprint(&inputs, read_only).as_ref() == Some(&found.fingerprint);
            if fits && found.shell.assign(command.text) {
                return Some(found.shell);
            }
            found.shell.discard();
            None
        });
        let shell = match prestarted {
            Some(shell) => shell,
            None => self.bubblewrap.start_shell(command, inputs.base.clone(), read_only)?,
        };
        Ok(Box::new(PrestartingProcess { shell, prestarter: self.clone(), inputs, read_only }))
    }

    /// The shell starts in a task, so that the commit of the last result need not wait for it.
    fn schedule(&self, inputs: ShellInputs, read_only: bool) {
        self.shells().discard(&self.agent);
        // The lock is held from here, so that the task cannot expire before its slot exists.
        let mut slots = lock(&self.shells().0);
        let state = Arc::new(Mutex::new(SlotState::Pending));
        let (this, task_state) = (self.clone(), state.clone());
        let task = tokio::spawn(async move {
            let started = match &mut *lock(&task_state) {
                state @ SlotState::Pending => {
                    let prestarted = this.start(inputs, read_only);
                    *state = prestarted.map_or(SlotState::Closed, SlotState::Ready);
                    matches!(state, SlotState::Ready(_))
                }
                SlotState::Ready(_) | SlotState::Closed => return,
            };
            if started {
                let _ = tokio::time::timeout(MAX_WAIT, this.cancel.cancelled()).await;
            }
            this.shells().discard(&this.agent);
        });
        slots.insert(self.agent.clone(), Slot { state, _task: AbortOnDropHandle::new(task) });
    }

    /// Whatever fails here fails again for the next command, which reports it.
    fn start(&self, inputs: ShellInputs, read_only: bool) -> Option<Box<PrestartedShell>> {
        let command = Command {
            agent: &self.agent,
            text: "",
            workspace: &inputs.workspace,
            env: &inputs.base,
            shell: &inputs.state,
            workdir: None,
            input: false,
            pty: false,
        };
        let fingerprint = self.fingerprint(&inputs, read_only)?;
        let shell = self.bubblewrap.start_shell(&command, inputs.base.clone(), read_only).ok()?;
        Some(Box::new(PrestartedShell { inputs, fingerprint, shell }))
    }

    /// Returns `None` if the shell's directory cannot be identified from outside the sandbox.
    fn fingerprint(&self, inputs: &ShellInputs, read_only: bool) -> Option<SandboxFingerprint> {
        let Bubblewrap { program, view, network, grace, .. } = &*self.bubblewrap;
        let directory = view.on_host(inputs.state.cwd.as_ref().unwrap_or(&view.start_dir))?;
        let directory = PathHandle::open_without_links(&directory).ok()?.metadata().ok()?;
        Some(SandboxFingerprint {
            program: program.clone(),
            options: view.options(*network, read_only).ok()?,
            grace: *grace,
            directory: FileId::of(&directory),
            mounts: view.mount_identities(),
        })
    }

    fn shells(&self) -> &PrestartedShells {
        &self.bubblewrap.shared.prestarted
    }
}

#[async_trait]
impl Process for PrestartingProcess {
    fn identity(&self) -> Option<ProcessIdentity> {
        self.shell.identity()
    }

    fn take_input(&mut self) -> Option<Box<dyn Input>> {
        None
    }

    fn supervised(&mut self) -> Option<&mut ShellProcess> {
        Some(&mut self.shell)
    }

    async fn run(self: Box<Self>, output: Sink<'_>, stop: &CancellationToken) -> Result<Exit> {
        let Self { shell, prestarter, inputs, read_only } = *self;
        let exit = Box::new(shell).run(output, stop).await?;
        if !stop.is_cancelled() {
            let state = exit.shell.clone().unwrap_or(inputs.state);
            prestarter.schedule(ShellInputs { state, ..inputs }, read_only);
        }
        Ok(exit)
    }
}
