//! Resolves settings to an endpoint. Throughout, a key is sent only to the server that it was given
//! for.

mod build_endpoint;
mod cloud;
mod target;

use anyhow::{Context, Result, bail, ensure};
use hermes_core::step::ModelChoice;
use hermes_home::config::{ProviderOptions, Settings};
use hermes_proto::env::Env;
use hermes_proto::error::Error;
use hermes_proto::hint::HERMES;

pub(super) use self::target::ProviderChoice;
use super::base_url::BaseUrl;
use super::endpoint::Endpoint;
use super::key::Key;
use super::providers::{CHATGPT, CUSTOM, OPENAI, OPENROUTER, PROVIDERS, Provider};

fn no_model() -> Error {
    let cause = format!(
        "no model is set up. Run `{HERMES} setup`, give Hermes a key with one of
  {HERMES} config set OPENROUTER_API_KEY sk-or-...
  {HERMES} config set OPENAI_API_KEY sk-...
  {HERMES} config set ANTHROPIC_API_KEY sk-ant-...
  {HERMES} config set GEMINI_API_KEY ...
or point it at any OpenAI-compatible server with
  {HERMES} config set model.base_url http://localhost:8080/v1
  {HERMES} config set model.default MODEL
To see Hermes work without a model, run `{HERMES} demo`."
    );
    Error { no_model: true, ..Error::config(cause) }
}

/// An endpoint whose model and key may still be missing.
struct PartialEndpoint<'a> {
    provider: &'static Provider,
    /// The provider's id, or the name of a config entry with a URL of its own.
    name: &'a str,
    url: BaseUrl,
    key: Option<Key>,
    section: String,
    model: Option<&'a str>,
    api_mode: Option<&'a str>,
    max_tokens: Option<u64>,
    /// The `model` section describes this route.
    is_configured: bool,
    /// The config entries that apply. A later one outranks an earlier one.
    entries: Vec<&'a ProviderOptions>,
}

impl Endpoint {
    pub fn for_root(settings: &Settings, choice: &ModelChoice) -> Result<Self> {
        let effort = choice.effort.as_deref().or(settings.config.agent.reasoning_effort.as_deref());
        PartialEndpoint::of_choice(settings, choice)?.into_endpoint(settings, effort)
    }

    pub fn for_child(
        settings: &Settings,
        root: &ModelChoice,
        task_model: Option<&str>,
    ) -> Result<Self> {
        Self::for_child_at_effort(settings, root, task_model, None)
    }

    /// As [`Self::for_child`], with an effort that takes the place of the config's.
    pub fn for_child_at_effort(
        settings: &Settings,
        root: &ModelChoice,
        task_model: Option<&str>,
        effort: Option<&String>,
    ) -> Result<Self> {
        let delegation = &settings.config.delegation;
        let target = ProviderChoice::named(
            &settings.config,
            delegation.provider.as_deref(),
            Some("delegation.provider"),
        )?;
        let parent = PartialEndpoint::of_choice(settings, root);
        let mut route = match (&delegation.base_url, target) {
            (Some(url), _) => {
                let url = BaseUrl::parse("delegation.base_url", url)?;
                match parent {
                    Ok(parent) if parent.url == url => parent,
                    parent => {
                        let mut route = PartialEndpoint::to(url, "delegation", settings, target)?;
                        route.model = route.model.or(parent.ok().and_then(|parent| parent.model));
                        if let Some(target) = target.filter(|_| *route.provider == CUSTOM) {
                            route.provider = target.row;
                        }
                        route
                    }
                }
            }
            (None, Some(target)) => match parent {
                Ok(parent) if parent.name == target.name() => parent,
                _ => PartialEndpoint::of_model_section(settings, Some(target), None)?,
            },
            (None, None) => parent?,
        };
        let (key, command) = (delegation.api_key.as_deref(), delegation.key_command.as_deref());
        route.key = Key::of_section("delegation", key, command, &settings.env)?.or(route.key);
        route.model = non_blank(task_model).or(delegation.model.as_deref()).or(route.model);
        route.api_mode = delegation.api_mode.as_deref().or(route.api_mode);
        let effort = effort.or(delegation.reasoning_effort.as_ref()).or(root.effort.as_ref());
        let effort = effort.or(settings.config.agent.reasoning_effort.as_ref());
        route.into_endpoint(settings, effort.map(String::as_str))
    }

    /// The endpoint of each entry of `fallback_providers` and `fallback_model`.
    pub fn fallbacks(settings: &Settings) -> impl Iterator<Item = Result<Self>> {
        settings.config.fallbacks().zip(1..).map(move |(entry, number)| {
            let effort = settings.config.agent.reasoning_effort.as_deref();
            PartialEndpoint::of_fallback(settings, entry, number - 1)
                .and_then(|route| route.into_endpoint(settings, effort))
                .with_context(|| format!("fallback provider {number} cannot be used"))
        })
    }
}

impl<'a> PartialEndpoint<'a> {
    fn of_choice(settings: &'a Settings, choice: &'a ModelChoice) -> Result<Self> {
        let model = non_blank(choice.model.as_deref());
        let chosen = ProviderChoice::named(&settings.config, choice.provider.as_deref(), None)?;
        let route = Self::of_model_section(settings, chosen, model)?;
        Ok(Self { model: model.or(route.model), ..route })
    }

    fn of_model_section(
        settings: &'a Settings,
        chosen: Option<ProviderChoice<'a>>,
        model: Option<&str>,
    ) -> Result<Self> {
        let (config, env) = (&settings.config.model, &settings.env);
        let written_url = config.base_url.as_deref();
        let written_url =
            written_url.map(|url| BaseUrl::parse("model.base_url", url)).transpose()?;
        let model = model.or(config.default.as_deref());
        let (target, section_applies) =
            match (chosen, ProviderChoice::configured(settings, written_url.as_ref(), model)) {
                (Some(chosen), Ok(Some(configured))) => {
                    (chosen, chosen.name() == configured.name())
                }
                (Some(chosen), _) => (chosen, false),
                (None, configured) => (configured?.ok_or_else(no_model)?, true),
            };

        let written_url = written_url.filter(|_| section_applies);
        let url = match target.own_url() {
            Some((name, url)) => BaseUrl::parse(&format!("the base_url of {name}"), url)?,
            None => match url_in_variable(target.row, env)?.or(written_url.clone()) {
                Some(url) => url,
                None => default_url_for(target.row, settings)?,
            },
        };
        // A provider that a variable names does not get its key sent to a URL from the config file.
        let is_named_for_url =
            env.value("HERMES_INFERENCE_PROVIDER").is_none() || written_url.as_ref() != Some(&url);
        let mut route = Self::to(url, "model", settings, Some(target))?;
        route.apply_provider(target, is_named_for_url, env)?;
        if section_applies && written_url.is_none_or(|written| written == route.url) {
            let (key, command) = (config.api_key.as_deref(), config.key_command.as_deref());
            route.key = Key::of_section("model", key, command, env)?.or(route.key);
            route.api_mode = config.api_mode.as_deref().or(route.api_mode);
        }
        let is_vague = config.provider.is_none() && config.base_url.is_none();
        let is_anothers =
            |model: &str| !target.row.makes(model) && PROVIDERS.iter().any(|row| row.makes(model));
        if section_applies || (is_vague && !config.default.as_deref().is_some_and(is_anothers)) {
            route.model = config.default.as_deref().or(route.model);
            route.max_tokens = config.max_tokens.or(route.max_tokens);
            route.is_configured = true;
        }
        Ok(route)
    }

    fn of_fallback(settings: &'a Settings, entry: &'a ProviderOptions, at: usize) -> Result<Self> {
        let section = format!("fallback_providers.{at}");
        let target = ProviderChoice::named(&settings.config, entry.provider.as_deref(), None)?;
        let mut route = match (&entry.base_url, target) {
            (Some(url), target) => {
                let url = BaseUrl::parse("its base_url", url)?;
                let mut route = Self::to(url, &section, settings, target)?;
                if let Some(target) = target {
                    let is_elsewhere = target.own_url().is_some();
                    route.apply_provider(target, !is_elsewhere, &settings.env)?;
                }
                route
            }
            (None, Some(target)) => Self::of_model_section(settings, Some(target), None)?,
            (None, None) => bail!("it names neither a `provider` nor a `base_url`"),
        };
        route.apply_entry(section, entry, &settings.env)?;
        Ok(route)
    }

    /// Starts a route to `url`. It has a key only if a provider's own variables, or its entry,
    /// point to that URL.
    fn to(
        url: BaseUrl,
        section: &str,
        settings: &'a Settings,
        meant: Option<ProviderChoice<'a>>,
    ) -> Result<Self> {
        let env = &settings.env;
        let owners = PROVIDERS.iter().copied().filter(|row| match url_in_variable(row, env) {
            Ok(Some(own)) => own == url,
            Ok(None) => url.is_service_of(row),
            Err(_) => false,
        });
        let is_meant =
            |row: &Provider| *row != CUSTOM && meant.is_some_and(|meant| meant.row == row);
        let owners = owners.filter(|row| **row != CHATGPT || is_meant(row));
        let provider = owners.min_by_key(|row| (!is_meant(row), row.key(env).is_none()));
        let provider = provider.unwrap_or(&CUSTOM);
        let key = provider.key(env).map(|(source, key)| Key::new(source, key)).transpose()?;
        let is_here = |(_, entry): &(&str, &ProviderOptions)| {
            let own = entry.base_url.as_deref().and_then(|own| BaseUrl::parse("", own).ok());
            own.is_some_and(|own| own == url)
        };
        // An entry that nobody named applies only if the URL can stand for nothing else.
        let is_unnamed = *provider == CUSTOM && meant.is_none_or(|meant| *meant.row == CUSTOM);
        let here = Vec::from_iter(settings.config.named_providers().filter(is_here));
        let only = here.first().copied().filter(|_| is_unnamed && here.len() == 1);
        let entry = meant.and_then(|meant| meant.entry).filter(is_here).or(only);
        let mut route = Self {
            provider,
            name: provider.id,
            url,
            key,
            section: section.into(),
            model: None,
            api_mode: None,
            max_tokens: None,
            is_configured: false,
            entries: Vec::new(),
        };
        if let Some((name, entry)) = entry {
            route.name = name;
            route.apply_entry(format!("providers.{name}"), entry, env)?;
        }
        Ok(route)
    }

    /// Applies a named provider's key and options to a URL that belongs to no other provider.
    fn apply_provider(
        &mut self,
        target: ProviderChoice<'a>,
        gives_key: bool,
        env: &Env,
    ) -> Result<()> {
        if *self.provider == CUSTOM || *target.row == CUSTOM {
            self.provider = target.row;
            if self.entries.is_empty() {
                self.name = target.row.id;
            }
            if let Some((source, key)) = target.row.key(env).filter(|_| gives_key) {
                self.key.get_or_insert(Key::new(source, key)?);
            }
        }
        match target.entry {
            Some((name, entry))
                if entry.base_url.is_none() && gives_key && self.provider == target.row =>
            {
                let section = self.section.clone();
                self.apply_entry(format!("providers.{name}"), entry, env)?;
                self.section = section;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn apply_entry(
        &mut self,
        section: String,
        entry: &'a ProviderOptions,
        env: &Env,
    ) -> Result<()> {
        let variable = entry.key_env.as_deref();
        let (key, command) = (entry.api_key.as_deref(), entry.key_command.as_deref());
        let in_variable = variable.and_then(|name| Some((name, env.value(name)?)));
        let own = Key::of_section(&section, key, command, env).transpose();
        match (in_variable, own, variable) {
            (Some((name, key)), ..) => self.key = Some(Key::new(name, key)?),
            (None, Some(key), _) => self.key = Some(key?),
            (None, None, Some(name)) => {
                // A value that is not a variable's name may be the key itself, and must not be
                // shown.
                let is_name = hermes_home::config::is_variable(name);
                ensure!(
                    is_name,
                    "{section}.key_env must name a variable that is set, not hold a key"
                );
                bail!("{section} needs a key in {name}; run `{HERMES} config set {name} KEY`");
            }
            (None, None, None) => {}
        }
        self.model = entry.model.as_deref().or(self.model);
        self.api_mode = entry.api_mode.as_deref().or(self.api_mode);
        self.max_tokens = entry.max_tokens.or(self.max_tokens);
        self.section = section;
        self.entries.push(entry);
        Ok(())
    }
}

fn url_in_variable(provider: &Provider, env: &Env) -> Result<Option<BaseUrl>> {
    let name = provider.url_variable;
    env.value(name).map(|url| BaseUrl::parse(name, url)).transpose()
}

fn default_url_for(provider: &Provider, settings: &Settings) -> Result<BaseUrl> {
    let env = &settings.env;
    if let Some(url) = cloud::default_url_for(provider, settings)? {
        return Ok(url);
    }
    match provider.default_url {
        Some(url) => BaseUrl::parse(provider.id, url),
        None => [OPENROUTER, OPENAI]
            .iter()
            .find_map(|row| url_in_variable(row, env).transpose())
            .context(format!(
            "a custom provider needs a server; run \
             `{HERMES} config set model.base_url http://localhost:8080/v1`"
        ))?,
    }
}

fn non_blank(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests;
