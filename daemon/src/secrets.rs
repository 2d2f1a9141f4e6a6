//! Keeping keys out of what a model, the journal, a log or an event gets to see.

use std::borrow::Cow;

use hermes_proto::config::{Config, Settings};
use hermes_proto::env::{Env, Sensitivity, sensitivity};

pub const MASK: &str = "[redacted]";

/// A shorter value is a placeholder, and masking it would mangle ordinary text.
const SHORTEST_SECRET: usize = 8;

/// A provider key or bot token, by its usual name or by one that the config gives.
pub fn is_credential(config: &Config, name: &str, value: &str) -> bool {
    sensitivity(name, value) == Sensitivity::Credential || config.is_key_variable(name)
}

/// Variables that may be written to disk.
#[derive(Clone)]
pub struct Savable(Env);

impl Savable {
    /// Also gives the rest: those that look secret, hold a key, or have a key in their value.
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

#[derive(Clone, Default)]
pub struct Masker {
    /// Longest first, so that a secret that holds another is masked whole.
    secrets: Vec<String>,
}

impl Masker {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let secrets = secrets.into_iter().map(str::trim).filter(|s| s.len() >= SHORTEST_SECRET);
        let mut secrets: Vec<String> = secrets.map(str::to_owned).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets }
    }

    /// For the provider keys and bot tokens of a client's variables, and of each of these settings.
    pub fn of_keys(env: &Env, settings: &[&Settings]) -> Self {
        let variables = env.iter().chain(settings.iter().flat_map(|each| each.env.iter()));
        let keys = variables.filter(|(name, value)| {
            settings.iter().any(|each| is_credential(&each.config, name, value))
        });
        let inline = settings.iter().flat_map(|each| each.config.inline_keys());
        Self::new(keys.map(|(_, value)| value.as_str()).chain(inline))
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.secrets.iter().fold(Cow::Borrowed(text), |text, secret| {
            if text.contains(secret) { Cow::Owned(text.replace(secret, MASK)) } else { text }
        })
    }

    /// The length of the longest end of the text that more text could make a secret of.
    pub fn unfinished(&self, text: &str) -> usize {
        let starts = text.len().saturating_sub(self.longest())..text.len();
        let begins_one = |end: &&str| self.secrets.iter().any(|secret| secret.starts_with(end));
        starts.filter_map(|start| text.get(start..)).find(begins_one).map_or(0, str::len)
    }

    pub fn longest(&self) -> usize {
        self.secrets.first().map_or(0, String::len)
    }

    pub fn reveals(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(secret))
    }
}
