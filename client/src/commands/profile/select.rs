//! `hermes profile use`

use anyhow::Result;
use hermes_home::Home;

use super::list::ProfileSummary;
use crate::app::App;
use crate::profiles;

#[derive(clap::Args)]
pub struct Args {
    /// The profile, or `default`
    name: String,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let home = profiles::existing(&args.name)?;
    profiles::activate(&home)?;
    let selected = Home::select(None)?;
    if selected.name() != home.name() {
        note!("warning: in this shell HERMES_HOME still selects `{}`", selected.name());
    }
    app.print(&ProfileSummary::of(&home, app), |_| {
        outln!("The active profile is `{}`.", home.name())
    })
}
