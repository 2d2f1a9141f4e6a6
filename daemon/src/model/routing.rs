//! From settings to an endpoint. The rule throughout: a key goes only where it was given for.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hermes_proto::config::Settings;
use hermes_proto::env::Env;
use serde::{Deserialize, Serialize};

use super::endpoint::{BaseUrl, Endpoint, Key, Proxy};
use super::providers::{CUSTOM, OPENROUTER, OPENROUTER_KEY_PREFIX, PROVIDERS, Provider};

const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// A model on this machine may read a long prompt for minutes before its first token.
const LOOPBACK_IDLE_TIMEOUT: Duration = Duration::from_secs(900);
const LONGEST_IDLE_SECONDS: f64 = 86_400.0;

const NOTHING_SET_UP: &str = "no model is set up. Run `hermes setup`, give Hermes a key with one of
  hermes config set OPENROUTER_API_KEY sk-or-...
  hermes config set OPENAI_API_KEY sk-...
or point it at any OpenAI-compatible server with
  hermes config set model.base_url http://localhost:8080/v1
  hermes config set model.default MODEL
To see Hermes work without a model, run `hermes demo`.";

/// A person's overrides of the config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub model: Option<String>,
    pub provider: Option<String>,
}

/// An endpoint whose model and key may still be missing.
struct Route<'a> {
    provider: &'static Provider,
    url: BaseUrl,
    key: Option<Key>,
    section: &'static str,
    model: Option<&'a str>,
    max_tokens: Option<u64>,
}

impl Endpoint {
    pub fn for_root(settings: &Settings, choice: &Choice) -> Result<Self> {
        let mut route = Route::of_model_section(settings, choice.provider.as_deref())?;
        route.model = filled(choice.model.as_deref()).or(route.model);
        route.into_endpoint(settings)
    }

    pub fn for_child(settings: &Settings, root: &Choice, task_model: Option<&str>) -> Result<Self> {
        let delegation = &settings.config.delegation;
        let provider = Provider::named(delegation.provider.as_deref())?;
        let parent = Route::of_model_section(settings, root.provider.as_deref())
            .map(|route| Route { model: filled(root.model.as_deref()).or(route.model), ..route });
        let mut route = match (&delegation.base_url, provider) {
            (Some(url), _) => {
                let url = BaseUrl::parse("delegation.base_url", url)?;
                match parent {
                    Ok(parent) if parent.url == url => parent,
                    parent => Route {
                        model: parent.ok().and_then(|parent| parent.model),
                        ..Route::to(url, "delegation", &settings.env)?
                    },
                }
            }
            (None, Some(provider)) => match parent {
                Ok(parent) if parent.provider == provider => parent,
                _ => Route::of_model_section(settings, Some(provider.id))?,
            },
            (None, None) => parent?,
        };
        if let Some(key) = &delegation.api_key {
            route.key = Some(Key::new("delegation.api_key", key)?);
        }
        route.model = filled(task_model).or(delegation.model.as_deref()).or(route.model);
        route.into_endpoint(settings)
    }
}

impl<'a> Route<'a> {
    fn of_model_section(settings: &'a Settings, chosen: Option<&str>) -> Result<Self> {
        let (config, env) = (&settings.config.model, &settings.env);
        let written_url = config.base_url.as_deref();
        let written_url =
            written_url.map(|url| BaseUrl::parse("model.base_url", url)).transpose()?;
        let configured = configured_provider(settings, written_url.as_ref());
        let (provider, section_applies) = match (Provider::named(chosen)?, configured) {
            (Some(chosen), Ok(Some(configured))) => (chosen, chosen == configured),
            (Some(chosen), _) => (chosen, false),
            (None, configured) => (configured?.context(NOTHING_SET_UP)?, true),
        };

        if let Some(mode) = config.api_mode.as_deref().filter(|_| section_applies)
            && mode != "chat_completions"
        {
            bail!(
                "model.api_mode {mode:?} is not supported; if the server speaks Chat Completions, \
                 run `hermes config set model.api_mode chat_completions`"
            );
        }

        let written_url = written_url.filter(|_| section_applies);
        let url = match url_in_variable(provider, env)?.or(written_url.clone()) {
            Some(url) => url,
            None => fallback_url(provider, env)?,
        };
        let mut route = Self::to(url, "model", env)?;
        if *route.provider == CUSTOM || *provider == CUSTOM {
            route.provider = provider;
            // Naming a provider beside a URL gives its key for that URL. A variable that names
            // the provider knows nothing of the file's URL.
            if env.value("HERMES_INFERENCE_PROVIDER").is_none()
                && let Some((source, key)) = provider.key(env)
            {
                route.key = Some(Key::new(source, key)?);
            }
        }
        if section_applies
            && written_url.is_none_or(|written| written == route.url)
            && let Some(key) = &config.api_key
        {
            route.key = Some(Key::new("model.api_key", key)?);
        }
        if section_applies || (config.provider.is_none() && config.base_url.is_none()) {
            route.model = config.default.as_deref();
            route.max_tokens = config.max_tokens;
        }
        Ok(route)
    }

    /// Has a key only if the URL is where a provider's own variables point.
    fn to(url: BaseUrl, section: &'static str, env: &Env) -> Result<Self> {
        let mut owners = PROVIDERS.iter().copied().filter(|row| match url_in_variable(row, env) {
            Ok(Some(own)) => own == url,
            Ok(None) => url.is_service_of(row),
            Err(_) => false,
        });
        let keyed = owners.clone().find(|row| row.key(env).is_some());
        let provider = keyed.or_else(|| owners.next()).unwrap_or(&CUSTOM);
        let key = provider.key(env).map(|(source, key)| Key::new(source, key)).transpose()?;
        Ok(Self { provider, url, key, section, model: None, max_tokens: None })
    }

    fn into_endpoint(self, settings: &Settings) -> Result<Endpoint> {
        let Self { provider, url, key, section, model, max_tokens } = self;
        if let (None, Some(variable)) = (&key, provider.key_variable)
            && url.is_service_of(provider)
        {
            bail!("{} needs a key; run `hermes config set {variable} KEY`", provider.id);
        }
        let is_default = model.is_none();
        let model = model.or(provider.default_model).with_context(|| {
            format!("no model is named for {url}; run `hermes config set model.default MODEL`")
        })?;
        Ok(Endpoint {
            idle_timeout: idle_timeout(settings, provider, &url)?,
            proxy: Proxy::for_url(&url, &settings.env),
            context_length: settings.config.model.context_length.filter(|_| section == "model"),
            model: model.to_owned(),
            is_default,
            provider,
            url,
            key,
            section,
            max_tokens,
        })
    }
}

/// The provider that the settings name, or else imply.
fn configured_provider(
    settings: &Settings,
    written_url: Option<&BaseUrl>,
) -> Result<Option<&'static Provider>> {
    let (config, env) = (&settings.config.model, &settings.env);
    let first = |test: &dyn Fn(&Provider) -> bool| PROVIDERS.iter().copied().find(|row| test(row));
    if let Some(provider) = Provider::named(config.provider.as_deref())? {
        return Ok(Some(provider));
    }
    let implied = written_url.map(|url| first(&|row| url.is_service_of(row)).unwrap_or(&CUSTOM));
    if env.value(CUSTOM.url_variable).is_some() {
        return Ok(Some(&CUSTOM));
    }
    let with_url = first(&|row| env.value(row.url_variable).is_some());
    match &config.api_key {
        _ if implied.is_some() => Ok(implied),
        None => Ok(first(&|row| row.key(env).is_some()).or(with_url)),
        Some(key) if key.starts_with(OPENROUTER_KEY_PREFIX) => Ok(Some(&OPENROUTER)),
        Some(_) => with_url.map(Some).context(
            "model.api_key is set, but not whose key it is; run \
             `hermes config set model.provider NAME` or `hermes config set model.base_url URL`",
        ),
    }
}

fn url_in_variable(provider: &Provider, env: &Env) -> Result<Option<BaseUrl>> {
    let name = provider.url_variable;
    env.value(name).map(|url| BaseUrl::parse(name, url)).transpose()
}

fn fallback_url(provider: &Provider, env: &Env) -> Result<BaseUrl> {
    match provider.default_url {
        Some(url) => BaseUrl::parse(provider.id, url),
        None => PROVIDERS.iter().find_map(|row| url_in_variable(row, env).transpose()).context(
            "a custom provider needs a server; run \
             `hermes config set model.base_url http://localhost:8080/v1`",
        )?,
    }
}

fn idle_timeout(settings: &Settings, provider: &Provider, url: &BaseUrl) -> Result<Duration> {
    const VARIABLE: &str = "HERMES_STREAM_STALE_TIMEOUT";
    let names = [provider.id].into_iter().chain(provider.aliases.iter().copied());
    let mut sections = names.filter_map(|name| settings.config.providers.get(name));
    let written = sections.find_map(|section| section.stale_timeout_seconds);
    let (source, seconds) = match (written, settings.env.value(VARIABLE)) {
        (Some(seconds), _) => ("stale_timeout_seconds", seconds),
        (None, Some(text)) => (VARIABLE, text.parse().unwrap_or(f64::NAN)),
        (None, None) if url.is_loopback() => return Ok(LOOPBACK_IDLE_TIMEOUT),
        (None, None) => return Ok(IDLE_TIMEOUT),
    };
    if seconds > 0.0 {
        return Ok(Duration::from_secs_f64(seconds.min(LONGEST_IDLE_SECONDS)));
    }
    bail!("{source} must be a number of seconds above 0")
}

fn filled(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests;
