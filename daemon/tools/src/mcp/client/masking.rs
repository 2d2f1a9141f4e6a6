//! The secrets that a server was given, and keeping them out of what it says about itself.

use std::borrow::Cow;

use hermes_home::config::McpServer;
use hermes_home::secrets::{Masker, Secret};
use hermes_home::sensitivity::{Sensitivity, sensitivity};
use serde_json::Value;

use super::connection::Catalog;

/// The secrets among a server's variables and headers.
pub fn secrets_of(settings: &McpServer) -> impl Iterator<Item = Secret> {
    let pairs = settings.env.iter().chain(&settings.headers);
    let secrets = pairs
        .filter(|(name, value)| sensitivity(&name.replace('-', "_"), value) != Sensitivity::Plain);
    // In `Bearer TOKEN`, the token alone is a secret too.
    secrets.flat_map(|(name, value)| {
        let values = [value.as_str()].into_iter().chain(value.split(' ').next_back());
        values.flat_map(|value| Secret::known(name, value))
    })
}

pub fn mask_catalog(catalog: &mut Catalog, masker: &Masker) {
    catalog.tools.iter_mut().chain(&mut catalog.prompts).for_each(|it| mask_json(it, masker));
    catalog.instructions.iter_mut().for_each(|text| mask_text(text, masker));
}

fn mask_json(value: &mut Value, masker: &Masker) {
    match value {
        Value::String(text) => mask_text(text, masker),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_json(item, masker)),
        Value::Object(fields) => fields.values_mut().for_each(|field| mask_json(field, masker)),
        _ => {}
    }
}

fn mask_text(text: &mut String, masker: &Masker) {
    if let Cow::Owned(masked) = masker.mask(text) {
        *text = masked;
    }
}
