//! Who is asking, and which requests they may make.

use std::sync::Arc;

use hermes_core::actor::Actor;
use hermes_journal::Journal;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::SessionId;

use super::{Api, ApiMethod};
use crate::agent::Services;
use crate::session::{Environments, Sessions};

/// The API as one person, agent or chat user may use it.
///
/// An agent can name only its own descendants, and a chat user who is no owner only the sessions of
/// their chat. Any other id is as unknown to them as one that never existed.
#[derive(Clone)]
pub struct Caller {
    pub api: Api,
    pub(super) actor: Actor,
    /// The key of the chat that a chat user writes in.
    chat: Option<String>,
    /// The process at the other end of the socket.
    pub(super) pid: Option<i32>,
}

/// Who may make a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Only the person whose profile this is, on the socket.
    Person,
    /// That person, and a user in `gateway.owners` in their direct chat.
    Owners,
    /// That person and every chat user.
    NotAgents,
    /// An agent's command too.
    Anyone,
}

impl Api {
    /// The caller behind a process of the daemon's own user: the agent whose command it is part of,
    /// or else the person.
    pub fn process_caller(&self, pid: Option<i32>) -> Caller {
        let agent = pid.and_then(|pid| self.sessions.services.backends.agent_of(pid));
        let agent = agent.filter(|marker| !self.shells.contains(marker));
        Caller {
            api: self.clone(),
            actor: agent.map_or(Actor::Person, Actor::Agent),
            chat: None,
            pid,
        }
    }

    pub fn chat_caller(&self, chat: &str, is_owner: bool) -> Caller {
        Caller {
            api: self.clone(),
            actor: Actor::ChatUser { is_owner },
            chat: Some(chat.into()),
            pid: None,
        }
    }

    /// Scheduled jobs act for the person, within the tools and the budget of each job.
    pub(super) fn scheduler_caller(&self) -> Caller {
        Caller { api: self.clone(), actor: Actor::Person, chat: None, pid: None }
    }
}

impl Caller {
    pub async fn call<M: ApiMethod>(&self, params: M) -> Result<M::Result, Error> {
        params.run(self).await
    }

    pub fn check_access(&self, method: &str, access: Access) -> Result<(), Error> {
        let refusal = match (&self.actor, access) {
            (Actor::Person, _)
            | (_, Access::Anyone)
            | (Actor::ChatUser { .. }, Access::NotAgents)
            | (Actor::ChatUser { is_owner: true }, Access::Owners) => return Ok(()),
            (Actor::ChatUser { .. }, _) => format!("this chat may not do that ({method})"),
            (Actor::Agent(agent), _) => format!(
                "only a person may do this ({method}), and the call comes from a command of agent \
                 {agent}, which may only list, read, steer and stop its own subagents"
            ),
        };
        Err(Error::new(Kind::Forbidden, refusal))
    }

    /// The sessions that the caller's chat has made, and for an owner those that it has attached.
    pub async fn chat_sessions(&self) -> Result<Vec<SessionId>, Error> {
        let Some(chat) = self.chat.clone() else { return Ok(Vec::new()) };
        let is_owner = self.actor == Actor::ChatUser { is_owner: true };
        let mut follows = self.journal().follows_of_chat(chat).await?;
        follows.retain(|follow| follow.owner.is_none() || is_owner);
        Ok(follows.into_iter().map(|follow| follow.session).collect())
    }

    /// Drops what belongs to a session that a chat user may not see. An agent is confined by the
    /// queries themselves.
    pub(super) async fn retain_visible<T>(
        &self,
        items: &mut Vec<T>,
        session_of: fn(&T) -> &SessionId,
    ) -> Result<(), Error> {
        if self.actor == (Actor::ChatUser { is_owner: false }) {
            let own = self.chat_sessions().await?;
            items.retain(|item| own.contains(session_of(item)));
        }
        Ok(())
    }

    pub(super) fn sessions(&self) -> &Arc<Sessions> {
        &self.api.sessions
    }

    pub(super) fn services(&self) -> &Services {
        &self.api.sessions.services
    }

    pub(super) fn environments(&self) -> &Environments {
        &self.api.sessions.environments
    }

    pub(super) fn journal(&self) -> &Journal {
        self.api.journal()
    }
}
