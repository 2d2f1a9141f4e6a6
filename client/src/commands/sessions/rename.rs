//! `hermes sessions rename`

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::UpdateSession;

use crate::app::App;
use crate::exit;

#[derive(clap::Args)]
pub struct Args {
    /// The session
    id: SessionId,
    /// Its new title
    #[arg(required = true)]
    title: Vec<String>,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let title = args.title.join(" ");
    if title.trim().is_empty() {
        return Err(exit::usage("the title is empty"));
    }
    let update = UpdateSession { session_id: args.id, title: Some(title), ..Default::default() };
    let session = app.daemon().await?.call(update).await?;
    app.print(&session, |session| outln!("Renamed {} to {}", session.session_id, session.title))
}
