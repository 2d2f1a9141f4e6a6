//! Writing the choice: the key to `.env`, and the whole `model` section in one replacement.

use anyhow::Result;
use hermes_home::Home;
use hermes_home::config::{Settings, dotenv, edit, file};
use hermes_proto::env::Env;
use hermes_proto::methods::{Candidate, Tested};
use serde_json::Value;

use super::ModelChoice;
use crate::commands::config::set::secret_variable_for;
use crate::daemon::Daemon;
use crate::view::format;

type ConfigChange = (&'static str, Option<Value>);

pub(super) fn save(daemon: &Daemon, choice: &ModelChoice, tested: Option<&Tested>) -> Result<()> {
    let home = daemon.home();
    let Candidate { provider, base_url, api_key, model } = &choice.candidate;
    let own_variable = choice.provider.key_variable.clone();
    let variable = own_variable.clone().unwrap_or_else(|| secret_variable_for("model.api_key"));
    let reference =
        (api_key.is_some() && own_variable.is_none()).then(|| format!("${{{variable}}}"));
    let mut changes: Vec<ConfigChange> = vec![
        ("model.default", model.clone().map(Value::from)),
        ("model.provider", Some(provider.as_str().into())),
        ("model.base_url", base_url.clone().map(Value::from)),
        ("model.api_key", reference.map(Value::from)),
        ("model.api_mode", None),
    ];
    // As when the candidate was tested, a `key_command` stays only for its own server.
    let old = Settings::load(home, &daemon.env())?.config.model;
    if old.provider.as_ref() != Some(provider) || old.base_url != *base_url || api_key.is_some() {
        changes.push(("model.key_command", None));
    }
    // A window that was written for another model would be wrong for this one.
    let window = tested.and_then(|tested| tested.context_length);
    if window.is_some() || old.default != *model {
        changes.push(("model.context_length", window.map(Value::from)));
    }

    let old_key = dotenv::load(home, &Env::default())?.get(&variable).cloned();
    if let Some(key) = api_key {
        edit::set_variable(home, &variable, key)?;
    }
    if let Err(error) = file::update(&home.config(), |text| edited(home, text, &changes)) {
        // The old server must not be sent the new key.
        match (api_key, old_key) {
            (Some(_), Some(old)) => edit::set_variable(home, &variable, &old)?,
            (Some(_), None) => _ = edit::unset_variable(home, &variable)?,
            (None, _) => {}
        }
        return Err(error.context("nothing was saved"));
    }
    let key =
        api_key.as_ref().map(|_| format!(", and the key in {}", format::path(&home.dotenv())));
    note!("\nSaved in {}{}.", format::path(&home.config()), key.unwrap_or_default());
    Ok(())
}

/// Edits a copy, key by key, so that no reader meets the new model with the old server.
pub fn edited(home: &Home, text: &str, changes: &[ConfigChange]) -> Result<String> {
    let folder = tempfile::tempdir_in(home.run())?;
    let copy = Home::at(folder.path());
    std::fs::write(copy.config(), text)?;
    for (key, value) in changes {
        match value {
            Some(value) => edit::set(&copy, key, value)?,
            None => _ = edit::unset(&copy, key)?,
        }
    }
    Ok(file::read(&copy.config())?.text)
}
