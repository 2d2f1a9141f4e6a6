//! Downloading the public catalogues, and saving ours only once both have been read whole.

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use hermes_home::Home;
use hermes_home::config::{ModelCatalog, Settings};
use hermes_http as http;
use hermes_proto::hint::HERMES;
use hermes_sys::sync::lock;
use hermes_sys::tasks;
use reqwest::redirect::Policy;
use tokio::time::{Instant, timeout_at};

use super::import::{self, CatalogRows};

const MAX_BYTES: usize = 32 << 20;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const REFRESH_INTERVAL: Duration = Duration::from_secs(7 * 86_400);
const RETRY_INTERVAL: Duration = Duration::from_secs(86_400);

/// Why the catalogue was not refreshed.
#[derive(Debug, thiserror::Error)]
pub enum RefreshError {
    /// A download failed, which is normal on a machine without a network.
    #[error("the catalogue of models was not refreshed, so its prices may be old: {0:#}")]
    Unreachable(anyhow::Error),
    #[error("the catalogue of models is unchanged: {0:#}")]
    Failed(anyhow::Error),
}

/// Refreshes the catalogue in the background once a week.
pub struct Refresher {
    home: Home,
    checked_at: Mutex<Option<SystemTime>>,
}

impl Refresher {
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), checked_at: Mutex::default() }
    }

    /// Starts a refresh in the background if one is due, and does not wait for it.
    pub fn start_if_due(&self, settings: &Arc<Settings>) {
        let is_within = |time: SystemTime, span| time.elapsed().is_ok_and(|age| age < span);
        let mut checked_at = lock(&self.checked_at);
        if !settings.config.catalog.auto_refresh
            || checked_at.is_some_and(|time| is_within(time, RETRY_INTERVAL))
        {
            return;
        }
        *checked_at = Some(SystemTime::now());
        let saved_at = super::file(&self.home).metadata().and_then(|file| file.modified());
        if !saved_at.is_ok_and(|time| is_within(time, REFRESH_INTERVAL)) {
            let (home, settings) = (self.home.clone(), settings.clone());
            tasks::spawn(async move {
                match refresh(&home, &settings).await {
                    Ok(rows) => tracing::info!("refreshed the catalogue of models: {rows} rows"),
                    Err(error) => tracing::warn!("{error}"),
                }
            });
        }
    }
}

/// Downloads and saves the catalogue, and returns its number of rows.
pub async fn refresh(home: &Home, settings: &Settings) -> Result<usize, RefreshError> {
    let urls = &settings.config.catalog;
    let prices = read(settings, "prices_url", &urls.prices_url, import::genai_prices).await?;
    let abilities = read(settings, "abilities_url", &urls.abilities_url, import::litellm).await?;
    let file = super::file(home);
    let save = move || {
        let (text, rows) = import::join(prices, abilities)?;
        let folder = file.parent().context("it has no folder")?;
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&file)?;
        Ok(rows)
    };
    let saved = in_background(save).await;
    saved
        .with_context(|| format!("cannot write {}", super::file(home).display()))
        .map_err(RefreshError::Failed)
}

/// Errors name the key, since its URL may hold a password.
async fn read(
    settings: &Settings,
    key: &str,
    url: &str,
    import: fn(&str) -> Result<CatalogRows>,
) -> Result<CatalogRows, RefreshError> {
    let usual = ModelCatalog::default();
    let fix = match url == usual.prices_url || url == usual.abilities_url {
        true => format!("run `{HERMES} update` again later"),
        false => format!("`{HERMES} config unset catalog.{key}` goes back to the public one"),
    };
    let failed = |cause: anyhow::Error| {
        RefreshError::Failed(anyhow!(
            "what `catalog.{key}` names cannot be used ({cause:#}); {fix}"
        ))
    };
    let unreachable = |cause: anyhow::Error| {
        RefreshError::Unreachable(anyhow!("`catalog.{key}`: {cause:#}; {fix}"))
    };
    let too_large = || failed(anyhow!("it is larger than the limit of {} MiB", MAX_BYTES >> 20));

    let url = http::parse_url(url).map_err(failed)?;
    let client = http::client(&url, &settings.env).map_err(failed)?;
    let client = client.redirect(Policy::limited(3)).https_only(url.scheme() == "https").build();
    let deadline = Instant::now() + DOWNLOAD_TIMEOUT;
    let request = client.map_err(|error| failed(error.into()))?.get(url).send();
    let response = timeout_at(deadline, request).await;
    let response = response.map_err(|_| unreachable(anyhow!("the server did not answer")))?;
    let response = response.map_err(|error| unreachable(http::unreachable(error)))?;
    if !response.status().is_success() {
        return Err(unreachable(anyhow!("HTTP {}", response.status())));
    }
    if response.content_length().is_some_and(|length| length > MAX_BYTES as u64) {
        return Err(too_large());
    }
    let body = http::read(response, MAX_BYTES, deadline).await;
    match body.cut {
        true if body.bytes.len() == MAX_BYTES => Err(too_large()),
        true => Err(unreachable(anyhow!("the download broke off, or was too slow"))),
        false => in_background(move || import(&encoding_rs::UTF_8.decode(&body.bytes).0))
            .await
            .map_err(failed),
    }
}

async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tasks::spawn_blocking(work).await?
}
