//! `hermes profile alias`

use anyhow::{Context, Result};
use clap::CommandFactory;
use serde_json::json;

use crate::app::App;
use crate::commands::cli::Cli;
use crate::profiles::{self, alias};

#[derive(clap::Args)]
pub struct Args {
    /// The profile
    #[arg(value_name = "PROFILE")]
    of: String,
    /// The command's name, if not the profile's
    #[arg(long, value_name = "ALIAS")]
    name: Option<String>,
    /// Remove the alias
    #[arg(long)]
    remove: bool,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let home = profiles::existing(&args.of)?;
    let name = args.name.as_deref().unwrap_or(home.name());
    let (path, told) = if args.remove {
        (alias::remove(name, &home)?, format!("Removed the alias `{name}`."))
    } else {
        let path = alias::create(name, &home, &Cli::command()).context("no alias was made")?;
        alias::path_warning().iter().for_each(|warning| note!("warning: {warning}"));
        (path, format!("`{name} …` now means `hermes -p {} …`.", home.name()))
    };
    let path = path.to_string_lossy();
    let done = json!({"name": home.name(), "alias": name, "path": path, "removed": args.remove});
    app.print(&done, |_| outln!("{told}"))
}
