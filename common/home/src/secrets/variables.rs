//! Which of a session's variables are provider keys, and which may be saved.

use hermes_proto::env::Env;

use super::{Masker, Secret};
use crate::config::{Config, Settings};
use crate::sensitivity::{Sensitivity, sensitivity};

/// Whether a variable is a provider key or bot token, by its usual name or by one that the config
/// gives.
pub fn is_credential(config: &Config, name: &str, value: &str) -> bool {
    sensitivity(name, value) == Sensitivity::Credential || config.is_key_variable(name)
}

/// Variables that may be written to disk.
#[derive(Clone)]
pub struct SavableEnv(Env);

impl SavableEnv {
    /// Splits variables into the savable ones and the rest: those that look secret, hold a key, or
    /// have a key in their value.
    pub fn split(env: &Env, config: &Config, keys: &Masker) -> (Self, Env) {
        let is_secret = |name: &String, value: &mut String| {
            sensitivity(name, value) != Sensitivity::Plain
                || config.is_key_variable(name)
                || keys.reveals(value)
        };
        let mut plain = env.clone();
        let secrets = plain.extract_if(.., is_secret).collect();
        (Self(plain), secrets)
    }

    pub fn into_env(self) -> Env {
        self.0
    }
}

/// The provider keys and bot tokens of a client's variables, and of each of these settings.
pub fn credentials(env: &Env, settings: &[&Settings]) -> Masker {
    let variables = env.iter().chain(settings.iter().flat_map(|each| each.env.iter()));
    let keys = variables.filter(|(name, value)| {
        settings.iter().any(|each| is_credential(&each.config, name, value))
    });
    let inline = settings.iter().flat_map(|each| each.config.inline_keys());
    let named = keys.map(|(name, value)| (&**name, &**value));
    let all = named.chain(inline.map(|key| ("api_key", key)));
    Masker::of(all.flat_map(|(name, value)| Secret::known(name, value)))
}
