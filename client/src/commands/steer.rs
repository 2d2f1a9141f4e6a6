//! `hermes steer`

use anyhow::{Result, bail};
use hermes_proto::error::Kind;
use hermes_proto::ids::{AgentId, SessionId};
use hermes_proto::methods::{GetSession, IdKind, Prompt, Resolve, Resolved, Steer, Steered};
use hermes_proto::subagent::Status;

use crate::app::App;
use crate::daemon::{self, Daemon, request_id};
use crate::view::format;

#[derive(clap::Args)]
pub struct Args {
    /// A subagent, or a session whose main agent is at work
    id: AgentId,
    /// What it should know; it reads this after its current step
    #[arg(required = true)]
    message: Vec<String>,
    /// Refuse a subagent of any other session
    #[arg(long)]
    session: Option<SessionId>,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let (daemon, message) = (app.daemon().await?, args.message.join(" "));
    let steer = Steer {
        subagent_id: args.id.clone(),
        message: message.clone(),
        references: None,
        session_id: args.session.clone(),
        request_id: request_id(),
    };
    let error = match daemon.call(steer).await {
        Ok(steered) => {
            return app.print(&steered, |steered| outln!("Queued for {}.", steered.subagent_id));
        }
        Err(error) if daemon::kind(&error) == Some(Kind::NotFound) && args.session.is_none() => {
            error
        }
        Err(error) => return Err(error),
    };
    match daemon.call(Resolve { id: args.id.to_string() }).await {
        Ok(target) if target.kind != IdKind::Subagent => {
            steer_group(&daemon, target, message, app).await
        }
        _ => Err(error),
    }
}

/// A steer is for one agent. A session's is its root, and a delegation has none of its own.
async fn steer_group(daemon: &Daemon, target: Resolved, text: String, app: &App) -> Result<()> {
    let Resolved { id, session_id, kind } = &target;
    let mut live = match kind {
        IdKind::Session => daemon.subagents_of(session_id, false).await?,
        _ => daemon.members(&target, false).await?,
    };
    live.retain(|each| each.status.is_live());
    let live = Vec::from_iter(live.into_iter().map(|each| each.subagent_id));
    let by_id = match live.is_empty() {
        true => String::new(),
        false => format!(" To steer {}, give its own id.", format::short_list(&live)),
    };
    let resume = daemon.hint(format!("resume {id} MESSAGE"));
    if *kind == IdKind::Delegation {
        bail!(
            "nothing was sent: {id} is a delegation. `{resume}` writes to all its subagents.{by_id}"
        );
    }
    let status = daemon.call(GetSession { session_id: session_id.clone() }).await?.session.status;
    if matches!(status, Status::Idle | Status::Paused) {
        bail!(
            "nothing was sent: the main agent of session {id} is {status}. `{resume}` sets it going.{by_id}"
        );
    }
    let (session_id, env, request_id) = (session_id.clone(), Some(daemon.env()), request_id());
    let steered = Steered { subagent_id: session_id.root(), status: "queued".into() };
    daemon.call(Prompt { session_id, text, env, request_id, ..Prompt::default() }).await?;
    app.print(&steered, |_| outln!("Queued for the main agent of session {id}.{by_id}"))
}
