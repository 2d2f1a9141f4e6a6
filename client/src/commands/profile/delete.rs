//! `hermes profile delete`

use anyhow::{Result, ensure};
use hermes_proto::ids::AgentId;
use serde_json::json;

use super::quiet;
use crate::app::App;
use crate::ask;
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
    let home = profiles::existing(&args.name)?;
    let (name, path) = (home.name(), home.path().display());
    ensure!(home.is_named(), "the default profile cannot be deleted: it holds all the others");
    let worktrees = std::fs::read_dir(home.join("worktrees")).into_iter().flatten().flatten();
    let names = worktrees.map(|folder| folder.file_name().to_string_lossy().into_owned());
    let ids = Vec::from_iter(names.filter(|name| name.starts_with(AgentId::PREFIX))).join(" ");
    // Of a profile that is a link, only the link goes.
    ensure!(
        ids.is_empty() || home.path().is_symlink(),
        "nothing was deleted, since `{name}` has unmerged worktrees: {ids}; `hermes -p {name} merge ID` \
         lands one, and `hermes -p {name} discard ID` drops it"
    );
    let work = quiet::live_work(&home)?;
    if !args.yes {
        note!("This removes {path}, with its keys, memory and history.");
        work.iter().for_each(|work| note!("{work}, which ends."));
        let answer = ask::line("Type the profile's name to go on:")?;
        ensure!(answer == name, "nothing was deleted; type `{name}`, or give --yes");
    }
    let aliases = alias::of(&home);
    let _lock = quiet::stop(&home)?;
    if home.active_profile().as_deref() == Some(name) {
        profiles::activate(&home.own_root())?;
    }
    aliases.iter().try_for_each(|alias| profiles::remove_if_present(&alias.path))?;
    staging::discard(&home)?;
    app.print(&json!({"deleted": name}), |_| outln!("Deleted the profile `{name}`."))
}
