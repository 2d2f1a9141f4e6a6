//! Which proxy and certificates a request uses, and the one place where HTTP clients are built.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hermes_proto::env::Env;
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, NoProxy, Url};

use crate::ca_bundle::{CaBundle, tls_config};
use crate::{install_tls, is_loopback};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The hosts of [`is_loopback`], written as `no_proxy` lists them.
const LOOPBACK_HOSTS: &str = "localhost,127.0.0.0/8,::1,0.0.0.0,::";

/// The proxy and the certificates with which a server is reached. Equal values can share a client.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Transport {
    proxy: Option<Proxy>,
    uses_tls: bool,
    ca_bundle: Option<CaBundle>,
}

impl Transport {
    /// Applies the variables in `env` to the server of `url`. `ca_file` is a config key and the
    /// path that it gives, and takes the place of the variables that name a CA bundle.
    pub fn for_url(url: &Url, env: &Env, ca_file: Option<(&'static str, &str)>) -> Result<Self> {
        // To a proxy, `localhost` is the proxy's own machine.
        let proxy = Proxy::from_env(env, url.scheme(), None).filter(|_| !is_loopback(url));
        let uses_tls = url.scheme() == "https"
            || proxy.as_ref().is_some_and(|proxy| proxy.url.starts_with("https:"));
        let ca_bundle = match ca_file {
            _ if !uses_tls => None,
            Some((key, path)) => Some(CaBundle::at(key, path, env)?),
            None => CaBundle::of(env)?,
        };
        Ok(Self { proxy, uses_tls, ca_bundle })
    }

    /// Applies the variables in `env` to a client that talks to several HTTPS servers.
    /// `proxy_variable` is tried before the usual variables.
    pub fn for_any_host(env: &Env, proxy_variable: Option<&str>) -> Result<Self> {
        let proxy = Proxy::from_env(env, "https", proxy_variable).map(|proxy| Proxy {
            no_proxy: format!("{LOOPBACK_HOSTS},{}", proxy.no_proxy),
            ..proxy
        });
        Ok(Self { proxy, uses_tls: true, ca_bundle: CaBundle::of(env)? })
    }

    /// The variable that names the proxy, if there is a proxy.
    pub fn proxy_variable(&self) -> Option<&str> {
        self.proxy.as_ref().map(|proxy| &*proxy.variable)
    }

    /// Starts a client that follows no redirects and ignores this process's own proxy variables.
    pub fn builder(&self) -> Result<ClientBuilder> {
        self.builder_for(&["h2", "http/1.1"])
    }

    /// Like [`Self::builder`], for a client that upgrades its connections.
    pub fn http1_builder(&self) -> Result<ClientBuilder> {
        Ok(self.builder_for(&["http/1.1"])?.http1_only())
    }

    fn builder_for(&self, protocols: &[&str]) -> Result<ClientBuilder> {
        install_tls();
        let mut builder = Client::builder()
            .user_agent(format!("hermes/{}", hermes_proto::VERSION))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(Policy::none())
            .no_proxy();
        if let Some(Proxy { variable, url, no_proxy }) = &self.proxy {
            let proxy = reqwest::Proxy::all(url)
                .map_err(|_| anyhow!("{variable} is not a proxy URL such as http://host:3128"))?;
            builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(no_proxy)));
        }
        if !self.uses_tls {
            // Reading the system's roots costs time and memory that plain HTTP has no use for.
            builder = builder.tls_certs_only([]);
        }
        Ok(match &self.ca_bundle {
            Some(bundle) => builder.tls_backend_preconfigured(tls_config(bundle, protocols)?),
            None => builder,
        })
    }
}

/// A proxy that an environment variable names.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Proxy {
    variable: String,
    url: String,
    /// The hosts that are reached directly, separated by commas.
    no_proxy: String,
}

impl Proxy {
    fn from_env(env: &Env, scheme: &str, preferred: Option<&str>) -> Option<Self> {
        let usual = match scheme {
            "https" => ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
            _ => ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"],
        };
        let mut names = preferred.into_iter().chain(usual);
        let (variable, url) = names.find_map(|name| Some((name, env.value(name)?)))?;
        let no_proxy = env.value("no_proxy").or(env.value("NO_PROXY")).unwrap_or_default();
        // reqwest applies `*` to host names only, and not to addresses.
        (no_proxy != "*").then(|| Self {
            variable: variable.into(),
            url: url.into(),
            no_proxy: no_proxy.into(),
        })
    }
}

impl fmt::Debug for Proxy {
    /// Shows only the variable, since the URL may hold a password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.variable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transport(url: &str, variables: &str) -> Result<Transport> {
        let env = variables.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        Transport::for_url(&url.parse()?, &env, None)
    }

    #[test]
    fn the_proxy_follows_the_scheme_and_never_serves_loopback() {
        for (url, variables, expected) in [
            ("https://h", "HTTPS_PROXY=p https_proxy=q ALL_PROXY=r", Some("https_proxy")),
            ("http://h", "HTTPS_PROXY=p ALL_PROXY=r", Some("ALL_PROXY")),
            ("http://192.0.2.1", "http_proxy=p NO_PROXY=*", None),
            ("http://localhost:1", "http_proxy=p", None),
            ("http://[::1]", "http_proxy=p", None),
            ("http://0.0.0.0", "http_proxy=p", None),
        ] {
            assert_eq!(transport(url, variables).unwrap().proxy_variable(), expected, "{url}");
        }
        let env = Env::from_iter([("OWN_PROXY", "p"), ("https_proxy", "q")]);
        let own = Transport::for_any_host(&env, Some("OWN_PROXY")).unwrap();
        assert_eq!(own.proxy_variable(), Some("OWN_PROXY"));
    }

    #[test]
    fn a_missing_bundle_is_an_error_only_where_tls_is_used() {
        let bundle = "HERMES_CA_BUNDLE=/absent/ca.pem";
        assert!(transport("http://h", bundle).is_ok());
        assert!(transport("https://h", bundle).is_err());
        assert!(transport("http://h", &format!("{bundle} http_proxy=https://p")).is_err());
    }
}
