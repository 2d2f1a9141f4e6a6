//! `hermes attach`

use anyhow::{Context, Result};
use hermes_proto::hint::HERMES;
use hermes_proto::methods::{IdKind, ListSessions, Resolve};

use crate::app::App;
use crate::daemon::Daemon;
use crate::hint::hint;
use crate::session_options::SessionOptions;
use crate::{chat, exit};

#[derive(clap::Args)]
pub struct Args {
    /// A session, or a subagent to steer [default: the latest session with work, or else the latest]
    id: Option<String>,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    if app.json {
        let logs = hint(&app.home()?, "logs ID -f --json");
        return Err(exit::usage(format!("attach has no --json; `{logs}` prints the events")));
    }
    let daemon = app.daemon().await?;
    let id = match args.id {
        Some(id) => id,
        None => latest(&daemon).await?,
    };
    let target = daemon.call(Resolve { id }).await?;
    let agent =
        if target.kind == IdKind::Subagent { target.id.into() } else { target.session_id.root() };
    chat::attach(daemon, target.session_id, agent, SessionOptions::default()).await
}

async fn latest(daemon: &Daemon) -> Result<String> {
    let first = |live| daemon.sessions(ListSessions { live, limit: Some(1), cursor: None });
    let (live, any) = tokio::try_join!(first(Some(true)), first(None))?;
    let session = live.into_iter().chain(any).next();
    let session =
        session.with_context(|| format!("there is no session to join; `{HERMES}` starts one"))?;
    Ok(session.session_id.to_string())
}
