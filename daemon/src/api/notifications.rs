//! What the gateway reads across the profile in order to notify chats and owners.

use anyhow::Result;
use hermes_journal::SubagentQuery;
use hermes_proto::event::Event;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::SessionDetail;
use hermes_proto::session::Approval;
use hermes_proto::subagent::{Pause, Subagent};

use super::Api;

impl Api {
    pub async fn session_detail(&self, id: SessionId) -> Result<Option<SessionDetail>> {
        self.journal().session(id).await
    }

    pub async fn pending_approvals(&self) -> Result<Vec<Approval>> {
        self.journal().approvals(None).await
    }

    /// Each pause that waits for a person, with its session and the time at which it began.
    pub async fn pending_pauses(&self) -> Result<Vec<(SessionId, Pause, f64)>> {
        self.journal().current_pauses().await
    }

    /// The `session_quiet` events of all sessions, from this time on.
    pub async fn quiet_events_since(&self, time: f64) -> Result<Vec<Event>> {
        self.journal().quiet_events_since(time).await
    }

    /// Whether any work ended before the `session_quiet` event numbered `seq`, since the one before it.
    pub async fn quiet_follows_work(&self, id: SessionId, seq: u64) -> Result<bool> {
        self.journal().ended_work(id, seq).await
    }

    /// The first page of a session's subagents, with the results of those that have ended.
    pub async fn subagents_with_results(&self, id: SessionId) -> Result<Vec<Subagent>> {
        let query = SubagentQuery {
            session: Some(id),
            ended_too: true,
            with_results: true,
            ..Default::default()
        };
        Ok(self.journal().subagents(query).await?.subagents)
    }

    /// The goal of the subagent that asks for an approval. A root has none.
    pub async fn goal_of_requester(&self, approval: &Approval) -> Result<Option<String>> {
        if approval.agent_id == approval.session_id.root() {
            return Ok(None);
        }
        Ok(self.journal().subagent(approval.agent_id.clone()).await?.map(|asker| asker.goal))
    }
}
