//! `hermes profile import`

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::create;
use crate::app::App;
use crate::profiles::unpack::unpack;

#[derive(clap::Args)]
pub struct Args {
    /// An archive from `profile export`
    file: PathBuf,
    /// The new profile's name, if not the one in the archive
    #[arg(long)]
    name: Option<String>,
    /// Write no command of this name in ~/.local/bin
    #[arg(long)]
    no_alias: bool,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let (home, staging) = unpack(&args.file, args.name.as_deref())
        .with_context(|| format!("cannot import {}", args.file.display()))?;
    if staging.home.journal().exists() {
        // Work that was under way at the export must not start a second time unasked.
        staging.home.prepare()?;
        fs::write(staging.home.stop_marker(), "")?;
    }
    create::finish(staging, &home, !args.no_alias, app)?;
    if !app.json {
        outln!("An export holds no keys: add them with `hermes -p {} setup`.", home.name());
    }
    Ok(())
}
