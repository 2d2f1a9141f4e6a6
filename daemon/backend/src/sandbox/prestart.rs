//! Starting the shell for an agent's next command while its model answers, which hides the three
//! milliseconds that entering a sandbox takes.
//!
//! A prestarted shell waits for its start signal like any other, and is given its command while it
//! waits. It serves one command, and only if a shell started at that moment would be the same.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use async_trait::async_trait;
use hermes_core::shell_state::{ProcessIdentity, ShellState};
use hermes_proto::env::Env;
use hermes_proto::ids::AgentId;
use hermes_sys::file_id::FileId;
use hermes_sys::process::ProcessKey;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::start::OpenSandbox;
use super::{Bubblewrap, Protection};
use crate::runner::ShellProcess;
use crate::supervisor::Limits;
use crate::{Command, Exit, Input, Process, Sink, lock};

/// After a longer wait for the model, the time saved is not worth an idle process.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// The prestarted shells of a daemon, at most one for each agent.
#[derive(Default)]
pub struct PrestartedShells(Mutex<HashMap<AgentId, PrestartedShell>>);

struct PrestartedShell {
    fingerprint: ShellFingerprint,
    shell: ShellProcess,
    _expiry: AbortOnDropHandle<()>,
}

/// All that decides how a shell starts.
#[derive(PartialEq)]
struct ShellFingerprint {
    sandbox: ProcessKey,
    base: Env,
    state: ShellState,
    grace: Duration,
    limits: Limits,
    protection: Protection,
    /// The directory and the protected files can each be replaced under their names. The time of
    /// birth tells a new one that got the old one's inode.
    files: Vec<Option<(FileId, Option<SystemTime>)>>,
}

/// A command after which the next shell is prestarted.
pub(super) struct PrestartingProcess {
    shell: ShellProcess,
    bubblewrap: Arc<Bubblewrap>,
    sandbox: OpenSandbox,
    base: Env,
    state: ShellState,
}

impl PrestartedShells {
    /// Ends the agent's prestarted shell, if it has one.
    pub fn discard(&self, agent: &AgentId) {
        self.take(agent);
    }

    fn take(&self, agent: &AgentId) -> Option<PrestartedShell> {
        lock(&self.0).remove(agent)
    }
}

impl PrestartingProcess {
    /// Gives the command to the prestarted shell if that still fits, and otherwise to a new one.
    pub fn prepare(
        bubblewrap: &Arc<Bubblewrap>,
        sandbox: OpenSandbox,
        command: &Command<'_>,
        base: Env,
    ) -> Result<Self> {
        let state = command.shell.clone();
        let prestarted = bubblewrap.shared.prestarted.take(command.agent).and_then(|mut found| {
            let fits = command.workdir.is_none()
                && bubblewrap.fingerprint(&sandbox, &base, &state)? == found.fingerprint;
            (fits && found.shell.assign(command.text)).then_some(found.shell)
        });
        let start = || bubblewrap.start_shell(&sandbox, command, base.clone());
        let shell = prestarted.map_or_else(start, Ok)?;
        Ok(Self { shell, bubblewrap: bubblewrap.clone(), sandbox, base, state })
    }
}

impl Bubblewrap {
    /// Whatever fails here fails again for the next command, which reports it.
    fn prestart(&self, sandbox: &OpenSandbox, base: Env, shell: &ShellState) -> Option<()> {
        let fingerprint = self.fingerprint(sandbox, &base, shell)?;
        let (agent, workspace, env) = (&self.agent, &*self.view.start_dir, &Env::default());
        let command = Command {
            agent,
            text: "",
            workspace,
            env,
            shell,
            workdir: None,
            input: false,
            pty: false,
        };
        let shell = self.start_shell(sandbox, &command, base).ok()?;
        let (shared, agent, idle) = (self.shared.clone(), agent.clone(), self.idle.clone());
        // The lock is held from here, so that the shell cannot expire before it is listed.
        let mut all = lock(&self.shared.prestarted.0);
        let _expiry = AbortOnDropHandle::new(hermes_sys::tasks::spawn(async move {
            let _ = tokio::time::timeout(MAX_WAIT, idle.cancelled()).await;
            shared.prestarted.discard(&agent);
        }));
        all.insert(self.agent.clone(), PrestartedShell { fingerprint, shell, _expiry });
        Some(())
    }

    /// Returns `None` if the shell's directory cannot be identified from outside the sandbox.
    fn fingerprint(
        &self,
        sandbox: &OpenSandbox,
        base: &Env,
        state: &ShellState,
    ) -> Option<ShellFingerprint> {
        let identify = |path: &Path| {
            let found = self.view.on_host(path)?.symlink_metadata().ok()?;
            Some((FileId::of(&found), found.created().ok()))
        };
        let directory = state.cwd.as_ref().unwrap_or(&self.view.start_dir);
        let on_host = self.view.on_host(directory)?;
        hermes_sys::fs::PathHandle::open_without_links(&on_host).ok()?;
        let protection = self.view.protection();
        let files =
            protection.pinned.keys().chain([directory]).map(|path| identify(path)).collect();
        Some(ShellFingerprint {
            sandbox: sandbox.init,
            base: base.clone(),
            state: state.clone(),
            grace: self.grace,
            limits: self.limits,
            protection,
            files,
        })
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
        let Self { shell, bubblewrap, sandbox, base, state } = *self;
        let exit = Box::new(shell).run(output, stop).await?;
        if !stop.is_cancelled() {
            bubblewrap.prestart(&sandbox, base, exit.shell.as_ref().unwrap_or(&state));
        }
        Ok(exit)
    }
}
