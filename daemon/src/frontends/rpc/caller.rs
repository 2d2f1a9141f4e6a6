//! Who is calling, and which ids they may name.

use std::sync::Arc;

use hermes_journal::{IdSpace, Journal};
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::{AgentId, ApprovalId, DelegationId, SessionId};
use hermes_proto::text::one_line;
use jsonrpsee::core::server::Extensions;

use super::Server;
use crate::session::{Sessions, unknown_session, unknown_subagent};

#[derive(Clone)]
pub struct Caller {
    pub server: Arc<Server>,
    /// The agent whose command opened the connection; none for a person.
    pub agent: Option<AgentId>,
}

/// A whole id, and the session that it belongs to.
pub type Found = (String, SessionId);

impl Caller {
    pub fn of(extensions: &Extensions) -> Result<Self, Error> {
        extensions.get().cloned().ok_or_else(|| Error::internal("the call has no caller"))
    }

    pub fn sessions(&self) -> &Arc<Sessions> {
        &self.server.sessions
    }

    pub fn journal(&self) -> &Journal {
        self.sessions().journal()
    }

    pub fn check_person(&self, method: &str) -> Result<(), Error> {
        let Some(agent) = &self.agent else { return Ok(()) };
        let message = format!(
            "only a person may do this ({method}), and the call comes from a command of agent \
             {agent}, which may only list, read, steer and stop its own subagents"
        );
        Err(Error::new(Kind::Forbidden, message))
    }

    pub async fn session(&self, prefix: &SessionId) -> Result<SessionId, Error> {
        let found = self.find(IdSpace::Sessions, prefix.as_str(), None).await?;
        found.map(|(_, session)| session).ok_or_else(|| unknown_session(prefix.as_str()))
    }

    /// A session that only narrows a search. An agent's must be whole, and is not checked.
    pub async fn scope(&self, prefix: Option<SessionId>) -> Result<Option<SessionId>, Error> {
        match prefix {
            Some(prefix) if self.agent.is_none() => self.session(&prefix).await.map(Some),
            whole => Ok(whole),
        }
    }

    pub async fn subagent(
        &self,
        prefix: &AgentId,
        scope: Option<SessionId>,
    ) -> Result<(AgentId, SessionId), Error> {
        let scope = self.scope(scope).await?;
        let found = self.find(IdSpace::Subagents, prefix.as_str(), scope).await?;
        let (id, session) = found.ok_or_else(|| unknown_subagent(prefix.as_str()))?;
        Ok((id.into(), session))
    }

    /// A session, or one agent of it, whose history and events the caller may read.
    pub async fn readable(
        &self,
        method: &str,
        session: SessionId,
        agent: Option<AgentId>,
    ) -> Result<(SessionId, Option<AgentId>), Error> {
        if let Some(prefix) = agent.as_ref().filter(|agent| agent.as_str() != session.as_str()) {
            let (prefix, scope) = (prefix.as_str(), self.scope(Some(session.clone())).await?);
            if let Some((id, session)) =
                self.find(IdSpace::Subagents, prefix, scope.clone()).await?
            {
                return Ok((session, Some(id.into())));
            }
            // A root's id is its session's.
            self.find(IdSpace::Sessions, prefix, scope)
                .await?
                .ok_or_else(|| unknown_subagent(prefix))?;
        }
        self.check_person(method)?;
        let session = self.session(&session).await?;
        Ok((session.clone(), agent.map(|_| session.root())))
    }

    /// The one id that `prefix` stands for, with or without its first letters such as `sa-`.
    pub async fn find(
        &self,
        space: IdSpace,
        prefix: &str,
        session: Option<SessionId>,
    ) -> Result<Option<Found>, Error> {
        let prefix = prefix.trim();
        if prefix.is_empty() {
            return Err(Error::invalid("the id is empty"));
        }
        let usual = match space {
            IdSpace::Sessions => SessionId::PREFIX,
            IdSpace::Subagents => AgentId::PREFIX,
            IdSpace::Delegations => DelegationId::PREFIX,
            IdSpace::Approvals => ApprovalId::PREFIX,
        };
        for start in [prefix.to_owned(), format!("{usual}{prefix}")] {
            let (session, below) = (session.clone(), self.agent.clone());
            let found = self.journal().ids_starting(space, start.clone(), session, below).await?;
            if let Some(one) = only_one(&start, found)? {
                return Ok(Some(one));
            }
        }
        Ok(None)
    }
}

pub fn only_one(prefix: &str, mut found: Vec<Found>) -> Result<Option<Found>, Error> {
    if found.len() > 1 && found[0].0 != prefix {
        let ids = Vec::from_iter(found.iter().map(|(id, _)| id.as_str())).join(", ");
        let message =
            format!("`{}` is ambiguous ({ids}, …); type more of the id", one_line(prefix, 80));
        return Err(Error::new(Kind::AmbiguousId, message));
    }
    found.truncate(1);
    Ok(found.pop())
}
