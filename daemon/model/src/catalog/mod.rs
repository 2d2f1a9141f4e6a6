//! What public catalogues say of models: dated prices, limits, and what each accepts.
//!
//! `data.json` ships with the program, and is made by `packaging/catalog.sh`. A refresh saves a newer
//! copy in the profile.

mod import;
mod refresh;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::SystemTime;

use hermes_home::Home;
use hermes_proto::hint::HERMES;
use hermes_proto::is_default;
use hermes_sys::sync::lock;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::refresh::{RefreshError, Refresher, refresh};
use super::base_url::BaseUrl;
use super::dialect::Dialect;
use super::family::{Effort, Family};
use super::price::{Price, Rates};
use super::providers::{CUSTOM, PROVIDERS, Provider};

static SHIPPED: LazyLock<Catalog> = LazyLock::new(|| {
    serde_json::from_str(include_str!("data.json")).expect("a test reads the shipped catalogue")
});

/// The profile's refreshed catalogue. It is global because a process serves one profile, and
/// routing has no other state to hold it.
static SAVED: Mutex<Option<SavedCatalog>> = Mutex::new(None);

struct SavedCatalog {
    file: PathBuf,
    modified: Option<SystemTime>,
    catalog: Option<Arc<Catalog>>,
}

#[derive(Deserialize)]
struct Catalog {
    /// The day it was made. All dates here are in UTC and written as `2027-01-31`, so that they
    /// compare as text.
    date: String,
    /// The rows by `provider/name`. A row is parsed only when it is asked for.
    models: BTreeMap<String, Box<RawValue>>,
}

/// What the catalogue says of one model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CatalogEntry {
    /// The prices in order of date. The last one whose date has come applies.
    #[serde(skip_serializing_if = "is_default")]
    prices: Vec<DatedPrice>,
    #[serde(skip_serializing_if = "is_default")]
    pub window: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub output_limit: Option<u64>,
    /// The reasoning efforts that the model accepts, lowest first.
    #[serde(skip_serializing_if = "is_default")]
    pub efforts: Option<Vec<Effort>>,
    /// Set if the model is served in only one dialect.
    #[serde(skip_serializing_if = "is_default")]
    pub dialect: Option<Dialect>,
    /// Whether an OpenAI model reasons. One that does accepts an effort, and refuses `max_tokens`.
    #[serde(skip_serializing_if = "is_default")]
    pub reasons: Option<bool>,
    /// How a Claude model is asked to think.
    #[serde(skip_serializing_if = "is_default")]
    pub thinking: Option<Thinking>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct DatedPrice {
    #[serde(default, skip_serializing_if = "is_default")]
    from: String,
    rates: Rates,
    /// Above this many tokens of input, other rates hold.
    #[serde(default, skip_serializing_if = "is_default")]
    long: Option<(u64, Rates)>,
}

/// How a model's extended thinking is requested in the Messages dialect.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thinking {
    Budgeted,
    Adaptive,
    /// The model thinks adaptively even if the request does not ask for it.
    ByDefault,
}

impl CatalogEntry {
    pub fn price(&self) -> Option<Price> {
        self.price_on(&today())
    }

    fn price_on(&self, date: &str) -> Option<Price> {
        let begun = self.prices.iter().rfind(|price| *price.from <= *date);
        begun.or(self.prices.first()).map(|price| Price::new(price.rates, price.long))
    }

    fn or(self, other: Self) -> Self {
        Self {
            prices: if self.prices.is_empty() { other.prices } else { self.prices },
            window: self.window.or(other.window),
            output_limit: self.output_limit.or(other.output_limit),
            efforts: self.efforts.or(other.efforts),
            dialect: self.dialect.or(other.dialect),
            reasons: self.reasons.or(other.reasons),
            thinking: self.thinking.or(other.thinking),
        }
    }
}

/// From now on, the copy in this profile is read too, and again whenever it changes.
pub fn open(home: &Home) {
    *lock(&SAVED) = Some(SavedCatalog { file: file(home), modified: None, catalog: None });
}

pub fn find(provider: &Provider, url: &BaseUrl, model: &str) -> CatalogEntry {
    let saved = saved();
    let mut catalogs = Vec::from_iter(saved.as_deref().into_iter().chain([&*SHIPPED]));
    catalogs.sort_by(|a, b| b.date.cmp(&a.date));
    let row = |provider: &str, name: &str| {
        let rows = [name, undated(name)].into_iter().flat_map(|name| {
            let key = format!("{provider}/{name}");
            catalogs.iter().filter_map(move |catalog| catalog.models.get(&key))
        });
        rows.filter_map(|row| serde_json::from_str(row.get()).ok())
            .fold(CatalogEntry::default(), CatalogEntry::or)
    };
    let name = normalized_name(model);
    let service = PROVIDERS.iter().find(|row| *provider == CUSTOM && url.is_service_of(row));
    let own = row(service.map_or(provider, |row| row).catalog_id(), &name);
    // Others may resell a closed model, but cannot run it, so its maker's row is the best guess.
    let Some((maker, name)) = Family::of(&name).maker() else { return own };
    let makers = row(maker, &name);
    match *provider == CUSTOM && url.is_loopback() {
        // What a server on this machine calls `gpt-4o` may be any free model.
        true => CatalogEntry { prices: Vec::new(), window: None, ..makers },
        false => own.or(makers),
    }
}

fn saved() -> Option<Arc<Catalog>> {
    let mut saved = lock(&SAVED);
    let saved = saved.as_mut()?;
    let modified = saved.file.metadata().and_then(|file| file.modified()).ok();
    if std::mem::replace(&mut saved.modified, modified) != modified {
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&saved.file)?)?);
        let warn = |error: &anyhow::Error| {
            let file = saved.file.display();
            tracing::warn!("{file} is ignored ({error}); `{HERMES} update` writes it anew");
        };
        saved.catalog = modified.and_then(|_| read().inspect_err(warn).ok()).map(Arc::new);
    }
    saved.catalog.clone()
}

fn file(home: &Home) -> PathBuf {
    home.join("cache/models/catalog.json")
}

fn today() -> String {
    Timestamp::now().strftime("%F").to_string()
}

/// `anthropic/Claude-Opus-4.6` is `claude-opus-4-6`.
fn normalized_name(model: &str) -> String {
    model.rsplit('/').next().unwrap_or(model).to_ascii_lowercase().replace(['.', '@'], "-")
}

/// Strips `-20251001`, `-2025-10-01` or `-latest`. The version stays, so that a new version never
/// takes an old one's price.
pub fn undated(name: &str) -> &str {
    let is_date = |rest: &str| {
        rest.bytes().filter(u8::is_ascii_digit).count() == 6
            && rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
    };
    let date = name.match_indices("-20").find(|(at, mark)| is_date(&name[at + mark.len()..]));
    date.map_or(name.trim_end_matches("-latest"), |(at, _)| &name[..at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_row_can_be_read_and_the_makers_defaults_have_prices() {
        for (name, row) in &SHIPPED.models {
            assert!(serde_json::from_str::<CatalogEntry>(row.get()).is_ok(), "{name}");
        }
        for provider in PROVIDERS.iter().filter(|provider| provider.is_maker) {
            let url = BaseUrl::parse("", provider.default_url.unwrap()).unwrap();
            let facts = find(provider, &url, provider.default_model.unwrap());
            assert!(facts.price().is_some() && facts.window.is_some(), "{}", provider.id);
        }
    }

    #[test]
    fn a_price_changes_on_its_date() {
        let row = r#"{"prices": [{"rates": [1, 1, 1, 1]}, {"from": "2031-02-01", "rates": [2, 2, 2, 2]}]}"#;
        let facts: CatalogEntry = serde_json::from_str(row).unwrap();
        let inputs = ["2031-01-31", "2031-02-01"].map(|date| facts.price_on(date).unwrap().input);
        assert_eq!(inputs, [1.0, 2.0]);
    }
}
