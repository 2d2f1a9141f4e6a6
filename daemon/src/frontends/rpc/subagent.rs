//! `subagent.*`

use hermes_journal::{IdSpace, SubagentQuery};
use hermes_proto::error::{Error, Kind};
use hermes_proto::methods::*;
use hermes_proto::text::one_line;

use super::{Caller, Table};
use crate::session::{NewCommands, unknown_subagent};

pub fn register(table: &mut Table) {
    table.method(|c: Caller, params: Spawn| async move {
        let session_id = c.session(&params.session_id).await?;
        c.sessions().spawn(Spawn { session_id, ..params }).await
    });
    table.open_method(list);
    table.open_method(|c: Caller, GetSubagent { subagent_id, session_id }| async move {
        let (id, _) = c.subagent(&subagent_id, session_id).await?;
        c.journal().subagent(id).await?.ok_or_else(|| unknown_subagent(subagent_id.as_str()))
    });
    table.open_method(|c: Caller, params: Steer| async move {
        let (subagent_id, session) =
            c.subagent(&params.subagent_id, params.session_id.clone()).await?;
        c.sessions().steer(&session, Steer { subagent_id, ..params }, c.agent.clone()).await
    });
    table.open_method(|c: Caller, params: StopSubagent| async move {
        let (subagent_id, session) =
            c.subagent(&params.subagent_id, params.session_id.clone()).await?;
        c.sessions()
            .stop_subagent(&session, StopSubagent { subagent_id, ..params }, c.agent.clone())
            .await
    });
    table.method(|c: Caller, PauseSubagent { subagent_id, session_id }| async move {
        let (id, session) = c.subagent(&subagent_id, session_id).await?;
        c.sessions().pause(&session, id).await
    });
    table.method(|c: Caller, params: ResumeSubagent| async move {
        let ResumeSubagent {
            subagent_id,
            session_id,
            message,
            budget,
            check,
            setup,
            env,
            request_id,
        } = params;
        let (id, session_id) = c.subagent(&subagent_id, session_id).await?;
        c.sessions()
            .resume_with(
                id,
                ResumeSession { session_id, message, budget, env, request_id },
                NewCommands { check, setup },
            )
            .await
    });
}

async fn list(caller: Caller, params: ListSubagents) -> Result<SubagentPage, Error> {
    let session = caller.scope(params.session_id).await?;
    let mut delegation = None;
    if let Some(prefix) = params.delegation_id {
        let found = caller.find(IdSpace::Delegations, prefix.as_str(), session.clone()).await?;
        let unknown = || format!("unknown delegation `{}`", one_line(prefix.as_str(), 80));
        delegation = Some(found.ok_or_else(|| Error::new(Kind::NotFound, unknown()))?.0.into());
    }
    let query = SubagentQuery {
        session,
        delegation,
        below: caller.agent.clone(),
        ended_too: params.all == Some(true),
        with_results: params.results == Some(true),
        cursor: params.cursor.unwrap_or(0),
    };
    Ok(caller.journal().subagents(query).await?)
}
