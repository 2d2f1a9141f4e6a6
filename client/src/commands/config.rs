//! `hermes config`: reads and edits a profile's `config.yaml` and `.env`. It needs no daemon.

pub mod check;
mod edit;
mod get;
mod names;
pub mod set;
mod show;
mod unset;

use std::path::Path;

use anyhow::Result;
use hermes_home::config::is_variable;

use crate::app::App;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print every setting, with secrets masked (the default)
    Show,
    /// Print one setting, after defaults and ${VAR}
    Get(get::Args),
    /// Change one setting; secrets and NAMES_IN_CAPITALS go to .env
    Set(set::Args),
    /// Remove one setting, so that its default holds
    Unset(unset::Args),
    /// Open config.yaml in $VISUAL or $EDITOR, and save it if it is valid
    Edit,
    /// Print the path of config.yaml
    Path,
    /// Print the path of .env
    EnvPath,
    /// Look for errors, misspelt keys, and keys that have no effect
    Check,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    match args.command.unwrap_or(Command::Show) {
        Command::Show => show::run(app),
        Command::Get(args) => get::run(args, app),
        Command::Set(args) => set::run(args, app),
        Command::Unset(args) => unset::run(args, app),
        Command::Edit => edit::run(app),
        Command::Path => print_path(app, &app.home()?.config()),
        Command::EnvPath => print_path(app, &app.home()?.dotenv()),
        Command::Check => check::run(app),
    }
}

fn print_path(app: &App, path: &Path) -> Result<()> {
    app.print(&serde_json::json!({"path": path.to_string_lossy()}), |_| {
        outln!("{}", path.display())
    })
}

/// The variable of `.env` that a key names, if it names one.
fn variable_named(key: &str) -> Option<String> {
    let name = key.to_ascii_uppercase();
    let is_secret =
        ["_KEY", "_TOKEN", "_PASSWORD", "_SECRET"].iter().any(|end| name.ends_with(end));
    let belongs = key == name || is_secret || name.starts_with("TERMINAL_SSH");
    (belongs && is_variable(&name)).then_some(name)
}
