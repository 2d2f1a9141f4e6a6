//! The base URL of a model server, and what can be told from it.

use std::fmt;

use anyhow::{Result, bail};
use reqwest::Url;

use super::providers::Provider;

/// The URL to which a dialect appends its routes. It is displayed without its user, password and
/// query, any of which may be secret.
#[derive(Clone, PartialEq)]
pub struct BaseUrl(Url);

impl BaseUrl {
    pub fn parse(source: &str, text: &str) -> Result<Self> {
        let url = Url::parse(text.trim()).ok();
        let Some(mut url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            bail!("{source} is not an http or https URL; write it like http://localhost:8080/v1");
        };
        let path = url.path().trim_end_matches('/');
        let path = ["/chat/completions", "/messages", "/responses"]
            .iter()
            .find_map(|route| path.strip_suffix(route))
            .unwrap_or(path)
            .to_owned();
        url.set_path(&path);
        Ok(Self(url))
    }

    pub fn join(&self, path: &str) -> Url {
        let mut url = self.0.clone();
        url.set_path(&format!("{}/{path}", self.path()));
        url
    }

    /// A route of the server's own API, which local servers have beside the compatible one.
    pub fn beside_v1(&self, route: &str) -> Url {
        self.with_path(self.path().trim_end_matches("/v1")).join(route)
    }

    /// Whether this is the provider's own service, and not a compatible server.
    pub fn is_service_of(&self, provider: &Provider) -> bool {
        // This runs for every provider at every step, so a substring test comes before the slow
        // parse.
        let host = self.0.host_str().unwrap_or_default();
        let service = provider.default_url.filter(|url| url.contains(host));
        let service = service.and_then(|url| Url::parse(url).ok());
        service.is_some_and(|service| service.origin() == self.0.origin())
    }

    pub fn ends_in(&self, segment: &str) -> bool {
        self.path().rsplit('/').next() == Some(segment)
    }

    /// The whole URL, with any password and query, so it must not be shown.
    pub fn as_url(&self) -> &Url {
        &self.0
    }

    pub fn is_loopback(&self) -> bool {
        hermes_http::is_loopback(&self.0)
    }

    /// Recognises Vertex AI by the path, so that it also works behind a proxy.
    pub fn is_vertex(&self) -> bool {
        self.path().contains("/projects/") && self.path().contains("/locations/")
    }

    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    pub fn with_path(&self, path: &str) -> Self {
        let mut url = self.0.clone();
        url.set_path(path);
        Self(url)
    }

    pub fn path(&self) -> &str {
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
