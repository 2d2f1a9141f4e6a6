//! `hermes profile create`

use anyhow::{Result, ensure};
use clap::CommandFactory;
use hermes_home::Home;
use hermes_home::config::file;

use super::list::ProfileSummary;
use crate::app::App;
use crate::commands::cli::Cli;
use crate::profiles::staging::Staging;
use crate::profiles::{self, alias, copy};

#[derive(clap::Args)]
pub struct Args {
    /// 1 to 64 of a-z, 0-9, `-` and `_`
    name: String,
    /// Copy config.yaml, .env, SOUL.md and the two memory files of the selected profile
    #[arg(long)]
    clone: bool,
    /// Copy all of the selected profile but its history
    #[arg(long)]
    clone_all: bool,
    /// Clone this profile instead
    #[arg(long, value_name = "SOURCE")]
    clone_from: Option<String>,
    /// Write no command of this name in ~/.local/bin
    #[arg(long)]
    no_alias: bool,
    /// Keep the bundled skills out, now and at every update
    #[arg(long)]
    no_skills: bool,
    /// What the profile is for
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let home = profiles::unused_home(&args.name)?;
    let clones = args.clone || args.clone_all || args.clone_from.is_some();
    ensure!(!(clones && args.no_skills), "--no-skills is for an empty profile, not for a clone");
    let source = clones.then(|| super::named_or_selected(args.clone_from.as_deref(), app));
    let source = source.transpose()?;

    let staging = Staging::begin(&home)?;
    match &source {
        Some(source) if args.clone_all => copy::everything(source, &staging.home)?,
        Some(source) => copy::identity(source, &staging.home)?,
        None => {}
    }
    if !staging.home.dotenv().exists() {
        let comment =
            "# This profile's keys and tokens. Add one with `hermes -p PROFILE config set NAME`.\n";
        file::replace(&staging.home.dotenv(), comment.as_bytes(), 0o600)?;
    }
    if args.no_skills {
        file::replace(&staging.home.join(crate::bundled_skills::OPT_OUT_MARKER), b"", 0o600)?;
    }
    if !args.clone_all {
        crate::bundled_skills::sync(&staging.home)?;
    }
    if let Some(description) = &args.description {
        profiles::describe(&staging.home, description)?;
    }
    finish(staging, &home, !args.no_alias, app)?;
    if !clones && !app.json {
        outln!("Give it a model with `hermes -p {} setup`.", home.name());
    }
    Ok(())
}

/// Publishes a new profile, and says what the person should know of it.
pub fn finish(staging: Staging, home: &Home, with_alias: bool, app: &App) -> Result<()> {
    let (name, paused) = (home.name(), copy::pause_jobs(&staging.home)?);
    staging.publish()?;
    let alias = with_alias && add_alias(home);
    for token in copy::bot_tokens(home) {
        note!(
            "warning: the bot token {token} came along, and only one profile at a time can use it; \
             `hermes -p {name} config set {token}` gives this one its own"
        );
    }
    if paused > 0 {
        note!("{paused} scheduled {} paused.", if paused == 1 { "job is" } else { "jobs are" });
    }
    app.print(&ProfileSummary::of(home, app), |_| {
        outln!("Created the profile `{name}` in {}.", home.path().display());
        if alias {
            outln!("`{name} …` now means `hermes -p {name} …`.");
        }
    })
}

/// A profile is as good without an alias, so a failure is only a warning.
pub fn add_alias(home: &Home) -> bool {
    let name = home.name();
    let created = alias::create(name, home, &Cli::command());
    let warning = match &created {
        Ok(_) => alias::path_warning(),
        Err(error) => Some(format!(
            "no alias was made: {error:#}; `hermes profile alias {name} --name OTHER` makes one"
        )),
    };
    warning.iter().for_each(|warning| note!("warning: {warning}"));
    created.is_ok()
}
