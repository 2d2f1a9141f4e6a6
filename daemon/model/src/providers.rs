//! What is known of a provider that is built in.

mod table;

use hermes_proto::env::Env;

pub use self::table::*;
use super::dialect::Dialect;

/// A built-in provider: its names, its variables and its defaults.
#[derive(Debug)]
pub struct Provider {
    pub id: &'static str,
    pub aliases: &'static [&'static str],
    /// The variables that may hold its key. The first that is set is used.
    pub key_variables: &'static [&'static str],
    pub url_variable: &'static str,
    pub default_url: Option<&'static str>,
    /// The default model must accept function tools in the provider's dialect.
    pub default_model: Option<&'static str>,
    /// The dialect, unless the end of the URL implies another.
    pub dialect: Dialect,
    /// The provider makes its default model, so a model name of that family implies this provider.
    pub is_maker: bool,
    /// A shell may hold its key for other purposes, so the key does not outrank a configured
    /// server.
    pub has_general_purpose_key: bool,
}

impl PartialEq for Provider {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Provider {
    /// The variable that holds this provider's key, and the key.
    pub fn key<'a>(&self, env: &'a Env) -> Option<(&'static str, &'a str)> {
        let own =
            |row: &Self| row.key_variables.iter().find_map(|&name| Some((name, env.value(name)?)));
        // People keep OpenRouter keys in OpenAI's variable. A real OpenAI key must not go there.
        let misfiled = own(&OPENAI).filter(|(_, key)| {
            key.starts_with(OPENROUTER_KEY_PREFIX) && env.value(OPENAI.url_variable).is_none()
        });
        match self {
            row if *row == OPENROUTER => own(row).or(misfiled),
            row if *row == OPENAI && misfiled.is_some() => None,
            row => own(row),
        }
    }

    /// Whether the name starts as those of the provider's own models do, such as `claude-`.
    pub fn makes(&self, model: &str) -> bool {
        let family = |name: &str| {
            let first_word = name.split(|c: char| !c.is_ascii_alphabetic()).next();
            first_word.filter(|_| !name.contains(['/', ':'])).map(str::to_ascii_lowercase)
        };
        let own = self.default_model.filter(|_| self.is_maker).and_then(family);
        own.is_some_and(|own| Some(own) == family(model))
    }

    /// The provider whose rows of the catalogue hold for this one.
    pub fn catalog_id(&self) -> &'static str {
        match self.id {
            "vertex" => "gemini",
            "chatgpt" => "openai",
            "alibaba-coding-plan" => "alibaba",
            id => id.trim_end_matches("-cn"),
        }
    }
}

pub const OPENROUTER_KEY_PREFIX: &str = "sk-or-";

/// Providers that the Python program signs in to as another program, and what to use in their place.
pub const OAUTH_ONLY: &[(&str, &str)] = &[
    ("codex", "openai"),
    ("copilot", "openrouter"),
    ("copilot-acp", "openrouter"),
    ("github-copilot", "openrouter"),
    ("minimax-oauth", "minimax"),
    ("openai-codex", "openai"),
    ("qwen-oauth", "alibaba"),
    ("xai-oauth", "xai"),
];
