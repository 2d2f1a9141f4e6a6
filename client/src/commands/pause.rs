//! `hermes pause`

use anyhow::Result;
use futures_util::future::join_all;
use hermes_proto::ids::AgentId;
use hermes_proto::methods::{IdKind, PauseSession, PauseSubagent, Paused, Resolve};

use crate::app::App;
use crate::daemon::Daemon;
use crate::exit;
use crate::view::format;

#[derive(clap::Args)]
#[group(required = true)]
pub struct Args {
    /// A subagent, a delegation or a session; its descendants pause too
    id: Option<String>,
    /// Pause every session of the profile
    #[arg(long)]
    all: bool,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let outcomes = match args.id {
        Some(id) => pause(&daemon, id).await?,
        None => {
            let sessions = daemon.live_sessions().await?.into_iter();
            join_all(sessions.map(|live| daemon.call(PauseSession { session_id: live.session_id })))
                .await
        }
    };
    let (done, errors) = exit::partition(outcomes);
    let paused: Vec<AgentId> = done.into_iter().flat_map(|done| done.paused).collect();
    if !paused.is_empty() || errors.is_empty() {
        app.print(&Paused { paused }, |Paused { paused }| match paused.len() {
            0 => outln!("Nothing to pause."),
            _ => outln!("Pausing {} after the current step.", format::short_list(paused)),
        })?;
    }
    exit::all_of(errors)
}

async fn pause(daemon: &Daemon, id: String) -> Result<Vec<Result<Paused>>> {
    let target = daemon.call(Resolve { id }).await?;
    let agents = match target.kind {
        IdKind::Session => {
            return Ok(vec![daemon.call(PauseSession { session_id: target.session_id }).await]);
        }
        IdKind::Subagent => vec![target.id.into()],
        IdKind::Delegation => daemon.live_agents_of(&target).await?,
    };
    // The last is paused first, or a queued subagent would start in the slot of one just paused.
    let pause = |subagent_id| daemon.call(PauseSubagent { subagent_id, session_id: None });
    Ok(join_all(agents.into_iter().rev().map(pause)).await.into_iter().rev().collect())
}
