//! `hermes kanban boards` and `gc`

use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_proto::kanban::Board;
use hermes_proto::methods::{CleanBoard, DeleteBoard, ListBoards, SetBoard};

use super::{Kanban, absolute, list};
use crate::view::format;
use crate::{output, sanitize};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the boards
    #[command(alias = "ls")]
    List {
        /// Archived boards too
        #[arg(long)]
        all: bool,
    },
    /// Make a board, or bring an archived one back
    #[command(alias = "new")]
    Create {
        /// 1 to 64 of a-z, 0-9, `-` and `_`
        slug: String,
        #[arg(long)]
        name: Option<String>,
        #[arg(long)]
        description: Option<String>,
        #[arg(long, hide = true)]
        icon: Option<String>,
        #[arg(long, hide = true)]
        color: Option<String>,
        /// The project of its cards, instead of the folder in which each is made
        #[arg(long, value_name = "PATH")]
        default_workdir: Option<PathBuf>,
        /// Make it the current board
        #[arg(long)]
        switch: bool,
    },
    /// Make a board the current one
    #[command(alias = "use")]
    Switch { slug: String },
    /// Show the current board
    #[command(alias = "current")]
    Show,
    /// Change the name that a board is shown under
    Rename { slug: String, name: String },
    /// Set the project of a board's cards, or without a path clear it
    SetDefaultWorkdir { slug: String, path: Option<PathBuf> },
    /// Have a board's cards land as soon as they are done
    AutoLand {
        slug: String,
        #[arg(value_name = "on|off", action = clap::ArgAction::Set)]
        #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
        is_on: bool,
        /// On this branch, instead of in your files
        #[arg(long, value_name = "NAME")]
        branch: Option<String>,
    },
    /// Archive a board
    #[command(alias = "remove")]
    Rm {
        slug: String,
        /// Delete it and its cards for good
        #[arg(long)]
        delete: bool,
    },
    #[command(hide = true)]
    Delete { slug: String },
}

#[derive(clap::Args)]
pub struct GcArgs {
    /// Keep the events of finished cards for this long
    #[arg(long, value_name = "DAYS", default_value_t = 30)]
    event_retention_days: u32,
    #[arg(long, hide = true)]
    log_retention_days: Option<u32>,
}

pub async fn run(Args { action }: Args, kanban: &Kanban<'_>) -> Result<()> {
    let of = |slug: String| SetBoard { slug: slug.trim().to_lowercase(), ..SetBoard::default() };
    let (verb, change) = match action.unwrap_or(Action::List { all: false }) {
        Action::List { all } => return list_boards(all, kanban).await,
        Action::Show => return show_current(kanban).await,
        Action::Delete { slug } | Action::Rm { slug, delete: true } => {
            let slug = of(slug).slug;
            let deleted = kanban.daemon.call(DeleteBoard { slug: slug.clone() }).await?;
            return kanban.app.print(&deleted, |_| outln!("Deleted the board {slug}."));
        }
        Action::Rm { slug, .. } => ("Archived", SetBoard { archived: Some(true), ..of(slug) }),
        Action::Create { slug, name, description, icon, color, default_workdir, switch } => {
            let default_workdir = default_workdir.map(absolute).transpose()?;
            let (create, archived, current) = (Some(true), Some(false), switch.then_some(true));
            let board = SetBoard { create, archived, current, default_workdir, ..of(slug) };
            ("Set up", SetBoard { name, description, icon, color, ..board })
        }
        Action::Switch { slug } => ("Switched to", SetBoard { current: Some(true), ..of(slug) }),
        Action::Rename { slug, name } => ("Renamed", SetBoard { name: Some(name), ..of(slug) }),
        Action::SetDefaultWorkdir { slug, path } => {
            let default_workdir = Some(path.map(absolute).transpose()?.unwrap_or_default());
            ("Changed", SetBoard { default_workdir, ..of(slug) })
        }
        Action::AutoLand { slug, is_on, branch } => {
            let land_branch = Some(branch.unwrap_or_default());
            ("Changed", SetBoard { auto_land: Some(is_on), land_branch, ..of(slug) })
        }
    };
    let board = kanban.daemon.call(change).await?;
    kanban.app.print(&board, |board| outln!("{verb} the board {}.", board.slug))
}

/// `--board` and the variable come before the board that the daemon takes for current.
async fn boards(archived: bool, kanban: &Kanban<'_>) -> Result<Vec<Board>> {
    let mut boards = kanban.daemon.call(ListBoards { archived: Some(archived) }).await?.boards;
    if let Some(named) = &kanban.board {
        boards.iter_mut().for_each(|board| board.is_current = board.slug == *named);
    }
    Ok(boards)
}

async fn list_boards(archived: bool, kanban: &Kanban<'_>) -> Result<()> {
    kanban.app.print(&boards(archived, kanban).await?, |boards| {
        let row = |board: &Board| {
            let mark = if board.is_current { "●" } else { "" };
            let name = format!("{}{}", board.name, if board.archived { " (archived)" } else { "" });
            [mark.into(), board.slug.clone(), name, list::counts(&board.counts)]
        };
        output::table(["", "SLUG", "NAME", "CARDS"], boards.iter().map(row));
    })
}

pub async fn show_current(kanban: &Kanban<'_>) -> Result<()> {
    let current = boards(true, kanban).await?.into_iter().find(|board| board.is_current);
    let list = kanban.daemon.hint("kanban boards list");
    let current = current.with_context(|| format!("there is no such board; see `{list}`"))?;
    kanban.app.print(&current, |board| {
        outln!("Current board: {} ({})", board.slug, sanitize::line(&board.name));
        outln!("Cards: {}", list::counts(&board.counts));
        board.default_workdir.iter().for_each(|path| outln!("Project: {}", format::path(path)));
        if board.auto_land {
            let place = board.land_branch.as_ref().map(|branch| format!("on {branch}"));
            outln!("Cards land by themselves, {}.", place.unwrap_or("in your files".into()));
        }
    })
}

pub async fn gc(args: GcArgs, kanban: &Kanban<'_>) -> Result<()> {
    if args.log_retention_days.is_some() {
        let prune = kanban.daemon.hint("sessions prune");
        note!(
            "note: --log-retention-days has no effect: runs are sessions, which `{prune}` deletes."
        );
    }
    let (board, event_retention_days) = (kanban.board.clone(), Some(args.event_retention_days));
    let cleaned = kanban.daemon.call(CleanBoard { board, event_retention_days }).await?;
    kanban.app.print(&cleaned, |cleaned| {
        let folders = format::count(cleaned.workspaces, "scratch folder");
        outln!("Deleted {} and {folders}.", format::count(cleaned.events, "event"));
    })
}
