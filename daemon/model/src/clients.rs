//! HTTP clients, made when first needed and shared so that connections are kept alive.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use hermes_http::ca_bundle::{CaBundle, trust};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Client, NoProxy};

use super::endpoint::{Endpoint, Proxy};
use super::failure::{Failure, Kind, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// After a wide spawn over HTTP/1, thousands would otherwise keep their buffers for minutes.
const MAX_IDLE_CONNECTIONS: usize = 256;
const MAX_REDIRECTS: usize = 3;

#[derive(Default)]
pub struct Clients(Mutex<HashMap<Needs, Client>>);

#[derive(PartialEq, Eq, Hash)]
struct Needs {
    /// The connections of a client from before a sleep are dead.
    wakes: u64,
    tls: bool,
    proxy: Option<Proxy>,
    authority: Option<CaBundle>,
}

impl Clients {
    pub fn get(&self, endpoint: &Endpoint) -> Result<Client, Failure> {
        let proxy = endpoint.proxy.clone();
        let tls_proxy = proxy.as_ref().is_some_and(Proxy::is_https);
        let needs = Needs {
            wakes: hermes_sys::wake::count(),
            tls: endpoint.url.is_https() || tls_proxy,
            proxy,
            authority: endpoint.authority.clone(),
        };
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(&needs) {
            return Ok(client.clone());
        }
        let client = build(&needs).map_err(|problem| Failure::new(Kind::Final, problem))?;
        clients.retain(|older, _| older.wakes >= needs.wakes);
        clients.insert(needs, client.clone());
        Ok(client)
    }
}

fn build(needs: &Needs) -> Result<Client, String> {
    hermes_http::install_tls();
    let mut builder = Client::builder()
        .user_agent(format!("hermes/{}", hermes_proto::VERSION))
        .tcp_nodelay(true)
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(Policy::custom(follow_within_origin))
        .referer(false)
        .no_proxy();
    if !needs.tls {
        // Reading the system's roots costs time and memory that plain HTTP has no use for.
        builder = builder.tls_certs_only([]);
    }
    builder = trust(builder, needs.authority.as_ref()).map_err(|error| error.to_string())?;
    if let Some(Proxy { variable, url, exceptions }) = &needs.proxy {
        let proxy = reqwest::Proxy::all(url)
            .map_err(|_| format!("{variable} is not a proxy URL such as http://host:3128"))?;
        builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(exceptions)));
    }
    builder.build().map_err(|error| format!("cannot set up HTTP: {}", root_cause(error)))
}

/// Neither the key nor the conversation may be handed on to another server.
fn follow_within_origin(attempt: Attempt) -> reqwest::redirect::Action {
    let keeps_body = matches!(attempt.status().as_u16(), 307 | 308);
    let same_origin = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    if keeps_body && same_origin && attempt.previous().len() <= MAX_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}
