//! Requests about the daemon as a whole: its version, its status, and work that a stop or a crash paused.

use std::sync::atomic::Ordering;

use hermes_core::actor::Actor;
use hermes_core::records::SessionRecord;
use hermes_core::tree::Tree;
use hermes_home::disk_reserve;
use hermes_home::lock::DaemonLockHolder;
use hermes_proto::error::{Error, Kind};
use hermes_proto::methods::*;
use hermes_proto::subagent::PauseCause;
use hermes_proto::text::one_line;
use hermes_proto::{PROTOCOL, VERSION};

use super::Caller;

impl Caller {
    pub(super) async fn discover(&self, _: Discover) -> Result<serde_json::Value, Error> {
        serde_json::from_str(include_str!("../../../docs/openrpc.json")).map_err(Error::internal)
    }

    pub(super) async fn hello(
        &self,
        Hello { protocol, version }: Hello,
    ) -> Result<Greeting, Error> {
        if protocol != PROTOCOL {
            let version = one_line(version.as_deref().unwrap_or("unknown"), 40);
            let cause = format!(
                "the daemon is version {VERSION} (protocol {PROTOCOL}) and this client is version \
                 {version} (protocol {protocol})"
            );
            return Err(Error::new(Kind::VersionMismatch, cause)
                .with_hint("daemon restart", "replaces the daemon"));
        }
        let held = self.held().await?;
        let wants_keys =
            self.environments().vault.wants_keys() || self.api.board().wants_keys().await;
        let disk_full = disk_reserve::problem(self.api.home());
        Ok(Greeting { version: VERSION.into(), protocol, held, wants_keys, disk_full })
    }

    /// `holder` is this daemon's entry in the profile's lock file.
    pub async fn status(&self, holder: &DaemonLockHolder) -> Result<DaemonStatus, Error> {
        let services = self.services();
        let active = self.journal().active_sessions().await?;
        Ok(DaemonStatus {
            running: true,
            pid: holder.pid,
            version: holder.version.clone(),
            protocol: holder.protocol,
            home: services.home.path().to_owned(),
            socket: hermes_home::socket::public_path(&services.home)?,
            started_at: holder.started_at,
            stopping: services.draining.is_cancelled(),
            active_sessions: active.len(),
            live_subagents: active.iter().map(|record| record.view.live_subagents).sum(),
            paused: self.journal().paused(None).await?,
            disk_full: disk_reserve::problem(&services.home),
        })
    }

    /// How many agents are paused because the daemon was stopped.
    async fn held(&self) -> Result<usize, Error> {
        if !self.api.may_hold_work.load(Ordering::Relaxed) {
            return Ok(0);
        }
        let held = self.journal().paused(Some(PauseCause::DaemonStopped)).await?;
        self.api.may_hold_work.store(held > 0, Ordering::Relaxed);
        Ok(held)
    }

    pub(super) async fn release(&self, _: Release) -> Result<Resumed, Error> {
        self.api.check_not_draining()?;
        self.api.board().end_stop().await?;
        let active = self.journal().active_sessions().await?;
        self.sessions().in_each(active.iter().map(SessionRecord::id), Tree::release_all).await
    }

    pub(super) async fn supply_secrets(
        &self,
        Supply { env, session_id }: Supply,
    ) -> Result<Resumed, Error> {
        // Clients send their environment unasked, even from inside an agent's command.
        if self.actor != Actor::Person {
            return Ok(Resumed::default());
        }
        let (named, mut supplied) = (self.scope(session_id).await?, Vec::new());
        self.api.board().restore_secrets(&env).await;
        for record in self.journal().active_sessions().await? {
            let id = record.id();
            if self.environments().restore_secrets(&record, &env, named.as_ref() == Some(id)) {
                self.sessions().refresh_context(id).await;
                supplied.push(id.clone());
            }
        }
        self.sessions().in_each(supplied.iter(), Tree::unblock).await
    }
}
