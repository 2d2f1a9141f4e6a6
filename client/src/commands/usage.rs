//! `hermes usage`

use anyhow::Result;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{GetUsage, Spent, Usage};
use hermes_proto::text::one_line;

use crate::app::App;
use crate::output;
use crate::view::format;

const DEFAULT_DAYS: u32 = 30;
/// How many sessions are listed when all three tables are shown.
const SESSIONS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Count this many days, of which today is the last [default: 30, or all with --session]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    days: Option<u32>,
    /// Count every day
    #[arg(long, conflicts_with = "days")]
    all: bool,
    /// Only this session
    #[arg(long)]
    session: Option<SessionId>,
    /// Show only this table
    #[arg(long, value_name = "TABLE")]
    by: Option<Table>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Table {
    Day,
    Session,
    Model,
}

pub async fn run(Args { days, all, session, by }: Args, app: &App) -> Result<()> {
    let days = days.or((!all && session.is_none()).then_some(DEFAULT_DAYS));
    let usage = app.daemon().await?.call(GetUsage { days, session_id: session }).await?;
    app.print(&usage, |usage| print(usage, by))
}

fn print(Usage { since, total, days, sessions, models }: &Usage, by: Option<Table>) {
    let since = String::from_iter(since.iter().map(|day| format!(" since {day}")));
    if days.is_empty() {
        return outln!("Nothing was spent{since}.");
    }
    let requests = format::count(total.requests as usize, "request");
    outln!("Spent{since}: {}, in {requests}", format::spent(total.tokens));
    let shows = |table| by.is_none_or(|by| by == table);
    if shows(Table::Day) {
        table("DAY", "", days.iter().map(|each| row(&each.day, &each.spent, "")));
    }
    if shows(Table::Model) {
        table("MODEL", "", models.iter().map(|each| row(&each.model, &each.spent, "")));
    }
    if shows(Table::Session) {
        let shown = if by.is_some() { usize::MAX } else { SESSIONS_SHOWN };
        let rows = sessions.iter().take(shown).map(|each| {
            row(each.session_id.as_str(), &each.spent, each.title.as_deref().unwrap_or("(deleted)"))
        });
        table("SESSION", "TITLE", rows);
        if sessions.len() > shown {
            outln!("These are the {shown} most expensive; --by session shows more.");
        }
    }
    for (at, caveat) in total.tokens.caveats().enumerate() {
        outln!("{}{caveat}", if at == 0 { "\n" } else { "" });
    }
}

fn table(first: &str, last: &str, rows: impl Iterator<Item = [String; 7]>) {
    outln!();
    output::table([first, "REQUESTS", "  INPUT", "CACHED", " OUTPUT", "     COST", last], rows);
}

fn row(name: &str, Spent { requests, tokens }: &Spent, title: &str) -> [String; 7] {
    let count = |number| format!("{:>7}", format!("{}{}", tokens.about(), format::amount(number)));
    [
        one_line(name, 60),
        format!("{requests:>8}"),
        count(tokens.input),
        format!("{:>6}", format::cache_hits(*tokens)),
        count(tokens.output),
        format!("{:>9}", tokens.cost().unwrap_or("-".into())),
        one_line(title, 40),
    ]
}
