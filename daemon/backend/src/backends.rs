//! A daemon's backends: opening the configured one, and ending or handing over what they run.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use hermes_home::Home;
use hermes_home::config::Settings;
use hermes_proto::ids::{AgentId, SessionId};
use tokio_util::sync::CancellationToken;

use crate::job_record::JobRecord;
use crate::jobs::{BackgroundProcess, BackgroundProcesses};
use crate::local::Local;
use crate::namespaces::NamespaceLeases;
use crate::recovery::InheritedCommands;
use crate::remote::{self, MachinePool, Remote};
use crate::sandbox::{PrestartedShells, Sandbox};
use crate::supervisor::SupervisorClient;
use crate::tracker::{self, ProcessTracker};
use crate::{Backend, BackendContext};

/// All backends of one daemon.
#[derive(Clone)]
pub struct Backends {
    pub(crate) shared: Arc<Shared>,
}

/// The state that all backends of one daemon share.
pub(crate) struct Shared {
    pub(crate) home: Home,
    pub(crate) tracker: ProcessTracker,
    pub(crate) jobs: BackgroundProcesses,
    pub(crate) supervisor: SupervisorClient,
    pub(crate) inherited: InheritedCommands,
    /// Each call that only waits for a command which outlives the daemon holds a clone of this.
    pub(crate) resumable_calls: Arc<()>,
    pub(crate) pool: MachinePool,
    pub(crate) namespaces: NamespaceLeases,
    pub(crate) prestarted: PrestartedShells,
}

impl Backends {
    pub fn new(home: &Home) -> Self {
        let supervisor = SupervisorClient::new(home);
        let shared = Shared {
            home: home.clone(),
            tracker: ProcessTracker::new(home),
            jobs: BackgroundProcesses::new(home, supervisor.detached.clone()),
            supervisor,
            inherited: InheritedCommands::default(),
            resumable_calls: Arc::default(),
            pool: MachinePool::default(),
            namespaces: NamespaceLeases::default(),
            prestarted: PrestartedShells::default(),
        };
        Self { shared: Arc::new(shared) }
    }

    /// Checks the settings and returns the backend, without connecting to anything yet.
    pub fn open(&self, context: &BackendContext<'_>) -> Result<Arc<dyn Backend>> {
        let Settings { config, env } = context.settings;
        let (name, mode) = (config.terminal.backend.as_str(), &config.terminal.home_mode);
        ensure!(
            ["auto", "real", "profile"].contains(&mode.as_str()),
            "terminal.home_mode is `{mode}`; set it to auto, real or profile"
        );
        Ok(match (name, remote::kind_of(&config.terminal, env)) {
            (_, Some(kind)) => Arc::new(Remote::new(kind, &self.shared, context)?),
            ("local", _) => Arc::new(Local::new(&self.shared, context)?),
            ("sandbox", _) => Arc::new(Sandbox::new(&self.shared, context)?),
            _ => bail!(
                "`{name}` is not a backend; set terminal.backend to one of local, sandbox, {}",
                Vec::from_iter(remote::KINDS.iter().map(|kind| kind.name)).join(", ")
            ),
        })
    }

    /// Opens a backend for no particular agent, to learn whether the settings suit a session in
    /// this directory.
    pub fn open_for_session(
        &self,
        settings: &Settings,
        workspace: &Path,
    ) -> Result<Arc<dyn Backend>> {
        let (session, cancel) = (&SessionId::from("check"), &CancellationToken::new());
        self.open(&BackendContext {
            session,
            agent: &session.root(),
            workspace,
            settings,
            cancel,
            isolated: false,
        })
    }

    /// Whether the settings are good, and the backend can be reached.
    pub async fn check(&self, settings: &Settings, workspace: &Path) -> Result<()> {
        self.open_for_session(settings, workspace)?.check().await
    }

    /// The agents that may have background or leftover processes.
    pub fn agents(&self) -> Vec<AgentId> {
        [self.shared.jobs.agents(), self.shared.tracker.agents()].concat()
    }

    /// Ends the agent's background and leftover processes, and returns when they are gone.
    pub async fn end_agent(&self, agent: &AgentId) {
        let Shared { jobs, tracker, pool, namespaces, .. } = &*self.shared;
        self.shared.prestarted.discard(agent);
        namespaces.release(agent);
        tokio::join!(jobs.end_agent(agent), tracker.end_agent(agent));
        pool.end_agent(agent).await;
    }

    pub fn jobs(&self) -> &BackgroundProcesses {
        &self.shared.jobs
    }

    /// Returns the TCP ports on which each of these listens on this machine.
    pub async fn ports_of(&self, jobs: &[Arc<BackgroundProcess>]) -> Vec<Vec<u16>> {
        let shell = |job: &BackgroundProcess| job.shell.as_ref().and_then(tracker::key_of);
        let commands = Vec::from_iter(jobs.iter().map(|job| (job.marker.as_str(), shell(job))));
        self.shared.tracker.ports_of(&commands).await
    }

    /// How many calls do nothing but wait for a command that the next daemon can take over.
    pub fn resumable_calls(&self) -> usize {
        let jobs = self.shared.jobs.all();
        let awaited = jobs.iter().filter(|job| job.shell.is_some() && job.is_awaited()).count();
        awaited + Arc::strong_count(&self.shared.resumable_calls) - 1
    }

    /// Leaves the supervisor's commands and their results to the next daemon. Call this before the
    /// calls that wait for them are dropped.
    pub fn detach(&self) {
        self.shared.supervisor.detached.cancel();
    }

    /// Ends what cannot pass to the next daemon.
    pub async fn shutdown(&self) {
        let Shared { home, jobs, tracker, pool, .. } = &*self.shared;
        self.shared.namespaces.release_all();
        jobs.end_unsupervised().await;
        if pool.shutdown(home.stop_marker().exists()).await {
            tracker.end_helpers().await;
        }
    }

    /// Ends the rest too, for a daemon that has no successor.
    pub async fn end_commands(&self) {
        let Shared { home, tracker, supervisor, .. } = &*self.shared;
        let agents = tracker.agents();
        futures_util::future::join_all(agents.iter().map(|agent| tracker.end_agent(agent))).await;
        supervisor.end_with_scopes().await;
        JobRecord::mark_all_stopped(home);
    }

    /// The agent whose command started this process, however indirectly.
    pub fn agent_of(&self, pid: i32) -> Option<AgentId> {
        self.shared.tracker.agent_of(pid)
    }
}
