//! What `hermes setup` and `hermes doctor` ask about model providers and the terminal backend.

use hermes_core::step::ModelChoice;
use hermes_home::config::Settings;
use hermes_home::create_private_dir;
use hermes_model::{self as model, Endpoint};
use hermes_proto::env::Env;
use hermes_proto::error::Error;
use hermes_proto::methods::*;

use super::Caller;

impl Caller {
    pub(super) async fn list_providers(
        &self,
        ListProviders { env }: ListProviders,
    ) -> Result<Providers, Error> {
        Ok(Providers { providers: model::providers(&self.settings(env)?.env) })
    }

    pub(super) async fn discover_servers(
        &self,
        DiscoverServers { env }: DiscoverServers,
    ) -> Result<LocalServers, Error> {
        let servers = self.services().models.discover(&self.settings(env)?.env).await;
        Ok(LocalServers { servers: servers.map_err(Error::of_config)? })
    }

    pub(super) async fn route(
        &self,
        GetRoute { env, candidate }: GetRoute,
    ) -> Result<Route, Error> {
        let fallback_problems = Endpoint::fallback_problems(&self.settings(env.clone())?);
        Ok(Route { fallback_problems, ..self.endpoint(env, candidate)?.route() })
    }

    pub(super) async fn list_models(
        &self,
        ListModels { env, candidate }: ListModels,
    ) -> Result<ModelList, Error> {
        // An endpoint requires a model name, although listing models does not use it.
        let candidate = candidate.map(|given| Candidate { model: Some("models".into()), ..given });
        let endpoint = self.endpoint(env.clone(), candidate.clone()).or_else(|error| {
            let choice = ModelChoice { model: Some("models".into()), ..ModelChoice::default() };
            let any_model = Endpoint::for_root(&self.settings(env)?, &choice).ok();
            any_model.filter(|_| candidate.is_none()).ok_or(error)
        })?;
        let models = self.services().models.list(&endpoint).await;
        Ok(ModelList { models: models.map_err(Error::of_config)? })
    }

    pub(super) async fn test_model(
        &self,
        TestModel { env, candidate }: TestModel,
    ) -> Result<Tested, Error> {
        let tested = self.services().models.test(&self.endpoint(env, candidate)?).await;
        tested.map_err(Error::of_config)
    }

    pub(super) async fn check_backend(
        &self,
        CheckBackend { env, backend }: CheckBackend,
    ) -> Result<CheckedBackend, Error> {
        let services = self.services();
        let checked = async {
            let mut settings = Settings::load(&services.home, &env.unwrap_or_default())?;
            let backend = backend.unwrap_or(settings.config.terminal.backend);
            settings.config.terminal.backend = backend.clone();
            // The client's folder is not used, since a sandbox may not be allowed to have it.
            let workspace = services.home.join("workspace");
            create_private_dir(&workspace)?;
            services.backends.check(&settings, &workspace).await?;
            let home = services.home.clone();
            let tried = hermes_sys::tasks::spawn_blocking(move || {
                hermes_backend::worktree_mounts_error(&home)
            });
            anyhow::Ok(CheckedBackend { backend, worktree_mounts_error: tried.await? })
        };
        checked.await.map_err(Error::of_config)
    }

    fn settings(&self, env: Option<Env>) -> Result<Settings, Error> {
        Settings::load(&self.services().home, &env.unwrap_or_default()).map_err(Error::of_config)
    }

    fn endpoint(&self, env: Option<Env>, candidate: Option<Candidate>) -> Result<Endpoint, Error> {
        let settings = self.settings(env)?;
        match candidate {
            Some(candidate) => Endpoint::for_candidate(settings, candidate),
            None => Endpoint::for_root(&settings, &ModelChoice::default()),
        }
        .map_err(Error::of_config)
    }
}
