//! HTTP clients, with the proxies and certificates that a session names, and bodies read within bounds.
//! It must not know what any server is for.

pub mod ca_bundle;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hermes_proto::env::Env;
use hermes_proto::text::one_line;
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, Response, Url};
use tokio::time::{Instant, timeout_at};

use crate::ca_bundle::{CaBundle, trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).context("not a URL such as https://example.com/page")?;
    ensure_web(&url)?;
    Ok(url)
}

pub fn ensure_web(url: &Url) -> Result<()> {
    let scheme = one_line(url.scheme(), 20);
    ensure!(matches!(&*scheme, "http" | "https"), "`{scheme}:` is neither http nor https");
    Ok(())
}

/// The URL's host, if it is written as an address.
pub fn literal_address(url: &Url) -> Option<IpAddr> {
    url.host_str()?.trim_matches(['[', ']']).parse().ok()
}

/// Before any HTTP client is made.
pub fn install_tls() {
    // This fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// For requests to the server of `url`, with the proxy and certificates that `env` names.
pub fn client(url: &Url, env: &Env) -> Result<ClientBuilder> {
    install_tls();
    let mut builder = Client::builder()
        .user_agent(format!("hermes/{}", hermes_proto::VERSION))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(Policy::none())
        .no_proxy();
    let either = |name: &str| env.value(name).or_else(|| env.value(&name.to_uppercase()));
    let is_here = url.host_str() == Some("localhost")
        || literal_address(url).is_some_and(|address| address.is_loopback());
    let proxy = either(&format!("{}_proxy", url.scheme())).or_else(|| either("all_proxy"));
    let proxy = proxy.filter(|_| !is_here);
    let uses_tls = url.scheme() == "https" || proxy.is_some_and(|url| url.starts_with("https:"));
    if let Some(proxy) = proxy {
        let proxy = Proxy::all(proxy)
            .map_err(|_| anyhow!("a proxy variable is not a URL such as http://host:3128"))?;
        builder = builder.proxy(proxy.no_proxy(either("no_proxy").and_then(NoProxy::from_string)));
    } else if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    if uses_tls { trust(builder, CaBundle::of(env)?.as_ref()) } else { Ok(builder) }
}

pub struct Body {
    pub bytes: Vec<u8>,
    /// It was too long, too slow, or broke off.
    pub cut: bool,
}

pub async fn read(mut response: Response, most: usize, deadline: Instant) -> Body {
    let mut bytes = Vec::new();
    while bytes.len() <= most && Instant::now() < deadline {
        match timeout_at(deadline, response.chunk()).await {
            Ok(Ok(Some(chunk))) => bytes.extend_from_slice(&chunk),
            Ok(Ok(None)) => return Body { bytes, cut: false },
            _ => break,
        }
    }
    bytes.truncate(most);
    Body { bytes, cut: true }
}

/// The innermost cause, since the outer ones only repeat the URL.
pub fn unreachable(error: reqwest::Error) -> anyhow::Error {
    let error = anyhow::Error::from(error.without_url());
    let cause = error.root_cause().to_string();
    let fix = match cause.contains("peer certificate") {
        true => "; if a private authority signed it, set HERMES_CA_BUNDLE to its PEM file",
        false => "",
    };
    anyhow!("cannot reach the server: {cause}{fix}")
}
