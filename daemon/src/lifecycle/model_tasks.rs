//! What `hermes update` and `hermes config check` have this program do. Neither starts a daemon,
//! which would set unfinished work going. Each prints its result as JSON.

use std::process::ExitCode;

use anyhow::Result;
use hermes_core::step::ModelChoice;
use hermes_home::Home;
use hermes_home::config::Settings;
use hermes_model::catalog::{self, RefreshError};
use hermes_model::{Endpoint, Models};
use hermes_proto::env::Env;
use serde_json::{Value, json};

pub fn refresh_catalog(home: &Home) -> Result<ExitCode> {
    run(home, async |settings| match catalog::refresh(home, settings).await {
        Ok(models) => json!({"models": models}),
        Err(error @ RefreshError::Unreachable(_)) => json!({"warnings": [error.to_string()]}),
        Err(error @ RefreshError::Failed(_)) => json!({"errors": [error.to_string()]}),
    })
}

pub fn check_model(home: &Home) -> Result<ExitCode> {
    run(home, async |settings| {
        let (models, choice) =
            (Models::new(home, &hermes_auth::Logins::new(home)), ModelChoice::default());
        let problem = async |endpoint: Result<Endpoint>| {
            let checked = async { models.check(settings, &endpoint?).await }.await;
            checked.err().map(|error| format!("{error:#}"))
        };
        let (error, mut warnings) =
            (problem(Endpoint::for_root(settings, &choice)).await, Vec::new());
        if error.is_none() {
            let of_children = problem(Endpoint::for_child(settings, &choice, None)).await;
            warnings.extend(of_children.map(|error| format!("no subagent can start: {error}")));
        }
        warnings.extend(Endpoint::fallback_problems(settings));
        json!({"errors": Vec::from_iter(error), "warnings": warnings})
    })
}

fn run(home: &Home, task: impl AsyncFnOnce(&Settings) -> Value) -> Result<ExitCode> {
    let settings = Settings::load(home, &Env::of_this_process())?;
    let runtime = hermes_sys::threads::runtime(1)?;
    println!("{}", runtime.block_on(task(&settings)));
    runtime.shutdown_background();
    Ok(ExitCode::SUCCESS)
}
