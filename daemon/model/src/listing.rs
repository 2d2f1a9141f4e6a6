//! The prices and windows that servers give in their lists of models, kept on disk between daemons.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use hermes_home::Home;
use hermes_sys::sync::lock;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::probe::{entries, model_name};
use super::{Endpoint, Models, Price, json};

const FRESH_SECONDS: f64 = 86_400.0;
/// How soon a server that gave no list, or one without the model, is asked again.
const RETRY_SECONDS: f64 = 60.0;
const WINDOW_FIELDS: [&str; 5] =
    ["max_model_len", "context_length", "context_window", "max_input_tokens", "inputTokenLimit"];
/// OpenRouter's names for the rates of a `Price`, each a string of dollars for one token.
const RATE_FIELDS: [&str; 4] = ["prompt", "completion", "input_cache_read", "input_cache_write"];

/// The cached model list of each server.
pub struct Listings {
    folder: PathBuf,
    /// The lists that have been loaded, by base URL.
    servers: Mutex<HashMap<String, Arc<ServerListing>>>,
}

#[derive(Default)]
struct ServerListing {
    listing: Mutex<Listing>,
    /// When the server was last asked. The lock is held during the request, so that many subagents
    /// ask once.
    asked_at: tokio::sync::Mutex<f64>,
}

#[derive(Default, Serialize, Deserialize)]
struct Listing {
    at: f64,
    models: BTreeMap<String, ListedModel>,
}

/// What a server's list says of one model.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ListedModel {
    pub price: Option<Price>,
    pub window: Option<u64>,
}

impl Listings {
    pub fn new(home: &Home) -> Self {
        Self { folder: home.join("cache/models"), servers: Mutex::default() }
    }

    /// What the server last listed for the model, however long ago.
    pub fn facts(&self, endpoint: &Endpoint) -> ListedModel {
        let server = self.server(endpoint);
        let listing = lock(&server.listing);
        listing.models.get(&*endpoint.wire_name(&endpoint.model)).copied().unwrap_or_default()
    }

    /// Awaits `ask`, which should `store` a new list, unless the cached one is fresh or was just
    /// asked for.
    pub async fn refresh(&self, endpoint: &Endpoint, ask: impl Future) {
        let server = self.server(endpoint);
        let (mut asked_at, now) = (server.asked_at.lock().await, hermes_proto::now());
        let is_fresh = {
            let listing = lock(&server.listing);
            (0.0..FRESH_SECONDS).contains(&(now - listing.at))
                && listing.models.contains_key(&*endpoint.wire_name(&endpoint.model))
        };
        if !is_fresh && (now - *asked_at).abs() > RETRY_SECONDS {
            ask.await;
            *asked_at = hermes_proto::now();
        }
    }

    pub fn store(&self, endpoint: &Endpoint, answer: &Value) {
        let read = |entry| Some((model_name(entry)?.to_owned(), facts(entry)));
        let listing =
            Listing { at: hermes_proto::now(), models: entries(answer).filter_map(read).collect() };
        if listing.models.is_empty() {
            return;
        }
        if let Err(error) = self.save(endpoint, &listing) {
            tracing::warn!("cannot save the list of models: {error:#}");
        }
        *lock(&self.server(endpoint).listing) = listing;
    }

    fn server(&self, endpoint: &Endpoint) -> Arc<ServerListing> {
        let load = || {
            let saved = std::fs::read(self.file(endpoint)).ok();
            let listing = saved.and_then(|bytes| serde_json::from_slice(&bytes).ok());
            Arc::new(ServerListing {
                listing: Mutex::new(listing.unwrap_or_default()),
                ..ServerListing::default()
            })
        };
        lock(&self.servers).entry(endpoint.server()).or_insert_with(load).clone()
    }

    fn save(&self, endpoint: &Endpoint, listing: &Listing) -> Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        draft.write_all(&serde_json::to_vec(listing)?)?;
        Ok(draft.persist(self.file(endpoint)).map(drop)?)
    }

    fn file(&self, endpoint: &Endpoint) -> PathBuf {
        let name = format!("{:.16x}.json", Sha256::digest(endpoint.server()));
        self.folder.join(name)
    }
}

impl Models {
    /// Gives the endpoint the context window that its server has listed, unless one is configured.
    pub fn with_listed_window(&self, endpoint: Endpoint) -> Endpoint {
        let listed = || self.listings.facts(&endpoint).window;
        Endpoint { context_length: endpoint.context_length.or_else(listed), ..endpoint }
    }
}

fn facts(entry: &Value) -> ListedModel {
    let window = WINDOW_FIELDS.iter().find_map(|field| entry[field].as_u64());
    ListedModel { price: price(&entry["pricing"]), window: window.filter(|tokens| *tokens > 0) }
}

/// Where rates vary with the hour, or in more than two tiers, the highest are taken.
fn price(pricing: &Value) -> Option<Price> {
    // A router that picks the model later says -1, and other services use these names for other units.
    let rate = |rates: &Value, field: &str| {
        let dollars = rates[field].as_str()?.parse::<f64>().ok()?;
        (0.0..0.01).contains(&dollars).then_some(dollars * 1e6)
    };
    let [input, output, read, write] = RATE_FIELDS.map(|field| rate(pricing, field));
    let mut usual = [input?, output?, read.or(input)?, write.or(input)?];
    let (mut long, mut above) = (usual, None);
    for other in json::items(&pricing["overrides"]) {
        let least = other["min_prompt_tokens"].as_f64().map(|tokens| tokens as u64);
        above = above.into_iter().chain(least).min();
        for (at, field) in RATE_FIELDS.into_iter().enumerate() {
            let Some(rate) = rate(other, field) else { continue };
            long[at] = long[at].max(rate);
            if least.is_none() {
                usual[at] = usual[at].max(rate);
            }
        }
    }
    Some(Price::new(usual, above.map(|above| (above, long))))
}
