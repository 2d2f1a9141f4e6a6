//! One server, with the key that may go to it and the way to reach it.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hermes_proto::env::Env;
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

use super::providers::Provider;

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub(super) provider: &'static Provider,
    pub(super) url: BaseUrl,
    pub(super) key: Option<Key>,
    /// The config section that routes to it, for naming keys in errors.
    pub(super) section: &'static str,
    pub(super) model: String,
    /// Nobody named the model.
    pub(super) is_default: bool,
    pub(super) max_tokens: Option<u64>,
    pub(super) context_length: Option<u64>,
    pub(super) idle_timeout: Duration,
    pub(super) proxy: Option<Proxy>,
}

impl Endpoint {
    pub fn model(&self) -> &str {
        &self.model
    }

    /// In tokens. A guess that is too high is corrected by the provider's first refusal.
    pub fn context_length(&self) -> u64 {
        self.context_length.unwrap_or(256_000)
    }

    pub fn key(&self) -> Option<&str> {
        self.key.as_ref().map(|key| key.secret.expose_secret())
    }

    /// Tells a person who named no model which one they got.
    pub fn notice(&self) -> Option<String> {
        let key = self.key.as_ref().map(|key| format!(" with {}", key.source)).unwrap_or_default();
        let (model, provider) = (&self.model, self.provider.id);
        self.is_default
            .then(|| format!("Using {model} at {provider}{key}; `hermes model` picks another."))
    }

    /// Tags provider data. It includes the model, since one server can stand before many vendors.
    pub(super) fn origin(&self, model: &str) -> String {
        format!("{} {model}", self.url)
    }
}

#[derive(Clone, Debug)]
pub struct Key {
    secret: SecretString,
    /// The variable or config key that it came from.
    pub source: String,
}

impl Key {
    pub fn new(source: impl Into<String>, value: &str) -> Result<Self> {
        let (source, value) = (source.into(), value.trim());
        ensure!(
            !value.starts_with("${"),
            "{source} refers to a variable that is not set; export it, or add it to `.env`"
        );
        if let Some(at) = value.chars().position(|c| !c.is_ascii_graphic() && c != ' ') {
            bail!(
                "the key in {source} has a non-ASCII or control character at position {}, which \
                 often comes from pasting; copy the key again and run `hermes config set {source} KEY`",
                at + 1
            );
        }
        Ok(Self { secret: value.into(), source })
    }
}

/// Shown without its user, password and query, any of which may be secret.
#[derive(Clone, PartialEq)]
pub struct BaseUrl(Url);

impl BaseUrl {
    pub fn parse(source: &str, text: &str) -> Result<Self> {
        let url = Url::parse(text.trim()).ok();
        let Some(mut url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            bail!("{source} is not an http or https URL; write it like http://localhost:8080/v1");
        };
        let path = url.path().trim_end_matches('/');
        let path = path.strip_suffix("/chat/completions").unwrap_or(path).to_owned();
        url.set_path(&path);
        Ok(Self(url))
    }

    pub fn join(&self, path: &str) -> Url {
        let mut url = self.0.clone();
        url.set_path(&format!("{}/{path}", self.path()));
        url
    }

    /// Whether this is the provider's own service, rather than a stand-in for it.
    pub fn is_service_of(&self, provider: &Provider) -> bool {
        let service = provider.default_url.and_then(|url| Url::parse(url).ok());
        service.is_some_and(|service| service.origin() == self.0.origin())
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.0.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost"
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
    }

    fn path(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0.origin().ascii_serialization(), self.path())
    }
}

impl fmt::Debug for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Proxy {
    pub variable: &'static str,
    pub url: String,
    pub exceptions: String,
}

impl Proxy {
    /// A server on this machine is always reached directly: to a proxy, `localhost` is itself.
    pub fn for_url(url: &BaseUrl, env: &Env) -> Option<Self> {
        let [lower, upper] = match url.is_https() {
            true => ["https_proxy", "HTTPS_PROXY"],
            false => ["http_proxy", "HTTP_PROXY"],
        };
        let (variable, proxy) = [lower, upper, "all_proxy", "ALL_PROXY"]
            .into_iter()
            .find_map(|name| Some((name, env.value(name)?)))?;
        let exceptions = env.value("no_proxy").or(env.value("NO_PROXY")).unwrap_or_default();
        (!url.is_loopback() && exceptions != "*").then(|| Self {
            variable,
            url: proxy.to_owned(),
            exceptions: exceptions.to_owned(),
        })
    }
}

impl fmt::Debug for Proxy {
    /// The URL may hold a password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.variable)
    }
}
