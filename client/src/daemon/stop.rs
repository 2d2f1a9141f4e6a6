//! Stopping several subagents, delegations, sessions or background processes as one act.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use futures_util::future::join_all;
use hermes_proto::error::Kind;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{
    GetSubagent, IdKind, PROCESS_PREFIX, Resolve, StopDelegation, StopProcess, StopSession,
    StopSubagent, Stopped,
};
use hermes_proto::subagent::{Status, Subagent};

use super::{Daemon, kind, request_id};

/// Gives the outcome of each stop. An id that is mistyped does not keep the others running.
pub async fn each(
    daemon: &Daemon,
    ids: &[String],
    session: &Option<SessionId>,
) -> Vec<Result<Stopped>> {
    let (mut outcomes, mut sessions, mut groups) = (Vec::new(), Vec::new(), Vec::<Group>::new());
    let (mut processes, ids): (Vec<_>, Vec<_>) =
        ids.iter().partition(|id| id.trim().starts_with(PROCESS_PREFIX));
    processes.sort();
    processes.dedup();
    outcomes.extend(join_all(processes.iter().map(|id| stop_process(daemon, id, session))).await);
    for target in join_all(ids.iter().map(|id| find(daemon, id, session))).await {
        match target {
            Ok(Target::Session(session_id)) => {
                sessions.push(daemon.call(StopSession { session_id }))
            }
            Ok(Target::Group(group)) if groups.iter().any(|known| known.id == group.id) => {}
            Ok(Target::Group(group)) => groups.push(group),
            Err(error) => outcomes.push(Err(error)),
        }
    }
    outcomes.extend(join_all(sessions).await);

    let mut answers = stop_groups(daemon, &groups, session).await;
    let all = outcomes.iter().chain(answers.values()).flatten();
    let gone: HashSet<AgentId> =
        all.flat_map(|done| [&done.stopped[..], &done.merges].concat()).collect();
    for group in &groups {
        // That it has ended is no mistake if another of these stops ended it, or if it is a
        // delegation that ended by itself meanwhile.
        let may_have_ended = group.members.iter().any(|it| gone.contains(&it.subagent_id))
            || (group.is_delegation && group.live().next().is_some());
        match answers.remove(&*group.id) {
            Some(Err(error)) if kind(&error) == Some(Kind::Ended) && may_have_ended => {}
            answer => outcomes.extend(answer),
        }
    }
    outcomes
}

/// Its id is listed among those of the subagents that were stopped.
async fn stop_process(daemon: &Daemon, id: &str, session: &Option<SessionId>) -> Result<Stopped> {
    let stop = StopProcess { process_id: id.into(), session_id: session.clone() };
    Ok(Stopped { stopped: vec![daemon.call(stop).await?.id.into()], merges: Vec::new() })
}

/// What an id on the command line names.
enum Target {
    Session(SessionId),
    Group(Group),
}

/// The subagents that one call stops: a delegation, or a single subagent.
struct Group {
    id: String,
    is_delegation: bool,
    /// These include members that have ended, whose merge a stop ends.
    members: Vec<Subagent>,
}

/// When a group is stopped. Queued subagents go first, or they would start in the freed slots.
#[derive(Clone, Copy, PartialEq)]
enum Round {
    AllQueued,
    SomeQueued,
    NoneQueued,
    /// Another group takes its live members along. Stopping them first would wake their parent.
    Covered,
}

impl Group {
    fn live(&self) -> impl Iterator<Item = &Subagent> {
        self.members.iter().filter(|member| member.status.is_live())
    }

    /// `live` has the live members of all groups, each with whether a delegation holds it.
    fn round(&self, live: &HashSet<(&AgentId, bool)>) -> Round {
        let is_covered = |member: &Subagent| {
            [true, false].iter().any(|&held| live.contains(&(&member.parent_id, held)))
                || (!self.is_delegation && live.contains(&(&member.subagent_id, true)))
        };
        match self.live().filter(|member| member.status == Status::Queued).count() {
            _ if self.live().any(is_covered) => Round::Covered,
            0 => Round::NoneQueued,
            queued if queued == self.live().count() => Round::AllQueued,
            _ => Round::SomeQueued,
        }
    }

    async fn stop(&self, daemon: &Daemon, session_id: Option<SessionId>) -> Result<Stopped> {
        let (id, request_id) = (self.id.as_str(), request_id());
        if self.is_delegation {
            daemon.call(StopDelegation { delegation_id: id.into(), session_id, request_id }).await
        } else {
            daemon.call(StopSubagent { subagent_id: id.into(), session_id, request_id }).await
        }
    }
}

async fn stop_groups<'a>(
    daemon: &Daemon,
    groups: &'a [Group],
    session: &Option<SessionId>,
) -> HashMap<&'a str, Result<Stopped>> {
    let live: HashSet<_> = groups
        .iter()
        .flat_map(|group| group.live().map(|member| (&member.subagent_id, group.is_delegation)))
        .collect();
    let mut answers = HashMap::new();
    for round in [Round::AllQueued, Round::SomeQueued, Round::NoneQueued, Round::Covered] {
        let (mut ids, mut stops) = (Vec::new(), Vec::new());
        // The last goes first, since it may be waiting for an earlier one to end.
        for group in groups.iter().rev() {
            if group.round(&live) == round {
                ids.push(group.id.as_str());
                stops.push(group.stop(daemon, session.clone()));
            }
        }
        answers.extend(ids.into_iter().zip(join_all(stops).await));
    }
    answers
}

async fn find(daemon: &Daemon, id: &str, session: &Option<SessionId>) -> Result<Target> {
    match daemon.call(Resolve { id: id.into() }).await {
        Ok(target) if target.kind == IdKind::Delegation => {
            let members = daemon.members(&target, false).await?;
            Ok(Target::Group(Group { id: target.id, is_delegation: true, members }))
        }
        Ok(target) if target.kind == IdKind::Session && session.is_none() => {
            Ok(Target::Session(target.session_id))
        }
        Err(error) if session.is_none() => Err(error),
        // Within a session, the daemon words a foreign id and an unknown one alike.
        _ => {
            let get = GetSubagent { subagent_id: id.into(), session_id: session.clone() };
            let subagent = daemon.call(get).await?;
            let id = subagent.subagent_id.to_string();
            Ok(Target::Group(Group { id, is_delegation: false, members: vec![subagent] }))
        }
    }
}
