//! `hermes profile list`

use anyhow::Result;
use hermes_home::config::Settings;
use hermes_home::{Home, lock};
use hermes_proto::env::Env;
use serde::Serialize;
use serde_json::json;

use crate::app::App;
use crate::output;
use crate::profiles::alias::{self, Alias};
use crate::profiles::gateway;

pub const EMPTY: &str = "—";

/// A profile as `profile list` shows it.
#[derive(Serialize)]
pub struct ProfileSummary {
    pub name: String,
    pub path: String,
    pub active: bool,
    pub model: Option<String>,
    pub provider: Option<String>,
    pub gateway: &'static str,
    pub daemon: &'static str,
    pub alias: Option<String>,
    /// Why the settings cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl ProfileSummary {
    pub fn new(home: &Home, active: Option<&Home>, aliases: &[Alias], shell: &Env) -> Self {
        let state = |running| if running { "running" } else { "stopped" };
        // The error is shown beside those of other profiles, and may suggest a command.
        home.use_in_hints();
        let settings = Settings::load(home, shell);
        let model = settings.as_ref().map(|s| s.config.model.clone()).unwrap_or_default();
        Self {
            name: home.name().into(),
            path: home.path().to_string_lossy().into(),
            active: active.is_some_and(|active| active.name() == home.name()),
            model: model.default,
            provider: model.provider,
            gateway: state(gateway::is_running(home)),
            daemon: state(lock::holder(home).is_some()),
            alias: aliases.iter().find(|alias| alias.points_to(home)).map(|a| a.name.clone()),
            error: settings.err().map(|error| format!("{error:#}")),
        }
    }

    pub fn of(home: &Home, app: &App) -> Self {
        Self::new(home, app.home().ok().as_ref(), &alias::all(), &Env::of_this_process())
    }
}

pub fn run(app: &App) -> Result<()> {
    let active = match app.home() {
        // The list is how a person finds out what to use instead.
        Err(error) if app.profile.is_none() => {
            note!("warning: {error:#}");
            None
        }
        selected => Some(selected?),
    };
    let (aliases, shell) = (alias::all(), Env::of_this_process());
    let summary = |home| ProfileSummary::new(home, active.as_ref(), &aliases, &shell);
    let homes = Home::root()?.profiles();
    let profiles: Vec<ProfileSummary> = homes.iter().map(summary).collect();
    app.print(&json!({"profiles": profiles}), |_| {
        let rows = profiles.iter().map(|profile| {
            let cell = |text: &Option<String>| text.as_deref().unwrap_or(EMPTY).to_owned();
            [
                format!("{} {}", if profile.active { '◆' } else { ' ' }, profile.name),
                cell(&profile.model),
                profile.gateway.into(),
                profile.daemon.into(),
                cell(&profile.alias),
            ]
        });
        output::table(["  Profile", "Model", "Gateway", "Daemon", "Alias"], rows);
        profiles.iter().flat_map(|profile| &profile.error).for_each(|e| note!("warning: {e}"));
    })
}
