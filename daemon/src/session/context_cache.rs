//! Keeps a session's context loaded while it has an owner, and follows changes to the profile's files.

use std::sync::{Arc, Mutex};

use hermes_home::config::SettingsStamp;
use hermes_proto::hint::HERMES;
use hermes_proto::ids::SessionId;
use hermes_proto::subagent::{Pause, PauseCause};
use hermes_sys::sync::lock;

use super::Environments;
use super::setup::{lost_keys, lost_keys_reason};
use crate::agent::SessionContext;

type CachedContext = Option<(SettingsStamp, Arc<SessionContext>)>;

/// The context that a session's runners share.
#[derive(Default)]
pub struct ContextCache {
    current: Mutex<CachedContext>,
    loading: tokio::sync::Mutex<()>,
}

impl ContextCache {
    pub async fn get(
        &self,
        environments: &Environments,
        id: &SessionId,
    ) -> Result<Arc<SessionContext>, Pause> {
        let _loading = self.loading.lock().await;
        let stamp = SettingsStamp::of(&environments.services.home);
        let before = lock(&self.current).clone();
        let context = match before.clone() {
            Some((seen, same)) if seen == stamp && !same.masker.is_stale() => return Ok(same),
            // While a file is broken, the rules that were last read still hold.
            Some((_, old)) => load(environments, id, Some(&old)).await.unwrap_or(old),
            None => load(environments, id, None).await?,
        };
        Ok(self.replace(before, stamp, context))
    }

    pub fn set(&self, stamp: SettingsStamp, context: Arc<SessionContext>) {
        *lock(&self.current) = Some((stamp, context));
    }

    /// Reloads the context after the vault has gained a secret.
    pub async fn refresh(&self, environments: &Environments, id: &SessionId) {
        let _loading = self.loading.lock().await;
        let before = lock(&self.current).clone();
        let stamp = SettingsStamp::of(&environments.services.home);
        if let Ok(context) = load(environments, id, before.as_ref().map(|(_, old)| &**old)).await {
            self.replace(before, stamp, context);
        }
    }

    /// What `set` put there while a load was under way is newer, and stays.
    fn replace(
        &self,
        before: CachedContext,
        stamp: SettingsStamp,
        loaded: Arc<SessionContext>,
    ) -> Arc<SessionContext> {
        let mut current = lock(&self.current);
        let address =
            |cached: &CachedContext| cached.as_ref().map(|(_, context)| Arc::as_ptr(context));
        if address(&current) == address(&before) {
            *current = None;
        }
        current.get_or_insert((stamp, loaded)).1.clone()
    }

    pub fn add_secrets(&self, secrets: Vec<hermes_home::secrets::Secret>) {
        if let Some((_, context)) = lock(&self.current).as_mut().filter(|_| !secrets.is_empty()) {
            let context = Arc::make_mut(context);
            context.masker = context.masker.with(secrets);
        }
    }

    pub fn mask(&self, text: &str) -> String {
        let current = lock(&self.current).clone();
        current
            .map_or_else(|| text.to_owned(), |(_, context)| context.masker.mask(text).into_owned())
    }
}

async fn load(
    environments: &Environments,
    id: &SessionId,
    old: Option<&SessionContext>,
) -> Result<Arc<SessionContext>, Pause> {
    let routing = old.map(|old| old.routing.clone());
    let (mut context, setup) = environments.read_context(id, routing).await.map_err(|error| {
        Pause::new(
            PauseCause::Config,
            format!("{error:#}; once that is fixed, run `{HERMES} resume {id}`"),
        )
    })?;
    // A secret that has left its file may still be in a copy, or in a running command.
    context.masker = context.masker.with(old.iter().flat_map(|old| old.masker.secrets()));
    environments.services.mcp.set_project(id, &context.trusted.servers, &context.tool_env);
    match lost_keys(&setup, &context.routing.env) {
        Some(names) => Err(Pause::new(PauseCause::KeyMissing, lost_keys_reason(&names))),
        None => Ok(Arc::new(context)),
    }
}
