//! The life of machines: made on first use, replaced when lost, removed when idle or ownerless,
//! and taken over from the daemon before.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use hermes_home::Home;
use hermes_proto::ids::AgentId;
use tokio::sync::watch;

use super::link::{Link, end_marked};
use super::{Kind, Machine, Scope, Site, ledger};
use crate::{Shared, grace, lock};

const REMOVAL_PATIENCE: Duration = Duration::from_secs(120);
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Fleet(Mutex<HashMap<String, Arc<Slot>>>);

/// The place of one machine, which outlasts each machine that fills it.
pub struct Slot {
    kind: &'static Kind,
    name: String,
    home: Home,
    /// How the markers of this daemon's commands start.
    marker: String,
    state: tokio::sync::Mutex<State>,
    leases: watch::Sender<usize>,
    agents: Mutex<Agents>,
}

#[derive(Default)]
struct State {
    /// Set while a machine may exist.
    machine: Option<Arc<dyn Machine>>,
    link: Option<Arc<Link>>,
    grace: Duration,
    /// How the markers of an earlier daemon's commands start, until these have been ended.
    strays: Option<String>,
    watched: bool,
    used_before: bool,
}

#[derive(Default)]
struct Agents {
    /// Those that have used it, and whether they know that it was replaced since.
    informed: HashMap<AgentId, bool>,
    /// Those that may have left a process on it.
    commanding: HashSet<AgentId>,
}

/// While one is held, the machine is not idle.
pub struct Lease {
    pub link: Arc<Link>,
    claim: Claim,
}

struct Claim(Arc<Slot>);

impl Fleet {
    pub fn slot(&self, kind: &'static Kind, site: &Site, shared: &Shared) -> Arc<Slot> {
        let new = || {
            Arc::new(Slot {
                kind,
                name: site.name.clone(),
                home: site.home.clone(),
                marker: shared.tracker.daemon_prefix(),
                state: Default::default(),
                leases: watch::Sender::new(0),
                agents: Mutex::default(),
            })
        };
        lock(&self.0).entry(site.name.clone()).or_insert_with(new).clone()
    }

    /// Ends the commands that earlier daemons left running, and keeps their machines for as long as
    /// any other idle one. This does not wait for them: only their next use does.
    pub async fn recover(&self, shared: &Shared) {
        for ledger::Left { kind, site, daemon } in ledger::read(shared) {
            let machine: Arc<dyn Machine> = match (kind.machine)(&site) {
                Ok(machine) => machine.into(),
                Err(error) => {
                    tracing::warn!("cannot take over {}: {error:#}", site.name);
                    continue;
                }
            };
            let slot = self.slot(kind, &site, shared);
            lock(&slot.agents).informed.insert(site.owner.clone(), true);
            let mut state = slot.state.lock().await;
            state.strays = Some(format!("{}:{daemon}:", site.home_id));
            state.used_before = true;
            slot.fill(&mut state, machine.clone(), &site);
            drop(state);
            tokio::spawn(async move {
                let mut state = slot.state.lock().await;
                if state.strays.is_some() && machine.find().await.unwrap_or(false) {
                    let _ = state.end_strays(&*machine).await;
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
            let alone =
                slot.kind.scope == Scope::Agent && agent.as_str().starts_with(AgentId::PREFIX);
            let has_commanded = agents.commanding.remove(agent);
            if has_used && (alone || has_commanded) {
                used.push((slot.clone(), alone));
            }
            !(has_used && alone)
        });
        for (slot, alone) in used {
            let mut state = slot.state.lock().await;
            if alone {
                slot.empty(&mut state).await;
            } else if let (Some(link), grace) = (state.link.clone(), state.grace) {
                drop(state);
                let ended = end_marked(&*link.machine, &slot.marker_of(agent), grace).await;
                let _ = ended.inspect_err(|error| tracing::warn!("{}: {error:#}", slot.name));
            }
        }
    }

    /// `for_good` when no other daemon is about to start. Returns whether any machine was used.
    pub async fn shutdown(&self, for_good: bool) -> bool {
        let slots = std::mem::take(&mut *lock(&self.0));
        let leave = slots.values().map(|slot| async move {
            let mut state = slot.state.lock().await;
            let Some(machine) = state.machine.clone() else { return };
            slot.end_commands(&state).await;
            if for_good || !machine.traits().outlives_daemon {
                slot.empty(&mut state).await;
            }
        });
        // The ledger keeps what there was no time for.
        let _ = tokio::time::timeout(SHUTDOWN_PATIENCE, join_all(leave)).await;
        !slots.is_empty()
    }
}

impl Slot {
    /// The machine, which is made if need be.
    pub async fn lease(self: &Arc<Self>, site: &Site, agent: &AgentId) -> Result<Lease> {
        self.leases.send_modify(|count| *count += 1);
        let claim = Claim(self.clone());
        lock(&self.agents).informed.entry(agent.clone()).or_insert(true);
        let mut state = self.state.lock().await;
        if let Some(link) = state.link.clone() {
            return Ok(Lease { link, claim });
        }
        let link = self.connect(&mut state, site).await;
        let link =
            link.with_context(|| format!("the {} backend cannot be used", self.kind.name))?;
        Ok(Lease { link: state.link.insert(Arc::new(link)).clone(), claim })
    }

    /// Whether the machine has been replaced since this agent last heard.
    pub fn take_news(&self, agent: &AgentId) -> bool {
        let mut agents = lock(&self.agents);
        agents.informed.get_mut(agent).is_some_and(|informed| !std::mem::replace(informed, true))
    }

    pub fn next_marker(&self, agent: &AgentId) -> String {
        lock(&self.agents).commanding.insert(agent.clone());
        format!("{}far{:016x}:", self.marker_of(agent), fastrand::u64(..))
    }

    fn marker_of(&self, agent: &AgentId) -> String {
        format!("{}{agent}:", self.marker)
    }

    async fn connect(self: &Arc<Self>, state: &mut State, site: &Site) -> Result<Link> {
        let machine: Arc<dyn Machine> = (self.kind.machine)(site)?.into();
        let found = machine.find().await?;
        if found {
            state.end_strays(&*machine).await?;
        }
        ledger::record(self.kind, site, self.marker.split(':').nth(1).unwrap_or_default())?;
        self.fill(state, machine.clone(), site);
        if !found {
            machine.create().await?;
            state.strays = None;
            if state.used_before {
                lock(&self.agents).informed.values_mut().for_each(|informed| *informed = false);
            }
        }
        state.used_before = true;
        Link::establish(self.kind, site, machine).await
    }

    fn fill(self: &Arc<Self>, state: &mut State, machine: Arc<dyn Machine>, site: &Site) {
        (state.machine, state.grace) = (Some(machine), grace(&site.terminal));
        if !std::mem::replace(&mut state.watched, true) {
            let lifetime = Duration::from_secs(site.terminal.lifetime_seconds);
            tokio::spawn(self.clone().empty_when_idle(lifetime));
        }
    }

    async fn empty_when_idle(self: Arc<Self>, lifetime: Duration) {
        let mut leases = self.leases.subscribe();
        loop {
            let _ = leases.wait_for(|&count| count == 0).await;
            if tokio::time::timeout(lifetime, leases.changed()).await.is_err() {
                let mut state = self.state.lock().await;
                if *leases.borrow() == 0 {
                    state.watched = false;
                    self.end_commands(&state).await;
                    return self.empty(&mut state).await;
                }
            }
        }
    }

    /// By agent, since other sessions may be using the same host.
    async fn end_commands(&self, state: &State) {
        let agents = std::mem::take(&mut lock(&self.agents).commanding);
        let Some(link) = &state.link else { return };
        for agent in agents {
            let _ = end_marked(&*link.machine, &self.marker_of(&agent), state.grace).await;
        }
    }

    async fn empty(&self, state: &mut State) {
        let Some(machine) = state.machine.take() else { return };
        state.link = None;
        let removed = async { tokio::time::timeout(REMOVAL_PATIENCE, machine.remove()).await? };
        match removed.await {
            Ok(()) => ledger::forget(&self.home, &self.name),
            Err(error) => tracing::warn!("{} is left for the next start: {error:#}", self.name),
        }
    }
}

impl State {
    async fn end_strays(&mut self, machine: &dyn Machine) -> Result<()> {
        if let Some(prefix) = &self.strays {
            end_marked(machine, prefix, self.grace).await?;
        }
        self.strays = None;
        Ok(())
    }
}

impl Lease {
    /// After a script's output broke off: whether the machine is gone. If so, the next lease makes
    /// another.
    pub async fn is_lost(&self) -> bool {
        let lost = !self.link.machine.find().await.unwrap_or(true);
        if lost {
            self.claim.0.state.lock().await.link.take_if(|link| Arc::ptr_eq(link, &self.link));
        }
        lost
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.leases.send_modify(|count| *count -= 1);
    }
}
