//! `hermes model`

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use hermes_home::config::file;
use hermes_proto::hint::HERMES;
use hermes_proto::methods::{Candidate, GetRoute, ListModels, Route};
use serde_json::{Value, json};

use super::setup::{questions, save};
use crate::app::App;
use crate::daemon::Daemon;
use crate::sanitize;

#[derive(clap::Args)]
pub struct Args {
    /// Use this model in new sessions; without it, list the models, and on a terminal ask
    name: Option<String>,
    /// This provider, instead of the configured one
    #[arg(long)]
    provider: Option<String>,
    /// Only list
    #[arg(short, long, conflicts_with = "name")]
    list: bool,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let daemon = app.daemon().await?;
    let env = Some(daemon.env());
    let present = daemon.call(GetRoute { env: env.clone(), candidate: None }).await.ok();
    // For the provider in use, the URL and key of the `model` section still hold.
    let is_other = |name: &String| present.as_ref().is_none_or(|route| route.provider != *name);
    let candidate =
        args.provider.filter(is_other).map(|provider| Candidate { provider, ..Default::default() });
    let listed = daemon.call(ListModels { env: env.clone(), candidate: candidate.clone() }).await;
    let in_use = present.as_ref().filter(|_| candidate.is_none()).map(|route| &*route.model);
    let asks = !args.list
        && !app.json
        && std::io::stdin().is_terminal()
        && std::io::stdout().is_terminal();
    let name = match &args.name {
        Some(name) => name.trim().to_owned(),
        None => match &listed {
            Ok(listed) if asks => questions::model(&listed.models, in_use).await?,
            _ => return list(app, &listed?.models, in_use),
        },
    };
    ensure!(!name.is_empty(), "the model's name is empty; `{HERMES} model --list` shows the names");

    let candidate = candidate.map(|candidate| Candidate { model: Some(name.clone()), ..candidate });
    if candidate.is_some() {
        // Nothing is saved for a provider that is unknown or has no key.
        daemon.call(GetRoute { env: env.clone(), candidate: candidate.clone() }).await?;
    }
    write(&daemon, &name, candidate, in_use)?;
    if listed.is_ok_and(|listed| !listed.models.is_empty() && !listed.models.contains(&name)) {
        note!(
            "warning: the provider does not list {name}; `{}` tests it",
            daemon.hint("doctor --online")
        );
    }
    let route = daemon.call(GetRoute { env, candidate: None }).await?;
    app.print(&route, |Route { model, provider, .. }| {
        outln!("Hermes now uses {model} at {provider}.")
    })
}

fn list(app: &App, models: &[String], in_use: Option<&str>) -> Result<()> {
    app.print(&json!({"model": in_use, "models": models}), |_| {
        for model in models {
            outln!("{} {}", if in_use == Some(model) { '*' } else { ' ' }, sanitize::line(model));
        }
    })
}

fn write(
    daemon: &Daemon,
    name: &str,
    candidate: Option<Candidate>,
    in_use: Option<&str>,
) -> Result<()> {
    let mut changes = vec![("model.default", Some(Value::from(name)))];
    if in_use != Some(name) {
        changes.push(("model.context_length", None));
    }
    if let Some(Candidate { provider, .. }) = candidate {
        // The old server's key must not go to the new one.
        changes.extend(
            ["model.base_url", "model.api_key", "model.key_command", "model.api_mode"]
                .map(|key| (key, None)),
        );
        changes.push(("model.provider", Some(provider.into())));
    }
    let home = daemon.home();
    file::update(&home.config(), |text| save::edited(home, text, &changes)).map(drop)
}
