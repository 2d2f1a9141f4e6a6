//! Stops and interrupts. They act even when they cannot be saved, and answer once the processes
//! are gone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hermes_core::actor::Actor;
use hermes_core::tree::Tree;
use hermes_home::disk_reserve;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{Interrupted, StopSubagent, Stopped};

use super::Sessions;
use super::owner::Unsaved::{InsistAndWarn, Refuse};

/// How long a stop waits to say that the processes are gone. They get KILL long before.
const HALT_PATIENCE: Duration = Duration::from_secs(30);

impl Sessions {
    pub async fn stop_subagent(
        self: &Arc<Self>,
        session: &SessionId,
        params: StopSubagent,
        by: Option<AgentId>,
    ) -> Result<Stopped, Error> {
        let StopSubagent { subagent_id, request_id, .. } = params;
        let (agent, by_person) = (subagent_id.clone(), by.is_none());
        let by = by.map_or(Actor::Person, Actor::Agent);
        disk_reserve::make_room(&self.services.home);
        let stopped = self.call(session, InsistAndWarn, move |tree| {
            let stop = |tree: &mut Tree| tree.stop_subagent(&agent, &by);
            tree.once(&format!("stop {agent}"), request_id.as_deref(), stop)
        });
        // A model's own merge ends with its call.
        let merges = self.services.changes.merges.stop(|_, id| by_person && *id == subagent_id);
        let stopped = match tokio::join!(stopped, merges) {
            (Err(error), merges) if error.kind == Kind::Ended && !merges.is_empty() => {
                Stopped { stopped: Vec::new(), merges }
            }
            (stopped, merges) => Stopped { merges, ..stopped? },
        };
        // It ends only after its descendants.
        self.wait_for_halts(session, vec![subagent_id]).await;
        Ok(stopped)
    }

    pub async fn stop(self: &Arc<Self>, session: &SessionId) -> Result<Stopped, Error> {
        disk_reserve::make_room(&self.services.home);
        let stop = |tree: &mut Tree| Ok((tree.stop_session(), tree.root_and_live_subagents()));
        let merges = self.services.changes.merges.stop(|own, _| own == session);
        let (called, merges) = tokio::join!(self.call(session, InsistAndWarn, stop), merges);
        let (stopped, agents) = called?;
        self.wait_for_halts(session, agents).await;
        Ok(Stopped { merges, ..stopped })
    }

    pub async fn interrupt(self: &Arc<Self>, session: &SessionId) -> Result<Interrupted, Error> {
        let interrupted = self.call(session, InsistAndWarn, |tree| Ok(tree.interrupt())).await?;
        self.wait_for_halts(session, vec![session.root()]).await;
        Ok(interrupted)
    }

    /// Idle sessions too: a background process outlives its root's turn, and its end wakes the root.
    pub async fn stop_all(self: &Arc<Self>) -> Result<Stopped, Error> {
        // Read first, so that a session which such an end wakes meanwhile is on one of the lists.
        let agents = self.services.backends.agents();
        let roots = agents.iter().map(|agent| agent.as_str());
        let roots = roots.filter(|agent| !agent.starts_with(AgentId::PREFIX));
        let mut sessions = BTreeSet::from_iter(roots.map(SessionId::from));
        let active = self.journal().active_sessions().await?;
        sessions.extend(active.iter().map(|record| record.id().clone()));
        let mut stopped = Vec::new();
        let merges = self.services.changes.merges.stop(|_, _| true);
        let (merges, results) =
            tokio::join!(merges, join_all(sessions.iter().map(|id| self.stop(id))));
        for result in results {
            match result {
                // It has just been deleted.
                Err(error) if error.kind == Kind::NotFound => {}
                result => stopped.extend(result?.stopped),
            }
        }
        Ok(Stopped { stopped, merges })
    }

    async fn wait_for_halts(self: &Arc<Self>, session: &SessionId, agents: Vec<AgentId>) {
        let agents = Arc::new(agents);
        let wait = async {
            loop {
                let (halt, agents) = (self.halts.notified(), agents.clone());
                let closing =
                    move |tree: &mut Tree| Ok(agents.iter().any(|id| tree.is_closing(id)));
                match self.call(session, Refuse, closing).await {
                    Ok(true) => halt.await,
                    _ => return,
                }
            }
        };
        let _ = tokio::time::timeout(HALT_PATIENCE, wait).await;
    }
}
