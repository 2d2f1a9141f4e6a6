//! The providers that can be named, one row each.

use anyhow::{Result, anyhow};
use hermes_proto::env::Env;

#[derive(Debug, PartialEq)]
pub struct Provider {
    pub id: &'static str,
    pub aliases: &'static [&'static str],
    pub key_variable: Option<&'static str>,
    pub url_variable: &'static str,
    pub default_url: Option<&'static str>,
    /// It must take function tools in the provider's dialect.
    pub default_model: Option<&'static str>,
}

/// With no provider named, the first that has a key is used.
pub const PROVIDERS: &[&Provider] = &[&OPENROUTER, &OPENAI, &CUSTOM];

pub const OPENROUTER: Provider = Provider {
    id: "openrouter",
    aliases: &[],
    key_variable: Some("OPENROUTER_API_KEY"),
    url_variable: "OPENROUTER_BASE_URL",
    default_url: Some("https://openrouter.ai/api/v1"),
    default_model: Some("~anthropic/claude-sonnet-latest"),
};

pub const OPENAI: Provider = Provider {
    id: "openai",
    aliases: &["openai-api"],
    key_variable: Some("OPENAI_API_KEY"),
    url_variable: "OPENAI_BASE_URL",
    default_url: Some("https://api.openai.com/v1"),
    default_model: Some("gpt-5.4"),
};

pub const CUSTOM: Provider = Provider {
    id: "custom",
    aliases: &["ollama", "vllm", "llamacpp", "llama.cpp", "llama-cpp", "local"],
    key_variable: None,
    url_variable: "CUSTOM_BASE_URL",
    default_url: None,
    default_model: None,
};

pub const OPENROUTER_KEY_PREFIX: &str = "sk-or-";

impl Provider {
    /// None for no name, and for `auto`.
    pub fn named(name: Option<&str>) -> Result<Option<&'static Self>> {
        let name = name.unwrap_or_default().trim().to_ascii_lowercase();
        if name.is_empty() || name == "auto" {
            return Ok(None);
        }
        let row = PROVIDERS.iter().find(|row| row.id == name || row.aliases.contains(&&*name));
        row.map(|row| Some(*row)).ok_or_else(|| {
            let known: Vec<_> = PROVIDERS.iter().map(|row| row.id).collect();
            anyhow!(
                "unknown provider {name:?}; the providers are {}. For any other OpenAI-compatible \
                 server, run `hermes config set model.provider custom` and \
                 `hermes config set model.base_url URL`",
                known.join(", ")
            )
        })
    }

    /// The variable that holds this provider's key, and the key.
    pub fn key<'a>(&self, env: &'a Env) -> Option<(&'static str, &'a str)> {
        let own = |row: &Self| row.key_variable.and_then(|name| Some((name, env.value(name)?)));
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
}
