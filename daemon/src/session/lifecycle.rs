//! Recovers all sessions when the daemon starts, and drains them when it stops.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use hermes_core::tree::Tree;
use hermes_proto::error::Error;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::Resumed;
use hermes_sys::sync::lock;
use hermes_sys::tasks;

use super::owner::{self, OnSaveFailure};
use super::setup::lost_keys;
use super::{Environments, Sessions, Vault, heartbeat};
use crate::agent::Services;

/// This is long enough for a run of short sessions to share one trim.
const TRIM_AFTER: Duration = Duration::from_secs(5);

const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// What a start does with unfinished work.
#[derive(Clone, Copy, PartialEq)]
pub enum StartMode {
    /// Pauses it: the last daemon was stopped on purpose, and this one is only being looked at.
    Hold,
    /// Continues the work, except for what an earlier start paused.
    Continue,
    /// Continues all of the work.
    Release,
}

impl Sessions {
    /// Recovers unfinished work. A start after a crash is no different from any other.
    pub async fn start(services: Services, vault: Vault, start: StartMode) -> Result<Arc<Self>> {
        for (session, servers) in vault.mcp_servers() {
            services.mcp.supply(&session, &servers);
        }
        let last_heartbeat = heartbeat::last(&services.home);
        let services = Arc::new(services);
        let sessions = Arc::new(Self {
            environments: Environments { services: services.clone(), vault },
            services,
            hub: Default::default(),
            output_hub: Default::default(),
            owners: Default::default(),
            runners: Default::default(),
            activity: Default::default(),
            cut_off: Default::default(),
            departures: Default::default(),
            halts: Default::default(),
            commits: Default::default(),
            approval_waiters: Default::default(),
            reservation_waiters: Default::default(),
            started: std::time::Instant::now(),
            last_heartbeat,
        });

        tasks::spawn(super::power::keep_awake(
            sessions.services.home.clone(),
            sessions.activity.clone(),
        ));
        tasks::spawn(super::power::follow_sleep(sessions.clone()));
        sessions.record_inherited_edits();
        let mut recoveries = Vec::new();
        for record in sessions.journal().active_sessions().await? {
            let id = record.id();
            let lacking =
                lost_keys(&record.setup, &sessions.environments.vault.variables(id)).is_some();
            sessions.environments.vault.set_lacking_keys(id, lacking);
            let begin = || owner::start(&sessions, id, start);
            lock(&sessions.owners).entry(id.clone()).or_insert_with(begin);
            recoveries.push(sessions.call(id, OnSaveFailure::RetryAndWarn, move |tree| {
                match start {
                    StartMode::Hold => {}
                    StartMode::Continue => _ = tree.unblock(),
                    StartMode::Release => _ = tree.release_all(),
                }
                Ok(())
            }));
        }
        // The first client must not be shown the last daemon's statuses.
        join_all(recoveries).await;
        // An earlier heartbeat would make the downtime count, should this start fail.
        let home = sessions.services.home.clone();
        tasks::spawn(heartbeat::keep_recording(home, sessions.activity.clone()));
        tasks::spawn(sessions.clone().trim_memory_when_idle());
        sessions.services.backends.release_unawaited();
        tasks::spawn(sessions.clone().deliver_notices());
        Ok(sessions)
    }

    /// Returns freed memory to the system, or the daemon would stay at its peak size.
    async fn trim_memory_when_idle(self: Arc<Self>) {
        loop {
            self.departures.notified().await;
            tokio::time::sleep(TRIM_AFTER).await;
            hermes_sys::heap::trim();
            hermes_home::disk_reserve::keep_reserve(&self.services.home);
        }
    }

    /// Runs a command that resumes agents in each of these sessions.
    pub async fn in_each(
        self: &Arc<Self>,
        ids: impl Iterator<Item = &SessionId>,
        command: fn(&mut Tree) -> Resumed,
    ) -> Result<Resumed, Error> {
        let calls = Vec::from_iter(
            ids.map(|id| self.call(id, OnSaveFailure::Refuse, move |t| Ok(command(t)))),
        );
        let mut resumed = Vec::new();
        for result in join_all(calls).await {
            resumed.extend(result?.resumed);
        }
        Ok(Resumed { resumed })
    }

    /// Lets running calls finish until `timeout` resolves, then leaves the rest to recovery. With a
    /// successor, there is no need to wait for those that it will take over.
    pub async fn drain(&self, timeout: impl Future<Output = ()>, has_successor: bool) {
        let backends = &self.services.backends;
        self.services.draining.cancel();
        self.runners.close();
        let only_resumable = async {
            while self.runners.len() > backends.resumable_calls() {
                tokio::time::sleep(DRAIN_CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            () = self.runners.wait() => {}
            () = only_resumable, if has_successor => {}
            () = timeout => tracing::info!("cutting off the calls that still run"),
        }
        heartbeat::record(&self.services.home);
        backends.detach();
        self.cut_off.cancel();
        backends.shutdown().await;
        self.services.logins.settle().await;
    }
}
