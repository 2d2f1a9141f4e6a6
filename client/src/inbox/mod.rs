//! `hermes inbox`: everything that waits for the person, in all profiles.
//!
//! `source` reads the items, and `item` describes one. On a terminal, `state` holds the screen,
//! `keys` acts on it through `actions`, and `layout` draws it.

mod actions;
mod item;
mod keys;
mod layout;
mod open_item;
mod source;
mod state;

use std::io::IsTerminal;

use anyhow::Result;
use hermes_proto::methods::Inbox;

use self::source::Scope;
use self::state::{InboxScreen, ScreenExit};
use crate::app::App;
use crate::exit::Exit;
use crate::view::card::Fields;
use crate::view::{format, live};
use crate::{screen, service};

// A doc comment here would replace the summary that `--help` shows.
#[derive(clap::Args)]
pub struct Args {
    /// Print the items and exit, as happens in a pipe
    #[arg(long)]
    once: bool,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    // Without a daemon, nothing else would keep an agent's command from other profiles' work.
    service::refuse_agent()?;
    let scope = Scope::new(app.home()?, app.profile.is_some());
    if args.once || app.json || !screen::is_possible() {
        return print(&scope.read_all().await, &scope, app);
    }
    let mut inbox = InboxScreen::new(scope);
    while let ScreenExit::Attach(home, session, agent) = screen::run(&mut inbox).await? {
        if let Some(error) = screen::attach(home, session, agent).await? {
            inbox.report(Err(error));
        }
    }
    inbox.notice.iter().for_each(|last| note!("{last}"));
    Ok(())
}

fn print(inbox: &Inbox, scope: &Scope, app: &App) -> Result<()> {
    let width = if std::io::stdout().is_terminal() { live::size().0 } else { usize::MAX };
    app.print(inbox, |inbox| {
        for (at, each) in inbox.items.iter().enumerate() {
            let (gap, since) = (if at == 0 { "" } else { "\n" }, format::ago(each.since));
            outln!("{gap}{}: {} in {}, {since}", each.kind, each.id, each.profile);
            let mut fields = Fields { lines: item::describe(each, width), width };
            fields.commands(&each.actions, &scope.home_of(each));
            fields.lines.iter().for_each(|line| outln!("{}", line.to_string().trim_end()));
        }
        if inbox.omitted > 0 {
            outln!("\n{} more, and less urgent, are left out.", inbox.omitted);
        } else if inbox.items.is_empty() && inbox.errors.is_empty() {
            outln!("Nothing waits for you.");
        }
    })?;
    inbox.errors.iter().for_each(|error| note!("error: {error}"));
    if inbox.errors.is_empty() { Ok(()) } else { Err(Exit::Failed.into()) }
}
