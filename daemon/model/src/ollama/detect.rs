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

/// Whether each server that has been asked has Ollama's native API, by base URL.
#[derive(Default)]
pub struct OllamaServers(Mutex<HashMap<String, bool>>);

impl OllamaServers {
    /// Has the server asked again, since another program may have taken its address.
    pub fn forget(&self, endpoint: &Endpoint) {
        lock(&self.0).remove(&endpoint.server());
    }
}

impl Models {
    /// Gives `None` while that is open. To spare other servers a request, one is asked only if it
    /// has Ollama's port, or if a reply of its `had_fingerprint`. A proxy may pass that on without
    /// having the native API.
    pub(crate) async fn is_ollama(
        &self,
        endpoint: &Endpoint,
        had_fingerprint: bool,
    ) -> Result<Option<bool>, Failure> {
        let url = &endpoint.url;
        if endpoint.dialect != Dialect::Chat || url.is_service_of(endpoint.provider) {
            return Ok(Some(false));
        }
        let known = lock(&self.ollama.0).get(&endpoint.server()).copied();
        if known.is_some() || !(had_fingerprint || url.as_url().port() == Some(DEFAULT_PORT)) {
            return Ok(known);
        }
        let is_ollama = match self.get_with_key(endpoint, url.beside_v1("api/ps"), TIMEOUT).await {
            Ok(loaded) => loaded.get("models").is_some(),
            Err(failure) => match failure.kind {
                FailureKind::Unreachable
                | FailureKind::ConnectTimeout
                | FailureKind::RateLimited
                | FailureKind::Outage => return Err(failure),
                _ => false,
            },
        };
        lock(&self.ollama.0).insert(endpoint.server(), is_ollama);
        Ok(Some(is_ollama))
    }
}
