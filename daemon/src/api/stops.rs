//! Stops and interrupts. They act even when they cannot be saved, and answer once the processes
//! are gone.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use hermes_core::tree::Tree;
use hermes_home::disk_reserve;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::*;

use super::Caller;
use crate::session::OnSaveFailure::RetryAndWarn;

impl Caller {
    pub(super) async fn stop_subagent(&self, params: StopSubagent) -> Result<Stopped, Error> {
        let (id, session) = self.subagent(&params.subagent_id, params.session_id).await?;
        let (agents, by) = (vec![id.clone()], self.actor.clone());
        self.stop_agents(&session, agents, move |tree| {
            let stop = |tree: &mut Tree| tree.stop_subagent(&id, &by);
            tree.once(&format!("stop {id}"), params.request_id.as_deref(), stop)
        })
        .await
    }

    pub(super) async fn stop_delegation(&self, params: StopDelegation) -> Result<Stopped, Error> {
        let (id, session) = self.delegation(&params.delegation_id, params.session_id).await?;
        // Members that have ended count too, since their work may be being merged.
        let query = ListSubagents {
            delegation_id: Some(id.clone()),
            all: Some(true),
            ..ListSubagents::default()
        };
        let members = self.all_subagents(query).await?.into_iter().map(|it| it.subagent_id);
        let by = self.actor.clone();
        self.stop_agents(&session, members.collect(), move |tree| {
            let stop = |tree: &mut Tree| tree.stop_delegation(&id, &by);
            tree.once(&format!("stop {id}"), params.request_id.as_deref(), stop)
        })
        .await
    }

    /// Runs the command that stops `agents`, ends their merges, and waits for their processes.
    async fn stop_agents(
        &self,
        session: &SessionId,
        agents: Vec<AgentId>,
        stop: impl FnMut(&mut Tree) -> Result<Stopped, Error> + Send + 'static,
    ) -> Result<Stopped, Error> {
        disk_reserve::make_room(self.api.home());
        let stopped = self.sessions().call(session, RetryAndWarn, stop);
        // An agent may not end a person's merge, and its own merge ends with its tool call.
        let ends_merges = self.actor.agent().is_none();
        let merges =
            self.services().changes.merges.stop(|_, id| ends_merges && agents.contains(id));
        let stopped = match tokio::join!(stopped, merges) {
            (Err(error), merges) if error.kind == Kind::Ended && !merges.is_empty() => {
                Stopped { stopped: Vec::new(), merges }
            }
            (stopped, merges) => Stopped { merges, ..stopped? },
        };
        // An agent ends only after its descendants, so they need no wait of their own.
        self.sessions().wait_for_halts(session, agents).await;
        Ok(stopped)
    }

    pub(super) async fn stop_session(&self, params: StopSession) -> Result<Stopped, Error> {
        let session = self.session(&params.session_id).await?;
        self.api.shells.stop(&session);
        self.stop_tree(&session).await
    }

    /// Stops the sessions of the caller's chat, and says whether any had work. `current` is stopped
    /// even if it is idle, since it may still have a process in the background.
    pub async fn stop_chat_sessions(&self, current: Option<SessionId>) -> Result<bool, Error> {
        let (own, active) = (self.chat_sessions().await?, self.journal().active_sessions().await?);
        let active = active.iter().map(|record| record.id().clone());
        let mut ids = BTreeSet::from_iter(active.filter(|id| own.contains(id)));
        let had_work = !ids.is_empty();
        ids.extend(current);
        for session_id in ids {
            self.call(StopSession { session_id }).await?;
        }
        Ok(had_work)
    }

    async fn stop_tree(&self, session: &SessionId) -> Result<Stopped, Error> {
        disk_reserve::make_room(&self.services().home);
        let stop = |tree: &mut Tree| Ok((tree.stop_session(), tree.root_and_live_subagents()));
        let merges = self.services().changes.merges.stop(|own, _| own == session);
        let (called, merges) =
            tokio::join!(self.sessions().call(session, RetryAndWarn, stop), merges);
        let (stopped, agents) = called?;
        self.sessions().wait_for_halts(session, agents).await;
        Ok(Stopped { merges, ..stopped })
    }

    pub(super) async fn interrupt(&self, params: Interrupt) -> Result<Interrupted, Error> {
        let session = &self.session(&params.session_id).await?;
        let interrupted =
            self.sessions().call(session, RetryAndWarn, |tree| Ok(tree.interrupt())).await?;
        self.sessions().wait_for_halts(session, vec![session.root()]).await;
        Ok(interrupted)
    }

    /// Stops idle sessions too: a background process outlives its root's turn, and its end wakes the root.
    pub(super) async fn stop_all(&self, _: StopAll) -> Result<Stopped, Error> {
        // Otherwise the board would start its next cards in the place of those that are stopped.
        self.api.board().hold_own_cards().await;
        // Read first, so that a session which such an end wakes meanwhile is on one of the lists.
        let agents = self.services().backends.agents();
        let roots = agents.iter().map(|agent| agent.as_str());
        let roots = roots.filter(|agent| !agent.starts_with(AgentId::PREFIX));
        let mut sessions = BTreeSet::from_iter(roots.map(SessionId::from));
        let active = self.journal().active_sessions().await?;
        sessions.extend(active.iter().map(|record| record.id().clone()));
        let mut stopped = Vec::new();
        let merges = self.services().changes.merges.stop(|_, _| true);
        let (merges, results) =
            tokio::join!(merges, join_all(sessions.iter().map(|id| self.stop_tree(id))));
        for result in results {
            match result {
                // The session has just been deleted.
                Err(error) if error.kind == Kind::NotFound => {}
                result => stopped.extend(result?.stopped),
            }
        }
        Ok(Stopped { stopped, merges })
    }
}
