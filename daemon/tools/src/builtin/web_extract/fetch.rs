//! Getting one page. Each hop is resolved, checked, and then made to those very addresses.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hermes_http::{self as http, Body};
use hermes_proto::env::Env;
use hermes_proto::tool_rule::RuleTarget;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, HeaderName, LOCATION};
use reqwest::{Response, Url};
use tokio::time::{Instant, timeout_at};

use crate::guard::{Permissions, ensure_not_denied};

const MAX_PAGE_BYTES: usize = 5 << 20;
const TIMEOUT_SECONDS: u64 = 30;
const MAX_REDIRECTS: usize = 10;
const ACCEPTED: &str = "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5";
const HOW_TO_ALLOW: &str = "only the user can allow that, with security.allow_private_urls";

/// Which hosts a fetch may reach, and the environment that names its proxy.
pub struct FetchPolicy<'a> {
    pub env: &'a Env,
    /// Says which addresses may be reached. Without it, all may.
    pub allows: Option<fn(IpAddr) -> bool>,
    /// The blocked domains, each of which covers its subdomains.
    pub blocked: &'a [String],
    /// A redirect may lead to a host that these deny.
    pub permissions: Permissions,
}

/// A server's successful response, not yet decoded.
pub struct FetchedPage {
    /// The page's address after redirects.
    pub url: Url,
    /// The header's value in lower case, or empty if the server sends none.
    pub content_type: String,
    pub body: Body,
}

pub async fn get(mut url: Url, policy: &FetchPolicy<'_>) -> Result<FetchedPage> {
    let deadline = Instant::now() + Duration::from_secs(TIMEOUT_SECONDS);
    for _ in 0..=MAX_REDIRECTS {
        let response = timeout_at(deadline, hop(&url, policy)).await.ok();
        let response = response.with_context(|| {
            format!("no answer in {TIMEOUT_SECONDS} seconds; try later, or another source")
        })??;
        let header = |name: HeaderName| {
            Some(String::from_utf8_lossy(response.headers().get(name)?.as_bytes()).into_owned())
        };
        let status = response.status();
        if let Some(target) = header(LOCATION).filter(|_| status.is_redirection()) {
            url = url.join(&target).context("it redirects to something that is no URL")?;
            continue;
        }
        ensure!(status.is_success(), "the server answered {status}");
        let content_type = header(CONTENT_TYPE).unwrap_or_default().to_lowercase();
        super::text::ensure_textual(&content_type)?;
        let body = http::read(response, MAX_PAGE_BYTES, deadline).await;
        ensure!(
            !body.cut || !body.bytes.is_empty(),
            "the server began to answer, and sent no page"
        );
        return Ok(FetchedPage { url, content_type, body });
    }
    bail!("it redirects more than {MAX_REDIRECTS} times")
}

async fn hop(url: &Url, policy: &FetchPolicy<'_>) -> Result<Response> {
    http::ensure_web(url)?;
    let host = url.host_str().context("the URL has no host")?;
    ensure!(
        !policy.blocked.iter().any(|domain| is_within(host, domain)),
        "the user forbids {host} (security.website_blocklist)"
    );
    ensure_not_denied(&policy.permissions.against_name(RuleTarget::Host, host))?;
    let mut client = http::client(url, policy.env)?;
    if let Some(allows) = policy.allows {
        let addresses: Vec<SocketAddr> = match http::literal_address(url) {
            Some(address) => vec![(address, 0).into()],
            None => tokio::net::lookup_host((host, 0))
                .await
                .with_context(|| format!("cannot resolve {host}"))?
                .collect(),
        };
        ensure!(
            addresses.iter().all(|address| allows(address.ip())),
            "refused: {host} is a private or local address; {HOW_TO_ALLOW}"
        );
        // A second look-up could give another answer.
        client = client.resolve_to_addrs(host, &addresses);
    }
    let request = client.build()?.get(url.clone());
    let request = request.header(ACCEPT, ACCEPTED).header(ACCEPT_ENCODING, "identity");
    request.send().await.map_err(http::unreachable)
}

fn is_within(host: &str, domain: &str) -> bool {
    let domain = domain.rsplit("://").next().unwrap_or(domain).trim_matches(['*', '.', '/']);
    format!(".{}", host.trim_end_matches('.')).ends_with(&format!(".{}", domain.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::{Ipv4Addr, TcpListener};

    use super::*;

    #[tokio::test]
    async fn a_redirect_to_a_forbidden_address_is_not_followed() {
        let [first, second] =
            ["127.0.0.1:0", "127.0.0.2:0"].map(|at| TcpListener::bind(at).unwrap());
        let [from, to] =
            [&first, &second].map(|it| format!("http://{}/", it.local_addr().unwrap()));
        std::thread::spawn(move || {
            let (mut stream, _) = first.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 302 Found\r\nlocation: {to}\r\ncontent-length: 0\r\n\r\n")
        });
        let allows = |address: IpAddr| address == Ipv4Addr::LOCALHOST;
        let policy = FetchPolicy {
            env: &Env::default(),
            allows: Some(allows),
            blocked: &[],
            permissions: Permissions::default(),
        };
        let error = get(from.parse().unwrap(), &policy).await.err().unwrap().to_string();
        assert!(error.starts_with("refused: 127.0.0.2 is a private"), "{error}");
        second.set_nonblocking(true).unwrap();
        assert!(second.accept().is_err());
    }

    #[test]
    fn a_blocked_domain_covers_its_subdomains_only() {
        assert!(is_within("a.example.com.", "*.Example.com"));
        assert!(is_within("example.com", "https://example.com/"));
        assert!(!is_within("notexample.com", "example.com"));
    }
}
