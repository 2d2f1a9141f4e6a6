//! Stopping several subagents, delegations or sessions as one act.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow};
use futures_util::future::join_all;
use hermes_proto::error::Kind;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{GetSubagent, IdKind, Resolve, StopSession, StopSubagent, Stopped};
use hermes_proto::subagent::{Status, Subagent};

use super::{Daemon, kind, request_id};

/// A mistyped id keeps no other running.
pub async fn each(
    daemon: &Daemon,
    ids: &[String],
    session: &Option<SessionId>,
) -> Vec<Result<Stopped>> {
    let (mut outcomes, mut sessions, mut subagents) = (Vec::new(), Vec::new(), Vec::new());
    // Naming a subagent that has ended is a mistake; naming its delegation is none.
    let (mut named, mut ended) = (HashSet::new(), Vec::new());
    for target in join_all(ids.iter().map(|id| find(daemon, id, session))).await {
        match target {
            Ok(Target::Session(session_id)) => {
                sessions.push(daemon.call(StopSession { session_id }))
            }
            Ok(Target::Members(id, members)) => {
                if !members.iter().any(|member| member.status.is_live()) {
                    ended.push((
                        id,
                        Vec::from_iter(members.iter().map(|member| member.subagent_id.clone())),
                    ));
                }
                subagents.extend(members);
            }
            Ok(Target::Subagent(subagent)) => {
                named.insert(subagent.subagent_id.clone());
                subagents.push(*subagent);
            }
            Err(error) => outcomes.push(Err(error)),
        }
    }
    outcomes.extend(join_all(sessions).await);

    let mut answers = stop_subagents(daemon, &subagents, session).await;
    let all = outcomes.iter().chain(answers.values()).flatten();
    let gone: HashSet<AgentId> =
        all.flat_map(|done| [&done.stopped[..], &done.merges].concat()).collect();
    for (id, _) in
        ended.iter().filter(|(_, members)| !members.iter().any(|member| gone.contains(member)))
    {
        outcomes.push(Err(anyhow!("every subagent of {id} has already ended")));
    }
    for Subagent { subagent_id: id, .. } in &subagents {
        match answers.remove(id) {
            Some(Err(error))
                if kind(&error) == Some(Kind::Ended)
                    && (gone.contains(id) || !named.contains(id)) => {}
            answer => outcomes.extend(answer),
        }
    }
    outcomes
}

/// Queued ones go first, and the last of those first: they would start in the slots that come free.
async fn stop_subagents(
    daemon: &Daemon,
    subagents: &[Subagent],
    session: &Option<SessionId>,
) -> HashMap<AgentId, Result<Stopped>> {
    let stop_one = |subagent: &Subagent| {
        let (id, session_id) = (subagent.subagent_id.clone(), session.clone());
        let stop = StopSubagent { subagent_id: id.clone(), session_id, request_id: request_id() };
        async move { (id, daemon.call(stop).await) }
    };
    let live = subagents.iter().filter(|subagent| subagent.status.is_live());
    let live: HashSet<&AgentId> = live.map(|subagent| &subagent.subagent_id).collect();
    let mut seen = HashSet::new();
    let (queued, others): (Vec<&Subagent>, Vec<&Subagent>) = subagents
        .iter()
        .rev()
        .filter(|subagent| seen.insert(&subagent.subagent_id))
        // It goes with its parent, which a stop of its own would wake.
        .filter(|subagent| !(subagent.status.is_live() && live.contains(&subagent.parent_id)))
        .partition(|subagent| subagent.status == Status::Queued);
    let mut answers = HashMap::new();
    for round in [queued, others] {
        let stops = Vec::from_iter(round.into_iter().map(stop_one));
        answers.extend(join_all(stops).await);
    }
    answers
}

enum Target {
    Session(SessionId),
    /// A delegation with its subagents. Those that have ended may be being merged.
    Members(String, Vec<Subagent>),
    Subagent(Box<Subagent>),
}

async fn find(daemon: &Daemon, id: &str, session: &Option<SessionId>) -> Result<Target> {
    match daemon.call(Resolve { id: id.into() }).await {
        Ok(target) if target.kind == IdKind::Delegation => {
            let members = daemon.members(&target, false).await?;
            Ok(Target::Members(target.id, members))
        }
        Ok(target) if target.kind == IdKind::Session && session.is_none() => {
            Ok(Target::Session(target.session_id))
        }
        Err(error) if session.is_none() => Err(error),
        // Within a session, the daemon words a foreign id and an unknown one alike.
        _ => {
            let get = GetSubagent { subagent_id: id.into(), session_id: session.clone() };
            Ok(Target::Subagent(Box::new(daemon.call(get).await?)))
        }
    }
}
