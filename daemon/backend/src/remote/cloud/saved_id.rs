//! Saved ids, for services at which a sandbox cannot be found by its name.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_home::config::file;
use hermes_home::create_private_dir;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::api::{CloudApi, status_of};
use crate::provisions::storage;
use crate::remote::MachineSpec;

/// A file that holds the id which a service gave to a sandbox, an image or a snapshot.
pub struct SavedId {
    folder: PathBuf,
    name: String,
}

/// The content of that file. It is a stored format, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
struct SavedIdFile {
    id: Option<String>,
    /// The idempotency key and the body of a request whose answer has not been seen.
    #[serde(rename = "order")]
    pending: Option<(String, Value)>,
}

/// A route that makes a sandbox, and its header for an idempotency key.
pub struct CreateRoute {
    pub path: &'static [&'static str],
    pub header: &'static str,
}

impl SavedId {
    pub fn new(spec: &MachineSpec, backend: &str, name: &str) -> Self {
        Self { folder: storage(&spec.home, &spec.terminal, backend), name: format!("{name}.json") }
    }

    pub fn id(&self) -> Option<String> {
        self.read().id
    }

    pub fn remember(&self, id: &str) -> Result<()> {
        self.write(&SavedIdFile { id: Some(id.into()), pending: None })
    }

    pub fn forget(&self) {
        let _ = fs::remove_file(self.folder.join(&self.name));
    }

    /// Makes a sandbox, and gives its id. The request is on disk first, so that after a crash or
    /// a lost answer [`SavedId::resolve`] finds that same sandbox.
    pub async fn create(&self, api: &CloudApi, route: &CreateRoute, body: Value) -> Result<String> {
        let key = format!("{:032x}", fastrand::u128(..));
        self.write(&SavedIdFile { id: None, pending: Some((key, body)) })?;
        self.send_pending(api, route).await?.context("the request for a sandbox was lost")
    }

    /// Returns the sandbox's id, if there may be one. A request that had no answer is sent again.
    pub async fn resolve(&self, api: &CloudApi, route: &CreateRoute) -> Result<Option<String>> {
        match self.send_pending(api, route).await {
            Err(_) if self.read().pending.is_none() => Ok(None),
            other => other,
        }
    }

    async fn send_pending(&self, api: &CloudApi, route: &CreateRoute) -> Result<Option<String>> {
        let SavedIdFile { id, pending } = self.read();
        let Some((key, body)) = pending else { return Ok(id) };
        let request = api.request(Method::POST, route.path).header(route.header, &key);
        let made = request.json(&body).repeatable().slow().value().await;
        // Any other failure leaves it open whether a sandbox was made.
        if matches!(status_of(&made), Some(400 | 402 | 404 | 409 | 410 | 422 | 429)) {
            self.forget();
        }
        let id = made?["id"].as_str().context("the new sandbox has no id")?.to_owned();
        self.remember(&id)?;
        Ok(Some(id))
    }

    fn read(&self) -> SavedIdFile {
        let text = fs::read(self.folder.join(&self.name)).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    fn write(&self, content: &SavedIdFile) -> Result<()> {
        create_private_dir(&self.folder)?;
        file::replace(&self.folder.join(&self.name), &serde_json::to_vec(content)?, 0o600)
    }
}
