//! Resolves id prefixes to whole ids, among those that the caller may name.

use hermes_core::tree::unknown_subagent;
use hermes_journal::IdSpace;
use hermes_proto::error::{Error, Kind};
use hermes_proto::hint::HERMES;
use hermes_proto::ids::{AgentId, ApprovalId, ChangeId, DelegationId, SessionId};
use hermes_proto::methods::{IdKind, ListSubagents, Resolve, Resolved};
use hermes_proto::text::one_line;

use super::{Access, Caller, unknown_session};

/// A whole id, and the session that it belongs to.
type ResolvedId = (String, SessionId);

impl Caller {
    pub(super) async fn session(&self, prefix: &SessionId) -> Result<SessionId, Error> {
        let found = self.find(IdSpace::Sessions, prefix.as_str(), None).await?;
        found.map(|(_, session)| session).ok_or_else(|| unknown_session(prefix.as_str()))
    }

    /// A session that only narrows a search. An agent's must be whole, and is not checked.
    pub(super) async fn scope(
        &self,
        prefix: Option<SessionId>,
    ) -> Result<Option<SessionId>, Error> {
        match prefix {
            Some(prefix) if self.actor.agent().is_none() => self.session(&prefix).await.map(Some),
            whole => Ok(whole),
        }
    }

    pub(super) async fn subagent(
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
        self.check_access(method, Access::NotAgents)?;
        let session = self.session(&session).await?;
        Ok((session.clone(), agent.map(|_| session.root())))
    }

    /// The one id that `prefix` stands for, with or without its first letters such as `sa-`.
    async fn find(
        &self,
        space: IdSpace,
        prefix: &str,
        session: Option<SessionId>,
    ) -> Result<Option<ResolvedId>, Error> {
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
            let (session, below) = (session.clone(), self.actor.agent().cloned());
            let mut found =
                self.journal().ids_starting(space, start.clone(), session, below).await?;
            self.retain_visible(&mut found, |(_, session)| session).await?;
            if let Some(one) = only_one(&start, found)? {
                return Ok(Some(one));
            }
        }
        Ok(None)
    }

    pub(super) async fn delegation(
        &self,
        prefix: &DelegationId,
        scope: Option<SessionId>,
    ) -> Result<(DelegationId, SessionId), Error> {
        let found =
            self.find(IdSpace::Delegations, prefix.as_str(), self.scope(scope).await?).await?;
        let unknown = || format!("unknown delegation `{}`", one_line(prefix.as_str(), 80));
        let (id, session) = found.ok_or_else(|| Error::new(Kind::NotFound, unknown()))?;
        Ok((id.into(), session))
    }

    pub(super) async fn approval(
        &self,
        prefix: &ApprovalId,
    ) -> Result<(ApprovalId, SessionId), Error> {
        let found = self.find(IdSpace::Approvals, prefix.as_str(), None).await?;
        let (id, session) = found.ok_or_else(|| {
            let cause = format!("unknown approval `{}`", one_line(prefix.as_str(), 80));
            Error::new(Kind::NotFound, cause).with_hint("approvals", "shows what waits")
        })?;
        Ok((id.into(), session))
    }

    pub(super) async fn resolve(&self, Resolve { id }: Resolve) -> Result<Resolved, Error> {
        let (mut found, mut kinds) = (Vec::new(), Vec::new());
        for (space, kind) in [
            (IdSpace::Subagents, IdKind::Subagent),
            (IdSpace::Sessions, IdKind::Session),
            (IdSpace::Delegations, IdKind::Delegation),
        ] {
            if let Some(one) = self.find(space, &id, None).await? {
                found.push(one);
                kinds.push(kind);
            }
        }
        match only_one(&id, found)? {
            Some((id, session_id)) => Ok(Resolved { kind: kinds[0], id, session_id }),
            None => {
                let message = format!(
                    "unknown id `{}`; `{HERMES} list --all` and `{HERMES} sessions list` show the ids",
                    one_line(&id, 80)
                );
                Err(Error::new(Kind::NotFound, message))
            }
        }
    }

    /// A change, or else a subagent, delegation or session.
    pub(super) async fn change_or_work(&self, id: String) -> Result<ResolvedId, Error> {
        if !id.trim().starts_with(ChangeId::PREFIX) {
            let found = self.resolve(Resolve { id }).await?;
            return Ok((found.id, found.session_id));
        }
        only_one(&id, self.services().changes.undo.find_by_prefix(id.trim())?)?.ok_or_else(|| {
            let id = one_line(&id, 80);
            let message =
                format!("unknown change `{id}`; old ones make room, as undo.max_size_mb says");
            Error::new(Kind::NotFound, message)
        })
    }

    pub(super) async fn of_one_session(
        &self,
        ids: &[String],
    ) -> Result<(Vec<String>, SessionId), Error> {
        let (mut whole, mut session) = (Vec::new(), None);
        for id in ids {
            let found = self.resolve(Resolve { id: id.clone() }).await?;
            if *session.get_or_insert_with(|| found.session_id.clone()) != found.session_id {
                return Err(Error::invalid(
                    "the ids are of different sessions; take one at a time",
                ));
            }
            whole.push(found.id);
        }
        Ok((whole, session.ok_or_else(|| Error::invalid("give at least one id"))?))
    }

    /// As [`Self::subagent`], but among the live ones only, so that a short prefix is enough.
    pub async fn live_subagent(&self, prefix: &str) -> Result<AgentId, Error> {
        let start = format!("{}{}", AgentId::PREFIX, prefix.trim_start_matches(AgentId::PREFIX));
        let live = self.all_subagents(ListSubagents::default()).await?.into_iter();
        let ids = live.map(|it| (it.subagent_id.to_string(), it.session_id));
        let found =
            only_one(&start, ids.filter(|(id, _)| id.starts_with(&start)).take(4).collect())?;
        let unknown = || format!("there is no live subagent {}", one_line(prefix, 60));
        Ok(found.ok_or_else(|| Error::new(Kind::NotFound, unknown()))?.0.into())
    }
}

pub(super) fn only_one(
    prefix: &str,
    mut found: Vec<ResolvedId>,
) -> Result<Option<ResolvedId>, Error> {
    if found.len() > 1 && found[0].0 != prefix {
        let ids = Vec::from_iter(found.iter().map(|(id, _)| id.as_str())).join(", ");
        let message =
            format!("`{}` is ambiguous ({ids}, …); type more of the id", one_line(prefix, 80));
        return Err(Error::new(Kind::AmbiguousId, message));
    }
    found.truncate(1);
    Ok(found.pop())
}
