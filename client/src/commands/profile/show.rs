//! `hermes profile show`

use anyhow::Result;
use hermes_home::config::Settings;
use hermes_proto::env::Env;
use serde::Serialize;

use super::list::{EMPTY, ProfileSummary};
use crate::app::App;
use crate::sanitize;

#[derive(clap::Args, Default)]
pub struct Args {
    /// The profile; the selected one if left out
    name: Option<String>,
}

#[derive(Serialize)]
struct ProfileDetails {
    #[serde(flatten)]
    summary: ProfileSummary,
    description: Option<String>,
    skills: usize,
    has_env: bool,
    has_soul: bool,
}

pub fn run(args: Args, app: &App) -> Result<()> {
    let home = super::named_or_selected(args.name.as_deref(), app)?;
    let config = Settings::load(&home, &Env::of_this_process()).unwrap_or_default().config;
    let details = ProfileDetails {
        summary: ProfileSummary::of(&home, app),
        description: hermes_home::profile_description(&home).unwrap_or_else(|error| {
            note!("warning: {error:#}");
            None
        }),
        skills: hermes_home::skills::discover(&home, &config).skills.len(),
        has_env: home.dotenv().exists(),
        has_soul: home.join("SOUL.md").exists(),
    };
    app.print(&details, |ProfileDetails { summary, description, skills, has_env, has_soul }| {
        let presence = |present: &bool| if *present { "present" } else { EMPTY };
        let active = if summary.active { " (active)" } else { "" };
        let provider = summary.provider.as_ref().map(|name| format!(" ({name})"));
        let model = summary.model.as_deref().unwrap_or(EMPTY);
        for (label, value) in [
            ("Profile:", &*format!("{}{active}", summary.name)),
            ("Description:", description.as_deref().unwrap_or(EMPTY)),
            ("Path:", &summary.path),
            ("Model:", &format!("{model}{}", provider.unwrap_or_default())),
            ("Gateway:", summary.gateway),
            ("Daemon:", summary.daemon),
            ("Skills:", &skills.to_string()),
            (".env:", presence(has_env)),
            ("SOUL.md:", presence(has_soul)),
            ("Alias:", summary.alias.as_deref().unwrap_or(EMPTY)),
        ] {
            outln!("{label:<13}{}", sanitize::line(value));
        }
        summary.error.iter().for_each(|error| note!("warning: {error}"));
    })
}
