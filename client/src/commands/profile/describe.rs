//! `hermes profile describe`

use anyhow::Result;
use serde_json::json;

use crate::app::App;
use crate::profiles;

#[derive(clap::Args)]
pub struct Args {
    /// The profile; the selected one if left out
    name: Option<String>,
    /// The new description
    #[arg(long)]
    text: Option<String>,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let home = super::named_or_selected(args.name.as_deref(), app)?;
    if let Some(text) = &args.text {
        profiles::describe(&home, text)?;
    }
    let (name, description) = (home.name(), hermes_home::profile_description(&home)?);
    app.print(&json!({"name": name, "description": description}), |_| match &description {
        Some(description) => outln!("{description}"),
        None => note!("`{name}` has no description; --text gives it one."),
    })
}
