//! What must be remembered of a sandbox that its name alone does not lead to.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hermes_home::config::file;
use hermes_home::create_private_dir;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::api::{Api, status_of};
use crate::provisions::storage;
use crate::remote::Site;

pub struct Memo {
    folder: PathBuf,
    name: String,
}

/// A stored format: a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
struct Content {
    id: Option<String>,
    /// The idempotency key and the body of a request whose answer has not been seen.
    order: Option<(String, Value)>,
}

/// A route that makes a sandbox, and its header for an idempotency key.
pub struct Counter {
    pub path: &'static [&'static str],
    pub header: &'static str,
}

impl Memo {
    pub fn new(site: &Site, backend: &str, name: &str) -> Self {
        Self { folder: storage(&site.home, &site.terminal, backend), name: format!("{name}.json") }
    }

    pub fn id(&self) -> Option<String> {
        self.read().id
    }

    pub fn remember(&self, id: &str) -> Result<()> {
        self.write(&Content { id: Some(id.into()), order: None })
    }

    pub fn forget(&self) {
        let _ = fs::remove_file(self.folder.join(&self.name));
    }

    /// Makes a sandbox, and gives its id. The order is on disk first, so that after a crash or a
    /// lost answer [`Memo::settle`] finds that same sandbox.
    pub async fn order(&self, api: &Api, counter: &Counter, body: Value) -> Result<String> {
        let key = format!("{:032x}", fastrand::u128(..));
        self.write(&Content { id: None, order: Some((key, body)) })?;
        self.place(api, counter).await?.context("the order for a sandbox was lost")
    }

    /// The sandbox's id, if there may be a sandbox.
    pub async fn settle(&self, api: &Api, counter: &Counter) -> Result<Option<String>> {
        match self.place(api, counter).await {
            Err(_) if self.read().order.is_none() => Ok(None),
            other => other,
        }
    }

    async fn place(&self, api: &Api, counter: &Counter) -> Result<Option<String>> {
        let Content { id, order } = self.read();
        let Some((key, body)) = order else { return Ok(id) };
        let request = api.request(Method::POST, counter.path).header(counter.header, &key);
        let made = request.json(&body).repeatable().slow().value().await;
        // Any other failure leaves it open whether a sandbox was made.
        if matches!(status_of(&made), Some(400 | 402 | 404 | 409 | 410 | 422 | 429)) {
            self.forget();
        }
        let id = made?["id"].as_str().context("the new sandbox has no id")?.to_owned();
        self.remember(&id)?;
        Ok(Some(id))
    }

    fn read(&self) -> Content {
        let text = fs::read(self.folder.join(&self.name)).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    fn write(&self, content: &Content) -> Result<()> {
        create_private_dir(&self.folder)?;
        file::replace(&self.folder.join(&self.name), &serde_json::to_vec(content)?, 0o600)
    }
}
