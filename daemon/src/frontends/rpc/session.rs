//! `session.*` and `approval.*`

use hermes_journal::{EventQuery, IdSpace};
use hermes_proto::error::{Error, Kind};
use hermes_proto::hint::HERMES;
use hermes_proto::methods::*;
use hermes_proto::text::one_line;

use super::{Caller, Table};
use crate::session::unknown_session;

const DEFAULT_PAGE: usize = 1000;

pub fn register(table: &mut Table) {
    table.method(
        |c: Caller, params: CreateSession| async move { c.sessions().create(params).await },
    );
    table.method(|c: Caller, params: Prompt| async move {
        let session_id = c.session(&params.session_id).await?;
        c.sessions().prompt(Prompt { session_id, ..params }).await
    });
    table.method(|c: Caller, params: UpdateSession| async move {
        let session_id = c.session(&params.session_id).await?;
        c.sessions().update(UpdateSession { session_id, ..params }).await
    });
    table.method(|c: Caller, Interrupt { session_id }| async move {
        c.sessions().interrupt(&c.session(&session_id).await?).await
    });
    table.method(|c: Caller, StopSession { session_id }| async move {
        c.sessions().stop(&c.session(&session_id).await?).await
    });
    table.method(|c: Caller, PauseSession { session_id }| async move {
        let session = c.session(&session_id).await?;
        c.sessions().pause(&session, session.root()).await
    });
    table.method(|c: Caller, params: ResumeSession| async move {
        let session_id = c.session(&params.session_id).await?;
        c.sessions().resume(session_id.root(), ResumeSession { session_id, ..params }).await
    });
    table.method(|c: Caller, DeleteSession { session_id }| async move {
        c.sessions().delete(&c.session(&session_id).await?).await.map(|()| Empty {})
    });
    table.method(|c: Caller, ListSessions { live, limit, cursor }| async move {
        let limit = limit.unwrap_or(DEFAULT_PAGE);
        Ok(c.journal().sessions(live == Some(true), limit, cursor.unwrap_or(0)).await?)
    });
    table.method(|c: Caller, GetSession { session_id }| async move {
        let found = c.journal().session(c.session(&session_id).await?).await?;
        found.ok_or_else(|| unknown_session(session_id.as_str()))
    });
    table.method(|c: Caller, Compact { session_id, agent_id, env }| async move {
        let (session_id, agent_id) = c.readable(Compact::NAME, session_id, agent_id).await?;
        c.sessions().compact(Compact { session_id, agent_id, env }).await.map(|()| Empty {})
    });
    table.open_method(history);
    table.open_method(events);
    table.method(|c: Caller, ListApprovals { session_id }| async move {
        Ok(Approvals { approvals: c.journal().approvals(c.scope(session_id).await?).await? })
    });
    table.method(respond);
}

async fn history(caller: Caller, params: GetHistory) -> Result<HistoryPage, Error> {
    let (session, agent) =
        caller.readable(GetHistory::NAME, params.session_id, params.agent_id).await?;
    let (limit, cursor) = (params.limit.unwrap_or(DEFAULT_PAGE), params.cursor.unwrap_or(0));
    Ok(caller.journal().history(agent.unwrap_or_else(|| session.root()), limit, cursor).await?)
}

async fn events(caller: Caller, params: GetEvents) -> Result<EventPage, Error> {
    let (session, agent) =
        caller.readable(GetEvents::NAME, params.session_id, params.agent_id).await?;
    let query = EventQuery {
        session: session.clone(),
        agent,
        after_seq: params.after_seq.unwrap_or(0),
        limit: params.limit.unwrap_or(DEFAULT_PAGE),
        tail: params.tail == Some(true),
    };
    let range =
        caller.journal().events(query).await?.ok_or_else(|| unknown_session(session.as_str()))?;
    let events = range.events.iter().map(|event| serde_json::from_str(event.json.get()));
    let events = events.collect::<Result<_, _>>().map_err(Error::internal)?;
    Ok(EventPage { events, last_seq: range.last_seq, more: range.more })
}

async fn respond(caller: Caller, params: Respond) -> Result<Responded, Error> {
    let prefix = params.approval_id.as_str();
    let (id, session) = caller.find(IdSpace::Approvals, prefix, None).await?.ok_or_else(|| {
        let id = one_line(prefix, 80);
        Error::new(
            Kind::NotFound,
            format!("unknown approval `{id}`; `{HERMES} approvals` shows what waits"),
        )
    })?;
    caller.sessions().respond(&session, Respond { approval_id: id.into(), ..params }).await
}
