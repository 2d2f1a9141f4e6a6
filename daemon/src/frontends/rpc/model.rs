//! `model.*`

use hermes_core::step::ModelChoice;
use hermes_home::config::Settings;
use hermes_model::{self as model, Endpoint};
use hermes_proto::env::Env;
use hermes_proto::error::Error;
use hermes_proto::methods::*;

use super::{Caller, Table};

pub fn register(table: &mut Table) {
    table.method(|c: Caller, ListProviders { env }| async move {
        Ok(Providers { providers: model::providers(&settings(&c, env)?.env) })
    });
    table.method(|c: Caller, DiscoverServers { env }| async move {
        let servers = c.sessions().services.models.discover(&settings(&c, env)?.env).await;
        Ok(LocalServers { servers: servers.map_err(Error::of_config)? })
    });
    table.method(|c: Caller, GetRoute { env, candidate }| async move {
        let fallback_problems = Endpoint::fallback_problems(&settings(&c, env.clone())?);
        Ok(Route { fallback_problems, ..endpoint(&c, env, candidate)?.route() })
    });
    table.method(|c: Caller, ListModels { env, candidate }| async move {
        // An endpoint has a model, though listing needs none.
        let candidate = candidate.map(|given| Candidate { model: Some("models".into()), ..given });
        let endpoint = endpoint(&c, env.clone(), candidate.clone()).or_else(|error| {
            let choice = ModelChoice { model: Some("models".into()), provider: None };
            let any_model = Endpoint::for_root(&settings(&c, env)?, &choice).ok();
            any_model.filter(|_| candidate.is_none()).ok_or(error)
        })?;
        let models = c.sessions().services.models.list(&endpoint).await;
        Ok(ModelList { models: models.map_err(Error::of_config)? })
    });
    table.method(|c: Caller, TestModel { env, candidate }| async move {
        let tested = c.sessions().services.models.test(&endpoint(&c, env, candidate)?).await;
        tested.map_err(Error::of_config)
    });
}

fn settings(caller: &Caller, env: Option<Env>) -> Result<Settings, Error> {
    Settings::load(&caller.sessions().services.home, &env.unwrap_or_default())
        .map_err(Error::of_config)
}

fn endpoint(
    caller: &Caller,
    env: Option<Env>,
    candidate: Option<Candidate>,
) -> Result<Endpoint, Error> {
    let settings = settings(caller, env)?;
    match candidate {
        Some(candidate) => Endpoint::for_candidate(settings, candidate),
        None => Endpoint::for_root(&settings, &ModelChoice::default()),
    }
    .map_err(Error::of_config)
}
