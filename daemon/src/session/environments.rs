//! The environments and secrets of sessions.

use std::sync::Arc;

use anyhow::{Context, Result};
use hermes_core::records::{SessionRecord, Setup};
use hermes_home::config::Settings;
use hermes_home::secrets::{Fingerprint, Secret};
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use hermes_proto::env::{DEFAULT_PATH, Env};
use hermes_proto::ids::SessionId;

use super::Vault;
use super::setup::{build_context, fingerprint, lost_keys};
use crate::agent::{Services, SessionContext};

/// Puts a session's environment together from its saved variables, its secrets in memory and the
/// profile's files.
pub struct Environments {
    pub(super) services: Arc<Services>,
    pub vault: Vault,
}

impl Environments {
    /// What a session with this environment would be given.
    pub fn context_of(&self, env: &Env) -> Result<SessionContext> {
        build_context(&self.services.home, env, None, &Setup::default(), None)
    }

    /// Like [`Self::context_of`], with what the project in `folder` adds.
    pub fn context_in(&self, env: &Env, folder: &std::path::Path) -> Result<SessionContext> {
        build_context(&self.services.home, env, Some(folder), &Setup::default(), None)
    }

    /// A session's context, from its saved environment, its secrets and the files as they are now.
    pub(super) async fn read_context(
        &self,
        id: &SessionId,
        routing: Option<Arc<Settings>>,
    ) -> Result<(SessionContext, Setup)> {
        let found = self.services.journal.environment(id.clone()).await?;
        let (record, saved) = found.context("the session is gone")?;
        let mut env = saved.unwrap_or_default();
        env.extend(self.vault.variables(id).0.clone());
        let (home, folder) = (&self.services.home, Some(record.cwd().as_path()));
        Ok((build_context(home, &env, folder, &record.setup, routing)?, record.setup))
    }

    /// Lets every session mask these variables even after a crash has taken their values. Provider keys
    /// are left out, since no command gets them.
    pub fn save_fingerprints(&self, variables: &Env) {
        let usable =
            variables.iter().filter(|it| sensitivity(it.0, it.1) != Sensitivity::Credential);
        let secrets = usable.flat_map(|(name, value)| Secret::of_variable(name, value));
        if let Err(error) = Fingerprint::save(&self.services.home, secrets) {
            tracing::warn!("cannot save the fingerprints of secrets: {error:#}");
        }
    }

    /// Takes from `env` the secrets that a session lost in a crash, and says whether there were any.
    /// A session that the client has not named takes them only from a shell that has its key.
    pub fn restore_secrets(&self, record: &SessionRecord, env: &Env, is_named: bool) -> bool {
        let (id, setup) = (record.id(), &record.setup);
        let same_key = |name: &String| {
            env.value(name)
                .is_some_and(|key| setup.client_keys.get(name) == Some(&fingerprint(key)))
        };
        if !is_named && !setup.client_keys.keys().any(same_key) {
            return false;
        }
        let held = self.vault.variables(id);
        let mut secrets = (*held).clone();
        for (name, value) in env.iter().filter(|(name, _)| setup.withheld.contains(*name)) {
            let is_key = setup.client_keys.contains_key(name)
                || sensitivity(name, value) == Sensitivity::Credential;
            if !is_key || same_key(name) {
                secrets.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        if secrets == *held {
            return false;
        }
        self.vault.set_lacking_keys(id, lost_keys(setup, &secrets).is_some());
        self.save_fingerprints(&secrets);
        self.vault.set_variables(id, secrets);
        true
    }
}

/// The environment for a client that sends none.
pub fn default_environment() -> Env {
    let home = std::env::var("HOME").ok().map(|home| ("HOME", home));
    // A service's PATH was chosen for it; any other daemon's is that of whoever started it.
    let chosen = std::env::var_os("INVOCATION_ID").and_then(|_| std::env::var("PATH").ok());
    let path = chosen.unwrap_or_else(|| DEFAULT_PATH.to_owned());
    home.into_iter().chain([("PATH", path)]).collect()
}

/// Puts the folder of our programs at the end of `PATH`, since that of a service seldom has it.
pub fn with_hermes_on_path(mut env: Env) -> Env {
    let program = std::env::current_exe().unwrap_or_default();
    let path = env.value("PATH").unwrap_or(DEFAULT_PATH);
    if let Some(folder) = program.parent().and_then(|folder| folder.to_str())
        && !path.split(':').any(|known| known == folder)
    {
        let path = format!("{path}:{folder}");
        env.insert("PATH".into(), path);
    }
    env
}
