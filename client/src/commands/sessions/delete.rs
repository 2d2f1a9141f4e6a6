//! `hermes sessions delete`

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{DeleteSession, GetSession};
use serde_json::json;

use crate::app::App;
use crate::ask;

#[derive(clap::Args)]
pub struct Args {
    /// The sessions
    #[arg(required = true, value_name = "ID")]
    ids: Vec<SessionId>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    // All are looked up first, so that a mistyped id deletes nothing.
    let mut ids = Vec::new();
    for session_id in args.ids {
        let session = daemon.call(GetSession { session_id }).await?.session;
        if !ids.contains(&session.session_id) {
            if !args.yes {
                ask::confirm(&format!(
                    "Delete {} ({}) for good?",
                    session.session_id, session.title
                ))?;
            }
            ids.push(session.session_id);
        }
    }
    for id in &ids {
        daemon.call(DeleteSession { session_id: id.clone() }).await?;
        if !app.json {
            outln!("Deleted {id}.");
        }
    }
    app.print(&json!({"deleted": ids}), |_| {})
}
