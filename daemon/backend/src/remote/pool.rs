//! The lifecycle of machines: made on first use, replaced when lost, removed when idle or
//! ownerless, and taken over from the daemon before.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use hermes_home::Home;
use hermes_proto::ids::AgentId;
use hermes_sys::tasks;
use tokio::sync::watch;

use super::connection::{Connection, end_marked};
use super::{BackendKind, Machine, MachineScope, MachineSpec, records};
use crate::{Shared, grace, lock};

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(120);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

/// All remote machines of one daemon, by name.
#[derive(Default)]
pub struct MachinePool(Mutex<HashMap<String, Arc<MachineSlot>>>);

/// The place of one machine, which outlasts each machine that fills it.
pub struct MachineSlot {
    kind: &'static BackendKind,
    name: String,
    home: Home,
    /// How the markers of this daemon's commands start.
    marker: String,
    state: tokio::sync::Mutex<SlotState>,
    leases: watch::Sender<usize>,
    agents: Mutex<SlotAgents>,
}

#[derive(Default)]
struct SlotState {
    /// This is set while a machine may exist.
    machine: Option<Arc<dyn Machine>>,
    connection: Option<Arc<Connection>>,
    grace: Duration,
    /// How the markers of an earlier daemon's commands start, until these have been ended.
    leftovers: Option<String>,
    watched: bool,
    used_before: bool,
}

#[derive(Default)]
struct SlotAgents {
    /// The agents that have used the machine, and whether they know that it was replaced since.
    informed: HashMap<AgentId, bool>,
    /// The agents that may have left a process on it.
    ran_commands: HashSet<AgentId>,
}

/// The use of a connected machine.
pub struct Lease {
    pub connection: Arc<Connection>,
    guard: LeaseGuard,
}

/// Counts as one use of a slot until it is dropped.
struct LeaseGuard(Arc<MachineSlot>);

impl MachinePool {
    pub fn slot(
        &self,
        kind: &'static BackendKind,
        spec: &MachineSpec,
        shared: &Shared,
    ) -> Arc<MachineSlot> {
        let new = || {
            Arc::new(MachineSlot {
                kind,
                name: spec.name.clone(),
                home: spec.home.clone(),
                marker: shared.tracker.daemon_prefix(),
                state: Default::default(),
                leases: watch::Sender::new(0),
                agents: Mutex::default(),
            })
        };
        lock(&self.0).entry(spec.name.clone()).or_insert_with(new).clone()
    }

    /// Ends the commands that earlier daemons left running, and keeps their machines for as long as
    /// any other idle one. This does not wait for them: only their next use does.
    pub async fn recover(&self, shared: &Shared) {
        for records::OrphanedMachine { kind, spec, daemon } in records::read(shared) {
            let machine: Arc<dyn Machine> = match (kind.machine)(&spec) {
                Ok(machine) => machine.into(),
                Err(error) => {
                    tracing::warn!("cannot take over {}: {error:#}", spec.name);
                    continue;
                }
            };
            let slot = self.slot(kind, &spec, shared);
            lock(&slot.agents).informed.insert(spec.owner.clone(), true);
            let mut state = slot.state.lock().await;
            state.leftovers = Some(format!("{}:{daemon}:", spec.home_id));
            state.used_before = true;
            slot.set_machine(&mut state, machine.clone(), &spec);
            drop(state);
            tasks::spawn(async move {
                let mut state = slot.state.lock().await;
                if state.leftovers.is_some() && machine.find().await.unwrap_or(false) {
                    let _ = state.end_leftovers(&*machine).await;
                }
            });
        }
    }

    pub async fn end_agent(&self, agent: &AgentId) {
        let mut used = Vec::new();
        lock(&self.0).retain(|_, slot| {
            let mut agents = lock(&slot.agents);
            let has_used = agents.informed.remove(agent).is_some();
            // A root is only ever stopped, and goes on with its files at the next prompt.
            let alone = slot.kind.scope == MachineScope::Agent
                && agent.as_str().starts_with(AgentId::PREFIX);
            let has_run_commands = agents.ran_commands.remove(agent);
            if has_used && (alone || has_run_commands) {
                used.push((slot.clone(), alone));
            }
            !(has_used && alone)
        });
        for (slot, alone) in used {
            let mut state = slot.state.lock().await;
            if alone {
                slot.remove_machine(&mut state).await;
            } else if let (Some(connection), grace) = (state.connection.clone(), state.grace) {
                drop(state);
                let ended = end_marked(&*connection.machine, &slot.marker_of(agent), grace).await;
                let _ = ended.inspect_err(|error| tracing::warn!("{}: {error:#}", slot.name));
            }
        }
    }

    /// Returns whether any machine was used. `for_good` means that no other daemon is about to
    /// start.
    pub async fn shutdown(&self, for_good: bool) -> bool {
        let slots = std::mem::take(&mut *lock(&self.0));
        let leave = slots.values().map(|slot| async move {
            let mut state = slot.state.lock().await;
            let Some(machine) = state.machine.clone() else { return };
            slot.end_commands(&state).await;
            if for_good || !machine.properties().outlives_daemon {
                slot.remove_machine(&mut state).await;
            }
        });
        // Machines that were not removed in time stay on record for the next daemon.
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, join_all(leave)).await;
        !slots.is_empty()
    }
}

impl MachineSlot {
    /// Leases the machine, and makes it first if need be.
    pub async fn lease(self: &Arc<Self>, spec: &MachineSpec, agent: &AgentId) -> Result<Lease> {
        self.leases.send_modify(|count| *count += 1);
        let guard = LeaseGuard(self.clone());
        lock(&self.agents).informed.entry(agent.clone()).or_insert(true);
        let mut state = self.state.lock().await;
        if let Some(connection) = state.connection.clone() {
            return Ok(Lease { connection, guard });
        }
        let connection = self.connect(&mut state, spec).await;
        let connection =
            connection.with_context(|| format!("the {} backend cannot be used", self.kind.name))?;
        Ok(Lease { connection: state.connection.insert(Arc::new(connection)).clone(), guard })
    }

    /// Whether the machine has been replaced since this agent last heard.
    pub fn take_replacement_notice(&self, agent: &AgentId) -> bool {
        let mut agents = lock(&self.agents);
        agents.informed.get_mut(agent).is_some_and(|informed| !std::mem::replace(informed, true))
    }

    pub fn next_marker(&self, agent: &AgentId) -> String {
        lock(&self.agents).ran_commands.insert(agent.clone());
        format!("{}remote{:016x}:", self.marker_of(agent), fastrand::u64(..))
    }

    fn marker_of(&self, agent: &AgentId) -> String {
        format!("{}{agent}:", self.marker)
    }

    async fn connect(
        self: &Arc<Self>,
        state: &mut SlotState,
        spec: &MachineSpec,
    ) -> Result<Connection> {
        let machine: Arc<dyn Machine> = (self.kind.machine)(spec)?.into();
        let found = machine.find().await?;
        if found {
            state.end_leftovers(&*machine).await?;
        }
        records::record(self.kind, spec, self.marker.split(':').nth(1).unwrap_or_default())?;
        self.set_machine(state, machine.clone(), spec);
        if !found {
            machine.create().await?;
            state.leftovers = None;
            if state.used_before {
                lock(&self.agents).informed.values_mut().for_each(|informed| *informed = false);
            }
        }
        state.used_before = true;
        Connection::establish(self.kind, spec, machine).await
    }

    fn set_machine(
        self: &Arc<Self>,
        state: &mut SlotState,
        machine: Arc<dyn Machine>,
        spec: &MachineSpec,
    ) {
        (state.machine, state.grace) = (Some(machine), grace(&spec.terminal));
        if !std::mem::replace(&mut state.watched, true) {
            let lifetime = Duration::from_secs(spec.terminal.lifetime_seconds);
            tasks::spawn(self.clone().remove_when_idle(lifetime));
        }
    }

    async fn remove_when_idle(self: Arc<Self>, lifetime: Duration) {
        let mut leases = self.leases.subscribe();
        loop {
            let _ = leases.wait_for(|&count| count == 0).await;
            if tokio::time::timeout(lifetime, leases.changed()).await.is_err() {
                let mut state = self.state.lock().await;
                if *leases.borrow() == 0 {
                    state.watched = false;
                    self.end_commands(&state).await;
                    return self.remove_machine(&mut state).await;
                }
            }
        }
    }

    /// Ends commands agent by agent, since other sessions may be using the same host.
    async fn end_commands(&self, state: &SlotState) {
        let agents = std::mem::take(&mut lock(&self.agents).ran_commands);
        let Some(connection) = &state.connection else { return };
        for agent in agents {
            let _ = end_marked(&*connection.machine, &self.marker_of(&agent), state.grace).await;
        }
    }

    async fn remove_machine(&self, state: &mut SlotState) {
        let Some(machine) = state.machine.take() else { return };
        state.connection = None;
        let removed = async { tokio::time::timeout(REMOVAL_TIMEOUT, machine.remove()).await? };
        match removed.await {
            Ok(()) => records::forget(&self.home, &self.name),
            Err(error) => tracing::warn!("{} is left for the next start: {error:#}", self.name),
        }
    }
}

impl SlotState {
    async fn end_leftovers(&mut self, machine: &dyn Machine) -> Result<()> {
        if let Some(prefix) = &self.leftovers {
            end_marked(machine, prefix, self.grace).await?;
        }
        self.leftovers = None;
        Ok(())
    }
}

impl Lease {
    /// Asks whether the machine is gone, after a script's output broke off. If so, the next lease
    /// makes another.
    pub async fn is_lost(&self) -> bool {
        let lost = !self.connection.machine.find().await.unwrap_or(true);
        if lost {
            self.guard
                .0
                .state
                .lock()
                .await
                .connection
                .take_if(|connection| Arc::ptr_eq(connection, &self.connection));
        }
        lost
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.0.leases.send_modify(|count| *count -= 1);
    }
}
