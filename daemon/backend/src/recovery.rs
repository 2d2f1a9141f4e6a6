//! Taking over the commands of the last daemon, and ending those that nobody waits for.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use hermes_core::shell_state::ProcessIdentity;
use hermes_home::Home;
use hermes_home::secrets::Secret;
use hermes_proto::ids::AgentId;
use hermes_sys::process::{ProcessHandle, ProcessKey};
use tokio::time::{Instant, timeout_at};

use crate::command_context::CommandContext;
use crate::job_record::JobRecord;
use crate::supervised::{ShellProcess, outcome_unknown};
use crate::supervisor::{Reply, Request, Retention, SupervisorState};
use crate::tracker::key_of;
use crate::{Backends, Process, lock, sandbox};

/// A command that has lost its supervisor may still finish within this time. Most do, and their
/// work is then whole, not half done.
const FINISH_TIMEOUT: Duration = Duration::from_secs(3);

/// The commands of the last daemon that are in the foreground and have not been taken over yet.
#[derive(Default)]
pub struct InheritedCommands(Mutex<HashMap<ProcessKey, InheritedCommand>>);

struct InheritedCommand {
    agent: AgentId,
    /// Whether a call in the journal waits for it.
    is_awaited: bool,
    /// When it ended, or else when it was found running.
    ran_until: f64,
    has_ended: bool,
    /// What was masked when it started. If that could not be read, its output is not used.
    secrets: Option<Vec<Secret>>,
}

impl Backends {
    /// Takes over what earlier daemons of this home left running, and ends what has lost its owner.
    /// `started` has the shells in the journal. Returns the agents that still have processes.
    pub async fn recover(&self, started: Vec<(AgentId, ProcessIdentity)>) -> Vec<AgentId> {
        let shared = &self.shared;
        let was_stopped = shared.home.stop_marker().exists();
        if was_stopped {
            shared.supervisor.end().await;
            JobRecord::mark_all_stopped(&shared.home);
        }
        let (held, is_lost) = match shared.supervisor.find().await {
            SupervisorState::Holds(held) => (held, was_stopped),
            SupervisorState::Lost => (Vec::new(), true),
        };
        let listed_at = hermes_proto::now();
        let records = JobRecord::load_all(&shared.home);
        let held_keys = HashSet::<ProcessKey>::from_iter(held.iter().map(|it| it.process));
        let in_background =
            HashSet::<ProcessKey>::from_iter(records.iter().filter_map(JobRecord::key));

        let shells = started.iter().filter_map(|(_, shell)| key_of(shell));
        let strays = shells.filter(|key| !held_keys.contains(key) && key.alive().is_some());
        let strays = Vec::from_iter(strays);
        if !was_stopped {
            let in_foreground = strays.iter().filter(|key| !in_background.contains(key));
            let_finish(&Vec::from_iter(in_foreground.copied())).await;
        }
        let living = started.into_iter().map(|(agent, _)| agent).filter(|_| !is_lost).collect();
        let mut agents = shared.tracker.recover(&living, &strays).await;
        for command in &held {
            let is_job = in_background.contains(&command.process);
            shared.tracker.inherit(
                &command.agent,
                Some(command.process),
                is_job.then_some(command.grace),
            );
            agents.insert(command.agent.clone());
            if !is_job {
                let secrets = self.read_secrets(command.process).await;
                let (agent, ran_until) =
                    (command.agent.clone(), listed_at - command.since_end.as_secs_f64());
                let has_ended = !command.since_end.is_zero();
                let inherited =
                    InheritedCommand { agent, is_awaited: false, ran_until, has_ended, secrets };
                lock(&shared.inherited.0).insert(command.process, inherited);
            }
        }
        for record in records {
            let mut process = None;
            if let Some(key) = record.key().filter(|key| held_keys.contains(key)) {
                let attached =
                    ShellProcess::attach(shared, &record.agent, key, Retention::Background);
                process = attached.await.ok();
            }
            shared.jobs.recover(record, process);
        }

        shared.pool.recover(shared).await;
        let home = shared.home.clone();
        hermes_sys::tasks::spawn_blocking(move || sandbox::remove_stale(&home));
        agents.into_iter().collect()
    }

    /// Returns when each agent's last inherited command ended, which is infinity while one runs.
    pub fn command_ends(&self) -> HashMap<AgentId, f64> {
        let mut ends = HashMap::<AgentId, f64>::new();
        for command in lock(&self.shared.inherited.0).values() {
            let end = if command.has_ended { command.ran_until } else { f64::INFINITY };
            let last = ends.entry(command.agent.clone()).or_default();
            *last = end.max(*last);
        }
        ends
    }

    /// Notes that a call waits for this command, and returns until when that is known to have kept
    /// it waiting. Returns `None` if its result cannot be had.
    pub fn await_command(&self, shell: &ProcessIdentity) -> Option<f64> {
        let mut inherited = lock(&self.shared.inherited.0);
        match key_of(shell).and_then(|key| inherited.get_mut(&key)) {
            Some(command) if command.secrets.is_none() => None,
            Some(command) => {
                command.is_awaited = true;
                Some(command.ran_until)
            }
            None => self.shared.jobs.started_as(shell).map(|_| 0.0),
        }
    }

    /// Returns the secrets that were known when a command started, until it is taken over.
    pub fn secrets_of(&self, shell: &ProcessIdentity) -> Vec<Secret> {
        let inherited = lock(&self.shared.inherited.0);
        key_of(shell).and_then(|key| inherited.get(&key)?.secrets.clone()).unwrap_or_default()
    }

    async fn read_secrets(&self, shell: ProcessKey) -> Option<Vec<Secret>> {
        let (_, reply, context) =
            self.shared.supervisor.open(&Request::Attach(shell)).await.ok()?;
        let Reply::Started { .. } = reply else { return None };
        let context: CommandContext = serde_json::from_slice(&context).unwrap_or_default();
        Some(Vec::from_iter(context.secrets()))
    }

    /// Call this once all sessions are recovered. The rest have a committed result already, or
    /// belong to an agent that is being stopped.
    pub fn release_unawaited(&self) {
        self.release_inherited(&|command| !command.is_awaited);
    }

    /// Call this once an agent's call has a committed result, or will never get one. The supervisor
    /// then forgets its command.
    pub fn release_call(&self, agent: &AgentId) {
        self.shared.supervisor.committed(agent);
        self.release_inherited(&|command| command.agent == *agent);
    }

    /// Returns the command that an earlier daemon started for a call. It may have ended already.
    pub async fn take_over(
        &self,
        agent: &AgentId,
        shell: &ProcessIdentity,
        in_background: bool,
    ) -> Result<Box<dyn Process>> {
        let key = ProcessKey { pid: shell.pid, start_time: shell.start_time };
        let retention = if in_background { Retention::Background } else { Retention::Foreground };
        match ShellProcess::attach(&self.shared, agent, key, retention).await {
            Ok(process) => {
                lock(&self.shared.inherited.0).remove(&key);
                Ok(Box::new(process))
            }
            Err(error) => {
                self.shared.tracker.end_stray(key).await;
                self.shared.tracker.forget(agent, key);
                Err(outcome_unknown(&error))
            }
        }
    }

    fn release_inherited(&self, chosen: &dyn Fn(&InheritedCommand) -> bool) {
        let mut inherited = lock(&self.shared.inherited.0);
        for (key, _) in inherited.extract_if(|_, command| chosen(command)) {
            let shared = self.shared.clone();
            hermes_sys::tasks::spawn(async move {
                _ = shared.supervisor.open(&Request::Release(key)).await
            });
        }
    }
}

/// Ends all that earlier daemons of a home left running on this machine, unless a daemon is running.
pub async fn end_all_commands(home: &Home) {
    let Backends { shared } = Backends::new(home);
    if hermes_home::lock::holder(home).is_none() {
        shared.tracker.recover(&HashSet::new(), &shared.supervisor.shells()).await;
        shared.supervisor.end_with_scopes().await;
        JobRecord::mark_all_stopped(home);
    }
}

/// Waits a moment for commands that have lost their supervisor to exit by themselves.
pub async fn let_finish(shells: &[ProcessKey]) {
    let deadline = Instant::now() + FINISH_TIMEOUT;
    for shell in shells {
        if let Some(handle) =
            ProcessHandle::open(shell.pid).ok().filter(|_| shell.alive().is_some())
        {
            let _ = timeout_at(deadline, handle.exited()).await;
        }
    }
}
