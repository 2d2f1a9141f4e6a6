//! Finding out whether a server that is configured for Chat Completions is Ollama.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use hermes_sys::sync::lock;

use crate::dialect::Dialect;
use crate::failure::{Failure, FailureKind};
use crate::{Endpoint, Models};

const DEFAULT_PORT: u16 = 11434;
const TIMEOUT: Duration = Duration::from_secs(20);

/// Whether a server has Ollama's native API.
#[derive(Clone, Copy, PartialEq)]
pub enum ServerKind {
    Ollama,
    Other,
    /// Its replies are watched for Ollama's fingerprint.
    Unknown,
}

/// The kind of each server that has answered, by base URL.
#[derive(Default)]
pub struct OllamaServers(Mutex<HashMap<String, ServerKind>>);

impl OllamaServers {
    /// Has the server asked again, since another program may have taken its address.
    pub fn forget(&self, endpoint: &Endpoint) {
        lock(&self.0).remove(&endpoint.server());
    }
}

impl Models {
    /// To spare other servers a request, one is asked only if it has Ollama's port, or if a reply
    /// of its `had_fingerprint`. A proxy may pass that on without having the native API.
    pub(crate) async fn server_kind(
        &self,
        endpoint: &Endpoint,
        had_fingerprint: bool,
    ) -> Result<ServerKind, Failure> {
        let url = &endpoint.url;
        if endpoint.has_api_mode
            || endpoint.dialect != Dialect::Chat
            || url.is_service_of(endpoint.provider)
        {
            return Ok(ServerKind::Other);
        }
        let known = lock(&self.ollama.0).get(&endpoint.server()).copied();
        let should_ask = match known {
            None => had_fingerprint || url.as_url().port() == Some(DEFAULT_PORT),
            Some(kind) => had_fingerprint && kind == ServerKind::Unknown,
        };
        if !should_ask {
            return Ok(known.unwrap_or(ServerKind::Unknown));
        }
        let kind = match self.get_with_key(endpoint, url.beside_v1("api/ps"), TIMEOUT).await {
            Ok(loaded) if loaded.get("models").is_some() => ServerKind::Ollama,
            Ok(_) => ServerKind::Other,
            Err(failure) => match failure.kind {
                FailureKind::Unreachable
                | FailureKind::ConnectTimeout
                | FailureKind::RateLimited => return Err(failure),
                // Before its first reply a server may still be starting. After one, an outage here
                // means a proxy that serves only `/v1`.
                FailureKind::Outage if !had_fingerprint => ServerKind::Unknown,
                _ => ServerKind::Other,
            },
        };
        lock(&self.ollama.0).insert(endpoint.server(), kind);
        Ok(kind)
    }
}
