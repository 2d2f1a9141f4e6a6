//! `hermes sessions search`

use anyhow::Result;
use hermes_proto::methods::{Match, Matches, SearchSessions};

use crate::app::App;
use crate::sanitize;
use crate::view::{format, progress};

#[derive(clap::Args)]
pub struct Args {
    /// Words that must all be in one message; '"two words"' is a phrase
    #[arg(required = true)]
    query: Vec<String>,
    /// Show at most this many sessions
    #[arg(long, short = 'n', default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let search = SearchSessions { query: args.query.join(" "), limit: Some(args.limit) };
    let mut matches = daemon.call(search.clone()).await?;
    if matches.unindexed > 0 {
        let (bar, total) = (progress::bar("Indexing messages"), matches.unindexed);
        bar.set_length(total);
        while matches.unindexed > 0 {
            bar.set_position(total.saturating_sub(matches.unindexed));
            matches = daemon.call(search.clone()).await?;
        }
    }
    app.print(&matches, |Matches { sessions, .. }| {
        if sessions.is_empty() {
            note!("No session matches.");
        }
        for Match { session, agent_id, snippet, .. } in sessions {
            let title = sanitize::line(&session.title);
            outln!("{}  {}  {title}", session.session_id, format::day(session.updated_at));
            if *agent_id != session.session_id.root() {
                outln!("    in {agent_id}: {snippet}");
            } else if !snippet.is_empty() && *snippet != session.title {
                outln!("    {snippet}");
            }
        }
    })
}
