//! `hermes profile rename`

use anyhow::{Result, ensure};

use super::list::ProfileSummary;
use super::{create, stop};
use crate::app::App;
use crate::ask;
use crate::commands::block_on;
use crate::files::remove_if_present;
use crate::profiles::{self, alias, staging};
use crate::service::Service;

#[derive(clap::Args)]
pub struct Args {
    /// The profile
    old: String,
    /// Its new name
    new: String,
    /// Do not ask, even if work is under way
    #[arg(short, long)]
    yes: bool,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let old = super::named(&args.old)?;
    ensure!(old.is_named(), "the default profile cannot be renamed; clone it instead");
    let new = profiles::unused_home(&args.new)?;
    let work = stop::live_work(&old)?;
    if let Some(work) = work.as_ref().filter(|_| !args.yes) {
        let answer = ask::line(&format!("{work}. Stop its daemon? [y/N]"))?;
        ensure!(answer.starts_with(['y', 'Y']), "nothing was renamed; wait, or give --yes");
    }
    let aliases = alias::of(&old);
    let had_service = Service::installed(&old).is_some();
    let lock = stop::stop_and_lock(&old)?;
    staging::move_into_place(&old, &new)?;
    if old.active_profile().as_deref() == Some(old.name()) {
        profiles::activate(&new)?;
    }
    let (namesake, others): (Vec<_>, Vec<_>) = aliases.iter().partition(|a| a.name == old.name());
    others.iter().try_for_each(|alias| alias.redirect(&new))?;
    for alias in namesake {
        remove_if_present(&alias.path)?;
        create::add_alias(&new);
    }
    drop(lock);
    new.use_in_hints();
    if had_service && let Err(error) = block_on(Service::install(&new)) {
        note!("warning: {error:#}; run `hermes -p {} daemon install`", new.name());
    }
    if work.is_some() {
        note!("Its work is paused; `hermes -p {} daemon start` sets it going.", new.name());
    }
    if new.board_files().exists() {
        note!(
            "If cards name `{}`, `hermes kanban assign ID {}` on one that it has worked on moves \
             them all, with their work.",
            old.name(),
            new.name()
        );
    }
    app.print(&ProfileSummary::of(&new, app), |_| {
        outln!("Renamed `{}` to `{}`.", old.name(), new.name())
    })
}
