//! The environment of sessions that no client makes: those of chats and scheduled jobs.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_home::config::{Settings, file};
use hermes_home::secrets::{SavableEnv, is_credential};
use hermes_home::{create_private_dir, expand_tilde};
use hermes_proto::env::Env;
use hermes_proto::ids::SessionId;
use hermes_proto::methods::CreateSession;

use super::{Environments, default_environment, with_hermes_on_path};

/// Where the vault keeps the keys that were only in the shell, so that a restart hands them over.
const VAULT_ENTRY: &str = "unattended";

impl Environments {
    /// Saves the environment of the person who sets such work up. Provider keys and bot tokens stay
    /// in memory, and other secrets are left out.
    pub fn save_unattended_environment(&self, env: &Env) -> Result<()> {
        let context = self.context_of(env)?;
        let config = &context.settings.config;
        let (plain, mut credentials) = SavableEnv::split(env, config, &context.masker);
        credentials.retain(|name, value| is_credential(config, name, value));
        file::replace(&self.environment_file(), &serde_json::to_vec(&plain.into_env())?, 0o600)?;
        self.vault.set_variables(&SessionId::from(VAULT_ENTRY), credentials);
        Ok(())
    }

    /// What was last saved, if anything was.
    pub fn saved_unattended_environment(&self) -> Option<Env> {
        let text = file::read(&self.environment_file()).ok()?.text;
        let mut env: Env = serde_json::from_str(&text).ok()?;
        env.extend(self.vault.variables(&SessionId::from(VAULT_ENTRY)).0.clone());
        Some(env)
    }

    pub fn unattended_environment(&self) -> Env {
        self.saved_unattended_environment().unwrap_or_else(default_environment)
    }

    pub fn unattended_settings(&self) -> Result<Settings> {
        Settings::load(&self.services.home, &self.unattended_environment())
    }

    /// The directory and environment of a new session, and the toolsets that `platform_toolsets`
    /// gives `platform`.
    pub fn unattended_session(&self, platform: &str) -> Result<CreateSession> {
        let mut env = with_hermes_on_path(self.unattended_environment());
        let config = Settings::load(&self.services.home, &env)?.config;
        let workspace = self.services.home.join("workspace");
        let chosen =
            config.terminal.cwd.as_deref().filter(|cwd| !matches!(*cwd, "." | "auto" | "cwd"));
        // With another backend, `terminal.cwd` is a folder over there.
        let cwd = match chosen.filter(|_| config.terminal.works_in_host_folder()) {
            Some(cwd) => workspace.join(expand_tilde(cwd, None)),
            None => create_private_dir(&workspace).map(|()| workspace)?,
        };
        env.insert("PWD".into(), cwd.to_str().context("the directory's name is not UTF-8")?.into());
        let listed = config.platform_toolsets.get(platform);
        let toolsets = listed.map(|names| hermes_tools::root_tools::configured(&config, names));
        Ok(CreateSession { cwd, env: Some(env), toolsets, ..CreateSession::default() })
    }

    fn environment_file(&self) -> PathBuf {
        self.services.home.run().join("environment.json")
    }
}
