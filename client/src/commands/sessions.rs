//! `hermes sessions`

mod delete;
mod export;
pub mod import;
mod markdown;
mod prune;
mod rename;
mod rewind;
mod search;

use anyhow::Result;
use hermes_proto::history::{Message, UserKind};
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{GetHistory, GetSession, ListSessions, SessionDetail, SessionPage};
use hermes_proto::session::Session;
use hermes_proto::subagent::Subagent;
use hermes_proto::text::one_line;
use serde::Serialize;

use crate::app::App;
use crate::output;
use crate::view::{approval, format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List sessions, the most recently active first
    List {
        /// At most this many [default: 20, or all with --json]
        #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        limit: Option<u32>,
        /// Only those with unfinished work
        #[arg(long)]
        live: bool,
    },
    /// Show a session: its settings, conversation and subagents
    Show { id: SessionId },
    /// Find sessions by what was said in them
    Search(search::Args),
    /// Give a session a title
    Rename(rename::Args),
    /// Copy a conversation into a new session
    Fork(rewind::ForkArgs),
    /// Go back to before the last prompt, with its files; the later turns are kept
    Rewind(rewind::RewindArgs),
    /// Write sessions as JSONL or Markdown
    Export(export::Args),
    /// Delete sessions
    #[command(alias = "rm")]
    Delete(delete::Args),
    /// Delete the sessions that have long been unused
    Prune(prune::Args),
    /// Bring in the Python program's history from this home's state.db, which stays as it is
    Import,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    match args.action.unwrap_or(Action::List { limit: None, live: false }) {
        Action::List { limit, live } => list(limit, live, app).await,
        Action::Show { id } => show(id, app).await,
        Action::Search(args) => search::run(args, app).await,
        Action::Rename(args) => rename::run(args, app).await,
        Action::Fork(args) => rewind::fork(args, app).await,
        Action::Rewind(args) => rewind::rewind(args, app).await,
        Action::Export(args) => export::run(args, app).await,
        Action::Delete(args) => delete::run(args, app).await,
        Action::Prune(args) => prune::run(args, app).await,
        Action::Import => import::run(app).await,
    }
}

async fn list(limit: Option<u32>, live: bool, app: &App) -> Result<()> {
    let limit = limit.map(|limit| limit as usize).or((!app.json).then_some(20));
    let query = ListSessions { live: live.then_some(true), limit, cursor: None };
    let sessions = app.daemon().await?.sessions(query).await?;
    app.print(&SessionPage { sessions, next_cursor: None }, |SessionPage { sessions, .. }| {
        if sessions.is_empty() {
            return outln!("No sessions.");
        }
        let row = |session: &Session| {
            [
                session.session_id.to_string(),
                state(session),
                format::ago(session.updated_at),
                format::tokens(session.tokens),
                session.tokens.cost().unwrap_or("-".into()),
                format::path(&session.cwd),
                one_line(&session.title, 50),
            ]
        };
        output::table(
            ["ID", "STATUS", "ACTIVE", "TOKENS", "COST", "FOLDER", "TITLE"],
            sessions.iter().map(row),
        );
        if Some(sessions.len()) == limit {
            note!("These are the latest {}; --limit shows more.", sessions.len());
        }
    })
}

#[derive(Serialize)]
struct SessionView {
    #[serde(flatten)]
    detail: SessionDetail,
    messages: Vec<Message>,
    subagents: Vec<Subagent>,
}

async fn show(session_id: SessionId, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let detail = daemon.call(GetSession { session_id }).await?;
    let session_id = detail.session.session_id.clone();
    let mut query = GetHistory { session_id: session_id.clone(), ..Default::default() };
    let mut messages = Vec::new();
    loop {
        let page = daemon.call(query.clone()).await?;
        messages.extend(page.messages);
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            break;
        }
    }
    let shown =
        SessionView { detail, messages, subagents: daemon.subagents_of(&session_id, false).await? };
    if app.json {
        return output::json(&shown);
    }

    let session = &shown.detail.session;
    outln!("{}  {}", session.session_id, one_line(&session.title, 200));
    outln!(
        "{}, active {}, in {}",
        state(session),
        format::ago(session.updated_at),
        format::path(&session.cwd)
    );
    outln!("{}, {}", session.model, format::spent(session.tokens));
    session.pause.iter().for_each(|pause| outln!("paused: {}", pause.reason));
    shown.messages.iter().for_each(print_message);
    if !shown.subagents.is_empty() {
        outln!();
        super::list::print_trees(shown.subagents);
    }
    for open in &shown.detail.approvals {
        outln!("\n{}", approval::with_commands(open, daemon.home()));
    }
    Ok(())
}

fn print_message(message: &Message) {
    match message {
        Message::User(user)
            if matches!(
                user.kind,
                UserKind::Results | UserKind::Notice | UserKind::Command | UserKind::Withdrawal
            ) =>
        {
            outln!("\n· {}", one_line(&user.text, 200));
        }
        Message::User(user) => outln!("\n› {}", user.text.trim_end().replace('\n', "\n  ")),
        Message::Assistant(reply) => {
            if !reply.text.trim().is_empty() {
                outln!("\n{}", reply.text.trim_end());
            }
            for call in &reply.tool_calls {
                outln!("  {} {}", call.name, one_line(&call.arguments, 120));
            }
        }
        Message::Tool(_) => {}
    }
}

/// A root that is idle while its subagents work is not what a person calls idle.
fn state(session: &Session) -> String {
    match (session.status.is_live(), session.live_subagents) {
        (_, 0) => session.status.to_string(),
        (true, live) => format!("{}, {}", session.status, format::count(live, "subagent")),
        (false, live) => format::count(live, "subagent"),
    }
}
