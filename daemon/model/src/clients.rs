//! HTTP clients, made when first needed and shared so that connections are kept alive.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use hermes_http::{Transport, root_cause};
use hermes_sys::sync::lock;
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Client, StatusCode};

use super::endpoint::Endpoint;
use super::failure::{Failure, FailureKind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// After many subagents have run over HTTP/1, thousands of idle connections would otherwise keep
/// their buffers for minutes.
const MAX_IDLE_CONNECTIONS: usize = 256;
const MAX_REDIRECTS: usize = 3;

/// The cache of HTTP clients, one for each transport.
#[derive(Default)]
pub struct Clients(Mutex<HashMap<ClientKey, Client>>);

#[derive(PartialEq, Eq, Hash)]
struct ClientKey {
    /// The number of times that the machine has woken. Connections do not survive a sleep.
    wakes: u64,
    transport: Transport,
}

impl Clients {
    pub fn get(&self, endpoint: &Endpoint) -> Result<Client, Failure> {
        let key =
            ClientKey { wakes: hermes_sys::wake::count(), transport: endpoint.transport.clone() };
        let mut clients = lock(&self.0);
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let client =
            build(&key.transport).map_err(|problem| Failure::new(FailureKind::Final, problem))?;
        clients.retain(|older, _| older.wakes >= key.wakes);
        clients.insert(key, client.clone());
        Ok(client)
    }
}

fn build(transport: &Transport) -> Result<Client, String> {
    let builder = transport
        .builder()
        .map_err(|error| error.to_string())?
        .tcp_nodelay(true)
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(Policy::custom(follow_within_origin))
        .referer(false);
    builder.build().map_err(|error| format!("cannot set up HTTP: {}", root_cause(error)))
}

/// Whether the status is a redirect that asks for the same request at another address.
pub fn keeps_body(status: StatusCode) -> bool {
    matches!(status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
}

/// Neither the key nor the conversation may be handed on to another server.
fn follow_within_origin(attempt: Attempt) -> reqwest::redirect::Action {
    let same_origin = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    if keeps_body(attempt.status()) && same_origin && attempt.previous().len() <= MAX_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}
