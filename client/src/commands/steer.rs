//! `hermes steer`

use anyhow::Result;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::Steer;

use crate::app::App;
use crate::daemon::request_id;

#[derive(clap::Args)]
pub struct Args {
    /// The subagent
    id: AgentId,
    /// What it should know; it reads this after its current step
    #[arg(required = true)]
    message: Vec<String>,
    /// Refuse a subagent of any other session
    #[arg(long)]
    session: Option<SessionId>,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let steer = Steer {
        subagent_id: args.id,
        message: args.message.join(" "),
        session_id: args.session,
        request_id: request_id(),
    };
    let steered = app.daemon().await?.call(steer).await?;
    app.print(&steered, |steered| outln!("Queued for {}.", steered.subagent_id))
}
