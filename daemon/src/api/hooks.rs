//! Trying hooks out, and trusting a project.

use hermes_home::trust::{self, TrustStore};
use hermes_proto::error::{Error, Kind};
use hermes_proto::hooks::HookEvent;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::{
    Empty, EndSessionHooks, GrantTrust, HooksTested, RevokeTrust, TestHooks,
};

use super::Caller;
use crate::agent::HookScope;
use crate::session::{OnSaveFailure, check_directory, default_environment};

impl Caller {
    pub(super) async fn test_hooks(&self, params: TestHooks) -> Result<HooksTested, Error> {
        let TestHooks { event, cwd, tool, payload, env } = params;
        check_directory(&cwd)?;
        let event = HookEvent::named(&event).ok_or_else(|| {
            let known = Vec::from_iter(HookEvent::ALL.iter().map(|event| event.name())).join(", ");
            Error::invalid(format!(
                "{}\nThe events: {known}",
                hermes_home::hooks::unknown_event(&event)
            ))
        })?;
        let env = env.unwrap_or_else(default_environment);
        let context = self.environments().context_in(&env, &cwd).map_err(Error::of_config)?;
        let session = SessionId::from("hooks-test");
        let agent = session.root();
        let scope = HookScope::new(&session, &agent, &cwd, None);
        let hooks = scope.context(self.services(), &context);
        let runs = Box::pin(hooks.test(event, tool.as_deref(), payload.unwrap_or_default())).await;
        let warnings = context.project_warnings(&self.services().home, &cwd).texts;
        Ok(HooksTested { runs, warnings })
    }

    pub(super) async fn end_session_hooks(&self, params: EndSessionHooks) -> Result<Empty, Error> {
        let session = self.session(&params.session_id).await?;
        self.sessions()
            .call(&session, OnSaveFailure::Refuse, |tree| {
                if !tree.is_active() {
                    tree.end_session_for_hooks();
                }
                Ok(Empty {})
            })
            .await
    }

    pub(super) async fn grant_trust(&self, params: GrantTrust) -> Result<Empty, Error> {
        let GrantTrust { cwd, digests } = params;
        check_directory(&cwd)?;
        let home = self.services().home.clone();
        self.change_trust(move || {
            let items = trust::items(&home, &cwd);
            if !digests.iter().all(|digest| items.iter().any(|item| item.digest == *digest)) {
                let cause = "the project has changed since it was shown, so nothing was trusted";
                return Err(
                    Error::new(Kind::WrongState, cause).with_hint("trust", "shows it again")
                );
            }
            Ok(TrustStore::grant(&home, &cwd, &digests)?)
        })
        .await
    }

    pub(super) async fn revoke_trust(
        &self,
        RevokeTrust { cwd }: RevokeTrust,
    ) -> Result<Empty, Error> {
        if cwd.is_relative() {
            return Err(Error::invalid("`cwd` must be an absolute path"));
        }
        let home = self.services().home.clone();
        self.change_trust(move || Ok(TrustStore::revoke(&home, &trust::project_root(&cwd))?)).await
    }

    /// The change holds at once for work that is under way.
    async fn change_trust(
        &self,
        change: impl FnOnce() -> Result<(), Error> + Send + 'static,
    ) -> Result<Empty, Error> {
        hermes_sys::tasks::spawn_blocking(change).await.map_err(Error::internal)??;
        self.sessions().refresh_all_contexts().await;
        Ok(Empty {})
    }
}
