//! What the config and a client's environment mean for a session: its models, limits and secrets.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use hermes_core::records::{Limits, Setup};
use hermes_core::step::ModelChoice;
use hermes_home::Home;
use hermes_home::config::{Config, Settings, SettingsStamp};
use hermes_home::secrets::{Fingerprint, Masker, SavableEnv, Secret, credentials, is_credential};
use hermes_model::Endpoint;
use hermes_proto::budget::Budget;
use hermes_proto::env::Env;
use hermes_proto::hint::HERMES;
use hermes_tools::hooks::TrustedParts;
use sha2::{Digest, Sha256};

use super::shell_init;
use crate::agent::SessionContext;

/// A session's setup and context, worked out afresh because a person is giving it work.
pub struct PreparedSetup {
    pub setup: Setup,
    pub context: Arc<SessionContext>,
    pub stamp: SettingsStamp,
    /// The client's variables that may be saved, and those that may not.
    pub plain: Env,
    pub secrets: Env,
    /// Which model was picked, if nobody named one.
    pub notice: Option<String>,
}

impl PreparedSetup {
    /// Fails if the config is broken, or if neither the root nor its children would have a model.
    pub fn new(
        home: &Home,
        env: Env,
        folder: &Path,
        choice: &ModelChoice,
        before: &Setup,
    ) -> Result<Self> {
        let stamp = SettingsStamp::of(home);
        let context = build_context(home, &env, Some(folder), before, None)?;
        let settings = &context.settings;
        let (plain, secrets) = SavableEnv::split(&env, &settings.config, &context.masker);
        let plain = plain.into_env();
        let (root, child) = match endpoints(settings, choice) {
            [Err(error), Err(_)] => return Err(error),
            [root, child] => (root.ok(), child.ok()),
        };
        let keys = Vec::from_iter(root.iter().chain(&child).filter_map(Endpoint::key));
        let model = |endpoint: &Option<Endpoint>| endpoint.iter().map(Endpoint::model).collect();
        let setup = Setup {
            root_model: model(&root),
            child_model: model(&child),
            limits: limits(&settings.config),
            withheld: secrets.keys().chain(&context.missing).cloned().collect(),
            client_keys: client_keys(home, &plain, &secrets, &keys, choice),
            hooks: context.trusted.hooks.setup(),
        };
        let notice = root.as_ref().and_then(Endpoint::notice);
        Ok(Self { setup, context: Arc::new(context), stamp, plain, secrets, notice })
    }

    pub fn warnings(&self, home: &Home) -> Vec<String> {
        let warn = |name| {
            format!(
                "{name} is set only in this shell, so after a crash this session pauses until a shell \
                 that has it returns; put it in {} to let it carry on by itself",
                home.dotenv().display()
            )
        };
        let broken = Endpoint::fallback_problems(&self.context.settings);
        self.setup.client_keys.keys().map(warn).chain(broken).collect()
    }
}

fn endpoints(settings: &Settings, choice: &ModelChoice) -> [Result<Endpoint>; 2] {
    [Endpoint::for_root(settings, choice), Endpoint::for_child(settings, choice, None)]
}

/// The client's variables that hold one of `keys`, unless the files alone give that key too.
fn client_keys(
    home: &Home,
    plain: &Env,
    secrets: &Env,
    keys: &[&str],
    choice: &ModelChoice,
) -> BTreeMap<String, String> {
    let mut holders =
        Vec::from_iter(secrets.iter().filter(|(_, value)| keys.contains(&value.trim())));
    if !holders.is_empty()
        && let Ok(files_alone) = Settings::load(home, plain)
    {
        for endpoint in endpoints(&files_alone, choice).iter().flatten() {
            holders.retain(|(_, value)| endpoint.key() != Some(value.trim()));
        }
    }
    holders.into_iter().map(|(name, value)| (name.clone(), fingerprint(value))).collect()
}

/// A hash that is long enough to recognise a key, and too short to help in guessing it.
pub fn fingerprint(key: &str) -> String {
    format!("{:.12x}", Sha256::digest(key.trim()))
}

fn limits(config: &Config) -> Limits {
    let (delegation, budgets) = (&config.delegation, &config.budget);
    Limits {
        max_turns: config.agent.max_turns,
        max_iterations: delegation.max_iterations,
        max_concurrent_children: delegation.max_concurrent_children.max(1),
        max_spawn_depth: delegation.max_spawn_depth,
        max_spawns_per_turn: delegation.max_spawns_per_turn,
        orchestrator_enabled: delegation.orchestrator_enabled,
        inherit_mcp_toolsets: delegation.inherit_mcp_toolsets,
        child_timeout_seconds: delegation.child_timeout_seconds,
        max_summary_chars: delegation.max_summary_chars,
        check_retries: delegation.check_retries,
        allowed_models: delegation.allowed_models.clone(),
        session_budget: Budget::from(&budgets.session),
        cron_run_budget: Budget::from(&budgets.cron_run),
        set_by_project: budgets.set_by_project.clone(),
        probe_interval_seconds: config.agent.probe_interval(),
        loop_warn_after: config.agent.loop_warn_after,
        loop_pause_after: config.agent.loop_pause_after,
    }
}

pub fn build_context(
    home: &Home,
    env: &Env,
    folder: Option<&Path>,
    setup: &Setup,
    routing: Option<Arc<Settings>>,
) -> Result<SessionContext> {
    let settings = Arc::new(match folder {
        Some(folder) => Settings::in_folder(home, env, folder)?,
        None => Settings::load(home, env)?,
    });
    let routing = routing.unwrap_or_else(|| settings.clone());
    let is_credential = |name: &str, value: &str| {
        [&settings, &routing].iter().any(|each| is_credential(&each.config, name, value))
    };
    let keys = credentials(env, &[&settings, &routing]);
    // The home's `.env` may have laid another value over one of the client's.
    let known = Secret::of_variables(env).chain(keys.secrets()).collect();
    let earlier = Fingerprint::load(home)?;
    let masker = Masker::load(home, &settings.env, folder, known).with_fingerprints(earlier);
    let (mut masker, mut tool_env) = (masker, settings.env.clone());
    let is_for_commands =
        |name: &String, value: &mut String| !is_credential(name, value) && !keys.holds_value(value);
    tool_env.retain(is_for_commands);
    let terminal = &settings.config.terminal;
    if terminal.backend == "local" && !terminal.shell_init_files.is_empty() {
        tool_env = shell_init::apply(&terminal.shell_init_files, tool_env)?;
        masker = masker.with(Secret::of_variables(&tool_env));
        tool_env.retain(is_for_commands);
    }
    let mut missing = setup.withheld.clone();
    missing.retain(|name| !settings.env.contains_key(name) && !is_credential(name, ""));
    let trusted =
        folder.map(|folder| TrustedParts::load(home, &settings.config, folder, &setup.hooks));
    let trusted = Arc::new(trusted.unwrap_or_default());
    Ok(SessionContext { settings, routing, tool_env, masker, missing, trusted })
}

/// The keys that the session ran on and that neither its client nor a file supplies now.
pub fn lost_keys(setup: &Setup, env: &Env) -> Option<String> {
    let lost = setup.client_keys.keys().filter(|name| env.value(name).is_none());
    Some(Vec::from_iter(lost.map(String::as_str)).join(", ")).filter(|names| !names.is_empty())
}

pub fn lost_keys_reason(names: &str) -> String {
    format!(
        "its key ({names}) came only from a shell's environment and went with the last daemon; run \
         any `hermes` command from a shell that has it, or put it in .env and run `{HERMES} resume --all`"
    )
}
