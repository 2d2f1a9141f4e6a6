//! HTTP clients, with the proxies and certificates that a session names, and bodies read within bounds.
//! It must not know what any server is for.

mod ca_bundle;
mod transport;
mod verifier;

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, ensure};
use hermes_proto::env::Env;
use hermes_proto::text::one_line;
use reqwest::{ClientBuilder, Response, Url};
use tokio::time::{Instant, timeout_at};

pub use self::transport::Transport;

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

/// Whether the URL leads to this machine. A connection to `0.0.0.0` does so too.
pub fn is_loopback(url: &Url) -> bool {
    url.host_str() == Some("localhost")
        || literal_address(url).is_some_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

/// Selects the TLS provider, which must be done before any HTTP client is made.
fn install_tls() {
    // This fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Starts a client for the server of `url`, with the proxy and certificates that `env` names.
pub fn client(url: &Url, env: &Env) -> Result<ClientBuilder> {
    Transport::for_url(url, env, None)?.builder()
}

/// A response body, as far as it could be read.
pub struct Body {
    pub bytes: Vec<u8>,
    /// The body is incomplete: it was too long, too slow, or broke off.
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

/// The innermost error says what happened; the outer ones add only the URL, which may be secret.
pub fn root_cause(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}

/// Whether a [`root_cause`] is rustls's refusal of the server's certificate.
pub fn is_certificate_error(cause: &str) -> bool {
    cause.contains("peer certificate")
}

/// Describes a request that got no response, without its URL.
pub fn unreachable(error: reqwest::Error) -> anyhow::Error {
    let cause = root_cause(error);
    let fix = match is_certificate_error(&cause) {
        true => "; if a private authority signed it, set HERMES_CA_BUNDLE to its PEM file",
        false => "",
    };
    anyhow!("cannot reach the server: {cause}{fix}")
}
