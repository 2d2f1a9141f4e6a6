//! All sessions at once: recovering them, handing them secrets, and draining them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use hermes_core::records::SessionRecord;
use hermes_core::tree::Tree;
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_proto::env::Env;
use hermes_proto::error::Error;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::Resumed;
use hermes_proto::subagent::PauseCause;
use hermes_sys::sync::lock;

use super::owner::{self, Unsaved};
use super::setup::{fingerprint, lost_keys};
use super::{Sessions, Vault};
use crate::agent::Services;

/// Long enough for a run of short sessions to share one trim.
const TRIM_AFTER: Duration = Duration::from_secs(5);

/// What a start does with unfinished work.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// Pauses it: the last daemon was stopped on purpose, and this one is only being looked at.
    Hold,
    /// Carries it on, but for what an earlier start held.
    Continue,
    /// Carries it all on.
    Release,
}

impl Sessions {
    /// Recovery is the normal start.
    pub async fn start(services: Services, vault: Vault, start: Start) -> Result<Arc<Self>> {
        let leftovers = services.journal.processes().await?;
        let any_recorded = !leftovers.is_empty();
        services.backends.recover(leftovers).await;
        let sessions = Arc::new(Self {
            services: Arc::new(services),
            vault,
            hub: Default::default(),
            owners: Default::default(),
            runners: Default::default(),
            activity: Default::default(),
            cut_off: Default::default(),
            departures: Default::default(),
            halts: Default::default(),
            commits: Default::default(),
            askers: Default::default(),
            buyers: Default::default(),
            may_hold_work: true.into(),
            started: std::time::Instant::now(),
        });
        sessions.restore_mcp_servers();
        tokio::spawn(super::power::keep_awake(sessions.clone()));
        tokio::spawn(super::power::follow_sleep(sessions.clone()));
        if any_recorded {
            // If this is not saved, the next start merely looks for them again.
            drop(sessions.journal().forget_processes());
        }
        let mut recoveries = Vec::new();
        for record in sessions.journal().active_sessions().await? {
            let id = record.id();
            let lacking = lost_keys(&record.setup, &sessions.vault.variables(id)).is_some();
            sessions.vault.set_lacking_keys(id, lacking);
            let begin = || owner::start(&sessions, id, start);
            lock(&sessions.owners).entry(id.clone()).or_insert_with(begin);
            recoveries.push(sessions.call(id, Unsaved::InsistAndWarn, move |tree| {
                match start {
                    Start::Hold => {}
                    Start::Continue => _ = tree.unblock(),
                    Start::Release => _ = tree.release_all(),
                }
                Ok(())
            }));
        }
        // So that the first client is not shown the last daemon's statuses.
        join_all(recoveries).await;
        tokio::spawn(sessions.clone().give_back_memory());
        Ok(sessions)
    }

    /// Without this, a daemon would stay as large as its widest session made it.
    async fn give_back_memory(self: Arc<Self>) {
        loop {
            self.departures.notified().await;
            tokio::time::sleep(TRIM_AFTER).await;
            hermes_sys::heap::trim();
            hermes_home::disk_reserve::keep_reserve(&self.services.home);
        }
    }

    pub async fn release(self: &Arc<Self>) -> Result<Resumed, Error> {
        self.check_not_draining()?;
        let active = self.journal().active_sessions().await?;
        self.in_each(active.iter().map(SessionRecord::id), Tree::release_all).await
    }

    /// How many agents are paused because the daemon was stopped.
    pub async fn held(&self) -> Result<usize> {
        if !self.may_hold_work.load(Ordering::Relaxed) {
            return Ok(0);
        }
        let held = self.journal().paused(Some(PauseCause::DaemonStopped)).await?;
        self.may_hold_work.store(held > 0, Ordering::Relaxed);
        Ok(held)
    }

    pub async fn supply(
        self: &Arc<Self>,
        env: Env,
        named: Option<SessionId>,
    ) -> Result<Resumed, Error> {
        let mut supplied = Vec::new();
        for record in self.journal().active_sessions().await? {
            let (id, setup) = (record.id(), &record.setup);
            let same_key = |name: &String| {
                env.value(name)
                    .is_some_and(|key| setup.client_keys.get(name) == Some(&fingerprint(key)))
            };
            if named.as_ref() != Some(id) && !setup.client_keys.keys().any(same_key) {
                continue;
            }
            let held = self.vault.variables(id);
            let mut secrets = (*held).clone();
            for (name, value) in env.iter().filter(|(name, _)| setup.withheld.contains(*name)) {
                let is_key = setup.client_keys.contains_key(name)
                    || sensitivity(name, value) == Sensitivity::Credential;
                if !is_key || same_key(name) {
                    secrets.entry(name.clone()).or_insert_with(|| value.clone());
                }
            }
            if secrets != *held {
                self.vault.set_lacking_keys(id, lost_keys(setup, &secrets).is_some());
                self.save_fingerprints(id, &secrets);
                self.vault.set_variables(id, secrets);
                if let Some(cache) = self.cache_of(id) {
                    cache.refresh(self, id).await;
                }
                supplied.push(id.clone());
            }
        }
        self.in_each(supplied.iter(), Tree::unblock).await
    }

    async fn in_each(
        self: &Arc<Self>,
        ids: impl Iterator<Item = &SessionId>,
        command: fn(&mut Tree) -> Resumed,
    ) -> Result<Resumed, Error> {
        let calls =
            Vec::from_iter(ids.map(|id| self.call(id, Unsaved::Refuse, move |t| Ok(command(t)))));
        let mut resumed = Vec::new();
        for result in join_all(calls).await {
            resumed.extend(result?.resumed);
        }
        Ok(Resumed { resumed })
    }

    /// Lets running commands finish until `patience` resolves, then leaves the rest to recovery.
    pub async fn drain(&self, patience: impl Future<Output = ()>) {
        self.services.draining.cancel();
        self.runners.close();
        tokio::select! {
            () = self.runners.wait() => {}
            () = patience => tracing::info!("cutting off the commands that still run"),
        }
        self.cut_off.cancel();
        self.services.backends.shutdown().await;
    }
}
