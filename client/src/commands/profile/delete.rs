//! `hermes profile delete`

use anyhow::{Result, ensure};
use serde_json::json;

use super::stop;
use crate::app::App;
use crate::ask;
use crate::files::remove_if_present;
use crate::hermesd::task;
use crate::profiles::{self, alias, staging};

#[derive(clap::Args)]
pub struct Args {
    /// The profile
    name: String,
    /// Do not ask, even if work is under way
    #[arg(short, long)]
    yes: bool,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let home = super::named(&args.name)?;
    let (name, path) = (home.name(), home.path().display());
    ensure!(home.is_named(), "the default profile cannot be deleted: it holds all the others");
    // If the profile is a symlink, only the link is removed, so no worktree is lost.
    let ids = match home.path().is_symlink() {
        true => String::new(),
        false => task::output(&home, ["--unmerged-worktrees"])?.trim_end().replace('\n', " "),
    };
    ensure!(
        ids.is_empty(),
        "nothing was deleted, since `{name}` has unmerged worktrees: {ids}; `hermes -p {name} merge ID` \
         lands one, and `hermes -p {name} discard ID` drops it; for the work of a card, use `hermes \
         kanban land` or `hermes kanban discard`"
    );
    let work = stop::live_work(&home)?;
    if !args.yes {
        note!("This removes {path}, with its keys, memory and history.");
        work.iter().for_each(|work| note!("{work}, which ends."));
        let answer = ask::line("Type the profile's name to go on:")?;
        ensure!(answer == name, "nothing was deleted; type `{name}`, or give --yes");
    }
    let aliases = alias::of(&home);
    let _lock = stop::stop_and_lock(&home)?;
    if home.active_profile().as_deref() == Some(name) {
        profiles::activate(&home.own_root())?;
    }
    aliases.iter().try_for_each(|alias| remove_if_present(&alias.path))?;
    staging::discard(&home)?;
    app.print(&json!({"deleted": name}), |_| outln!("Deleted the profile `{name}`."))
}
