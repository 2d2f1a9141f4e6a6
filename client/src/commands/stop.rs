//! `hermes stop`

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{StopAll, StopSession, Stopped};

use crate::app::App;
use crate::daemon::{Daemon, stop};
use crate::exit;
use crate::view::format;

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Args {
    /// Subagents, delegations, sessions or background processes; their descendants stop too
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
    let outcomes = match args.session {
        session if !args.ids.is_empty() => stop::each(&daemon, &args.ids, &session).await,
        Some(session_id) => vec![daemon.call(StopSession { session_id }).await],
        None => vec![daemon.call(StopAll {}).await],
    };

    let (done, errors) = exit::partition(outcomes);
    let stopped = done.iter().flat_map(|done| done.stopped.clone()).collect();
    let merges = done.iter().flat_map(|done| done.merges.clone()).collect();
    if !done.is_empty() || errors.is_empty() {
        app.print(&Stopped { stopped, merges }, |Stopped { stopped, merges }| {
            match stopped.len() {
                0 if merges.is_empty() => outln!("Stopped; no subagent was running."),
                0 => {}
                _ => outln!("Stopped {}.", format::short_list(stopped)),
            }
            if !merges.is_empty() {
                outln!("Stopped the merge of {}.", format::short_list(merges));
            }
        })?;
    }
    exit::all_of(errors)
}
