//! The entries of `providers`, `custom_providers` and `fallback_providers`, whose keys have many
//! spellings.

use serde_json::Value;

use super::schema::{Setting, Shape};
use super::yaml::{Node, NodeKind};
use super::{Config, ConfigError, ProviderOptions};

const LISTS: [&str; 3] = ["custom_providers", "fallback_providers", "fallback_model"];

impl Config {
    /// The entries of `providers`, then those of `custom_providers`, each with its name.
    pub fn named_providers(&self) -> impl Iterator<Item = (&str, &ProviderOptions)> {
        let listed = self.custom_providers.iter();
        let listed = listed.filter_map(|entry| Some((entry.name.as_deref()?, entry)));
        self.providers.iter().map(|(name, entry)| (name.as_str(), entry)).chain(listed)
    }

    pub fn fallbacks(&self) -> impl Iterator<Item = &ProviderOptions> {
        self.fallback_providers.iter().chain(&self.fallback_model)
    }

    /// Whether a `key_env` names this variable, which makes it a credential whatever it is called.
    pub fn is_key_variable(&self, name: &str) -> bool {
        let mut entries =
            self.providers.values().chain(&self.custom_providers).chain(self.fallbacks());
        entries.any(|entry| entry.key_env.as_deref() == Some(name))
    }
}

/// The name under which we know a key of an entry.
pub(super) fn canonical_name(key: &str) -> String {
    let mut name = String::new();
    for letter in key.chars() {
        name.extend(letter.is_ascii_uppercase().then_some('_'));
        name.push(letter.to_ascii_lowercase());
    }
    match name.as_str() {
        "url" | "api" => "base_url".into(),
        "api_key_env" => "key_env".into(),
        "transport" => "api_mode".into(),
        "default_model" => "model".into(),
        _ => name,
    }
}

/// Renames the keys of every entry to their canonical names, unless the entry has that name too.
pub(super) fn normalize_keys(document: &mut Node) {
    let NodeKind::Map(sections) = &mut document.kind else { return };
    for section in sections {
        let is_list = LISTS.contains(&section.key.as_str());
        match &mut section.value.kind {
            NodeKind::Map(named) if section.key == "providers" => {
                named.iter_mut().for_each(|entry| normalize_entry(&mut entry.value));
            }
            NodeKind::List(items) if is_list => items.iter_mut().for_each(normalize_entry),
            _ if is_list => normalize_entry(&mut section.value),
            _ => {}
        }
    }
}

fn normalize_entry(node: &mut Node) {
    let NodeKind::Map(entries) = &mut node.kind else { return };
    let written: std::collections::HashSet<_> =
        entries.iter().filter(|e| !e.value.is_blank()).map(|e| e.key.clone()).collect();
    for entry in entries {
        let usual = canonical_name(&entry.key);
        if !written.contains(&usual) {
            entry.key = usual;
        }
    }
}

impl Setting for Vec<ProviderOptions> {
    fn shape() -> Shape {
        Shape::Free
    }

    /// Also takes one entry without a list around it.
    fn read(&mut self, node: &Node) -> Result<(), ConfigError> {
        let items = match &node.kind {
            NodeKind::List(items) => items.as_slice(),
            _ => std::slice::from_ref(node),
        };
        self.clear();
        for item in items.iter().filter(|item| !item.is_blank()) {
            let mut entry = ProviderOptions::default();
            entry.read(item)?;
            self.extend((entry != ProviderOptions::default()).then_some(entry));
        }
        Ok(())
    }

    fn to_json(&self) -> Value {
        self.iter().map(Setting::to_json).collect()
    }
}

impl Setting for Value {
    fn shape() -> Shape {
        Shape::Free
    }

    fn read(&mut self, node: &Node) -> Result<(), ConfigError> {
        *self = node.to_json();
        Ok(())
    }

    fn to_json(&self) -> Value {
        self.clone()
    }
}
