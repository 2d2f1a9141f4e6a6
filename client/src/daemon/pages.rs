//! Whole lists, from methods that answer a page at a time, and the agents that an id stands for.

use anyhow::Result;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{
    GetSession, GetSubagent, IdKind, ListSessions, ListSubagents, Resolved,
};
use hermes_proto::session::Session;
use hermes_proto::subagent::Subagent;

use super::Daemon;

impl Daemon {
    pub async fn subagents(&self, mut query: ListSubagents) -> Result<Vec<Subagent>> {
        let mut subagents = Vec::new();
        loop {
            let page = self.call(query.clone()).await?;
            subagents.extend(page.subagents);
            query.cursor = page.next_cursor;
            if query.cursor.is_none() {
                return Ok(subagents);
            }
        }
    }

    /// Lists a session's subagents, ended ones too. With `results`, each has its result.
    pub async fn subagents_of(&self, session: &SessionId, results: bool) -> Result<Vec<Subagent>> {
        let (session_id, all, results) = (Some(session.clone()), Some(true), Some(results));
        self.subagents(ListSubagents { session_id, all, results, ..Default::default() }).await
    }

    /// Lists sessions. `query.limit` applies to the whole list, not to a page.
    pub async fn sessions(&self, mut query: ListSessions) -> Result<Vec<Session>> {
        let mut sessions = Vec::new();
        loop {
            let page = self.call(query.clone()).await?;
            query.limit = query.limit.map(|limit| limit.saturating_sub(page.sessions.len()));
            query.cursor = page.next_cursor;
            sessions.extend(page.sessions);
            if query.cursor.is_none() || query.limit == Some(0) {
                return Ok(sessions);
            }
        }
    }

    pub async fn live_sessions(&self) -> Result<Vec<Session>> {
        self.sessions(ListSessions { live: Some(true), ..Default::default() }).await
    }

    /// The subagent itself, or the direct subagents of a delegation or session, ended ones too.
    pub async fn members(&self, target: &Resolved, results: bool) -> Result<Vec<Subagent>> {
        let (id, session_id) = (target.id.as_str(), Some(target.session_id.clone()));
        if target.kind == IdKind::Subagent {
            return Ok(vec![self.call(GetSubagent { subagent_id: id.into(), session_id }).await?]);
        }
        let delegation_id = (target.kind == IdKind::Delegation).then(|| id.into());
        let (all, results) = (Some(true), Some(results));
        let query = ListSubagents { session_id, delegation_id, all, results, cursor: None };
        let mut members = self.subagents(query).await?;
        members.retain(|member| target.kind == IdKind::Delegation || member.depth == 1);
        Ok(members)
    }

    /// Those of [`Daemon::agents_of`] whose end is still to come.
    pub async fn live_agents_of(&self, target: &Resolved) -> Result<Vec<AgentId>> {
        if target.kind == IdKind::Session {
            let detail = self.call(GetSession { session_id: target.session_id.clone() }).await?;
            let busy = detail.session.status.is_live() || detail.session.live_subagents > 0;
            return Ok(Vec::from_iter(busy.then(|| target.session_id.root())));
        }
        let members = self.members(target, false).await?.into_iter();
        let live = members.filter(|member| member.status.is_live());
        Ok(live.map(|member| member.subagent_id).collect())
    }

    /// The subagent itself, the subagents of a delegation, or the root of a session.
    pub async fn agents_of(&self, target: &Resolved) -> Result<Vec<AgentId>> {
        if target.kind != IdKind::Delegation {
            return Ok(vec![target.id.as_str().into()]);
        }
        Ok(self
            .members(target, false)
            .await?
            .into_iter()
            .map(|member| member.subagent_id)
            .collect())
    }
}
