//! `hermes stop`

use anyhow::{Result, bail};
use futures_util::future::join_all;
use hermes_proto::error::Kind;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{IdKind, Resolve, StopSession, StopSubagent, Stopped};

use crate::app::App;
use crate::daemon::{self, Daemon, request_id};
use crate::exit;
use crate::view::format;

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Args {
    /// Subagents, delegations or sessions; their descendants stop too
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Stop this whole session; with ids, refuse those of any other
    #[arg(long)]
    session: Option<SessionId>,
    /// Stop every session of the profile
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = Daemon::open(app.home()?).await?;
    let mut sessions = Vec::from_iter(args.session.clone().filter(|_| args.ids.is_empty()));
    if args.all && sessions.is_empty() {
        sessions.extend(daemon.live_sessions().await?.into_iter().map(|live| live.session_id));
    }
    // All at once, so that one slow or mistyped id keeps no other running.
    let stop_session = |id: &SessionId| daemon.call(StopSession { session_id: id.clone() });
    let mut outcomes = join_all(sessions.iter().map(stop_session)).await;
    outcomes.extend(join_all(args.ids.iter().map(|id| stop(&daemon, id, &args.session))).await);

    let (done, errors) = exit::partition(outcomes);
    let stopped = done.iter().flat_map(|done| done.stopped.clone()).collect();
    if !done.is_empty() || errors.is_empty() {
        app.print(&Stopped { stopped }, |Stopped { stopped }| match stopped.len() {
            0 if done.is_empty() => outln!("Nothing was running."),
            0 => outln!("Stopped; no subagent was running."),
            _ => outln!("Stopped {}.", format::some_of(stopped)),
        })?;
    }
    exit::all_of(errors)
}

pub async fn stop(daemon: &Daemon, id: &str, session: &Option<SessionId>) -> Result<Stopped> {
    let stop_one = |subagent_id: AgentId| {
        daemon.call(StopSubagent {
            subagent_id,
            session_id: session.clone(),
            request_id: request_id(),
        })
    };
    let target = match daemon.call(Resolve { id: id.into() }).await {
        Ok(target) if target.kind == IdKind::Delegation => target,
        Ok(target) if target.kind == IdKind::Session && session.is_none() => {
            return daemon.call(StopSession { session_id: target.session_id }).await;
        }
        Err(error) if session.is_none() => return Err(error),
        // Within a session, the daemon words a foreign id and an unknown one alike.
        _ => return stop_one(id.into()).await,
    };
    // Last first: a queued subagent would otherwise start in the slot of one just stopped.
    let members = daemon.members(&target, false).await?.into_iter().rev();
    let live = members.filter(|member| member.status.is_live());
    let mut stopped = Vec::new();
    for outcome in join_all(live.map(|member| stop_one(member.subagent_id))).await.into_iter().rev()
    {
        match outcome {
            Ok(outcome) => stopped.extend(outcome.stopped),
            Err(error) if daemon::kind(&error) == Some(Kind::Ended) => {}
            Err(error) => return Err(error),
        }
    }
    if stopped.is_empty() {
        bail!("every subagent of {} has already ended", target.id);
    }
    Ok(Stopped { stopped })
}
