//! `hermes sessions prune`

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use hermes_proto::error::Kind;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{DeleteSession, ListSessions};
use hermes_proto::session::Session;
use serde_json::json;

use crate::app::App;
use crate::daemon::{self, Daemon};
use crate::view::format;
use crate::{ask, output};

/// Concurrent deletions share a commit, which running agents must wait for, so they are kept few.
const MAX_CONCURRENT_DELETES: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// How long a session must have been unused: days, or a time such as 12h, 30d or 8w
    #[arg(long, value_name = "AGE", default_value = "90d", value_parser = seconds)]
    older_than: f64,
    /// Only show what would be deleted
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let cutoff = hermes_proto::now() - args.older_than;
    let mut old = unused_since(&daemon, cutoff).await?;
    if args.dry_run {
        let row =
            |s: &Session| [s.session_id.to_string(), format::day(s.updated_at), s.title.clone()];
        return app.print(&json!({"sessions": old}), |_| match old.is_empty() {
            true => note!("No session has been unused for that long."),
            false => output::table(["SESSION", "LAST USED", "TITLE"], old.iter().map(row)),
        });
    }
    if !args.yes && !old.is_empty() {
        let (count, day) = (format::count(old.len(), "session"), format::day(cutoff));
        ask::confirm(&format!("Delete {count}, last used on or before {day}, for good?"))?;
        // One of them may have been used while the question was open.
        let still = unused_since(&daemon, cutoff).await?;
        let still: std::collections::HashSet<_> = still.into_iter().map(|s| s.session_id).collect();
        old.retain(|session| still.contains(&session.session_id));
    }
    let deletions = stream::iter(old).map(|session| delete(&daemon, session.session_id));
    let outcomes: Vec<_> = deletions.buffered(MAX_CONCURRENT_DELETES).try_collect().await?;
    let (mut deleted, mut kept) = (Vec::new(), Vec::new());
    for outcome in outcomes {
        match outcome {
            Pruned::Deleted(id) => deleted.push(id),
            Pruned::Kept(id) => kept.push(id),
            Pruned::Gone => {}
        }
    }
    app.print(&json!({"deleted": deleted, "kept": kept}), |_| {
        outln!("Deleted {}.", format::count(deleted.len(), "session"))
    })
}

async fn unused_since(daemon: &Daemon, cutoff: f64) -> Result<Vec<Session>> {
    let mut sessions = daemon.sessions(ListSessions::default()).await?;
    sessions.retain(|s| s.updated_at <= cutoff && !s.status.is_live() && s.live_subagents == 0);
    Ok(sessions)
}

/// What has become of one session.
enum Pruned {
    Deleted(SessionId),
    /// It has unmerged work, or has been given work since it was listed.
    Kept(SessionId),
    Gone,
}

async fn delete(daemon: &Daemon, id: SessionId) -> Result<Pruned> {
    let Err(error) = daemon.call(DeleteSession { session_id: id.clone() }).await else {
        return Ok(Pruned::Deleted(id));
    };
    match daemon::kind(&error) {
        Some(Kind::WrongState) => {
            note!("Kept, as {error}");
            Ok(Pruned::Kept(id))
        }
        Some(Kind::NotFound) => Ok(Pruned::Gone),
        _ => Err(error),
    }
}

fn seconds(age: &str) -> Result<f64, &'static str> {
    let number = age.trim_end_matches(char::is_alphabetic);
    let unit = match &age[number.len()..] {
        "s" => Some(1.0),
        "m" => Some(60.0),
        "h" => Some(3600.0),
        "d" | "" => Some(86_400.0),
        "w" => Some(604_800.0),
        _ => None,
    };
    let seconds = number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit);
    seconds.filter(|seconds| *seconds >= 0.0).ok_or("give days, or a time such as 12h, 30d or 8w")
}
