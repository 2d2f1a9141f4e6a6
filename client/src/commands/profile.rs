//! `hermes profile`: several isolated instances on one machine. No command here starts a daemon.

mod alias;
mod create;
mod delete;
mod describe;
mod export;
mod import;
mod list;
mod rename;
mod select;
mod show;
mod stop;

use anyhow::Result;
use hermes_home::Home;

use crate::app::App;
use crate::profiles;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the profiles, and whether their daemons and gateways run
    List,
    /// Show one profile (the default)
    Show(show::Args),
    /// Choose the profile that commands use without -p
    Use(select::Args),
    /// Make a profile, empty or as a clone
    Create(create::Args),
    /// Remove a profile with all its history
    Delete(delete::Args),
    /// Give a profile another name
    Rename(rename::Args),
    /// Add or remove a command in ~/.local/bin that stands for `hermes -p NAME`
    Alias(alias::Args),
    /// Read or write a profile's description
    Describe(describe::Args),
    /// Write a profile to an archive, without its keys
    Export(export::Args),
    /// Make a profile from an archive
    Import(import::Args),
}

pub fn run(args: Args, app: &App) -> Result<()> {
    match args.command.unwrap_or(Command::Show(show::Args::default())) {
        Command::List => list::run(app),
        Command::Show(args) => show::run(args, app),
        Command::Use(args) => select::run(args, app),
        Command::Create(args) => create::run(args, app),
        Command::Delete(args) => delete::run(args, app),
        Command::Rename(args) => rename::run(args, app),
        Command::Alias(args) => alias::run(args, app),
        Command::Describe(args) => describe::run(args, app),
        Command::Export(args) => export::run(args, app),
        Command::Import(args) => import::run(args, app),
    }
}

fn named_or_selected(name: Option<&str>, app: &App) -> Result<Home> {
    name.map_or_else(|| app.home(), named)
}

/// The profile that a command acts on. Suggested commands reach it, and not the selected one.
fn named(name: &str) -> Result<Home> {
    profiles::existing(name).inspect(Home::use_in_hints)
}
