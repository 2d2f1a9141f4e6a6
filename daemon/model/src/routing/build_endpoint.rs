//! The last step from a route to an endpoint: its defaults, its options, and their checks.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hermes_home::config::{CacheTtl, ProviderOptions, Settings};
use hermes_http::Transport;
use hermes_proto::hint::HERMES;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::PartialEndpoint;
use crate::catalog;
use crate::dialect::Dialect;
use crate::endpoint::{Endpoint, bedrock_name};
use crate::family::{Effort, Family};
use crate::key::Key;
use crate::limiter::RateLimits;
use crate::providers::{ANTHROPIC, BEDROCK, CHATGPT};

const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// A model on this machine may read a long prompt for minutes before its first token.
const LOOPBACK_IDLE_TIMEOUT: Duration = Duration::from_secs(900);
const MAX_IDLE_SECONDS: f64 = 86_400.0;

const SUBSCRIPTION_TOKEN_PREFIX: &str = "sk-ant-oat";

impl<'a> PartialEndpoint<'a> {
    pub(super) fn into_endpoint(
        mut self,
        settings: &Settings,
        effort: Option<&str>,
    ) -> Result<Endpoint> {
        self.resolve_url(settings)?;
        if *self.provider == CHATGPT {
            self.key = Some(Key::of_plan(&self.url, &settings.env)?);
            self.api_mode = Some("responses");
        }
        let (provider, url) = (self.provider, &self.url);
        if let (None, [variable, ..]) = (&self.key, provider.key_variables)
            && (url.is_service_of(provider) || self.is_at_cloud())
            && !self.extra_headers()?.contains_key("authorization")
            && !url.is_loopback()
        {
            // In the Python program, people usually sign in to this one.
            let why =
                if provider.id == "nous" { ", since Hermes has no OAuth login for it" } else { "" };
            bail!("{} needs a key{why}; run `{HERMES} config set {variable} KEY`", provider.id);
        }
        if let Some(key) = self.key.as_ref().filter(|_| url.is_service_of(&ANTHROPIC)) {
            ensure!(
                !key.starts_with(SUBSCRIPTION_TOKEN_PREFIX),
                "{} holds an OAuth token of a Claude subscription, which Hermes does not use; make \
                 an API key in Anthropic's console and run `{HERMES} config set ANTHROPIC_API_KEY KEY`",
                key.source
            );
        }
        let model = self.model.or(provider.default_model).with_context(|| {
            format!("no model is named for {url}; run `{HERMES} config set model.default MODEL`")
        })?;
        let dialect = self.api_mode.map(Dialect::named).transpose()?;
        let bodies =
            self.entries.iter().map(|entry| &entry.extra_body).filter(|body| !body.is_null());
        let bodies: Option<Vec<_>> = bodies.map(|body| body.as_object().cloned()).collect();
        let bodies = bodies.context("`extra_body` must be a section of `key: value` lines")?;
        let [context_length, guessed_context_length] = self.context_lengths(settings, model);
        let facts = catalog::find(
            provider,
            url,
            if *provider == BEDROCK { bedrock_name(model) } else { model },
        );
        let effort =
            effort.map(Effort::parse).transpose()?.filter(|_| facts.reasons != Some(false));
        let effort = effort.map(|effort| match &facts.efforts {
            Some(taken) => effort.nearest(taken),
            None if matches!(provider.id, "cerebras" | "groq" | "together") => {
                effort.clamp(Effort::Low, Effort::High)
            }
            None if Family::of(model).always_reasons() => effort.max(Effort::Low),
            None => effort,
        });
        let caches_for_an_hour = settings.config.prompt_caching.cache_ttl == CacheTtl::Hour
            && Family::of(model).is("claude");
        Ok(Endpoint {
            has_api_mode: dialect.is_some(),
            dialect: dialect.unwrap_or_else(|| Dialect::usual(provider, url, model, &facts)),
            effort,
            facts,
            caches_for_an_hour,
            context_length,
            guessed_context_length,
            rate_limits: self.rate_limits(settings)?,
            price: crate::Price::configured(&settings.config, model),
            idle_timeout: self.idle_timeout(settings)?,
            transport: self.transport(settings)?,
            extra_headers: self.extra_headers()?,
            extra_body: bodies.into_iter().flatten().collect(),
            conversation: None,
            is_default: self.model.is_none(),
            model: model.to_owned(),
            name: self.name.to_owned(),
            max_tokens: self.max_tokens,
            provider,
            url: self.url,
            key: self.key,
            section: self.section,
        })
    }

    fn option<T>(&self, read: impl Fn(&'a ProviderOptions) -> Option<T>) -> Option<T> {
        self.entries.iter().rev().find_map(|entry| read(entry))
    }

    /// Reads an option from the route's entries, or else from the provider's section of the config,
    /// whichever URL the route has.
    fn provider_option<T>(
        &self,
        settings: &Settings,
        read: impl Fn(&ProviderOptions) -> Option<T>,
    ) -> Option<T> {
        let names = [self.provider.id].into_iter().chain(self.provider.aliases.iter().copied());
        let mut sections = names.filter_map(|name| settings.config.providers.get(name));
        self.option(&read).or_else(|| sections.find_map(&read))
    }

    fn rate_limits(&self, settings: &Settings) -> Result<RateLimits> {
        let max_concurrent = self.provider_option(settings, |entry| entry.max_concurrent_requests);
        let rate = self.provider_option(settings, |entry| entry.requests_per_minute);
        let interval = |rate: f64| Duration::from_secs_f64((60.0 / rate).min(MAX_IDLE_SECONDS));
        ensure!(
            rate.is_none_or(|rate| rate >= 0.0),
            "requests_per_minute must be a number, 0 or more"
        );
        Ok(RateLimits {
            max_concurrent: max_concurrent.filter(|most| *most > 0),
            interval: rate.filter(|rate| *rate > 0.0).map(interval),
        })
    }

    /// Gives the configured context window, and a guess.
    fn context_lengths(&self, settings: &Settings, model: &str) -> [Option<u64>; 2] {
        let (section, known) = (&settings.config.model, Family::of(model).context_length());
        // `model.context_length` describes the default model. For another it is only the last
        // guess.
        let is_for_model = section.default.as_deref().is_none_or(|default| default == model);
        let written = section.context_length.filter(|_| self.is_configured);
        let own = self.option(|entry| entry.context_length);
        [written.filter(|_| is_for_model).or(own), known.or(written)]
            .map(|found| found.filter(|tokens| *tokens > 0))
    }

    fn extra_headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, value) in self.entries.iter().flat_map(|entry| &entry.extra_headers) {
            let place = format!("the header {name:?} in `extra_headers`");
            ensure!(!value.contains("${"), "{place} refers to a variable that is not set");
            let (Ok(name), Ok(mut value)) =
                (name.parse::<HeaderName>(), HeaderValue::from_str(value))
            else {
                bail!("{place} has a character that no header may have");
            };
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }

    fn transport(&self, settings: &Settings) -> Result<Transport> {
        let ca_file = self.option(|entry| Some(("ssl_ca_cert", entry.ssl_ca_cert.as_deref()?)));
        Transport::for_url(self.url.as_url(), &settings.env, ca_file)
    }

    fn idle_timeout(&self, settings: &Settings) -> Result<Duration> {
        const VARIABLE: &str = "HERMES_STREAM_STALE_TIMEOUT";
        let written = self.provider_option(settings, |entry| entry.stale_timeout_seconds);
        let (source, seconds) = match (written, settings.env.value(VARIABLE)) {
            (Some(seconds), _) => ("stale_timeout_seconds", seconds),
            (None, Some(text)) => (VARIABLE, text.parse().unwrap_or(f64::NAN)),
            (None, None) if self.url.is_loopback() => return Ok(LOOPBACK_IDLE_TIMEOUT),
            (None, None) => return Ok(IDLE_TIMEOUT),
        };
        ensure!(seconds > 0.0, "{source} must be a number of seconds above 0");
        Ok(Duration::from_secs_f64(seconds.min(MAX_IDLE_SECONDS)))
    }
}
