//! What a provider's name stands for: a built-in row, an entry of the config, or both.

use anyhow::{Context, Result, bail};
use hermes_home::config::{Config, ProviderOptions, Settings};
use hermes_proto::hint::HERMES;

use crate::base_url::BaseUrl;
use crate::providers::{
    CHATGPT, CUSTOM, OAUTH_ONLY, OPENROUTER, OPENROUTER_KEY_PREFIX, PROVIDERS, Provider,
};

/// A provider as the user named it: its built-in row, and its config entry if it has one.
#[derive(Clone, Copy)]
pub struct ProviderChoice<'a> {
    pub row: &'static Provider,
    pub entry: Option<(&'a str, &'a ProviderOptions)>,
}

impl<'a> ProviderChoice<'a> {
    /// Gives `None` for no name and for `auto`. `key` is the config key that holds the name, which
    /// errors mention.
    pub fn named(
        config: &'a Config,
        name: Option<&str>,
        key: Option<&str>,
    ) -> Result<Option<Self>> {
        let name = slug(name.unwrap_or_default());
        let name = name.strip_prefix("custom:").unwrap_or(&name);
        if name.is_empty() || name == "auto" {
            return Ok(None);
        }
        let entry = |name: &str| config.named_providers().find(|entry| slug(entry.0) == name);
        let usual = name.replace('_', "-");
        let row = PROVIDERS.iter().find(|row| row.id == usual || row.aliases.contains(&&*usual));
        // An entry with a server of its own is no plan, whatever it is called.
        let has_server = entry(name).is_some_and(|entry| entry.1.base_url.is_some());
        match (row.filter(|row| ***row != CHATGPT || !has_server), entry(name)) {
            (Some(row), own) => Ok(Some(Self { row, entry: own.or_else(|| entry(row.id)) })),
            (None, Some(entry)) if entry.1.base_url.is_some() => {
                Ok(Some(Self { row: &CUSTOM, entry: Some(entry) }))
            }
            (None, entry) => {
                check_takes_keys(&usual, key)?;
                if let Some((name, _)) = entry {
                    bail!("the provider {name:?} has no `base_url`; add one to its entry");
                }
                bail!("unknown provider {name:?}; {}", unknown_fix(config, name, key))
            }
        }
    }

    /// The provider that the settings name, or else imply.
    pub fn configured(
        settings: &'a Settings,
        written_url: Option<&BaseUrl>,
        model: Option<&str>,
    ) -> Result<Option<Self>> {
        let config = &settings.config;
        if let Some(target) =
            Self::named(config, config.model.provider.as_deref(), Some("model.provider"))?
        {
            return Ok(Some(target));
        }
        let row = implied(settings, written_url, model)?;
        // A URL in the `model` section outranks one in an entry that nobody named.
        let applies =
            |entry: &(&str, &ProviderOptions)| written_url.is_none() || entry.1.base_url.is_none();
        let target = Self::named(config, row.map(|row| row.id), None)?;
        Ok(target.map(|target| Self { entry: target.entry.filter(applies), ..target }))
    }

    /// The name and URL of an entry that has one.
    pub fn own_url(&self) -> Option<(&'a str, &'a str)> {
        self.entry.and_then(|(name, entry)| Some((name, entry.base_url.as_deref()?)))
    }

    pub fn name(&self) -> &'a str {
        self.own_url().map_or(self.row.id, |(name, _)| name)
    }
}

fn implied(
    settings: &Settings,
    written_url: Option<&BaseUrl>,
    model: Option<&str>,
) -> Result<Option<&'static Provider>> {
    let (config, env) = (&settings.config.model, &settings.env);
    let first = |test: &dyn Fn(&Provider) -> bool| {
        PROVIDERS.iter().copied().find(|row| **row != CHATGPT && test(row))
    };
    if env.value(CUSTOM.url_variable).is_some() {
        return Ok(Some(&CUSTOM));
    }
    if let Some(url) = written_url {
        return Ok(first(&|row| url.is_service_of(row)).or(Some(&CUSTOM)));
    }
    let with_url = first(&|row| env.value(row.url_variable).is_some());
    match config.api_key.as_ref().or(config.key_command.as_ref()) {
        None => {
            let keyed = first(&|row| row.key(env).is_some());
            // A URL in a variable is a choice of server, which a model's name does not undo.
            let maker = first(&|row| row.key(env).is_some() && model.is_some_and(|m| row.makes(m)))
                .filter(|_| keyed.is_some_and(|row| env.value(row.url_variable).is_none()));
            Ok(maker
                .or(keyed.filter(|row| with_url.is_none() || !row.has_general_purpose_key))
                .or(with_url))
        }
        Some(key) if key.starts_with(OPENROUTER_KEY_PREFIX) => Ok(Some(&OPENROUTER)),
        Some(_) => with_url.map(Some).context(format!(
            "model.api_key or model.key_command is set, but not whose key it is; run \
             `{HERMES} config set model.provider NAME` or `{HERMES} config set model.base_url URL`"
        )),
    }
}

fn unknown_fix(config: &Config, name: &str, key: Option<&str>) -> String {
    let own = config.named_providers().filter(|entry| entry.1.base_url.is_some());
    let known = Vec::from_iter(PROVIDERS.iter().map(|row| row.id).chain(own.map(|entry| entry.0)));
    let distance = |other: &&str| strsim::damerau_levenshtein(name, other);
    let nearest = known
        .iter()
        .copied()
        .min_by_key(distance)
        .filter(|near| distance(near) <= 2.min(name.len() / 3));
    let url = if key == Some("model.provider") {
        &config.model.base_url
    } else {
        &config.delegation.base_url
    };
    let fix = match (nearest, key) {
        (Some(near), Some(key)) if !near.contains(|c: char| !c.is_alphanumeric() && c != '-') => {
            format!("if you meant {near}, run `{HERMES} config set {key} {near}`")
        }
        (Some(near), _) => format!("did you mean {near}"),
        (None, Some(key)) if url.is_some() => {
            format!("to use its `base_url` as it is, run `{HERMES} config set {key} custom`")
        }
        (None, Some("delegation.provider")) => {
            format!(
                "to give subagents their root's, run `{HERMES} config unset delegation.provider`"
            )
        }
        (None, _) => format!("run `{HERMES} setup` to pick one, or any OpenAI-compatible server"),
    };
    format!("{fix}. The providers are {}", known.join(", "))
}

fn check_takes_keys(name: &str, key: Option<&str>) -> Result<()> {
    let key = key.unwrap_or("model.provider");
    let instead = OAUTH_ONLY.iter().find(|(id, _)| *id == name).map(|(_, instead)| *instead);
    let plan = match instead {
        Some("openai") => format!(". For a ChatGPT plan, run `{HERMES} auth login chatgpt`"),
        _ => String::new(),
    };
    match PROVIDERS.iter().find(|row| Some(row.id) == instead) {
        Some(Provider { id, key_variables: [variable, ..], .. }) => bail!(
            "the provider {name} needs an OAuth login that Hermes does not offer. \
             Use a key instead: `{HERMES} config set {key} {id}` and \
             `{HERMES} config set {variable} KEY`{plan}"
        ),
        _ => Ok(()),
    }
}

fn slug(name: &str) -> String {
    name.trim().to_lowercase().replace(' ', "-")
}
